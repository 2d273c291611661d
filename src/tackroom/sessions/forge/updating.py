"""`changes update` for a local change that has a pull request: take in what is new there, revise, push and reply."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from tackroom.core.errors import Hint, UsageError
from tackroom.core.util.home import current_user
from tackroom.core.util.text import plural
from tackroom.forges.errors import ForgeError
from tackroom.forges.types import PullRequest
from tackroom.journal.events import ForgeSynced
from tackroom.journal.log import Journal
from tackroom.journal.state.session import State
from tackroom.journal.storage.store import Store
from tackroom.runtime.blocking import off_loop
from tackroom.runtime.git.command import Git
from tackroom.runtime.git.remote import GitRemote, fetch_branch
from tackroom.sessions import queries
from tackroom.sessions.assembly.spec import RunCallbacks
from tackroom.sessions.dispatcher import Dispatcher, Resumption
from tackroom.sessions.forge import pushing
from tackroom.sessions.forge.access import ForgeAccess
from tackroom.sessions.forge.feedback import Feedback
from tackroom.sessions.forge.local import HOW_TO_DECLARE, HostedRemote, as_user, fetch_target
from tackroom.sessions.forge.pushed_commits import follow_remote
from tackroom.sessions.forge.settling import record_merge
from tackroom.sessions.result import Result
from tackroom.sessions.review import changes, continuing
from tackroom.sessions.review.pushing import plan_push
from tackroom.sessions.review.status import branch_of, is_mid_work
from tackroom.sessions.review.updating import UpdateRequest, plan_update


async def update(
    store: Store, dispatcher: Dispatcher, resumption: Resumption, callbacks: RunCallbacks, *, seen: str | None
) -> Result[Any]:
    """Update a change from its pull request. After a kill it can simply be run again."""
    session = resumption.session
    state = (await Journal.open(store, session)).state
    changes.require_local(state)
    link = state.forge.pull_request
    assert link and state.base and state.forge.pushed
    remote = GitRemote.chosen(store.home, session, state.base, state.forge.pushed.remote)
    hosted = await off_loop(lambda: pushing.forge_of(store.home, remote))
    if hosted is None:
        raise UsageError(
            f"The remote {remote.name} is no longer on a known forge. Declare that with {HOW_TO_DECLARE}.",
            Hint("To update without the pull request", f"changes update {session} --no-pr"),
        )
    async with as_user(hosted.config) as access:
        request = await access.forge.pull_request(link.repository, link.number)
        if request.state == "merged":
            await fetch_target(access, remote.publisher.user, hosted, request)
            await _settle(store, access, session, request, callbacks)
            return await queries.result_to_show(await Journal.open(store, session))
        pushing.require_not_closed(session, request, f"changes update {session} --no-pr")
        if seen is None and is_mid_work(state):
            result = await continuing.drive(store, dispatcher, resumption, callbacks)
            if result.status != "finished":
                return result
        await _take_in(store, access, resumption, hosted, request, callbacks, seen)
        result = await continuing.drive(store, dispatcher, resumption, callbacks)
    if result.status == "finished":
        await _push(store, session, remote.name, callbacks)
    return await continuing.with_status(store, result)


async def _settle(
    store: Store, access: ForgeAccess, session: str, request: PullRequest, callbacks: RunCallbacks
) -> None:
    async with changes.reviewing(store, session) as journal:
        is_whole = await record_merge(access, journal, request)
    callbacks.on_note(f"{request.url} was merged{'' if is_whole else ', without the latest revision'}.")
    if not is_whole:
        callbacks.on_note(f"Update again, and `changes push {session}` opens another for the rest.")


async def _take_in(
    store: Store,
    access: ForgeAccess,
    resumption: Resumption,
    hosted: HostedRemote,
    request: PullRequest,
    callbacks: RunCallbacks,
    seen: str | None,
) -> None:
    """Journal the target, people's commits and the feedback together, so that the agent has all or none of them."""
    async with changes.reviewing(store, resumption.session) as journal:
        state = journal.state
        branch = branch_of(state)
        assert state.base and branch
        root = Path(state.base.root)
        asked = UpdateRequest("update", current_user())
        await continuing.may_take_in(journal, resumption, asked, seen)
        feedback = Feedback(access, state, root=root)
        target = await _moved_target(access, state, hosted, request, callbacks)
        tip = await off_loop(lambda: fetch_branch(root, hosted.name, branch.name, pushed_to=True))
        await feedback.add_reviews(request, mention=None)
        await feedback.add_failed_jobs(request, tip or request.head_commit)
        for problem in access.problems:
            callbacks.on_note(problem)
        has_moved = tip is not None and await off_loop(lambda: follow_remote(store.home, state, tip))
        asked = replace(asked, base=target, takes_target=target is not None, before_message=feedback.is_request)
        events = await plan_update(journal, asked, callbacks.on_note)
        if has_moved:
            events.append(ForgeSynced(remote_tip=tip))
        if feedback.is_request:
            callbacks.on_note(f"{request.url} has {plural(len(feedback.items), 'new point')} of feedback.")
            events.append(feedback.message())
        if feedback.has_more:
            callbacks.on_note("There is more than fits in one round. Update again for the rest.")
        if not events:
            callbacks.on_note(f"There is nothing new to take in from {request.url}.")
            return
        journal.listener = callbacks.on_entry
        await journal.append(*events, sync=True)


async def _moved_target(
    access: ForgeAccess, state: State, hosted: HostedRemote, request: PullRequest, callbacks: RunCallbacks
) -> str | None:
    """Fetch the pull request's own target, and return its name here if it has moved.

    The user's local branch will not do: it may be behind, or have commits that they did not mean to publish.
    """
    assert state.base
    start = state.base.commit
    user = Git.users(Path(state.base.root))
    target = await fetch_target(access, user, hosted, request)
    if target is None:
        callbacks.on_note(f"No remote here has {request.base} of {request.repository}, so it is not taken in. Add one.")
        return None
    if target.commit == start:
        return None
    if state.base.kind == "dirty" or (start and not await off_loop(lambda: user.is_ancestor(start, target.commit))):
        callbacks.on_note(
            f"The change is on top of work that {target.name} lacks, so that is not taken in. To take it in, merge it "
            f"in the worktree of `changes checkout {state.id}`."
        )
        return None
    return f"refs/remotes/{target.name}"


async def _push(store: Store, session: str, remote: str, callbacks: RunCallbacks) -> None:
    state = (await Journal.open(store, session)).state
    assert state.forge.pushed
    with_record = state.forge.pushed.with_record
    push_command = f"changes push {session}" if with_record else f"changes push {session} --no-record"
    planned = await plan_push(store, session, remote, with_record=with_record, force=False)
    if planned.ci_files:
        raise UsageError(
            f"The revision edits what CI runs, so it was not pushed: {', '.join(planned.ci_files)}.",
            Hint("Read it with", f"changes show {session}"),
            Hint("Then push it and post the replies with", push_command),
        )
    if planned.unpushed_base:
        raise UsageError(
            "The change is now on top of commits that you have not pushed, so it was not pushed either: "
            f"{planned.unpushed_base[0]}.",
            Hint("To publish them and post the replies", push_command),
        )
    done = await pushing.push(store, planned, with_request=True)
    if done.request_error:
        raise ForgeError(
            f"The branch was pushed, but the pull request was not updated. {done.request_error}",
            Hint("Try again with", push_command),
        )
    for line in pushing.outcome_lines(done):
        callbacks.on_note(line)
