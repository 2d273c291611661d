"""Values as the console words them. Each is a filter of its templates."""

from collections.abc import Callable
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

from tackroom.control.auth.rights import Caller
from tackroom.core.change_state import ChangeState
from tackroom.core.checks import CheckResult
from tackroom.core.messages import without_attachments
from tackroom.core.util.units import format_duration, format_usd
from tackroom.record.page.notes import of_check
from tackroom.record.page.view import Note, Tone
from tackroom.server.console.exactness import as_json, as_text, exact
from tackroom.server.console.markdown import markdown
from tackroom.sessions.phrases import attempt_diff, attempt_ending, attempt_proof, higher_limits, is_install
from tackroom.sessions.result import Result
from tackroom.sessions.review.actions import explain

_STANDINGS: dict[str, tuple[str, Tone]] = {
    "ready": ("queued", "info"),
    "interrupted": ("queued", "info"),
    "running": ("running", "info"),
    "accepted": ("accepted", "good"),
    "needs_review": ("needs review", "warn"),
    "rejected": ("failed its checks", "bad"),
    "unchecked": ("finished", "quiet"),
    "finished": ("finished", "quiet"),
    "failed": ("failed", "bad"),
    "cancelled": ("cancelled", "quiet"),
}
_OBSTACLES: dict[ChangeState, tuple[str, Tone]] = {
    "behind": ("behind {target}", "warn"),
    "edited": ("edited by hand", "warn"),
    "conflicting": ("conflicts with {target}", "bad"),
    "diverged": ("diverged from {target}", "bad"),
    "failing": ("fails on top of {target}", "bad"),
}
_UNITS = (("d", 86_400), ("h", 3600), ("min", 60))


def headline(task: str) -> str:
    line = without_attachments(task).strip().partition("\n")[0]
    return f"{line[:139]}…" if len(line) > 140 else line


def standing(result: Result[Any]) -> tuple[str, Tone]:
    return _STANDINGS.get(result.verdict or result.status, (result.status, "warn"))


def review_standing(result: Result[Any]) -> tuple[str, Tone] | None:
    """A badge for where a session's change stands, unless the session's own badge says all that there is."""
    change = result.change
    by = f" by {change.by}" if change and change.by else ""
    if result.review == "rejected":
        return f"rejected{by or ' in review'}", "bad"
    if result.review in ("merged", "applied"):
        return f"{result.review}{by}", "info"
    if result.review is None or result.status != "finished":
        return None
    if change and change.state in _OBSTACLES and (change.state != "failing" or change.failing):
        words, tone = _OBSTACLES[change.state]
        return words.format(target=change.target), tone
    return None if result.verdict == "needs_review" else ("to review", "warn")


def summary_tone(result: Result[Any]) -> Tone:
    """The colour of a page's heading. Checks that once passed do not make a change green that cannot be merged."""
    review = review_standing(result)
    if review and (review[1] == "bad" or (result.change and result.change.state in _OBSTACLES)):
        return "bad" if result.verdict == "rejected" else review[1]
    return standing(result)[1]


def is_resumable(result: Result[Any]) -> bool:
    """One that has lost a right goes on by itself."""
    return result.status in ("paused", "failed", "cancelled") and result.reason != "revoked"


def can_cancel(result: Result[Any]) -> bool:
    """To cancel one that has failed would stop nothing, and hide why it failed."""
    return result.status not in ("finished", "failed", "cancelled")


def composer_state(result: Result[Any]) -> object:
    """What the composer's button acts on. A message to a session that has not stopped is sent whatever that does."""
    return [result.status, result.reason, result.steps, result.limits] if is_resumable(result) else "send"


def check_heading(result: CheckResult) -> Note:
    """A check's note without its output."""
    return replace(of_check(result), body="")


def from_now(moment: str) -> str:
    seconds = (datetime.fromisoformat(moment) - datetime.now(UTC)).total_seconds()
    span = next((f"{abs(seconds) / size:.0f} {unit}" for unit, size in _UNITS if abs(seconds) >= size), None)
    if span is None:
        return "within a minute" if seconds > 0 else "just now"
    return f"in {span}" if seconds > 0 else f"{span} ago"


def usd(amount: float | None) -> str:
    return "unknown" if amount is None else format_usd(amount)


def administers(caller: Caller, project: str | None = None) -> bool:
    """Anything at all, or any part of the project."""
    scopes = [scope for _, scope in caller.grants if project is None or scope.partition("/")[0] in ("*", project)]
    return any(caller.may("admin", scope) for scope in scopes)


def audits(caller: Caller) -> bool:
    return any("/" not in scope for scope in caller.visible)


FILTERS: dict[str, Callable[..., Any]] = {
    each.__name__: each
    for each in (exact, as_json, as_text, headline, standing, from_now, usd, administers, audits, is_install)
}
FILTERS |= {each.__name__: each for each in (review_standing, summary_tone, explain, check_heading)}
FILTERS |= {each.__name__: each for each in (attempt_diff, attempt_ending, attempt_proof)}
FILTERS |= {each.__name__: each for each in (is_resumable, can_cancel, composer_state, higher_limits, markdown)}
FILTERS["duration"] = format_duration
