"""A machine of Daytona's, on version 2 of its API."""

import asyncio
import contextlib
import math
import os

from daytona import V0_API_URL, AsyncDaytona, DaytonaConfig, DaytonaConnectionError, DaytonaNotFoundError
from daytona.v2 import (
    DISABLED,
    AsyncProcessHandle,
    AsyncSandbox,
    Resources,
    SandboxEventsConfig,
    SandboxTerminalStateError,
)

from tackroom.runtime.backends.container.backend import BackendError
from tackroom.runtime.backends.hosted.vendor import LEASE_SECONDS, SHELL, OutputCallback, VmProcess, VmSize, VmSpec

_CPUS_IN_A_CORE = 2
_START_SECONDS = 120
_POLICY_CHECKS = 30
_RECONNECTIONS = 3
_PAUSE_SECONDS = 0.5


class DaytonaMachine:
    """The `VirtualMachine` of Daytona."""

    def __init__(self, key: str) -> None:
        older = os.environ.get("DAYTONA_API_URL", "").strip().rstrip("/")
        if older not in ("", V0_API_URL) and not os.environ.get("DAYTONA_V2_API_URL", "").strip():
            raise BackendError(
                "Daytona's SDK ignores DAYTONA_API_URL, and would send the project to Daytona's cloud instead.",
                "Set DAYTONA_V2_API_URL, or unset DAYTONA_API_URL.",
            )
        settings = DaytonaConfig(api_key=key, otel_enabled=False, events=SandboxEventsConfig(enabled=False))
        self._client = AsyncDaytona(settings)
        self._sandbox: AsyncSandbox | None = None
        self._failed_id: str | None = None

    async def try_key(self) -> None:
        await self._client.v2.list(limit=1)

    async def create(self, vm_spec: VmSpec) -> None:
        memory = vm_spec.size.memory_mib
        cores = None if vm_spec.size.cpus is None else vm_spec.size.cpus / _CPUS_IN_A_CORE
        try:
            self._sandbox = await self._client.v2.create(
                vm_spec.image,
                labels=vm_spec.labels,
                # The first of each pair is only a reservation, past which the machine would grow.
                resources=Resources(cpu=cores, cpu_max=cores, memory_mib=memory, memory_max_mib=memory),
                persistent=False,
                network_policy={"block_all": True},
                # A project's own idle timeout would otherwise apply, and could end a long and quiet command.
                lifecycle_policy={
                    "timeout_seconds": LEASE_SECONDS,
                    "on_timeout": "delete",
                    "idle_expiry_seconds": DISABLED,
                },
                wait_seconds=_START_SECONDS,
                create_timeout_seconds=_START_SECONDS,
            )
        except SandboxTerminalStateError as error:
            self._failed_id = error.sandbox_id
            raise
        if self._sandbox.state != "started":
            raise TimeoutError(f"it is still {self._sandbox.state}")

    async def is_offline(self) -> bool:
        assert self._sandbox
        for _ in range(_POLICY_CHECKS):
            policy = await self._sandbox.get_network_policy()
            if policy.status != "pending":
                break
            await asyncio.sleep(_PAUSE_SECONDS)
        rules = policy.applied
        return bool(
            rules and rules.block_all and not (rules.allow_cidrs or rules.allow_domains or rules.outbound_proxy)
        )

    async def size(self) -> VmSize:
        assert self._sandbox
        await self._sandbox.refresh_data()
        cores = self._sandbox.cpu_max
        return VmSize(self._sandbox.memory_max_mib, math.ceil(cores * _CPUS_IN_A_CORE) if cores else None)

    async def renew(self) -> None:
        assert self._sandbox
        await self._sandbox.update_lifecycle_policy(timeout_seconds=LEASE_SECONDS)

    async def start(self, command: str, stdout: OutputCallback, stderr: OutputCallback) -> VmProcess:
        assert self._sandbox
        handle = await self._sandbox.process.start(command, shell=SHELL, login=False, user="root", stdin="open")
        return _DaytonaProcess(handle, {"stdout": stdout, "stderr": stderr})

    async def close(self) -> None:
        async with self._client:
            if made := self._sandbox or self._failed_id:
                with contextlib.suppress(DaytonaNotFoundError):
                    await self._client.v2.delete(made)


class _DaytonaProcess:
    """The `VmProcess` of Daytona.

    Its output is a log, which can be taken up again at a cursor, and whose oldest part the machine may drop.
    """

    def __init__(self, handle: AsyncProcessHandle, callbacks: dict[str, OutputCallback]) -> None:
        self._handle = handle
        self._callbacks = callbacks
        self._cursor: str | None = None
        self._ended = False

    async def write(self, data: bytes) -> None:
        await self._handle.write_stdin(data)

    async def follow(self) -> None:
        failures = 0
        clock = asyncio.get_running_loop()
        while not self._ended:
            cursor = self._cursor
            began = clock.time()
            try:
                await self._read_on()
            except DaytonaConnectionError:
                # A stream that is cut for being quiet for long is no sign of a lost machine.
                worked = self._cursor != cursor or clock.time() - began > LEASE_SECONDS / 10
                failures = 0 if worked else failures + 1
                if failures > _RECONNECTIONS:
                    raise
                await asyncio.sleep(failures * _PAUSE_SECONDS)

    async def _read_on(self) -> None:
        async for event in self._handle.stream_logs(cursor=self._cursor):
            if event.type == "warning":
                raise ValueError("Daytona dropped some of its output before it could be read")
            if event.type == "log" and event.frame.channel in self._callbacks:
                await self._callbacks[event.frame.channel](event.frame.data)
            self._cursor = event.cursor
        self._ended = True

    async def kill(self) -> None:
        if not self._ended:
            await self._handle.kill(signal="KILL")
