"""What a forge has, in terms that fit all of them. Times are seconds since the epoch, by the forge's clock.

A repository is named by its path, such as `acme/shop`, or `acme/web/shop` on GitLab. Every text is as somebody wrote
it, and is not to be trusted.
"""

from dataclasses import KW_ONLY
from typing import Literal

from tackroom.core.config.forge import PullRequestState
from tackroom.core.frozen import frozen


@frozen
class Account:
    """A user of the forge. One that was deleted has an empty `id`."""

    id: str
    login: str
    is_bot: bool = False


@frozen
class Repository:
    """A repository. `path` is spelled as the forge spells it, and `parent` is the path of the one it is a fork of."""

    path: str
    default_branch: str
    parent: str | None = None


@frozen
class Comment:
    """A comment. Its `id` is unique among all comments and reviews of its repository, and has no spaces."""

    _: KW_ONLY
    id: str
    author: Account
    text: str
    created: float
    url: str


@frozen
class Issue:
    """An issue. `text` is its description."""

    _: KW_ONLY
    repository: str
    number: int
    url: str
    title: str
    text: str
    author: Account
    is_open: bool
    labels: tuple[str, ...]
    # Only some of those who can see the repository may read it.
    is_confidential: bool = False


@frozen
class Labelling:
    """Somebody added a label to an issue."""

    _: KW_ONLY
    id: str
    label: str
    by: Account
    created: float


@frozen
class PullRequest:
    """A pull request, which GitLab calls a merge request. `repository` is the one that it would be merged into."""

    _: KW_ONLY
    repository: str
    number: int
    url: str
    # Without the prefix that marks a draft.
    title: str
    text: str
    author: Account
    state: PullRequestState
    is_draft: bool
    base: str
    head_commit: str
    # Who merged or closed it, if the forge says.
    ended_by: Account | None = None
    # The commit that its merge left on the base, if the forge says.
    merge_commit: str | None = None


@frozen
class NewPullRequest:
    """A pull request to open, from `branch` of `head_repository` into `base` of `repository`."""

    _: KW_ONLY
    repository: str
    base: str
    head_repository: str
    branch: str
    title: str
    text: str
    is_draft: bool


@frozen
class Thread:
    """A review thread that has been submitted, with its comments, oldest first. Its `id` stays as replies come."""

    _: KW_ONLY
    id: str
    comments: tuple[Comment, ...]
    is_resolved: bool
    # None where it is about no one file, or no one line.
    path: str | None = None
    line: int | None = None
    # The first line, where it is about several.
    start_line: int | None = None
    # The lines count in the file as it was before the change.
    is_on_old_side: bool = False
    # The commit whose diff the lines were chosen in.
    commit: str | None = None
    # The lines of that diff which lead up to `line`, where the forge keeps them.
    hunk: str = ""


@frozen
class Review:
    """A submitted review that is not dismissed. `comment` is what it says apart from its threads, and may be empty."""

    comment: Comment
    verdict: Literal["approved", "changes_requested", "commented"]


@frozen
class FailedJob:
    """A CI job or a commit status whose latest run on a commit has failed."""

    _: KW_ONLY
    name: str
    url: str
    # What the status says in a line or two.
    summary: str
    # What `Forge.job_log` finds its log by. None: the forge does not have the log.
    log_id: str | None = None


@frozen
class CommitStatus:
    """A status to show on a commit."""

    _: KW_ONLY
    name: str
    state: Literal["success", "failure"]
    description: str
    url: str | None = None


@frozen
class Activity:
    """What has moved in a repository, by a poll or by a webhook. It only says where to look."""

    _: KW_ONLY
    issues: tuple[int, ...] = ()
    pull_requests: tuple[int, ...] = ()
    # Those whose statuses have changed.
    commits: tuple[str, ...] = ()
    # Those that were pushed to.
    branches: tuple[str, ...] = ()
