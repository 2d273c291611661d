"""Trying every case with every contender.

With a slip in a tool's name the real tool would run, or `not_called` could never fail. So each must be known.
"""

import asyncio
import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import product
from typing import Any

from tackroom.api.functions import DeclaredTool
from tackroom.api.runnable import Runnable
from tackroom.api.workflow import Workflow
from tackroom.core.config.agent import AgentConfig
from tackroom.core.errors import UsageError, did_you_mean
from tackroom.core.util.ids import new_session_id
from tackroom.evals.cases.contenders import Candidate
from tackroom.evals.cases.load import Case
from tackroom.evals.cases.trial import Trial, TrialRunner
from tackroom.evals.pace import AdaptiveConcurrency, hopeless
from tackroom.journal import events as e
from tackroom.journal.state.session import State
from tackroom.journal.storage.store import Store
from tackroom.policy.wildcards import wildcard_match
from tackroom.sessions.assembly.parts import Assembly
from tackroom.sessions.assembly.spec import RunCallbacks, RunContext, SharedBudget

_STEPS_OF_A_FLOW = ("approval", "ask_user", "delegate", "sleep")


def require_known_tools(cases: Sequence[Case], contenders: Sequence[Candidate]) -> None:
    configs = [each for contender in contenders for each in _with_team(contender.spec.config)]
    known = set[str]()
    advice = " For a Python agent, give --app." * (not contenders[0].names)
    if any(config.workflow for config in configs):
        # A workflow's code names its tools only as it runs, so all that its module can see may be one.
        seen = [each for contender in contenders for each in _in_sight(contender.names)]
        configs += [
            each for agent in seen if isinstance(agent, Runnable) for each in _with_team(agent._binding.spec.config)
        ]
        known = {*_STEPS_OF_A_FLOW, *(name for each in seen for name in _names_of(each))}
        advice = " If a workflow does call it, list it in that workflow's tools=."
    if any(config.harness for config in configs):
        return
    servers = {connector.name for config in configs for connector in config.connectors}
    for config in configs:
        known.update(config.tools, config.functions, ["skill"] * bool(config.skills))
    for case in cases:
        for name in (*case.keys.tools, *(each.tool for each in case.keys.expect.not_called)):
            is_remote = name.partition(".")[0] in servers
            if not is_remote and not any(wildcard_match(each, name) for each in known | servers):
                raise UsageError(
                    f"{case.where}: no agent has a tool called '{name}'. {did_you_mean(name, known)}{advice}"
                )


def _with_team(config: AgentConfig) -> list[AgentConfig]:
    return [config, *config.team.values()]


def _in_sight(names: Mapping[str, Any]) -> Iterator[object]:
    """A module's values, and those of the modules and workflows among them."""
    for value in list(names.values()):
        yield value
        if inspect.ismodule(value):
            yield from (each for each in list(vars(value).values()) if _is_declared_in(each, value.__name__))
        elif isinstance(value, Workflow):
            yield from getattr(value._function, "__globals__", {}).values()


def _is_declared_in(value: object, module: str) -> bool:
    return isinstance(value, DeclaredTool | Runnable) or (inspect.isfunction(value) and value.__module__ == module)


def _names_of(value: object) -> list[str]:
    if isinstance(value, Workflow):
        return value.listed_tools
    if isinstance(value, DeclaredTool):
        return [value.options.name or getattr(value, "__name__", "")]
    return [value.__name__] if inspect.isfunction(value) else []


# Every case with files of its own would say so.
_NOT_NEWS = "is not a git repository"


@dataclass
class Evaluation:
    """`stopped` says why some trials were not run."""

    store: Store
    cases: Sequence[Case]
    contenders: Sequence[Candidate]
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
        self._pace = AdaptiveConcurrency(self.concurrency)
        self._pool = SharedBudget((f"eval-{new_session_id()}",))

    @property
    def planned(self) -> int:
        return len(self.cases) * len(self.contenders) * self.repeat

    async def run(self) -> None:
        await self._check()
        await self.store.ledger.open_account(self._pool.accounts[0], self.budget)
        bench = TrialRunner(self.store, self._pool, self.dirty, self._see, self._note, self.progress)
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
            spec = contender.fitted(case, self.store.home)
            model = spec.config.model or contender.model or ""
            async with Assembly(self.store, spec, RunCallbacks(progress=self.progress), RunContext()) as parts:
                parts.open_models(model, spec.config.limits, spec.effort, under_a_budget=self.budget is not None)

    async def _try(self, bench: TrialRunner, contender: Candidate, case: Case, round: int) -> None:
        trial = await bench.trial(contender, case, round)
        left_in = self.store.ledger.left_in
        result = trial.result
        if (
            result
            and result.reason == "budget"
            and await left_in(self._pool.accounts) < await left_in([result.session])
        ):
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
