"""Reaching a vendor. Its SDK is an extra, and is imported only when a machine is wanted."""

import contextlib
import os
import pkgutil
from collections.abc import Awaitable, Callable, Iterator
from typing import Protocol

from tackroom.core.backend import SandboxSpec
from tackroom.core.errors import SandboxError
from tackroom.core.frozen import frozen
from tackroom.core.util.extras import require
from tackroom.runtime.blocking import off_loop
from tackroom.runtime.sandbox.pipe import printable

# The vendor deletes a machine this long after it was last renewed, so one whose driver is lost stops costing money.
LEASE_SECONDS = 300
SHELL = "/bin/sh"

_MEMORY_STEP_MIB = 128

Listener = Callable[[str], Awaitable[None]]


@frozen
class VmSize:
    """None is the vendor's choice in an order, and unknown in an answer."""

    memory_mib: int | None
    cpus: int | None


@frozen
class VmSpec:
    image: str | None
    size: VmSize
    labels: dict[str, str]


class Process(Protocol):
    async def write(self, data: bytes) -> None: ...

    async def follow(self) -> None:
        """Return or raise once its listeners will hear no more."""

    async def kill(self) -> None: ...


class VirtualMachine(Protocol):
    """One of a vendor's, made or yet to be. Any method may raise whatever the vendor's SDK does."""

    async def try_key(self) -> None:
        """Make a request that costs nothing."""

    async def create(self, order: VmSpec) -> None:
        """With no network, no public port, and a lease of `LEASE_SECONDS`."""

    async def is_offline(self) -> bool:
        """By the vendor's own account of the machine."""

    async def size(self) -> VmSize: ...

    async def renew(self) -> None: ...

    async def start(self, command: str, stdout: Listener, stderr: Listener) -> Process:
        """As root, by `SHELL`, with an open stdin and no deadline."""

    async def close(self) -> None:
        """Delete whatever `create` made, also where it failed."""


def order_for(spec: SandboxSpec, sandbox: str) -> VmSpec:
    """A limit is rounded down to a size that machines come in."""
    grants = spec.grants
    asked = spec.grants.resources
    if grants.mounts:
        raise SandboxError(
            f"The {sandbox} sandbox cannot mount {grants.mounts[0].source}: it is on another computer.\n"
            "Put those files in the image, or fetch them in `setup`."
        )
    if grants.oci_runtime:
        raise SandboxError(f"The {sandbox} sandbox is a virtual machine, not a container.\nRemove `oci_runtime`.")
    if asked.processes is not None:
        raise SandboxError(f"The {sandbox} sandbox cannot enforce the `processes` limit.\nRemove it.")
    size = VmSize(
        None if asked.memory is None else (asked.memory >> 20) // _MEMORY_STEP_MIB * _MEMORY_STEP_MIB,
        None if asked.cpus is None else int(asked.cpus),
    )
    if size.memory_mib == 0:
        raise SandboxError(f"The {sandbox} sandbox cannot enforce so low a `memory` limit.\nSet 128MiB or more.")
    if size.cpus == 0:
        raise SandboxError(f"The {sandbox} sandbox cannot enforce a share of one CPU.\nSet `cpus` to 1 or more.")
    labels = {"tackroom": "sandbox"} | ({"tackroom-session": spec.session} if spec.session else {})
    return VmSpec(grants.image, size, labels)


@frozen
class Vendor:
    """`name` is that of the sandbox, of the extra and of the SDK's package."""

    name: str
    title: str
    key_variable: str
    machine_class: str

    @property
    def _key(self) -> str:
        return os.environ.get(self.key_variable, "").strip()

    async def machine(self) -> VirtualMachine:
        require(f"The {self.name} sandbox", self.name, self.name, error=SandboxError)
        if not self._key:
            raise SandboxError(f"The {self.name} sandbox needs an API key of {self.title}'s.\nSet {self.key_variable}.")
        if not (self._key.isascii() and self._key.isprintable()):
            raise SandboxError(f"{self.key_variable} holds a character that no key has.\nSet it to the key alone.")
        # This takes a second or more, in which a worker's other sessions must go on.
        kind = await off_loop(lambda: pkgutil.resolve_name(self.machine_class))
        with self.asked_to("take these settings"):
            machine: VirtualMachine = kind(self._key)
        return machine

    @contextlib.contextmanager
    def asked_to(self, deed: str) -> Iterator[None]:
        """The SDKs' errors share no base class, and some are a bare `Exception`."""
        try:
            yield
        except SandboxError:
            raise
        except Exception as error:
            raise SandboxError(
                f"{self.title} did not {deed}. ({self.said(error)})\n"
                f"Check {self.key_variable}, the way to {self.title}, and that your account has this image and size."
            ) from None

    def said(self, error: Exception) -> str:
        """This goes into the journal, and a refusal may quote the key."""
        words = " ".join(str(error).split()) or type(error).__name__
        return printable(words.replace(self._key, f"${self.key_variable}") if self._key else words, 1000)
