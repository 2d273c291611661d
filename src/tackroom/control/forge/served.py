"""`ServedForge`: the forge of a project that a server works on, once an admin has trusted that."""

import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import KW_ONLY

from tackroom.control.auth.rights import Caller
from tackroom.control.db.projects import ProjectRow
from tackroom.control.errors import Blocked
from tackroom.control.plane import ControlPlane
from tackroom.control.projects.clones import ProjectClone
from tackroom.control.projects.manifests import ProjectManifest
from tackroom.core.config.forge import ForgeConfig
from tackroom.core.frozen import frozen
from tackroom.forges.addresses import forge_at, parse_address, repository_at
from tackroom.forges.connecting import connect, stored_credential
from tackroom.forges.credentials import AppKey, Token
from tackroom.forges.interface import Forge
from tackroom.manifest.forge import ForgeKeys
from tackroom.sessions.forge.access import ForgeAccess

_SHARE_OF_QUIET_TIME = 0.1
_MOST_POLLS_SKIPPED = 30


@frozen
class ServedForge:
    """A project's forge, for the length of one look."""

    _: KW_ONLY
    plane: ControlPlane
    project: str
    clone: ProjectClone
    keys: ForgeKeys
    # The path of the project's source on the forge.
    repository: str
    access: ForgeAccess

    @property
    def forge(self) -> Forge:
        return self.access.forge

    async def service(self) -> Caller:
        """The service account that acts for the forge's users, with the rights that it has now."""
        assert self.keys.service
        return await self.plane.db.principals.caller(f"service:{self.keys.service.lower()}")

    async def mention(self) -> str:
        return self.keys.mention or (await self.forge.account(self.repository)).login.removesuffix("[bot]")

    def pause_after(self, last_news: float) -> float:
        """The seconds until the next look at what may change unheard. They grow as it stays quiet, to save requests."""
        poll = self.keys.poll
        quiet = time.time() - last_news
        return min(max(quiet * _SHARE_OF_QUIET_TIME, poll), poll * _MOST_POLLS_SKIPPED)

    def page(self, kind: str, name: str) -> str:
        """The address of a page of the console."""
        return f"{self.plane.url}/{kind}/{name}"


class Clients:
    """Each project's client. It is kept from one look to the next, for its connections and its rate limit."""

    def __init__(self) -> None:
        self._kept: dict[str, tuple[tuple[ForgeConfig, Token | AppKey], Forge]] = {}

    async def of(self, project: str, config: ForgeConfig, credential: Token | AppKey) -> Forge:
        made_from, client = self._kept.get(project, (None, None))
        if client is None or made_from != (config, credential):
            if client:
                await client.close()
            client = connect(config, credential)
            self._kept[project] = ((config, credential), client)
        return client

    async def close(self) -> None:
        for _, client in self._kept.values():
            await client.close()
        self._kept.clear()


def trusted_keys(project: ProjectRow, manifest: ProjectManifest | None) -> ForgeKeys | None:
    """The manifest's `forge`, if it has one and all of it is trusted."""
    if manifest is None or not set(manifest.forge_grants) <= set(project.trusted):
        return None
    return manifest.forge


def why_idle(project: ProjectRow, manifest: ProjectManifest) -> str | None:
    """Why the server neither pushes a project's changes nor follows their pull requests, if that is so."""
    if manifest.problem:
        return f"The manifest of {project.name} cannot be read, so the server does nothing on its forge."
    if manifest.forge is None or manifest.forge.service is None:
        return f"The manifest of {project.name} has no `service` under `forge`, so the server does nothing there."
    if trusted_keys(project, manifest) is None:
        return _needs_trust(project)
    return None


def _needs_trust(project: ProjectRow) -> str:
    return f"An admin of {project.name} must first trust what its manifest says under `forge`."


async def served_forge(plane: ControlPlane, project: ProjectRow, clients: Clients) -> ServedForge:
    """Sign in to a project's forge. Raises `Blocked` with what an admin must do first."""
    name = project.name
    clone = plane.clones.of(project)
    manifest = await clone.known()
    if reason := await plane.db.settings.stop_reason():
        raise Blocked(reason, name)
    if manifest.forge is None:
        raise Blocked(f"The manifest of {name} has no `forge`, so the server does not know its issues.", name)
    if trusted_keys(project, manifest) is None:
        raise Blocked(_needs_trust(project), name)
    config = manifest.forge.config()
    if not plane.organisation.allows_address(config.url):
        raise Blocked(
            f"{config.url} is not allowed by {plane.organisation.label}. It needs an `allow` rule there.", name
        )
    address = parse_address(project.source)
    repository = repository_at(address, config) if address and forge_at(address, config) == config else None
    if repository is None:
        raise Blocked(
            f"The source of {name} is no repository on {config.url}. Give it the address to clone from.", name
        )
    credential = stored_credential(config, await plane.db.secrets.values(name))
    if credential is None:
        secret = config.secret_env or "for its forge"
        raise Blocked(f"The project {name} has no secret {secret}. One of its admins can store it.", name)
    token = credential.value if isinstance(credential, Token) else ""
    access = ForgeAccess(config, await clients.of(name, config, credential), token)
    return ServedForge(
        plane=plane, project=name, clone=clone, keys=manifest.forge, repository=repository, access=access
    )


@asynccontextmanager
async def visiting(plane: ControlPlane, project: ProjectRow) -> AsyncIterator[ServedForge]:
    """A project's forge, with a client of its own, for one request to the server."""
    clients = Clients()
    try:
        yield await served_forge(plane, project, clients)
    finally:
        await clients.close()
