"""`Flow`: the steps that a workflow's code can take."""

import inspect
import json
from collections.abc import Awaitable, Callable, Coroutine, Mapping
from contextlib import suppress
from datetime import timedelta
from functools import cached_property
from itertools import count
from typing import TYPE_CHECKING, Any, TypeVar, overload

from pydantic import PydanticUndefinedAnnotation, PydanticUserError, TypeAdapter, ValidationError
from pydantic_core import PydanticSerializationError

from tackroom.api.functions import DeclaredTool, FunctionTool
from tackroom.api.runnable import Runnable
from tackroom.api.values import NoFaithfulForm, faithful_json
from tackroom.core.errors import UsageError
from tackroom.core.frozen import frozen
from tackroom.core.tool import Handoff, Intent, OutcomeUnknown, Tool, ToolResult, ToolSpec
from tackroom.core.util.text import describe_errors
from tackroom.core.util.units import parse_duration
from tackroom.journal.state.calls import PastCall
from tackroom.sessions.inputs import canonical_json
from tackroom.sessions.queries import get_result
from tackroom.sessions.result import Result
from tackroom.steps.deferred_tool import DeferredTool
from tackroom.workflows.engine import MustAwait, StepFailed, WorkflowEngine

if TYPE_CHECKING:
    from tackroom.sessions.children import Subagents

T = TypeVar("T")
Step = Coroutine[Any, Any, T]
_ASK = DeferredTool(ToolSpec("ask_user", "", {}), lambda given: Intent(question=given["question"]))


@frozen
class Approval:
    """A person's answer to `Flow.approve`. It is true if the approval was given.

    `by` is None for a request that expired, or that a standing approval answered.
    """

    approved: bool
    by: str | None
    reason: str

    def __bool__(self) -> bool:
        return self.approved


