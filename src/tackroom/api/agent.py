"""`Agent`: the Python API of an agent and its sessions. Each blocking method waits for its async counterpart."""

import os
from collections.abc import AsyncGenerator, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, TypedDict, TypeVar, Unpack, overload

from tackroom.api.agent_spec import build_agent_spec
from tackroom.api.arguments import AnyCheck, AnyModel, AnyTool, Settings
from tackroom.api.binding import Binding
from tackroom.api.contracts import Rubric
from tackroom.api.conversation import Conversation
from tackroom.api.hooks import Hooks
from tackroom.api.permissions import Permissions, as_sequence
from tackroom.api.runnable import Runnable
from tackroom.api.stream import StreamEvent, streamed
from tackroom.api.threads import blocking, blocking_iterator
from tackroom.config.attempts import paired
from tackroom.config.model_names import model_name
from tackroom.config.overrides import Overrides
from tackroom.core.config.agent import Limits, RecordMode
from tackroom.core.config.model_settings import ChosenEffort, GivenSettings, parse_effort
from tackroom.core.errors import UsageError, did_you_mean, require_types
from tackroom.core.harness import Harness
from tackroom.core.model import Model, ModelBackend
from tackroom.core.workspace import BranchOptions
from tackroom.journal.events import UserSaid
from tackroom.sessions.assembly.spec import PASSED_IN, AgentSpec, RunCallbacks
from tackroom.sessions.attachments import Attachments, attached
from tackroom.sessions.inputs import DEFAULT_TASK, with_input
from tackroom.sessions.result import Result
from tackroom.sessions.service import StartRequest

OutputT = TypeVar("OutputT")
Directory = str | os.PathLike[str]
_OPTIONAL_TEXT = (str, type(None))


class AgentSettings(TypedDict, total=False):
    """The keyword arguments of `Agent`."""

    name: str
    description: str
    instructions: str
    tools: Sequence[AnyTool]
    deps: object
    input: Any
    rubric: str | Rubric | None
    checks: Sequence[AnyCheck]
    protect: Sequence[str]
    may_change: Sequence[str]
    tests: Sequence[str]
    revisions: int
    limits: Limits | None
    permissions: Permissions | Mapping[str, Any] | None
    fallback: Sequence[AnyModel]
    settings: GivenSettings
    repo: Directory | None
    sandbox: str | None
    runtime: Settings | None
    secrets: Mapping[str, Settings] | None
    connectors: Mapping[str, Settings] | None
    subagents: Sequence["Agent[Any]"]
    skills: Sequence[str] | bool
    memory: bool
    knowledge: Sequence[str]
    hooks: Hooks | None
    notify: str | Settings | Sequence[str | Settings] | None
    harness: Harness | None
    guest: str | Settings | None
    record: RecordMode
    store: Directory | None


