"""A project's secrets, which go in and never come back out, and the key that signs its notices."""

import base64
import re
import time

from tackroom.control.auth import tokens
from tackroom.control.auth.directory import project_for
from tackroom.control.auth.rights import OWN_TOKEN, Caller, scope_of
from tackroom.control.errors import Conflict, NotFound
from tackroom.control.paging import Paged, by_name
from tackroom.control.plane import ControlPlane
from tackroom.control.policy.enforcement import enforce
from tackroom.control.projects.encryption import encrypt
from tackroom.core.errors import UsageError
from tackroom.core.frozen import frozen
from tackroom.models import PRESETS
from tackroom.runtime.egress.secret_sources import LONGEST, SHORTEST
from tackroom.sessions.result import timestamp

SECRETS_EACH = 500


@frozen
class Secret:
    name: str
    updated: str


async def listed(plane: ControlPlane, caller: Caller, name: str, limit: int, before: str | None) -> Paged[Secret]:
    """Their names. No route gives a value."""
    await project_for(plane, caller, name)
    rows = plane.query("SELECT name, updated FROM secrets WHERE project = ?", (name,))
    found = [
        Secret(secret, timestamp(at)) for secret, at in rows if caller.may("viewer", scope_of(name, "secret", secret))
    ]
    return by_name(found, limit, before, lambda secret: secret.name)


async def put(plane: ControlPlane, caller: Caller, project: str, name: str, value: str) -> Secret:
    await project_for(plane, caller, project)
    caller.require("admin", scope_of(project, "secret", name))
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]{0,127}", name) or name == OWN_TOKEN:
        raise UsageError(
            f"A secret is named like a variable, such as TRACKER_TOKEN. {OWN_TOKEN} is each session's own."
        )
    if name in {preset.url_variable for preset in PRESETS.values()}:
        raise UsageError(
            "Where prompts go must be seen and trusted. Name that server under `providers` in the manifest."
        )
    # A cloud's region is stored beside its credentials, and may be as short as `eu`.
    shortest = 2 if name.endswith("_REGION") else SHORTEST
    if not shortest <= len(value := value.strip()) <= LONGEST or not value.isprintable():
        raise UsageError(f"A secret is one line of {SHORTEST} to {LONGEST:,} characters. Paste the token alone.")
    if re.search(rf"{tokens.PREFIX}[\w-]{{43}}", value):
        raise UsageError(
            f"With a token of this server, an agent could approve for itself. Give it `env: {OWN_TOKEN}`, and grant "
            "roles to the agent."
        )
    ((others,),) = plane.query("SELECT COUNT(*) FROM secrets WHERE project = ? AND name <> ?", (project, name))
    if others >= SECRETS_EACH:
        raise Conflict(f"{project} has {SECRETS_EACH} secrets, which is the limit. Delete some.")
    async with plane.audited_transaction(caller.id, "secret.stored", project, name=name) as transaction:
        transaction.execute(
            "INSERT INTO secrets VALUES (?, ?, ?, ?) "
            "ON CONFLICT (project, name) DO UPDATE SET sealed = excluded.sealed, updated = excluded.updated",
            (project, name, encrypt(plane, project, name, value), now := time.time()),
        )
    await enforce(plane)
    return Secret(name, timestamp(now))


async def delete(plane: ControlPlane, caller: Caller, project: str, name: str) -> None:
    await project_for(plane, caller, project)
    caller.require("admin", scope_of(project, "secret", name))
    async with plane.audited_transaction(caller.id, "secret.deleted", project, name=name) as transaction:
        if not transaction.execute("DELETE FROM secrets WHERE project = ? AND name = ?", (project, name)).rowcount:
            raise NotFound(f"The project {project} has no secret {name}.")
    await enforce(plane)


def signing_key_of(plane: ControlPlane, project: str) -> str:
    return "whsec_" + base64.b64encode(plane.keys.derived(f"notices of {project}")).decode()


async def signing_key(plane: ControlPlane, caller: Caller, project: str) -> str:
    """What a receiver checks the project's `notify` messages with."""
    await project_for(plane, caller, project)
    caller.require("admin", project)
    await plane.note(caller.id, "signing_key.read", project)
    return signing_key_of(plane, project)
