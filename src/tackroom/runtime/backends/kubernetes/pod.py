"""One pod, from its creation to its removal."""

import asyncio
import contextlib
import json
from collections.abc import Sequence

from tackroom.core.backend import SandboxSpec
from tackroom.core.errors import Hint, SandboxError
from tackroom.core.grants import Enforcement
from tackroom.runtime.backends.container.backend import PYTHON_FLAGS, BackendError, python_error
from tackroom.runtime.backends.container.channel import Channel
from tackroom.runtime.backends.container.connection import ANSWER_SECONDS, ContainerConnection, guarded
from tackroom.runtime.backends.container.file_sync import source
from tackroom.runtime.backends.container.inside.pod_init import SIZE
from tackroom.runtime.backends.container.limits import verify_enforcement
from tackroom.runtime.backends.kubernetes import lifecycle
from tackroom.runtime.backends.kubernetes.cluster import PODS, POLICIES, Cluster, ClusterRefused
from tackroom.runtime.backends.kubernetes.isolation import deny_all, probe_listener, probe_policy, verify_isolation
from tackroom.runtime.backends.kubernetes.lifecycle import remove
from tackroom.runtime.backends.kubernetes.settings import DEFAULTS, Object, command_environment, require_unchanged
from tackroom.runtime.sandbox import default_limits, seccomp

_MAX_REPLY = 1 << 20
_LIMIT_FIX = "Use nodes whose kubelet enforces it. For `cpus`, it needs `cpuCFSQuota: true`."
_NETWORK = Enforcement("network", "none", "NetworkPolicy, checked from inside")


class Pod(ContainerConnection):
    """The `Connection` to a supervisor in a pod."""

    def __init__(self, cluster: Cluster, spec: SandboxSpec, name: str) -> None:
        super().__init__(spec)
        self._cluster = cluster
        self._name = name
        self._creating: asyncio.Task[Object] | None = None

    @classmethod
    async def start(cls, cluster: Cluster, spec: SandboxSpec, settings: Object, arguments: Sequence[str]) -> "Pod":
        """Create the pod, and start the supervisor in it. The pod closes `cluster` when it ends."""
        pod = cls(cluster, spec, settings["metadata"]["name"])
        try:
            try:
                await pod._start_the_supervisor(await pod._create(settings), arguments)
            except (EOFError, OSError, ValueError) as error:
                status_error = await pod._status_error()
                raise status_error or pod._start_error(str(error)) from None
        except BaseException:
            await pod.close()
            raise
        return pod

    async def _create(self, settings: Object) -> Object:
        """Create the pod, and verify that its network is shut. Returns its init process's report of the machine."""
        cluster = self._cluster
        await deny_all(cluster)
        async with probe_listener(cluster) as listener:
            # The cluster goes on making it whether or not we wait, and to delete it any sooner would miss it.
            self._creating = asyncio.create_task(cluster.create(PODS, settings))
            created = await asyncio.shield(self._creating)
            require_unchanged(settings, created)
            await cluster.create(POLICIES, probe_policy(created, listener.port))
            created = await lifecycle.wait_until_running(cluster, self._name)
            self._stdio = await self._python(("-c", source("pod_init"), "relay"))
            facts = await self._receive_from_init()
            await verify_isolation(cluster, created, listener, self._reach)
        return facts

    async def _start_the_supervisor(self, facts: Object, arguments: Sequence[str]) -> None:
        variables = facts.get("variables")
        if not isinstance(variables, dict) or not all(isinstance(text, str) for text in variables.values()):
            raise ValueError("its reply is malformed")
        self.environment = command_environment(self._spec, variables)
        program = seccomp.program(str(facts.get("machine"))) or b""
        await self._send_to_init({"become": [*PYTHON_FLAGS, *guarded(program, arguments)]})
        file_sync = await self._wait_for_guard(program)
        grants = self._spec.grants
        effective = default_limits.filled(grants.resources, DEFAULTS)
        reported = {"memory": effective.memory or 0, "cpus": effective.cpus or 0}
        observed = await file_sync.facts()
        limits = verify_enforcement(
            grants, "Kubernetes", observed=observed, reported=reported, fix=_LIMIT_FIX, defaults=DEFAULTS
        )
        self.enforced = (*limits, _NETWORK)
        await file_sync.push()

    async def _send_to_init(self, request: Object) -> None:
        text = json.dumps(request).encode()
        await self.send(SIZE.pack(len(text)) + text)

    async def _receive_from_init(self) -> Object:
        (size,) = SIZE.unpack(await self._pipe.receive(SIZE.size, idle_timeout=ANSWER_SECONDS))
        if size > _MAX_REPLY:
            raise ValueError("its reply is malformed")
        reply = json.loads(await self._pipe.receive(size, idle_timeout=ANSWER_SECONDS))
        if not isinstance(reply, dict):
            raise ValueError("its reply is malformed")
        return reply

    async def _reach(self, host: str, port: int, seconds: float) -> object:
        await self._send_to_init({"reach": [host, port, seconds]})
        return (await self._receive_from_init()).get("received", "")

    async def _python(self, arguments: Sequence[str]) -> Channel:
        if self._closing:
            raise BrokenPipeError("it has ended")
        try:
            return await self._cluster.run(self._name, ("python3", *PYTHON_FLAGS, *arguments))
        except BackendError as error:
            if isinstance(error, ClusterRefused) and error.status in (401, 403):
                raise
            raise ConnectionError(error.cause) from None

    async def _status_error(self) -> BackendError | None:
        with contextlib.suppress(SandboxError):
            return lifecycle.start_error(await self._cluster.pod(self._name))
        return None

    async def _remove(self) -> None:
        try:
            for part in self._open_parts:
                await part.close()
            if self._creating:
                # Even a request that failed may have made it.
                await asyncio.gather(self._creating, return_exceptions=True)
                # Its processes end with the pipe, and a later start removes what is left.
                with contextlib.suppress(SandboxError):
                    await remove(self._cluster, self._name)
        finally:
            await self._cluster.close()

    def _start_error(self, cause: str = "") -> SandboxError:
        output = self._last_output(cause)
        if error := python_error(self._spec.grants.image or "", output):
            return error
        return SandboxError(
            f"The sandbox cannot start in its pod. ({output})", Hint("Check the cluster with", "doctor")
        )
