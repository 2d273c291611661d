"""`Agent`: the Python API of an agent and its sessions. Each blocking method waits for its async counterpart."""

import os
from collections.abc import AsyncGenerator, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypedDict, TypeVar, Unpack, overload

from tackroom.api.agent_spec import build_agent_spec
from tackroom.api.arguments import AnyCheck, AnyModel, AnyTool, Settings
from tackroom.api.binding import Binding
from tackroom.api.contracts import Rubric
from tackroom.api.conversation import Conversation
from tackroom.api.deps import DepsFactory, Instructions, caller_of
from tackroom.api.hooks import Hooks
from tackroom.api.permissions import Permissions, as_sequence
from tackroom.api.run_options import RunOptions, prepare_run
from tackroom.api.runnable import Runnable
from tackroom.api.streaming.events import StreamEvent
from tackroom.api.streaming.owned import streamed
from tackroom.api.streaming.turn import Turn, find_turn, start_turn
from tackroom.api.threads import blocking, blocking_iterator
from tackroom.config.model_names import model_name
from tackroom.config.overrides import Overrides
from tackroom.core.config.agent import Limits, RecordMode
from tackroom.core.config.model_settings import ChosenEffort, GivenSettings, parse_effort
from tackroom.core.errors import UsageError, did_you_mean, require_types
from tackroom.core.harness import Harness
from tackroom.core.model import Model, ModelBackend
from tackroom.sessions.assembly.spec import PASSED_IN, AgentSpec, RunCallbacks
from tackroom.sessions.result import Result

OutputT = TypeVar("OutputT")
Directory = str | os.PathLike[str]
_OPTIONAL_TEXT = (str, type(None))


class AgentSettings(TypedDict, total=False):
    """The keyword arguments of `Agent`."""

    name: str
    description: str
    instructions: Instructions
    tools: Sequence[AnyTool]
    deps: object
    deps_from: DepsFactory | None
    shared_deps: bool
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
        instructions: Added to the system prompt: text, or a function of each run's deps that gives it.
        tools: Functions, plain or decorated with `tool`, and the names of further built-in tools, such as "ask_user".
        deps: What a tool finds in `Call.deps`, unless a run brings its own.
        deps_from: A function that builds the deps from a session's `context`, in whichever process goes on with it.
        shared_deps: Whether `deps` serve all users alike, so that a session may go on after their values have changed.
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
        `deps_from`, `shared_deps`, `checks`, `hooks` and `store` as `Agent` does. Settings, tools, checks and hooks add
        to the manifest's.
        """
        from tackroom.api.manifests import binding_from_manifest

        agent = cls.__new__(cls)
        agent._binding = binding_from_manifest(name, output=output, **extras)
        return agent

    async def arun(self, task: str | None = None, **options: Unpack[RunOptions]) -> Result[OutputT]:
        """Drive a new session until it ends or waits. Cancelling this cancels the session.

        A `key` names one session: asking again resumes it, follows it if it is running, or gives its result.

        `deps` are for this session alone. `context` is plain data that says whose it is, and is stored with it.

        `attempts` tries the task that many times side by side, under one budget, and keeps the best. The attempts take
        the names in `models` and in `guests` in turn. `read_only` asks a question, and nothing that is written is kept.

        `base` is the branch or commit to start from, in place of HEAD. `branch` names the change's own branch.
        """
        _, drive = prepare_run(self._binding, task, **options)
        return await drive(RunCallbacks())

    def run(self, task: str | None = None, **options: Unpack[RunOptions]) -> Result[OutputT]:
        return blocking(self.arun(task, **options))

    def astream(
        self, task: str | None = None, **options: Unpack[RunOptions]
    ) -> AsyncGenerator[StreamEvent[OutputT], None]:
        """As `run`, with the session's events. Closing the stream early cancels the session."""
        _, drive = prepare_run(self._binding, task, **options)
        return streamed(drive, self._binding.spec.answer_contract.output)

    def stream(self, task: str | None = None, **options: Unpack[RunOptions]) -> Iterator[StreamEvent[OutputT]]:
        return blocking_iterator(self.astream(task, **options))

    async def astart(self, task: str | None = None, **options: Unpack[RunOptions]) -> Turn[OutputT]:
        """As `run`, but it returns once the task is on disk. The session goes on in the background."""
        caller, drive = prepare_run(self._binding, task, **options)
        return await start_turn(self._binding, caller, drive)

    def start(self, task: str | None = None, **options: Unpack[RunOptions]) -> Turn[OutputT]:
        return blocking(self.astart(task, **options))

    async def aturn(self, session: str, *, deps: object = None, context: object = None) -> Turn[OutputT]:
        """A session's latest turn, wherever it runs or ran. With `context`, another's session is refused."""
        return await find_turn(self._binding, caller_of(deps, context), await self._binding.service.find(session))

    def turn(self, session: str, *, deps: object = None, context: object = None) -> Turn[OutputT]:
        return blocking(self.aturn(session, deps=deps, context=context))

    async def aresume(
        self,
        session: str,
        message: str | None = None,
        *,
        limits: Limits | None = None,
        model: AnyModel | None = None,
        effort: ChosenEffort | None = None,
        deps: object = None,
        context: object = None,
    ) -> Result[OutputT]:
        """Go on after a crash, an answer or a pause, or with a follow-up.

        `model` and `effort` replace the session's, and so does each limit that `limits` states. A session that
        began with its own `deps` needs them again, or raises `DepsMismatch`.
        """
        spec = self._binding.spec
        overrides = Overrides(effort=None if effort is None else parse_effort(effort)).with_limits(limits)
        if isinstance(model, str):
            overrides = replace(overrides, model=model_name(model, spec.config))
        elif model is not None:
            name = _name_of_object(spec, model)
            spec = replace(spec, models={**spec.models, name: model})
            overrides = replace(overrides, model=name)
        service = self._binding.service_for(caller_of(deps, context)).for_agent(spec)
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
        deps: object = None,
        context: object = None,
    ) -> Result[OutputT]:
        return blocking(
            self.aresume(session, message, limits=limits, model=model, effort=effort, deps=deps, context=context)
        )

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

    def session(
        self,
        key: str | None = None,
        *,
        history: Iterable[Mapping[str, Any]] = (),
        deps: object = None,
        context: object = None,
    ) -> Conversation[OutputT]:
        """A conversation of many turns. `history`, in chat-completions form, is taken in when it first begins.

        With `context`, it is that user's, and the key of another's conversation is refused.
        """
        return Conversation(self._binding, key, history=history, caller=caller_of(deps, context))

    async def asend(self, session: str, message: str) -> Result[OutputT]:
        """Leave a message, which the model reads before its next reply."""
        service = self._binding.service
        return self._binding.typed(await service.send(await service.find(session), message))

    def send(self, session: str, message: str) -> Result[OutputT]:
        return blocking(self.asend(session, message))


def _name_of_object(spec: AgentSpec, model: Model | ModelBackend) -> str:
    own = next((name for name, known in spec.models.items() if known == model), None)
    # Marked so, no later turn can take the name for one that the environment's address and key would serve.
    return own or model_name(model, spec.config) + PASSED_IN
