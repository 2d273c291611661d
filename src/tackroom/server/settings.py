"""How a server is started."""

from dataclasses import field
from pathlib import Path

from tackroom.core.frozen import frozen

BODY_BYTES = 8 * 2**20
ANONYMOUS_BODY_BYTES = 2**20
BODY_SECONDS = 30
# A caller may send this many seconds' worth of requests at once.
BURST_SECONDS = 10
# Each watcher holds a connection, so the whole server has this many times one caller's.
STREAMS_IN_ALL = 20


@frozen
class Oidc:
    """An SSO provider."""

    issuer: str
    client_id: str
    client_secret: str | None = field(repr=False)
    groups_claim: str = "groups"
    scopes: str = "openid email profile"


@frozen
class ServerSettings:
    """A server's flags. People reach it at `url`, or under one of `hosts`. `rate` and `streams` are per caller."""

    host: str = "127.0.0.1"
    port: int = 8470
    url: str | None = None
    hosts: tuple[str, ...] = ()
    policy: Path | None = None
    concurrency: int = 16
    drain_seconds: float = 30.0
    rate: int = 50
    streams: int = 50
    oidc: Oidc | None = None
    # In seconds. It holds with no `oidc` too, for those who signed in while there was a provider.
    oidc_max_age: float = 30 * 86_400.0
