"""What a delivery of Gitea's or Forgejo's points at. It is only a hint: what is so is then read from the API."""

import re
from typing import Any

from tackroom.forges.types import Activity

_COMMIT = re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}")
_BRANCH = "refs/heads/"
_LARGEST_NUMBER = 2**31 - 1


def activity_in(event: str, payload: Any) -> Activity:
    """`event` is the header X-Gitea-Event. A payload of any other shape than its event's gives nothing."""
    if event.startswith("pull_request"):
        return Activity(pull_requests=_numbers(_at(payload, "pull_request", "number")))
    if event in ("issues", "issue_comment"):
        numbers = _numbers(_at(payload, "issue", "number"))
        if _at(payload, "issue", "pull_request") is not None:
            return Activity(pull_requests=numbers)
        return Activity(issues=numbers)
    if event == "status":
        return Activity(commits=_commits(_at(payload, "sha")))
    # Gitea sends the first two, and Forgejo the third, for their own CI.
    if event in ("workflow_job", "workflow_run"):
        return Activity(commits=_commits(_at(payload, event, "head_sha")))
    if event.startswith("action_run"):
        return Activity(commits=_commits(_at(payload, "run", "commit_sha")))
    if event == "push" and isinstance(ref := _at(payload, "ref"), str) and ref.startswith(_BRANCH):
        return Activity(branches=(ref.removeprefix(_BRANCH),))
    return Activity()


def _at(value: Any, *keys: str) -> Any:
    for key in keys:
        if not isinstance(value, dict):
            return None
        value = value.get(key)
    return value


def _numbers(value: Any) -> tuple[int, ...]:
    if type(value) is int and 0 < value <= _LARGEST_NUMBER:
        return (value,)
    return ()


def _commits(value: Any) -> tuple[str, ...]:
    if isinstance(value, str) and _COMMIT.fullmatch(value):
        return (value,)
    return ()
