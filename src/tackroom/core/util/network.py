"""Canonical host names and addresses, host patterns, reserved HTTP headers, and the environment's proxy settings."""

import ipaddress
import re
import socket
from collections.abc import Mapping
from urllib.parse import urlsplit

from tackroom.core.errors import UsageError
from tackroom.core.frozen import frozen

LOOPBACK_NAMES = ("localhost", "127.0.0.1", "::1")
WEB_PORTS = (80, 443)

_NAME = re.compile(r"(?=.{1,253}$)[a-z0-9_-]{1,63}(\.[a-z0-9_-]{1,63})*")
_AUTHORITY = re.compile(r"(?:\[([0-9A-Fa-f:.]+)\]|([^:/@\[\]\s]+))(?::([0-9]{1,5}))?")
# These frame or route a request. With another value it would reach another server, or be read as two.
RESERVED_HEADER = re.compile(
    r"(?i)host|connection|content-(length|encoding)|transfer-encoding|upgrade|expect|te|proxy-.*"
)
# It names a PEM file of a company's certificate authorities, which are trusted beside the system's.
CA_BUNDLE = "TACKROOM_CA_BUNDLE"


def canonical_host(text: str) -> str:
    """The host in lower case with no final dot, or an address in its usual form. `ValueError` if it is neither."""
    host = text.removesuffix(".").encode("idna").decode().lower() if ":" not in text else text
    if ":" in host:
        address = ipaddress.IPv6Address(host)
        return str(address.ipv4_mapped or address)
    if not _NAME.fullmatch(host):
        raise ValueError(f"'{text}' is not a host name")
    try:
        # Resolvers take 0x7f.1 and 2130706433 for addresses, so rules must too.
        return socket.inet_ntoa(socket.inet_aton(host))
    except OSError:
        return host


def split_authority(text: str) -> tuple[str, int | None]:
    """Split `HOST[:PORT]`, leaving the host as it was written."""
    match = _AUTHORITY.fullmatch(text)
    if match is None or not 0 < int(match[3] or 1) < 65536:
        raise ValueError(f"'{text}' is not HOST or HOST:PORT")
    port = int(match[3]) if match[3] else None
    return match[1] or match[2], port


def authority(host: str, port: int | None) -> str:
    if ":" in host:
        host = f"[{host}]"
    return f"{host}:{port}" if port else host


def usual_port(scheme: str) -> int:
    return 443 if scheme == "https" else 80


def same_host(one: str, other: str) -> bool:
    return one == other or (one in LOOPBACK_NAMES and other in LOOPBACK_NAMES)


def is_loopback(host: str) -> bool:
    return host in LOOPBACK_NAMES or re.fullmatch(r"127(\.\d+){3}", host) is not None


def is_private_address(host: str) -> bool:
    """Whether the host is private, as far as can be told without resolving it."""
    try:
        return not ipaddress.ip_address(host).is_global
    except ValueError:
        return host == "localhost"


@frozen
class HostPattern:
    """A pattern `HOST[:PORT]`, where the host may be `*` or start with `*.`. With no port it means 80 and 443."""

    host: str
    port: int | None

    @classmethod
    def parse(cls, text: str) -> "HostPattern":
        if "://" in text:
            raise ValueError(f"leave out the scheme, and write {text.partition('://')[2].rstrip('/')}")
        host, port = split_authority(text.strip())
        if host == "*":
            return cls(host, port)
        prefix = "*." if host.startswith("*.") else ""
        if "*" in host.removeprefix(prefix):
            raise ValueError("a star may stand for the whole host, or for its start as in *.example.com")
        try:
            return cls(prefix + canonical_host(host.removeprefix(prefix)), port)
        except ValueError:
            raise ValueError(f"'{host}' is not a host name or an address") from None

    @property
    def exact(self) -> bool:
        return not self.host.startswith("*")

    @property
    def ports(self) -> tuple[int, ...]:
        return (self.port,) if self.port else WEB_PORTS

    def matches(self, host: str, port: int) -> bool:
        return port in self.ports and self.matches_host(host)

    def matches_host(self, host: str) -> bool:
        if self.exact:
            return same_host(host, self.host)
        return host.endswith(self.host[1:])


def proxy_for(url: str, environ: Mapping[str, str]) -> str | None:
    target = urlsplit(url)
    names = (f"{target.scheme}_proxy", f"{target.scheme.upper()}_PROXY", "all_proxy", "ALL_PROXY")
    variable = next((name for name in names if environ.get(name)), None)
    if variable is None or is_loopback(target.hostname or ""):
        return None

    from urllib.request import proxy_bypass_environment  # type: ignore[attr-defined]

    if proxy_bypass_environment(target.netloc, {"no": environ.get("no_proxy") or environ.get("NO_PROXY", "")}):
        return None
    proxy = environ[variable] if "://" in environ[variable] else f"http://{environ[variable]}"
    try:
        parts = urlsplit(proxy)
        usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        usable = False
    if not usable:
        raise UsageError(f"{variable} is not an HTTP proxy's URL. Write it like http://proxy.example.com:3128.")
    return proxy
