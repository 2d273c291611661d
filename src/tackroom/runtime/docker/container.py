"""One container, from its making to its removal."""

import asyncio
import contextlib
import os
from collections.abc import Mapping, Sequence

from aiodocker.containers import DockerContainer

from tackroom.core.backend import SandboxSpec
from tackroom.core.errors import SandboxError
from tackroom.core.grants import Enforcement
from tackroom.runtime.container.channel import Channel
from tackroom.runtime.container.image import python_fault
from tackroom.runtime.container.layout import PYTHON_FLAGS, VOLUME
from tackroom.runtime.container.mirror import Mirror, source
from tackroom.runtime.docker.address import unreachable
from tackroom.runtime.docker.channel import DockerChannel
from tackroom.runtime.docker.engine import FAULTS, Engine, said
from tackroom.runtime.docker.limits import in_force
from tackroom.runtime.docker.settings import Image, command_environment, container_settings

_START_SECONDS = 60


class Container:
    def __init__(self, engine: Engine, spec: SandboxSpec, image: Image) -> None:
        self.environment = command_environment(spec, image)
        self.enforced: tuple[Enforcement, ...] = ()
        self._engine = engine
        self._spec = spec
        self._image = image
        self._mirror = Mirror(spec, self._python, image.seccomp)
        self._making: asyncio.Task[DockerContainer] | None = None
        self._stdio: Channel | None = None
        self._closing: asyncio.Task[None] | None = None

    @classmethod
    async def start(cls, spec: SandboxSpec, image: str, arguments: Sequence[str]) -> "Container":
        engine = await Engine.connect()
        try:
            if spec.grants.oci_runtime:
                await engine.require_runtime(spec.grants.oci_runtime)
            container = cls(engine, spec, await engine.image(image))
        except BaseException as error:
            await engine.client.close()
            if isinstance(error, FAULTS):
                raise unreachable(engine.address, said(error)) from None
            raise
        try:
            await container._start(arguments)
        except BaseException as error:
            await container.close()
            if isinstance(error, (EOFError, *FAULTS)):
                raise SandboxError(container.failure(said(error))) from None
            raise
        return container

    async def _start(self, arguments: Sequence[str]) -> None:
        engine, image = self._engine, self._image
        await engine.sweep()
        user = await self._user(image)
        command = (*PYTHON_FLAGS, "-c", source("guard"), image.seccomp.hex(), *arguments)
        settings = container_settings(self._spec, image, user, command, engine.socket)
        # The engine goes on making it whether or not we wait, and only its answer says what there is to remove.
        self._making = asyncio.create_task(engine.client.containers.create(settings))
        made = await asyncio.shield(self._making)
        self._stdio = await DockerChannel.open(made.attach(stdin=True, stdout=True, stderr=True))
        await made.start()
        await self._stdio.receive(1, patience=_START_SECONDS)
        if user.partition(":")[0] not in ("", "0", "root"):
            await self._open_the_volume()
        seen = await self._mirror.ask("facts")
        self.enforced = in_force(self._spec.grants, engine.name, seen, made["HostConfig"])
        await self._mirror.push()

    async def _user(self, image: Image) -> str:
        """With no capabilities, only their owner can use mounted files. Under a rootless engine, that is root."""
        if not self._spec.grants.mounts:
            return image.user
        return "0:0" if await self._engine.rootless() else f"{os.getuid()}:{os.getgid()}"

    async def _open_the_volume(self) -> None:
        """Docker gives a new volume to root. Podman gives it to the container's user, and there this does nothing."""
        channel = await self._python(("-c", f"import os; os.chmod({VOLUME!r}, 0o777)"), user="0")
        try:
            with contextlib.suppress(EOFError):
                await channel.receive(1, patience=_START_SECONDS)
        finally:
            await channel.close()

    async def _python(self, arguments: Sequence[str], user: str = "") -> Channel:
        if self._closing or not self._making:
            raise BrokenPipeError("it has ended")
        try:
            process = await self._making.result().exec(("python3", *PYTHON_FLAGS, *arguments), stdin=True, user=user)
            return await DockerChannel.open(process.start())
        except FAULTS as error:
            raise ConnectionError(said(error)) from None

    async def breaches(self) -> Mapping[str, int]:
        return await self._mirror.breaches()

    async def pull(self, *, everything: bool = False) -> None:
        await self._mirror.pull(everything=everything)

    async def send(self, data: bytes) -> None:
        assert self._stdio
        await self._stdio.send(data)

    async def receive(self, size: int) -> bytes:
        assert self._stdio
        return await self._stdio.receive(size)

    async def close(self) -> None:
        self._closing = self._closing or asyncio.create_task(self._remove())
        try:
            await asyncio.shield(self._closing)
        except asyncio.CancelledError:
            await asyncio.wait([self._closing])
            raise

    async def _remove(self) -> None:
        try:
            await self._mirror.close()
            if self._stdio:
                await self._stdio.close()
            if self._making:
                with contextlib.suppress(*FAULTS):
                    await self._engine.remove((await self._making).id)
        finally:
            await self._engine.client.close()

    def failure(self, engine_said: str = "") -> str:
        words = (self._stdio.last_words if self._stdio else "") or engine_said or "it ended without a word"
        if fault := python_fault(self._image.name, words):
            return fault
        for mount in self._spec.grants.mounts:
            if os.path.realpath(mount.source) in words:
                return (
                    f"{self._engine.name} cannot mount {mount.source}. ({words})\n"
                    "It must exist on the engine's host, and be shared with the engine's virtual machine if it has one."
                )
        return f"{self._engine.name} cannot start the sandbox. ({words})\nRun `tackroom doctor`."
