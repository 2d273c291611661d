"""The model factory: checking a model's name and opening its backend.

Each kind of backend is imported only when it is opened.
"""

from collections.abc import Collection, Mapping
from dataclasses import replace

from tackroom.core.config.model_settings import ModelSettings, as_settings
from tackroom.core.errors import UsageError, did_you_mean
from tackroom.core.messages import AssistantMessage
from tackroom.core.model import BODY_VERSION, Converse, Model, ModelBackend, ModelRequest, Provider, WireFormat
from tackroom.models.local.catalog import LOCAL_MODELS
from tackroom.models.names import served_name, stated_model
from tackroom.models.presets import PRESETS

_EXAMPLE = f"anthropic:{PRESETS['anthropic'].default_model}"


def check_model_name(name: str, providers: Mapping[str, Provider]) -> None:
    """Raise `UsageError` unless the name is well formed and its provider is known. It needs no key and no file."""
    if name in LOCAL_MODELS:
        return
    known = {*providers, *PRESETS, "litellm", "local", "scripted"}
    provider, colon, model = name.partition(":")
    if not name.strip():
        raise UsageError(f"The model's name is empty. Write it as PROVIDER:NAME, such as {_EXAMPLE}, or use local.")
    if provider == "litellm" and provider not in providers and not all(model.partition("/")):
        raise UsageError(f"Write '{name}' as litellm:PROVIDER/NAME, such as litellm:mistral/mistral-large-latest.")
    if provider not in known:
        if colon and provider:
            raise UsageError(f"There is no provider called '{provider}'. {did_you_mean(provider, known)}")
        raise UsageError(
            f"The model '{name}' names no provider. Write it as PROVIDER:NAME, such as {_EXAMPLE}. "
            f"The providers are: {', '.join(sorted(known))}."
        )
    if not model.strip():
        placeholder = {"scripted": "FILE", "local": "HUB_ID_OR_DIRECTORY"}.get(provider, "NAME")
        raise UsageError(f"'{name}' names no model. Write it as {provider}:{placeholder}.")
    if provider not in ("local", "scripted") and (" " in model or not model.isprintable()):
        raise UsageError(f"The model name {name!r} holds a space or a control character. Remove it.")
    if provider not in ("local", "scripted") and "=" in model.partition("?")[0]:
        _check_deployment(name, providers)


def _check_deployment(name: str, providers: Mapping[str, Provider]) -> None:
    provider = name.partition(":")[0]
    if provider == "litellm" and provider not in providers:
        raise UsageError(f"'{name}' says which model it serves, and litellm: has no such form. Leave out the =MODEL.")
    if name.count("=") > 1 or not (served_name(name) and stated_model(name)):
        raise UsageError(f"Write '{name}' as {provider}:NAME=MODEL, such as azure:prod=gpt-6.2-sol.")


def check_settings(name: str, providers: Mapping[str, Provider], settings: ModelSettings) -> None:
    """Raise `UsageError` for a setting that the model is known not to take. It needs no key and no file."""
    provider = name.partition(":")[0]
    if provider == "local" and settings:
        raise UsageError(f"{name} runs with settings of its own. Leave `{next(iter(settings.stated))}` out.")
    if not settings or provider in ("scripted", "local") or not (provider in providers or provider in PRESETS):
        return

    from tackroom.models.endpoint import resolve_without_key
    from tackroom.models.wire.settings import SettingsMapper

    SettingsMapper(resolve_without_key(name, providers, in_dialect=True)).check(settings)


def open_model(
    model: Model,
    providers: Mapping[str, Provider],
    environ: Mapping[str, str],
    *,
    progress: bool = False,
    keys: Mapping[str, str] | None = None,
    converse: Converse | None = None,
) -> ModelBackend:
    """Open a backend for one session, or raise `UsageError`.

    Nothing is sent, downloaded or loaded before its first request.

    With `keys`, a provider's key and address come from there, and `environ` gives only network settings, such as a
    proxy. A cloud's library looks for credentials by itself only where the environment is `os.environ` itself. An
    embedded model only continues text, and can be asked only if it is given `converse`.
    """
    check_model_name(model.name, providers)
    provider = model.name.partition(":")[0]
    settings = as_settings(model.settings)
    if provider == "scripted":
        from tackroom.models.script_file import open_script

        return open_script(model)
    if provider == "local":
        from tackroom.models.local.backend import LocalModel

        check_settings(model.name, providers, settings)
        return LocalModel(model, environ, progress=progress, converse=converse)

    from tackroom.models.listings import info_with_settings

    is_priced = bool(model.price or (provider in providers and providers[provider].price))
    if provider == "litellm" and provider not in providers:
        from tackroom.models.litellm.backend import LiteLLMModel
        from tackroom.models.litellm.library import describe

        return LiteLLMModel(model, info_with_settings(settings, describe(model), is_priced=is_priced), environ)

    from tackroom.models.endpoint import resolve

    endpoint = resolve(model, providers, environ if keys is None else keys)
    info = info_with_settings(settings, endpoint.info, is_priced=is_priced)

    from tackroom.models.wire.backend import HttpModel

    return HttpModel(replace(endpoint, info=info), environ, settings)


def request_body(
    model_name: str,
    providers: Mapping[str, Provider],
    request: ModelRequest,
    *,
    in_dialect: bool = True,
    reply: AssistantMessage | None = None,
    version: int = BODY_VERSION,
) -> bytes | None:
    """Return the exact body that a wire-format model is sent, or None for any other model.

    It needs no key and does no I/O. The `reply` that the request got says what a repair had left out of it.
    """
    provider = model_name.partition(":")[0]
    if provider in ("scripted", "local") or (provider not in providers and provider not in PRESETS):
        return None

    from tackroom.models.endpoint import resolve_without_key
    from tackroom.models.wire.request_builder import RequestBuilder

    endpoint = resolve_without_key(model_name, providers, in_dialect=in_dialect)
    return RequestBuilder(endpoint).body(request, reply, version)


def model_from_environment(environ: Mapping[str, str], speaks: Collection[WireFormat] = ()) -> tuple[str, str] | None:
    """Return the model that the environment implies, and the reason, which reads well after "because".

    A provider is skipped if it has none of the wire formats that a guest agent `speaks`.
    """
    if name := environ.get("TACKROOM_MODEL", "").strip():
        return name, "TACKROOM_MODEL is set"
    for provider, preset in PRESETS.items():
        for variable in preset.key_variables:
            fits = not speaks or not {preset.api, *preset.also}.isdisjoint(speaks)
            if preset.default_model and environ.get(variable) and fits:
                return f"{provider}:{preset.default_model}", f"{variable} is set"
    return None


def describe_choices() -> str:
    """Return the help text that lists the ways to choose a model."""
    keys = ", ".join(preset.key_variables[0] for preset in PRESETS.values() if preset.default_model)
    choices = [
        ("--model PROVIDER:NAME", f"a hosted model or your own server: {', '.join(PRESETS)}, litellm"),
        *((f"--model {name}", f"{local.summary}; a download of {local.size}") for name, local in LOCAL_MODELS.items()),
    ]
    return "\n".join(
        [
            "Choose a model with one of:",
            *(f"  {flag:<24}{meaning}" for flag, meaning in choices),
            f"You can also set `model` in tackroom.yaml, or TACKROOM_MODEL, or one of {keys}.",
            "In Python, it is the first argument of `Agent`.",
        ]
    )
