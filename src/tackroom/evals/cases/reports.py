"""An evaluation's report: its scores, and their export as JUnit XML or as one self-contained HTML page.

The terminal, JSON, JUnit and the page are all views of one `Report`.
"""

import math
import re
from collections import defaultdict
from collections.abc import Sequence
from statistics import NormalDist
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from tackroom.core.frozen import frozen
from tackroom.core.util.cost import Cost
from tackroom.core.util.text import visible
from tackroom.core.util.units import format_duration
from tackroom.evals.cases.running import Evaluation
from tackroom.evals.cases.trial import Trial

_Z = NormalDist().inv_cdf(0.975)

_NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


@frozen
class Score:
    """The totals of some trials: their pass rate, tokens, cost and time."""

    trials: int
    passed: int
    # How many of them a scripted model played.
    scripted: int
    pass_rate: float | None
    interval: tuple[float, float]
    input_tokens: int
    cached_tokens: int
    output_tokens: int
    cost_usd: float | None
    seconds: float
    # As in a session's `usage`.
    known_cost_usd: float = 0.0
    estimated: bool = False

    @property
    def cost(self) -> Cost:
        return Cost.of(self.cost_usd, self.known_cost_usd, self.estimated)

    @property
    def rate_text(self) -> str:
        low, high = self.interval
        return "not run" if self.pass_rate is None else f"{self.pass_rate:.0%} ({low:.0%} to {high:.0%})"

    @property
    def scripted_text(self) -> str:
        if not self.scripted:
            return ""
        if self.scripted == self.trials:
            return "scripted model"
        return f"scripted model in {self.scripted} of {self.trials}"


@frozen
class CaseReport:
    """One candidate's trials of one case."""

    name: str
    file: str
    score: Score
    trials: list[Trial]


@frozen
class CandidateReport:
    """One candidate's results on all cases."""

    label: str
    score: Score
    cases: list[CaseReport]


@frozen
class Report:
    """The results of an evaluation."""

    repeat: int
    not_run: int
    stopped: str | None
    # The candidates. The JSON report has this name for them.
    contenders: list[CandidateReport]

    def reaches(self, rate: float) -> bool:
        scores = [each.score for each in self.contenders]
        return not self.not_run and all((score.pass_rate or 0) >= rate - 1e-9 for score in scores)


def report_of(evaluation: Evaluation) -> Report:
    trials = defaultdict[tuple[str, str], list[Trial]](list)
    for trial in sorted(evaluation.trials, key=lambda each: each.round):
        trials[trial.contender, trial.case].append(trial)
    candidates = []
    for label in (candidate.label for candidate in evaluation.candidates):
        own = [(case, trials[label, case.name]) for case in evaluation.cases]
        cases = [CaseReport(case.name, str(case.path), score_of(tried), tried) for case, tried in own]
        candidates.append(CandidateReport(label, score_of([trial for case in cases for trial in case.trials]), cases))
    return Report(evaluation.repeat, evaluation.planned - len(evaluation.trials), evaluation.stopped, candidates)


def score_of(trials: Sequence[Trial]) -> Score:
    used = [each.result.usage for each in trials if each.result]
    passed = sum(each.passed for each in trials)
    cost = sum((each.cost for each in used), Cost())
    return Score(
        trials=len(trials),
        passed=passed,
        scripted=sum(each.scripted for each in trials),
        pass_rate=passed / len(trials) if trials else None,
        interval=wilson(passed, len(trials)),
        input_tokens=sum(each.input_tokens for each in used),
        cached_tokens=sum(each.cached_tokens for each in used),
        output_tokens=sum(each.output_tokens for each in used),
        cost_usd=cost.total,
        known_cost_usd=cost.known,
        estimated=cost.is_estimate,
        seconds=round(sum(each.seconds for each in trials), 3),
    )


def wilson(passed: int, trials: int) -> tuple[float, float]:
    """Return Wilson's 95% interval, which stays honest for few trials and for rates near 0 and 1."""
    if not trials:
        return 0.0, 1.0
    middle = passed + _Z**2 / 2
    half = _Z * math.sqrt(passed * (trials - passed) / trials + _Z**2 / 4)
    return abs(round((middle - half) / (trials + _Z**2), 4)), round((middle + half) / (trials + _Z**2), 4)


def as_junit(report: Report) -> str:
    """Return a report as JUnit XML, with a suite for each candidate and a test for each trial."""
    root = Element("testsuites", name="tackroom eval")
    for candidate in report.contenders:
        score = candidate.score
        planned = len(candidate.cases) * report.repeat
        name = f"{candidate.label} ({score.scripted_text})" if score.scripted else candidate.label
        counts = {"tests": planned, "failures": score.trials - score.passed, "skipped": planned - score.trials}
        suite = SubElement(root, "testsuite", {key: str(count) for key, count in counts.items()}, name=name)
        suite.set("time", f"{score.seconds:.3f}")
        for case in candidate.cases:
            trials = {trial.round: trial for trial in case.trials}
            for round in range(1, report.repeat + 1):
                title = f"{case.name} [{round}]" if report.repeat > 1 else case.name
                trial = trials.get(round)
                test = SubElement(suite, "testcase", name=title, classname=candidate.label, file=case.file)
                test.set("time", f"{trial.seconds if trial else 0:.3f}")
                if trial is None:
                    SubElement(test, "skipped", message=report.stopped or "It was not run.")
                elif trial.failures:
                    failure = SubElement(test, "failure", message=trial.failures[0].split("\n")[0])
                    failure.text = "\n".join(trial.failures)
                if trial and trial.result:
                    SubElement(test, "system-out").text = f"tackroom show {trial.result.session}"
    indent(root)
    return _NOT_IN_XML.sub("\ufffd", tostring(root, "unicode", xml_declaration=True)) + "\n"


def as_html(report: Report) -> str:
    from tackroom.record.page.rendering import environment_of, stylesheet

    jinja = environment_of(__package__, ".", lambda text: visible(text.replace("\r\n", "\n")))
    jinja.filters |= {"duration": format_duration, "digits": "{:,}".format}
    return jinja.get_template("report.html").render(report=report, style=stylesheet("style.css")[0])
