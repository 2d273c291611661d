"""Egress, a sandbox's outbound network: how its connections reach the proxy, and what the proxy asks and reports.

The proxy is the sandbox's only way out. The supervisor listens on loopback ports, and each connection crosses its one
pipe.
"""

from collections.abc import Mapping
from typing import Literal, Protocol

from tackroom.core.frozen import frozen
from tackroom.core.util.network import WEB_PORTS, authority

# A directory in every sandbox, where the supervisor puts an `EgressListener`'s `files` before any command runs.
EGRESS_DIRECTORY = "/run/tackroom/door"


@frozen
class NetRequest:
    """One HTTP request, or with the method CONNECT a whole connection whose content is not seen.

    `target` is the path and the query. It holds placeholders, never a secret's value.
    """

    host: str
    port: int
    method: str = "CONNECT"
    scheme: Literal["http", "https", ""] = ""
    target: str = ""

    @property
    def url(self) -> str:
        usual = (self.scheme, self.port) in (("http", 80), ("https", 443))
        place = authority(self.host, None if usual else self.port)
        return f"{self.scheme}://{place}{self.target}" if self.scheme else place

    @property
    def host_pattern(self) -> str:
        return authority(self.host, None if self.port in WEB_PORTS else self.port)


@frozen
class RequestBody:
    """A request's content, where a person may have to approve it."""

    digest: str = ""
    size: int = 0
    start: str = ""


@frozen
class Admitted:
    """A request that policy has allowed."""

    number: int
    # A rule names this very host, so it may have a private address.
    named: bool


@frozen
class Refusal:
    """A request that was refused, and why."""

    request: NetRequest
    rule: str
    source: str
    # Rules that would let it through, the narrowest first.
    allow: tuple[str, ...] = ()

    def __str__(self) -> str:
        fix = f" The rule that would allow it is {self.allow[-1]}." if self.allow else ""
        return f"tackroom refused {self.request.method} {self.request.url}: {self.rule} ({self.source}).{fix}"


@frozen
class Traffic:
    """What crossed one connection, in bytes, and how the connection ended."""

    sent: int = 0
    received: int = 0
    status: int | None = None
    error: str | None = None


@frozen
class SecretSource:
    """Where a secret's value comes from, and the hosts that it may be sent to. It never holds the value."""

    name: str
    hosts: tuple[str, ...]
    env: str | None = None
    file: str | None = None
    command: str | None = None
    ttl: float = 300.0
    folder: str = "/"  # Where the command runs.


@frozen
class Fetched:
    """The response that the `fetch` tool got."""

    url: str
    status: int
    content_type: str
    text: str
    complete: bool


class EgressGate(Protocol):
    """The policy that the proxy consults for each request, and reports the outcome to."""

    @property
    def loopback_ports(self) -> Mapping[int, str]:
        """The ports of the host's loopback that rules name, each with the name that its rule uses."""

    @property
    def inspects_any(self) -> bool: ...

    def inspects(self, host: str, port: int) -> bool:
        """Whether the decision depends on a request's method or path."""

    def denies(self, request: NetRequest) -> bool: ...

    def asks(self, request: NetRequest) -> bool:
        """Whether `admit` needs the request's body."""

    async def admit(
        self, request: NetRequest, body: RequestBody, secrets: tuple[str, ...], call: str | None
    ) -> "Admitted | Refusal":
        """Decide, and record it. Nothing is resolved or sent before this returns. `call` is set where it is known."""

    async def refuse(self, refusal: Refusal, call: str | None) -> None:
        """Record a refusal of the proxy's own."""

    async def closed(self, admitted: Admitted, traffic: Traffic) -> None: ...


class Stream(Protocol):
    """One connection. Both ways have back pressure, so a slow end holds up the other and memory stays flat."""

    async def read(self) -> bytes:
        """Some bytes, or none once the other end has finished sending. `ConnectionError` once it has gone."""

    async def write(self, data: bytes) -> None:
        """Return when there is room for more. `ConnectionError` once the other end has gone."""

    async def finish(self) -> None:
        """Say that nothing more will be written. Reading goes on."""


class EgressListener(Protocol):
    """The host's end of a sandbox's egress: it serves the connections that the supervisor accepts."""

    @property
    def ports(self) -> tuple[int, ...]:
        """Where the supervisor listens, on 127.0.0.1 and, if it can, on ::1."""

    @property
    def environment(self) -> Mapping[str, str]:
        """Environment variables for every command. They come before the backend's and those of `Grants.env`."""

    @property
    def files(self) -> Mapping[str, bytes]: ...

    async def serve(self, port: int, stream: Stream) -> None:
        """Handle one connection. When this returns, what was written is delivered and the connection is closed.

        It is cancelled when the sandbox ends. Nothing that it raises may end the sandbox.
        """
