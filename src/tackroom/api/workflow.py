"""`@workflow`: an async function whose steps are journalled, so that it survives any crash and any wait."""

import inspect
import json
import os
from collections.abc import Callable, Coroutine, Mapping, Sequence
from dataclasses import replace
from typing import Annotated, Any, TypedDict, TypeVar, Unpack, overload

from pydantic import AfterValidator, TypeAdapter
from pydantic_core import PydanticCustomError, to_json

from tackroom.api.arguments import AnyCheck, own_tools
from tackroom.api.binding import Binding
from tackroom.api.contracts import Rubric, adapter_and_schema, named_checks, with_input_and_rubric
from tackroom.api.deps import DepsFactory, caller_of, with_deps
from tackroom.api.flow import Flow
from tackroom.api.harness_options import with_capabilities
from tackroom.api.hooks import Hooks, with_hooks
from tackroom.api.permissions import Permissions, as_sequence, policy_config
from tackroom.api.runnable import Runnable
from tackroom.api.threads import blocking
from tackroom.api.values import faithful_json
from tackroom.config.lint import lint_rules
from tackroom.config.overrides import Overrides
from tackroom.contract.answer import AnswerContract
from tackroom.core.config.agent import AgentConfig, ContractConfig, Limits
from tackroom.core.errors import UsageError, did_you_mean
from tackroom.core.tool import Handoff, Intent, InvalidArguments
from tackroom.harness.signature import Signature
from tackroom.sessions.assembly.spec import AgentSpec, RunCallbacks
from tackroom.sessions.inputs import with_input
from tackroom.sessions.result import Result
from tackroom.sessions.service import StartRequest
from tackroom.steps.deferred_tool import DeferredTool
from tackroom.workflows.engine import WorkflowEngine

OutputT = TypeVar("OutputT")
Function = Callable[..., Coroutine[Any, Any, OutputT]]


class WorkflowSettings(TypedDict, total=False):
    """The keyword arguments of `workflow`."""

    name: str
    tools: Sequence[Callable[..., Any]]
    deps: object
    deps_from: DepsFactory | None
    shared_deps: bool
    checks: Sequence[AnyCheck]
    rubric: Rubric | None
    limits: Limits | None
    permissions: Permissions | Mapping[str, Any] | None
    hooks: Hooks | None
    notify: Any
    store: str | os.PathLike[str] | None


