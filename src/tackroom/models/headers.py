"""Custom HTTP headers that a user adds to a provider's requests.

No error here quotes a value, since any may be a secret.
"""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import field

from tackroom.core.errors import UsageError
from tackroom.core.frozen import frozen
from tackroom.core.model import Header, Model
from tackroom.core.util.network import RESERVED_HEADER
from tackroom.models.presets import Preset

_NAME = re.compile(r"[!#$%&'*+.^_`|~0-9A-Za-z-]+")
_VALUE = re.compile(r"[\t -~]*")
# These name features, and an error about one is of no use without its value.
_PUBLIC = ("anthropic-beta", "anthropic-version", "openai-beta", "user-agent")
# To hide a shorter value, such as "true", would garble every message.
_SHORTEST_SECRET = 8


@frozen
class CustomHeader:
    """A header that the user set."""

    name: str
    value: str = field(repr=False)
    # Where the user set it.
    source: str
    secret: bool


def from_environment(preset: Preset, environ: Mapping[str, str]) -> Iterator[CustomHeader]:
    for name, variable in preset.header_variables:
        if value := environ.get(variable, "").strip():
            yield _checked(name, value, variable, secret=False)
    if not preset.headers_variable:
        return
    for line in environ.get(preset.headers_variable, "").split("\n"):
        name, colon, value = line.partition(":")
        # The official SDKs skip a line without a colon too.
        if colon:
            yield _checked(name.strip(), value, preset.headers_variable, secret=_may_be_secret(name, value))


def from_provider(name: str, headers: Iterable[Header], environ: Mapping[str, str]) -> Iterator[CustomHeader]:
    source = f"providers.{name}.headers"
    for header in headers:
        if header.env is None:
            yield _checked(header.name, header.value, source, secret=False)
        elif value := environ.get(header.env, "").strip():
            yield _checked(header.name, value, header.env, secret=True)
        else:
            raise UsageError(f"The provider {name} needs a value for its header {header.name}. Set {header.env}.")


def from_model(model: Model) -> Iterator[CustomHeader]:
    if not isinstance(model.headers or {}, Mapping):
        raise UsageError("A model's headers must map names to values, like headers={'X-Team': 'search'}.")
    for name, value in (model.headers or {}).items():
        yield _checked(name, value, "the model's headers", secret=_may_be_secret(str(name), str(value)))


def by_name(headers: Iterable[CustomHeader]) -> dict[str, CustomHeader]:
    """Index headers by their name in lower case. The last of a name wins."""
    return {header.name.lower(): header for header in headers}


def secrets_in(headers: Iterable[CustomHeader]) -> tuple[str, ...]:
    """Return the header values that no error may quote.

    A server that quotes "Bearer TOKEN" may leave out the first word, so the token counts by itself too.
    """
    values = [header.value for header in headers if header.secret]
    tokens = [value.split()[-1] for value in values if len(value.split()[-1]) >= _SHORTEST_SECRET]
    return tuple(dict.fromkeys([*values, *tokens]))


def without_secrets(data: bytes, secrets: Iterable[str]) -> bytes:
    for secret in sorted(secrets, key=len, reverse=True):
        if len(secret) >= _SHORTEST_SECRET:
            data = data.replace(secret.encode(), b"[key]")
    return data


def _may_be_secret(name: str, value: str) -> bool:
    return name.strip().lower() not in _PUBLIC and len(value.strip()) >= _SHORTEST_SECRET


def _checked(name: object, value: object, source: str, *, secret: bool) -> CustomHeader:
    # A wrong name is not quoted either: it is often a value that slipped.
    if not isinstance(name, str) or not _NAME.fullmatch(name):
        raise UsageError(f"A header in {source} has a name that HTTP does not allow. Use letters, digits and dashes.")
    if RESERVED_HEADER.fullmatch(name):
        raise UsageError(f"The header {name} in {source} is set by the connection itself. Remove it.")
    if not isinstance(value, str) or not _VALUE.fullmatch(value.strip()):
        raise UsageError(f"The value of the header {name} in {source} is not one line of ASCII text. Set it again.")
    return CustomHeader(name, value.strip(), source, secret)
