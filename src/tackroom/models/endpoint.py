"""Endpoints: where a model's requests go, and with which key.

An endpoint is resolved from a preset or a manifest's provider, and from the environment.
"""

import re
import sys
from collections.abc import Callable, Iterable, Mapping
from dataclasses import field, replace
from urllib.parse import SplitResult, urlsplit

from tackroom.core.errors import UsageError
from tackroom.core.frozen import frozen
from tackroom.core.model import Model, ModelInfo, Provider, WireFormat
from tackroom.core.util.network import is_loopback
from tackroom.models import headers
from tackroom.models.accounts import Account, aws_account, google_account
from tackroom.models.addresses import ollama_url, parse_address, request_url
from tackroom.models.dialects import Dialect
from tackroom.models.headers import CustomHeader
from tackroom.models.listings import info_at_preset, info_at_provider, vendor_of
from tackroom.models.names import base_name, served_name, stated_model
from tackroom.models.presets import KEY_HEADERS, PRESETS, Preset, TransportName
from tackroom.models.prices import FREE

_KEY_HEADERS = {"anthropic": "x-api-key", "gemini": "x-goog-api-key"}
_ACCOUNTS: Mapping[str, Callable[..., Account]] = {"bedrock": aws_account, "vertex": google_account}

# Seconds to the first token, and of silence after it. One's own hardware may take long over a prompt.
HOSTED_TIMEOUTS = (600.0, 300.0)
_SELF_HOSTED_TIMEOUTS = (3600.0, 900.0)

# Ollama's own default on most machines is 4,096 tokens, of which an agent's prompt and tools leave little.
_OLLAMA_WINDOW = 32_768


@frozen
class Endpoint:
    """Everything that is needed to send a model its requests."""

    info: ModelInfo
    api: WireFormat
    dialect: Dialect
    url: str
    # Where the user sets the URL, so that an error can name the fix.
    url_source: str
    key: str | None = field(repr=False)
    key_header: str | None  # None for a bearer token.
    # Where the user sets the key.
    key_source: str
    first_token_timeout: float
    idle_timeout: float
    # The user's own headers, and those of their values that no error may quote.
    headers: tuple[tuple[str, str], ...] = field(default=(), repr=False)
    secrets: tuple[str, ...] = field(default=(), repr=False)
    transport: TransportName = "direct"
    account: Account | None = None

    @property
    def model(self) -> str:
        """The model's name on the server."""
        return served_name(self.info.name)

    @property
    def base_model(self) -> str:
        """The model's name at its vendor, which determines what it can do and what it costs."""
        return base_name(self.info.name)


@frozen
class _ApiKey:
    """An API key, the header that carries it, and where the user sets it."""

    value: str | None = field(repr=False)
    header: str | None
    source: str


def resolve(
    model: Model, providers: Mapping[str, Provider], environ: Mapping[str, str], api: WireFormat | None = None
) -> Endpoint:
    """Return a model's endpoint, or raise `UsageError`.

    `api` is one of `formats_of` the model, by default the first.
    """
    name = model.name.partition(":")[0]
    if name in providers:
        endpoint = _from_provider(model, name, providers[name], environ)
    else:
        endpoint = _from_preset(model, replace(PRESETS[name], api=api or PRESETS[name].api), environ)
    return replace(endpoint, info=replace(endpoint.info, in_dialect=endpoint.dialect != Dialect()))


def formats_of(name: str, providers: Mapping[str, Provider]) -> tuple[WireFormat, ...]:
    """Return the wire formats that a model's server speaks. There are none for a model without a server of its own."""
    provider = name.partition(":")[0]
    if provider in providers:
        return (providers[provider].api,)
    if provider in PRESETS:
        return (PRESETS[provider].api, *PRESETS[provider].also)
    return ()


