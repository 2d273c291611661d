"""The interface to a vendor of virtual machines. Its SDK is an extra, and is imported only when a machine is wanted."""

import contextlib
import os
import pkgutil
from collections.abc import Awaitable, Callable, Iterator
from typing import Protocol

from tackroom.core.backend import SandboxSpec
from tackroom.core.errors import SandboxError
from tackroom.core.frozen import frozen
from tackroom.runtime.backends.container.backend import BackendError, require_extra
from tackroom.runtime.blocking import off_loop
from tackroom.runtime.sandbox.pipe import printable

# The vendor deletes a machine this long after it was last renewed, so one whose driver is lost stops costing money.
LEASE_SECONDS = 300
SHELL = "/bin/sh"

_MEMORY_STEP_MIB = 128

OutputCallback = Callable[[str], Awaitable[None]]


@frozen
class VmSize:
    """A machine's size. None is the vendor's choice in a request, and unknown in an answer."""

    memory_mib: int | None
    cpus: int | None


@frozen
class VmSpec:
    """The machine to ask a vendor for."""

    image: str | None
    size: VmSize
    labels: dict[str, str]


class VmProcess(Protocol):
    """A process in a vendor's machine."""

    async def write(self, data: bytes) -> None: ...

    async def follow(self) -> None:
        """Pass its output to the callbacks, and return or raise once there is no more."""

    async def kill(self) -> None: ...


class VirtualMachine(Protocol):
    """One of a vendor's machines, created or yet to be. Any method may raise whatever the vendor's SDK does."""

    async def try_key(self) -> None:
        """Make a request that costs nothing."""

    async def create(self, vm_spec: VmSpec) -> None:
        """Create it with no network, no public port, and a lease of `LEASE_SECONDS`."""

    async def is_offline(self) -> bool:
        """Whether it is cut off from the network, by the vendor's own account."""

    async def size(self) -> VmSize: ...

    async def renew(self) -> None: ...

    async def start(self, command: str, stdout: OutputCallback, stderr: OutputCallback) -> VmProcess:
        """Start a command as root, by `SHELL`, with an open stdin and no deadline."""

    async def close(self) -> None:
        """Delete whatever `create` made, also where it failed."""


def vm_spec_for(spec: SandboxSpec, sandbox: str) -> VmSpec:
    """The machine for a sandbox. A limit is rounded down to a size that machines come in."""
    grants = spec.grants
    asked = spec.grants.resources
    if grants.mounts:
        raise BackendError(
            f"The {sandbox} sandbox cannot mount {grants.mounts[0].source}: it is on another computer.",
            "Put those files in the image, or fetch them in `setup`.",
        )
    if grants.oci_runtime:
        raise BackendError(f"The {sandbox} sandbox is a virtual machine, not a container.", "Remove `oci_runtime`.")
    if asked.processes is not None:
        raise BackendError(f"The {sandbox} sandbox cannot enforce the `processes` limit.", "Remove it.")
    size = VmSize(
        None if asked.memory is None else (asked.memory >> 20) // _MEMORY_STEP_MIB * _MEMORY_STEP_MIB,
        None if asked.cpus is None else int(asked.cpus),
    )
    if size.memory_mib == 0:
        raise BackendError(f"The {sandbox} sandbox cannot enforce so low a `memory` limit.", "Set 128MiB or more.")
    if size.cpus == 0:
        raise BackendError(f"The {sandbox} sandbox cannot enforce a share of one CPU.", "Set `cpus` to 1 or more.")
    labels = {"tackroom": "sandbox"}
    if spec.session:
        labels["tackroom-session"] = spec.session
    return VmSpec(grants.image, size, labels)


@frozen
class Vendor:
    """A vendor of hosted sandboxes."""

    # The name of the sandbox, of the extra and of the SDK's package.
    name: str
    title: str
    # The environment variable that holds the API key.
    key_variable: str
    # Its `VirtualMachine`, as `module:Class`.
    machine_class: str

    @property
    def _key(self) -> str:
        return os.environ.get(self.key_variable, "").strip()

    async def machine(self) -> VirtualMachine:
        require_extra(self.name, extra=self.name, module=self.name)
        if not self._key:
            raise BackendError(
                f"The {self.name} sandbox needs an API key of {self.title}'s.", f"Set {self.key_variable}."
            )
        if not (self._key.isascii() and self._key.isprintable()):
            raise BackendError(f"{self.key_variable} holds a character that no key has.", "Set it to the key alone.")
        # This takes a second or more, in which a worker's other sessions must go on.
        kind = await off_loop(lambda: pkgutil.resolve_name(self.machine_class))
        with self.reporting_errors("take these settings"):
            machine: VirtualMachine = kind(self._key)
        return machine

    @contextlib.contextmanager
    def reporting_errors(self, action: str) -> Iterator[None]:
        """Turn any error of the SDK's into `BackendError`.

        The SDKs' errors share no base class, and some are a bare `Exception`.
        """
        try:
            yield
        except SandboxError:
            raise
        except Exception as error:
            raise BackendError(
                f"{self.title} did not {action}. ({self.error_text(error)})",
                f"Check {self.key_variable}, the way to {self.title}, and that your account has this image and size.",
            ) from None

    def error_text(self, error: Exception) -> str:
        """An error's message without the API key, which a refusal may quote. The text goes into the journal."""
        text = " ".join(str(error).split()) or type(error).__name__
        if self._key:
            text = text.replace(self._key, f"${self.key_variable}")
        return printable(text, 1000)
