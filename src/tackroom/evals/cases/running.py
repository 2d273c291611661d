"""Running an evaluation: every case with every candidate."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import product

from tackroom.core.util.ids import new_session_id
from tackroom.evals.cases.candidates import Candidate
from tackroom.evals.cases.load import Case
from tackroom.evals.cases.tool_names import require_known_tools
from tackroom.evals.cases.trial import Trial, TrialRunner
from tackroom.evals.concurrency import AdaptiveConcurrency, fatal_error
from tackroom.journal import events as e
from tackroom.journal.state.session import State
from tackroom.journal.storage.store import Store
from tackroom.sessions.assembly.parts import Assembly
from tackroom.sessions.assembly.spec import RunCallbacks, RunContext, SharedBudget

# A note that is not passed on, since every case with files of its own would give it.
_EXPECTED_NOTE = "is not a git repository"


@dataclass
class Evaluation:
    """A run of every case with every candidate, which collects its `trials`."""

    store: Store
    cases: Sequence[Case]
    candidates: Sequence[Candidate]
    repeat: int = 1
    concurrency: int = 4
    budget: float | None = None
    dirty: bool = False
    on_note: Callable[[str], None] = lambda _: None
    on_trial: Callable[[Trial], None] = lambda _: None
    progress: bool = False
    trials: list[Trial] = field(default_factory=list)
    # Why some trials were not run.
    stopped: str | None = None

    def __post_init__(self) -> None:
        self._concurrency = AdaptiveConcurrency(self.concurrency)
        self._shared_budget = SharedBudget((f"eval-{new_session_id()}",))

    @property
    def planned(self) -> int:
        return len(self.cases) * len(self.candidates) * self.repeat

    async def run(self) -> None:
        await self._check()
        await self.store.ledger.open_account(self._shared_budget.accounts[0], self.budget)
        runner = TrialRunner(
            store=self.store,
            pool=self._shared_budget,
            dirty=self.dirty,
            on_entry=self._on_entry,
            on_note=self._note,
            progress=self.progress,
        )
        running = set[asyncio.Task[None]]()
        async with asyncio.TaskGroup() as group:
            # In this order, a run that is stopped early has still given each candidate the same cases.
            for round, case, candidate in product(range(1, self.repeat + 1), self.cases, self.candidates):
                await self._concurrency.wait_for_slot(running)
                if self.stopped:
                    break
                task = group.create_task(self._run_trial(runner, candidate, case, round))
                running.add(task)
                task.add_done_callback(running.discard)

    async def _check(self) -> None:
        """Check every candidate with every case first, so that a missing key is found before anything is spent."""
        require_known_tools(self.cases, self.candidates)
        for candidate, case in product(self.candidates, self.cases):
            spec = candidate.spec_for(case, self.store.home)
            model = spec.config.model or candidate.model or ""
            async with Assembly(self.store, spec, RunCallbacks(progress=self.progress), RunContext()) as parts:
                parts.open_models(model, spec.config.limits, spec.effort, under_a_budget=self.budget is not None)

    async def _run_trial(self, runner: TrialRunner, candidate: Candidate, case: Case, round: int) -> None:
        trial = await runner.trial(candidate, case, round)
        left_in = self.store.ledger.left_in
        result = trial.result
        if (
            result
            and result.reason == "budget"
            and await left_in(self._shared_budget.accounts) < await left_in([result.session])
        ):
            # That is no failure of the candidate's, so it does not count.
            self.stopped = "The next request might not fit in the budget."
            return
        self.trials.append(trial)
        self.on_trial(trial)

    def _on_entry(self, entry: e.Entry, state: State) -> None:
        self._concurrency.on_event(entry.event)
        self.stopped = fatal_error(entry.event) or self.stopped

    def _note(self, note: str) -> None:
        if _EXPECTED_NOTE not in note:
            self.on_note(note)
