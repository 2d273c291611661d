"""The table of a session's attempts."""

from collections.abc import Sequence

from tackroom.cli.output import Piece, Printer, one_line
from tackroom.core.attempts import AttemptResult
from tackroom.core.units import format_usd
from tackroom.sessions.phrases import attempt_agent, attempt_diff, attempt_ending, attempt_proof

_HEADER = ("  attempt", "session", "result", "proof", "diff", "steps", "cost", "model")
_ERROR_WIDTH = 300


def print_attempts(printer: Printer, attempts: Sequence[AttemptResult]) -> None:
    if not attempts:
        return
    printer.line()
    printer.table(_HEADER, [_row(attempt) for attempt in attempts])
    for attempt in attempts:
        if attempt.error:
            printer.line((f"  Attempt {attempt.number}: {one_line(attempt.error, _ERROR_WIDTH)}", "dim"))
    printer.line()


def _row(attempt: AttemptResult) -> list[Piece]:
    cells = [
        f"  {attempt.number}{' chosen' if attempt.chosen else ''}",
        attempt.session,
        attempt_ending(attempt),
        attempt_proof(attempt),
        attempt_diff(attempt),
        str(attempt.steps),
        format_usd(attempt.cost_usd),
        attempt_agent(attempt),
    ]
    return [(cell, "bold" if attempt.chosen else "") for cell in cells]
