"""The value types of a manifest's keys, with the shorthand that people type."""

import json
import re
import shlex
from collections.abc import Callable
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationInfo, model_validator

from tackroom.core.errors import UsageError
from tackroom.core.util.globs import glob_problem
from tackroom.core.util.units import parse_duration

# A context for validation, for where nothing tells a person that a bare number would be seconds.
UNITS_REQUIRED = "units required"


def as_list(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


def one_or_more(value: Any) -> Any:
    return [value] if isinstance(value, str | dict) else value


def as_argv(value: Any) -> Any:
    return shlex.split(value) if isinstance(value, str) else value


def as_json(value: Any) -> Any:
    try:
        return json.loads(json.dumps(value, allow_nan=False))
    except (TypeError, ValueError):
        raise ValueError("it may hold only what JSON can. Put dates in quotes") from None


def short_for(key: str) -> Callable[[Any], Any]:
    """Return a validator by which text in a section's place stands for the section with this key alone."""
    return lambda value: {key: value} if isinstance(value, str) else value


def _seconds(value: Any, info: ValidationInfo) -> float:
    if info.context == UNITS_REQUIRED and re.fullmatch(r"\d+(\.\d+)?", number := str(value).strip()):
        raise ValueError(f"give it a unit, such as {number}m, {number}h or {number}d")
    try:
        return parse_duration(str(value))
    except UsageError as error:
        raise ValueError(str(error)) from None


def _dollars(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("give an amount in USD, such as 2.50")
    return value.strip().removeprefix("$") if isinstance(value, str) else value


def whole(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("give a whole number")
    return value


def _glob(pattern: str) -> str:
    if problem := glob_problem(pattern):
        raise ValueError(problem)
    return pattern


ONE_OR_A_LIST = BeforeValidator(as_list, json_schema_input_type=list[str] | str)
NonBlank = Annotated[str, Field(pattern=r"\S")]
Strings = Annotated[list[NonBlank], ONE_OR_A_LIST]
Duration = Annotated[float, BeforeValidator(_seconds, json_schema_input_type=str | float)]
Dollars = Annotated[float, Field(ge=0), BeforeValidator(_dollars, json_schema_input_type=float | str)]
Count = Annotated[int, Field(ge=1), BeforeValidator(whole)]
Globs = Annotated[list[Annotated[str, AfterValidator(_glob)]], ONE_OR_A_LIST]
Name = Annotated[str, Field(pattern=r"^[A-Za-z0-9][\w.-]*$")]


class Section(BaseModel):
    """The base class of a manifest's sections. It refuses unknown keys."""

    # Built at first use, a manifest's validator is made once, and not again for each of its parts.
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _empty_is_absent(cls, value: Any) -> Any:
        """Give its default to a key with nothing after it, such as one whose lines are all commented out."""
        if isinstance(value, dict):
            return {key: item for key, item in value.items() if item is not None or key not in cls.model_fields}
        return {} if value is None else value
