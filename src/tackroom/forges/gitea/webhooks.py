"""Where a delivery from Gitea or Forgejo says to look."""

from typing import Any

from tackroom.forges.hints import branches, commits, field_at, issue_activity, numbers
from tackroom.forges.types import Activity


def activity_in(event: str, payload: Any) -> Activity:
    """`event` is the value of X-Gitea-Event."""
    if event.startswith("pull_request"):
        return Activity(pull_requests=numbers(field_at(payload, "pull_request", "number")))
    if event in ("issues", "issue_comment"):
        return issue_activity(payload)
    if event == "status":
        return Activity(commits=commits(field_at(payload, "sha")))
    # Gitea sends the first two, and Forgejo the third, for their own CI.
    if event in ("workflow_job", "workflow_run"):
        return Activity(commits=commits(field_at(payload, event, "head_sha")))
    if event.startswith("action_run"):
        return Activity(commits=commits(field_at(payload, "run", "commit_sha")))
    if event == "push":
        return Activity(branches=branches(field_at(payload, "ref")))
    return Activity()
