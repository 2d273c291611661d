"""What the proxy asks before anything leaves a sandbox, and what it reports after."""

from collections.abc import Mapping
from typing import Literal, Protocol

from tackroom.core.frozen import frozen
from tackroom.core.hosts import WEB_PORTS, authority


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
class Body:
    """A request's content, where a person may have to approve it."""

    digest: str = ""
    size: int = 0
    start: str = ""


@frozen
class Admitted:
    """`named`: a rule names this very host, so it may have a private address."""

    number: int
    named: bool


@frozen
class Refusal:
    """`allow` holds rules that would let it through, the narrowest first."""

    request: NetRequest
    rule: str
    source: str
    allow: tuple[str, ...] = ()

    def __str__(self) -> str:
        fix = f" The rule that would allow it is {self.allow[-1]}." if self.allow else ""
        return f"tackroom refused {self.request.method} {self.request.url}: {self.rule} ({self.source}).{fix}"


@frozen
class Traffic:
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
    url: str
    status: int
    content_type: str
    text: str
    complete: bool


class EgressGate(Protocol):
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
        self, request: NetRequest, body: Body, secrets: tuple[str, ...], call: str | None
    ) -> "Admitted | Refusal":
        """Decide, and record it. Nothing is resolved or sent before this returns. `call` is set where it is known."""

    async def refuse(self, refusal: Refusal, call: str | None) -> None:
        """Record a refusal of the proxy's own."""

    async def closed(self, admitted: Admitted, traffic: Traffic) -> None: ...
