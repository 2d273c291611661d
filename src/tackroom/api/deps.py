"""Converting a program's `deps`, `deps_from`, `context` and function of instructions."""

import inspect
import json
import logging
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import (
    AbstractAsyncContextManager,
    AbstractContextManager,
    AsyncExitStack,
    asynccontextmanager,
    contextmanager,
    suppress,
)
from dataclasses import replace
from functools import partial
from typing import Any

from pydantic import PydanticUserError, TypeAdapter
from pydantic_core import PydanticSerializationError

from tackroom.api.functions import options_of
from tackroom.api.permissions import as_sequence
from tackroom.api.threads import invoke
from tackroom.core.errors import UsageError, require_types
from tackroom.core.util.fingerprint import Fingerprint, fingerprint_of
from tackroom.harness.callables import layers, name_of
from tackroom.sessions.assembly.spec import AgentSpec, Caller, Deps, DepsSource
from tackroom.sessions.inputs import canonical_json

CONTEXT_CHARACTERS = 4096
# How pydantic writes a `SecretStr`.
_MASKED = '"**********"'
DepsFactory = Callable[[Any], object]
Instructions = str | Callable[[Any], Any]


class _AnyContext:
    def __repr__(self) -> str:
        return "ANY"


# The default of a filter. It is not None, so that a user's id which is missing never stands for every user.
ANY: Any = _AnyContext()


def caller_of(deps: object, context: object) -> Caller:
    return Caller(context=None if context is None else context_json(context), deps=_deps_of_a_run(deps))


def _deps_of_a_run(deps: object) -> Deps | None:
    """Such deps are somebody's own. Where their values do not say whose, only that very object is the same."""
    if deps is None:
        return None
    fingerprint = fingerprint_of(deps)
    if fingerprint.is_opaque:
        fingerprint = replace(fingerprint, values=fingerprint.instance)
    return Deps(deps, fingerprint)


def context_filter(context: object) -> str | None:
    return None if context is ANY else context_json(context)


def context_json(context: object) -> str:
    try:
        text = canonical_json(context)
    except (PydanticSerializationError, ValueError) as error:
        raise UsageError(
            f"The context cannot be written as JSON: {error}. Give plain data, such as the user's id, and build live "
            "objects from it with deps_from=."
        ) from None
    if text in ("null", '""', "{}", "[]"):
        raise UsageError(f"The context is {context!r}, which names nobody. Give a value such as the user's id.")
    if _MASKED in text:
        raise UsageError("The context is stored, so it must hold no secret. Look that up in deps_from=.")
    if len(text) > CONTEXT_CHARACTERS:
        raise UsageError(f"The context is over {CONTEXT_CHARACTERS:,} characters. Give ids, and load the rest by them.")
    return text


def with_deps(
    spec: AgentSpec, tools: Sequence[Any], *, deps: object, deps_from: DepsFactory | None, shared_deps: bool
) -> AgentSpec:
    require_types(shared_deps=(shared_deps, bool))
    if deps_from is not None and deps is not None:
        raise UsageError("Give deps= or deps_from=, and not both. The function can return what all users share too.")
    build = None
    if deps_from is not None:
        _require_one_parameter(deps_from, "deps_from", "the session's context")
        build = partial(_built, deps_from, _context_adapter(deps_from))
    source = DepsSource(
        given=None if deps is None else Deps(deps, fingerprint_of(deps)),
        build=build,
        are_shared=shared_deps,
        of_tools=dict(_bound_objects(tools)),
    )
    return replace(spec, deps=source)


def with_instructions(spec: AgentSpec, function: Callable[[Any], Any]) -> AgentSpec:
    _require_one_parameter(function, "instructions", "the run's deps")

    async def instructions(deps: object) -> str:
        with _reported("instructions"):
            text = await invoke(function, deps)
        if not isinstance(text, str):
            raise UsageError(f"The function in instructions= returned a {type(text).__name__}. Return a str.")
        return text

    return replace(spec, instructions=instructions, config=replace(spec.config, needs_program=True))


def _bound_objects(tools: Sequence[Any]) -> Iterator[tuple[str, Fingerprint]]:
    """What partials, bound methods and callable objects hold. They are deps by another name."""
    for tool in filter(callable, as_sequence(tools)):
        held = [value for layer in layers(tool) for value in _held_by(layer)]
        if held:
            yield options_of(tool).name or name_of(tool), fingerprint_of(held[0] if len(held) == 1 else tuple(held))


def _held_by(layer: object) -> list[object]:
    if isinstance(layer, partial):
        return [*layer.args, *(layer.keywords[name] for name in sorted(layer.keywords))]
    # A callable object comes as its `__call__`.
    return [layer.__self__] if inspect.ismethod(layer) else []


def _require_one_parameter(function: Any, argument: str, what: str) -> None:
    try:
        # A built-in may have no signature to look at.
        with suppress(ValueError):
            inspect.signature(function).bind(None)
    except TypeError:
        raise UsageError(f"{argument}= takes a function of one argument, {what}.") from None


def _context_adapter(deps_from: DepsFactory) -> TypeAdapter[Any] | None:
    """The type that the function's parameter is annotated with, if pydantic can make that from JSON."""
    with suppress(NameError, ValueError, PydanticUserError):
        first = next(iter(inspect.signature(deps_from).parameters.values()))
        annotation = first.annotation
        if isinstance(annotation, str):
            annotation = eval(annotation, getattr(inspect.unwrap(deps_from), "__globals__", {}))
        if annotation is not first.empty:
            return TypeAdapter(annotation)
    return None


@asynccontextmanager
async def _built(deps_from: Any, adapter: TypeAdapter[Any] | None, context: str) -> AsyncIterator[object]:
    """The deps for one run. A generator yields them, and is taken to its end once the run stops."""
    async with AsyncExitStack() as stack:
        with _reported("deps_from"):
            value = adapter.validate_json(context) if adapter else json.loads(context)
            deps = await invoke(deps_from, value)
            manager = _context_manager(deps_from, deps)
            if isinstance(manager, AbstractAsyncContextManager):
                deps = await stack.enter_async_context(manager)
            elif isinstance(manager, AbstractContextManager):
                deps = await invoke(manager.__enter__)
                stack.push_async_callback(invoke, manager.__exit__, None, None, None)
        try:
            yield deps
        finally:
            try:
                await stack.aclose()
            except Exception:
                # The run has had its effects, so its result must still be returned.
                logging.getLogger("tackroom").exception("The function in deps_from= failed after its yield")


def _context_manager(deps_from: Any, returned: object) -> object:
    """What enters and leaves the function's generator, if it is one. `contextlib` may have decorated it already."""
    if inspect.isasyncgen(returned):
        return asynccontextmanager(lambda: returned)()
    if inspect.isgenerator(returned):
        return contextmanager(lambda: returned)()
    # A client that a plain function returns is a context manager too, but it may be one that all runs share.
    yields = any(inspect.isgeneratorfunction(each) or inspect.isasyncgenfunction(each) for each in layers(deps_from))
    return returned if yields else None


@contextmanager
def _reported(argument: str) -> Iterator[None]:
    """One user's trouble must end that run alone, and not a worker that serves all the others."""
    try:
        yield
    except Exception as error:
        raise UsageError(f"The function in {argument}= raised {type(error).__name__}: {error}") from error
