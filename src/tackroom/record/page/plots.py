"""The page's bar charts of tokens and cost by step, in a box of 100 by 100."""

import math
from collections.abc import Sequence

from tackroom.core.children import ChildReport
from tackroom.core.util.cost import Cost
from tackroom.journal import events as e
from tackroom.journal.state.session import State
from tackroom.record.page.timeline import step_anchor
from tackroom.record.page.view import ChartBar, Plot
from tackroom.record.record import Record
from tackroom.record.transcript import Transcript, TranscriptStep

# With more steps than this, a bar stands for several.
MAX_BARS = 80
# One bar: its values by name, its title, and the step that it links to.
_Stack = tuple[dict[str, float], str, int]


def plots_of(record: Record, transcript: Transcript) -> list[Plot]:
    steps = transcript.steps
    if len(steps) < 2:
        return []
    size = math.ceil(len(steps) / MAX_BARS)
    groups = [steps[start : start + size] for start in range(0, len(steps), size)]
    ends = ("step 1", f"step {len(steps):,}")
    tokens = [_tokens(max(group, key=lambda step: step.reply.usage.input_tokens)) for group in groups]
    title = "Tokens in each step" if size == 1 else f"Tokens in the largest of each {size} steps"
    plots = [
        Plot(
            title=title,
            highest=f"{_highest(tokens):,.0f}",
            ends=ends,
            bars=_bars(record, tokens),
            legend=("cached", "input", "output"),
        )
    ]
    if transcript.state.tree_totals.cost.usd:
        spent = _spent(record)
        costs = [
            ({"cost": spent[last].usd}, f"{spent[last]} by the end of step {last:,}", last)
            for last in (group[-1].number for group in groups)
        ]
        title = "Cost so far, with subagents" if transcript.state.tree.children else "Cost so far"
        plots.append(Plot(title, str(spent[groups[-1][-1].number]), ends, _bars(record, costs)))
    return plots


def _tokens(step: TranscriptStep) -> _Stack:
    usage = step.reply.usage
    fresh = max(usage.input_tokens - usage.cached_tokens, 0)
    title = (
        f"Step {step.number:,}: {usage.input_tokens:,} in, {usage.cached_tokens:,} cached, {usage.output_tokens:,} out"
    )
    return {"cached": usage.cached_tokens, "input": fresh, "output": usage.output_tokens}, title, step.number


def _spent(record: Record) -> list[Cost]:
    """Return the cost by the end of each step, counted from 0. It is the fold's own sum, so it ends at the total."""
    spent: list[Cost] = []
    children_cost = Cost()

    def on_entry(entry: e.Entry, state: State) -> None:
        nonlocal children_cost
        event = entry.event
        match event:
            case e.Replied():
                spent.append(state.requests.totals.cost + children_cost)
            case e.ChildStopped():
                # A report holds all that its child has spent, so it replaces any earlier one.
                earlier = state.tree.children.get(state.calls[event.call].child or "")
                children_cost += _cost_in(event.report) + Cost(-_cost_in(earlier).usd)
            case e.Forked():
                children_cost = Cost()

    total = record.fold(on_entry).tree_totals.cost
    return [*spent, total]


def _cost_in(report: ChildReport | None) -> Cost:
    return report.totals.cost if report and report.totals else Cost()


def _highest(stacks: Sequence[_Stack]) -> float:
    return max(sum(values.values()) for values, _, _ in stacks)


def _bars(record: Record, stacks: Sequence[_Stack]) -> list[ChartBar]:
    highest = _highest(stacks) or 1
    slot = 100 / len(stacks)
    bars = []
    for index, (values, title, step) in enumerate(stacks):
        top = 100.0
        parts = []
        for name, value in values.items():
            height = 100 * value / highest
            top -= height
            if value > 0:
                parts.append((name, round(top, 2), round(height, 2)))
        left = round((index + 0.1) * slot, 2)
        width = round(slot * 0.8, 2)
        bars.append(
            ChartBar(left=left, width=width, parts=parts, title=title, anchor=step_anchor(record.session, step))
        )
    return bars
