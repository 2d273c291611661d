"""Reading sessions. Nothing here writes to a journal."""

import os
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from tackroom.core.errors import Hint, SessionQueued, UsageError
from tackroom.core.model import Prompt
from tackroom.journal.events import Entry, Started
from tackroom.journal.log import Journal, Listener
from tackroom.journal.search import NO_FILTER, SessionFilter
from tackroom.journal.state import fold
from tackroom.journal.storage.store import Store
from tackroom.sessions.result import Pending, Result, pending_of, result_of, with_change
from tackroom.sessions.storage.indexing import update_search_index
from tackroom.sessions.storage.queue import Hold, Job, JobQueue, QueueEntry


class Ambiguous(UsageError):
    """The start of an id fits several."""


async def find_session(store: Store, name: str, project: str = "") -> str:
    """A session by a unique prefix of its id, by its branch's name, or by `last`: the project's newest.

    Raises `SessionQueued` for one that has not begun.
    """
    if name == "last":
        # A Python agent with no repository has no project, and is the one meant from a directory that is none either.
        for owner in (project,) if os.path.exists(f"{project}/.git") else (project, ""):
            if newest := await store.index.newest(project=owner, before=None, limit=1, with_queued=True):
                return await find_session(store, newest[0])
        # The worktree that `changes checkout` makes is named after its session.
        if Path(project).parent == (store.home / "checkouts").resolve():
            return await find_session(store, Path(project).name.partition("-")[0])
        raise UsageError(f"There is no session of {project or 'this program'} yet.", Hint("List all with", "sessions"))
    prefix = name.strip().lower().removeprefix("tackroom/")
    # The queue first, so that a session which begins in between is not missed.
    queued = await JobQueue(store.database).not_begun_named(prefix) if prefix else []
    begun = await store.index.sessions_named(prefix) if prefix else []
    session = only_one(dict.fromkeys([*begun, *queued]), f"session '{name}'", "sessions")
    if session not in begun:
        raise SessionQueued(session)
    return session


async def wait_for_start(store: Store, session: str, on_note: Callable[[str], None]) -> None:
    """Wait until a worker has begun a client's queued session. Raises what keeps it from beginning."""
    queue = JobQueue(store.database)
    with store.watching(session) as news:
        entry = await queue.get(session)
        if (job := entry.job) and job.start:
            if job.start.config.served:
                raise UsageError(
                    f"Session {session} belongs to a server, and has not begun. Reach it with --server URL."
                )
            on_note(f"Session {session} waits for a worker of the pool {job.pool}.")
        while (job := entry.job) and job.start:
            await news()
            entry = await queue.get(session)
    if entry.error:
        raise type(entry.error)(f"On the worker: {entry.error}")
    if not await store.index.sessions_named(session):
        raise UsageError(f"Session {session} was cancelled before it began.")


async def find_request(store: Store, name: str, what: str, listing: str, context: str | None = None) -> tuple[str, str]:
    """The id of something that a person was asked, by a unique prefix, and the session that asked it.

    With `context`, those of other contexts are as if they did not exist.
    """
    prefix = name.strip().lower()
    found = await store.index.requests_named(prefix, context) if prefix else {}
    request = only_one(found, f"{what} '{name}'", listing)
    return request, found[request]


def only_one(found: Collection[str], what: str, listing: str) -> str:
    if not found:
        raise UsageError(f"There is no {what}.", Hint("List them with", listing))
    if len(found) > 1:
        raise Ambiguous(f"The {what} could be any of {', '.join(found)}. Type more of the id.")
    return next(iter(found))


async def current_result(journal: Journal, *, ours: bool = False) -> Result[Any]:
    """The session's result now. `ours`: the caller holds the session's lock, and is not running it."""
    locks = journal.store.locks
    state = journal.state
    driven = not ours and await locks.is_held(state.id)
    if not ours:
        # Read after looking at the lock, or a driver that stopped in between would look as if it had died.
        await journal.catch_up()
    begun = [
        call.child for call in state.open_calls if call.child and await journal.store.index.sessions_named(call.child)
    ]
    below = [item for child in begun for item in (await get_result(journal.store, child)).pending]
    driven = driven or (not ours and await locks.is_held(state.id))
    result = result_of(state, driven=driven, below=below)
    if state.tree.winner:
        chosen = await get_result(journal.store, result.attempts[state.tree.winner - 1].session)
        return replace(result, denied=chosen.denied, plan=chosen.plan)
    return result


async def get_result(store: Store, session: str) -> Result[Any]:
    return await current_result(await Journal.open(store, session))


