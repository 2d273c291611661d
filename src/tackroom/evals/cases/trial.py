"""A trial: one run of one case by one candidate. It is a session like any other, which delivers nothing."""

import asyncio
import time
from collections.abc import Callable, Coroutine
from dataclasses import dataclass
from functools import partial
from typing import Any

from pydantic_core import to_jsonable_python

from tackroom.api.binding import Binding
from tackroom.api.threads import invoke
from tackroom.core.errors import TackroomError, UsageError
from tackroom.core.frozen import frozen
from tackroom.evals.cases.candidates import Candidate
from tackroom.evals.cases.expectations import first_mismatch, unmet_call_expectations, unmet_expectations
from tackroom.evals.cases.load import Case
from tackroom.evals.cases.mocks import MockEnvironment
from tackroom.journal.log import Journal, Listener
from tackroom.journal.storage.store import Store
from tackroom.sessions.assembly.spec import RunCallbacks, RunContext, SharedBudget
from tackroom.sessions.inputs import require_valid_input, with_input
from tackroom.sessions.local_service import LocalSessionService
from tackroom.sessions.queries import get_result
from tackroom.sessions.result import Result
from tackroom.sessions.service import StartRequest
from tackroom.steps.judging import evidence_of


@frozen
class Trial:
    """The outcome of one trial."""

    # The candidate's label. The JSON report has this name for it.
    contender: str
    case: str
    round: int
    scripted: bool
    failures: list[str]
    # None where no session began.
    result: Result[Any] | None
    seconds: float

    @property
    def passed(self) -> bool:
        return not self.failures


@dataclass(frozen=True)
class TrialRunner:
    """Runs trials, and holds what they all share."""

    store: Store
    pool: SharedBudget
    dirty: bool
    on_entry: Listener
    on_note: Callable[[str], None]
    progress: bool = False

    async def trial(self, candidate: Candidate, case: Case, round: int) -> Trial:
        began = time.monotonic()
        try:
            result, failures = await self._judged(candidate, case)
        except TackroomError as error:
            result = None
            failures = [f"it could not be run: {error}"]
        seconds = time.monotonic() - began
        return Trial(
            contender=candidate.label,
            case=case.name,
            round=round,
            scripted=candidate.is_scripted(case),
            failures=failures,
            result=result,
            seconds=seconds,
        )

    async def _judged(self, candidate: Candidate, case: Case) -> tuple[Result[Any] | None, list[str]]:
        store = self.store
        keys = case.keys
        expect = case.keys.expect
        mocks = MockEnvironment(case.keys)
        spec = candidate.spec_for(case, store.home)
        context = RunContext(
            shared_budget=self.pool, wrap_tool=mocks.wrap, wrap_child=partial(candidate.as_trial, case=case)
        )
        service = LocalSessionService(store).for_agent(spec, context)
        message = with_input(keys.task, keys.input)
        try:
            require_valid_input(spec, message.input)
        except UsageError as refusal:
            failures = []
            if expect.status != "refused":
                failures.append(f"status is refused, not {expect.status}: {refusal}")
            return None, [*failures, *unmet_call_expectations(expect, ()), *await _of_outcome(candidate, case, refusal)]

        def on_entry(*seen: Any) -> None:
            mocks.on_entry(*seen)
            self.on_entry(*seen)

        callbacks = RunCallbacks(
            on_entry, on_note=self.on_note, progress=self.progress, cancel_with_task=False, on_child=on_entry
        )
        try:
            result = await self._drive(mocks, service.create(StartRequest(message, dirty=self.dirty), callbacks))
            while await self._answered(mocks, result) or (keys.resume and result.status == "interrupted"):
                result = await self._drive(mocks, service.resume(result.session, callbacks))
        finally:
            # Nothing of a trial is left for a person to answer.
            if mocks.session and (await get_result(store, mocks.session)).status not in ("failed", "paused"):
                await service.cancel(mocks.session, "eval")
        calls = (await evidence_of(await Journal.open(store, result.session))).calls
        typed: Result[Any] = Binding(spec, None).typed(result)
        return result, [
            *unmet_expectations(expect, result, calls),
            *mocks.mistakes(),
            *await _of_outcome(candidate, case, typed),
        ]

    async def _drive(self, mocks: MockEnvironment, work: Coroutine[Any, Any, Result[Any]]) -> Result[Any]:
        """Run the driver until it stops, or a stand-in interrupts it, which leaves its session as a crash would."""
        mocks.interrupted.clear()
        driver = asyncio.ensure_future(work)
        cut = asyncio.ensure_future(mocks.interrupted.wait())
        try:
            await asyncio.wait([driver, cut], return_when=asyncio.FIRST_COMPLETED)
        finally:
            cut.cancel()
            driver.cancel()
            await asyncio.wait([driver])
        return await get_result(self.store, mocks.session or "") if driver.cancelled() else driver.result()

    async def _answered(self, mocks: MockEnvironment, result: Result[Any]) -> bool:
        for item in result.pending:
            if reply := mocks.reply_to(item):
                await LocalSessionService(self.store).answer(item.id, reply)
                return True
        return False


async def _of_outcome(candidate: Candidate, case: Case, ending: Result[Any] | UsageError) -> list[str]:
    name = case.keys.outcome
    expected = case.keys.expect.outcome
    if name is None or expected is None:
        return []
    try:
        outcome = to_jsonable_python(await invoke(candidate.names[name], ending))
    except Exception as error:
        return [f"{name} raised {error!r}"]
    problem = first_mismatch(outcome, expected, "outcome")
    return [problem] if problem else []
