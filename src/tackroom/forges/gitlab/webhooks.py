"""Where a delivery from GitLab says to look."""

import re
from typing import Any

from tackroom.forges.hints import branches, commits, field_at, numbers
from tackroom.forges.types import Activity

_MERGE_REQUEST_REF = re.compile(r"refs/merge-requests/([0-9]{1,10})/(?:head|merge|train)")


def activity_in(event: str, payload: Any) -> Activity:
    """`event` is the value of X-Gitlab-Event."""
    attributes = field_at(payload, "object_attributes")
    merge_request = numbers(field_at(payload, "merge_request", "iid"))
    match event:
        case "Issue Hook" | "Confidential Issue Hook":
            return Activity(issues=numbers(field_at(attributes, "iid")))
        case "Merge Request Hook":
            return Activity(pull_requests=numbers(field_at(attributes, "iid")))
        case "Note Hook" | "Confidential Note Hook":
            return Activity(issues=numbers(field_at(payload, "issue", "iid")), pull_requests=merge_request)
        case "Pipeline Hook":
            # A pipeline of merged results runs on a commit that is on no branch, so the number is needed too.
            return Activity(pull_requests=merge_request, commits=commits(field_at(attributes, "sha")))
        case "Job Hook":
            found = _merge_request_of(field_at(payload, "ref"))
            return Activity(pull_requests=found, commits=commits(field_at(payload, "sha")))
        case "Push Hook":
            return Activity(branches=branches(field_at(payload, "ref")))
    return Activity()


def _merge_request_of(ref: Any) -> tuple[int, ...]:
    found = _MERGE_REQUEST_REF.fullmatch(ref) if isinstance(ref, str) else None
    return numbers(int(found[1])) if found else ()
