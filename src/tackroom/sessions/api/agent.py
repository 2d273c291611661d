"""`Agent`: the commands on a session, for a Python program. Each blocking method waits for its async twin."""

import os
from collections.abc import AsyncGenerator, Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Generic, Literal, TypeVar, get_args, overload

from tackroom.core.config import DEFAULT_TOOLS, AgentConfig, ContractConfig, Limits
from tackroom.core.errors import UsageError, require_types
from tackroom.journal.events import Standing
from tackroom.sessions import commands, queries
from tackroom.sessions.api.binding import Binding
from tackroom.sessions.api.conversation import Conversation
from tackroom.sessions.api.permissions import Permissions, as_sequence, policy_config
from tackroom.sessions.api.recipes import (
    AnyCheck,
    AnyModel,
    AnyTool,
    Settings,
    project_at,
    with_models,
    with_program,
    with_runtime,
)
from tackroom.sessions.api.stream import StreamEvent, streamed
from tackroom.sessions.api.threads import blocking, blocking_iterator
from tackroom.sessions.assembly import Recipe, Watch
from tackroom.sessions.commands import Reply
from tackroom.sessions.model_names import default_model
from tackroom.sessions.result import Pending, Result
from tackroom.sessions.worker import work

OutputT = TypeVar("OutputT")
Folder = str | os.PathLike[str]
Settled = Literal["done", "failed", "retry"]
Always = bool | Standing
OnResult = Callable[[Result[OutputT]], object]


