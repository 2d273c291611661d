"""The requests that tackroom makes of a cluster, all in one namespace. Objects are plain JSON."""

import asyncio
import json
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, TypeVar

import aiohttp
from kubernetes_asyncio.client import ApiClient, Configuration

from tackroom.core.errors import SandboxError
from tackroom.runtime.kubernetes.channel import PROTOCOL, PodChannel
from tackroom.runtime.kubernetes.credentials import NAMESPACE, sign_in
from tackroom.runtime.kubernetes.settings import CONTAINER, Object

T = TypeVar("T")

PODS, POLICIES = "pods", "networkpolicies"

_GROUPS = {PODS: "/api/v1", POLICIES: "/apis/networking.k8s.io/v1"}
_ANSWER_SECONDS = 30
_ATTEMPTS = 4
_AUTHENTICATION = ["BearerToken"]


class Refused(SandboxError):
    """The cluster answered, and said no."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class Cluster:
    def __init__(self, configuration: Configuration, namespace: str) -> None:
        self._configuration = configuration
        self._client = ApiClient(configuration)
        self.address = str(configuration.host)
        self.namespace = namespace

    @classmethod
    async def connect(cls) -> "Cluster":
        configuration = Configuration()
        namespace = await sign_in(configuration)
        try:
            return cls(configuration, namespace)
        except OSError as error:
            raise SandboxError(
                f"The certificates for the cluster cannot be read. ({error})\nTry them with `kubectl version`."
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
        path, body = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews", {"spec": {"resourceAttributes": asked}}
        return bool((await self._request("POST", path, "review its own rights", body=body))["status"]["allowed"])

    async def run(self, pod: str, command: Sequence[str]) -> PodChannel:
        """The client's own way to do this leaves out a kubeconfig's `proxy-url` and `tls-server-name`."""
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

        return await self._patiently(connect)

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

        return await self._patiently(send)

    async def _patiently(self, request: Callable[[], Awaitable[T]]) -> T:
        """Only a request that was turned away is made again, so nothing is done twice."""
        attempt = 1
        while True:
            try:
                async with asyncio.timeout(_ANSWER_SECONDS):
                    return await request()
            except Refused as refusal:
                if refusal.status == 401 and attempt == 1:
                    # A pod may live longer than the token with which it was made.
                    await sign_in(self._configuration)
                elif refusal.status == 429 and attempt < _ATTEMPTS:
                    await asyncio.sleep(attempt)
                else:
                    raise
            except (aiohttp.ClientError, OSError) as error:
                raise SandboxError(
                    f"The cluster at {self.address} cannot be reached. ({str(error)[:500] or 'it gave no answer'})\n"
                    "Check that it is running, and that KUBECONFIG names the right one."
                ) from None
            attempt += 1

    def _refusal(self, status: int, action: str, said: str) -> Refused:
        fix = "Put right what it names, or run `tackroom doctor`."
        if status == 401:
            fix = "It does not accept these credentials. Renew them, and try them with `kubectl version`."
        elif status == 403 and (" cannot " in said or said == "HTTP 403"):
            fix = "Bind the Role in docs/guides/kubernetes.md to tackroom's account in that namespace."
        elif status == 404 and said.startswith("namespaces"):
            fix = f"Make that namespace, or name another in {NAMESPACE}."
        elif "RuntimeClass" in said:
            fix = "Set `oci_runtime` to one that `kubectl get runtimeclass` lists."
        refused = f"The cluster at {self.address} would not let tackroom {action} in the namespace {self.namespace}."
        return Refused(status, f"{refused} ({said[:1000]})\n{fix}")


def _object(text: bytes) -> Object:
    try:
        value: Any = json.loads(text)
    except ValueError:
        return {}
    return value if isinstance(value, dict) else {}


async def _unless_gone(request: Awaitable[Object]) -> Object | None:
    try:
        return await request
    except Refused as refusal:
        if refusal.status == 404:
            return None
        raise
