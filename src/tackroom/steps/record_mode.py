"""How much a session's record may hold.

A full record has what the agent read and wrote, in its calls and their results. No filter and no denial can be applied
to that afterwards. So where it may quote what must not leave the machine, the record has digests all the same.
"""

from tackroom.core.config import RecordMode
from tackroom.journal.bundle import Chains
from tackroom.journal.events import Warned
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
    if mode == "full" and (reason := await _why_not_full(run)):
        text = f"The record has digests in place of its content, since that may quote {reason}."
        return "digests", [] if state.warned.get("record") == text else [Warned("record", text)]
    return mode, []


async def _why_not_full(run: Run) -> str | None:
    state = run.state
    assert run.workspace and state.snapshot and state.started.base
    if state.started.base.kind == "dirty":
        return "your uncommitted work"
    if not set(grants_for(state.config).unreadable) <= set(grants_for(state.started.config).unreadable):
        return "files that were denied only after the session began"
    if names := await run.workspace.encrypting_filters(state.snapshot):
        return f"files that the git filter {names[0]} keeps out of git"
    return None
