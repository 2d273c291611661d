"""What a journal keeps of a forge: the issue that a session is for, its pull request, and the feedback on that."""

from dataclasses import KW_ONLY
from typing import Literal

from tackroom.core.config.forge import PullRequestState
from tackroom.core.frozen import frozen


@frozen
class IssueLink:
    """An issue. `by` is the forge's user who asked for the session, as in `gitea:alice`, if one did."""

    _: KW_ONLY
    repository: str
    number: int
    url: str
    by: str | None = None

    @property
    def reference(self) -> str:
        """Its short name, as people write it."""
        return f"{self.repository}#{self.number}"


@frozen
class PullRequestLink:
    """A pull request, as it was when tackroom last saw it."""

    _: KW_ONLY
    repository: str
    number: int
    url: str
    state: PullRequestState


@frozen
class FeedbackItem:
    """One point of feedback that the agent was given, and is to reply to."""

    _: KW_ONLY
    # A review thread, a comment on the pull request or on the issue, or a failed CI job.
    kind: Literal["thread", "comment", "issue_comment", "job"]
    # By which the agent's reply names it. The numbers run on through the session.
    number: int
    # The forge's ids of what it covers, none of which is given to the agent again.
    ids: tuple[str, ...]
    url: str
    # Who wrote it, as in `gitea:alice`. A job has nobody.
    by: str | None = None
    thread: str | None = None

    @property
    def reply_key(self) -> str:
        return f"reply-{self.number}"
