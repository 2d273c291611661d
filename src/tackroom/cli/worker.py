"""`worker`."""

import os
import signal
import sys
from importlib import import_module
from typing import TYPE_CHECKING, Annotated, Any

import typer

from tackroom.cli import options as o
from tackroom.cli.output import Printer, print_json
from tackroom.core.errors import TackroomError, UsageError

if TYPE_CHECKING:
    from tackroom.sessions.api.desk import Desk


def worker(
    app: Annotated[list[str], typer.Option(metavar="MODULE:ATTR", help="An Agent or workflow, or a list. Repeatable.")],
    once: Annotated[bool, typer.Option("--once", help="Stop when nothing is left to do.")] = False,
    concurrency: Annotated[int, typer.Option(min=1, metavar="N", help="Sessions at once, for each agent.")] = 16,
    as_json: Annotated[bool, typer.Option("--json", help="Print each result as a line of JSON.")] = False,
) -> None:
    """Drive a Python program's sessions as they become ready, and those that were interrupted."""
    import asyncio

    from tackroom.cli.summary import standing
    from tackroom.sessions.result import Result

    agents = [agent for name in app for agent in load_app(name)]
    printer = Printer(stderr=as_json)

    def report(result: Result[Any]) -> None:
        printer.line(f"{result.session}  ", standing(result), f"  {result.error}" if result.error else "")
        if as_json:
            print_json(result, indent=None)

    async def work() -> None:
        everyone = asyncio.gather(
            *(agent.awork(forever=not once, concurrency=concurrency, on_result=report) for agent in agents)
        )
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, everyone.cancel)
        try:
            await everyone
        except asyncio.CancelledError:
            printer.line("Stopped. The next worker takes up what was running.")

    printer.line(f"Working for {', '.join(agent.name for agent in agents)}.")
    o.wait(work())


def load_app(name: str) -> "list[Desk[Any]]":
    from tackroom.sessions.api.desk import Desk

    module, _, attribute = name.partition(":")
    if not module or not attribute:
        raise UsageError(f"--app '{name}' must be MODULE:ATTR, such as service:agent for `agent` in service.py.")
    sys.path.insert(0, os.getcwd())
    try:
        found = getattr(import_module(module.removesuffix(".py").replace("/", ".")), attribute)
    except TackroomError:
        raise
    except Exception as error:
        raise UsageError(f"--app {name} cannot be loaded from this folder: {type(error).__name__}: {error}") from error
    agents = list(found) if isinstance(found, list | tuple) else [found]
    if not agents or not all(isinstance(agent, Desk) for agent in agents):
        raise UsageError(f"--app {name} is a {type(found).__name__}. Name an Agent or a workflow, or a list of them.")
    return agents
