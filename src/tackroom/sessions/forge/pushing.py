"""`changes push` for a local change: send its branch and its record, and open or renew its pull request."""

from dataclasses import replace
from pathlib import Path

from tackroom.config.load import trusted_forge
from tackroom.config.overrides import NO_OVERRIDES
from tackroom.core.errors import Hint, UsageError
from tackroom.core.util.text import plural
from tackroom.forges.connecting import NoCredential
from tackroom.forges.errors import ForgeError
from tackroom.forges.types import PullRequest
from tackroom.journal.log import Journal
from tackroom.journal.state.session import State
from tackroom.journal.storage.store import Store
from tackroom.runtime.blocking import off_loop
from tackroom.runtime.git.command import Git
from tackroom.runtime.git.project import Project
from tackroom.runtime.git.remote import GitRemote
from tackroom.sessions.forge.access import ForgeAccess
from tackroom.sessions.forge.announcing import Destination, announce, lost_pull_request
from tackroom.sessions.forge.description import describe
from tackroom.sessions.forge.local import (
    HOW_TO_DECLARE,
    HostedRemote,
    as_user,
    destination_of,
    fetch_target,
    hosted_remote,
)
from tackroom.sessions.forge.settling import record_merge
from tackroom.sessions.review import changes
from tackroom.sessions.review.pushing import Push, send


def forge_of(home: Path, remote: GitRemote) -> HostedRemote | None:
    """The forge's repository that a push to this remote goes to, if it is on a known forge."""
    user = remote.publisher.user
    declared = trusted_forge(home, Project(user.directory, is_repository=True), NO_OVERRIDES, lambda _: None)
    return hosted_remote(user, remote.name, declared, for_push=True)


async def push(store: Store, planned: Push, *, with_request: bool, into: str | None = None) -> Push:
    """Send the very commit that was planned. What the forge then refuses is in the result, since the push stands."""
    async with changes.reviewing(store, planned.session) as journal:
        state = journal.state
        assert state.base
        remote = GitRemote.chosen(store.home, state.id, state.base, planned.remote)
        if not (with_request and planned.branch):
            return await send(journal, remote, planned)
        hosted = await off_loop(lambda: forge_of(store.home, remote))
        if hosted is None:
            why = f"{remote.name} is not on github.com or gitlab.com. Declare any other with {HOW_TO_DECLARE}."
            return replace(await send(journal, remote, planned), request_error=why if remote.is_elsewhere else None)
        done = None
        try:
            async with as_user(hosted.config) as access:
                target = await _target(access, journal, remote, hosted, planned.branch, into)
                done = await send(journal, remote, planned)
                return await _announce(access, journal, done, target)
        except (NoCredential, ForgeError) as error:
            return replace(done or await send(journal, remote, planned), request_error=str(error))


async def _target(
    access: ForgeAccess, journal: Journal, remote: GitRemote, hosted: HostedRemote, branch: str, into: str | None
) -> PullRequest | Destination:
    """The change's open pull request, or where a new one goes. Raises `UsageError` if it has ended."""
    state = journal.state
    link = state.forge.pull_request
    if link and link.state != "merged":
        request: PullRequest | None = await access.forge.pull_request(link.repository, link.number)
    else:
        destination = await destination_of(access, state, remote.publisher.user, hosted, branch, into)
        request = await lost_pull_request(access, journal, destination.repository)
    if request and request.state == "merged":
        user = remote.publisher.user
        target = await fetch_target(access, user, hosted, request)
        is_whole = await record_merge(access, journal, request)
        if not is_whole and target and await off_loop(lambda: _was_rewritten(user, state, target.commit)):
            raise UsageError(
                f"{request.url} was merged without the latest revision, and another would show its work again. "
                "Nothing was sent.",
                Hint("Take in the merge, and then push, with", f"changes update {state.id}"),
            )
        return await _target(access, journal, remote, hosted, branch, into)
    if request:
        require_not_closed(state.id, request, f"changes push {state.id} --no-pr")
        if into and into.lower() != request.repository.lower():
            raise UsageError(f"The change has a pull request already, {request.url}. Leave out --into.")
        return request
    reviewed = state.review.reviewed
    if link and reviewed and reviewed.action == "merged":
        raise UsageError(
            f"{link.url} was merged, so there is nothing to push.",
            Hint("To build on it", f'resume {state.id} "what to do next"'),
        )
    return destination


def _was_rewritten(user: Git, state: State, target: str) -> bool:
    """Whether a merge was a squash or a rebase, and the change is not yet on top of it."""
    assert state.base
    merged = state.forge.remote_tip
    return merged is not None and target != state.base.commit and not user.is_ancestor(merged, target)


def require_not_closed(session: str, request: PullRequest, without_it: str) -> None:
    if request.state == "closed":
        by = f" by {request.ended_by.login}" if request.ended_by else ""
        raise UsageError(
            f"{request.url} was closed{by}. Nothing was done. Reopen it there to go on.",
            Hint("To do without it", without_it),
            Hint("To drop the change", f"changes reject {session}"),
        )


async def _announce(access: ForgeAccess, journal: Journal, done: Push, target: PullRequest | Destination) -> Push:
    commit = done.commit
    assert commit
    description = await off_loop(lambda: describe(journal.store.home, journal.state, commit))
    announced = await announce(access, journal, description, target)
    return replace(
        done,
        request_url=announced.request.url,
        request_is_new=announced.is_new,
        request_base=announced.request.base,
        is_draft=announced.request.is_draft,
        replies=announced.replies,
        problems=tuple(access.problems),
    )


def outcome_lines(done: Push) -> list[str]:
    """What became of the pull request, in words."""
    if done.request_error:
        return [f"The pull request was not opened or updated. {done.request_error}"]
    if done.request_url is None:
        return []
    request = f"the draft {done.request_url}" if done.is_draft else done.request_url
    line = f"Opened {request} into {done.request_base}" if done.request_is_new else f"Updated {request}"
    if done.replies:
        line += f" and replied to {plural(done.replies, 'point')}"
    return [line, *done.problems]
