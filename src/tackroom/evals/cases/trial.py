"""One try of one case by one contender. It is a session like any other, which delivers nothing."""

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
from tackroom.evals.cases.contenders import Candidate
from tackroom.evals.cases.expectations import misfit, of_calls, unmet
from tackroom.evals.cases.load import Case
from tackroom.evals.cases.world import MockEnvironment
from tackroom.journal.log import Journal, Listener
from tackroom.journal.storage.store import Store
from tackroom.sessions.assembly.spec import RunCallbacks, RunContext, SharedBudget
from tackroom.sessions.inputs import require_valid_input, with_input
from tackroom.sessions.local_service import LocalSessionService
from tackroom.sessions.queries import get_result
from tackroom.sessions.result import Result
from tackroom.sessions.service import StartRequest
from tackroom.steps.delivery import evidence_of


@frozen
class Trial:
    """There is no `result` where no session began."""

    contender: str
    case: str
    round: int
    scripted: bool
    failures: list[str]
    result: Result[Any] | None
    seconds: float

    @property
    def passed(self) -> bool:
        return not self.failures


@dataclass(frozen=True)
class TrialRunner:
    """What all trials share."""

    store: Store
    pool: SharedBudget
    dirty: bool
    on_entry: Listener
    on_note: Callable[[str], None]
    progress: bool = False

    async def trial(self, contender: Candidate, case: Case, round: int) -> Trial:
        began = time.monotonic()
        try:
            result, failures = await self._judged(contender, case)
        except TackroomError as error:
            result = None
            failures = [f"it could not be run: {error}"]
        seconds = time.monotonic() - began
        return Trial(contender.label, case.name, round, contender.is_scripted(case), failures, result, seconds)

    async def _judged(self, contender: Candidate, case: Case) -> tuple[Result[Any] | None, list[str]]:
        store = self.store
        keys = case.keys
        expect = case.keys.expect
        world = MockEnvironment(case.keys)
        spec = contender.fitted(case, store.home)
        context = RunContext(
            shared_budget=self.pool, wrap_tool=world.wrap, wrap_child=partial(contender.as_trial, case=case)
        )
        service = LocalSessionService(store).for_agent(spec, context)
        said = with_input(keys.task, keys.input)
        try:
            require_valid_input(spec, said.input)
        except UsageError as refusal:
            wrong = [f"status is refused, not {expect.status}: {refusal}"] * (expect.status != "refused")
            return None, [*wrong, *of_calls(expect, ()), *await _of_outcome(contender, case, refusal)]

        def see(*seen: Any) -> None:
            world.see(*seen)
            self.on_entry(*seen)

        callbacks = RunCallbacks(
            see, on_note=self.on_note, progress=self.progress, cancel_with_task=False, on_child=see
        )
        try:
            result = await self._drive(world, service.create(StartRequest(said, dirty=self.dirty), callbacks))
            while await self._answered(world, result) or (keys.resume and result.status == "interrupted"):
                result = await self._drive(world, service.resume(result.session, callbacks))
        finally:
            # Nothing of a trial is left for a person to answer.
            if world.session and (await get_result(store, world.session)).status not in ("failed", "paused"):
                await service.cancel(world.session, "eval")
        calls = (await evidence_of(await Journal.open(store, result.session))).calls
        typed: Result[Any] = Binding(spec, None).typed(result)
        return result, [*unmet(expect, result, calls), *world.mistakes(), *await _of_outcome(contender, case, typed)]

    async def _drive(self, world: MockEnvironment, work: Coroutine[Any, Any, Result[Any]]) -> Result[Any]:
        """Cutting the driver off leaves its session as a crash would."""
        world.interrupted.clear()
        driver = asyncio.ensure_future(work)
        cut = asyncio.ensure_future(world.interrupted.wait())
        try:
            await asyncio.wait([driver, cut], return_when=asyncio.FIRST_COMPLETED)
        finally:
            cut.cancel()
            driver.cancel()
            await asyncio.wait([driver])
        return await get_result(self.store, world.session or "") if driver.cancelled() else driver.result()

    async def _answered(self, world: MockEnvironment, result: Result[Any]) -> bool:
        for item in result.pending:
            if reply := world.reply_to(item):
                await LocalSessionService(self.store).answer(item.id, reply)
                return True
        return False


async def _of_outcome(contender: Candidate, case: Case, ending: Result[Any] | UsageError) -> list[str]:
    name = case.keys.outcome
    expected = case.keys.expect.outcome
    if name is None or expected is None:
        return []
    try:
        outcome = to_jsonable_python(await invoke(contender.names[name], ending))
    except Exception as error:
        return [f"{name} raised {error!r}"]
    return [problem] if (problem := misfit(outcome, expected, "outcome")) else []
