"""The durable execution engine, which runs a function whose steps are calls in the journal.

The function always runs from its top. A step that has ended gives its recorded result at once, so the code comes back
to where it was. A step is known by its place in the code's own order: its number, within its branch of any parallel
group. No new step starts until the code has reached all that the journal holds, so code that has changed does nothing.

A step that was not awaited has not happened. Python would only warn, and let the code pay without its approval.
"""

import asyncio
import time
import traceback
from collections.abc import Awaitable, Callable, Coroutine, Generator, Sequence
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, NoReturn, TypeVar

from tackroom.core.errors import TackroomError
from tackroom.core.frozen import frozen
from tackroom.core.tool import Tool
from tackroom.core.util.tasks import cancel_and_wait
from tackroom.journal.events import CallMade, Returned, Withdrawn
from tackroom.journal.state.calls import Call, PastCall
from tackroom.steps.calls import PARALLEL_CALLS, use_tool
from tackroom.steps.children import gather
from tackroom.steps.run import Run

# A shorter sleep is cheaper to sit out than to stop and resume for.
SLEEP_IN_PLACE = 5.0
_POLL_SECONDS = 0.2
# Turns of the event loop in which a result reaches code that waits for it through several tasks.
_TURNS_TO_SETTLE = 20
T = TypeVar("T")


class WorkflowError(TackroomError):
    """An error in a workflow's code. The session fails with this message."""


class StepFailed(Exception):
    """A step did not succeed. `outcome` is `failed`, `denied`, `invalid`, `cancelled` or `unknown`."""

    def __init__(self, step: str, tool: str, outcome: str, reason: str) -> None:
        super().__init__(f"{step} ({tool}) did not succeed: {reason}")
        self.step = step
        self.tool = tool
        self.outcome = outcome
        self.reason = reason


@dataclass(eq=False)
class _Branch:
    """One sequence of steps: the workflow's function, or one branch of a parallel group."""

    prefix: str
    parent: "_Branch | None" = None
    task: asyncio.Task[Any] | None = None
    steps: int = 0
    awaited: int = 0
    branches: list["_Branch"] = field(default_factory=list)

    @property
    def is_blocked(self) -> bool:
        """Whether it can go no further until a step ends."""
        if self.task and self.task.done():
            return True
        return all(branch.is_blocked for branch in self.branches) if self.branches else self.awaited > 0

    @property
    def progress(self) -> tuple[int, ...]:
        return (self.steps, *(self.parent.progress if self.parent else ()))


@frozen
class _PendingStep:
    """A step that the code awaits."""

    tool: Tool
    arguments: str
    ended: asyncio.Future[None]


_BRANCH: ContextVar[_Branch] = ContextVar("branch")
Code = Callable[["WorkflowEngine"], Coroutine[Any, Any, str]]


