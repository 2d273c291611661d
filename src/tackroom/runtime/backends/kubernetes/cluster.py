"""The Kubernetes API client: credentials, requests in one namespace, and a pod's stdio. Objects are plain JSON."""

import asyncio
import contextlib
import json
import os
import re
from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar

import aiohttp
from kubernetes_asyncio.client import ApiClient, Configuration
from kubernetes_asyncio.config.incluster_config import SERVICE_TOKEN_FILENAME, load_incluster_config
from kubernetes_asyncio.config.kube_config import load_kube_config

from tackroom.core.errors import Hint
from tackroom.runtime.backends.container.backend import BackendError
from tackroom.runtime.backends.container.channel import Channel
from tackroom.runtime.backends.kubernetes.settings import CONTAINER, Object

PROTOCOL = "v4.channel.k8s.io"
# A load balancer cuts a connection that is idle for as little as a minute, and a command may be silent for longer.
KEEP_ALIVE_SECONDS = 20.0

_STDIN = b"\0"
# The far end holds each message whole.
_PIECE = 1 << 18

NAMESPACE = "TACKROOM_KUBERNETES_NAMESPACE"
T = TypeVar("T")
PODS = "pods"
POLICIES = "networkpolicies"
_GROUPS = {PODS: "/api/v1", POLICIES: "/apis/networking.k8s.io/v1"}
_ANSWER_SECONDS = 30
_ATTEMPTS = 4
_AUTHENTICATION = ["BearerToken"]


class PodChannel(Channel):
    """The stdio of a process in a pod, over the WebSocket of an `exec`."""

    def __init__(self, socket: aiohttp.ClientWebSocketResponse) -> None:
        super().__init__()
        self._socket = socket
        self._sending = asyncio.Lock()
        self._unsent = bytearray()
        self._keeping_alive = asyncio.create_task(self._keep_alive())

    async def _keep_alive(self) -> None:
        with contextlib.suppress(OSError, RuntimeError, aiohttp.ClientError):
            while True:
                await asyncio.sleep(KEEP_ALIVE_SECONDS)
                async with self._sending:
                    await self._socket.send_bytes(_STDIN)

    async def send(self, data: bytes) -> None:
        # What a cancelled sender leaves goes out before the next one's, so that no frame is cut short.
        self._unsent += data
        try:
            async with self._sending:
                while piece := self._unsent[:_PIECE]:
                    del self._unsent[:_PIECE]
                    await self._socket.send_bytes(_STDIN + piece)
        except (RuntimeError, aiohttp.ClientError):
            raise BrokenPipeError from None

    async def _next(self) -> tuple[int, bytes] | None:
        while (message := await self._socket.receive()).type is aiohttp.WSMsgType.BINARY:
            if message.data:
                return message.data[0], message.data[1:]
        return None

    async def close(self) -> None:
        self._keeping_alive.cancel()
        with contextlib.suppress(OSError, aiohttp.ClientError):
            async with asyncio.timeout(2):
                await self._socket.close()


