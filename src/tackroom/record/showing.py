"""Recorded values, as the exports give them."""

import json
from datetime import UTC, datetime
from typing import Any

from pydantic_core import from_json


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
