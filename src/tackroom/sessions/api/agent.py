"""`Agent`: the commands on a session, for a Python program. Each blocking method waits for its async twin."""

import os
from collections.abc import AsyncGenerator, Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, Generic, Literal, TypedDict, TypeVar, Unpack, get_args, overload

from tackroom.core.config import Limits, RecordMode
from tackroom.core.errors import UsageError, did_you_mean
from tackroom.core.harness import Harness
from tackroom.journal.events import Standing
from tackroom.sessions import commands, queries
from tackroom.sessions.api.binding import Binding
from tackroom.sessions.api.building import recipe_of
from tackroom.sessions.api.conversation import Conversation
from tackroom.sessions.api.hooks import Hooks
from tackroom.sessions.api.permissions import Permissions, as_sequence
from tackroom.sessions.api.recipes import (
    AnyCheck,
    AnyModel,
    AnyTool,
    Settings,
)
from tackroom.sessions.api.stream import StreamEvent, streamed
from tackroom.sessions.api.threads import blocking, blocking_iterator
from tackroom.sessions.assembly import Watch
from tackroom.sessions.attachments import Attachments, attached
from tackroom.sessions.commands import Reply
from tackroom.sessions.result import Pending, Result
from tackroom.sessions.worker import work

OutputT = TypeVar("OutputT")
Folder = str | os.PathLike[str]
Settled = Literal["done", "failed", "retry"]
Always = bool | Standing
OnResult = Callable[[Result[OutputT]], object]


class AgentSettings(TypedDict, total=False):
    name: str
    description: str
    instructions: str
    tools: Sequence[AnyTool]
    deps: object
    checks: Sequence[AnyCheck]
    protect: Sequence[str]
    revisions: int
    limits: Limits | None
    permissions: Permissions | Mapping[str, Any] | None
    fallback: Sequence[AnyModel]
    repo: Folder | None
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
    record: RecordMode
    store: Folder | None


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
        connectors: MCP servers by name, each with the keys that it has in a manifest.
        subagents: Agents that it may delegate to. It knows each by its `name` and `description`.
        skills: Folders of the repository that hold skills. By default, .agents/skills.
        memory: Whether it remembers from one session to the next.
        knowledge: Collections that `tackroom knowledge add` has made.
        hooks: Functions and commands, under "before_call", "after_call" and "before_stop".
        notify: Webhooks that hear when a session waits or ends, with the keys that they have in a manifest.
        harness: A `Harness` of your own, in place of the built-in prompt and tools.
        record: "full"; "digests", to leave the content out of the record in git; or "local", never to push it.
        store: A folder, or "memory". By default, the store of the `tackroom` command.
    """

    @overload
    def __init__(
        self: "Agent[str]", model: AnyModel | None = None, *, output: None = None, **settings: Unpack[AgentSettings]
    ) -> None: ...

    @overload
    def __init__(
        self, model: AnyModel | None = None, *, output: type[OutputT], **settings: Unpack[AgentSettings]
    ) -> None: ...

    def __init__(self, model: AnyModel | None = None, *, output: Any = None, **settings: Unpack[AgentSettings]) -> None:
        for name in settings.keys() - AgentSettings.__optional_keys__:
            raise TypeError(f"Agent has no argument '{name}'. {did_you_mean(name, AgentSettings.__optional_keys__)}")
        given: dict[str, Any] = dict(settings)
        store, children = given.pop("store", None), as_sequence(given.pop("subagents", ()))
        if not all(isinstance(child, Agent) for child in children):
            raise UsageError("Each of `subagents` must be an Agent.")
        recipes = [child._binding.recipe for child in children]
        self._binding = Binding[OutputT](recipe_of(model, output=output, subagents=recipes, **given), store)

    @overload
    @classmethod
    def from_manifest(cls, name: str | None = None, *, output: None = None, **extras: Any) -> "Agent[str]": ...

    @overload
    @classmethod
    def from_manifest(cls, name: str | None = None, *, output: type[OutputT], **extras: Any) -> "Agent[OutputT]": ...

    @classmethod
    def from_manifest(cls, name: str | None = None, *, output: Any = None, **extras: Any) -> "Agent[Any]":
        """An agent of the project's tackroom.yaml.

        It takes `repo`, `manifest` (a path) and `trust`; and `model`, `limits`, `tools`, `deps`, `checks`, `hooks`
        and `store` as `Agent` does. Tools, checks and hooks add to the manifest's.
        """
        from tackroom.sessions.api.manifests import binding_from_manifest

        agent = cls.__new__(cls)
        agent._binding = binding_from_manifest(name, output=output, **extras)
        return agent

    @property
    def name(self) -> str:
        return self._binding.recipe.config.name

    async def arun(self, task: str, *, key: str | None = None, attach: Attachments = ()) -> Result[OutputT]:
        """Drive a new session until it ends or waits. Cancelling this cancels the session.

        A `key` names one session: asking again resumes it, follows it if it is running, or gives its result.
        """
        return await self._binding.run(attached(task, attach), key, Watch())

    def run(self, task: str, *, key: str | None = None, attach: Attachments = ()) -> Result[OutputT]:
        return blocking(self.arun(task, key=key, attach=attach))

    def astream(
        self, task: str, *, key: str | None = None, attach: Attachments = ()
    ) -> AsyncGenerator[StreamEvent[OutputT], None]:
        return streamed(partial(self._binding.run, attached(task, attach), key))

    def stream(self, task: str, *, key: str | None = None, attach: Attachments = ()) -> Iterator[StreamEvent[OutputT]]:
        return blocking_iterator(self.astream(task, key=key, attach=attach))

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
