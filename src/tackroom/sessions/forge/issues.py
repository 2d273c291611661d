"""Making a session's task of an issue and its discussion."""

from collections.abc import Sequence
from dataclasses import replace

from tackroom.core.errors import UsageError
from tackroom.core.util.text import visible
from tackroom.forges.types import Account, Comment, Issue
from tackroom.harness.forge_wording import Words, issue_task
from tackroom.journal.events import UserSaid
from tackroom.journal.forge_links import IssueLink
from tackroom.sessions.forge.access import ForgeAccess, is_from_tackroom
from tackroom.sessions.inputs import user_message

# A task outlasts every compaction, so a long discussion is cut to its latest comments.
DISCUSSION_CHARACTERS = 60_000


async def read_issue(access: ForgeAccess, repository: str, number: int) -> Issue:
    issue = await access.forge.issue(repository, number)
    if issue is None:
        raise UsageError(
            f"{repository} on {access.config.url} has no issue {number} that your token may read. Check the address."
        )
    return issue


async def task_of(
    access: ForgeAccess,
    issue: Issue,
    comments: Sequence[Comment],
    *,
    own_words: UserSaid | None = None,
    asked_by: Account | None = None,
    asked_at: float | None = None,
) -> UserSaid:
    """The first message of a session for an issue.

    Maintainers' words are its instructions. Those of the issue's author, and tackroom's earlier answers, are data, and
    all others are left out. So is what the author wrote after `asked_at`, which whoever asked has not seen.
    """
    repository = issue.repository
    kept: list[Words] = []
    room = DISCUSSION_CHARACTERS
    for comment in reversed(comments):
        words = await access.words_of(repository, comment)
        was_seen = asked_at is None or comment.created <= asked_at
        is_context = comment.author.id == issue.author.id or await _is_own(access, repository, comment)
        if words.text and (words.is_maintainer or (is_context and was_seen)):
            room -= len(words.text)
            if room < 0 and kept:
                break
            kept.append(words)
    is_maintainer = await access.is_maintainer(repository, issue.author)
    description = Words(issue.author.login, access.readable(issue.text), is_maintainer=is_maintainer)
    by = access.name_of(asked_by) if asked_by else None
    link = IssueLink(repository=repository, number=issue.number, url=issue.url, by=by)
    text = issue_task(
        link.reference,
        visible(access.without_secret(issue.title)),
        own_words.text if own_words else None,
        [description, *reversed(kept)],
        left_out=len(comments) - len(kept),
    )
    return replace(user_message(text), images=own_words.images if own_words else (), issue=link)


async def _is_own(access: ForgeAccess, repository: str, comment: Comment) -> bool:
    return is_from_tackroom(comment) and comment.author.id == (await access.forge.account(repository)).id
