"""A new session with another's history and files, as one of its steps left them."""

from dataclasses import replace

from tackroom.core.errors import UsageError
from tackroom.core.ids import new_session_id
from tackroom.journal import events as e
from tackroom.journal.log import Journal
from tackroom.journal.state import State
from tackroom.journal.store import Store
from tackroom.models import check_model_name
from tackroom.runtime.workspace import keep_snapshot

# These are about the other session's branch and hash chain.
_LEFT_BEHIND = (e.RecordSealed, e.Recorded, e.Published, e.Pushed, e.Reviewed, e.Notified)


async def fork(store: Store, session: str, step: int | None, model: str | None = None) -> Journal:
    """With no step, the last whole one."""
    entries, ends, state = await _steps(store, session)
    if state.ancestors:
        raise UsageError(f"Session {session} is a subagent's. Fork its root: tackroom fork {state.ancestors[0]}")
    if state.config.workflow:
        raise UsageError(f"Session {session} is a workflow's, which has no conversation to fork.")
    step = max(ends, default=1) if step is None else step
    if step not in ends:
        why = "has calls that have not ended" if step == state.steps and step else "does not exist"
        choose = f"Choose a step from 1 to {max(ends)}." if ends else "There is no whole step to fork at yet."
        raise UsageError(f"Step {step} of session {session} {why}. {choose}")
    if model:
        check_model_name(model, state.config.providers)
    first, *rest = entries[: ends[step]]
    assert isinstance(first.event, e.Started)
    copied = [replace(first, event=replace(first.event, key=None, task=None))]
    copied += [entry for entry in rest if not isinstance(entry.event, _LEFT_BEHIND)]
    name, saved = new_session_id(), [entry.event.snapshot for entry in rest if isinstance(entry.event, e.Saved)]
    if base := first.event.base:
        await keep_snapshot(store.home, name, base, saved[-1] if saved else base.snapshot)
    # Going back undoes no rule that a person has added since, and no limit or model that they have chosen.
    forked = e.Forked(session, step, rest[-1].hash, model or state.model, state.config, state.limits)
    journal = await Journal.copy(store, name, copied, forked)
    await store.sync()
    return journal


async def undo(store: Store, session: str) -> Journal | None:
    """A fork from before the user's latest message. None: that was the first, so nothing would be left."""
    entries, ends, _ = await _steps(store, session)
    said = max(entry.seq for entry in entries if isinstance(entry.event, e.UserSaid))
    earlier = [step for step, end in ends.items() if end < said]
    return await fork(store, session, max(earlier)) if earlier else None


async def _steps(store: Store, session: str) -> tuple[list[e.Entry], dict[int, int], State]:
    """The entries, the place of the event that ends each step, and the present state."""
    entries: list[e.Entry] = []
    ends: dict[int, int] = {}

    def look(state: State) -> None:
        if state.steps and not state.calls:
            ends.setdefault(state.steps, len(entries))

    def take(entry: e.Entry, state: State) -> None:
        look(state)
        entries.append(entry)

    state = (await Journal.open(store, session, take)).state
    look(state)
    return entries, ends, state
