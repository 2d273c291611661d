"""Recorded values, as the exports give them."""

import json
import re
from datetime import UTC, datetime
from typing import Any

from pydantic_core import from_json

# Controls, and the marks that hide or reorder text, with which a command could pose as another.
_INVISIBLE = re.compile(
    "[\x00-\x08\x0b-\x1f\x7f-\x9f\u061c\u200b\u200e\u200f\u2028-\u202e\u2060-\u2069\ufeff\ud800-\udfff"
    "\U000e0000-\U000e007f]"
)


def visible(text: str) -> str:
    return _INVISIBLE.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def shortened(text: str, most: int) -> str:
    """The middle goes, since a command's output has its cause at the start and its verdict at the end."""
    if len(text) <= most:
        return text
    half = most // 2
    return f"{text[:half]}\n[{len(text) - 2 * half:,} characters are only in the record]\n{text[-half:]}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def as_object(arguments: str) -> dict[str, Any]:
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
