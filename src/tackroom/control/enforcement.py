"""Bringing a change of rights to the sessions that are running."""

import asyncio

from tackroom.control import roster
from tackroom.control.admission import admit, open_purses, served_of
from tackroom.control.errors import Refused
from tackroom.control.plane import Drive, Plane
from tackroom.control.rights import OWN_TOKEN
from tackroom.control.roster import HELD_FOR_A_RIGHT, Todo
from tackroom.journal.events import Halted
from tackroom.journal.log import Journal

# A driver that has not stopped by then is cancelled.
_STOP_SECONDS = 10


async def enforce(plane: Plane) -> None:
    """When this returns, no session that has lost a right is running, and its sandbox and connections are closed."""
    halted = []
    for session, drive in list(plane.drives.items()):
        if drive.state is None:
            # It has not been let in yet, or was under the old rights. Its next attempt is judged by the new.
            if drive.config and await _objection(plane, session, drive):
                drive.task.cancel()
                halted.append(drive.task)
        elif drive.state.status == "running" and (halt := await _objection(plane, session, drive)):
            if halt.cause == "revoked":
                # It goes on by itself, as soon as it is let in again.
                await roster.promise(plane, session, Todo())
            await (await Journal.open(plane.store, session)).append(halt)
            halted.append(drive.task)
    plane.execute(f"UPDATE served SET held = NULL WHERE {HELD_FOR_A_RIGHT}")
    await plane.store.sync()
    if halted and (late := (await asyncio.wait(halted, timeout=_STOP_SECONDS))[1]):
        for task in late:
            task.cancel()
        await asyncio.wait(late, timeout=_STOP_SECONDS)
    plane.wake.set()
    for session in plane.watchers:
        plane.pulse(session)


async def _objection(plane: Plane, session: str, drive: Drive) -> Halted | None:
    assert drive.config
    try:
        variables = await admit(plane, drive.config, session)
    except Refused as refusal:
        return Halted("revoked", str(refusal))
    drive.variables |= {name: value for name, value in variables.items() if name != OWN_TOKEN}
    purses = await open_purses(plane, served_of(drive.config))
    if not plane.organisation.decides_as(drive.config.policy.of_organisation):
        return Halted("revoked", f"The rules in {plane.organisation.label} changed.")
    if drive.state and await plane.store.ledger.left_in(purses) < 0:
        return Halted("budget")
    return None
