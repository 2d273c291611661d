"""What the commands that decide on a change share: asking first, waiting for the decision, and confirming it."""

from collections.abc import Coroutine
from typing import TYPE_CHECKING, Any, TypeVar

from tackroom.cli import options as o
from tackroom.cli.render.output import Printer, has_terminal, print_json

if TYPE_CHECKING:
    from tackroom.sessions.review.edited_tests import EditedTests
    from tackroom.sessions.service import SessionService

T = TypeVar("T")


def confirm_test_edits(service: "SessionService", session: str, action: str) -> "EditedTests | None":
    """Ask about a change that needs review. With no terminal nobody is asked, and the command then refuses it."""
    from tackroom.cli.review import confirm_edited_tests

    edits = o.wait(service.edits_to_accept(session)) if has_terminal() else None
    if edits:
        confirm_edited_tests(o.wait(service.describe(session)), edits, action)
    return edits


def carry_out(service: "SessionService", decision: Coroutine[Any, Any, T]) -> T:
    """Wait for a decision. Where it changes this machine's repository, no signal leaves it half done."""
    from tackroom.cli.review import run_with_signal_guard

    return o.wait(decision) if service.is_remote else run_with_signal_guard(decision)


def print_confirmation(service: "SessionService", session: str, confirmation: str, *, as_json: bool) -> None:
    Printer(stderr=as_json).line(confirmation)
    if as_json:
        print_json(o.wait(service.describe(session)))
