"""Following a session while this process, or a server, drives it."""

import asyncio
import sys
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any, NoReturn

import typer
from rich.console import Group
from rich.live import Live
from rich.text import Text

from tackroom.cli.prompts import prompt_for_pending
from tackroom.cli.render.output import Piece, Printer, has_terminal, one_line, print_json
from tackroom.cli.render.summary import exit_code, print_summary
from tackroom.cli.render.timeline import Timeline
from tackroom.core.errors import TackroomError
from tackroom.core.util.cost import Cost
from tackroom.core.util.text import visible
from tackroom.core.util.units import format_duration
from tackroom.journal import events as e
from tackroom.journal.state.session import State
from tackroom.models.local.catalog import is_embedded
from tackroom.record.formatting import arguments_of
from tackroom.sessions.assembly.spec import RunCallbacks
from tackroom.sessions.phrases import call_text
from tackroom.sessions.result import Result
from tackroom.sessions.service import SessionService


def activity(event: e.Event, state: State) -> str | None:
    """What the status line says after this event, or None if that does not change."""
    match event:
        case e.RequestStarted():
            return "summarising" if event.purpose == "summary" else "waiting for the model"
        case e.RequestFailed():
            return "waiting to try again"
        case e.CallStarted() if state.config.attempts:
            return "waiting for the attempts"
        case e.Chosen():
            return "delivering"
        case e.CallStarted():
            call = state.calls[event.call]
            return call_text(call.tool, arguments_of(call.arguments))
        case e.Replied() | e.Updated():
            return "checking"
    return None


class _HoldingPrinter(Printer):
    """Keeps lines back while a person is asked something, since other attempts and subagents work on meanwhile."""

    def __init__(self, printer: Printer) -> None:
        self.console = printer.console
        self._held: list[tuple[Piece, ...]] | None = None

    def line(self, *pieces: Piece) -> None:
        if self._held is None:
            super().line(*pieces)
        else:
            self._held.append(pieces)

    @contextmanager
    def holding(self) -> Iterator[None]:
        held: list[tuple[Piece, ...]] = []
        self._held = held
        try:
            yield
        finally:
            self._held = None
            for pieces in held:
                self.line(*pieces)


class LiveView:
    """The timeline, and in a terminal one line below it that says what is going on, for how long and at what cost."""

    def __init__(self, service: SessionService, *, as_json: bool, read_only: bool = False) -> None:
        self._service = service
        self._as_json = as_json
        # A terminal has shown the answer as it came. A pipe or a file gets it alone.
        self._answer_alone = read_only and not as_json and not sys.stdout.isatty()
        self.printer = Printer(stderr=as_json or self._answer_alone)
        self._lines = _HoldingPrinter(self.printer)
        # A pipe or a file may be read for the answer, so reasoning stays out of it.
        reasoning_to = self._lines if self.printer.console.is_terminal else Printer(stderr=True)
        self.timeline = Timeline(self._lines, reasoning_to=reasoning_to)
        self._began = time.monotonic()
        self._session: str | None = None
        self._state: State | None = None
        self._attempts: dict[str, State] = {}
        self._doing = "starting"
        self._has_replied = False
        self._live = Live(get_renderable=self._status, console=self.printer.console, transient=True)

    def follow(self, drive: Callable[[RunCallbacks], Awaitable[Result[Any]]]) -> NoReturn:
        """Drive, print how it ended, and exit with its code. Ctrl-C cancels the session."""
        prompt_user = self._prompt_user if has_terminal() and self.printer.console.is_terminal else None
        timeline = self.timeline
        callbacks = RunCallbacks(
            self._on_entry,
            on_child=self._on_child,
            on_text=timeline.on_text,
            on_thought=timeline.reasoning.add,
            on_note=timeline.note,
            prompt_user=prompt_user,
            progress=True,
        )

        async def until_stopped() -> Result[Any] | None:
            try:
                return await drive(callbacks)
            except asyncio.CancelledError:
                return None

        self._show()
        try:
            result = asyncio.run(until_stopped())
        finally:
            self._live.stop()
            self.timeline.end_text()
        session = result.session if result else self._session
        if session is None:
            if self._as_json:
                print_json({"error": "Cancelled before the session began."})
            raise typer.Exit(130)
        shown = asyncio.run(self._with_change(result) if result else self._service.get(session))
        state = asyncio.run(self._service.get_state(session))
        print_summary(self.printer, shown, state)
        if self._as_json:
            print_json(shown)
        elif self._answer_alone and shown.answer is not None:
            Printer().line(shown.answer)
        raise typer.Exit(exit_code(result) if result else 130)

    async def _with_change(self, result: Result[Any]) -> Result[Any]:
        """The result with its change's state. The run has ended as it has, also if that cannot be found."""
        if result.status == "finished" and result.review and result.change is None:
            with suppress(TackroomError):
                described = await self._service.describe(result.session)
                return replace(result, change=described.change, review=described.review)
        return result

    def _on_entry(self, entry: e.Entry, state: State) -> None:
        self._session = state.id
        self._state = state
        self._doing = activity(entry.event, state) or self._doing
        match event := entry.event:
            case e.RequestStarted():
                # Before its first reply the embedded model may draw a download bar, which needs the last line.
                if is_embedded(event.model) and not self._has_replied and not self._service.is_remote:
                    self._live.stop()
            case e.Replied():
                self._has_replied = True
                self._show()
        self.timeline.on_entry(entry, state)

    def _on_child(self, entry: e.Entry, state: State) -> None:
        if state.depth == 0:
            self._attempts = {**self._attempts, state.id: state}
        self.timeline.on_child(entry, state)

    def _spent(self, state: State) -> Cost:
        """The cost so far. The root of several attempts learns what one has cost only when that stops."""
        if not state.config.attempts:
            return state.tree_totals.cost
        totals = {
            child: report.totals for child, report in list(state.tree.children.items()) if report and report.totals
        }
        totals |= {child: attempt.requests.totals for child, attempt in self._attempts.items()}
        return sum(totals.values(), state.requests.totals).cost

    def _status(self) -> Group:
        cost = f", {self._spent(self._state)}" if self._state else ""
        line = (
            f"  {format_duration(int(time.monotonic() - self._began))}{cost}, {self.timeline.countdown or self._doing}"
        )
        status = Text(one_line(line, max(self.printer.console.width - 1, 10)), "dim")
        unfinished = ((self.timeline.reasoning.unfinished, "dim"), (self.timeline.unfinished_line, ""))
        return Group(*(Text(visible(text), style) for text, style in unfinished if text), status)

    def _show(self) -> None:
        if self.printer.console.is_interactive:
            self._live.start()

    async def _prompt_user(self, state: State) -> bool:
        self._live.stop()
        try:
            with self._lines.holding():
                return await prompt_for_pending(self._service.answer, state, self.printer)
        finally:
            self._show()
