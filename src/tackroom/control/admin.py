"""Server-wide administration: the policy file, and the emergency stop."""

import asyncio
from pathlib import Path
from typing import Any

from tackroom.control.auth.rights import EVERYTHING, Caller
from tackroom.control.plane import ControlPlane, log
from tackroom.control.policy.enforcement import enforce, stop_rechecks
from tackroom.control.policy.organisation import Organisation, parse_organisation, read_organisation
from tackroom.core import VERSION
from tackroom.core.errors import UsageError
from tackroom.core.frozen import frozen

POLL_SECONDS = 0.25


@frozen
class ServerStatus:
    """A server's state. `stopped` says who stopped everything, and why. Only a viewer of the server gets `policy`."""

    version: str
    stopped: str | None
    policy_problem: str | None
    policy: dict[str, Any] | None


async def status(plane: ControlPlane, caller: Caller) -> ServerStatus:
    stopped = await plane.db.settings.stop_reason()
    if not caller.may("viewer", EVERYTHING):
        return ServerStatus(VERSION, stopped, policy_problem=None, policy=None)
    return ServerStatus(VERSION, stopped, plane.policy_problem, plane.organisation.keys.model_dump())


async def current_stop(plane: ControlPlane) -> str:
    """What tells the stop that is in force from any other. It is empty while there is none."""
    settings = plane.db.settings
    reason = await settings.stop_reason()
    return f"{await settings.last_stop()} {reason}" if reason else ""


async def stop_everything(plane: ControlPlane, caller: Caller, reason: str) -> ServerStatus:
    caller.require("admin", EVERYTHING)
    await plane.db.settings.stop(caller.id, reason)
    await enforce(plane)
    return await status(plane, caller)


async def lift_stop(plane: ControlPlane, caller: Caller) -> ServerStatus:
    caller.require("admin", EVERYTHING)
    await plane.db.settings.lift_stop(caller.id)
    await enforce(plane)
    return await status(plane, caller)


async def adopt_policy(plane: ControlPlane, organisation: Organisation) -> None:
    """Put a policy in force, on every replica and worker, until another is adopted. The audit log has each."""
    shown = organisation.keys.model_dump(exclude_defaults=True)
    async with plane.policy_lock:
        await plane.db.settings.save_policy(organisation.label, organisation.source, shown)
        plane.organisation = organisation
        plane.policy_problem = None
    await enforce(plane)


async def load_policy(plane: ControlPlane) -> None:
    """Take on the stored policy, which another process may have adopted."""
    # Under the lock, or what was read just before an adoption could replace it just after.
    async with plane.policy_lock:
        stored = await plane.db.settings.policy()
        if stored and stored != (plane.organisation.label, plane.organisation.source):
            label, source = stored
            plane.organisation = parse_organisation(source, label)


async def follow_stored_policy(plane: ControlPlane) -> None:
    """Keep up with other replicas, which may adopt a policy or take a right away."""
    while True:
        await load_policy(plane)
        await stop_rechecks(plane)
        await asyncio.sleep(1)


async def follow_policy_file(plane: ControlPlane, path: Path) -> None:
    """Adopt each edit once the file has stood still for one look, so that half of a save is never in force."""
    adopted = None
    seen = None
    while True:
        await asyncio.sleep(POLL_SECONDS)
        before = seen
        seen = _version_of(path)
        if seen == before and seen != adopted:
            adopted = seen
            try:
                await adopt_policy(plane, read_organisation(path))
            except UsageError as error:
                plane.policy_problem = f"The last edit of the policy is not in force. {error}"
                log.error("%s", plane.policy_problem)


def _version_of(path: Path) -> tuple[int, ...]:
    try:
        found = path.stat()
    except OSError:
        return ()
    return found.st_ino, found.st_ctime_ns, found.st_size
