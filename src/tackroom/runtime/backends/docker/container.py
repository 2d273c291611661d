"""One container, from its making to its removal."""

import asyncio
import contextlib
import os
from collections.abc import Mapping, Sequence
from typing import Any

import aiohttp
from aiodocker.containers import DockerContainer
from aiodocker.stream import Stream

from tackroom.core.backend import SandboxSpec
from tackroom.core.errors import SandboxError
from tackroom.core.grants import Enforcement, Grants, Resources
from tackroom.runtime.backends.container.channel import Channel
from tackroom.runtime.backends.container.connection import ANSWER_SECONDS, ContainerConnection, guarded
from tackroom.runtime.backends.container.image import PYTHON_FLAGS, VOLUME, image_environment, python_fault
from tackroom.runtime.backends.container.limits import CPU_PERIOD, confirmed
from tackroom.runtime.backends.docker.address import unreachable
from tackroom.runtime.backends.docker.engine import FAULTS, DockerEngine, said
from tackroom.runtime.backends.docker.settings import ContainerImage, container_settings


class DockerChannel(Channel):
    def __init__(self, stream: Stream) -> None:
        super().__init__()
        self._stream = stream
        self._closed = False

    @classmethod
    async def open(cls, stream: Stream) -> "DockerChannel":
        return cls(await stream.__aenter__())

    async def send(self, data: bytes) -> None:
        try:
            await self._stream.write_in(data)
        except (AssertionError, RuntimeError, aiohttp.ClientError):
            # The client tells of a connection that has gone in all of these ways.
            raise BrokenPipeError from None

    async def _next(self) -> tuple[int, bytes] | None:
        try:
            message = None if self._closed else await self._stream.read_out()
        except aiohttp.ClientError:
            return None
        return None if message is None else (message.stream, message.data)

    async def close(self) -> None:
        self._closed = True
        with contextlib.suppress(AssertionError, RuntimeError, OSError):
            await self._stream.close()


_FIX = (
    "Remove the limit, or use an engine that can: "
    "a rootless one needs cgroup v2 with that controller delegated, and gVisor cannot limit processes."
)


def in_force(
    grants: Grants, engine: str, seen: Mapping[str, Any], kept: Mapping[str, Any], defaults: Resources
) -> tuple[Enforcement, ...]:
    """`kept` is the engine's own record of the container's settings.

    It cannot vouch for processes: the host would count the runtime's threads, and not those of the sandbox.
    """
    vouched = {"memory": kept.get("Memory") or 0, "cpus": (kept.get("CpuQuota") or 0) / CPU_PERIOD}
    return confirmed(grants, engine, seen, vouched, _FIX, defaults)


class Container(ContainerConnection):
    def __init__(self, engine: DockerEngine, spec: SandboxSpec, image: ContainerImage) -> None:
        super().__init__(spec)
        self.environment = image_environment(spec, image.variables)
        self._engine = engine
        self._image = image
        self._making: asyncio.Task[DockerContainer] | None = None

    @classmethod
    async def start(cls, spec: SandboxSpec, image: str, arguments: Sequence[str]) -> "Container":
        try:
            return await cls._attempt(spec, image, arguments, with_defaults=True)
        except SandboxError as error:
            # A rootless engine may offer a limit whose controller it was not given. A default must not stop the start.
            if "cannot start the sandbox" not in str(error) or "cgroup" not in str(error):
                raise
        return await cls._attempt(spec, image, arguments, with_defaults=False)

    @classmethod
    async def _attempt(
        cls, spec: SandboxSpec, image: str, arguments: Sequence[str], *, with_defaults: bool
    ) -> "Container":
        engine = await DockerEngine.connect()
        try:
            if spec.grants.oci_runtime:
                await engine.require_runtime(spec.grants.oci_runtime)
            defaults = await engine.default_limits() if with_defaults else Resources()
            container = cls(engine, spec, await engine.image(image))
        except BaseException as error:
            await engine.client.close()
            if isinstance(error, FAULTS):
                raise unreachable(engine.address, said(error)) from None
            raise
        try:
            await container._start(arguments, defaults)
        except BaseException as error:
            await container.close()
            if isinstance(error, (EOFError, *FAULTS)):
                raise SandboxError(container.failure(said(error))) from None
            raise
        return container

    async def _start(self, arguments: Sequence[str], defaults: Resources) -> None:
        engine = self._engine
        image = self._image
        await engine.sweep()
        user = await self._user(image)
        command = (*PYTHON_FLAGS, *guarded(image.seccomp, arguments))
        settings = container_settings(self._spec, image, user, command, engine.socket, defaults)
        # The engine goes on making it whether or not we wait, and only its answer says what there is to remove.
        self._making = asyncio.create_task(engine.client.containers.create(settings))
        made = await asyncio.shield(self._making)
        self._stdio = await DockerChannel.open(made.attach(stdin=True, stdout=True, stderr=True))
        await made.start()
        file_sync = await self._meet_the_guard(image.seccomp)
        if user.partition(":")[0] not in ("", "0", "root"):
            await self._open_the_volume()
        seen = await file_sync.facts()
        self.enforced = in_force(self._spec.grants, engine.name, seen, made["HostConfig"], defaults)
        await file_sync.push()

    async def _user(self, image: ContainerImage) -> str:
        """With no capabilities, only their owner can use mounted files. Under a rootless engine, that is root."""
        if not self._spec.grants.mounts:
            return image.user
        return "0:0" if await self._engine.rootless() else f"{os.getuid()}:{os.getgid()}"

    async def _open_the_volume(self) -> None:
        """Docker gives a new volume to root. Podman gives it to the container's user, and there this does nothing."""
        channel = await self._python(("-c", f"import os; os.chmod({VOLUME!r}, 0o777)"), user="0")
        try:
            with contextlib.suppress(EOFError):
                await channel.receive(1, patience=ANSWER_SECONDS)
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

    async def _remove(self) -> None:
        try:
            for part in self._open_parts:
                await part.close()
            if self._making:
                with contextlib.suppress(*FAULTS):
                    await self._engine.remove((await self._making).id)
        finally:
            await self._engine.client.close()

    def failure(self, engine_said: str = "") -> str:
        words = self._last_words(engine_said)
        if fault := python_fault(self._image.name, words):
            return fault
        for mount in self._spec.grants.mounts:
            if os.path.realpath(mount.source) in words:
                return (
                    f"{self._engine.name} cannot mount {mount.source}. ({words})\n"
                    "It must exist on the engine's host, and be shared with the engine's virtual machine if it has one."
                )
        return f"{self._engine.name} cannot start the sandbox. ({words})\nRun `tackroom doctor`."
