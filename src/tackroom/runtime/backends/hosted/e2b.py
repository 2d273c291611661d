"""A machine of E2B's."""

import contextlib

from e2b import AsyncCommandHandle, AsyncSandbox, CommandExitException

from tackroom.runtime.backends.hosted.vendor import LEASE_SECONDS, SHELL, OutputCallback, VmProcess, VmSize, VmSpec


class E2bMachine:
    """The `VirtualMachine` of E2B."""

    def __init__(self, key: str) -> None:
        self._key = key
        self._sandbox: AsyncSandbox | None = None

    async def try_key(self) -> None:
        await AsyncSandbox.list(limit=1, api_key=self._key, debug=False).next_items()

    async def create(self, vm_spec: VmSpec) -> None:
        self._sandbox = await AsyncSandbox.create(
            vm_spec.image,
            timeout=LEASE_SECONDS,
            lifecycle={"on_timeout": "kill"},
            metadata=vm_spec.labels,
            allow_internet_access=False,
            network={"allow_public_traffic": False},
            cpu_count=vm_spec.size.cpus,
            memory_mb=vm_spec.size.memory_mib,
            api_key=self._key,
            # With E2B_DEBUG set, the SDK would make no sandbox, and send each command to a port of this machine.
            debug=False,
        )

    async def is_offline(self) -> bool:
        assert self._sandbox
        info = await self._sandbox.get_info()
        rules = info.network or {}
        return info.allow_internet_access is False and not (rules.get("allow_out") or rules.get("allow_public_traffic"))

    async def size(self) -> VmSize:
        assert self._sandbox
        info = await self._sandbox.get_info()
        return VmSize(info.memory_mb, info.cpu_count)

    async def renew(self) -> None:
        assert self._sandbox
        await self._sandbox.set_timeout(LEASE_SECONDS)

    async def start(self, command: str, stdout: OutputCallback, stderr: OutputCallback) -> VmProcess:
        assert self._sandbox
        handle = await self._sandbox.commands.run(
            command,
            background=True,
            shell=(SHELL, "-c"),
            user="root",
            stdin=True,
            on_stdout=stdout,
            on_stderr=stderr,
            timeout=0,
            retain_output=False,
        )
        return _E2bProcess(handle)

    async def close(self) -> None:
        if self._sandbox:
            await self._sandbox.kill()


class _E2bProcess:
    """The `VmProcess` of E2B."""

    def __init__(self, handle: AsyncCommandHandle[None]) -> None:
        self._handle = handle

    async def write(self, data: bytes) -> None:
        await self._handle.send_stdin(data)

    async def follow(self) -> None:
        with contextlib.suppress(CommandExitException):
            await self._handle.wait()

    async def kill(self) -> None:
        await self._handle.disconnect()
        if self._handle.exit_code is None:
            await self._handle.kill()
