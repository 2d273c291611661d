"""Reads the fields of a webhook's payload, which may have any shape. What is missing or malformed gives nothing."""

import re
from typing import Any

from tackroom.forges.types import Activity

_COMMIT = re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}")
_BRANCH = re.compile(r"refs/heads/([^\x00-\x20\x7f\ud800-\udfff]{1,1024})")
_LARGEST_NUMBER = 2**31 - 1


def field_at(payload: Any, *keys: str) -> Any:
    for key in keys:
        payload = payload.get(key) if isinstance(payload, dict) else None
    return payload


def issue_activity(payload: Any) -> Activity:
    """On GitHub and Gitea, a comment on a pull request comes as one on an issue."""
    found = numbers(field_at(payload, "issue", "number"))
    if field_at(payload, "issue", "pull_request") is not None:
        return Activity(pull_requests=found)
    return Activity(issues=found)


def numbers(*values: Any) -> tuple[int, ...]:
    return tuple(sorted({value for value in values if type(value) is int and 0 < value <= _LARGEST_NUMBER}))


def commits(value: Any) -> tuple[str, ...]:
    return (value,) if isinstance(value, str) and _COMMIT.fullmatch(value) else ()


def branches(ref: Any) -> tuple[str, ...]:
    """The branch that a full ref names. A tag gives nothing."""
    found = _BRANCH.fullmatch(ref) if isinstance(ref, str) else None
    return (found[1],) if found else ()
