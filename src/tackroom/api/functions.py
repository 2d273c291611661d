"""A program's own functions as tools. They run in its process, outside any sandbox."""

import asyncio
import inspect
import io
import re
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import update_wrapper
from typing import Any, Generic, ParamSpec, TypeVar, overload

from pydantic_core import to_json

from tackroom.api.threads import invoke
from tackroom.core.errors import UsageError
from tackroom.core.frozen import frozen
from tackroom.core.messages import Image
from tackroom.core.tool import CallContext, Effect, Intent, OutcomeUnknown, Tool, ToolResult, ToolSpec
from tackroom.core.util.units import parse_duration
from tackroom.harness.images import image_of
from tackroom.harness.signature import Signature

ASK_SECONDS = 30
_NO_ANSWER = re.compile("Timeout|Disconnected|IncompleteRead|RemoteProtocolError|^ReadError|^WriteError")
P = ParamSpec("P")
R = TypeVar("R")
DepsT = TypeVar("DepsT", covariant=True)


def tool_result_of(value: object) -> ToolResult:
    """A function's return value as a tool result.

    A Pillow image, or the bytes of an image file, is shown as an image: alone, or in a list beside other values.
    """
    items = value if isinstance(value, list | tuple) else [value]
    shown = [_image_in(item) for item in items]
    if not any(shown):
        return ToolResult(_text(value))
    lines = []
    images = list[Image]()
    for item, image in zip(items, shown, strict=True):
        if isinstance(image, Image):
            images.append(image)
            lines.append(f"[Image {len(images)}]")
        else:
            lines.append(image or _text(item))
    return ToolResult("\n".join(lines), images=tuple(images))


def _image_in(value: object) -> Image | str | None:
    """The image, or a note in its place, or None for a value that is no picture at all."""
    pillow = sys.modules.get("PIL.Image")
    try:
        if pillow and isinstance(value, pillow.Image):
            file = io.BytesIO()
            picture = value if value.mode in ("RGB", "I;16") else value.convert("RGBA")
            picture.save(file, "PNG", compress_level=1)
            return image_of(file.getvalue())
        if isinstance(value, bytes):
            with suppress(UnicodeDecodeError):
                value.decode()
                return None
            return image_of(value)
    except (OSError, ValueError) as error:
        return f"[What the tool returned cannot be shown: {error}.]"
    return None


def _text(value: object) -> str:
    """A value as text. The tool has had its effect, so one that JSON cannot hold must not make it a failure."""
    try:
        return value if isinstance(value, str) else to_json(value, fallback=str).decode()
    except ValueError:
        return repr(value)


@dataclass(frozen=True)
class Call(Generic[DepsT]):
    """The context of one tool call, given to a tool's parameter of this type. The model never sees it.

    `key` names this one operation, and stays the same if it runs again. Pass it on as an idempotency key.
    """

    deps: DepsT
    key: str
    session: str


@frozen
class ToolOptions:
    """The options of the `tool` decorator."""

    name: str | None = None
    description: str | None = None
    idempotent: bool = False
    read_only: bool = False
    ask: bool | Callable[..., Any] = False
    timeout: float | str | None = None


class DeclaredTool(Generic[P, R]):
    """A function with its options. Calling it is calling the function."""

    def __init__(self, function: Callable[P, R], options: ToolOptions) -> None:
        update_wrapper(self, function)
        self.function = function
        self.options = options

    def __call__(self, *arguments: P.args, **named: P.kwargs) -> R:
        return self.function(*arguments, **named)

    def __get__(self, instance: object, owner: type | None = None) -> "DeclaredTool[..., R]":
        return self if instance is None else DeclaredTool(self.function.__get__(instance, owner), self.options)


@overload
def tool(function: Callable[P, R], /) -> DeclaredTool[P, R]: ...


@overload
def tool(
    *,
    name: str | None = None,
    description: str | None = None,
    idempotent: bool = False,
    read_only: bool = False,
    ask: bool | Callable[..., Any] = False,
    timeout: float | str | None = None,
) -> Callable[[Callable[P, R]], DeclaredTool[P, R]]: ...


