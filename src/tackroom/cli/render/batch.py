"""The progress and the report of a batch."""

import asyncio
import sys
import time
from collections import Counter
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NoReturn

import typer
from rich.progress import BarColumn, Progress, TextColumn

from tackroom.cli.render.output import Printer, error_text, one_line, print_json
from tackroom.cli.render.summary import exit_code, styled_status
from tackroom.core.errors import SessionBusy, UsageError
from tackroom.core.util.cost import Cost
from tackroom.core.util.signals import on_signals
from tackroom.core.util.text import plural
from tackroom.core.util.units import format_duration
from tackroom.evals.batch.results import as_json, writing
from tackroom.evals.batch.running import Batch, outcome_of

_FRAME_SECONDS = 0.2
_LINE_SECONDS = 10.0
_ROWS_LISTED = 10
# The batch exits with the first of these that a row would give.
_EXIT_CODES = (1, 3, 5, 4, 130)
_GOOD = {"accepted", "unchecked"}


class BatchView:
    """Runs a batch, shows its progress, and prints its report."""

    def __init__(self, results: Path | None, *, as_json: bool) -> None:
        self._results = results
        self._as_json = as_json
        self._printer = Printer(stderr=as_json)
        self.note = self._printer.note

    def follow(self, batch: Batch, budget: float | None) -> NoReturn:
        raise typer.Exit(asyncio.run(self._follow(batch, budget)))

    async def _follow(self, batch: Batch, budget: float | None) -> int:
        try:
            async with batch.service.store.locks.hold(batch.account):
                work = asyncio.ensure_future(batch.run(budget))
                on_signals("SIGINT SIGTERM", lambda _: work.cancel())
                await self._show_progress(batch, work)
        except SessionBusy:
            raise UsageError("This batch is running in another process. Wait for it, or stop it first.") from None
        with suppress(asyncio.CancelledError):
            work.result()
        error = batch.progress.error
        if error and not batch.progress.done:
            raise error
        code = await self._report(batch)
        if work.cancelled():
            return 130
        return 1 if error else code

    async def _show_progress(self, batch: Batch, work: asyncio.Future[None]) -> None:
        console = self._printer.console
        began = time.monotonic()
        pause = _FRAME_SECONDS if console.is_interactive else _LINE_SECONDS
        columns = BarColumn(), TextColumn("{task.description}", markup=False)
        with Progress(*columns, console=console, transient=True, disable=not console.is_interactive) as bar:
            task = bar.add_task("", total=batch.progress.total)
            while not (await asyncio.wait([work], timeout=pause))[0]:
                text = await _progress_text(batch, time.monotonic() - began)
                bar.update(task, completed=batch.progress.done, description=text)
                if not console.is_interactive:
                    self._printer.line(text)

    async def _report(self, batch: Batch) -> int:
        printer = self._printer
        outcomes = Counter[str]()
        codes = set[int]()
        listed = 0
        cost = Cost()
        with ExitStack() as stack:
            output = batch.spec.config.contract.output
            write = None
            if self._results:
                write = stack.enter_context(writing(self._results, list(batch.plan.columns), output))
            async for job, result in batch.results():
                if write:
                    write(job, result)
                if self._as_json:
                    sys.stdout.buffer.write(b"," if outcomes else b"[")
                    print_json(as_json(job, result), indent=None)
                outcomes[outcome_of(result)] += 1
                code = exit_code(result) if result else 5
                codes.add(code)
                if result and job.duplicate_of is None:
                    cost += result.usage.cost
                if result and code and listed < _ROWS_LISTED:
                    listed += 1
                    why = result.error or "; ".join(check.name for check in result.checks if check.outcome == "failed")
                    printer.line(
                        f"  row {job.row}  {result.session}  ", styled_status(result), f"  {one_line(why, 120)}"
                    )
        if self._as_json:
            sys.stdout.buffer.write(b"]\n")
        counts = ", ".join(f"{count:,} {word}" for word, count in outcomes.most_common())
        scripted = ", scripted model" if batch.spec.config.model.startswith("scripted:") else ""
        printer.line((f"{plural(batch.plan.rows, 'row')}: {counts}", "bold"), f"  ({cost}{scripted})")
        self._advise(batch, outcomes)
        return next((code for code in _EXIT_CODES if code in codes), 0)

    def _advise(self, batch: Batch, outcomes: Counter[str]) -> None:
        line = self._printer.line
        progress = batch.progress
        if progress.stopped:
            line((f"{progress.stopped} {error_text(progress.error) if progress.error else ''}".strip(), "yellow"))
        if earlier := progress.done - progress.worked:
            line(f"An earlier run gave {plural(earlier, 'result')}. To run every row afresh, give a new --key.")
        if outcomes.keys() - _GOOD:
            went_wrong = outcomes["failed"] or outcomes["rejected"] or outcomes["needs review"]
            retry = " With --retry it adds the rows that failed or were not accepted." if went_wrong else ""
            line(f"The same command again does what is left.{retry}")
        if outcomes["needs review"]:
            self._printer.suggest(("changes list", "find the changes that need review"))
        if outcomes["waiting"]:
            self._printer.suggest(("pending", "answer the rows that wait"))
        if self._results or not self._as_json:
            line(f"The results are in {self._results}." if self._results else "Add --results FILE to save the results.")


async def _progress_text(batch: Batch, seconds: float) -> str:
    progress = batch.progress
    spent = await batch.service.store.ledger.spent_from(batch.account)
    # Requests are in flight, so some of it is reservations.
    facts = [f"{progress.done:,} of {progress.total:,}", str(Cost(spent, is_estimate=True))]
    if progress.worked:
        facts.append(f"{format_duration(int(seconds / progress.worked * (progress.total - progress.done)))} left")
    facts += [f"{count:,} {word}" for word, count in progress.outcomes.items() if word not in _GOOD]
    if batch.limiter.allowed < batch.limiter.maximum:
        facts.append(f"slowed to {batch.limiter.allowed} at once")
    return ", ".join(facts)
