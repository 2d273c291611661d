"""One hosted machine, from its creation to its deletion."""

import asyncio
import contextlib
import json
import logging
import shlex
from collections.abc import Mapping, Sequence
from importlib import resources

from tackroom.core.backend import SandboxSpec
from tackroom.core.egress import EGRESS_DIRECTORY
from tackroom.core.errors import SandboxError
from tackroom.core.grants import Enforcement, Grants
from tackroom.runtime.backends.container.backend import (
    PYTHON_FLAGS,
    VOLUME,
    BackendError,
    image_environment,
    python_error,
)
from tackroom.runtime.backends.container.channel import Channel
from tackroom.runtime.backends.container.connection import ANSWER_SECONDS, ContainerConnection, guarded
from tackroom.runtime.backends.container.limits import verify_enforcement
from tackroom.runtime.backends.hosted.channel import HostedChannel
from tackroom.runtime.backends.hosted.vendor import LEASE_SECONDS, Vendor, VirtualMachine, VmSize, VmSpec
from tackroom.runtime.sandbox import seccomp
from tackroom.runtime.sandbox.limits import amount

# Several renewals in a row may fail before the lease runs out.
RENEWAL_SECONDS: float = LEASE_SECONDS / 5

_LAUNCHER = (resources.files("tackroom.runtime.backends.hosted") / "launcher.py").read_text()
_DESCRIBE_MACHINE = """\
import json, os, sys
text = json.dumps([os.uname().machine, dict(os.environ)]).encode()
sys.stdout.buffer.write(len(text).to_bytes(3, "big") + text)
"""
_ROOTS_VARIABLES = ("USER", "LOGNAME", "PWD", "OLDPWD")

_log = logging.getLogger(__name__)


class VmLease(ContainerConnection):
    """The `Connection` to a supervisor in a vendor's machine, whose lease it keeps renewing."""

    def __init__(self, vendor: Vendor, machine: VirtualMachine, spec: SandboxSpec) -> None:
        super().__init__(spec)
        self._vendor = vendor
        self._machine = machine
        self._creating: asyncio.Task[None] | None = None
        self._renewing: asyncio.Task[None] | None = None

    @classmethod
    async def start(
        cls, vendor: Vendor, machine: VirtualMachine, spec: SandboxSpec, vm_spec: VmSpec, arguments: Sequence[str]
    ) -> "VmLease":
        """Create the machine, and start the supervisor in it. The lease closes `machine` when it ends."""
        lease = cls(vendor, machine, spec)
        try:
            await lease._create(vm_spec)
            try:
                await lease._start_the_supervisor(arguments)
            except (EOFError, OSError, ValueError, RecursionError) as error:
                raise lease._start_error(str(error)) from None
        except BaseException:
            await lease.close()
            raise
        return lease

    async def _create(self, vm_spec: VmSpec) -> None:
        title = self._vendor.title
        with self._vendor.reporting_errors("make a sandbox"):
            # The vendor goes on making it whether or not we wait, and only its answer says what to delete.
            self._creating = asyncio.create_task(self._machine.create(vm_spec))
            await asyncio.shield(self._creating)
            self._renewing = asyncio.create_task(self._renew())
            if not await self._machine.is_offline():
                raise BackendError(
                    f"{title} does not confirm that the sandbox is cut off from the network.",
                    f"Check that your account at {title} may set a sandbox's network rules.",
                )
            limits = _limits(title, vm_spec.size, await self._machine.size())
        self.enforced = (*limits, Enforcement("network", "none", f"{title}, and a network namespace"))

    async def _renew(self) -> None:
        while not self._closing:
            await asyncio.sleep(RENEWAL_SECONDS)
            with contextlib.suppress(Exception):
                await self._machine.renew()

    async def _start_the_supervisor(self, arguments: Sequence[str]) -> None:
        processor, variables = await self._describe_machine()
        vendor_prefix = f"{self._vendor.name.upper()}_"
        own = {
            n: text for n, text in variables.items() if not n.startswith(vendor_prefix) and n not in _ROOTS_VARIABLES
        }
        self.environment = image_environment(self._spec, own)
        program = seccomp.program(processor) or b""
        self._stdio = await self._python(guarded(program, arguments))
        file_sync = await self._wait_for_guard(program)
        # The limits are the machine's size, which no cgroup inside it shows.
        observed = await file_sync.facts()
        self.enforced += verify_enforcement(Grants(), "launcher", observed=observed, reported={}, fix="")
        await file_sync.push()

    async def _describe_machine(self) -> tuple[str, dict[str, str]]:
        """The machine's kind of processor, and the variables that a process gets there."""
        channel = await self._python(("-c", _DESCRIBE_MACHINE))
        self._stdio = channel
        size = int.from_bytes(await channel.receive(3, idle_timeout=ANSWER_SECONDS))
        reply = json.loads(await channel.receive(size, idle_timeout=ANSWER_SECONDS))
        await channel.close()
        match reply:
            case [str(processor), dict(variables)] if all(isinstance(text, str) for text in variables.values()):
                return processor, variables
        raise ValueError("its reply is malformed")

    async def _python(self, arguments: Sequence[str]) -> Channel:
        if self._closing:
            raise BrokenPipeError("it has ended")
        argv = ("python3", *PYTHON_FLAGS, "-c", _LAUNCHER, f"{VOLUME}:{EGRESS_DIRECTORY}", *PYTHON_FLAGS, *arguments)
        return await HostedChannel.open(self._vendor, self._machine, f"exec {shlex.join(argv)}")

    async def breaches(self) -> Mapping[str, int]:
        """No counts, since neither vendor counts what a full machine kills."""
        return {}

    async def _remove(self) -> None:
        if self._renewing:
            self._renewing.cancel()
        ending = [part.close() for part in self._open_parts]
        await asyncio.gather(*ending, *filter(None, (self._creating, self._renewing)), return_exceptions=True)
        try:
            await self._machine.close()
        except Exception as error:
            _log.warning(
                "%s did not delete a sandbox (%s). Its lease ends within %d seconds.",
                self._vendor.title,
                self._vendor.error_text(error),
                LEASE_SECONDS,
            )

    def _start_error(self, cause: str = "") -> SandboxError:
        output = self._last_output(cause)
        if error := python_error(self._spec.grants.image or f"{self._vendor.title}'s default", output):
            return error
        return BackendError(
            f"The sandbox cannot start at {self._vendor.title}. ({output})",
            "Use an image in which any user can run python3 and bash.",
        )


def _limits(title: str, asked: VmSize, made: VmSize) -> list[Enforcement]:
    found = []
    for name, unit, most, actual in (
        ("memory", 1 << 20, asked.memory_mib, made.memory_mib),
        ("cpus", 1, asked.cpus, made.cpus),
    ):
        if most is None:
            continue
        if not actual or actual > most:
            raise BackendError(
                f"{title} did not hold the sandbox to the `{name}` limit.", "Set a size that it offers for this image."
            )
        found.append(Enforcement(name, amount(name, actual * unit), f"{title}, as the machine's size"))
    return found
