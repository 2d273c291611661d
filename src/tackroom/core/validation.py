"""pydantic's errors, as short sentences."""

from collections.abc import Mapping, Sequence
from typing import Any

_SHOWN = 10


def describe_errors(errors: Sequence[Mapping[str, Any]]) -> str:
    return "; ".join(
        f"{'.'.join(map(str, error['loc']))}: {error['msg']}" if error["loc"] else error["msg"]
        for error in errors[:_SHOWN]
    )
