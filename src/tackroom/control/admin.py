"""Server-wide administration: the policy file, and the emergency stop."""

import asyncio
import json
from pathlib import Path
from typing import Any

from tackroom.control.auth.directory import why_stopped
from tackroom.control.auth.rights import EVERYTHING, Caller
from tackroom.control.plane import ControlPlane, log
from tackroom.control.policy.enforcement import enforce, stop_rechecks
from tackroom.control.policy.organisation import Organisation, parse_organisation, read_organisation
from tackroom.core import VERSION
from tackroom.core.errors import UsageError
from tackroom.core.frozen import frozen

POLL_SECONDS = 0.25
_SET_SWITCH = "INSERT INTO switches VALUES (?, ?) ON CONFLICT (name) DO UPDATE SET value = excluded.value"


@frozen
class ServerStatus:
    """`stopped` says who stopped everything, and why. Only a viewer of the whole server gets `policy`."""

    version: str
    stopped: str | None
    policy_problem: str | None
    policy: dict[str, Any] | None


async def status(plane: ControlPlane, caller: Caller) -> ServerStatus:
    if not caller.may("viewer", EVERYTHING):
        return ServerStatus(VERSION, await why_stopped(plane), None, None)
    return ServerStatus(VERSION, await why_stopped(plane), plane.policy_problem, plane.organisation.keys.model_dump())


async def stop_everything(plane: ControlPlane, caller: Caller, reason: str) -> ServerStatus:
    caller.require("admin", EVERYTHING)
    why = f"{caller.id} has stopped all sessions. {reason}".strip()
    async with plane.audited_transaction(caller.id, "server.stopped", reason=reason) as transaction:
        transaction.execute(_SET_SWITCH, ("stopped", why))
    await enforce(plane)
    return await status(plane, caller)


async def go_on(plane: ControlPlane, caller: Caller) -> ServerStatus:
    caller.require("admin", EVERYTHING)
    async with plane.audited_transaction(caller.id, "server.resumed") as transaction:
        transaction.execute("DELETE FROM switches WHERE name = 'stopped'")
    await enforce(plane)
    return await status(plane, caller)


async def adopt(plane: ControlPlane, organisation: Organisation) -> None:
    """It stays in force, on every replica and worker, until another is adopted. The audit has each."""
    plane.organisation = organisation
    plane.policy_problem = None
    if _stored(plane) != (organisation.label, organisation.source):
        shown = organisation.keys.model_dump(exclude_defaults=True)
        async with plane.audited_transaction("tackroom", "policy.changed", policy=shown) as transaction:
            transaction.execute(_SET_SWITCH, ("policy", json.dumps([organisation.label, organisation.source.hex()])))
    await enforce(plane)


def _stored(plane: ControlPlane) -> tuple[str, bytes] | None:
    found = (json.loads(value) for (value,) in plane.query("SELECT value FROM switches WHERE name = 'policy'"))
    return next(((label, bytes.fromhex(source)) for label, source in found), None)


def recall_policy(plane: ControlPlane) -> None:
    if (stored := _stored(plane)) and stored != (plane.organisation.label, plane.organisation.source):
        plane.organisation = parse_organisation(stored[1], stored[0])


async def follow_stored_policy(plane: ControlPlane) -> None:
    """Another replica may have adopted one, or taken a right away."""
    while True:
        recall_policy(plane)
        await stop_rechecks(plane)
        await asyncio.sleep(1)


async def follow_policy(plane: ControlPlane, path: Path) -> None:
    """An edit counts once the file has stood still for one look, so that half of a save is never in force."""
    adopted = seen = None
    while True:
        await asyncio.sleep(POLL_SECONDS)
        seen, before = _version_of(path), seen
        if seen == before and seen != adopted:
            adopted = seen
            try:
                await adopt(plane, read_organisation(path))
            except UsageError as error:
                plane.policy_problem = f"The last edit of the policy is not in force. {error}"
                log.error("%s", plane.policy_problem)


def _version_of(path: Path) -> tuple[int, ...]:
    try:
        found = path.stat()
    except OSError:
        return ()
    return found.st_ino, found.st_ctime_ns, found.st_size
