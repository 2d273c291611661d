"""Where a delivery from GitHub says to look."""

from typing import Any

from tackroom.forges.hints import branches, commits, field_at, issue_activity, numbers
from tackroom.forges.types import Activity


def activity_in(event: str, payload: Any) -> Activity:
    """`event` is the value of X-GitHub-Event."""
    match event:
        case "issues" | "issue_comment":
            return issue_activity(payload)
        case "pull_request" | "pull_request_review" | "pull_request_review_comment" | "pull_request_review_thread":
            return Activity(pull_requests=numbers(field_at(payload, "pull_request", "number")))
        case "status":
            return Activity(commits=commits(field_at(payload, "sha")))
        case "check_run" | "check_suite" | "workflow_run" | "workflow_job":
            # Their own lists of pull requests lack those from forks, and may name another repository's.
            return Activity(commits=commits(field_at(payload, event, "head_sha")))
        case "push":
            return Activity(branches=branches(field_at(payload, "ref")))
    return Activity()
