"""The container engine's client: connecting, its details, images, and the removal of containers."""

import asyncio
import contextlib
import json
import os
import re
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import aiodocker
import aiohttp

from tackroom.core.frozen import frozen
from tackroom.core.grants import Resources
from tackroom.runtime.backends.container.backend import BackendError
from tackroom.runtime.backends.docker.address import engine_address, unreachable, usual_sockets
from tackroom.runtime.backends.docker.settings import LABEL, ContainerImage
from tackroom.runtime.sandbox.default_limits import for_machine

ENGINE_ERRORS = (aiodocker.DockerError, aiohttp.ClientError, OSError)

_ANSWER_SECONDS = 120
_REMOVAL_SECONDS = 30
_ABANDONED_SECONDS = 600
# The name becomes part of a URL.
_REFERENCE = re.compile(r"(?!.*\.\.)\w[\w.:@/-]*", re.ASCII)
_DEFAULTS: dict[str, Resources] = {}


def error_text(error: BaseException) -> str:
    text = error.message if isinstance(error, aiodocker.DockerError) else str(error)
    return text.strip()[:1000] or "it gave no answer"


@frozen
class DockerEngine:
    """A connection to Docker or Podman."""

    client: aiodocker.Docker
    address: str
    name: str

    @classmethod
    async def connect(cls) -> "DockerEngine":
        address = engine_address(os.environ.get("DOCKER_HOST"), usual_sockets(os.environ))
        async with contextlib.AsyncExitStack() as undo:
            try:
                client = aiodocker.Docker(address, timeout=aiohttp.ClientTimeout(total=_ANSWER_SECONDS))
                undo.push_async_callback(client.close)
                # Left alone, the client would ask for /version, which takes Podman longer than to start a container.
                async with client.session.get(f"{client.docker_host}/_ping", raise_for_status=True) as answer:
                    about = answer.headers
                client.api_version = f"v{about['API-Version']}"
            except KeyError:
                raise unreachable(address, "what answers there does not speak the Docker API") from None
            except (*ENGINE_ERRORS, ValueError) as error:
                raise unreachable(address, error_text(error)) from None
            if about.get("OSType", "linux") != "linux":
                raise BackendError(f"The engine at {address} does not run Linux containers.", "Switch it to them.")
            undo.pop_all()
        return cls(client, address, "Podman" if "Libpod-API-Version" in about else "Docker")

    @property
    def socket(self) -> Path | None:
        return Path(self.address.removeprefix("unix://")) if self.address.startswith("unix://") else None

    async def details(self) -> Mapping[str, Any]:
        return await self.client.system.info()

    async def default_limits(self) -> Resources:
        """The default limits that suit the engine's machine, and that it offers.

        Podman is slow to say, so each engine is asked once.
        """
        if self.address not in _DEFAULTS:
            details = await self.details()
            suitable = for_machine(details.get("MemTotal") or 0, details.get("NCPU") or 1)
            _DEFAULTS[self.address] = Resources(
                memory=suitable.memory if details.get("MemoryLimit") else None,
                processes=suitable.processes if details.get("PidsLimit") else None,
            )
        return _DEFAULTS[self.address]

    async def rootless(self) -> bool:
        return "name=rootless" in ((await self.details()).get("SecurityOptions") or ())

    async def require_runtime(self, name: str) -> None:
        details = await self.details()
        # Podman takes the name of a runtime over this API, and then uses its own default.
        if self.name == "Podman" and os.path.basename(details.get("DefaultRuntime", "")) != name:
            raise BackendError(
                f"Podman would ignore the runtime '{name}', since its API cannot choose one.",
                f"Start it as `podman --runtime {name} system service`, or use Docker.",
            )
        if self.name == "Docker" and name not in (details.get("Runtimes") or ()):
            raise BackendError(
                f"Docker has no runtime called '{name}'.",
                "Add it to `runtimes` in daemon.json (for gVisor: `sudo runsc install`), and restart Docker.",
            )

    async def image(self, name: str) -> ContainerImage:
        """Inspect an image. It is pulled only if the engine does not have it."""
        if not _REFERENCE.fullmatch(name):
            raise BackendError(f"{name!r} is not the name of an image.", "Give one such as python:3.13.")
        try:
            found = await self.client.images.inspect(name)
        except aiodocker.DockerError:
            try:
                await self.client.images.pull(name)
                found = await self.client.images.inspect(name)
            except aiodocker.DockerError as error:
                raise BackendError(
                    f"The engine has no image '{name}', and cannot pull it. ({error_text(error)})",
                    f"Check the name. If it needs a login, run `{self.name.lower()} pull {name}` first.",
                ) from None
        config = found.get("Config") or {}
        variables = dict(entry.partition("=")[::2] for entry in config.get("Env") or ())
        return ContainerImage(
            name=name,
            id=found["Id"],
            architecture=found.get("Architecture", ""),
            user=config.get("User") or "",
            variables=variables,
        )

    async def remove(self, container: str) -> None:
        """Remove a container, and return once it has gone.

        The engine may be removing it too, and then refuses to for a moment.
        """
        with contextlib.suppress(aiohttp.ClientError, OSError):
            async with asyncio.timeout(_REMOVAL_SECONDS):
                while True:
                    try:
                        await self.client.containers.container(container).delete(force=True, v=True)
                        return
                    except aiodocker.DockerError as error:
                        if error.status not in (409, 500):
                            return
                    await asyncio.sleep(0.02)

    async def sweep(self) -> None:
        """Remove abandoned containers.

        A container removes itself when it ends. One whose maker was killed just before starting it never does.
        """
        with contextlib.suppress(*ENGINE_ERRORS, ValueError):
            for found in await self.client.containers.list(all=True, filters=json.dumps({"label": [LABEL]})):
                if found["State"] != "running" and time.time() - int(found["Labels"][LABEL]) > _ABANDONED_SECONDS:
                    await found.delete(force=True, v=True)
