"""Helpers for merging or applying a change: confirming its edits to tests, and handling signals safely."""

import asyncio
from collections.abc import Coroutine
from typing import Any, TypeVar

import typer

from tackroom.cli import options as o
from tackroom.cli.render.output import Printer
from tackroom.cli.render.summary import print_diff, print_proof
from tackroom.core.util.signals import on_signals
from tackroom.record.formatting import shortened
from tackroom.record.proof import NEEDS_REVIEW
from tackroom.sessions.result import Result
from tackroom.sessions.review.edited_tests import EditedTests
from tackroom.sessions.review.recovery import recover_reviews

T = TypeVar("T")
_WHY_CHARACTERS = 2000


def run_with_signal_guard(work: Coroutine[Any, Any, T]) -> T:
    """Run work that a signal cancels once, so that it completes or undoes itself. Further signals are ignored."""
    received: list[int] = []

    async def guarded() -> T:
        task = asyncio.current_task()
        assert task

        def stop(number: int) -> None:
            if not received:
                task.cancel()
            received.append(number)

        on_signals("SIGINT SIGTERM SIGHUP SIGQUIT", stop, unless_ignored=True)
        return await work

    try:
        return asyncio.run(guarded())
    except asyncio.CancelledError:
        notes: list[str] = []
        o.wait(recover_reviews(o.open_store(recover=False), notes.append))
        Printer(stderr=True).line("\n".join(notes) or "Stopped. Nothing is left half done.")
        raise typer.Exit(128 + received[0]) from None


def print_edited_tests(printer: Printer, result: Result[Any], edits: EditedTests) -> None:
    """Print the edits, and then the proof, so that a long diff does not push that off the screen."""
    printer.line(("The change's edits to the tests:", "bold"))
    print_diff(printer, edits.diff)
    if not edits.diff_is_whole:
        printer.line(("The server has cut the diff off here. The edits go on.", "bold yellow"))
    printer.line()
    printer.line((NEEDS_REVIEW, "bold yellow"))
    if result.verdict == "needs_review":
        print_proof(printer, result.proof)
    else:
        # The proof is of the base that the session began on, where all passed.
        printer.line("That is on the branch as it is now:")
        printer.line(("  " + shortened(edits.why.strip(), _WHY_CHARACTERS).replace("\n", "\n  "), "dim"))


def confirm_edited_tests(result: Result[Any], edits: EditedTests, action: str) -> None:
    """Ask the user to accept the edits. Any answer but yes ends the command. `action` is such as "merge"."""
    print_edited_tests(Printer(stderr=True), result, edits)
    typer.confirm(f"Accept these edits to the tests, and {action}?", abort=True, err=True)
