"""The tool protocol, and the types that a tool takes and returns."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import field
from typing import Any, Literal, Protocol

from tackroom.core.egress import Fetched
from tackroom.core.frozen import frozen
from tackroom.core.messages import Image, ShownFile
from tackroom.core.sandbox import SandboxHandle

# What a call may change decides what runs beside it, and what happens when it is cut off:
#   none        changes nothing
#   session     changes only what the session keeps; such calls run in the model's order
#   child       is carried out by a child session, which has a journal of its own
#   idempotent  changes the outside world, but only once for one operation key
#   workspace   changes the sandbox alone; it runs by itself and is followed by a snapshot
#   outside     may change anything
Effect = Literal["none", "session", "child", "idempotent", "workspace", "outside"]

# A kept value whose name starts so notes what the model has been shown. A compaction forgets these.
SHOWN = "shown:"


@frozen
class ToolSpec:
    """A tool as the model sees it. `parameters` is a JSON Schema."""

    name: str
    description: str
    parameters: dict[str, Any]


@frozen
class ToolResult:
    """The result of a tool call.

    `background` says that the call left a job running, which ends with the sandbox. `keeps` is journalled in one append
    with the result, and later calls find it in `CallContext.kept`. None deletes. `shown` lists the files that `text`
    holds whole.
    """

    text: str
    failed: bool = False
    background: bool = False
    images: tuple[Image, ...] = ()
    keeps: Mapping[str, str | None] = field(default_factory=dict)
    shown: tuple[ShownFile, ...] = ()


@frozen
class Handoff:
    """The agent and the task that a child session is started with. `input` is JSON."""

    agent: str
    task: str
    input: str | None = None


@frozen
class Intent:
    """What a call would do, in the terms that rules are written in.

    `asks` is the tool's own demand for approval. A call with a `question` never runs: a person's answer is its result.
    `foreign` marks a third party's tool, which asks unless a rule decides. A call that would `sleep` never runs
    either: it ends after that many seconds.
    """

    command: str | None = None
    reads: str | None = None
    writes: str | None = None
    asks: bool = False
    question: str | None = None
    foreign: bool = False
    handoff: Handoff | None = None
    sleep: float | None = None


@frozen
class Preview:
    """What an approver is shown beside the arguments. An approval holds only while `target`, a digest, is the same."""

    text: str = ""
    target: str = ""


@frozen
class CallContext:
    """What a tool is given beside its arguments.

    `key` names this one operation, and is the same when the call runs again after a crash.

    A tool that reads files which its arguments do not name must leave out those that are `hidden`. A result of
    more than `room` bytes reaches the model as a preview. A call is `unasked` when the harness made it, and then an
    empty result tells the model nothing. `result_of` gives the whole result of an earlier call. `hides_files`
    says whether any rule makes files `hidden`. `deps` are the program's, for this run.
    """

    session: str
    key: str
    sandbox: SandboxHandle | None
    hidden: Callable[[str], bool]
    fetch: Callable[[str], Awaitable[Fetched]] | None = None
    kept: Mapping[str, str] = field(default_factory=dict)
    room: int = 100_000
    unasked: bool = False
    result_of: Callable[[str], str | None] = lambda _: None
    hides_files: bool = False
    deps: object = field(default=None, repr=False)


class InvalidArguments(ValueError):
    """The arguments do not fit the tool's parameters. The message is for the model."""


class OutcomeUnknown(Exception):
    """A call was given up on, and may or may not have had its effect."""


class Tool(Protocol):
    """The protocol of a tool. Inherit from it to get the defaults for `intent` and `preview`."""

    @property
    def spec(self) -> ToolSpec: ...

    @property
    def effect(self) -> Effect: ...

    def validate(self, arguments: Mapping[str, Any]) -> Mapping[str, Any]:
        """The arguments as `run` takes them, or `InvalidArguments`. It changes nothing."""

    async def intent(self, arguments: Mapping[str, Any]) -> Intent:
        return Intent()

    async def preview(self, arguments: Mapping[str, Any], context: CallContext) -> Preview:
        return Preview()

    async def run(self, arguments: Mapping[str, Any], context: CallContext) -> ToolResult: ...