def resolve_without_key(name: str, providers: Mapping[str, Provider], *, in_dialect: bool) -> Endpoint:
    """Return an endpoint without credentials, which is enough to encode a request as it was sent, on any machine."""
    prefix = name.partition(":")[0]
    model = Model(name, api_key="unused", context_window=1, max_output=sys.maxsize, price=FREE)
    if prefix in providers:
        endpoint = resolve(model, {prefix: replace(providers[prefix], headers=())}, {})
    else:
        preset = replace(PRESETS[prefix], transport="direct")
        endpoint = _from_preset(replace(model, base_url=preset.base_url or "https://unset.example.com"), preset, {})
    dialect = endpoint.dialect if in_dialect else Dialect()
    return replace(endpoint, dialect=dialect, info=replace(endpoint.info, in_dialect=dialect != Dialect()))


def _from_provider(model: Model, name: str, provider: Provider, environ: Mapping[str, str]) -> Endpoint:
    url_source = "the model's base_url" if model.base_url else f"providers.{name}.base_url"
    base = parse_address(model.base_url or provider.base_url, url_source)
    custom_headers = headers.by_name(
        [*headers.from_provider(name, provider.headers, environ), *headers.from_model(model)]
    )
    value, variable = _find_key(model, filter(None, [provider.key_env]), environ)
    source = variable or f"providers.{name}.key_env"
    if model.api_key:
        source = "the model's api_key"
    key = _effective_key(_ApiKey(value, _KEY_HEADERS.get(provider.api), source), custom_headers)
    if provider.key_env:
        _require_key(key, model)
    first_token, idle = _SELF_HOSTED_TIMEOUTS if is_loopback(base.hostname or "") else HOSTED_TIMEOUTS
    return Endpoint(
        info=info_at_provider(model, provider),
        api=provider.api,
        dialect=_dialect_of_provider(model, provider, base),
        url=request_url(base, provider.api),
        url_source=url_source,
        key=key.value,
        key_header=key.header,
        key_source=key.source,
        first_token_timeout=provider.first_token_timeout or first_token,
        idle_timeout=provider.idle_timeout or idle,
        headers=tuple((header.name, header.value) for header in custom_headers.values()),
        secrets=headers.secrets_in(custom_headers.values()),
    )


def _dialect_of_provider(model: Model, provider: Provider, base: SplitResult) -> Dialect:
    """Return a vendor's dialect if the provider is that vendor's server, or says that it serves that vendor's model."""
    for preset in PRESETS.values():
        if preset.api == provider.api and urlsplit(preset.base_url or "").netloc == base.netloc:
            return preset.dialect
    vendor = vendor_of(model.name)
    if stated_model(model.name) and vendor and provider.api in (vendor.api, *vendor.also):
        return vendor.dialect
    return Dialect()


def _from_preset(model: Model, preset: Preset, environ: Mapping[str, str]) -> Endpoint:
    custom_headers = headers.by_name([*headers.from_environment(preset, environ), *headers.from_model(model)])
    key = _effective_key(_key_of_preset(model, preset, environ), custom_headers)
    account = None
    premium = preset.regional_premium
    if preset.transport in _ACCOUNTS:
        _require_claude(model.name)
        account = _ACCOUNTS[preset.transport](model.name, environ, has_key=key.value is not None)
        preset = replace(preset, base_url=account.base_url)
        if account.region == "global":
            premium = 1.0

    url_source = "the model's base_url" if model.base_url else preset.url_variable
    base = _base_of_preset(model, preset, environ, url_source)
    at_vendor = base.netloc == urlsplit(preset.base_url or "").netloc
    if not (account or preset.self_hosted) and (at_vendor or preset.key_needed_elsewhere):
        _require_key(key, model)

    url = base.geturl() if account else request_url(base, preset.api)
    if preset.transport == "ollama":
        url = ollama_url(base)
        model = replace(model, context_window=model.context_window or _ollama_context_window(environ))
    vendors_model = at_vendor or preset.serves(stated_model(model.name) or served_name(model.name))
    slow = preset.self_hosted or is_loopback(base.hostname or "")
    first_token, idle = _SELF_HOSTED_TIMEOUTS if slow else HOSTED_TIMEOUTS
    return Endpoint(
        info=info_at_preset(model, preset, at_vendor=at_vendor, premium=premium),
        api=preset.api,
        dialect=preset.dialect if vendors_model else Dialect(),
        url=url,
        url_source=url_source,
        key=key.value,
        key_header=key.header,
        key_source=key.source,
        first_token_timeout=first_token,
        idle_timeout=idle,
        headers=tuple((header.name, header.value) for header in custom_headers.values()),
        secrets=headers.secrets_in(custom_headers.values()),
        transport=preset.transport,
        account=account,
    )


