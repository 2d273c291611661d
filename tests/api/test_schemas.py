"""Whatever fits the schema that a tool publishes is accepted."""

import math
import random
import re
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum, IntEnum
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple
from uuid import UUID

import jsonschema
import pytest
from pydantic import AliasChoices, AliasPath, BaseModel, ConfigDict, Field, Strict, StrictInt, model_validator
from pydantic.alias_generators import to_camel
from typing_extensions import TypedDict

from tackroom.api.functions import Call
from tackroom.core.tool import InvalidArguments
from tackroom.harness.signature import Signature


class Colour(Enum):
    red = "red"
    blue = "blue"


class Level(IntEnum):
    low = 1
    high = 2


class Order(BaseModel):
    model_config = ConfigDict(strict=True, alias_generator=to_camel)

    due_on: date
    placed_at: datetime
    colour: Colour
    level: Level
    order_id: UUID
    size: tuple[int, float]
    price: Decimal
    tags: frozenset[str]
    parts: list["Order"] = []


class Checked(Order):
    @model_validator(mode="before")
    @classmethod
    def unchanged(cls, given):
        return given


class Aliased(BaseModel):
    first: int = Field(validation_alias=AliasPath("names", 0))
    second: str = Field(validation_alias=AliasChoices("2nd", "zweite"))
    most: float = math.inf


@dataclass
class Point:
    x: int
    on: date


class Row(TypedDict):
    count: int


class Pair(NamedTuple):
    left: int
    right: Colour


TYPES = [
    *(int, float, str, bool, bytes, Any, Decimal, date, datetime, time, timedelta, UUID, Path, Colour, Level),
    *(Order, Checked, Aliased, Point, Row, Pair, StrictInt, Literal[1, "a"], Iterable[int]),
    *(Annotated[kind, Strict()] for kind in (date, Decimal, UUID, Colour, Level, tuple[int, ...], set[int], Path)),
    *(dict[int, str], dict[Colour, Order], dict[date, int], list[Order | Point], Order | None, tuple[Checked, Point]),
]
FORMATS = {
    "date": ["2026-02-28"],
    "date-time": ["2026-02-28T10:00:00Z", "2026-02-28T10:00:00.5+02:00"],
    "time": ["10:00:00Z"],
    "duration": ["P1DT2H"],
    "uuid": ["123e4567-e89b-12d3-a456-426614174000"],
}
TEXTS = ["", "7", "-2", "1.50", "Größe", "null", "[1]"]


def candidate(schema, top, pick, depth=0):
    """A value that probably fits. The test asks jsonschema whether it does."""
    if "$ref" in schema:
        return candidate(top["$defs"][schema["$ref"].rpartition("/")[2]], top, pick, depth)
    if "anyOf" in schema:
        return candidate(pick.choice(schema["anyOf"]), top, pick, depth)
    if "enum" in schema:
        value = pick.choice(schema["enum"])
        return pick.choice([value, float(value)]) if isinstance(value, int) else value

    def inner(part):
        return candidate(part if isinstance(part, dict) else {}, top, pick, depth + 1)

    match schema.get("type"):
        case "object" if "properties" in schema:
            wanted = [name for name in schema["properties"] if name in schema["required"] or pick.random() < 0.3]
            extra = {"extra": 1} if depth and pick.random() < 0.1 else {}
            return {name: inner(schema["properties"][name]) for name in wanted} | extra
        case "object":
            key = inner({"type": "string", **schema.get("propertyNames", {})})
            return {key: inner(schema.get("additionalProperties"))}
        case "array" if "prefixItems" in schema:
            return [inner(part) for part in schema["prefixItems"]]
        case "array":
            return [inner(schema.get("items")) for _ in range(pick.randrange(3) if depth < 4 else 0)]
        case "string":
            return pick.choice(FORMATS.get(schema.get("format"), TEXTS))
        case "integer":
            return pick.choice([0, -3, 2.0, 2**70, 1e20])
        case "number":
            return pick.choice([0, 0.1, -1e300, 2**70])
        case "boolean":
            return pick.choice([True, False])
        case "null":
            return None
    return pick.choice([None, 1.5, "nan", {"a": [1]}])


def signature_for(annotation):
    def take(value): ...

    take.__annotations__ = {"value": annotation}
    return Signature(take, supplied=Call)


@pytest.mark.parametrize("annotation", TYPES, ids=lambda each: re.sub(r"\w+\.", "", str(each)))
def test_every_value_that_fits_the_published_schema_is_accepted(annotation):
    signature = signature_for(annotation)
    schema = signature.spec.parameters
    validator = jsonschema.Draft202012Validator(schema)
    pick = random.Random(0)
    fitting = list(filter(validator.is_valid, (candidate(schema, schema, pick) for _ in range(60))))
    assert len(fitting) > 10
    for arguments in fitting:
        assert list(signature.validate(arguments)) == ["value"], arguments


@pytest.mark.parametrize(
    ("annotation", "value", "problem"),
    [
        (StrictInt, "7", "valid integer"),
        (StrictInt, True, "valid integer"),
        (Annotated[date, Strict()], 86400, "valid date"),
        (Annotated[date, Strict()], "2026-02-28T00:00:00", "valid date"),
        (float, "nan", "finite"),
        (Aliased, {"first": 1, "2nd": "b", "most": "inf"}, "names.0"),
        (Aliased, {"names": [1], "2nd": "b", "most": "inf"}, "finite"),
        (Aliased, {"first": 1, "2nd": "b", "most": math.inf}, "finite"),
    ],
)
def test_what_a_strict_type_or_a_limit_would_not_have_is_still_refused(annotation, value, problem):
    with pytest.raises(InvalidArguments, match=problem):
        signature_for(annotation).validate({"value": value})


def test_a_default_that_json_cannot_hold_is_left_out_of_the_schema():
    def take(most: float = math.inf, after: int | str = object()): ...

    signature = Signature(take, supplied=Call)
    assert [each.get("default") for each in signature.spec.parameters["properties"].values()] == [None, None]
    assert signature.validate({"after": None}) == {"most": math.inf, "after": take.__defaults__[1]}
