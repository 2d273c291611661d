"""Proof that a pod's network is shut, before anything of the agent's runs in it.

Kubernetes accepts a NetworkPolicy whether or not anything enforces it. And that a pod fails to reach a listener shows
nothing alone, since the address may be one that no pod could reach. So the pod must first reach the listener, through
a policy that opens that one port, and must then fail to once that policy is deleted.
"""

import asyncio
import contextlib
import os
import secrets
import socket
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from urllib.parse import urlsplit

from tackroom.core.errors import SandboxError
from tackroom.core.frozen import frozen
from tackroom.runtime.kubernetes.cluster import POLICIES, Cluster, Refused
from tackroom.runtime.kubernetes.policies import DENY_ALL, require_closed
from tackroom.runtime.kubernetes.settings import Object

ADDRESS = "TACKROOM_KUBERNETES_CHECK_ADDRESS"
# How long a network plugin may take to act on a change of policy.
SETTLING_SECONDS = 30.0

_CONNECT_SECONDS = 0.3
# One lost packet must not pass for a policy.
_FAILURES = 3

# What the pod heard at a host and port within some seconds, or None if it made no connection.
Reach = Callable[[str, int, float], Awaitable[object]]


@frozen
class Listener:
    host: str
    port: int
    word: str


@contextlib.asynccontextmanager
async def listening(cluster: Cluster) -> AsyncIterator[Listener]:
    """It says a word of its own, so that whatever else may answer at that address is not taken for it."""
    word = secrets.token_hex(16)

    def greet(_: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        writer.write(word.encode())
        writer.close()

    try:
        server = await asyncio.start_server(greet, os.environ.get(ADDRESS) or await _facing(cluster.address), 0)
    except OSError as error:
        raise SandboxError(
            f"The listener that checks a pod's network cannot start. ({error})\n"
            f"Set {ADDRESS} to an address of this machine that pods can reach."
        ) from None
    with contextlib.closing(server):
        host, port = server.sockets[0].getsockname()[:2]
        yield Listener(host, port, word)


async def _facing(cluster: str) -> str:
    """This machine's address on the way to the cluster. To connect a datagram socket sends nothing."""
    url = urlsplit(cluster)
    places = await asyncio.get_running_loop().getaddrinfo(url.hostname, url.port or 443, type=socket.SOCK_DGRAM)
    family, kind, _, _, place = places[0]
    with socket.socket(family, kind) as route:
        route.connect(place)
        return str(route.getsockname()[0])


async def deny_all(cluster: Cluster) -> None:
    try:
        await cluster.create(POLICIES, DENY_ALL)
    except Refused as refusal:
        if refusal.status != 409:
            raise


async def prove_shut(cluster: Cluster, pod: Object, listener: Listener, reach: Reach) -> None:
    """The pod's opening must be there, and this deletes it."""
    place = f"{listener.host} port {listener.port}"
    deadline = time.monotonic() + SETTLING_SECONDS
    # The same patience in both halves, so that a slow network fails the first and cannot pass the second.
    while await reach(listener.host, listener.port, _CONNECT_SECONDS) != listener.word:
        if time.monotonic() > deadline:
            raise SandboxError(
                f"The pod's network cannot be checked: it did not reach tackroom at {place} even when allowed to.\n"
                f"Run tackroom in the cluster and let sandbox pods connect to it, or set {ADDRESS} to an address of "
                "this machine that they can reach."
            )
        await asyncio.sleep(0.1)
    await cluster.delete(POLICIES, pod["metadata"]["name"])
    require_closed(await cluster.find(POLICIES), pod["metadata"].get("labels", {}))
    deadline, failures = time.monotonic() + SETTLING_SECONDS, 0
    while failures < _FAILURES:
        failures = failures + 1 if await reach(listener.host, listener.port, _CONNECT_SECONDS) is None else 0
        if not failures and time.monotonic() > deadline:
            raise SandboxError(
                f"The pod can reach tackroom at {place}, though a NetworkPolicy denies it all traffic.\n"
                "Use a cluster whose network plugin enforces NetworkPolicy, such as Calico or Cilium."
            )
        await asyncio.sleep(0.1)
