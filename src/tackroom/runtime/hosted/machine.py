"""What is asked of a vendor."""

from collections.abc import Awaitable, Callable
from typing import Protocol

from tackroom.core.backend import SandboxSpec
from tackroom.core.errors import SandboxError
from tackroom.core.frozen import frozen

# The vendor deletes a machine this long after it was last renewed, so one whose driver is lost stops costing money.
LEASE_SECONDS = 300
SHELL = "/bin/sh"

_MEMORY_STEP_MIB = 128

Listener = Callable[[str], Awaitable[None]]


@frozen
class Size:
    """None is the vendor's choice in an order, and unknown in an answer."""

    memory_mib: int | None
    cpus: int | None


@frozen
class Order:
    image: str | None
    size: Size
    labels: dict[str, str]


class Process(Protocol):
    async def write(self, data: bytes) -> None: ...

    async def follow(self) -> None:
        """Return or raise once its listeners will hear no more."""

    async def kill(self) -> None: ...


class Machine(Protocol):
    """One of a vendor's, made or yet to be. Any method may raise whatever the vendor's SDK does."""

    async def try_key(self) -> None:
        """Make a request that costs nothing."""

    async def create(self, order: Order) -> None:
        """With no network, no public port, and a lease of `LEASE_SECONDS`."""

    async def is_offline(self) -> bool:
        """By the vendor's own account of the machine."""

    async def size(self) -> Size: ...

    async def renew(self) -> None: ...

    async def start(self, command: str, stdout: Listener, stderr: Listener) -> Process:
        """As root, by `SHELL`, with an open stdin and no deadline."""

    async def close(self) -> None:
        """Delete whatever `create` made, also where it failed."""


def order_for(spec: SandboxSpec, sandbox: str) -> Order:
    """A limit is rounded down to a size that machines come in."""
    grants, asked = spec.grants, spec.grants.resources
    if grants.mounts:
        raise SandboxError(
            f"The {sandbox} sandbox cannot mount {grants.mounts[0].source}: it is on another computer.\n"
            "Put those files in the image, or fetch them in `setup`."
        )
    if grants.oci_runtime:
        raise SandboxError(f"The {sandbox} sandbox is a virtual machine, not a container.\nRemove `oci_runtime`.")
    if asked.processes is not None:
        raise SandboxError(f"The {sandbox} sandbox cannot enforce the `processes` limit.\nRemove it.")
    size = Size(
        None if asked.memory is None else (asked.memory >> 20) // _MEMORY_STEP_MIB * _MEMORY_STEP_MIB,
        None if asked.cpus is None else int(asked.cpus),
    )
    if size.memory_mib == 0:
        raise SandboxError(f"The {sandbox} sandbox cannot enforce so low a `memory` limit.\nSet 128MiB or more.")
    if size.cpus == 0:
        raise SandboxError(f"The {sandbox} sandbox cannot enforce a share of one CPU.\nSet `cpus` to 1 or more.")
    labels = {"tackroom": "sandbox"} | ({"tackroom-session": spec.session} if spec.session else {})
    return Order(grants.image, size, labels)
