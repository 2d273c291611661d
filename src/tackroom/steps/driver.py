"""The driver: ask `next_step`, do that, and again, until the session waits or ends."""

import asyncio
import logging
import time
from collections.abc import Callable, Coroutine, Sequence
from typing import Any, TypeVar, assert_never

from tackroom.core.checks import CheckOutcome, CheckResult
from tackroom.core.errors import StoreUnavailable, TackroomError
from tackroom.core.harness import CheckTopic, Harness, NoteTopic, UpdateTopic
from tackroom.core.proof import Proof
from tackroom.core.updates import UpdateSource
from tackroom.journal.events import Halted, Noted, Stopped
from tackroom.journal.state.fold import SessionHalted
from tackroom.journal.state.session import State
from tackroom.steps.calls import use_tools
from tackroom.steps.children import gather, wake
from tackroom.steps.committing import publish, put_record, seal
from tackroom.steps.endings import abandon
from tackroom.steps.judging import evaluate, grade
from tackroom.steps.model_turn import ask_model
from tackroom.steps.plan import (
    Abandon,
    AskModel,
    Evaluate,
    Gather,
    Grade,
    Perform,
    Picker,
    Publish,
    PutRecord,
    Seal,
    Stop,
    Tell,
    UseTools,
    Work,
)
from tackroom.steps.run import Run

_TOPICS: dict[str, CheckTopic] = {
    "command": "failed_command",
    "protect": "failed_protect",
    "output": "failed_output",
    "function": "failed_function",
    "hook": "failed_hook",
    "rubric": "failed_rubric",
    "setup": "failed_setup",
    "original_tests": "failed_original_tests",
    "conflict": "failed_conflict",
}
_SOURCES: dict[UpdateSource, UpdateTopic] = {
    "branch": "updated_from_branch",
    "target": "updated_from_target",
    "working_tree": "updated_from_working_tree",
}
_CONFLICTS_LISTED = 100
# How soon a step in flight notices what another process has appended.
POLL_SECONDS = 0.2
T = TypeVar("T")


async def send_note(run: Run, topic: NoteTopic, limit: str) -> None:
    await run.journal.append(Noted(topic, note_text(run.harness, run.state, topic, limit)))


def note_text(harness: Harness, state: State, topic: NoteTopic, limit: str) -> str:
    results = state.verdict.checked.results if state.verdict.checked else ()
    failures = [_failure(harness, result) for result in results if result.outcome == "failed"]
    proof = state.verdict.checked.proof if state.verdict.checked else None
    if proof and (baseline := _baseline_note(harness, proof)):
        failures.append(baseline)
    if topic == "updated":
        return _update_note(harness, state, failures)
    return harness.word(topic, failures="\n\n".join(failures), limit=limit)


def _update_note(harness: Harness, state: State, failures: list[str]) -> str:
    """The text that tells the model what came in, what conflicts with it, and which checks it breaks."""
    parts = []
    for incoming in (each for update in state.updates.untold for each in update.incoming):
        commits = _bullets(incoming.commits, incoming.count)
        parts.append(harness.word(_SOURCES[incoming.source], name=incoming.name, commits=commits))
        if incoming.conflicts:
            listed = [f"{each.path}: {each.detail}" for each in incoming.conflicts[:_CONFLICTS_LISTED]]
            parts.append(harness.word("update_conflicts", conflicts=_bullets(listed, len(incoming.conflicts))))
        if incoming.causes:
            parts.append(harness.word("update_causes", commits=_bullets(incoming.causes, 0)))
    if failures := failures or [_failure(harness, result) for result in state.updates.failures]:
        parts.append(harness.word("update_failures", failures="\n\n".join(failures)))
    return harness.word("updated", update="\n\n".join(parts))


def _bullets(lines: Sequence[str], total: int) -> str:
    more = [f"and {total - len(lines):,} more"] if total > len(lines) else []
    return "\n".join(f"- {line}" for line in (*lines, *more))


def _baseline_note(harness: Harness, proof: Proof) -> str:
    """The text that tells the model which of the failures were there before it began."""
    topics: dict[CheckOutcome, CheckTopic] = {"passed": "passed_before", "failed": "failed_before"}
    failed = (check for check in proof.checks if check.with_change == "failed" and check.at_base in topics)
    lines = [harness.word(topics[check.at_base], name=check.name) for check in failed]
    if proof.tests and proof.tests.already_failing.count:
        old = proof.tests.already_failing
        more = f" and {old.count - len(old.names)} more" if old.count > len(old.names) else ""
        lines.append(harness.word("failed_tests_before", tests=", ".join(old.names) + more))
    return "\n".join(lines)


