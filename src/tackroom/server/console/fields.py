"""Forms and filters, read into the API's own kinds of value, so that both have the same limits."""

import json
from typing import Any, TypeVar
from urllib.parse import parse_qsl

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails, from_json, to_jsonable_python
from starlette.datastructures import ImmutableMultiDict

from tackroom.core.errors import UsageError
from tackroom.core.util.ids import digest
from tackroom.core.util.units import parse_usd
from tackroom.manifest.values import UNITS_REQUIRED

Fields = ImmutableMultiDict[str, str]
Shape = TypeVar("Shape", bound=BaseModel)
PAGE_SIZE = 50
# For the lists that a page needs whole.
ALL = 10**9
_MOST_FIELDS = 6000
_PLAINER = {
    "missing": "fill it in",
    "string_pattern_mismatch": "it must be one line, with no control characters",
}


def fields_in(body: bytes) -> Fields:
    """Parse a form. A browser sends each line break of a text area as CRLF, whatever was typed."""
    try:
        pairs = parse_qsl(body.decode(errors="replace"), keep_blank_values=True, max_num_fields=_MOST_FIELDS)
    except ValueError:
        raise UsageError(f"The form has over {_MOST_FIELDS:,} fields, which is the limit.") from None
    return ImmutableMultiDict([(name, value.replace("\r\n", "\n")) for name, value in pairs])


def version_of(shown: object) -> str:
    """A digest of what a form showed. Lists and tuples count alike. A set has no order, so sort it first."""
    return digest(json.dumps(to_jsonable_python(shown), sort_keys=True))[:24]


def read(shape: type[Shape], fields: Fields, **parsed: Any) -> Shape:
    """Validate fields. One that was left empty counts as not given. `parsed` holds those that are more than text."""
    given = {name: value for name, value in fields.items() if name in shape.model_fields and value.strip()}
    try:
        return shape.model_validate(given | parsed, context=UNITS_REQUIRED)
    except ValidationError as error:
        raise UsageError(" ".join(map(_sentence, error.errors()[:5]))) from None


def _sentence(error: ErrorDetails) -> str:
    why = _PLAINER.get(error["type"]) or error["msg"].removeprefix("Value error, ").removesuffix(".")
    return f"{str(error['loc'][0]).replace('_', ' ').capitalize()}: {why}."


def usd_in(fields: Fields, name: str) -> float | None:
    text = fields.get(name, "").strip()
    return parse_usd(text) if text else None


def json_in(fields: Fields, name: str) -> Any:
    """A field's JSON, or None. Python's own parser would let in NaN and lone surrogates, which cannot be stored."""
    try:
        return from_json(fields.get(name, "").strip() or "null", allow_inf_nan=False)
    except ValueError as error:
        raise UsageError(f"{name.capitalize()}: that is not JSON: {error}.") from None
