"""Network isolation of a pod: its NetworkPolicies, and proof that they hold before anything of the agent's runs.

Kubernetes accepts a NetworkPolicy whether or not anything enforces it. And that a pod fails to reach a listener shows
nothing alone, since the address may be one that no pod could reach. So the pod must first reach the listener, through a
policy that opens that one port, and must then fail to once that policy is deleted.

Policies only ever add up, so any that allows something undoes one that denies all.
"""

import asyncio
import contextlib
import os
import secrets
import socket
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from urllib.parse import urlsplit

from tackroom.core.frozen import frozen
from tackroom.runtime.backends.container.backend import BackendError
from tackroom.runtime.backends.kubernetes.cluster import POLICIES, Cluster, ClusterRefused
from tackroom.runtime.backends.kubernetes.settings import SANDBOX, Object

# One for the namespace, and never deleted: a pod's own would go with its record, which its processes may outlive.
DENY_ALL: Object = {
    "apiVersion": "networking.k8s.io/v1",
    "kind": "NetworkPolicy",
    "metadata": {"name": "tackroom-deny-all"},
    "spec": {
        "podSelector": {"matchExpressions": [{"key": SANDBOX, "operator": "Exists"}]},
        "policyTypes": ["Ingress", "Egress"],
    },
}

ADDRESS = "TACKROOM_KUBERNETES_CHECK_ADDRESS"
# How long a network plugin may take to act on a change of policy.
SETTLING_SECONDS = 30.0
_CONNECT_SECONDS = 0.3
# One lost packet must not pass for a policy.
_FAILURES = 3


def probe_policy(pod: Object, port: int) -> Object:
    """A policy that lets one pod reach one port.

    It names no address, since network plugins differ on what those may match.
    """
    name = pod["metadata"]["name"]
    owner = {"apiVersion": "v1", "kind": "Pod", "name": name, "uid": pod["metadata"]["uid"]}
    return DENY_ALL | {
        "metadata": {"name": name, "ownerReferences": [owner]},
        "spec": {
            "podSelector": {"matchLabels": {SANDBOX: name}},
            "policyTypes": ["Egress"],
            "egress": [{"ports": [{"protocol": "TCP", "port": port}]}],
        },
    }


def require_closed(policies: Sequence[Object], labels: Mapping[str, str]) -> None:
    """Raise `SandboxError` unless these policies deny a pod with these labels everything, in both directions."""
    applying = {
        p["metadata"]["name"]: p["spec"] for p in policies if _selects(p["spec"].get("podSelector", {}), labels)
    }
    for name, spec in applying.items():
        if any(spec.get(direction.lower()) for direction in spec["policyTypes"]):
            raise BackendError(
                f"The NetworkPolicy '{name}' allows traffic to or from the sandbox's pod.",
                f"Have it leave out pods with the label {SANDBOX}, or give sandboxes a namespace of their own.",
            )
    if {direction for spec in applying.values() for direction in spec["policyTypes"]} != {"Ingress", "Egress"}:
        raise BackendError(
            f"The NetworkPolicy '{DENY_ALL['metadata']['name']}' no longer denies the sandbox's pod all traffic.",
            "Delete it, and tackroom will make it again.",
        )


def _selects(selector: Object, labels: Mapping[str, str]) -> bool:
    def holds(term: Object) -> bool:
        among = labels.get(term["key"]) in term.get("values", ())
        present = term["key"] in labels
        return {"In": among, "NotIn": not among, "Exists": present, "DoesNotExist": not present}[term["operator"]]

    named = all(labels.get(key) == value for key, value in selector.get("matchLabels", {}).items())
    return named and all(map(holds, selector.get("matchExpressions", ())))


# What the pod received from a host and port within some seconds, or None if it made no connection.
Reach = Callable[[str, int, float], Awaitable[object]]


@frozen
class ProbeListener:
    """A listener that a pod tries to reach, to test its network policies."""

    host: str
    port: int
    # What it sends, so that whatever else may answer at that address is not taken for it.
    token: str


@contextlib.asynccontextmanager
async def probe_listener(cluster: Cluster) -> AsyncIterator[ProbeListener]:
    """Run a `ProbeListener` on this machine for the length of the block."""
    token = secrets.token_hex(16)

    def greet(_: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        writer.write(token.encode())
        writer.close()

    try:
        server = await asyncio.start_server(greet, os.environ.get(ADDRESS) or await _local_address(cluster.address), 0)
    except OSError as error:
        raise BackendError(
            f"The listener that checks a pod's network cannot start. ({error})",
            f"Set {ADDRESS} to an address of this machine that pods can reach.",
        ) from None
    with contextlib.closing(server):
        host, port = server.sockets[0].getsockname()[:2]
        yield ProbeListener(host, port, token)


async def _local_address(cluster: str) -> str:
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
    except ClusterRefused as refusal:
        if refusal.status != 409:
            raise


async def verify_isolation(cluster: Cluster, pod: Object, listener: ProbeListener, reach: Reach) -> None:
    """Check that the pod reaches the listener under its `probe_policy`, delete that, and check that it cannot."""
    place = f"{listener.host} port {listener.port}"
    deadline = time.monotonic() + SETTLING_SECONDS
    # The same timeout in both halves, so that a slow network fails the first and cannot pass the second.
    while await reach(listener.host, listener.port, _CONNECT_SECONDS) != listener.token:
        if time.monotonic() > deadline:
            raise BackendError(
                f"The pod's network cannot be checked: it did not reach tackroom at {place} even when allowed to.",
                f"Run tackroom in the cluster and let sandbox pods connect to it, or set {ADDRESS} to an address of "
                "this machine that they can reach.",
            )
        await asyncio.sleep(0.1)
    await cluster.delete(POLICIES, pod["metadata"]["name"])
    require_closed(await cluster.find(POLICIES), pod["metadata"].get("labels", {}))
    deadline = time.monotonic() + SETTLING_SECONDS
    failures = 0
    while failures < _FAILURES:
        if await reach(listener.host, listener.port, _CONNECT_SECONDS) is None:
            failures += 1
        else:
            failures = 0
        if not failures and time.monotonic() > deadline:
            raise BackendError(
                f"The pod can reach tackroom at {place}, though a NetworkPolicy denies it all traffic.",
                "Use a cluster whose network plugin enforces NetworkPolicy, such as Calico or Cilium.",
            )
        await asyncio.sleep(0.1)
