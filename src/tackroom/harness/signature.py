"""A function's signature as a tool: its JSON Schema, and the validation of a model's arguments against it."""

import inspect
import math
import re
from collections.abc import Callable, Mapping
from typing import Annotated, Any, get_origin

from pydantic import ConfigDict, Field, PydanticUserError, ValidationError, create_model
from pydantic.json_schema import GenerateJsonSchema

from tackroom.core.errors import UsageError
from tackroom.core.tool import InvalidArguments, ToolSpec
from tackroom.core.util.text import describe_errors

_LEGAL_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")
# NaN is greater than no limit, so it would slip past every `ask` that compares an amount.
_CONFIG = ConfigDict(extra="forbid", allow_inf_nan=False)


class LeanSchema(GenerateJsonSchema):
    """A JSON Schema generator that leaves out titles. They repeat the names, and every request would pay for them."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


class Signature:
    """The `ToolSpec` of a Python function, and the validator of its arguments."""

    def __init__(
        self, function: Callable[..., Any], *, supplied: type, name: str | None = None, description: str | None = None
    ) -> None:
        """Read a function's signature.

        Parameters annotated as `supplied` are filled in by tackroom, and hidden from the model.
        """
        name = name or getattr(function, "__name__", "")
        if not _LEGAL_NAME.fullmatch(name):
            raise UsageError(
                f"'{name}' cannot be a tool's name: use up to 64 letters, digits, _ and -. Set one with tool(name=...)."
            )
        try:
            parameters = inspect.signature(function, eval_str=True).parameters.values()
        except (NameError, TypeError, ValueError) as error:
            raise UsageError(
                f"The signature of tool '{name}' cannot be read: {error}. Define its types at the top of the module."
            ) from None
        self.supplied = [p.name for p in parameters if (get_origin(p.annotation) or p.annotation) is supplied]
        shown = [parameter for parameter in parameters if parameter.name not in self.supplied]
        summary, notes = _read_docstring(inspect.getdoc(function) or "")
        # Fields go by alias, because a parameter may be called `json` or `schema`, which a pydantic field may not.
        fields = {f"p{index}": _field(name, each, notes.get(each.name)) for index, each in enumerate(shown)}
        self._names = {f"p{index}": each.name for index, each in enumerate(shown)}
        self._optional = {each.name for each in shown if each.default is not each.empty}
        try:
            self._model = create_model("arguments", __config__=_CONFIG, **fields)
            schema = self._model.model_json_schema(schema_generator=LeanSchema)
        except PydanticUserError as error:
            raise UsageError(
                f"A parameter of tool '{name}' has a type that JSON Schema cannot express: "
                f"{error.message.split('. ')[0]}. "
                "Use plain types, dataclasses or pydantic models, and pass other objects through `deps`."
            ) from None
        del schema["title"]
        self.spec = ToolSpec(name, description or summary, schema)

    def validate(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        try:
            values = self._model.model_validate(arguments)
        except ValidationError as error:
            # Models often send null for an optional argument that they mean to leave out.
            nulls = {e["loc"][0] for e in error.errors() if e["input"] is None and len(e["loc"]) == 1} & self._optional
            if nulls:
                return self.validate({name: value for name, value in arguments.items() if name not in nulls})
            raise InvalidArguments(describe_errors(error.errors())) from None
        if "$defs" in self.spec.parameters and not _is_finite(values.model_dump(warnings=False)):
            raise InvalidArguments("every number must be finite")
        return {name: getattr(values, field) for field, name in self._names.items()}


def _is_finite(value: object) -> bool:
    """Return whether every number in a value is finite. A user's own pydantic models may let NaN in."""
    if isinstance(value, dict | list | tuple | set | frozenset):
        return all(map(_is_finite, value.values() if isinstance(value, dict) else value))
    return not isinstance(value, float) or math.isfinite(value)


def _field(tool: str, parameter: inspect.Parameter, note: str | None) -> Any:
    if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
        raise UsageError(f"Tool '{tool}' takes '{parameter}', which a model cannot pass by name. Name each parameter.")
    if parameter.annotation is parameter.empty:
        name = parameter.name
        raise UsageError(f"Parameter '{name}' of tool '{tool}' has no type. Annotate it, as in `{name}: str`.")
    field = Field(alias=parameter.name, description=note) if note else Field(alias=parameter.name)
    default = ... if parameter.default is parameter.empty else parameter.default
    return Annotated[parameter.annotation, field], default


def _read_docstring(text: str) -> tuple[str, dict[str, str]]:
    """Return a docstring's description and its note on each parameter, in Google, NumPy or Sphinx style."""
    if "\n" not in text:
        return text, {}
    import docstring_parser

    parsed = docstring_parser.parse(text)
    return (parsed.description or "").strip(), {p.arg_name: p.description for p in parsed.params if p.description}
