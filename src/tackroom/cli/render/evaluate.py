"""The progress and the report of an evaluation."""

import asyncio
import os
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NoReturn

import typer

from tackroom.cli.render.output import Piece, Printer, one_line, print_json
from tackroom.core.errors import UsageError
from tackroom.core.util.signals import on_signals
from tackroom.core.util.text import plural
from tackroom.core.util.units import format_duration
from tackroom.evals.cases.reports import Report, Score, as_html, as_junit, report_of
from tackroom.evals.cases.running import Evaluation
from tackroom.evals.cases.trial import Trial

_LINES_OF_A_FAILURE = 4


class EvalView:
    """Runs an evaluation, prints each trial as it ends, and writes the reports."""

    def __init__(self, junit: Path | None, html: Path | None, *, as_json: bool) -> None:
        self._as_json = as_json
        self._printer = Printer(stderr=as_json)
        # Each contender and each trial would say the same again.
        self.note = cache(self._printer.note)
        self._files = [(path, write) for path, write in ((junit, as_junit), (html, as_html)) if path]
        for path, _ in self._files:
            if path.is_dir() or not os.access(path if path.exists() else path.resolve().parent, os.W_OK):
                raise UsageError(f"Cannot write {path}. Name a file in a directory that exists and is yours.")
            if path.suffix in (".yaml", ".yml"):
                raise UsageError(f"{path} would be overwritten by a report. Name a .xml or .html file.")

    def follow(self, evaluation: Evaluation, pass_rate: float) -> NoReturn:
        evaluation.on_trial = lambda trial: self._show(trial, evaluation)
        evaluation.progress = self._printer.console.is_interactive
        cut_short = asyncio.run(_run(evaluation))
        report = report_of(evaluation)
        self._summarise(report)
        for path, write in self._files:
            path.write_text(write(report), encoding="utf-8")
            self._printer.line(f"The report is in {path}.")
        if self._as_json:
            print_json(report)
        if cut_short:
            raise typer.Exit(130)
        raise typer.Exit(0 if report.reaches(pass_rate) else 1)

    def _show(self, trial: Trial, evaluation: Evaluation) -> None:
        facts = []
        if len(evaluation.candidates) > 1:
            facts.append(trial.contender)
        if evaluation.repeat > 1:
            facts.append(f"#{trial.round}")
        if trial.result:
            facts.append(trial.result.session)
        facts.append(format_duration(trial.seconds))
        mark = ("pass", "green") if trial.passed else ("FAIL", "bold red")
        self._printer.line(mark, f"  {one_line(trial.case, 100)}", (f"  ({', '.join(facts)})", "dim"))
        for failure in trial.failures:
            first, *rest = failure.split("\n")
            for line in (first, *rest[-_LINES_OF_A_FAILURE:]):
                self._printer.line(f"      {one_line(line, 400)}")

    def _summarise(self, report: Report) -> None:
        printer = self._printer
        standings = report.contenders
        if len(standings) > 1 or report.repeat > 1:
            printer.line()
            across = zip(*(standing.cases for standing in standings), strict=True)
            rows = [[one_line(cases[0].name, 60), *(_cell(case.score, report) for case in cases)] for cases in across]
            printer.table(["case", *(standing.label for standing in standings)], rows)
        printer.line()
        header = ["", "passed", "rate (95% interval)", "tokens in", "out", "cost", "time", ""]
        printer.table(header, [[(each.label, "bold"), *_totals(each.score)] for each in standings])
        if report.not_run:
            printer.line((f"{plural(report.not_run, 'trial')} did not run. {report.stopped or ''}".strip(), "yellow"))
        trials = (trial for standing in standings for case in standing.cases for trial in case.trials)
        if failed := next((trial.result for trial in trials if trial.failures and trial.result), None):
            printer.suggest((f"show {failed.session}", "what a failed trial did"))


async def _run(evaluation: Evaluation) -> bool:
    """Run the evaluation, and return whether a signal stopped it."""
    work = asyncio.ensure_future(evaluation.run())
    on_signals("SIGINT SIGTERM", lambda _: work.cancel())
    with suppress(asyncio.CancelledError):
        await work
    return work.cancelled()


def _cell(score: Score, report: Report) -> Piece:
    text = score.rate_text
    if report.repeat <= 1 and score.trials:
        text = "pass" if score.passed else "FAIL"
    if score.pass_rate == 1:
        return text, "green"
    if score.pass_rate == 0:
        return text, "red"
    return text, "yellow"


def _totals(score: Score) -> list[Piece]:
    used = [f"{score.input_tokens:,}", f"{score.output_tokens:,}", str(score.cost)]
    passed = f"{score.passed} of {score.trials}"
    return [passed, score.rate_text, *used, format_duration(score.seconds), (score.scripted_text, "yellow")]
