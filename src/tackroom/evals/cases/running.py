"""Trying every case with every contender."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import product

from tackroom.core.ids import new_session_id
from tackroom.evals.cases.contenders import Contender
from tackroom.evals.cases.load import Case
from tackroom.evals.cases.tool_names import require_known_tools
from tackroom.evals.cases.trial import Bench, Trial
from tackroom.evals.pace import Pace, hopeless
from tackroom.journal import events as e
from tackroom.journal.state import State
from tackroom.journal.store import Store
from tackroom.sessions.assembly import Assembly, Pool, Watch

# Every case with files of its own would say so.
_NOT_NEWS = "is not a git repository"


@dataclass
class Evaluation:
    """`stopped` says why some trials were not run."""

    store: Store
    cases: Sequence[Case]
    contenders: Sequence[Contender]
    repeat: int = 1
    concurrency: int = 4
    budget: float | None = None
    dirty: bool = False
    on_note: Callable[[str], None] = lambda _: None
    on_trial: Callable[[Trial], None] = lambda _: None
    progress: bool = False
    trials: list[Trial] = field(default_factory=list)
    stopped: str | None = None

    def __post_init__(self) -> None:
        self._pace, self._pool = Pace(self.concurrency), Pool((f"eval-{new_session_id()}",))

    @property
    def planned(self) -> int:
        return len(self.cases) * len(self.contenders) * self.repeat

    async def run(self) -> None:
        await self._check()
        await self.store.ledger.open_purse(self._pool.purses[0], self.budget)
        bench = Bench(self.store, self._pool, self.dirty, self._see, self._note, self.progress)
        running = set[asyncio.Task[None]]()
        async with asyncio.TaskGroup() as group:
            # In this order, a run that is stopped early has still given each contender the same cases.
            for round, case, contender in product(range(1, self.repeat + 1), self.cases, self.contenders):
                await self._pace.room_beside(running)
                if self.stopped:
                    break
                running.add(task := group.create_task(self._try(bench, contender, case, round)))
                task.add_done_callback(running.discard)

    async def _check(self) -> None:
        """The last contender's missing key is found before the first has spent anything."""
        require_known_tools(self.cases, self.contenders)
        for contender, case in product(self.contenders, self.cases):
            recipe = contender.fitted(case, self.store.home)
            model = recipe.config.model or contender.model or ""
            async with Assembly(self.store, recipe, Watch(progress=self.progress)) as parts:
                parts.open_models(model, recipe.config.limits, recipe.effort, under_a_budget=self.budget is not None)

    async def _try(self, bench: Bench, contender: Contender, case: Case, round: int) -> None:
        trial, left_in = await bench.trial(contender, case, round), self.store.ledger.left_in
        result = trial.result
        if result and result.reason == "budget" and await left_in(self._pool.purses) < await left_in([result.session]):
            # That is no failure of the contender's, so it does not count.
            self.stopped = "The next request might not fit in the budget."
            return
        self.trials.append(trial)
        self.on_trial(trial)

    def _see(self, entry: e.Entry, state: State) -> None:
        self._pace.see(entry.event)
        self.stopped = hopeless(entry.event) or self.stopped

    def _note(self, note: str) -> None:
        if _NOT_NEWS not in note:
            self.on_note(note)
