"""The manifest's HTTP headers, as providers and connectors take them."""

import re
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from tackroom.core.util.network import RESERVED_HEADER
from tackroom.manifest.runtime import Text
from tackroom.manifest.values import Section

CREDENTIAL_HEADER = re.compile(r"(?i)(proxy-)?authorization|cookie|.*(api-?key|token|secret)")
# Gateways have many names for their keys.
_GATEWAYS_CREDENTIAL = re.compile(r"(?i).*\b(auth|authorization|key|password): .*|[^:]*: (bearer|basic) .*")


def _name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9_.-]+", name):
        raise ValueError("a header's name has only letters, digits and dashes")
    return name


def _value(value: str) -> str:
    if not (value.isascii() and value.isprintable()):
        raise ValueError("a header's value is one line of ASCII")
    return value.strip()


HeaderName = Annotated[str, AfterValidator(_name)]
HeaderValue = Annotated[Text, AfterValidator(_value)]


class HeaderKeys(Section):
    """One header of a provider's requests."""

    value: HeaderValue | None = Field(default=None, description="Text that is not a secret. It may stand alone.")
    env: str | None = Field(
        default=None, pattern=r"^[A-Za-z_]\w*$", description="The environment variable that holds a secret."
    )

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if (self.value is None) == (self.env is None):
            raise ValueError("give its value, or for a secret {env: VARIABLE}")
        if self.value and "${" in self.value:
            raise ValueError(
                "an environment variable is not filled in here. Write {env: VARIABLE}, with the whole value in it"
            )
        return self


def _as_keys(given: Any) -> Any:
    return given if isinstance(given, dict) else {"value": given}


def _sendable(headers: dict[str, HeaderKeys]) -> dict[str, HeaderKeys]:
    seen: set[str] = set()
    for name, given in headers.items():
        if RESERVED_HEADER.fullmatch(name):
            raise ValueError(f"the header {name} belongs to the connection, and cannot be set. Take it out")
        if name.lower() in seen:
            raise ValueError(f"the header {name} is there twice. Take one out")
        is_credential = CREDENTIAL_HEADER.fullmatch(name) or _GATEWAYS_CREDENTIAL.fullmatch(f"{name}: {given.value}")
        if given.value and is_credential:
            raise ValueError(
                f"the header {name} would be stored with every session. Put its value in an environment variable, "
                "and write {env: VARIABLE} here"
            )
        seen.add(name.lower())
    return headers


ProviderHeaders = Annotated[
    dict[HeaderName, Annotated[HeaderKeys, BeforeValidator(_as_keys, HeaderKeys | str | float | bool)]],
    AfterValidator(_sendable),
]
