"""What trials add up to. The terminal, JSON, JUnit and the page are all views of one `Report`."""

import math
from collections import defaultdict
from collections.abc import Sequence
from statistics import NormalDist

from tackroom.core.frozen import frozen
from tackroom.evals.cases.running import Evaluation
from tackroom.evals.cases.trial import Trial

_Z = NormalDist().inv_cdf(0.975)


@frozen
class Score:
    """`scripted` counts the trials that a scripted model played. Tokens, cost and time are totals."""

    trials: int
    passed: int
    scripted: int
    pass_rate: float | None
    interval: tuple[float, float]
    input_tokens: int
    cached_tokens: int
    output_tokens: int
    cost_usd: float | None
    seconds: float

    @property
    def rate_text(self) -> str:
        low, high = self.interval
        return "not run" if self.pass_rate is None else f"{self.pass_rate:.0%} ({low:.0%} to {high:.0%})"

    @property
    def scripted_text(self) -> str:
        partly = f"scripted model in {self.scripted} of {self.trials}"
        return "" if not self.scripted else "scripted model" if self.scripted == self.trials else partly


@frozen
class CaseReport:
    name: str
    file: str
    score: Score
    trials: list[Trial]


@frozen
class Standing:
    label: str
    score: Score
    cases: list[CaseReport]


@frozen
class Report:
    repeat: int
    not_run: int
    stopped: str | None
    contenders: list[Standing]

    def reaches(self, rate: float) -> bool:
        scores = [each.score for each in self.contenders]
        return not self.not_run and all((score.pass_rate or 0) >= rate - 1e-9 for score in scores)


def report_of(evaluation: Evaluation) -> Report:
    trials = defaultdict[tuple[str, str], list[Trial]](list)
    for trial in sorted(evaluation.trials, key=lambda each: each.round):
        trials[trial.contender, trial.case].append(trial)
    standings = []
    for label in (contender.label for contender in evaluation.contenders):
        own = [(case, trials[label, case.name]) for case in evaluation.cases]
        cases = [CaseReport(case.name, str(case.path), score_of(tried), tried) for case, tried in own]
        standings.append(Standing(label, score_of([trial for case in cases for trial in case.trials]), cases))
    return Report(evaluation.repeat, evaluation.planned - len(evaluation.trials), evaluation.stopped, standings)


def score_of(trials: Sequence[Trial]) -> Score:
    used = [each.result.usage for each in trials if each.result]
    passed = sum(each.passed for each in trials)
    return Score(
        len(trials),
        passed,
        sum(each.scripted for each in trials),
        passed / len(trials) if trials else None,
        wilson(passed, len(trials)),
        sum(each.input_tokens for each in used),
        sum(each.cached_tokens for each in used),
        sum(each.output_tokens for each in used),
        None if any(each.cost_usd is None for each in used) else round(sum(each.cost_usd or 0 for each in used), 9),
        round(sum(each.seconds for each in trials), 3),
    )


def wilson(passed: int, trials: int) -> tuple[float, float]:
    """Wilson's 95% interval, which stays honest for few trials and for rates near 0 and 1."""
    if not trials:
        return 0.0, 1.0
    middle = passed + _Z**2 / 2
    half = _Z * math.sqrt(passed * (trials - passed) / trials + _Z**2 / 4)
    return abs(round((middle - half) / (trials + _Z**2), 4)), round((middle + half) / (trials + _Z**2), 4)
