"""What a fleet's worker does for a session: carry out its order, or go on if it is due."""

import logging
from collections.abc import Callable, Sequence
from pathlib import Path

from tackroom.core.errors import GitError, SandboxError, SessionBusy, StoreError, TackroomError
from tackroom.journal.events import Stopped
from tackroom.journal.log import Journal
from tackroom.journal.storage.index import JobWithdrawn, KeyTaken
from tackroom.journal.storage.store import Store
from tackroom.runtime.git.project import Project
from tackroom.sessions import orders, runner
from tackroom.sessions.assembly.spec import AgentSpec, RunCallbacks, SharedBudget
from tackroom.sessions.orders import Order
from tackroom.sessions.queries import current_result


async def take_up(
    store: Store, session: str, programs: Sequence[AgentSpec], leaving: Callable[[], bool], is_last_try: bool
) -> None:
    """`programs` are the Python agents that this worker has. It raises only where trying again can help."""
    callbacks = RunCallbacks(cancel_with_task=False, leaving=leaving)
    if order := await orders.standing_order(store, session):
        await orders.close(store, order, await _refusal_of(store, order, callbacks))
    # A fork waits for a person to take it up.
    if store.database.query("SELECT 1 FROM sessions WHERE id = ? AND status NOT IN ('forked', 'pruned')", (session,)):
        await _go_on_if_due(store, session, programs, callbacks, is_last_try)


async def _refusal_of(store: Store, order: Order, callbacks: RunCallbacks) -> TackroomError | None:
    pool = SharedBudget(order.purses) if order.purses else None
    try:
        if (begun := order.beginning) and order.said:
            spec = AgentSpec(begun.config, _project_at(begun.project, begun.family), pool=pool, away=True)
            given = runner.JobInput(order.mark, begun.base)
            await runner.start(
                store,
                spec,
                order.said,
                callbacks,
                key=begun.key,
                history=begun.history,
                session=order.session,
                given=given,
            )
        else:
            state = (await Journal.open(store, order.session)).state
            spec = AgentSpec(state.config, _project_at(state.started.project), pool=pool, away=True)
            await runner.resume(
                store, order.session, callbacks, order.said, spec=spec, changes=order.changes, order=order.mark
            )
    except (StoreError, SessionBusy):
        raise
    except KeyTaken:
        return TackroomError("Another session has just taken this key. Run the command again.")
    except TackroomError as error:
        return error
    except JobWithdrawn:
        return None
    except Exception as error:
        # Whoever gave the order would otherwise wait through attempts that can only fail the same way.
        logging.getLogger("tackroom").exception("session %s failed", order.session)
        return TackroomError(f"tackroom has a bug: {error!r}. The worker's log says where. Please report it.")
    return None


async def _go_on_if_due(
    store: Store, session: str, programs: Sequence[AgentSpec], callbacks: RunCallbacks, is_last_try: bool
) -> None:
    journal = await Journal.open(store, session)
    state, status = journal.state, (await current_result(journal)).status
    if status not in ("ready", "interrupted", "running"):
        return
    own = next((spec for spec in programs if spec.owner == state.owner), None)
    if own is None and not state.config.needs_program:
        own = AgentSpec(state.config, _project_at(state.started.project), away=True)
    try:
        await runner.resume(store, session, callbacks, spec=own, due_only=True)
    except (StoreError, SessionBusy):
        raise
    except TackroomError as error:
        if isinstance(error, GitError | SandboxError) and not is_last_try:
            # It may be this machine's disk or kernel, so another gets its turn.
            raise
        # Nobody waits for this attempt, so the journal must say why the session did not go on.
        async with store.locks.hold(session):
            await journal.append(Stopped("failed", None, f"On the worker: {error}"))


def _project_at(root: str, family: str = "") -> Project | None:
    """The path is another machine's, and nothing is read from it."""
    return Project(Path(root), True, family) if root else None