def _base_of_preset(model: Model, preset: Preset, environ: Mapping[str, str], url_source: str) -> SplitResult:
    address = model.base_url or environ.get(preset.url_variable) or preset.base_url
    if not address:
        raise UsageError(f"{model.name} needs the address of its server. Set {preset.url_variable}.")
    if preset.self_hosted and "://" not in address:
        # Ollama's own environment variable may be a bare host, with or without a port.
        port = "" if re.search(r":\d+(/|$)", address) else f":{urlsplit(preset.base_url or '').port}"
        address = f"http://{address.rstrip('/')}{port}"
    base = parse_address(address, url_source)
    if base.path.endswith(preset.url_suffix):
        return base
    return base._replace(path=base.path + preset.url_suffix)


def _require_claude(name: str) -> None:
    """Raise `UsageError` unless the name is Claude's.

    The clouds' other models have other formats. An ARN may hide any model, so it gets the benefit of the doubt.
    """
    if not base_name(name).startswith(("claude-", "arn:")):
        provider = name.partition(":")[0]
        raise UsageError(
            f"{provider}: reaches only Claude, and {name} does not name it. "
            f"For an alias, write {provider}:NAME=claude-sonnet-5-5. For another maker's model, use litellm:."
        )


def _ollama_context_window(environ: Mapping[str, str]) -> int:
    stated = environ.get("OLLAMA_CONTEXT_LENGTH", "").strip() or "0"
    if not re.fullmatch(r"[0-9]{1,9}", stated):
        raise UsageError(f"OLLAMA_CONTEXT_LENGTH is not a number of tokens. Write it like {_OLLAMA_WINDOW}.")
    return int(stated) or _OLLAMA_WINDOW


def _key_of_preset(model: Model, preset: Preset, environ: Mapping[str, str]) -> _ApiKey:
    value, variable = _find_key(model, preset.key_variables, environ)
    header = _KEY_HEADERS["gemini"] if preset.api == "gemini" else KEY_HEADERS.get(variable)
    return _ApiKey(value, header, "the model's api_key" if model.api_key else variable)


def _find_key(model: Model, variables: Iterable[str], environ: Mapping[str, str]) -> tuple[str | None, str]:
    """Return the API key, and the environment variable that holds it or would."""
    names = list(variables)
    variable = names[0] if names else ""
    if not model.api_key:
        variable = next((name for name in names if environ.get(name)), variable)
    key = model.api_key or environ.get(variable) or None
    if key is not None and not re.fullmatch(r"[!-~]+", key):
        raise UsageError(
            f"The key in {'api_key' if model.api_key else variable} holds whitespace or a character that is not "
            "ASCII, so it was probably pasted with something else. Set it again."
        )
    return key, variable


def _effective_key(key: _ApiKey, custom_headers: Mapping[str, CustomHeader]) -> _ApiKey:
    """Return the key in effect, given the user's headers.

    A header that takes the key's place is the key. So is a gateway's own Authorization, where there is no other.
    """
    header = custom_headers.get(key.header or "authorization")
    if key.value is None:
        header = header or custom_headers.get("authorization")
    if header is None or not header.value:
        return key
    return _ApiKey(header.value, header.name, f"the header {header.name} in {header.source}")


def _require_key(key: _ApiKey, model: Model) -> None:
    if key.value is None:
        raise UsageError(f"{model.name} needs a key. Set {key.source}.")