async def list_results(
    store: Store,
    *,
    project: str | None,
    limit: int,
    before: str | None,
    with_changes: bool = False,
    agent: str | None = None,
    context: str | None = None,
    wanted: SessionFilter = NO_FILTER,
) -> list[Result[Any]]:
    if wanted.person:
        raise UsageError("Only a server knows who started a session. Add --server URL.")
    if wanted.needs_index:
        await update_search_index(store)
    sessions = await store.index.newest(
        project=project,
        before=before,
        limit=limit,
        with_changes=with_changes,
        agent=agent,
        context=context,
        wanted=wanted,
        with_queued=True,
    )
    return await results_named(store, sessions)


async def results_named(store: Store, sessions: Sequence[str]) -> list[Result[Any]]:
    """The results as a list has them, also of sessions that have not begun. One that was just dropped is left out."""
    results = {}
    for session, (entry, created) in (await JobQueue(store.database).among(sessions)).items():
        if (job := entry.submitted) and job.start:
            results[session] = _as_queued(result_before_start(job, created), entry)
    begun = [name for name in sessions if name not in results and await store.index.sessions_named(name)]
    for result in await results_to_show(store, [await Journal.open(store, session) for session in begun]):
        results[result.session] = result
    return [results[session] for session in sessions if session in results]


def result_before_start(job: Job, created: float) -> Result[Any]:
    """The result of a session that is only the job that will start it."""
    assert job.start and job.message
    config = job.start.config
    project = config.served.project if config.served else job.start.project
    started = Started(config, Prompt("", "", ()), project, key=job.start.key)
    state = fold.begin(job.session, Entry(1, created, started, ""))
    fold.apply(state, Entry(2, created, job.message, ""))
    return result_of(state, driven=False)


def held_or_ready(result: Result[Any], hold: Hold | None) -> Result[Any]:
    """The result of a session that has work to do and is not running."""
    if hold:
        reason = "revoked" if hold.status == "paused" else None
        return replace(result, status=hold.status, reason=reason, error=hold.reason)
    return replace(result, status="ready", reason=None, error=None, verdict=None)


def _as_queued(result: Result[Any], entry: QueueEntry) -> Result[Any]:
    if entry.error:
        return held_or_ready(result, Hold("failed", f"On the worker: {entry.error}"))
    return held_or_ready(result, entry.hold)


async def result_to_show(journal: Journal) -> Result[Any]:
    """The result as a list has it. That asks git, so code that only runs a session takes `current_result`."""
    return (await results_to_show(journal.store, [journal]))[0]


async def results_to_show(store: Store, journals: Sequence[Journal]) -> list[Result[Any]]:
    """The sessions' results, each with the status of its change."""
    # Read first: a job leaves the queue only once the journal has what it asked for.
    queued = await JobQueue(store.database).among([journal.state.id for journal in journals])
    waiting = {session for session, (entry, _) in queued.items() if not (entry.error or entry.hold)}
    results = [await current_result(journal) for journal in journals]
    for place, result in enumerate(results):
        if result.session in waiting and result.status != "running":
            results[place] = held_or_ready(result, None)
    states = [journal.state for journal, result in zip(journals, results, strict=True) if result.review]
    if not states:
        return results
    from tackroom.sessions.review.changes import statuses_of

    statuses = await statuses_of(store, states)
    return [with_change(result, statuses[result.session]) if result.review else result for result in results]


async def list_pending(
    store: Store,
    *,
    project: str | None = None,
    agent: str | None = None,
    limit: int | None = None,
    before: str | None = None,
    context: str | None = None,
) -> list[Pending]:
    """Pending items, newest session first. `before` names a pending item, and the list starts after it."""
    found: list[Pending] = []
    last_seen = None
    if before is not None:
        before, last_seen = await find_request(store, before, "pending item", "pending")
    for session in await store.index.asking(project=project, agent=agent, up_to=last_seen, context=context):
        state = (await Journal.open(store, session)).state
        items = pending_of(state)
        if session == last_seen:
            passed = next((call.id for call in state.calls.values() if call.asked and call.asked.id == before), "")
            items = [item for item in items if item.key > f"{session}-{passed}"]
        found += items
        if limit and len(found) >= limit:
            break
    return found[:limit]


async def follow(store: Store, session: str, listener: Listener | None) -> Result[Any]:
    """Pass every entry to the listener, from the first until the session has no driver."""
    journal = await Journal.open(store, session, listener)
    with store.watching(session) as news:
        while (result := await current_result(journal)).status == "running":
            await news()
    return result