class Flow:
    """The steps of a workflow, given to its parameter of this type. Await each; one that has ended never runs again."""

    def __init__(self, engine: WorkflowEngine) -> None:
        self._engine = engine
        self._tools: dict[object, _FunctionStep] = {}

    @property
    def session(self) -> str:
        return self._engine.run.state.id

    @overload
    def call(self, function: Callable[..., Awaitable[T]], /, *arguments: Any, **named: Any) -> Step[T]: ...

    @overload
    def call(self, function: Callable[..., T], /, *arguments: Any, **named: Any) -> Step[T]: ...

    def call(self, function: Callable[..., Any], /, *arguments: Any, **named: Any) -> Step[Any]:
        """Call a tool, or raise `StepFailed`. Its value comes back through JSON, as its annotated type."""
        # A partial or a callable object may be new at each call, or have no hash, so only functions are remembered.
        is_lasting = inspect.isroutine(function) or isinstance(function, DeclaredTool)
        tool = self._tools.get(function) if is_lasting else None
        if tool is None:
            tool = _FunctionStep(function)
        if is_lasting:
            self._tools[function] = tool
        returns = tool.returns
        names = list(tool.spec.parameters["properties"])
        if len(arguments) > len(names):
            raise UsageError(f"{tool.spec.name} takes {len(names)} arguments, and was given {len(arguments)}.")

        id = self._engine.next_id()
        text = _as_json(dict(zip(names, arguments, strict=False)) | tool.as_arguments(named))

        async def value() -> Any:
            past = _succeeded(id, await self._engine.step(id, tool, text))
            if past.answered and past.answered.answer == "done":
                return await self._lost_value(id, past.tool, past.answered.text, returns)
            try:
                return returns.validate_json(past.result, by_name=True)
            except ValidationError as error:
                problems = describe_errors(error.errors())
                raise UsageError(f"{id} ({past.tool}) gave a value that is not of its type: {problems}.") from None

        return MustAwait(f"{id} ({tool.spec.name})", value(), self._engine.fail)

    async def _lost_value(self, id: str, tool: str, text: str, returns: TypeAdapter[Any]) -> Any:
        """The value of a step that a person has settled as done: their note or, failing that, their answer."""
        attempts = count(1)
        while True:
            for candidate in (json.dumps(text), text) if text else ("null",):
                with suppress(ValidationError):
                    return returns.validate_json(candidate, strict=candidate is not text)
            question = (
                f"{id} ({tool}) took effect, but its value was lost. Give it: {json.dumps(returns.json_schema())}"
            )
            asked = f"{id}.value{next(attempts)}"
            text = _succeeded(asked, await self._engine.step(asked, _ASK, _as_json({"question": question}))).result

    def run(self, agent: Runnable[T], task: str | None = None, *, input: object = None) -> Step[Result[T]]:
        """Run an agent or a workflow, as a child. `StepFailed` if it does not finish. Read its verdict yourself."""
        if not isinstance(agent, Runnable):
            raise UsageError(f"{agent!r} is no Agent or workflow. For a function, use flow.call.")
        run = self._engine.run
        binding = agent._binding
        children: Subagents = run.children  # type: ignore[assignment]
        # Under the step's own name, since agents that were given none all have the same.
        id = self._engine.next_id()
        children.workflow_agents[id] = binding.spec

        def intends(given: Mapping[str, Any]) -> Intent:
            return Intent(
                handoff=Handoff(id, given.get("task", ""), json.dumps(given["input"]) if "input" in given else None)
            )

        given = {
            name: each for name, each in (("agent", agent.name), ("task", task), ("input", input)) if each is not None
        }
        tool = DeferredTool(ToolSpec("delegate", "", {}), intends, "child")
        arguments = _as_json(given)

        async def result() -> Result[T]:
            past = _succeeded(id, await self._engine.step(id, tool, arguments))
            del children.workflow_agents[id]
            return binding.typed(await get_result(run.journal.store, past.child or ""))

        return MustAwait(f"{id} ({agent.name})", result(), self._engine.fail)

    def approve(self, what: str, /, **details: Any) -> Step[Approval]:
        """Wait for a person's yes or no. They see `what` and the details."""

        def approval(id: str, past: PastCall) -> Approval:
            answered = past.answered
            reason = answered.text if answered else past.result
            # An approver who changed the details has not approved what was asked.
            agreed = past.outcome == "succeeded" and not (answered and answered.arguments)
            return Approval(agreed, answered.by if answered else None, reason)

        tool = DeferredTool(ToolSpec("approval", what, {}), lambda _: Intent(asks=True))
        return self._step(tool, {"what": what, **details}, approval)

    def ask(self, question: str) -> Step[str]:
        """Wait for a person's answer. `StepFailed` if they decline."""
        return self._step(_ASK, {"question": question}, lambda id, past: _succeeded(id, past).result)

    def sleep(self, duration: float | str | timedelta) -> Step[None]:
        """Wait for some seconds, or such as "2d". For a long wait the session stops, and is `ready` once it is over."""
        given = duration.total_seconds() if isinstance(duration, timedelta) else duration
        seconds = 0.0 if not isinstance(given, str) and given <= 0 else parse_duration(given)
        tool = DeferredTool(ToolSpec("sleep", "", {}), lambda given: Intent(sleep=given["seconds"]))

        def slept(id: str, past: PastCall) -> None:
            _succeeded(id, past)

        return self._step(tool, {"seconds": seconds}, slept)

    def parallel(self, *branches: Awaitable[Any]) -> Step[list[Any]]:
        """Run steps, or coroutines that take steps, concurrently. All finish, and then the first error is raised."""
        if not all(map(inspect.isawaitable, branches)):
            raise UsageError("flow.parallel takes steps that are not yet awaited. For a list: flow.parallel(*steps).")
        id = self._engine.next_id()
        return MustAwait(f"{id} (parallel)", self._engine.parallel(id, branches), self._engine.fail)

    def _step(self, tool: Tool, arguments: Mapping[str, Any], value: Callable[[str, PastCall], T]) -> Step[T]:
        # Numbered now and not when it is awaited, since only the order in which steps are made is the code's own.
        id = self._engine.next_id()
        text = _as_json(arguments)

        async def take() -> T:
            return value(id, await self._engine.step(id, tool, text))

        return MustAwait(f"{id} ({tool.spec.name})", take(), self._engine.fail)


def _succeeded(id: str, past: PastCall) -> PastCall:
    if past.outcome != "succeeded":
        raise StepFailed(id, past.tool, past.outcome, past.result)
    return past


def _as_json(arguments: Mapping[str, Any]) -> str:
    try:
        return canonical_json(arguments)
    except (PydanticSerializationError, ValueError) as error:
        raise UsageError(f"A step's arguments must be plain data: {error}. Pass other objects through deps=.") from None


class _FunctionStep(FunctionTool):
    """A function as a workflow's step. Its result is always JSON, which the workflow's code reads back."""

    @cached_property
    def returns(self) -> TypeAdapter[Any]:
        annotation = self._signature.returns
        try:
            adapter: TypeAdapter[Any] = TypeAdapter(annotation)
            adapter.rebuild(_types_namespace=self._signature.callee.namespace)
        except PydanticUndefinedAnnotation:
            return TypeAdapter(Any)
        except PydanticUserError:
            raise UsageError(
                f"A step's value is kept as JSON, which cannot hold {annotation!r}. Return plain data."
            ) from None
        return adapter

    def as_arguments(self, named: Mapping[str, Any]) -> dict[str, Any]:
        return self._signature.as_arguments(named)

    def _result(self, value: object) -> ToolResult:
        try:
            return ToolResult(faithful_json(value))
        except NoFaithfulForm as problem:
            text = f"It has run, but what it returned cannot be kept: {problem}. Return plain data."
            # A resume tries a failed step again, which would repeat this one's effect.
            if self.effect == "outside":
                raise OutcomeUnknown(text) from None
            return ToolResult(text, failed=True)