def _failure(harness: Harness, result: CheckResult) -> str:
    code = "none" if result.exit_code is None else str(result.exit_code)
    return harness.word(_TOPICS[result.kind], name=result.name, exit_code=code, output=result.output).rstrip()


async def drive(run: Run, next_step: Picker) -> None:
    """Run the session until it waits or ends.

    The caller holds the session's lock. If this task is cancelled, the session is left as a crash would leave it.
    """
    while True:
        await run.journal.catch_up()
        step = next_step(run.state)
        try:
            if not isinstance(step, Stop):
                if run.is_shutting_down():
                    raise asyncio.CancelledError
                await _perform(run, step)
            elif step.status == "waiting" and await wake(run):
                continue
            elif not await _prompted(run, step, next_step) and await _stop(run, step, next_step):
                return
        except SessionHalted:
            continue
        except StoreUnavailable:
            # That is no failure of the session's. It is left as a crash would leave it, and goes on from there.
            raise
        except Exception as error:
            logging.getLogger("tackroom").debug("session %s failed", run.state.id, exc_info=True)
            message = str(error) if isinstance(error, TackroomError) else f"tackroom failed: {error!r}"
            await run.journal.append(
                Stopped(status="failed", reason=None, error=message, files=None, sandbox_seconds=_sandbox_seconds(run)),
                sync=True,
            )
            return


async def _perform(run: Run, step: Work) -> None:
    match step:
        case AskModel():
            await _interruptible(run, ask_model(run))
        case UseTools(calls, hold):
            await _interruptible(run, use_tools(run, calls, hold=hold))
        case Evaluate():
            await _interruptible(run, evaluate(run))
        case Gather(call):
            await gather(run, call)
        case Abandon(calls):
            await abandon(run, calls)
        case Tell(topic, limit):
            await send_note(run, topic, limit)
        case Perform(work, timed=False):
            await _run_until(run, work(run), lambda: run.state.halt is not None)
        case Perform(work):
            await _interruptible(run, work(run))
        case Grade():
            await grade(run)
        case Seal():
            await seal(run)
        case Publish():
            await publish(run)
        case PutRecord():
            await put_record(run)
        case _:
            assert_never(step)


async def _interruptible(run: Run, work: Coroutine[Any, Any, None]) -> None:
    state = run.state
    deadline = time.monotonic() + state.limits.seconds - state.turn.seconds
    await _run_until(run, work, lambda: state.halt is not None or time.monotonic() > deadline)
    if time.monotonic() > deadline and state.halt is None and not state.verdict.checked:
        await run.journal.append(Halted("time"))


async def _prompted(run: Run, step: Stop, next_step: Picker) -> bool:
    """Prompt a person who is present, keeping the session alive meanwhile. Returns whether anyone answered."""
    if step.status != "waiting" or run.prompt_user is None or not run.state.waiting(run.state.now):
        return False
    state = run.state
    answers = len(run.state.approvals.answers)
    await run.journal.store.sync()
    answered = await _run_until(
        run, run.prompt_user(state), lambda: len(state.approvals.answers) > answers or next_step(state) != step
    )
    return answered is not False


async def _run_until(run: Run, work: Coroutine[Any, Any, T], give_up: Callable[[], bool]) -> T | None:
    task = asyncio.ensure_future(work)
    try:
        while not (await asyncio.wait([task], timeout=POLL_SECONDS))[0]:
            if run.journal.store.database.may_have_news(run.state.id, run.journal.head.seq):
                await run.journal.catch_up()
            if give_up():
                break
    finally:
        if task.cancel():
            await asyncio.wait([task])
    return None if task.cancelled() else task.result()


async def _stop(run: Run, step: Stop, next_step: Picker) -> bool:
    """Record the stop. Returns False if a message or an answer came since the decision to stop, and must be handled."""
    if run.release:
        await run.release()
    snapshot = run.state.workspace.snapshot
    files = None
    if run.workspace and snapshot:
        files = await run.workspace.changes(snapshot, run.state.origin, renames=True)
    stopped = Stopped(
        status=step.status, reason=step.reason, error=step.error, files=files, sandbox_seconds=_sandbox_seconds(run)
    )
    while next_step(run.state) == step:
        if await run.journal.append(stopped, sync=True, only_after=run.journal.head):
            return True
    return False


def _sandbox_seconds(run: Run) -> float:
    return round(run.workspace.sandbox_seconds, 3) if run.workspace else 0.0
