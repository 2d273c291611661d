"""Posting the agent's replies to feedback. Each begins with our own words, since some bots obey a comment's first."""

from collections.abc import Sequence

from tackroom.forges.markdown import inert_code, inert_markdown, shortened
from tackroom.forges.types import Issue, PullRequest
from tackroom.harness.forge_wording import replies_in, split_replies
from tackroom.journal.events import ForgeSynced
from tackroom.journal.forge_links import FeedbackItem
from tackroom.journal.log import Journal
from tackroom.journal.state.session import State
from tackroom.sessions.forge.access import ForgeAccess

REPLY_CHARACTERS = 8_000


async def post_replies(access: ForgeAccess, journal: Journal, request: PullRequest | None, commit: str | None) -> None:
    """Reply in each thread, and in one comment to the rest, on the pull request or the issue that it came from."""
    state = journal.state
    unanswered = state.forge.unanswered
    in_threads = [item for item in unanswered if item.kind == "thread"]
    if request and in_threads:
        threads = {thread.id: thread for thread in await access.forge.threads(request)}
        for item in in_threads:
            thread = threads.get(item.thread or "")
            key = f"{state.id} {item.reply_key}"
            # A thread that is gone takes no reply.
            if thread and not await access.has_posted(request.repository, thread.comments, key):
                text = _joined(_heading(state, item, commit), _reply_to(state, item) or _summary(state))
                await access.forge.reply(request, thread, access.marked(text, key))
            await _note(journal, [item])
    if request:
        on_request = [item for item in unanswered if item.kind in ("comment", "job")]
        await _reply_together(access, journal, request, on_request, commit)
    on_issue = [item for item in unanswered if item.kind == "issue_comment"]
    if on_issue and (link := state.forge.issue):
        await _reply_together(access, journal, await access.forge.issue(link.repository, link.number), on_issue, commit)


def postable(state: State, words: str | None) -> str:
    """The agent's words as a forge may show them, or nothing if they are to stay here."""
    if not words or not state.delivery.may_post_answer:
        return ""
    return shortened(inert_markdown(words), REPLY_CHARACTERS)


async def _reply_together(
    access: ForgeAccess,
    journal: Journal,
    subject: Issue | PullRequest | None,
    items: Sequence[FeedbackItem],
    commit: str | None,
) -> None:
    if not items:
        return
    state = journal.state
    parts = [_heading(state, items[0], commit)]
    replies = [(item, _reply_to(state, item)) for item in items]
    if not all(reply for _, reply in replies):
        parts.append(_summary(state))
    for item, reply in replies:
        parts += [f"**{_subject_of(item)}**", reply] if reply else []
    if subject:
        await access.comment_once(subject, _joined(*parts), f"{state.id} {items[0].reply_key}")
    await _note(journal, items)


def _heading(state: State, item: FeedbackItem, commit: str | None) -> str:
    if not state.forge.has_edited_since(item) or commit is None:
        return "_The agent has read this, and changed no file._"
    return f"_The agent has revised the change, which is now at {commit[:12]}._"


def _reply_to(state: State, item: FeedbackItem) -> str:
    return postable(state, replies_in(state.forge.answers).get(item.number))


def _summary(state: State) -> str:
    """What stands in for a reply that the agent did not give."""
    return postable(state, split_replies(state.forge.answers[-1])[0] if state.forge.answers else None)


def _subject_of(item: FeedbackItem) -> str:
    if item.kind == "job":
        return f"On the failed job {inert_code(item.ids[0].partition(' ')[2][:200])}:"
    return f"To {inert_code((item.by or '').partition(':')[2])}:"


def _joined(*parts: str) -> str:
    return "\n\n".join(filter(None, parts))


async def _note(journal: Journal, items: Sequence[FeedbackItem]) -> None:
    await journal.append(ForgeSynced(posted=tuple(item.reply_key for item in items)), sync=True)
