"""What a server says on an issue or a pull request about a session. Each notice is posted once.

Anybody may read the forge. So a notice says that something is up, and only the console says what.
"""

from collections.abc import Sequence
from typing import Any

from tackroom.control.forge.served import ServedForge
from tackroom.core.util.text import plural
from tackroom.forges.markdown import inert_block
from tackroom.forges.types import Issue, PullRequest
from tackroom.journal.events import ForgeSynced
from tackroom.journal.forge_links import IssueLink
from tackroom.journal.log import Journal
from tackroom.sessions.forge.description import names
from tackroom.sessions.forge.replies import postable
from tackroom.sessions.phrases import why_paused
from tackroom.sessions.result import Result

CONFIDENTIAL = (
    "The issue is confidential, and the pull request of its change would not be. So the server starts no agent on it. "
    "In a checkout, `tackroom run --issue` takes it, and publishes nothing."
)


async def tell(served: ServedForge, journal: Journal, key: str, text: str) -> None:
    """Post on the session's pull request. Before it has one, post on the issue from which it was asked for."""
    state = journal.state
    if key in state.forge.posted:
        return
    link = state.forge.pull_request
    subject: Issue | PullRequest | None
    if link:
        subject = await served.forge.pull_request(link.repository, link.number)
    else:
        subject = await asking_issue(served, state.forge.issue)
    if subject:
        await served.access.comment_once(subject, text, f"{state.id} {key}")
        await journal.append(ForgeSynced(posted=(key,)), sync=True)


async def asking_issue(served: ServedForge, link: IssueLink | None) -> Issue | None:
    """The issue, if somebody asked for the session there. One that was started elsewhere is nobody's business there."""
    return await served.forge.issue(link.repository, link.number) if link and link.by else None


async def tell_of_stop(served: ServedForge, journal: Journal, result: Result[Any]) -> None:
    """Say why a session has stopped, where no pull request shows that."""
    state = journal.state
    session = _session(served, state.id)
    if result.status == "waiting":
        if waiting := [item for item in result.pending if item.kind != "timer"]:
            await tell(served, journal, f"waiting-{waiting[0].id}", f"The agent waits for a person, in {session}.")
    elif result.status != "finished":
        key = f"{result.status}-{len(state.conversation.user_messages)}-{state.steps}"
        await tell(served, journal, key, stopped(served, result, why_paused(result, state)))
    elif result.branch is None:
        answer = postable(state, result.answer) if len(state.conversation.user_messages) == 1 else ""
        await tell(served, journal, "answer", f"_The agent has changed no file, in {session}._\n\n{answer}".strip())
    elif state.config.served and not state.config.served.by_pull_request:
        page = served.page("changes", state.id)
        await tell(served, journal, "change", f"The agent's change [is ready for review]({page}).")


async def tell_of_last_round(served: ServedForge, journal: Journal) -> None:
    limit = served.keys.rounds
    page = served.page("changes", journal.state.id)
    text = (
        f"The agent has had {plural(limit, 'round')} on this change, which is the limit, so it takes no more feedback "
        f"here. Send it back from [its page]({page}), or raise `rounds` under `forge` in the manifest and trust that."
    )
    await tell(served, journal, f"rounds-{limit}", text)


def started(served: ServedForge, session: str) -> str:
    return f"An agent is working on this, in {_session(served, session)}."


def stopped(served: ServedForge, result: Result[Any], why: str | None = None) -> str:
    how = {"failed": "has failed", "cancelled": "was cancelled"}.get(result.status, "has paused")
    return f"The agent {how}. {why or ''} An operator can resume {_session(served, result.session)}.".replace("  ", " ")


def cannot_start(served: ServedForge) -> str:
    page = served.page("projects", served.project)
    return f"No agent can start on this yet. [The project's page]({page}) says why, and it starts once that is mended."


def holds_ci_edits(served: ServedForge, session: str, commit: str, paths: Sequence[str]) -> str:
    page = served.page("changes", session)
    return (
        f"**The agent has edited what CI runs:** {names(paths)}. A push would run that with the repository's secrets, "
        f"so commit `{commit[:12]}` waits for a person to [read it and allow the push]({page})."
    )


def cannot_update(why: str) -> str:
    return f"The agent cannot bring this up to date.\n\n{inert_block(why)}"


def merged_too_soon(served: ServedForge, session: str) -> str:
    return (
        f"This was merged without the agent's latest revision. That is kept in {_session(served, session)}, and a "
        "message to the agent there leads to another pull request."
    )


def _session(served: ServedForge, session: str) -> str:
    return f"[session `{session}`]({served.page('sessions', session)})"
