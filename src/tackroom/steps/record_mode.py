"""How much a session's record may hold.

A full record has what the agent read and wrote, in its calls and their results. No filter and no denial can be applied
to that afterwards. So where it may quote what must not leave the machine, the record has digests all the same.
"""

from tackroom.core.config import RecordMode
from tackroom.journal import codec
from tackroom.journal.bundle import Chains
from tackroom.journal.events import Event, PutBack, Saved, Warned
from tackroom.policy.grants import grants_for
from tackroom.steps.run import Run

_LEAST_FIRST: tuple[RecordMode, ...] = ("local", "digests", "full")


async def record_mode(run: Run, chains: Chains) -> tuple[RecordMode, list[Warned]]:
    """With the warning that says why, where it is not what the settings ask for."""
    state = run.state
    mode = min(state.started.config.record, state.config.record, key=_LEAST_FIRST.index)
    if state.started.base is None or state.started.base.kind == "folder":
        return mode, []
    # Content can be left out only if it was kept apart from the start.
    if not all(rows[0].is_salted for rows in chains.values()):
        return "local", []
    if mode == "full" and (reason := await _why_not_full(run, chains)):
        text = f"The record has digests in place of its content, since that may quote {reason}."
        return "digests", [] if state.warned.get("record") == text else [Warned("record", text)]
    return mode, []


async def _why_not_full(run: Run, chains: Chains) -> str | None:
    state = run.state
    assert run.workspace and state.snapshot and state.started.base
    if state.started.base.kind == "dirty":
        return "your uncommitted work"
    if not set(grants_for(state.config).unreadable) <= set(grants_for(state.started.config).unreadable):
        return "files that were denied only after the session began"
    written = {path for event in _file_events(chains) if isinstance(event, Saved | PutBack) for path in event.paths}
    if encrypted := await run.workspace.encrypted_among(state.snapshot, written):
        return f"files that a git filter keeps out of git, such as {encrypted[0]}"
    return None


def _file_events(chains: Chains) -> list[Event]:
    return [
        codec.decode(row, session, rows[row.seq - 2].hash).event
        for session, rows in chains.items()
        for row in rows
        if row.is_a("saved") or row.is_a("put_back")
    ]
