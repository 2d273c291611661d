"""A project's secrets, which go in and never come back out, and the key that signs its notifications."""

import base64
import re

from tackroom.control.auth.rights import OWN_TOKEN, Caller, scope_of
from tackroom.control.db.tokens import PREFIX
from tackroom.control.paging import Paged, by_name
from tackroom.control.plane import ControlPlane
from tackroom.control.policy.enforcement import enforce
from tackroom.control.projects.registry import find_project
from tackroom.core.errors import UsageError
from tackroom.core.frozen import frozen
from tackroom.models import PRESETS
from tackroom.runtime.egress.secret_sources import LONGEST, SHORTEST
from tackroom.sessions.result import timestamp


@frozen
class Secret:
    """A stored secret, without its value."""

    name: str
    updated: str


async def listed(plane: ControlPlane, caller: Caller, name: str, limit: int, before: str | None) -> Paged[Secret]:
    """A page of the secrets' names. No route gives a value."""
    await find_project(plane, caller, name)
    found = [
        Secret(secret, timestamp(updated))
        for secret, updated in (await plane.db.secrets.names(name)).items()
        if caller.may("viewer", scope_of(name, "secret", secret))
    ]
    return by_name(found, limit, before, lambda secret: secret.name)


async def versions(plane: ControlPlane, caller: Caller, name: str) -> dict[str, float]:
    """By secret, a value that changes each time that it is stored."""
    await find_project(plane, caller, name)
    stored = await plane.db.secrets.names(name)
    return {secret: at for secret, at in stored.items() if caller.may("viewer", scope_of(name, "secret", secret))}


async def put(plane: ControlPlane, caller: Caller, project: str, name: str, value: str) -> Secret:
    await find_project(plane, caller, project)
    caller.require("admin", scope_of(project, "secret", name))
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]{0,127}", name) or name == OWN_TOKEN:
        raise UsageError(
            f"A secret is named like an environment variable, such as TRACKER_TOKEN. {OWN_TOKEN} is each session's own."
        )
    if name in {preset.url_variable for preset in PRESETS.values()}:
        raise UsageError(
            "Where prompts go must be seen and trusted. Name that server under `providers` in the manifest."
        )
    # A cloud's region is stored beside its credentials, and may be as short as `eu`.
    shortest = 2 if name.endswith("_REGION") else SHORTEST
    value = value.strip()
    if not shortest <= len(value) <= LONGEST or not value.isprintable():
        raise UsageError(
            f"A secret is one line of {SHORTEST} to {LONGEST:,} characters. Paste the token alone, or a GitHub App's "
            "key without its line breaks."
        )
    if re.search(rf"{PREFIX}[\w-]{{43}}", value):
        raise UsageError(
            f"With a token of this server, an agent could approve for itself. Give it `env: {OWN_TOKEN}`, and grant "
            "roles to the agent."
        )
    now = await plane.db.secrets.save(caller.id, project, name, value)
    await enforce(plane)
    return Secret(name, timestamp(now))


async def delete(plane: ControlPlane, caller: Caller, project: str, name: str) -> None:
    await find_project(plane, caller, project)
    caller.require("admin", scope_of(project, "secret", name))
    await plane.db.secrets.delete(caller.id, project, name)
    await enforce(plane)


def signing_key_of(plane: ControlPlane, project: str) -> str:
    return "whsec_" + base64.b64encode(plane.keys.derived(f"notices of {project}")).decode()


async def signing_key(plane: ControlPlane, caller: Caller, project: str) -> str:
    """The key that a receiver checks the project's `notify` messages with."""
    await find_project(plane, caller, project)
    caller.require("admin", project)
    await plane.db.audit.record(caller.id, "signing_key.read", project)
    return signing_key_of(plane, project)
