"""Handing a session to a fleet's workers, following it, and fetching its branch.

Only the store is written to. The fleet hears of the order from there, so this process may die at any moment.
"""

import asyncio
from functools import partial
from typing import Any

from tackroom.core.errors import SessionBusy, UsageError
from tackroom.core.messages import Message
from tackroom.journal.database import outlasting
from tackroom.journal.events import UserSaid
from tackroom.journal.index import KeyTaken
from tackroom.journal.log import Journal
from tackroom.journal.state import State
from tackroom.journal.store import Pack, Store
from tackroom.policy.grants import grants_for
from tackroom.runtime.blocking import off_loop
from tackroom.runtime.workspace_lifecycle import seed_for_elsewhere
from tackroom.sessions import commands, orders
from tackroom.sessions.amendments import NO_CHANGES, Changes
from tackroom.sessions.assembly import Recipe, Watch
from tackroom.sessions.changes import fetch
from tackroom.sessions.orders import Beginning, Order
from tackroom.sessions.queries import current_result
from tackroom.sessions.refitting import require_same_kind
from tackroom.sessions.result import ACTIVE, Result
from tackroom.sessions.shared.shelves import Shelves


async def start(
    store: Store,
    session: str,
    recipe: Recipe,
    said: UserSaid,
    watch: Watch,
    key: str | None,
    history: tuple[Message, ...],
    *,
    dirty: bool,
) -> Result[Any]:
    await _look_for_workers(store, recipe.config.pool, watch)
    base, packs = None, []
    if recipe.config.sandbox and recipe.project:
        base, notes = await seed_for_elsewhere(
            store.home, session, recipe.project, dirty=dirty, grants=grants_for(recipe.config)
        )
        shelves, seeded = Shelves(store.home, store.database), base
        packs = await off_loop(lambda: shelves.packs_of(session, session, seeded, [("base", seeded.snapshot.commit)]))
        for note in notes:
            watch.on_note(note)
    beginning = Beginning(
        recipe.config, recipe.owner[0], base, key, history, recipe.project.family if recipe.project else ""
    )
    order = Order(session, beginning, said, purses=recipe.pool.purses if recipe.pool else ())
    standing = await _place(store, order, recipe.config.pool, packs)
    if standing.said != said:
        raise UsageError(f"The key '{key}' names session {standing.session}, which has another task. Use a new key.")
    if standing.beginning:
        require_same_kind(standing.beginning.config, recipe.config, f"The key '{key}' names session {standing.session}")
    # A batch has one line for all its rows.
    if not recipe.pool:
        watch.on_note(f"Handed session {standing.session} to the pool {recipe.config.pool}.")
    return await _follow(store, standing.session, standing, None, watch, is_own=standing is order)


async def resume(
    journal: Journal, watch: Watch, said: UserSaid | None, changes: Changes, recipe: Recipe | None
) -> Result[Any]:
    store, state, order = journal.store, journal.state, None
    status, journal.listener = (await current_result(journal)).status, watch.on_entry
    await _look_for_workers(store, state.config.pool, watch)
    goes_on = status in ("waiting", "finished") or await store.index.is_unfinished(state.id)
    if said or changes != NO_CHANGES or not (goes_on or (status == "ready" and state.status == "waiting")):
        order = Order(state.id, None, said, changes, recipe.pool.purses if recipe and recipe.pool else ())
        if await _place(store, order, state.config.pool, []) != order:
            raise SessionBusy(
                f"Session {state.id} already waits for a worker. Watch it with: tackroom resume {state.id}"
            )
    standing = order or await orders.standing_order(store, state.id)
    return await _follow(store, state.id, standing, journal, watch, is_own=standing is order)


async def _look_for_workers(store: Store, pool: str, watch: Watch) -> None:
    if store.hand_over and (note := await store.hand_over(pool)):
        watch.on_note(note)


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
    while not (body := await store.database.patiently(place)):
        pass
    return order if (standing := orders.order_from(body)).mark == order.mark else standing


async def _follow(
    store: Store, session: str, order: Order | None, journal: Journal | None, watch: Watch, *, is_own: bool
) -> Result[Any]:
    try:
        with store.watching(session) as news:
            while order and await orders.is_open(store, order):
                await news()
            if journal is None and not await store.index.sessions_named(session):
                raise UsageError("The session was cancelled before it began. Run the command again.")
            journal = journal or await Journal.open(store, session, watch.on_entry)
            while True:
                result = await outlasting(partial(current_result, journal))
                if result.status in ACTIVE:
                    await news()
                elif not await _attended(watch, journal.state):
                    break
    except asyncio.CancelledError:
        if is_own and watch.cancel_with_task and not (order and await orders.close(store, order)):
            await commands.cancel(store, session)
        raise
    await outlasting(partial(fetch, store, journal.state))
    return result


async def _attended(watch: Watch, state: State) -> bool:
    """Whether a person who is present has answered what the session waits for."""
    return bool(watch.attend and state.waiting(state.now) and await watch.attend(state))
