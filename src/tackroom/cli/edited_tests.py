"""Showing a person the edits to tests in a change that needs review, before they take it."""

from typing import Any

import typer

from tackroom.cli.output import Printer
from tackroom.cli.proof import print_proof
from tackroom.cli.summary import print_diff
from tackroom.record.proof import NEEDS_REVIEW
from tackroom.record.showing import shortened
from tackroom.sessions.edited_tests import EditedTests
from tackroom.sessions.result import Result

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
