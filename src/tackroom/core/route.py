"""The way to the outside that the environment asks for, for model requests and for sandboxes alike."""

from collections.abc import Mapping
from urllib.parse import urlsplit

from tackroom.core.errors import UsageError
from tackroom.core.hosts import is_loopback

# It names a PEM file of a company's authorities, which are trusted beside the system's.
CA_BUNDLE = "TACKROOM_CA_BUNDLE"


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