def tool(function: Callable[..., Any] | None = None, /, **options: Any) -> Any:
    """Say how a function behaves as a tool.

    Args:
        name: What the model calls it. By default, the function's name.
        description: By default, its docstring.
        idempotent: Running it twice with one `Call.key` has the effect of once, so after a crash it may run again.
        read_only: It changes nothing, so it may always run again.
        ask: Whether a person must approve a call: True, or a function of the call's arguments.
        timeout: Seconds, or a duration such as "2m". Past it, the outcome is unknown unless the tool is read-only.
    """
    if function is not None and not callable(function):
        raise UsageError(f"tool() takes its options by name. Write @tool(name={function!r}).")
    chosen = ToolOptions(**options)
    return DeclaredTool(function, chosen) if function else lambda function: DeclaredTool(function, chosen)


class FunctionTool(Tool):
    """A Python function as a `Tool`."""

    def __init__(self, given: Callable[..., Any]) -> None:
        if not callable(given):
            raise UsageError(f"{given!r} cannot be a tool. Pass the function itself, without calling it.")
        declared = given if isinstance(given, DeclaredTool) else DeclaredTool(given, ToolOptions())
        self._function = declared.function
        self._options = declared.options
        options = self._options
        self._signature = Signature(self._function, supplied=Call, name=options.name, description=options.description)
        self._timeout = None if options.timeout is None else parse_duration(options.timeout)
        if inspect.isgeneratorfunction(self._function) or inspect.isasyncgenfunction(self._function):
            raise UsageError(f"Tool '{self.spec.name}' is a generator, so calling it would do nothing. Return a value.")
        if callable(options.ask):
            arguments = self.spec.parameters["properties"]
            try:
                inspect.signature(options.ask).bind(**_accepted_arguments(options.ask, arguments))
            except TypeError as error:
                raise UsageError(
                    f"The `ask` of tool '{self.spec.name}' is {error}. It is given, by name: {', '.join(arguments)}."
                ) from None

    @property
    def spec(self) -> ToolSpec:
        return self._signature.spec

    @property
    def effect(self) -> Effect:
        if self._options.read_only:
            return "none"
        return "idempotent" if self._options.idempotent else "outside"

    def validate(self, arguments: Mapping[str, Any]) -> Mapping[str, Any]:
        return self._signature.validate(arguments)

    async def intent(self, arguments: Mapping[str, Any]) -> Intent:
        ask = self._options.ask
        if not callable(ask):
            return Intent(asks=bool(ask))
        return Intent(
            asks=bool(await asyncio.wait_for(invoke(ask, **_accepted_arguments(ask, arguments)), ASK_SECONDS))
        )

    async def run(self, arguments: Mapping[str, Any], context: CallContext) -> ToolResult:
        supplied = dict.fromkeys(self._signature.supplied, Call(context.deps, context.key, context.session))
        try:
            async with asyncio.timeout(self._timeout):
                value = await invoke(self._function, **arguments, **supplied)
        except Exception as error:
            if self.effect == "none" or not _may_have_arrived(error, set()):
                raise
            why = f"{type(error).__name__}: {error}".removesuffix(": ")
            raise OutcomeUnknown(f"It timed out or lost its connection ({why}), and may have taken effect.") from error
        return tool_result_of(value)


def _accepted_arguments(function: Callable[..., Any], arguments: Mapping[str, Any]) -> dict[str, Any]:
    parameters = inspect.signature(function).parameters
    takes_all = any(each.kind is each.VAR_KEYWORD for each in parameters.values())
    return {name: value for name, value in arguments.items() if takes_all or name in parameters}


def _may_have_arrived(error: BaseException | None, seen: set[int]) -> bool:
    """Whether this error, or one behind it, means that a request may have arrived though no answer did."""
    if error is None or id(error) in seen or isinstance(error, ConnectionRefusedError):
        return False
    seen.add(id(error))
    # HTTP and database clients each have errors of their own for this, with nothing in common but their names.
    if isinstance(error, ConnectionError) or any(_NO_ANSWER.search(kind.__name__) for kind in type(error).__mro__):
        return True
    behind = (error.__cause__, error.__context__, *getattr(error, "exceptions", ()))
    return any(_may_have_arrived(each, seen) for each in behind)
