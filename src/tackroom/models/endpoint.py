"""Where a model's requests go, and with which key: a preset or a manifest's provider, joined with the environment."""

import re
from collections.abc import Mapping
from dataclasses import field, replace
from urllib.parse import SplitResult, urlsplit

from tackroom.core.errors import UsageError
from tackroom.core.frozen import frozen
from tackroom.core.hosts import is_loopback
from tackroom.core.model import Model, ModelInfo, Provider, WireFormat
from tackroom.models.dialects import Dialect
from tackroom.models.presets import KEY_HEADERS, PRESETS, Preset
from tackroom.models.prices import FREE, Listing, look_up, output_cap

_PATHS = {"chat": "/chat/completions", "responses": "/responses", "anthropic": "/v1/messages"}
_KEY_HEADERS = {"anthropic": "x-api-key", "gemini": "x-goog-api-key"}

# Seconds to the first token, and of silence after it. One's own hardware may take long over a prompt.
HOSTED_DEADLINES = (600.0, 300.0)
_SELF_HOSTED_DEADLINES = (3600.0, 900.0)


@frozen
class Endpoint:
    """`key_source` and `url_source` say where the user sets each, so that an error can name the fix."""

    info: ModelInfo
    api: WireFormat
    dialect: Dialect
    url: str
    url_source: str
    key: str | None = field(repr=False)
    key_header: str | None  # None for a bearer token.
    key_source: str
    first_token_timeout: float
    idle_timeout: float

    @property
    def model(self) -> str:
        """The name that the server knows it by."""
        return self.info.name.partition(":")[2]

    @property
    def base_model(self) -> str:
        """The name that its maker gave it, which says what it can do and what it costs."""
        return self.model


def resolve(
    model: Model, providers: Mapping[str, Provider], environ: Mapping[str, str], api: WireFormat | None = None
) -> Endpoint:
    """`api` is one of `formats_of` the model, and by default the first."""
    name = model.name.partition(":")[0]
    if name in providers:
        found = _from_provider(model, name, providers[name], environ)
    else:
        found = _from_preset(model, replace(PRESETS[name], api=api) if api else PRESETS[name], environ)
    return replace(found, info=replace(found.info, in_dialect=found.dialect != Dialect()))


def formats_of(name: str, providers: Mapping[str, Provider]) -> tuple[WireFormat, ...]:
    """Empty for a model that has no server of its own."""
    provider = name.partition(":")[0]
    if provider in providers:
        return (providers[provider].api,)
    return (PRESETS[provider].api, *PRESETS[provider].also) if provider in PRESETS else ()


def resolve_without_key(name: str, providers: Mapping[str, Provider], *, in_dialect: bool) -> Endpoint:
    """Enough to encode a request as it was sent, on any machine."""
    provider = name.partition(":")[0]
    address = None if provider in providers else PRESETS[provider].base_url or "https://unset.example.com"
    found = resolve(Model(name, address, "unused", context_window=1, price=FREE), providers, {})
    return found if in_dialect else replace(found, dialect=Dialect())


def _from_provider(model: Model, name: str, provider: Provider, environ: Mapping[str, str]) -> Endpoint:
    url_source = "the model's base_url" if model.base_url else f"providers.{name}.base_url"
    base = _parse(model.base_url or provider.base_url, url_source)
    variables = (provider.key_env,) if provider.key_env else ()
    key, variable = _key(model, variables, environ, needed=bool(variables))
    # Pointed at a vendor's own server, a provider has to speak that vendor's dialect.
    dialects = (
        preset.dialect
        for preset in PRESETS.values()
        if preset.api == provider.api and urlsplit(preset.base_url or "").netloc == base.netloc
    )
    first_token, idle = _SELF_HOSTED_DEADLINES if is_loopback(base.hostname or "") else HOSTED_DEADLINES
    return Endpoint(
        _info(model, Listing(provider.price, provider.context_window), provider.max_output),
        provider.api,
        next(dialects, Dialect()),
        _request_url(base, provider.api),
        url_source,
        key,
        _KEY_HEADERS.get(provider.api),
        "the model's api_key" if model.api_key else variable or f"providers.{name}.key_env",
        provider.first_token_timeout or first_token,
        provider.idle_timeout or idle,
    )


