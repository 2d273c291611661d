"""Recorded values, as every view of a journal gives them."""

import json
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

from pydantic_core import from_json

from tackroom.core.checks import CheckResult
from tackroom.journal.events import Checked


def shortened(text: str, most: int) -> str:
    """The middle goes, since a command's output has its cause at the start and its verdict at the end."""
    if len(text) <= most:
        return text
    half = most // 2
    return f"{text[:half]}\n[{len(text) - 2 * half:,} characters are only in the record]\n{text[-half:]}"


def arguments_of(arguments: str) -> dict[str, Any]:
    """Text that is no JSON object stands under the empty name."""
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
    """The scheme, the host and the port. A tunnel's address is only the last two, and stays as it is."""
    return "/".join(url.split("/")[:3])


def verdict_text(verdict: str) -> str:
    return verdict.replace("_", " ")


def new_results(checked: Checked) -> Sequence[CheckResult]:
    """A judge's verdict is a second event, which repeats the checks of the first. Those have been shown.

    For a verdict that is carried over from an earlier turn, no check has run.
    """
    if checked.carried_over:
        return ()
    return [each for each in checked.results if each.kind == "rubric"] or checked.results