class WorkflowEngine:
    """One run of the function, until it returns, fails, or can only wait."""

    def __init__(self, run: Run) -> None:
        self.run = run
        self._unreached = dict.fromkeys(run.state.call_history.made)
        self._pending: dict[str, _PendingStep] = {}
        self._running: dict[str, asyncio.Task[None]] = {}
        self._failures: dict[str, tuple[_Branch, tuple[int, ...]]] = {}
        self._wakeup = asyncio.Event()
        self._tasks: set[asyncio.Task[Any]] = set()
        self._mismatch: str | None = None
        self._fault: WorkflowError | None = None
        self._closed = False

    def fail(self, fault: WorkflowError) -> None:
        """Note a fault in the code that is seen where nothing can be raised. No further step is made."""
        self._fault = self._fault or fault

    def next_id(self) -> str:
        branch = _BRANCH.get(None)
        if self._closed:
            # A `finally` in the function must not act just because the session stopped to wait.
            raise asyncio.CancelledError
        if self._fault:
            raise self._fault
        if branch is None or branch.task is not asyncio.current_task():
            raise WorkflowError("A step was made in a task of the workflow's own. Use flow.parallel for branches.")
        branch.steps += 1
        return f"{branch.prefix}{branch.steps}"

    async def step(self, id: str, tool: Tool, arguments: str) -> PastCall:
        state = self.run.state
        branch = _BRANCH.get()
        current = (tool.spec.name, arguments)
        self._unreached.pop(id, None)
        recorded = state.call_history.made.get(id, current)
        if recorded != current:
            self._mismatch = self._mismatch or f"{id} was {_describe(recorded)}, and is now {_describe(current)}"
        if id not in state.call_history.past or recorded != current:
            pending = _PendingStep(self.run.wrap(tool), arguments, asyncio.get_running_loop().create_future())
            self._pending[id] = pending
            branch.awaited += 1
            self._wakeup.set()
            try:
                await pending.ended
            finally:
                branch.awaited -= 1
        past = state.call_history.past[id]
        if past.outcome != "succeeded":
            self._failures[id] = (branch, branch.progress)
        return past

    async def parallel(self, id: str, work: Sequence[Awaitable[Any]]) -> list[Any]:
        """Run branches concurrently, each to its end, since cutting one off could leave an effect half done."""
        parent = _BRANCH.get()
        branches = [_Branch(f"{id}.{number}.", parent) for number in range(1, len(work) + 1)]
        parent.branches += branches
        try:
            results = await asyncio.gather(*map(self._start, branches, work), return_exceptions=True)
        finally:
            parent.branches = [branch for branch in parent.branches if branch not in branches]
        for error in (result for result, branch in zip(results, branches, strict=True) if _raised(branch)):
            raise error
        return results

    def _start(self, branch: _Branch, work: Awaitable[Any]) -> asyncio.Task[Any]:
        async def within() -> Any:
            _BRANCH.set(branch)
            return await work

        task = asyncio.ensure_future(within())
        branch.task = task
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        task.add_done_callback(lambda _: self._wakeup.set())
        return task

    async def perform(self, code: Code) -> None:
        top = _Branch("step")
        main = self._start(top, code(self))
        try:
            await self._replay(top, main)
            while self._running or not main.done():
                self._wakeup.clear()
                self._advance(starting=not main.done())
                if not self._running and top.is_blocked and await self._is_settled() and not self._wakes_soon():
                    if not main.done():
                        return
                    break
                await self._wait()
            await self._conclude(main)
        finally:
            self._closed = True
            await cancel_and_wait(*self._running.values(), *self._tasks)

    async def _replay(self, top: _Branch, main: asyncio.Task[Any]) -> None:
        while self._unreached and not self._mismatch:
            self._wakeup.clear()
            if await self._is_settled() and top.is_blocked:
                if main.done() and not main.cancelled() and not isinstance(main.exception(), StepFailed | None):
                    return
                if id := next(iter(self._unreached), None):
                    self._mismatch = (
                        f"{id} was {_describe(self.run.state.call_history.made[id])}, and the code no longer gets to it"
                    )
            elif not self._wakeup.is_set():
                await self._wait()
        self._require_match()

    def _require_match(self) -> None:
        if self._mismatch:
            raise WorkflowError(
                f"The code no longer matches this session: {self._mismatch}. Nothing new was run. Resume it with the "
                "code that it began with, or cancel it. Values that vary, such as the time, must come from a step."
            )

    def _advance(self, *, starting: bool) -> None:
        state = self.run.state
        self._require_match()
        for id in [id for id, task in self._running.items() if task.done()]:
            self._running.pop(id).result()
        for id, pending in list(self._pending.items()):
            if id in self._running:
                continue
            if id in state.call_history.past or pending.ended.cancelled():
                del self._pending[id]
                if not pending.ended.done():
                    pending.ended.set_result(None)
                    self._wakeup.set()
            elif starting and len(self._running) < PARALLEL_CALLS and not is_held(state.calls.get(id)):
                task = asyncio.ensure_future(self._advance_call(id, pending))
                self._running[id] = task
                task.add_done_callback(lambda _: self._wakeup.set())

    async def _advance_call(self, id: str, pending: _PendingStep) -> None:
        run = self.run
        if id not in run.state.calls:
            await run.journal.append(CallMade(id, pending.tool.spec.name, pending.arguments, for_code=True))
        call = run.state.calls[id]
        if call.report:
            await gather(run, call)
        else:
            await use_tool(run, call, pending.tool)

    async def _is_settled(self) -> bool:
        for _ in range(_TURNS_TO_SETTLE):
            if self._wakeup.is_set():
                return False
            await asyncio.sleep(0)
        return not self._wakeup.is_set()

    def _wakes_soon(self) -> bool:
        timers = (asked.expires or 0 for _, asked in self.run.state.waiting(0) if asked.kind == "timer")
        return any(end < time.time() + SLEEP_IN_PLACE for end in timers)

    async def _wait(self) -> None:
        """Wait for a wakeup, or poll: a person's answer comes by the journal and a timer's end by the clock."""
        ends = (asked.expires - time.time() for _, asked in self.run.state.waiting(time.time()) if asked.expires)
        with suppress(TimeoutError):
            async with asyncio.timeout(min([_POLL_SECONDS, *ends])):
                await self._wakeup.wait()

    async def _conclude(self, main: asyncio.Task[str]) -> None:
        journal = self.run.journal
        error = WorkflowError("It was cancelled.") if main.cancelled() else main.exception()
        if isinstance(error, StepFailed) and error.outcome == "failed" and error.step in self._failures:
            branch, progress = self._failures[error.step]
            # Had the code gone on from the failure, such as to undo something, another try would not fit what followed.
            if branch.progress == progress:
                await journal.append(Withdrawn(error.step))
        if isinstance(error, TackroomError | StepFailed):
            raise WorkflowError(str(error)) from error
        if error:
            frame = traceback.extract_tb(error.__traceback__)[-1]
            raise WorkflowError(f"The workflow raised {error!r} at {frame.filename}:{frame.lineno}.") from error
        if self._fault:
            raise self._fault
        for call in self.run.state.open_calls:
            raise WorkflowError(f"The workflow returned while {call.id} ({call.tool}) still waits. Await every step.")
        await journal.append(Returned(main.result()))