class Agent(Generic[OutputT]):
    """A model with its tools, rules, limits and contract. It holds no session, so one agent can serve many at once.

    Args:
        model: `PROVIDER:NAME`, or a `Model`. By default, the one that the environment implies.
        name: With `repo`, it says which sessions are this agent's. Give each agent that shares a store its own.
        tools: Functions, plain or decorated with `tool`, and the names of further built-in tools, such as "ask_user".
        deps: What a tool finds in `Call.deps`.
        output: The type of the answer.
        checks: Functions of the output, and commands to run on the changed files.
        revisions: How often a rejected result goes back to the model.
        fallback: Models to use, in order, when the one before fails.
        repo: A folder to work on, in a private clone. It brings a sandbox and the built-in tools.
        sandbox: "bwrap", "docker" or "none". Without `repo`, the agent starts in an empty folder.
        runtime: The keys of a manifest's `runtime`: image, setup, mounts, env, memory and the other limits.
        secrets: By name, each with the keys that it has in a manifest.
        store: A folder, or "memory". By default, the store of the `tackroom` command.
    """

    @overload
    def __init__(
        self: "Agent[str]",
        model: AnyModel | None = None,
        *,
        output: None = None,
        name: str = "agent",
        instructions: str = "",
        tools: Sequence[AnyTool] = (),
        deps: object = None,
        checks: Sequence[AnyCheck] = (),
        protect: Sequence[str] = (),
        revisions: int = 2,
        limits: Limits | None = None,
        permissions: Permissions | Mapping[str, Any] | None = None,
        fallback: Sequence[AnyModel] = (),
        repo: Folder | None = None,
        sandbox: str | None = None,
        runtime: Settings | None = None,
        secrets: Mapping[str, Settings] | None = None,
        store: Folder | None = None,
    ) -> None: ...

    @overload
    def __init__(
        self,
        model: AnyModel | None = None,
        *,
        output: type[OutputT],
        name: str = "agent",
        instructions: str = "",
        tools: Sequence[AnyTool] = (),
        deps: object = None,
        checks: Sequence[AnyCheck] = (),
        protect: Sequence[str] = (),
        revisions: int = 2,
        limits: Limits | None = None,
        permissions: Permissions | Mapping[str, Any] | None = None,
        fallback: Sequence[AnyModel] = (),
        repo: Folder | None = None,
        sandbox: str | None = None,
        runtime: Settings | None = None,
        secrets: Mapping[str, Settings] | None = None,
        store: Folder | None = None,
    ) -> None: ...

    def __init__(
        self,
        model: AnyModel | None = None,
        *,
        output: Any = None,
        name: str = "agent",
        instructions: str = "",
        tools: Sequence[AnyTool] = (),
        deps: object = None,
        checks: Sequence[AnyCheck] = (),
        protect: Sequence[str] = (),
        revisions: int = 2,
        limits: Limits | None = None,
        permissions: Permissions | Mapping[str, Any] | None = None,
        fallback: Sequence[AnyModel] = (),
        repo: Folder | None = None,
        sandbox: str | None = None,
        runtime: Settings | None = None,
        secrets: Mapping[str, Settings] | None = None,
        store: Folder | None = None,
    ) -> None:
        require_types(
            name=(name, str),
            instructions=(instructions, str),
            limits=(limits or Limits(), Limits),
            revisions=(revisions, int),
        )
        config = AgentConfig(
            model="",
            name=name,
            instructions=instructions,
            sandbox=sandbox,
            policy=policy_config(permissions),
            limits=limits or Limits(),
            contract=ContractConfig(protect=tuple(as_sequence(protect)), revisions=revisions),
        )
        config = with_runtime(config, runtime, secrets)
        if config.sandbox or repo is not None:
            config = replace(config, sandbox=config.sandbox or "bwrap", tools=DEFAULT_TOOLS)
        recipe = Recipe(config, None if repo is None else project_at(repo), live=True)
        recipe = with_models(
            recipe, [default_model(lambda _: None) if model is None else model, *as_sequence(fallback)]
        )
        self._binding = Binding[OutputT](with_program(recipe, tools, deps, output, checks), store)

    @overload
    @classmethod
    def from_manifest(cls, name: str | None = None, *, output: None = None, **extras: Any) -> "Agent[str]": ...

    @overload
    @classmethod
    def from_manifest(cls, name: str | None = None, *, output: type[OutputT], **extras: Any) -> "Agent[OutputT]": ...

    @classmethod
    def from_manifest(cls, name: str | None = None, *, output: Any = None, **extras: Any) -> "Agent[Any]":
        """An agent of the project's tackroom.yaml.

        It takes `repo`, `manifest` (a path) and `trust`; and `model`, `limits`, `tools`, `deps`, `checks` and `store`
        as `Agent` does. Tools and checks add to the manifest's.
        """
        from tackroom.sessions.api.manifests import binding_from_manifest

        agent = cls.__new__(cls)
        agent._binding = binding_from_manifest(name, output=output, **extras)
        return agent

    @property
    def name(self) -> str:
        return self._binding.recipe.config.name

    async def arun(self, task: str, *, key: str | None = None) -> Result[OutputT]:
        """Drive a new session until it ends or waits. Cancelling this cancels the session.

        A `key` names one session: asking again resumes it, follows it if it is running, or gives its result.
        """
        return await self._binding.run(task, key, Watch())

    def run(self, task: str, *, key: str | None = None) -> Result[OutputT]:
        return blocking(self.arun(task, key=key))

    def astream(self, task: str, *, key: str | None = None) -> AsyncGenerator[StreamEvent[OutputT], None]:
        return streamed(partial(self._binding.run, task, key))

    def stream(self, task: str, *, key: str | None = None) -> Iterator[StreamEvent[OutputT]]:
        return blocking_iterator(self.astream(task, key=key))

    async def aresume(
        self, session: str, message: str | None = None, *, limits: Limits | None = None, model: AnyModel | None = None
    ) -> Result[OutputT]:
        """Go on after a crash, an answer or a pause, or with a follow-up.

        `model` replaces the session's, and so does each limit that `limits` states.
        """
        return await self._binding.resume(session, message, Watch(), limits, model)

    def resume(
        self, session: str, message: str | None = None, *, limits: Limits | None = None, model: AnyModel | None = None
    ) -> Result[OutputT]:
        return blocking(self.aresume(session, message, limits=limits, model=model))

    def session(self, key: str | None = None, *, history: Iterable[Mapping[str, Any]] = ()) -> Conversation[OutputT]:
        """A conversation of many turns. `history`, in chat-completions form, is taken in when it first begins."""
        return Conversation(self._binding, key, history)

    async def aget(self, session: str) -> Result[OutputT]:
        binding = self._binding
        return binding.typed(await queries.get_result(binding.store, await binding.find(session)))

    def get(self, session: str) -> Result[OutputT]:
        return blocking(self.aget(session))

    async def apending(self) -> list[Pending]:
        project, name = self._binding.recipe.owner
        return await queries.list_pending(self._binding.store, project=project, agent=name)

    def pending(self) -> list[Pending]:
        return blocking(self.apending())

    async def aapprove(
        self, id: str, *, by: str | None = None, edit: Mapping[str, Any] | None = None, always: Always = False
    ) -> Result[OutputT]:
        """Record an approval; `resume` or `work` then acts on it. A second answer raises `AlreadyAnswered`.

        `edit` holds arguments to change. `always` also approves later calls that the same rule asks about: True for
        this session, "project" for all of this agent's.
        """
        if always not in (True, False, "session", "project"):
            raise UsageError(f"always cannot be {always!r}. Use True, or 'project'.")
        standing: Standing | None = "session" if always is True else always or None
        return await self._binding.answer(id, Reply("approved", edit=edit, standing=standing, by=by))

    def approve(
        self, id: str, *, by: str | None = None, edit: Mapping[str, Any] | None = None, always: Always = False
    ) -> Result[OutputT]:
        return blocking(self.aapprove(id, by=by, edit=edit, always=always))

    async def adeny(self, id: str, reason: str = "", *, by: str | None = None) -> Result[OutputT]:
        return await self._binding.answer(id, Reply("denied", reason, by=by))

    def deny(self, id: str, reason: str = "", *, by: str | None = None) -> Result[OutputT]:
        return blocking(self.adeny(id, reason, by=by))

    async def aanswer(self, id: str, text: str, *, by: str | None = None) -> Result[OutputT]:
        return await self._binding.answer(id, Reply("answered", text, by=by))

    def answer(self, id: str, text: str, *, by: str | None = None) -> Result[OutputT]:
        return blocking(self.aanswer(id, text, by=by))

    async def asettle(self, id: str, outcome: Settled, *, note: str = "", by: str | None = None) -> Result[OutputT]:
        """Say what became of a call whose outcome is unknown. "retry" runs it again, with the same `Call.key`."""
        if outcome not in get_args(Settled):
            raise UsageError(f"A call cannot be settled as {outcome!r}. Use 'done', 'failed' or 'retry'.")
        return await self._binding.answer(id, Reply(outcome, note, by=by))

    def settle(self, id: str, outcome: Settled, *, note: str = "", by: str | None = None) -> Result[OutputT]:
        return blocking(self.asettle(id, outcome, note=note, by=by))

    async def asend(self, session: str, message: str) -> Result[OutputT]:
        """Leave a message, which the model reads before its next reply."""
        binding = self._binding
        return binding.typed(await commands.send(binding.store, await binding.find(session), message))

    def send(self, session: str, message: str) -> Result[OutputT]:
        return blocking(self.asend(session, message))

    async def acancel(self, session: str, *, by: str | None = None) -> Result[OutputT]:
        binding = self._binding
        return binding.typed(await commands.cancel(binding.store, await binding.find(session), by))

    def cancel(self, session: str, *, by: str | None = None) -> Result[OutputT]:
        return blocking(self.acancel(session, by=by))

    async def awork(
        self, *, forever: bool = False, concurrency: int = 16, on_result: OnResult[OutputT] | None = None
    ) -> list[Result[OutputT]]:
        """Drive this agent's ready and interrupted sessions, and return their results.

        With `forever`, keep looking for more, and hand each result to `on_result` alone. Cancelling this leaves the
        sessions that it was driving for the next worker.
        """
        binding, results = self._binding, list[Result[OutputT]]()

        def deliver(result: Result[Any]) -> None:
            typed = binding.typed(result)
            results.extend(() if forever else (typed,))
            if on_result:
                on_result(typed)

        await work(binding.store, binding.recipe, deliver, forever=forever, concurrency=concurrency)
        return results

    def work(
        self, *, forever: bool = False, concurrency: int = 16, on_result: OnResult[OutputT] | None = None
    ) -> list[Result[OutputT]]:
        return blocking(self.awork(forever=forever, concurrency=concurrency, on_result=on_result))
