"""Formatting recorded values, in the same way for every view of a journal."""

import json
import math
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

from pydantic_core import from_json

from tackroom.core.checks import CheckResult
from tackroom.journal.events import Checked, Entry, RequestFailed, RequestStarted, Resumed, Stopped


class Countdown:
    """Follows a session's entries, and says how long it is until a failed request is tried again."""

    def __init__(self) -> None:
        self._due = 0.0
        self._delay = 0.0

    def see(self, entry: Entry) -> None:
        match entry.event:
            case RequestFailed(retry_in=delay) if delay is not None:
                self._due = entry.at + delay
                self._delay = delay
            case RequestStarted() | Resumed() | Stopped():
                self._delay = 0.0

    def seconds_left(self, now: float) -> int:
        # The entry's time may be from another machine's clock.
        return math.ceil(min(max(self._due - now, 0), self._delay))


def shortened(text: str, most: int) -> str:
    """Cut the middle out of a long text. A command's output has its cause at the start and its verdict at the end."""
    if len(text) <= most:
        return text
    half = most // 2
    return f"{text[:half]}\n[{len(text) - 2 * half:,} characters are only in the record]\n{text[-half:]}"


def arguments_of(arguments: str) -> dict[str, Any]:
    """Parse a call's arguments. Text that is not a JSON object stands under the empty name."""
    try:
        value = from_json(arguments, allow_inf_nan=False)
        # A number such as 1e999 parses, and cannot be written again.
        json.dumps(value, allow_nan=False)
    except ValueError:
        value = None
    return value if isinstance(value, dict) else {"": arguments}


def moment(at: float) -> datetime:
    return datetime.fromtimestamp(at, UTC)


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def origin_of(url: str) -> str:
    """Return a URL's scheme, host and port. A tunnel's address is only the last two, and stays as it is."""
    return "/".join(url.split("/")[:3])


def verdict_text(verdict: str) -> str:
    return verdict.replace("_", " ")


def new_results(checked: Checked) -> Sequence[CheckResult]:
    """Return the results of a `Checked` event that have not been shown yet.

    A judge's verdict is a second event, which repeats the checks of the first. For a verdict that is carried over from
    an earlier turn, no check has run.
    """
    if checked.carried_over:
        return ()
    return [each for each in checked.results if each.kind == "rubric"] or checked.results
