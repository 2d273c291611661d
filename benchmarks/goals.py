"""Every figure that has a goal, and the crash comparison, as Markdown. On two cores it takes about 20 minutes."""

import argparse
import asyncio
import sys
from pathlib import Path

import crashes
import growth
import loop
import sandbox
import server
import tokens
import workspace
from chart import bar_chart
from goal import print_goals
from report import print_table


async def run(runs: int, chart: Path | None) -> None:
    """Each table is printed as soon as it is whole, so a part that fails loses none before it."""
    results = await loop.measure_all(loop.STEPS, runs)
    print_goals(loop.goals_of(results))
    if chart:
        chart.write_text(bar_chart(results, highlighted="tackroom"))
    for part in (sandbox, growth, workspace, tokens, server):
        print(f"measuring {part.__name__}", file=sys.stderr)
        print_goals(await part.measure(runs))
    print_table(*await crashes.compare())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--chart", type=Path, metavar="FILE", help="write the loop's figures there, as SVG")
    asyncio.run(run(**vars(parser.parse_args())))
