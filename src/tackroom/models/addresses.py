"""Provider URLs: parsing a base URL as a user writes it, and building the URL that requests go to."""

import re
from urllib.parse import SplitResult, urlsplit

from tackroom.core.errors import UsageError
from tackroom.core.model import WireFormat

_PATHS = {"chat": "/chat/completions", "responses": "/responses", "anthropic": "/v1/messages"}


def parse_address(address: str, source: str) -> SplitResult:
    """Parse an HTTP URL, or raise a `UsageError` that names `source`, the setting that holds it."""
    # The address is never quoted: a wrong one is often a key in the wrong setting, or has a password in it.
    try:
        url = urlsplit(address.strip())
        usable = url.scheme in ("http", "https") and url.hostname and url.hostname.encode("idna") and url.port != 0
    except ValueError:
        usable = False
    if not usable or re.search(r"\s", address.strip()):
        raise UsageError(f"The address in {source} is not an HTTP URL. Write it like https://models.example.com/v1.")
    if url.username is not None:
        raise UsageError(f"The address in {source} holds a user name or password. Remove it, and set a key instead.")
    return url._replace(path=url.path.rstrip("/"), fragment="")


def request_url(base: SplitResult, api: WireFormat) -> str:
    if api == "gemini":
        # The model and the method follow this.
        return base._replace(path=re.sub(r"(/v1beta)?(/openai)?$", "", base.path) + "/v1beta/models/").geturl()
    path = base.path.removesuffix(_PATHS[api])
    if api == "anthropic":
        # Anthropic's base URL has no /v1, unlike the others, and it is often given with one.
        path = path.removesuffix("/v1")
    return base._replace(path=path + _PATHS[api]).geturl()


def ollama_url(base: SplitResult) -> str:
    """Return the URL of Ollama's native API, even if `base` is that of its OpenAI-compatible one."""
    root = re.sub(r"(/v1(/chat/completions)?|/api(/chat)?)$", "", base.path)
    return base._replace(path=f"{root}/api/chat").geturl()


def with_path(url: str, suffix: str) -> str:
    """Append `suffix` to a URL's path. It goes before the query, where some gateways take a key."""
    path, mark, query = url.partition("?")
    return f"{path}{suffix}{mark}{query}"