class Workflow(Runnable[OutputT]):
    """A durable function, made by `workflow`. It has an agent's commands, such as `get`, `approve` and `cancel`."""

    def __init__(self, function: Function[OutputT], settings: WorkflowSettings) -> None:
        for name in settings.keys() - WorkflowSettings.__optional_keys__:
            raise TypeError(
                f"workflow has no argument '{name}'. {did_you_mean(name, WorkflowSettings.__optional_keys__)}"
            )
        if not inspect.iscoroutinefunction(function):
            raise UsageError(f"{function!r} cannot be a workflow. Write it with `async def`.")
        self.__doc__ = function.__doc__
        self._function = function
        self._signature = Signature(function, supplied=Flow, name=settings.get("name"))
        spec = self._signature.spec
        if not self._signature.supplied:
            raise UsageError(f"The workflow '{spec.name}' takes no steps. Give it a parameter `flow: Flow`.")
        if "key" in spec.parameters["properties"]:
            raise UsageError(f"`key` names a session, so the workflow '{spec.name}' cannot have such a parameter.")
        self.as_tool = DeferredTool(spec, self._handoff_intent, "child", self._signature.validate)
        self._binding = Binding(self._agent_spec(settings), settings.get("store"))

    def _agent_spec(self, settings: WorkflowSettings) -> AgentSpec:
        spec = self._signature.spec
        adapter, schema = adapter_and_schema(self._signature.returns, "output")
        functions = named_checks(as_sequence(settings.get("checks", ())))
        config = AgentConfig(
            "",
            spec.name,
            description=spec.description,
            policy=policy_config(settings.get("permissions")),
            limits=settings.get("limits") or Limits(),
            contract=ContractConfig(revisions=0, output=schema, functions=tuple(functions), input=spec.parameters),
            needs_program=True,
            workflow=True,
        )
        config = with_capabilities(
            config, connectors=None, secrets=None, skills=False, knowledge=(), notify=settings.get("notify")
        )
        tools = own_tools(settings.get("tools", ()))
        try:
            lint_rules(config.policy.rules, tools, "", replace(config, functions=("approval", "sleep")))
        except UsageError as error:
            raise UsageError(f"{error} A workflow's rules can name the functions that it lists in tools=.") from None
        agent_spec = AgentSpec(
            config, tools=tools, answer_contract=AnswerContract(adapter, functions), live=True, code=self._code
        )
        agent_spec = with_input_and_rubric(with_hooks(agent_spec, settings.get("hooks")), None, settings.get("rubric"))
        agent_spec = with_deps(
            agent_spec,
            tools=settings.get("tools", ()),
            deps=settings.get("deps"),
            deps_from=settings.get("deps_from"),
            shared_deps=settings.get("shared_deps", False),
        )
        self.listed_tools = [tool.spec.name for tool in tools]
        # The schema alone lets through what only the types refuse, such as a `Decimal` that is no number.
        input: TypeAdapter[Any] = TypeAdapter(Annotated[dict[str, Any], AfterValidator(self._as_input)])
        return replace(agent_spec, tools=(), answer_contract=replace(agent_spec.answer_contract, input=input))

    def _as_input(self, arguments: Mapping[str, Any]) -> Mapping[str, Any]:
        try:
            return self._signature.validate(arguments)
        except InvalidArguments as error:
            raise PydanticCustomError("input", "{problems}", {"problems": str(error)}) from None

    def _handoff_intent(self, arguments: Mapping[str, Any]) -> Intent:
        return Intent(handoff=Handoff(self.name, self.name, to_json(arguments).decode()))

    async def _code(self, engine: WorkflowEngine) -> str:
        state = engine.run.state
        arguments = self._valid(json.loads(state.conversation.input or "{}"), self._signature.validate)
        supplied = dict.fromkeys(self._signature.supplied, Flow(engine))
        positional, named = self._signature.for_call({**arguments, **supplied})
        value = await self._function(*positional, **named)
        return value if isinstance(value, str) and state.config.contract.output is None else faithful_json(value)

    def _valid(self, arguments: Mapping[str, Any], validate: Callable[..., Mapping[str, Any]]) -> Mapping[str, Any]:
        try:
            return validate(arguments)
        except InvalidArguments as error:
            raise UsageError(f"The input does not fit the workflow '{self.name}': {error}.") from None

    async def arun(self, *arguments: Any, key: str | None = None, **named: Any) -> Result[OutputT]:
        """Drive a new session with the function's own arguments, until it ends or waits.

        A `key` names one session. `deps` and `context` mean what they do for an agent, unless the function has
        parameters of those names.
        """
        names = list(self._signature.spec.parameters["properties"])
        caller = caller_of(*(None if name in names else named.pop(name, None) for name in ("deps", "context")))
        if len(arguments) > len(names):
            raise UsageError(f"The workflow '{self.name}' takes: {', '.join(names) or 'no arguments'}.")
        named = self._signature.as_arguments(named)
        given = self._valid(dict(zip(names, arguments, strict=False)) | named, self._signature.validate_objects)
        stated = {name: value for name, value in given.items() if name in named or name in names[: len(arguments)]}
        request = StartRequest(with_input(self.name, stated), key=key)
        return self._binding.typed(await self._binding.service_for(caller).start(request, RunCallbacks()))

    def run(self, *arguments: Any, key: str | None = None, **named: Any) -> Result[OutputT]:
        return blocking(self.arun(*arguments, key=key, **named))

    async def aresume(
        self, session: str, *, limits: Limits | None = None, deps: object = None, context: object = None
    ) -> Result[OutputT]:
        """Go on after a crash, an answer, a sleep or a failure. A step whose failure ended it is tried again."""
        service = self._binding.service_for(caller_of(deps, context))
        overrides = Overrides().with_limits(limits)
        result = await service.resume(await service.find(session), RunCallbacks(), overrides=overrides)
        return self._binding.typed(result)

    def resume(
        self, session: str, *, limits: Limits | None = None, deps: object = None, context: object = None
    ) -> Result[OutputT]:
        return blocking(self.aresume(session, limits=limits, deps=deps, context=context))


@overload
def workflow(function: Function[OutputT], /) -> Workflow[OutputT]: ...


@overload
def workflow(**settings: Unpack[WorkflowSettings]) -> Callable[[Function[OutputT]], Workflow[OutputT]]: ...


def workflow(function: Function[Any] | None = None, /, **settings: Unpack[WorkflowSettings]) -> Any:
    """Make an async function durable. Its parameters are its input, and its return annotation is its output's type.

    The settings mean what they do for an `Agent`. `tools` lists the functions that its rules and hooks name.
    """
    return Workflow(function, settings) if function else lambda function: Workflow(function, settings)