async def load_credentials(configuration: Configuration) -> str:
    """Fill in `configuration` from the pod's service account or a kubeconfig, and return the namespace."""
    files = os.environ.get("KUBECONFIG")
    in_cluster = not files and "KUBERNETES_SERVICE_HOST" in os.environ
    files = files or "~/.kube/config"
    if not in_cluster and not any(os.path.exists(os.path.expanduser(file)) for file in files.split(os.pathsep)):
        raise BackendError(
            f"There is no Kubernetes cluster to use: {files} does not exist.",
            "Name a kubeconfig file in KUBECONFIG, or run tackroom in a pod with a service account.",
        )
    try:
        own = _from_the_pod(configuration) if in_cluster else await _from_files(configuration, files)
    except Exception as error:
        # The client raises whatever a malformed file leads to. A YAML error's later lines quote it, token and all.
        cause = f"{type(error).__name__}: {str(error).partition(chr(10))[0][:300]}"
        if in_cluster:
            raise BackendError(
                f"This pod's service account cannot be used. ({cause})",
                "Give the pod `automountServiceAccountToken: true`, or set KUBECONFIG.",
            ) from None
        raise BackendError(
            f"The kubeconfig {files} cannot be used. ({cause})", "Try it with `kubectl version`."
        ) from None
    namespace = os.environ.get(NAMESPACE) or own
    # It becomes part of a URL.
    if not re.fullmatch(r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?", namespace):
        raise BackendError(f"'{namespace}' is not the name of a namespace.", f"Set {NAMESPACE} to one.")
    return namespace


def _from_the_pod(configuration: Configuration) -> str:
    load_incluster_config(configuration)
    return Path(SERVICE_TOKEN_FILENAME).with_name("namespace").read_text().strip()


async def _from_files(configuration: Configuration, files: str) -> str:
    loader = await load_kube_config(files, client_configuration=configuration, persist_config=False)
    return str((loader.current_context or {})["context"].get("namespace") or "default")


class ClusterRefused(BackendError):
    """The cluster answered a request with an error status."""

    def __init__(self, status: int, cause: str, fix: str, *hints: Hint) -> None:
        super().__init__(cause, fix, *hints)
        self.status = status


class Cluster:
    """A client for the requests that tackroom makes of a cluster."""

    def __init__(self, configuration: Configuration, namespace: str) -> None:
        self._configuration = configuration
        self._client = ApiClient(configuration)
        self.address = str(configuration.host)
        self.namespace = namespace

    @classmethod
    async def connect(cls) -> "Cluster":
        configuration = Configuration()
        namespace = await load_credentials(configuration)
        try:
            return cls(configuration, namespace)
        except OSError as error:
            raise BackendError(
                f"The certificates for the cluster cannot be read. ({error})", "Try them with `kubectl version`."
            ) from None

    async def close(self) -> None:
        await self._client.close()

    async def create(self, kind: str, settings: Object) -> Object:
        return await self._request("POST", self._path(kind), f"create {kind}", body=settings)

    async def pod(self, name: str) -> Object | None:
        return await _unless_gone(self._request("GET", f"{self._path(PODS)}/{name}", f"get {PODS}"))

    async def find(self, kind: str, **selectors: str) -> list[Object]:
        return (await self._request("GET", self._path(kind), f"list {kind}", query=selectors))["items"] or []

    async def delete(self, kind: str, name: str) -> None:
        await _unless_gone(self._request("DELETE", f"{self._path(kind)}/{name}", f"delete {kind}"))

    async def allows(self, verb: str, group: str, resource: str) -> bool:
        resource, _, part = resource.partition("/")
        asked = {"namespace": self.namespace, "verb": verb, "group": group, "resource": resource, "subresource": part}
        path = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"
        body = {"spec": {"resourceAttributes": asked}}
        return bool((await self._request("POST", path, "review its own rights", body=body))["status"]["allowed"])

    async def run(self, pod: str, command: Sequence[str]) -> PodChannel:
        """Start a command in a pod, and return its stdio.

        The client's own way to do this leaves out a kubeconfig's `proxy-url` and `tls-server-name`.
        """
        query = [("container", CONTAINER), *((stream, "true") for stream in ("stdin", "stdout", "stderr"))]

        async def connect() -> PodChannel:
            headers: dict[str, str] = {}
            await self._client.update_params_for_auth(headers, [], _AUTHENTICATION)
            try:
                socket = await self._client.rest_client.pool_manager.ws_connect(
                    f"{self.address}{self._path(PODS)}/{pod}/exec",
                    params=[*query, *(("command", word) for word in command)],
                    headers=headers,
                    protocols=[PROTOCOL],
                    proxy=self._configuration.proxy,
                    server_hostname=self._configuration.tls_server_name,
                )
            except aiohttp.WSServerHandshakeError as error:
                raise self._refusal(error.status, "get or create pods/exec", f"HTTP {error.status}") from None
            return PodChannel(socket)

        return await self._run_with_retry(connect)

    def _path(self, kind: str) -> str:
        return f"{_GROUPS[kind]}/namespaces/{self.namespace}/{kind}"

    async def _request(
        self, method: str, path: str, action: str, *, body: Object | None = None, query: dict[str, str] | None = None
    ) -> Object:
        async def send() -> Object:
            response = await self._client.call_api(
                path, method, query_params=query, body=body, auth_settings=_AUTHENTICATION, _preload_content=False
            )
            answer = _object(await response.read())
            if response.status >= 300 or not answer:
                raise self._refusal(response.status, action, answer.get("message") or f"HTTP {response.status}")
            return answer

        return await self._run_with_retry(send)

    async def _run_with_retry(self, request: Callable[[], Awaitable[T]]) -> T:
        """Make a request, and repeat it only if it was turned away, so that nothing is done twice."""
        attempt = 1
        while True:
            try:
                async with asyncio.timeout(_ANSWER_SECONDS):
                    return await request()
            except ClusterRefused as refusal:
                if refusal.status == 401 and attempt == 1:
                    # A pod may live longer than the token with which it was made.
                    await load_credentials(self._configuration)
                elif refusal.status == 429 and attempt < _ATTEMPTS:
                    await asyncio.sleep(attempt)
                else:
                    raise
            except (aiohttp.ClientError, OSError) as error:
                raise BackendError(
                    f"The cluster at {self.address} cannot be reached. ({str(error)[:500] or 'it gave no answer'})",
                    "Check that it is running, and that KUBECONFIG names the right one.",
                ) from None
            attempt += 1

    def _refusal(self, status: int, action: str, message: str) -> ClusterRefused:
        hints = []
        if status == 401:
            fix = "It does not accept these credentials. Renew them, and try them with `kubectl version`."
        elif status == 403 and (" cannot " in message or message == "HTTP 403"):
            fix = "Bind the Role in docs/guides/kubernetes.md to tackroom's account in that namespace."
        elif status == 404 and message.startswith("namespaces"):
            fix = f"Make that namespace, or name another in {NAMESPACE}."
        elif "RuntimeClass" in message:
            fix = "Set `oci_runtime` to one that `kubectl get runtimeclass` lists."
        else:
            fix = "Put right what it names."
            hints.append(Hint("Or check the cluster with", "doctor"))
        refused = f"The cluster at {self.address} would not let tackroom {action} in the namespace {self.namespace}."
        return ClusterRefused(status, f"{refused} ({message[:1000]})", fix, *hints)


def _object(text: bytes) -> Object:
    try:
        value: Any = json.loads(text)
    except ValueError:
        return {}
    return value if isinstance(value, dict) else {}


async def _unless_gone(request: Awaitable[Object]) -> Object | None:
    try:
        return await request
    except ClusterRefused as refusal:
        if refusal.status == 404:
            return None
        raise
