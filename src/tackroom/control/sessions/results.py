"""Finding a served session, and its result: what its journal adds up to, with what the job queue has for it."""

from collections.abc import AsyncIterator, Sequence
from dataclasses import replace
from typing import Any

from tackroom.control.auth.rights import Caller
from tackroom.control.db.sessions import SessionRow
from tackroom.control.errors import Conflict, Hidden, NotFound
from tackroom.control.paging import cooperatively
from tackroom.control.plane import ControlPlane
from tackroom.core.errors import UsageError
from tackroom.sessions.queries import held_or_ready, result_before_start
from tackroom.sessions.result import ACTIVE, Result, result_of


async def find_session(plane: ControlPlane, caller: Caller, name: str) -> tuple[SessionRow, str]:
    """A session that the caller may view, by its id or the start of a root's. Gives its root's row, and its id."""
    message = f"There is no session '{name}'."
    if row := await plane.db.sessions.get(name):
        if not caller.may("viewer", row.scope):
            raise Hidden(message, row.project, name)
        return row, name
    found = await plane.db.sessions.named(name, caller.visible) if name else []
    if not found:
        raise NotFound(message)
    if len(found) > 1:
        raise UsageError(
            f"The session '{name}' could be any of {', '.join(each.id for each in found)}. Give more of it."
        )
    return found[0], found[0].id


async def result_for(plane: ControlPlane, row: SessionRow, session: str = "") -> Result[Any]:
    """The result of a row's session, or of `session` if that is one of its children."""
    if session not in ("", row.id):
        return replace(await plane.sessions.get(session), project=row.project)
    # Read after the row: a job leaves the queue only once the journal has what it asked for.
    return _with_queue(row, await _from_journal(plane, row))


async def results_for(plane: ControlPlane, rows: Sequence[SessionRow]) -> AsyncIterator[tuple[SessionRow, Result[Any]]]:
    """As `result_for`, for a page. Each trip to the database waits for a busy server, so it makes few."""
    known = await plane.results.at_once([row.id for row in rows if not plane.runs.get(row.id)])
    async for row in cooperatively(rows):
        yield row, _with_queue(row, known.get(row.id) or await _from_journal(plane, row))


def _with_queue(row: SessionRow, folded: Result[Any]) -> Result[Any]:
    result = replace(folded, project=row.project)
    if result.status == "running" or not (row.queued.job_id or result.status in ACTIVE):
        return result
    return held_or_ready(result, row.queued.hold)


async def latest_result(plane: ControlPlane, root: str, session: str = "") -> Result[Any]:
    """As `result_for`, with the row read again."""
    return await result_for(plane, await plane.db.sessions.row_of(root), session)


async def _from_journal(plane: ControlPlane, row: SessionRow) -> Result[Any]:
    run = plane.runs.get(row.id)
    state = run.state if run else None
    if state and state.status == "running" and not any(call.child for call in state.open_calls):
        return result_of(state, driven=True)
    return await plane.results.get(row.id) or _not_begun(row)


def _not_begun(row: SessionRow) -> Result[Any]:
    job = row.queued.job
    if not (job and job.start and job.message):
        raise Conflict(f"Session {row.id} has just been pruned.")
    return result_before_start(job, row.created)