def is_held(call: Call | None) -> bool:
    """Whether a call waits for a person, a timer or a blocked child."""
    if call and call.phase == "waiting" and call.asked:
        return call.asked.expires is None or time.time() < call.asked.expires
    return bool(call and call.report and call.report.holds)


def _raised(branch: _Branch) -> bool:
    return bool(branch.task and (branch.task.cancelled() or branch.task.exception()))


def _describe(made: tuple[str, str]) -> str:
    return f"{made[0]} {made[1][:300]}"


class MustAwait(Coroutine[Any, Any, T]):
    """A coroutine that fails the workflow if it is never awaited.

    `on_dropped` gets the error to fail with, if this is garbage collected and was never started.
    """

    def __init__(self, name: str, work: Coroutine[Any, Any, T], on_dropped: Callable[[WorkflowError], None]) -> None:
        self._name = name
        self._work = work
        self._on_dropped = on_dropped
        self._started = False

    def _error(self) -> WorkflowError:
        return WorkflowError(f"{self._name} was not awaited, so it did not happen. Put `await` before it.")

    def _begin(self) -> Coroutine[Any, Any, T]:
        self._started = True
        return self._work

    def __await__(self) -> Generator[Any, None, T]:
        return self._begin().__await__()

    def send(self, value: Any) -> Any:
        return self._begin().send(value)

    def throw(self, *error: Any) -> Any:
        return self._begin().throw(*error)

    def close(self) -> None:
        self._begin().close()

    def __bool__(self) -> NoReturn:
        self._drop()
        raise self._error()

    def __del__(self) -> None:
        self._drop()

    def _drop(self) -> None:
        if not self._started:
            self._work.close()
            self._on_dropped(self._error())
