"""`worker`: driving ready and interrupted sessions in the background."""

from typing import Annotated, Any

import typer

from tackroom.cli import options as o
from tackroom.cli.render.output import Printer, print_json
from tackroom.cli.services import load_app
from tackroom.core.errors import UsageError
from tackroom.core.util.units import parse_duration

_FLEET = "Fleet options"


def worker(
    app: Annotated[
        list[str] | None, typer.Option(metavar="MODULE:ATTR", help="An Agent or workflow, or a list. Repeatable.")
    ] = None,
    once: Annotated[bool, typer.Option("--once", help="Stop when nothing is left to do.")] = False,
    concurrency: Annotated[
        int, typer.Option(min=1, metavar="N", help="Sessions at once, for each agent or pool.")
    ] = 16,
    pool: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Whose sessions it takes. Repeatable.", rich_help_panel=_FLEET),
    ] = None,
    drain: Annotated[
        str, typer.Option(metavar="30s", help="How long steps may take to end, on SIGTERM.", rich_help_panel=_FLEET)
    ] = "30s",
    heartbeat: Annotated[
        str,
        typer.Option(
            metavar="2s",
            help="How often each session tells Temporal that it runs. A dead worker is replaced after five.",
            rich_help_panel=_FLEET,
        ),
    ] = "2s",
    cache_expiry: Annotated[
        str,
        typer.Option(
            metavar="1d", help="How long unused snapshots and dependencies stay on disk.", rich_help_panel=_FLEET
        ),
    ] = "1d",
    metrics: Annotated[
        str | None, typer.Option(metavar="HOST:PORT", help="Serve them to Prometheus.", rich_help_panel=_FLEET)
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print each result as a line of JSON.")] = False,
) -> None:
    """Drive sessions as they become ready, and those that were interrupted: a Python program's, or a fleet's."""
    import asyncio

    from tackroom.cli.render.summary import styled_status
    from tackroom.core.util.signals import on_signals
    from tackroom.sessions.opening import DATABASE_URL, TEMPORAL_ADDRESS, temporal_address
    from tackroom.sessions.result import Result

    agents = [agent for name in app or () for agent in load_app(name)]
    if temporal_address() and not once:
        from tackroom.cli.fleet_worker import work_for_fleet

        drain_seconds = parse_duration(drain)
        heartbeat_seconds = parse_duration(heartbeat)
        work_for_fleet(
            agents,
            pools=pool or (),
            concurrency=concurrency,
            drain=drain_seconds,
            heartbeat=heartbeat_seconds,
            cache_expiry=parse_duration(cache_expiry),
            metrics=metrics,
            as_json=as_json,
        )
        return
    if not agents or pool or metrics:
        raise UsageError(
            "A worker needs --app MODULE:ATTR, for a Python program's agents. For a fleet's, with --pool or --metrics "
            f"and without --once, set {DATABASE_URL} and {TEMPORAL_ADDRESS}."
        )
    printer = Printer(stderr=as_json)

    def report(result: Result[Any]) -> None:
        printer.line(f"{result.session}  ", styled_status(result), f"  {result.error}" if result.error else "")
        if as_json:
            print_json(result, indent=None)

    async def work() -> None:
        everyone = asyncio.gather(
            *(agent.awork(forever=not once, concurrency=concurrency, on_result=report) for agent in agents)
        )
        on_signals("SIGTERM", lambda _: everyone.cancel())
        try:
            await everyone
        except asyncio.CancelledError:
            printer.line("Stopped. The next worker takes up what was running.")

    printer.line(f"Working for {', '.join(agent.name for agent in agents)}.")
    o.wait(work())
