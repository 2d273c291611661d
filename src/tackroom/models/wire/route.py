"""The proxy and the certificate authorities that the environment asks for.

aiohttp's own `trust_env` is not used: it also reads ~/.netrc, and does both in a thread for every request.
"""

import ssl
from collections.abc import Mapping
from urllib.parse import urlsplit

from tackroom.core.errors import UsageError
from tackroom.models.endpoint import is_loopback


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


def trust_for(url: str, environ: Mapping[str, str]) -> ssl.SSLContext | bool:
    """True stands for the system's own authorities."""
    bundle = environ.get("SSL_CERT_FILE")
    if not bundle or urlsplit(url).scheme != "https":
        return True
    try:
        return ssl.create_default_context(cafile=bundle, capath=environ.get("SSL_CERT_DIR") or None)
    except OSError as error:
        raise UsageError(
            f"Cannot read certificates from SSL_CERT_FILE ({bundle}): {error.strerror}. Point it at a PEM file."
        ) from None