def _from_preset(model: Model, preset: Preset, environ: Mapping[str, str]) -> Endpoint:
    url_source = "the model's base_url" if model.base_url else preset.url_variable
    address = model.base_url or environ.get(preset.url_variable) or preset.base_url
    if not address:
        raise UsageError(f"{model.name} needs the address of its server. Set {preset.url_variable}.")
    if preset.self_hosted and "://" not in address:
        # Ollama's own variable may be a bare host, with or without a port.
        port = "" if re.search(r":\d+(/|$)", address) else f":{urlsplit(preset.base_url or '').port}"
        address = f"http://{address.rstrip('/')}{port}"
    base = _parse(address, url_source)
    if not base.path.endswith(preset.url_suffix):
        base = base._replace(path=base.path + preset.url_suffix)

    at_vendor = base.netloc == urlsplit(preset.base_url or "").netloc
    needed = not preset.self_hosted and (at_vendor or preset.key_needed_elsewhere)
    key, variable = _key(model, preset.key_variables, environ, needed=needed)

    name = model.name.partition(":")[2]
    vendors_model = at_vendor or preset.family is None or re.match(preset.family, name) is not None
    listing = Listing(FREE if preset.self_hosted else None, None)
    if preset.price_list and vendors_model and not (model.price and model.context_window):
        listing = look_up(preset.price_list, name)
    slow = preset.self_hosted or is_loopback(base.hostname or "")
    return Endpoint(
        _info(model, listing, None),
        preset.api,
        preset.dialect if vendors_model else Dialect(),
        _request_url(base, preset.api),
        url_source,
        key,
        _KEY_HEADERS["gemini"] if preset.api == "gemini" else KEY_HEADERS.get(variable),
        "the model's api_key" if model.api_key else variable,
        *(_SELF_HOSTED_DEADLINES if slow else HOSTED_DEADLINES),
    )


def _info(model: Model, listing: Listing, max_output: int | None) -> ModelInfo:
    window = model.context_window or listing.context_window
    cap = model.max_output or max_output or output_cap(model.name.partition(":")[2], window)
    return ModelInfo(model.name, cap, window, model.price or listing.price)


def _key(
    model: Model, variables: tuple[str, ...], environ: Mapping[str, str], *, needed: bool
) -> tuple[str | None, str]:
    """The key, and the variable that holds it or would."""
    usual = variables[0] if variables else ""
    variable = usual if model.api_key else next((name for name in variables if environ.get(name)), usual)
    key = model.api_key or environ.get(variable) or None
    if key is None and needed:
        raise UsageError(f"{model.name} needs a key. Set {variable}.")
    if key is not None and not re.fullmatch(r"[!-~]+", key):
        raise UsageError(
            f"The key in {'api_key' if model.api_key else variable} holds whitespace or a character that is not "
            "ASCII, so it was probably pasted with something else. Set it again."
        )
    return key, variable


def _parse(address: str, source: str) -> SplitResult:
    # The address is never quoted: a wrong one is often a key in the wrong variable, or has a password in it.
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


def _request_url(base: SplitResult, api: WireFormat) -> str:
    if api == "gemini":
        # The model and the method follow this.
        return base._replace(path=re.sub(r"(/v1beta)?(/openai)?$", "", base.path) + "/v1beta/models/").geturl()
    # Anthropic's base URL has no /v1, unlike the others, and it is often given with one.
    path = base.path.removesuffix(_PATHS[api])
    return base._replace(path=(path.removesuffix("/v1") if api == "anthropic" else path) + _PATHS[api]).geturl()
