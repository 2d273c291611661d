"""One Docker container, from its creation to its removal, and the stdio of its processes."""

import asyncio
import contextlib
import os
from collections.abc import Mapping, Sequence
from typing import Any

import aiohttp
from aiodocker.containers import DockerContainer
from aiodocker.stream import Stream

from tackroom.core.backend import SandboxSpec
from tackroom.core.errors import Hint, SandboxError
from tackroom.core.grants import Enforcement, Grants, Resources
from tackroom.runtime.backends.container.backend import (
    PYTHON_FLAGS,
    VOLUME,
    BackendError,
    image_environment,
    python_error,
)
from tackroom.runtime.backends.container.channel import Channel
from tackroom.runtime.backends.container.connection import ANSWER_SECONDS, ContainerConnection, guarded
from tackroom.runtime.backends.container.limits import CPU_PERIOD, verify_enforcement
from tackroom.runtime.backends.docker.address import unreachable
from tackroom.runtime.backends.docker.engine import ENGINE_ERRORS, DockerEngine, error_text
from tackroom.runtime.backends.docker.settings import ContainerImage, container_settings

_LIMIT_FIX = (
    "Remove the limit, or use an engine that can: "
    "a rootless one needs cgroup v2 with that controller delegated, and gVisor cannot limit processes."
)


class _CgroupFailure(SandboxError):
    """The engine could not set up the container's control group."""


class DockerChannel(Channel):
    """The stdio of a process in a Docker container."""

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


def in_force(
    grants: Grants, engine: str, observed: Mapping[str, Any], host_config: Mapping[str, Any], defaults: Resources
) -> tuple[Enforcement, ...]:
    """The limits that hold in a container. `host_config` is the engine's own record of its settings.

    The engine cannot vouch for processes: the host would count the runtime's threads, and not those of the sandbox.
    """
    reported = {"memory": host_config.get("Memory") or 0, "cpus": (host_config.get("CpuQuota") or 0) / CPU_PERIOD}
    return verify_enforcement(grants, engine, observed=observed, reported=reported, fix=_LIMIT_FIX, defaults=defaults)


class DockerConnection(ContainerConnection):
    """The `Connection` to a supervisor in a Docker container."""

    def __init__(self, engine: DockerEngine, spec: SandboxSpec, image: ContainerImage) -> None:
        super().__init__(spec)
        self.environment = image_environment(spec, image.variables)
        self._engine = engine
        self._image = image
        self._creating: asyncio.Task[DockerContainer] | None = None

    @classmethod
    async def start(cls, spec: SandboxSpec, image: str, arguments: Sequence[str]) -> "DockerConnection":
        try:
            return await cls._attempt(spec, image, arguments, with_defaults=True)
        except _CgroupFailure:
            # A rootless engine may offer a limit whose controller it was not given. A default must not stop the start.
            pass
        return await cls._attempt(spec, image, arguments, with_defaults=False)

    @classmethod
    async def _attempt(
        cls, spec: SandboxSpec, image: str, arguments: Sequence[str], *, with_defaults: bool
    ) -> "DockerConnection":
        engine = await DockerEngine.connect()
        try:
            if spec.grants.oci_runtime:
                await engine.require_runtime(spec.grants.oci_runtime)
            defaults = await engine.default_limits() if with_defaults else Resources()
            container = cls(engine, spec, await engine.image(image))
        except BaseException as error:
            await engine.client.close()
            if isinstance(error, ENGINE_ERRORS):
                raise unreachable(engine.address, error_text(error)) from None
            raise
        try:
            await container._start(arguments, defaults)
        except BaseException as error:
            await container.close()
            if isinstance(error, (EOFError, *ENGINE_ERRORS)):
                raise container._start_error(error_text(error)) from None
            raise
        return container

    async def _start(self, arguments: Sequence[str], defaults: Resources) -> None:
        engine = self._engine
        image = self._image
        await engine.sweep()
        user = await self._user(image)
        command = (*PYTHON_FLAGS, *guarded(image.seccomp, arguments))
        settings = container_settings(self._spec, image, user, command, socket=engine.socket, defaults=defaults)
        # The engine goes on making it whether or not we wait, and only its answer says what there is to remove.
        self._creating = asyncio.create_task(engine.client.containers.create(settings))
        created = await asyncio.shield(self._creating)
        self._stdio = await DockerChannel.open(created.attach(stdin=True, stdout=True, stderr=True))
        await created.start()
        file_sync = await self._wait_for_guard(image.seccomp)
        if user.partition(":")[0] not in ("", "0", "root"):
            await self._open_the_volume()
        observed = await file_sync.facts()
        self.enforced = in_force(self._spec.grants, engine.name, observed, created["HostConfig"], defaults=defaults)
        await file_sync.push()

    async def _user(self, image: ContainerImage) -> str:
        """The user to run as.

        With no capabilities, only their owner can use mounted files. Under a rootless engine, that is root.
        """
        if not self._spec.grants.mounts:
            return image.user
        return "0:0" if await self._engine.rootless() else f"{os.getuid()}:{os.getgid()}"

    async def _open_the_volume(self) -> None:
        """Let any user write to the container's volume.

        Docker gives a new volume to root. Podman gives it to the container's user, and there this does nothing.
        """
        channel = await self._python(("-c", f"import os; os.chmod({VOLUME!r}, 0o777)"), user="0")
        try:
            with contextlib.suppress(EOFError):
                await channel.receive(1, idle_timeout=ANSWER_SECONDS)
        finally:
            await channel.close()

    async def _python(self, arguments: Sequence[str], user: str = "") -> Channel:
        if self._closing or not self._creating:
            raise BrokenPipeError("it has ended")
        try:
            process = await self._creating.result().exec(("python3", *PYTHON_FLAGS, *arguments), stdin=True, user=user)
            return await DockerChannel.open(process.start())
        except ENGINE_ERRORS as error:
            raise ConnectionError(error_text(error)) from None

    async def _remove(self) -> None:
        try:
            for part in self._open_parts:
                await part.close()
            if self._creating:
                with contextlib.suppress(*ENGINE_ERRORS):
                    await self._engine.remove((await self._creating).id)
        finally:
            await self._engine.client.close()

    def _start_error(self, cause: str = "") -> SandboxError:
        output = self._last_output(cause)
        if error := python_error(self._image.name, output):
            return error
        for mount in self._spec.grants.mounts:
            if os.path.realpath(mount.source) in output:
                return BackendError(
                    f"{self._engine.name} cannot mount {mount.source}. ({output})",
                    "It must exist on the engine's host, "
                    "and be shared with the engine's virtual machine if it has one.",
                )
        message = f"{self._engine.name} cannot start the sandbox. ({output})"
        hint = Hint("Check the engine with", "doctor")
        if "cgroup" in output:
            return _CgroupFailure(message, hint)
        return SandboxError(message, hint)
