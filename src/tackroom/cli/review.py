"""Taking a change in the terminal: showing its edits to tests, and keeping the user's files whole under a signal."""

import asyncio
import signal
from collections.abc import Coroutine
from typing import Any, TypeVar

import typer

from tackroom.cli import options as o
from tackroom.cli.render.output import Printer
from tackroom.cli.render.summary import print_diff, print_proof
from tackroom.record.formatting import shortened
from tackroom.record.proof import NEEDS_REVIEW
from tackroom.sessions.result import Result
from tackroom.sessions.review.edited_tests import EditedTests
from tackroom.sessions.review.recovery import recover_reviews

T = TypeVar("T")


def to_the_end(work: Coroutine[Any, Any, T]) -> T:
    """A signal cancels the work, which then completes or undoes itself. Further signals do not cut that short."""
    heard: list[int] = []

    async def guarded() -> T:
        task = asyncio.current_task()
        assert task

        def stop(number: int) -> None:
            if not heard:
                task.cancel()
            heard.append(number)

        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT):
            if signal.getsignal(number) != signal.SIG_IGN:
                asyncio.get_running_loop().add_signal_handler(number, stop, number)
        return await work

    try:
        return asyncio.run(guarded())
    except asyncio.CancelledError:
        notes: list[str] = []
        o.wait(recover_reviews(o.open_store(recover=False), notes.append))
        Printer(stderr=True).line("\n".join(notes) or "Stopped. Nothing is left half done.")
        raise typer.Exit(128 + heard[0]) from None


_WHY_CHARACTERS = 2000


def print_edited_tests(printer: Printer, result: Result[Any], edits: EditedTests) -> None:
    """The proof comes last, so that a long diff does not push it off the screen."""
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


def confirm_edited_tests(result: Result[Any], edits: EditedTests, deed: str) -> None:
    """Any answer but yes ends the command. `deed` is such as "merge"."""
    print_edited_tests(Printer(stderr=True), result, edits)
    typer.confirm(f"Accept these edits to the tests, and {deed}?", abort=True, err=True)
