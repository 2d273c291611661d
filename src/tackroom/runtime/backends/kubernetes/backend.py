"""The backend itself. Its client library is in an extra, and is imported only when a pod is wanted."""

import importlib
import uuid
from collections.abc import Sequence
from typing import TYPE_CHECKING

from tackroom.core.backend import Connection, Finding, SandboxSpec
from tackroom.core.errors import SandboxError
from tackroom.core.util.extras import require
from tackroom.runtime.backends.container.backend import ContainerBackend, finding_of
from tackroom.runtime.backends.kubernetes.settings import pod_settings
from tackroom.runtime.blocking import off_loop

if TYPE_CHECKING:
    from tackroom.runtime.backends.kubernetes.cluster import Cluster


class Kubernetes(ContainerBackend):
    """One is made each time a driver takes up a session, so any other's pods for that session are left over."""

    name = "kubernetes"

    def __init__(self) -> None:
        self._driver = uuid.uuid4().hex
        self._taken_over: set[str | None] = set()

    async def start(self, spec: SandboxSpec, arguments: Sequence[str]) -> Connection:
        settings = pod_settings(spec, self._driver)
        cluster = await _connect()
        from tackroom.runtime.backends.kubernetes.lifecycle import take_over
        from tackroom.runtime.backends.kubernetes.pod import Pod

        try:
            # Only once: a driver that has been replaced must never remove its successor's pod.
            if spec.session not in self._taken_over:
                await take_over(cluster, spec.session, self._driver)
                self._taken_over.add(spec.session)
        except BaseException:
            await cluster.close()
            raise
        return await Pod.start(cluster, spec, settings, arguments)

    async def diagnose(self) -> tuple[Finding, ...]:
        try:
            cluster = await _connect()
            from tackroom.runtime.backends.kubernetes.diagnosis import findings

            try:
                return await findings(cluster)
            finally:
                await cluster.close()
        except SandboxError as error:
            return (finding_of("cluster", error),)


async def _connect() -> "Cluster":
    require("The kubernetes sandbox", "fleet", "kubernetes_asyncio", error=SandboxError)
    # This takes a second or more, in which a worker's other sessions must go on.
    await off_loop(lambda: importlib.import_module("tackroom.runtime.backends.kubernetes.cluster"))
    from tackroom.runtime.backends.kubernetes.cluster import Cluster

    return await Cluster.connect()
