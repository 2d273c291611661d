"""One pod, from its making to its removal."""

import asyncio
import contextlib
import json
from collections.abc import Sequence

from tackroom.core.backend import SandboxSpec
from tackroom.core.errors import SandboxError
from tackroom.core.grants import Enforcement
from tackroom.runtime.backends.container.channel import Channel
from tackroom.runtime.backends.container.connection import ANSWER_SECONDS, ContainerConnection, guarded
from tackroom.runtime.backends.container.file_sync import source
from tackroom.runtime.backends.container.image import PYTHON_FLAGS, python_fault
from tackroom.runtime.backends.container.inside.pod_init import SIZE
from tackroom.runtime.backends.container.limits import confirmed
from tackroom.runtime.backends.kubernetes import lifecycle
from tackroom.runtime.backends.kubernetes.cluster import PODS, POLICIES, Cluster, ClusterRefused
from tackroom.runtime.backends.kubernetes.isolation import deny_all, listening, opening, prove_shut
from tackroom.runtime.backends.kubernetes.lifecycle import remove
from tackroom.runtime.backends.kubernetes.settings import DEFAULTS, Object, command_environment, require_unchanged
from tackroom.runtime.sandbox import default_limits, seccomp

_MAX_REPLY = 1 << 20
_LIMIT_FIX = "Use nodes whose kubelet enforces it. For `cpus`, it needs `cpuCFSQuota: true`."
_NETWORK = Enforcement("network", "none", "NetworkPolicy, checked from inside")


class Pod(ContainerConnection):
    def __init__(self, cluster: Cluster, spec: SandboxSpec, name: str) -> None:
        super().__init__(spec)
        self._cluster = cluster
        self._name = name
        self._making: asyncio.Task[Object] | None = None

    @classmethod
    async def start(cls, cluster: Cluster, spec: SandboxSpec, settings: Object, arguments: Sequence[str]) -> "Pod":
        """The pod closes `cluster` when it ends."""
        pod = cls(cluster, spec, settings["metadata"]["name"])
        try:
            try:
                await pod._become_the_supervisor(await pod._make(settings), arguments)
            except (EOFError, OSError, ValueError) as error:
                raise SandboxError(await pod._last_status() or pod.failure(str(error))) from None
        except BaseException:
            await pod.close()
            raise
        return pod

    async def _make(self, settings: Object) -> Object:
        """Gives what the pod's init process says of its surroundings, once the network is known to be shut."""
        cluster = self._cluster
        await deny_all(cluster)
        async with listening(cluster) as listener:
            # The cluster goes on making it whether or not we wait, and to delete it any sooner would miss it.
            self._making = asyncio.create_task(cluster.create(PODS, settings))
            made = await asyncio.shield(self._making)
            require_unchanged(settings, made)
            await cluster.create(POLICIES, opening(made, listener.port))
            made = await lifecycle.running(cluster, self._name)
            self._stdio = await self._python(("-c", source("pod_init"), "relay"))
            surroundings = await self._hear()
            await prove_shut(cluster, made, listener, self._reach)
        return surroundings

    async def _become_the_supervisor(self, surroundings: Object, arguments: Sequence[str]) -> None:
        variables = surroundings.get("variables")
        if not isinstance(variables, dict) or not all(isinstance(text, str) for text in variables.values()):
            raise ValueError("its reply is malformed")
        self.environment = command_environment(self._spec, variables)
        program = seccomp.program(str(surroundings.get("machine"))) or b""
        await self._tell({"become": [*PYTHON_FLAGS, *guarded(program, arguments)]})
        file_sync = await self._meet_the_guard(program)
        grants = self._spec.grants
        held = default_limits.filled(grants.resources, DEFAULTS)
        vouched = {"memory": held.memory or 0, "cpus": held.cpus or 0}
        seen = await file_sync.facts()
        self.enforced = (*confirmed(grants, "Kubernetes", seen, vouched, _LIMIT_FIX, DEFAULTS), _NETWORK)
        await file_sync.push()

    async def _tell(self, request: Object) -> None:
        text = json.dumps(request).encode()
        await self.send(SIZE.pack(len(text)) + text)

    async def _hear(self) -> Object:
        (size,) = SIZE.unpack(await self._pipe.receive(SIZE.size, patience=ANSWER_SECONDS))
        reply = size <= _MAX_REPLY and json.loads(await self._pipe.receive(size, patience=ANSWER_SECONDS))
        if not isinstance(reply, dict):
            raise ValueError("its reply is malformed")
        return reply

    async def _reach(self, host: str, port: int, seconds: float) -> object:
        await self._tell({"reach": [host, port, seconds]})
        return (await self._hear()).get("heard", "")

    async def _python(self, arguments: Sequence[str]) -> Channel:
        if self._closing:
            raise BrokenPipeError("it has ended")
        try:
            return await self._cluster.run(self._name, ("python3", *PYTHON_FLAGS, *arguments))
        except SandboxError as error:
            if isinstance(error, ClusterRefused) and error.status in (401, 403):
                raise
            raise ConnectionError(str(error).partition("\n")[0]) from None

    async def _last_status(self) -> str | None:
        with contextlib.suppress(SandboxError):
            return lifecycle.fault(await self._cluster.pod(self._name))
        return None

    async def _remove(self) -> None:
        try:
            for part in self._open_parts:
                await part.close()
            if self._making:
                # Even a request that failed may have made it.
                await asyncio.gather(self._making, return_exceptions=True)
                # Its processes end with the pipe, and a later start removes what is left.
                with contextlib.suppress(SandboxError):
                    await remove(self._cluster, self._name)
        finally:
            await self._cluster.close()

    def failure(self, cause: str = "") -> str:
        words = self._last_words(cause)
        return python_fault(self._spec.grants.image or "", words) or (
            f"The sandbox cannot start in its pod. ({words})\nRun `tackroom doctor`."
        )
