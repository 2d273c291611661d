"""Forking: a new session with another's history and files, as one of its steps left them."""

from dataclasses import replace

from tackroom.config.model_settings import require_supported_settings
from tackroom.core.config.agent import Limits
from tackroom.core.config.model_settings import ChosenEffort
from tackroom.core.errors import Hint, UsageError
from tackroom.core.util.ids import new_session_id
from tackroom.journal import events as e
from tackroom.journal.log import Journal
from tackroom.journal.state.session import State
from tackroom.journal.storage.store import Store
from tackroom.models import check_model_name
from tackroom.runtime.workspace.lifecycle import keep_commits
from tackroom.sessions.storage.snapshot_packs import held_by_update

# These are about the other session's branch and hash chain.
_LEFT_BEHIND = (
    e.RecordSealed,
    e.Recorded,
    e.Published,
    e.Pushed,
    e.ForgeSynced,
    e.Commented,
    e.Rechecked,
    e.Reviewed,
    e.Reopened,
    e.Notified,
)


async def fork(
    store: Store, session: str, step: int | None, model: str | None = None, effort: ChosenEffort | None = None
) -> Journal:
    """Fork a session at the end of a step, by default the last whole one."""
    entries, ends, state = await _steps(store, session)
    _require_one_attempt(state)
    if state.ancestors:
        raise UsageError(f"Session {session} is a subagent's.", Hint("Fork its root", f"fork {state.ancestors[0]}"))
    if state.config.workflow:
        raise UsageError(f"Session {session} is a workflow's, which has no conversation to fork.")
    if state.config.served:
        raise UsageError(f"Session {session} belongs to a server, and a fork would have nobody's rights. Start anew.")
    step = max(ends, default=1) if step is None else step
    if step not in ends:
        why = "has calls that have not ended" if step == state.steps and step else "does not exist"
        choose = f"Choose a step from 1 to {max(ends)}." if ends else "There is no whole step to fork at yet."
        raise UsageError(f"Step {step} of session {session} {why}. {choose}")
    if model:
        check_model_name(model, state.config.providers)
    require_supported_settings(replace(state.config, model=model or state.model), effort or state.effort)
    # Going back undoes no rule that a person has added since, and no limit, model or effort that they have chosen.
    kept = entries[: ends[step]]
    forked = e.Forked(
        session=session,
        step=step,
        head=kept[-1].hash,
        model=model or state.model,
        config=state.config,
        limits=state.limits,
    )
    return await _copy(store, kept, replace(forked, effort=effort or state.effort))


async def undo(store: Store, session: str) -> Journal | None:
    """A fork from before the user's latest message. None: that was the first, so nothing would be left.

    It stands in for the other session, so it has what is left of the budget, and builds on what the user has taken.
    """
    entries: list[e.Entry] = []
    # For each message: where the last pause between steps before it was, the steps up to there, and its own place.
    marks: list[tuple[int, int, int]] = []
    pause = (0, 0)
    merged = None

    def collect(entry: e.Entry, state: State) -> None:
        nonlocal pause, merged
        if not state.calls and not state.requests.in_flight:
            pause = len(entries), state.steps
        match entry.event:
            case e.UserSaid():
                marks.append((*pause, len(entries)))
            case e.Reviewed(action="merged") if state.delivery.published:
                merged = state.delivery.published.branch
            case e.Forked(merged=inherited):
                merged = inherited
        entries.append(entry)

    state = (await Journal.open(store, session, collect)).state
    _require_one_attempt(state)
    if len(marks) < 2:
        return None
    end, step, message_at = marks[-1]
    # A step that the message came in the middle of goes too, but not the user's other messages during it.
    kept = entries[:end] + [entry for entry in entries[end:message_at] if isinstance(entry.event, e.UserSaid)]
    head = entries[end - 1].hash
    limits = limits_left(state)
    return await _copy(
        store,
        kept,
        e.Forked(
            session=session,
            step=step,
            head=head,
            model=state.model,
            config=state.config,
            limits=limits,
            taken=state.review.taken,
            taken_from=state.review.taken_from if state.review.taken else None,
            merged=merged,
            effort=state.effort,
        ),
    )


def _require_one_attempt(state: State) -> None:
    if state.config.attempts or state.attempt:
        root = (*state.ancestors, state.id)[0]
        raise UsageError(
            f"Session {root} made several attempts, so it has no one conversation to go back in.",
            Hint("Go on with the chosen one", f'resume {root} "what to change"'),
        )


def limits_left(state: State) -> Limits:
    if (budget := state.limits.budget) is None:
        return state.limits
    return replace(state.limits, budget=max(budget - state.tree_totals.cost.usd, 0.0))


async def _copy(store: Store, entries: list[e.Entry], forked: e.Forked) -> Journal:
    first, *rest = entries
    assert isinstance(first.event, e.Started)
    copied = [replace(first, event=replace(first.event, key=None, task=None, order=None))]
    copied += [entry for entry in rest if not isinstance(entry.event, _LEFT_BEHIND)]
    name = new_session_id()
    saved = [entry.event.snapshot for entry in rest if isinstance(entry.event, e.Saved | e.Updated)]
    updates = [entry.event for entry in rest if isinstance(entry.event, e.Updated)]
    if base := first.event.base:
        if store.pack_store:
            await store.pack_store.restore(forked.session, updates[-1].base if updates else base)
        named = {
            "head": saved[-1] if saved else base.snapshot,
            "taken": forked.taken,
            "taken_from": forked.taken_from,
            "merged": forked.merged,
        }
        held = {ref: each.commit for ref, each in named.items() if each}
        for update in updates:
            held |= held_by_update(update)
        await keep_commits(store.home, name, base, held)
    journal = await Journal.copy(store, name, copied, forked)
    await store.sync()
    return journal


async def _steps(store: Store, session: str) -> tuple[list[e.Entry], dict[int, int], State]:
    """The entries, the place of the event that ends each step, and the present state."""
    entries: list[e.Entry] = []
    ends: dict[int, int] = {}

    def note_step_end(state: State) -> None:
        if state.steps and not state.calls:
            ends.setdefault(state.steps, len(entries))

    def collect(entry: e.Entry, state: State) -> None:
        note_step_end(state)
        entries.append(entry)

    state = (await Journal.open(store, session, collect)).state
    note_step_end(state)
    return entries, ends, state