class Agent(Runnable[OutputT]):
    """A model with its tools, rules, limits and contract. It holds no session, so one agent can serve many at once.

    Args:
        model: `PROVIDER:NAME`, or a `Model`. By default, the one that the environment implies.
        name: With `repo`, it says which sessions are this agent's. Give each agent that shares a store its own.
        description: What it is for. An agent that may delegate to it reads this.
        instructions: Added to the system prompt.
        tools: Functions, plain or decorated with `tool`, and the names of further built-in tools, such as "ask_user".
        deps: What a tool finds in `Call.deps`.
        input: The type of a session's input, or its JSON Schema.
        output: The type of the answer (structured output), or its JSON Schema.
        checks: Functions of the output, or of the output and the `Evidence`; and commands to run on the changed files.
        rubric: What a model is to judge (LLM-as-judge), where no check can.
        protect: Paths that must not change, written as in .gitignore.
        may_change: Tests that the task is meant to change, written the same way.
        tests: Paths that count as tests beside the usual layouts.
        revisions: How often a rejected result goes back to the model.
        limits: On cost, steps and time. By default, those of `Limits()`.
        permissions: Rules that allow, ask about or deny calls.
        fallback: Models to use, in order, when the one before fails.
        settings: `effort`, `temperature`, `top_p`, `thinking` and `extra_body`, as a mapping or a `ModelSettings`.
        repo: A directory to work on, in a private clone. It brings a sandbox and the built-in tools.
        sandbox: "bwrap", "docker" or "none". Without `repo`, the agent starts in an empty directory.
        runtime: The keys of a manifest's `runtime`: image, setup, mounts, env, memory and the other limits.
        secrets: By name, each with the keys that it has in a manifest.
        connectors: MCP servers by name, each with the keys that it has in a manifest.
        subagents: Agents that it may delegate to. It knows each by its `name` and `description`.
        skills: Directories of the repository that hold skills. By default, .agents/skills.
        memory: Whether it remembers from one session to the next. It needs a `name` or a `repo`.
        knowledge: Collections for retrieval (RAG) that `tackroom knowledge add` has made.
        hooks: Functions and commands, under "before_call", "after_call" and "before_stop".
        notify: Webhooks to call when a session waits or ends, with the keys that they have in a manifest.
        harness: A `Harness` of your own, in place of the built-in prompt and tools.
        guest: A third-party agent to run in the sandbox: a preset's name, or the keys that it has in a manifest.
        record: "digests", for a record in git with no content; "full", with it; or "local", never to push it.
        store: A directory, a PostgreSQL address, or "memory". By default, the store of the `tackroom` command.
    """

    @overload
    def __init__(
        self: "Agent[str]", model: AnyModel | None = None, *, output: None = None, **settings: Unpack[AgentSettings]
    ) -> None: ...

    @overload
    def __init__(
        self, model: AnyModel | None = None, *, output: type[OutputT], **settings: Unpack[AgentSettings]
    ) -> None: ...

    @overload
    def __init__(
        self: "Agent[Any]", model: AnyModel | None = None, *, output: Settings, **settings: Unpack[AgentSettings]
    ) -> None: ...

    def __init__(self, model: AnyModel | None = None, *, output: Any = None, **settings: Unpack[AgentSettings]) -> None:
        for name in settings.keys() - AgentSettings.__optional_keys__:
            raise TypeError(f"Agent has no argument '{name}'. {did_you_mean(name, AgentSettings.__optional_keys__)}")
        given: dict[str, Any] = dict(settings)
        store = given.pop("store", None)
        children = as_sequence(given.pop("subagents", ()))
        if not all(isinstance(child, Agent) for child in children):
            raise UsageError("Each of `subagents` must be an Agent.")
        specs = [child._binding.spec for child in children]
        spec = build_agent_spec(model, output=output, subagents=specs, **given)
        has_memory = "remember" in spec.config.tools or "recall" in spec.config.tools
        # Memories are filed by project and name. With neither, all of a user's programs would share them.
        if has_memory and spec.project is None and "name" not in given:
            raise UsageError(
                "An agent with memory and no repo= needs a name=, which says whose memories it reads. Choose one that "
                f'no other program uses. What unnamed agents have remembered is under name="{spec.config.name}".'
            )
        self._binding = Binding[OutputT](spec, store)

    @overload
    @classmethod
    def from_manifest(cls, name: str | None = None, *, output: None = None, **extras: Any) -> "Agent[str]": ...

    @overload
    @classmethod
    def from_manifest(cls, name: str | None = None, *, output: type[OutputT], **extras: Any) -> "Agent[OutputT]": ...

    @classmethod
    def from_manifest(cls, name: str | None = None, *, output: Any = None, **extras: Any) -> "Agent[Any]":
        """An agent of the project's tackroom.yaml.

        It takes `repo`, `manifest` (a path) and `trust`; and `model`, `settings`, `limits`, `tools`, `deps`,
        `checks`, `hooks` and `store` as `Agent` does. Settings, tools, checks and hooks add to the manifest's.
        """
        from tackroom.api.manifests import binding_from_manifest

        agent = cls.__new__(cls)
        agent._binding = binding_from_manifest(name, output=output, **extras)
        return agent

    async def arun(
        self,
        task: str | None = None,
        *,
        input: object = None,
        key: str | None = None,
        attach: Attachments = (),
        attempts: int = 1,
        models: Sequence[str] = (),
        guests: Sequence[str] = (),
        read_only: bool = False,
        base: str | None = None,
        branch: str | None = None,
    ) -> Result[OutputT]:
        """Drive a new session until it ends or waits. Cancelling this cancels the session.

        A `key` names one session: asking again resumes it, follows it if it is running, or gives its result.

        `attempts` tries the task that many times side by side, under one budget, and keeps the best. The attempts take
        the names in `models` and in `guests` in turn. `read_only` asks a question, and nothing that is written is kept.

        `base` is the branch or commit to start from, in place of HEAD. `branch` names the change's own branch.
        """
        request = StartRequest(
            _first_message(task, input, attach),
            key=key,
            overrides=_run_overrides(attempts, models, guests, read_only),
            branches=self._branches(base, branch),
        )
        return await self._start(request, RunCallbacks())

    def run(
        self,
        task: str | None = None,
        *,
        input: object = None,
        key: str | None = None,
        attach: Attachments = (),
        attempts: int = 1,
        models: Sequence[str] = (),
        guests: Sequence[str] = (),
        read_only: bool = False,
        base: str | None = None,
        branch: str | None = None,
    ) -> Result[OutputT]:
        return blocking(
            self.arun(
                task,
                input=input,
                key=key,
                attach=attach,
                attempts=attempts,
                models=models,
                guests=guests,
                read_only=read_only,
                base=base,
                branch=branch,
            )
        )

    def astream(
        self,
        task: str | None = None,
        *,
        input: object = None,
        key: str | None = None,
        attach: Attachments = (),
        attempts: int = 1,
        models: Sequence[str] = (),
        guests: Sequence[str] = (),
        read_only: bool = False,
        base: str | None = None,
        branch: str | None = None,
    ) -> AsyncGenerator[StreamEvent[OutputT], None]:
        request = StartRequest(
            _first_message(task, input, attach),
            key=key,
            overrides=_run_overrides(attempts, models, guests, read_only),
            branches=self._branches(base, branch),
        )
        return streamed(partial(self._start, request))

    def stream(
        self,
        task: str | None = None,
        *,
        input: object = None,
        key: str | None = None,
        attach: Attachments = (),
        attempts: int = 1,
        models: Sequence[str] = (),
        guests: Sequence[str] = (),
        read_only: bool = False,
        base: str | None = None,
        branch: str | None = None,
    ) -> Iterator[StreamEvent[OutputT]]:
        return blocking_iterator(
            self.astream(
                task,
                input=input,
                key=key,
                attach=attach,
                attempts=attempts,
                models=models,
                guests=guests,
                read_only=read_only,
                base=base,
                branch=branch,
            )
        )

    async def aresume(
        self,
        session: str,
        message: str | None = None,
        *,
        limits: Limits | None = None,
        model: AnyModel | None = None,
        effort: ChosenEffort | None = None,
    ) -> Result[OutputT]:
        """Go on after a crash, an answer or a pause, or with a follow-up.

        `model` and `effort` replace the session's, and so does each limit that `limits` states.
        """
        spec = self._binding.spec
        overrides = Overrides(effort=None if effort is None else parse_effort(effort)).with_limits(limits)
        if isinstance(model, str):
            overrides = replace(overrides, model=model_name(model, spec.config))
        elif model is not None:
            name = _name_of_object(spec, model)
            spec = replace(spec, models={**spec.models, name: model})
            overrides = replace(overrides, model=name)
        service = self._binding.service.for_agent(spec)
        result = await service.resume(await service.find(session), RunCallbacks(), message, overrides)
        return self._binding.typed(result)

    def resume(
        self,
        session: str,
        message: str | None = None,
        *,
        limits: Limits | None = None,
        model: AnyModel | None = None,
        effort: ChosenEffort | None = None,
    ) -> Result[OutputT]:
        return blocking(self.aresume(session, message, limits=limits, model=model, effort=effort))

    async def aupdate(
        self, session: str, *, base: str | None = None, dirty: bool = False, commit: str | None = None
    ) -> Result[OutputT]:
        """Take in the target branch and a person's commits, and check again. The result's `change` has the new state.

        The model is asked only about conflicts and newly failing checks. `base` names a new target, and `dirty` takes
        in uncommitted work too. It raises `ChangeMoved` if the change was rejected, or is no longer `commit`.
        """
        require_types(base=(base, _OPTIONAL_TEXT), dirty=(dirty, bool), commit=(commit, _OPTIONAL_TEXT))
        service = self._binding.service
        result = await service.update(
            await service.find(session), RunCallbacks(), commit=commit, base=base, dirty=dirty
        )
        return self._binding.typed(result)

    def update(
        self, session: str, *, base: str | None = None, dirty: bool = False, commit: str | None = None
    ) -> Result[OutputT]:
        return blocking(self.aupdate(session, base=base, dirty=dirty, commit=commit))

    def session(self, key: str | None = None, *, history: Iterable[Mapping[str, Any]] = ()) -> Conversation[OutputT]:
        """A conversation of many turns. `history`, in chat-completions form, is taken in when it first begins."""
        return Conversation(self._binding, key, history)

    async def asend(self, session: str, message: str) -> Result[OutputT]:
        """Leave a message, which the model reads before its next reply."""
        service = self._binding.service
        return self._binding.typed(await service.send(await service.find(session), message))

    def send(self, session: str, message: str) -> Result[OutputT]:
        return blocking(self.asend(session, message))

    def _branches(self, base: str | None, branch: str | None) -> BranchOptions:
        require_types(base=(base, _OPTIONAL_TEXT), branch=(branch, _OPTIONAL_TEXT))
        if self._binding.spec.project is None and (base, branch) != (None, None):
            raise UsageError("base= and branch= are about a git repository. Give the Agent a repo=, or leave them out.")
        return BranchOptions(base=base, branch=branch)


def _first_message(task: str | None, input: object, attach: Attachments) -> UserSaid:
    if task is None and input is not None:
        task = DEFAULT_TASK
    return with_input(attached(task or "", attach), input)


def _run_overrides(attempts: int, models: Sequence[str], guests: Sequence[str], read_only: bool) -> Overrides:
    require_types(read_only=(read_only, bool))
    for argument, given in (("models", models), ("guests", guests)):
        # Any process may have to go on with an attempt, and only a name means the same in all of them.
        if not isinstance(given, list | tuple) or not all(isinstance(name, str) for name in given):
            raise UsageError(f"{argument}= takes a list of names. Give any other setting to the Agent itself.")
    if len(paired(attempts, models, guests)) > 1:
        return Overrides(attempts=attempts, models=tuple(models), guests=tuple(guests), read_only=read_only)
    if models or guests:
        raise UsageError("models= and guests= are for several attempts. Add attempts=, or set them on the Agent.")
    return Overrides(read_only=read_only)


def _name_of_object(spec: AgentSpec, model: Model | ModelBackend) -> str:
    own = next((name for name, known in spec.models.items() if known == model), None)
    # Marked so, no later turn can take the name for one that the environment's address and key would serve.
    return own or model_name(model, spec.config) + PASSED_IN
