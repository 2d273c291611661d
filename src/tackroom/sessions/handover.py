"""Handing a session to a fleet's workers, following it, and fetching its branch.

Only the store is written to. The fleet hears of the order from there, so this process may die at any moment.
"""

import asyncio
from functools import partial
from typing import Any

from tackroom.config.overrides import NO_CHANGES, Changes
from tackroom.core.errors import SessionBusy, UsageError
from tackroom.core.messages import Message
from tackroom.journal.events import UserSaid
from tackroom.journal.log import Journal
from tackroom.journal.state.session import State
from tackroom.journal.storage.database import retry_while_unavailable
from tackroom.journal.storage.index import KeyTaken
from tackroom.journal.storage.store import Pack, Store
from tackroom.policy.grants import grants_for
from tackroom.runtime.blocking import off_loop
from tackroom.runtime.workspace.lifecycle import seed_for_elsewhere
from tackroom.sessions import commands, orders
from tackroom.sessions.assembly.spec import AgentSpec, RunCallbacks
from tackroom.sessions.orders import Beginning, Order
from tackroom.sessions.queries import current_result
from tackroom.sessions.result import ACTIVE, Result
from tackroom.sessions.resume_checks import require_same_kind
from tackroom.sessions.review.changes import fetch
from tackroom.sessions.shared.snapshot_packs import DatabasePackStore


async def start(
    store: Store,
    session: str,
    spec: AgentSpec,
    said: UserSaid,
    callbacks: RunCallbacks,
    key: str | None,
    history: tuple[Message, ...],
    *,
    dirty: bool,
) -> Result[Any]:
    await _look_for_workers(store, spec.config.pool, callbacks)
    base, packs = None, []
    if spec.config.sandbox and spec.project:
        base, notes = await seed_for_elsewhere(
            store.home, session, spec.project, dirty=dirty, grants=grants_for(spec.config)
        )
        pack_store, seeded = DatabasePackStore(store.home, store.database), base
        packs = await off_loop(
            lambda: pack_store.packs_of(session, session, seeded, [("base", seeded.snapshot.commit)])
        )
        for note in notes:
            callbacks.on_note(note)
    beginning = Beginning(spec.config, spec.owner[0], base, key, history, spec.project.family if spec.project else "")
    order = Order(session, beginning, said, purses=spec.pool.budget_accounts if spec.pool else ())
    standing = await _place(store, order, spec.config.pool, packs)
    if standing.said != said:
        raise UsageError(f"The key '{key}' names session {standing.session}, which has another task. Use a new key.")
    if standing.beginning:
        require_same_kind(standing.beginning.config, spec.config, f"The key '{key}' names session {standing.session}")
    # A batch has one line for all its rows.
    if not spec.pool:
        callbacks.on_note(f"Handed session {standing.session} to the pool {spec.config.pool}.")
    return await _follow(store, standing.session, standing, None, callbacks, is_own=standing is order)


async def resume(
    journal: Journal, callbacks: RunCallbacks, said: UserSaid | None, changes: Changes, spec: AgentSpec | None
) -> Result[Any]:
    store, state, order = journal.store, journal.state, None
    status, journal.listener = (await current_result(journal)).status, callbacks.on_entry
    await _look_for_workers(store, state.config.pool, callbacks)
    goes_on = status in ("waiting", "finished") or await store.index.is_unfinished(state.id)
    if said or changes != NO_CHANGES or not (goes_on or (status == "ready" and state.status == "waiting")):
        order = Order(state.id, None, said, changes, spec.pool.budget_accounts if spec and spec.pool else ())
        if await _place(store, order, state.config.pool, []) != order:
            raise SessionBusy(
                f"Session {state.id} already waits for a worker. Watch it with: tackroom resume {state.id}"
            )
    standing = order or await orders.standing_order(store, state.id)
    return await _follow(store, state.id, standing, journal, callbacks, is_own=standing is order)


async def _look_for_workers(store: Store, pool: str, callbacks: RunCallbacks) -> None:
    if store.hand_over and (note := await store.hand_over(pool)):
        callbacks.on_note(note)


async def _place(store: Store, order: Order, pool: str, packs: list[Pack]) -> Order:
    """Gives the order that stands for its session or its key, which may be an earlier one for the same pool."""
    same, names = "(session = ? OR key = ?)", (order.session, order.key)

    def place() -> str:
        with store.database.transaction() as transaction:
            transaction.execute(
                f"DELETE FROM orders WHERE (failure IS NOT NULL OR pool <> ?) AND {same}", (pool, *names)
            )
            row = (order.session, order.mark, pool, order.key, orders.body_of(order))
            if transaction.execute(
                "INSERT INTO orders VALUES (?, ?, ?, ?, ?, NULL) ON CONFLICT DO NOTHING", row
            ).rowcount:
                for pack in packs:
                    pack.put(transaction)
            standing = transaction.execute(f"SELECT body FROM orders WHERE {same}", names).fetchall()
            begun, taken = order.beginning, "SELECT 1 FROM sessions WHERE project = ? AND agent = ? AND key = ?"
            if begun and transaction.execute(taken, (begun.project, begun.config.name, begun.key)).fetchall():
                raise KeyTaken
            return str(standing[0][0]) if standing else ""

    # Empty: the order that was in the way has just been carried out, so there is room now.
    while not (body := await store.database.run_with_retry(place)):
        pass
    return order if (standing := orders.order_from(body)).mark == order.mark else standing


async def _follow(
    store: Store, session: str, order: Order | None, journal: Journal | None, callbacks: RunCallbacks, *, is_own: bool
) -> Result[Any]:
    try:
        with store.watching(session) as news:
            while order and await orders.is_open(store, order):
                await news()
            if journal is None and not await store.index.sessions_named(session):
                raise UsageError("The session was cancelled before it began. Run the command again.")
            journal = journal or await Journal.open(store, session, callbacks.on_entry)
            while True:
                result = await retry_while_unavailable(partial(current_result, journal))
                if result.status in ACTIVE:
                    await news()
                elif not await _attended(callbacks, journal.state):
                    break
    except asyncio.CancelledError:
        if is_own and callbacks.cancel_with_task and not (order and await orders.close(store, order)):
            await commands.cancel(store, session)
        raise
    await retry_while_unavailable(partial(fetch, store, journal.state))
    return result


async def _attended(callbacks: RunCallbacks, state: State) -> bool:
    """Whether a person who is present has answered what the session waits for."""
    return bool(callbacks.attend and state.waiting(state.now) and await callbacks.attend(state))
