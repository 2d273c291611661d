"""A program's own functions as tools. They run in its process, outside any sandbox."""

import asyncio
import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import update_wrapper
from typing import Any, Generic, ParamSpec, TypeVar, overload

from pydantic_core import to_json

from tackroom.core.errors import UsageError
from tackroom.core.tool import CallContext, Effect, Intent, OutcomeUnknown, Tool, ToolResult, ToolSpec
from tackroom.core.units import parse_duration
from tackroom.harness.signature import Signature
from tackroom.sessions.api.threads import invoke

ASK_SECONDS = 30

P = ParamSpec("P")
R = TypeVar("R")
DepsT = TypeVar("DepsT", covariant=True)


@dataclass(frozen=True)
class Call(Generic[DepsT]):
    """Given to a tool's parameter of this type, which the model never sees.

    `key` names this one operation, and stays the same if it runs again. Pass it on as an idempotency key.
    """

    deps: DepsT
    key: str
    session: str


@dataclass(frozen=True, slots=True)
class Options:
    name: str | None = None
    description: str | None = None
    idempotent: bool = False
    read_only: bool = False
    ask: bool | Callable[..., Any] = False
    timeout: float | str | None = None


class Declared(Generic[P, R]):
    """A function with its options. Calling it is calling the function."""

    def __init__(self, function: Callable[P, R], options: Options) -> None:
        update_wrapper(self, function)
        self.function = function
        self.options = options

    def __call__(self, *arguments: P.args, **named: P.kwargs) -> R:
        return self.function(*arguments, **named)

    def __get__(self, instance: object, owner: type | None = None) -> "Declared[..., R]":
        return self if instance is None else Declared(self.function.__get__(instance, owner), self.options)


@overload
def tool(function: Callable[P, R], /) -> Declared[P, R]: ...


@overload
def tool(
    *,
    name: str | None = None,
    description: str | None = None,
    idempotent: bool = False,
    read_only: bool = False,
    ask: bool | Callable[..., Any] = False,
    timeout: float | str | None = None,
) -> Callable[[Callable[P, R]], Declared[P, R]]: ...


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
    chosen = Options(**options)
    return Declared(function, chosen) if function else lambda function: Declared(function, chosen)


class FunctionTool(Tool):
    def __init__(self, given: Callable[..., Any], deps: object) -> None:
        if not callable(given):
            raise UsageError(f"{given!r} cannot be a tool. Pass the function itself, without calling it.")
        declared = given if isinstance(given, Declared) else Declared(given, Options())
        self._function, self._options, self._deps = declared.function, declared.options, deps
        options = self._options
        self._signature = Signature(self._function, supplied=Call, name=options.name, description=options.description)
        self._timeout = None if options.timeout is None else parse_duration(options.timeout)
        if inspect.isgeneratorfunction(self._function) or inspect.isasyncgenfunction(self._function):
            raise UsageError(f"Tool '{self.spec.name}' is a generator, so calling it would do nothing. Return a value.")

    @property
    def spec(self) -> ToolSpec:
        return self._signature.spec

    @property
    def effect(self) -> Effect:
        return "none" if self._options.read_only else "idempotent" if self._options.idempotent else "outside"

    def validate(self, arguments: Mapping[str, Any]) -> Mapping[str, Any]:
        return self._signature.validate(arguments)

    async def intent(self, arguments: Mapping[str, Any]) -> Intent:
        ask = self._options.ask
        if not callable(ask):
            return Intent(asks=bool(ask))
        parameters = inspect.signature(ask).parameters
        takes_all = any(each.kind is each.VAR_KEYWORD for each in parameters.values())
        named = {name: value for name, value in arguments.items() if takes_all or name in parameters}
        return Intent(asks=bool(await asyncio.wait_for(invoke(ask, **named), ASK_SECONDS)))

    async def run(self, arguments: Mapping[str, Any], context: CallContext) -> ToolResult:
        supplied = dict.fromkeys(self._signature.supplied, Call(self._deps, context.key, context.session))
        try:
            async with asyncio.timeout(self._timeout):
                value = await invoke(self._function, **arguments, **supplied)
        except Exception as error:
            # HTTP and database clients each have a timeout error of their own, with no common base but its name.
            if not any("Timeout" in kind.__name__ for kind in type(error).__mro__):
                raise
            if self.effect == "none":
                raise TimeoutError(str(error) or "it ran out of time") from error
            raise OutcomeUnknown(f"It timed out, and may still take effect. {error}".strip()) from error
        return ToolResult(value if isinstance(value, str) else _as_json(value))


def _as_json(value: object) -> str:
    """The tool has had its effect, so a value that JSON cannot hold must not turn it into a failure."""
    try:
        return to_json(value, fallback=str).decode()
    except ValueError:
        return repr(value)
