"""Going on with a local session whose surroundings have moved.

Work from outside comes in on request, before a message, and after a run during which a person added to the branch. It
happens here, where the repository is, and never on a worker.
"""

from contextlib import suppress
from dataclasses import replace
from typing import Any

from tackroom.core.change_state import ReviewAction
from tackroom.core.errors import Hint, SessionBusy, UsageError
from tackroom.core.util.home import current_user
from tackroom.journal.log import Journal
from tackroom.journal.storage.store import Store
from tackroom.sessions import queries
from tackroom.sessions.assembly.deps import require_same_context
from tackroom.sessions.assembly.resume_checks import require_root, spec_for_resume
from tackroom.sessions.assembly.spec import RunCallbacks
from tackroom.sessions.dispatcher import Dispatcher, Resumption
from tackroom.sessions.result import Result
from tackroom.sessions.review import changes
from tackroom.sessions.review.actions import require_allowed
from tackroom.sessions.review.branch_upkeep import catch_up, is_stranded
from tackroom.sessions.review.status import branch_of, has_change, is_mid_work
from tackroom.sessions.review.updating import Occasion, UpdateRequest, plan_update

_ACTIONS: dict[Occasion, ReviewAction] = {"update": "update", "revision": "revise"}
# A person who commits during every run would otherwise keep one command going for ever.
_MOST_UPDATES = 3


async def resume(store: Store, dispatcher: Dispatcher, request: Resumption, callbacks: RunCallbacks) -> Result[Any]:
    """Go on. A follow-up first takes in a person's commits, and the target if the agent needs it."""
    if request.message and (context := request.context.caller.context):
        require_same_context((await Journal.open(store, request.session)).state, context)
    if request.message:
        # The dispatcher knows what to do with a session that is running.
        with suppress(SessionBusy):
            await _take_in(store, request, UpdateRequest("follow_up", current_user()), callbacks)
    return await drive(store, dispatcher, request, callbacks)


async def revise(
    store: Store, dispatcher: Dispatcher, request: Resumption, callbacks: RunCallbacks, *, seen: str | None
) -> Result[Any]:
    await _take_in(store, request, UpdateRequest("revision", current_user()), callbacks, seen)
    return await with_status(store, await drive(store, dispatcher, request, callbacks))


async def update(
    store: Store,
    dispatcher: Dispatcher,
    request: Resumption,
    callbacks: RunCallbacks,
    *,
    seen: str | None,
    base: str | None,
    dirty: bool,
) -> Result[Any]:
    """Update a change. It first completes whatever was cut off, so after a kill it can simply be run again."""
    state = (await Journal.open(store, request.session)).state
    if state.base and seen is None and is_mid_work(state):
        result = await drive(store, dispatcher, request, callbacks)
        if result.status != "finished":
            callbacks.on_note(
                "The session is in the middle of its work, so nothing was taken in. Update it after that."
            )
            return result
    asked = UpdateRequest("update", current_user(), base=base, dirty=dirty)
    if not await _take_in(store, request, asked, callbacks, seen):
        callbacks.on_note("There is nothing new to take in.")
    if state.forge.pushed and state.forge.pull_request is None and not state.forge.merged_tips:
        callbacks.on_note(
            f"No pull request of this change is known, so no reviews are read. `changes push {state.id}` finds or "
            "opens one."
        )
    return await with_status(store, await drive(store, dispatcher, request, callbacks))


async def drive(store: Store, dispatcher: Dispatcher, request: Resumption, callbacks: RunCallbacks) -> Result[Any]:
    """Resume, until the change's branch holds both the session's latest commit and every commit of a person's."""
    result = await dispatcher.resume(request, callbacks)
    for _ in range(_MOST_UPDATES):
        if result.status != "finished" or result.branch is None or result.review != "open":
            return result
        state = (await Journal.open(store, request.session)).state
        if not await is_stranded(state):
            return result
        if not await _take_in(store, request, UpdateRequest("run", current_user()), callbacks):
            if note := await catch_up(store.home, state):
                callbacks.on_note(note)
            return result
        result = await dispatcher.resume(replace(request, message=None), callbacks)
    return result


async def _take_in(
    store: Store, resumption: Resumption, request: UpdateRequest, callbacks: RunCallbacks, seen: str | None = None
) -> bool:
    """Merge in what the request asks for, and return whether there was anything."""
    async with changes.reviewing(store, resumption.session) as journal:
        if not await may_take_in(journal, resumption, request, seen):
            return False
        events = await plan_update(journal, request, callbacks.on_note)
        if events:
            journal.listener = callbacks.on_entry
            await journal.append(*events, sync=True)
        return bool(events)


async def may_take_in(journal: Journal, resumption: Resumption, request: UpdateRequest, seen: str | None) -> bool:
    """Whether the session has files that the request could change. Raises `UsageError` if the request is refused."""
    state = journal.state
    session = state.id
    # What the resume would refuse is refused first, so that nothing has changed by then.
    require_root(state)
    spec_for_resume(state, resumption.spec, resumption.overrides)
    if state.base is None and request.occasion == "update":
        raise UsageError(f"Session {session} has no files to update.", Hint("See it with", f"show {session}"))
    if request.occasion not in _ACTIONS and (state.config.served or branch_of(state) is None):
        return False
    changes.require_local(state)
    await changes.fetch(journal.store, state)
    await _require_allowed(journal, request, seen)
    return True


async def _require_allowed(journal: Journal, request: UpdateRequest, seen: str | None) -> None:
    state = journal.state
    action = _ACTIONS.get(request.occasion)
    if action is None or not (has_change(state) or state.delivery.published):
        return
    status = (await changes.inspection_of(journal.store, state)).status
    # A conversation goes on after a merge, and may want the user's latest files as much as before.
    if (action, status.state) != ("update", "merged"):
        require_allowed(state, status, action, seen=seen)


async def with_status(store: Store, result: Result[Any]) -> Result[Any]:
    shown = await queries.result_to_show(await Journal.open(store, result.session))
    return replace(result, change=shown.change, review=shown.review)
