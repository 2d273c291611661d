"""A function's signature as a tool: its JSON Schema, and the validation of a model's arguments against it."""

import inspect
import math
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Annotated, Any

from pydantic import AliasChoices, BaseModel, ConfigDict, Field, PydanticUserError, ValidationError, create_model
from pydantic.errors import PydanticUndefinedAnnotation
from pydantic.fields import FieldInfo
from pydantic.json_schema import GenerateJsonSchema
from pydantic_core import to_json

from tackroom.core.errors import UsageError
from tackroom.core.tool import InvalidArguments, ToolSpec
from tackroom.core.util.text import describe_errors
from tackroom.harness.callables import Callee, docstring_of, name_of

_LEGAL_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")
# NaN is greater than no limit, so it would slip past every `ask` that compares an amount.
_CONFIG = ConfigDict(extra="forbid", allow_inf_nan=False)
_DEFINE_IT = "Import or define its type at the top of the module, and not under TYPE_CHECKING."


class LeanSchema(GenerateJsonSchema):
    """A JSON Schema generator that leaves out titles. They repeat the names, and every request would pay for them."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


class _ArgumentsSchema(LeanSchema):
    """It also says what pydantic enforces and leaves unsaid, and omits a default that JSON cannot hold."""

    ignored_warning_kinds = {"skipped-choice", "non-serializable-default"}  # noqa: RUF012

    def dict_schema(self, schema: Any) -> dict[str, Any]:
        made = super().dict_schema(schema)
        if schema.get("keys_schema", {}).get("type") == "int":
            made["propertyNames"] = {"pattern": "^-?[0-9]+$"}
        return made

    def decimal_schema(self, schema: Any) -> dict[str, Any]:
        made = super().decimal_schema(schema)
        for each in made.get("anyOf", ()):
            if each.get("type") == "string":
                each.setdefault("pattern", r"^-?[0-9]+(\.[0-9]+)?$")
        return made

    def default_schema(self, schema: Any) -> dict[str, Any]:
        made = super().default_schema(schema)
        if not _is_finite([schema.get("default"), made.get("default")]):
            made.pop("default", None)
        return made


class Signature:
    """The `ToolSpec` of a Python callable, and the validator of its arguments.

    An argument has the name in the schema, which is its parameter's unless that has an alias. So the model, rules,
    hooks and approvers all call it the same.
    """

    def __init__(
        self, function: Callable[..., Any], *, supplied: type, name: str | None = None, description: str | None = None
    ) -> None:
        """Read a callable's signature.

        Parameters annotated as `supplied` are filled in by tackroom. They and those that a partial binds are hidden
        from the model, so their types need not be defined.
        """
        name = name or name_of(function)
        if not _LEGAL_NAME.fullmatch(name):
            raise UsageError(
                f"'{name}' cannot be a tool's name: use up to 64 letters, digits, _ and -. Set one with tool(name=...)."
            )
        try:
            self.callee = Callee(function)
        except (TypeError, ValueError) as error:
            raise UsageError(f"The signature of tool '{name}' cannot be read: {error}.") from None
        parameters = self.callee.parameters
        self.supplied = [each.name for each in parameters if self.callee.is_annotated_as(each.annotation, supplied)]
        shown = [parameter for parameter in parameters if parameter.name not in self.supplied]
        summary, notes = _read_docstring(docstring_of(function))
        fields: dict[str, Any] = {}
        # For each argument's name, its parameter's.
        self._parameters: dict[str, str] = {}
        for parameter in shown:
            argument, field = _field(name, self.callee, parameter, notes.get(parameter.name))
            if argument in self._parameters or (argument != parameter.name and argument in self.supplied):
                raise UsageError(f"Two parameters of tool '{name}' are called '{argument}'. Change the alias.")
            # Fields go by alias, because a parameter may be called `json` or `schema`, which a pydantic field may not.
            fields[f"p{len(fields)}"] = field
            self._parameters[argument] = parameter.name
        try:
            self._model: type[BaseModel] = create_model("arguments", __config__=_CONFIG, **fields)
            self._model.model_rebuild(_types_namespace=self.callee.namespace)
            schema = self._model.model_json_schema(schema_generator=_ArgumentsSchema)
        except PydanticUndefinedAnnotation as error:
            raise UsageError(f"A parameter of tool '{name}' cannot be read: {error.message}. {_DEFINE_IT}") from None
        except PydanticUserError as error:
            raise UsageError(
                f"A parameter of tool '{name}' has a type that JSON Schema cannot express: "
                f"{error.message.split('. ')[0]}. "
                "Use plain types, dataclasses or pydantic models, and pass other objects through `deps`."
            ) from None
        del schema["title"]
        self.spec = ToolSpec(name, description or summary, schema)

    @property
    def returns(self) -> Any:
        """The return type, which is `Any` if there is none, or only a type checker knows it."""
        try:
            annotation = self.callee.evaluated(self.callee.returns)
        except Exception:
            return Any
        if annotation is type(None):
            return None
        return Any if annotation is inspect.Signature.empty else annotation

    def validate(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        """Validate arguments that were read from JSON."""
        return self._validated(arguments, self._from_json)

    def validate_objects(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        """Validate arguments that Python code gave."""
        return self._validated(arguments, lambda given: _with_lists(self._model.model_validate(given)))

    def as_arguments(self, named: Mapping[str, Any]) -> dict[str, Any]:
        """Values that Python code gave by the names of parameters, by those of the schema."""
        names = {parameter: argument for argument, parameter in self._parameters.items()}
        return {names.get(name, name): value for name, value in named.items()}

    def as_parameters(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        return {self._parameters.get(name, name): value for name, value in arguments.items()}

    def for_call(self, arguments: Mapping[str, Any]) -> tuple[list[Any], dict[str, Any]]:
        """Validated and supplied arguments, as the callable takes them: by position, and by keyword."""
        return self.callee.by_name(self.as_parameters(arguments))

    def _validated(self, arguments: Mapping[str, Any], parse: Callable[[Any], BaseModel]) -> dict[str, Any]:
        try:
            model = parse(arguments)
        except ValidationError as error:
            # Models often send null for an optional argument that they mean to leave out.
            refused = {each["loc"][0] for each in error.errors() if each["loc"]}
            optional = self._parameters.keys() - self.spec.parameters.get("required", ())
            nulls = {name for name, value in arguments.items() if value is None} & refused & optional
            if nulls:
                return self._validated({name: value for name, value in arguments.items() if name not in nulls}, parse)
            raise InvalidArguments(describe_errors(error.errors())) from None
        # A user's own pydantic models may let NaN in. One that is a default is not the model's doing.
        if _may_be_infinite(arguments) and not _is_finite(model.model_dump(warnings=False, exclude_unset=True)):
            raise InvalidArguments("every number must be finite")
        return {name: getattr(model, f"p{index}") for index, name in enumerate(self._parameters)}

    def _from_json(self, arguments: Mapping[str, Any]) -> BaseModel:
        """Validate as JSON, in which a strict model takes a date as text and a tuple as a list.

        pydantic still refuses some of what its own schema allows: 2.0 for a strict integer, a date behind a strict
        model's "before" validator, a field whose alias is a path. There the schema decides, as it is what we promised.
        """
        try:
            return _with_lists(self._model.model_validate_json(to_json(arguments)))
        except ValidationError as error:
            # The validator is slow to load, and most sessions never get here.
            from tackroom.harness.connectors.schemas import errors_in

            if next(errors_in(self.spec.parameters, arguments), None):
                raise
            of_type = any(each["type"].endswith(("_type", "is_instance_of")) for each in error.errors())
        text = to_json(_with_integers(arguments))
        return _with_lists(self._model.model_validate_json(text, strict=False if of_type else None, by_name=True))


def _with_integers(value: Any) -> Any:
    """The value with each whole number as an integer. JSON Schema does not tell 2.0 from 2."""
    if isinstance(value, dict):
        return {name: _with_integers(each) for name, each in value.items()}
    if isinstance(value, list):
        return [_with_integers(each) for each in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _with_lists(model: BaseModel) -> BaseModel:
    """pydantic makes an iterator of an `Iterable`, which a rule or a hook would use up before the tool got it."""
    for field, value in vars(model).items():
        if isinstance(value, Iterator):
            setattr(model, field, list(value))
    return model


def _may_be_infinite(value: object) -> bool:
    """Return whether anything in a value could be read as a number that is not finite, such as "nan" or "1e999"."""
    if value is None or isinstance(value, int):
        return False
    if isinstance(value, dict | list):
        return any(map(_may_be_infinite, value.values() if isinstance(value, dict) else value))
    try:
        return not isinstance(value, str | float) or not math.isfinite(float(value))
    except ValueError:
        return False


def _is_finite(value: object) -> bool:
    if isinstance(value, dict | list | tuple | set | frozenset):
        return all(map(_is_finite, value.values() if isinstance(value, dict) else value))
    return not isinstance(value, float) or math.isfinite(value)


def _field(tool: str, callee: Callee, parameter: inspect.Parameter, note: str | None) -> tuple[str, Any]:
    """Return a parameter's name in the schema, and its definition as a field."""
    name = parameter.name
    if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
        raise UsageError(f"Tool '{tool}' takes '{parameter}', which a model cannot pass by name. Name each parameter.")
    if parameter.annotation is parameter.empty:
        raise UsageError(f"Parameter '{name}' of tool '{tool}' has no type. Annotate it, as in `{name}: str`.")
    try:
        annotation = callee.evaluated(parameter.annotation)
    except Exception as error:
        raise UsageError(f"Parameter '{name}' of tool '{tool}' cannot be read: {error}. {_DEFINE_IT}") from None
    if note:
        annotation = Annotated[annotation, Field(description=note)]
    if isinstance(parameter.default, FieldInfo):
        annotation = Annotated[annotation, parameter.default]
    argument = _alias(annotation) or name
    annotation = Annotated[annotation, Field(alias=argument, validation_alias=argument)]
    if parameter.default is parameter.empty or isinstance(parameter.default, FieldInfo):
        return argument, annotation
    return argument, (annotation, parameter.default)


def _alias(annotation: Any) -> str | None:
    for each in reversed(getattr(annotation, "__metadata__", ())):
        alias = each.validation_alias if isinstance(each, FieldInfo) else None
        for choice in alias.choices if isinstance(alias, AliasChoices) else [alias]:
            if isinstance(choice, str):
                return choice
    return None


def _read_docstring(text: str) -> tuple[str, dict[str, str]]:
    """Return a docstring's description and its note on each parameter, in Google, NumPy or Sphinx style."""
    if "\n" not in text:
        return text, {}
    import docstring_parser

    parsed = docstring_parser.parse(text)
    return (parsed.description or "").strip(), {p.arg_name: p.description for p in parsed.params if p.description}
