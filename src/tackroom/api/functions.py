"""A program's own functions as tools. They run in its process, outside any sandbox."""

import asyncio
import inspect
import io
import re
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial, update_wrapper
from typing import Any, Generic, ParamSpec, TypeVar, overload

from tackroom.api.threads import invoke
from tackroom.api.values import NoFaithfulForm, faithful_json
from tackroom.core.errors import UsageError
from tackroom.core.frozen import frozen
from tackroom.core.messages import Image
from tackroom.core.tool import CallContext, Effect, Intent, OutcomeUnknown, Tool, ToolResult, ToolSpec
from tackroom.core.util.units import parse_duration
from tackroom.harness.callables import LOCAL_TYPES, Callee, layers, local_types, name_of
from tackroom.harness.images import image_of
from tackroom.harness.signature import Signature

ASK_SECONDS = 30
_NO_ANSWER = re.compile("Timeout|Disconnected|IncompleteRead|RemoteProtocolError|^ReadError|^WriteError")
P = ParamSpec("P")
R = TypeVar("R")
DepsT = TypeVar("DepsT", covariant=True)


def tool_result_of(value: object) -> ToolResult:
    """A function's return value as a tool result. Raises `NoFaithfulForm`.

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
    return value if isinstance(value, str) else faithful_json(value)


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
        self.__name__ = name_of(function)
        self.function = function
        self.options = options

    def __call__(self, *arguments: P.args, **named: P.kwargs) -> R:
        return self.function(*arguments, **named)

    def __get__(self, instance: object, owner: type | None = None) -> "DeclaredTool[..., R]":
        # A partial or a callable object that is kept in a class takes no `self`.
        if instance is None or isinstance(self.function, partial) or not hasattr(self.function, "__get__"):
            return self
        bound = DeclaredTool(self.function.__get__(instance, owner), self.options)
        setattr(bound, LOCAL_TYPES, getattr(self, LOCAL_TYPES, {}))
        return bound


def options_of(function: Callable[..., Any]) -> ToolOptions:
    """The options of a tool, also behind a partial or a decorator, which must not shed its `ask`."""
    return next((each.options for each in layers(function) if isinstance(each, DeclaredTool)), ToolOptions())


@overload
def tool(
    function: Callable[P, R],
    /,
    *,
    name: str | None = None,
    description: str | None = None,
    idempotent: bool = False,
    read_only: bool = False,
    ask: bool | Callable[..., Any] = False,
    timeout: float | str | None = None,
) -> DeclaredTool[P, R]: ...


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
    """Say how a function behaves as a tool. Around another tool, it changes only the options that it is given.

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
    # A wrong option is an error on this line, and not where the decorator is applied.
    ToolOptions(**options)

    def declare(function: Callable[..., Any]) -> DeclaredTool[..., Any]:
        declared = DeclaredTool(function, replace(options_of(function), **options))
        setattr(declared, LOCAL_TYPES, local_types(function))
        return declared

    return declare if function is None else declare(function)


class FunctionTool(Tool):
    """A Python function as a `Tool`."""

    def __init__(self, given: Callable[..., Any]) -> None:
        if not callable(given):
            raise UsageError(f"{given!r} cannot be a tool. Pass the function itself, without calling it.")
        self._function = given.function if isinstance(given, DeclaredTool) else given
        self._options = options_of(given)
        options = self._options
        self._signature = Signature(given, supplied=Call, name=options.name, description=options.description)
        self._timeout = None if options.timeout is None else parse_duration(options.timeout)
        if self._signature.callee.is_generator:
            raise UsageError(f"Tool '{self.spec.name}' is a generator, so calling it would do nothing. Return a value.")
        if callable(options.ask):
            arguments = self._for_ask(self.spec.parameters["properties"])
            asking = Callee(options.ask)
            try:
                inspect.Signature(asking.parameters).bind(**_accepted_arguments(asking, arguments))
            except TypeError as error:
                raise UsageError(
                    f"The `ask` of tool '{self.spec.name}' is {error}. It is given, by name: {', '.join(arguments)}."
                ) from None

    def _for_ask(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        """What the function will get, so an `ask` that was written for it also serves a partial of it."""
        return self._signature.callee.fixed | self._signature.as_parameters(arguments)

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
        accepted = _accepted_arguments(Callee(ask), self._for_ask(arguments))
        return Intent(asks=bool(await asyncio.wait_for(invoke(ask, **accepted), ASK_SECONDS)))

    async def run(self, arguments: Mapping[str, Any], context: CallContext) -> ToolResult:
        supplied = dict.fromkeys(self._signature.supplied, Call(context.deps, context.key, context.session))
        try:
            async with asyncio.timeout(self._timeout):
                positional, named = self._signature.for_call({**arguments, **supplied})
                value = await invoke(self._function, *positional, **named)
        except Exception as error:
            if self.effect == "none" or not _may_have_arrived(error, set()):
                raise
            why = f"{type(error).__name__}: {error}".removesuffix(": ")
            raise OutcomeUnknown(f"It timed out or lost its connection ({why}), and may have taken effect.") from error
        return self._result(value)

    def _result(self, value: object) -> ToolResult:
        try:
            return tool_result_of(value)
        except NoFaithfulForm as problem:
            # A model takes a failure to mean that nothing happened, and would call again.
            effect = "" if self.effect == "none" else " and has had its effect, so do not repeat the call"
            return ToolResult(f"The tool has run{effect}. What it returned cannot be shown: {problem}.", failed=True)


def _accepted_arguments(callee: Callee, arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Those that it takes. What a partial has fixed stays so, whatever the model calls its own arguments."""
    names = {each.name for each in callee.parameters}
    if any(each.kind is each.VAR_KEYWORD for each in callee.parameters):
        names = arguments.keys() - callee.fixed.keys()
    return {name: value for name, value in arguments.items() if name in names}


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
