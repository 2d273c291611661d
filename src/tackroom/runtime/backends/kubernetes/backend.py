"""The Kubernetes backend. Its client library is in an extra, and is imported only when a pod is wanted."""

import importlib
import uuid
from collections.abc import Sequence
from typing import TYPE_CHECKING

from tackroom.core.backend import Connection, Finding, SandboxSpec, held_epochs
from tackroom.runtime.backends.container.backend import BackendError, ContainerBackend, require_extra
from tackroom.runtime.backends.kubernetes.settings import DEFAULTS, pod_settings
from tackroom.runtime.blocking import off_loop
from tackroom.runtime.sandbox.default_limits import DISK_FINDING
from tackroom.runtime.sandbox.limits import amount

if TYPE_CHECKING:
    from tackroom.runtime.backends.kubernetes.cluster import Cluster

RIGHTS = {
    ("", "pods"): ("create", "get", "list", "delete"),
    ("", "pods/exec"): ("create", "get"),
    ("networking.k8s.io", "networkpolicies"): ("create", "list", "delete"),
}


class Kubernetes(ContainerBackend):
    """The `SandboxBackend` that runs commands in a pod.

    One is made each time a driver takes up a session, so an earlier driver's pods for that session are left over.
    """

    name = "kubernetes"

    def __init__(self) -> None:
        self._driver = uuid.uuid4().hex
        self._epochs = dict(held_epochs.get())
        self._taken_over: set[str | None] = set()

    async def start(self, spec: SandboxSpec, arguments: Sequence[str]) -> Connection:
        # On a store of one machine there are no epochs, and a session's lock cannot be lost.
        epoch = self._epochs.get(spec.session or "", 0)
        settings = pod_settings(spec, self._driver, epoch)
        cluster = await _connect()
        from tackroom.runtime.backends.kubernetes.lifecycle import take_over
        from tackroom.runtime.backends.kubernetes.pod import Pod

        try:
            if spec.session not in self._taken_over:
                await take_over(cluster, spec.session, self._driver, epoch)
                self._taken_over.add(spec.session)
        except BaseException:
            await cluster.close()
            raise
        return await Pod.start(cluster, spec, settings, arguments)

    async def diagnose(self) -> tuple[Finding, ...]:
        try:
            cluster = await _connect()
            try:
                return await _findings(cluster)
            finally:
                await cluster.close()
        except BackendError as error:
            return (error.as_finding("cluster"),)


async def _connect() -> "Cluster":
    require_extra("kubernetes", "fleet", "kubernetes_asyncio")
    # This takes a second or more, in which a worker's other sessions must go on.
    await off_loop(lambda: importlib.import_module("tackroom.runtime.backends.kubernetes.cluster"))
    from tackroom.runtime.backends.kubernetes.cluster import Cluster

    return await Cluster.connect()


async def _findings(cluster: "Cluster") -> tuple[Finding, ...]:
    """What `doctor` can learn of a cluster without making a pod."""
    missing = [
        f"{verb} {resource}"
        for (group, resource), verbs in RIGHTS.items()
        for verb in verbs
        if not await cluster.allows(verb, group, resource)
    ]
    rights = Finding("cluster rights", True, "All are there. The network and the limits are checked in each pod.")
    if missing:
        fix = "Bind the Role in docs/guides/kubernetes.md."
        rights = Finding("cluster rights", False, f"Missing: {', '.join(missing)}.", fix)
    return (
        Finding("cluster", True, f"{cluster.address}, namespace {cluster.namespace}"),
        rights,
        Finding("memory limit", True, f"Asked of the cluster: {amount('memory', DEFAULTS.memory or 0)} (default)."),
        Finding("processes limit", True, "No default is in force: only the kubelet's `podPidsLimit` bounds a pod."),
        DISK_FINDING,
    )
