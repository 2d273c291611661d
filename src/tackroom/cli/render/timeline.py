"""The timeline: a session's events as lines of text. `run` and `show` print the same ones."""

import re
import time

from tackroom.cli.render.output import Piece, Printer, one_line
from tackroom.core.checks import CheckResult
from tackroom.core.config.agent import NO_SANDBOX
from tackroom.core.config.model_settings import Effort
from tackroom.core.messages import AssistantMessage, without_attachments
from tackroom.core.util.excerpts import failure_excerpt
from tackroom.core.util.text import plural
from tackroom.core.util.units import format_duration
from tackroom.journal import events as e
from tackroom.journal.state.calls import Call
from tackroom.journal.state.session import State
from tackroom.record.formatting import Countdown, arguments_of, new_results, origin_of
from tackroom.sessions.phrases import call_text, incoming_text

_LABEL = "  thinks   "
_INDENT = " " * len(_LABEL)
_FAILURE_LINES = 16
_LINE_CHARACTERS = 160
_UPDATE_LINES = 5
_MARKS: dict[e.Outcome, tuple[str, str]] = {
    "succeeded": ("ok", "green"),
    "failed": ("failed", "red"),
    "invalid": ("invalid", "red"),
    "denied": ("denied", "yellow"),
    "cancelled": ("stopped", "yellow"),
    "undone": ("undone", "yellow"),
    "unknown": ("unknown", "yellow"),
}


class ReasoningStream:
    """Prints streamed reasoning in whole lines. The `unfinished` one is for a live display to show."""

    def __init__(self, printer: Printer) -> None:
        self._printer = printer
        self._margin = _LABEL
        self._line = ""

    @property
    def unfinished(self) -> str:
        if not self._line.strip():
            return ""
        return self._margin + self._line

    def add(self, text: str) -> None:
        *lines, self._line = (self._line + text).split("\n")
        for line in lines:
            self._print(line)

    def end(self) -> None:
        line = self._line
        self._line = ""
        self._print(line)
        self._margin = _LABEL

    def _print(self, line: str) -> None:
        if line.strip():
            self._printer.line((self._margin + line.rstrip(), "dim"))
            self._margin = _INDENT


def describe_setting(state: State) -> list[Piece]:
    sandbox = state.config.sandbox
    where: Piece = ""
    if sandbox == NO_SANDBOX:
        where = (", NO SANDBOX", "bold red")
    elif sandbox:
        where = f", sandbox {sandbox}"
    if state.config.attempts:
        return [(f"session {state.id}", "bold"), f", {len(state.config.attempts)} attempts", where]
    return [
        (f"session {state.id}", "bold"),
        f", workflow {state.config.name}" if state.config.workflow else f", model {state.model}",
        f", guest {state.config.guest.name}" if state.config.guest else "",
        where,
        ", read-only" if state.config.read_only else "",
        ", plan mode (/plan in the chat leaves it)" if state.config.planning else "",
    ]


def _failure_summary(result: str) -> str:
    """The status in brackets that ends a failed command's result, or else the result's first line.

    `CallEnded` stores no exit code, timeout or limit, so the text is the only source. This is for display alone.
    """
    if ending := re.search(r"\[([^\[\]\n]*)\]\Z", result[-200:]):
        return ending[1].split(";")[0]
    return result.split("\n", 1)[0]


class _MarginPrinter(Printer):
    """A printer that starts each line with a child session's label."""

    def __init__(self, printer: Printer, margin: str) -> None:
        self.console = printer.console
        self._printer = printer
        self._margin = margin

    def line(self, *pieces: Piece) -> None:
        self._printer.line((self._margin, "dim"), *pieces)


class Timeline:
    """Prints a line for each event. With `task` it also prints the task, and with `results` what each call returned."""

    def __init__(
        self, printer: Printer, *, task: bool = False, results: bool = False, reasoning_to: Printer | None = None
    ) -> None:
        self._printer = printer
        self._task = task
        self._results = results
        self._streamed = False
        # An update comes before the resume that acts on it, and both stand under one heading.
        self._has_update_heading = False
        self._effort: Effort | None = None
        self._reached: set[tuple[str | None, str]] = set()
        self._children: dict[str, Timeline] = {}
        self._recent_text = ""
        self.unfinished_line = ""
        self._countdown = Countdown()
        self.reasoning = ReasoningStream(reasoning_to or printer)

    @property
    def countdown(self) -> str:
        """The time until the next retry. It is empty unless the session, or one below it, waits for one."""
        now = time.time()
        waits = (each._countdown.seconds_left(now) for each in (self, *self._children.values()))
        seconds = min(filter(None, waits), default=0)
        return f"trying again in {format_duration(seconds)}" if seconds else ""

    def on_child(self, entry: e.Entry, state: State) -> None:
        """Print a child's event. Children run concurrently, so each of their lines says whose it is."""
        if state.id not in self._children:
            name = f"{state.config.name} {state.id[:4]}" if state.depth else f"attempt {state.attempt}"
            margin = f"{'  |' * len(state.ancestors)} {name} "
            self._children[state.id] = Timeline(_MarginPrinter(self._printer, margin), results=self._results)
        self._children[state.id].on_entry(entry, state)

    def on_text(self, text: str) -> None:
        self.reasoning.end()
        *lines, self.unfinished_line = (self.unfinished_line + text).split("\n")
        self._streamed = True
        self._recent_text = (self._recent_text + text)[-1000:]
        for line in lines:
            self._printer.line(line)

    def end_text(self) -> None:
        self.reasoning.end()
        line = self.unfinished_line
        self.unfinished_line = ""
        if line.strip():
            self._printer.line(line)

    def on_entry(self, entry: e.Entry, state: State) -> None:
        line = self._printer.line
        self._countdown.see(entry)
        match event := entry.event:
            case e.Started():
                line(*describe_setting(state))
            case e.Resumed() if self._has_update_heading and not event.model:
                self._has_update_heading = False
            case e.Updated():
                if not self._has_update_heading:
                    line(*describe_setting(state), (f", updated by {event.by}", "dim"))
                self._has_update_heading = True
                self.update(event)
            case e.Resumed():
                self._has_update_heading = False
                cause = " after an interruption" if state.status == "running" else ""
                switch = f", now with {event.model}" if event.model else ""
                line(*describe_setting(state), (f", resumed{cause}{switch}", "dim"))
            case e.UserSaid() if self._task or state.conversation.task is not None:
                line(
                    (
                        "> " + (event.text if self._results else without_attachments(event.text)).replace("\n", "\n> "),
                        "bold",
                    ),
                    ("  (read after the reply under way)" if state.requests.in_flight else "", "dim"),
                )
            case e.RequestStarted():
                self._streamed = False
                self._print_effort(state.settings_of(event).effort)
            case e.Replied() if not state.requests.in_flight or state.requests.in_flight.purpose != "aside":
                if not self._streamed:
                    self.on_text(AssistantMessage(event.parts).text)
                self.end_text()
            case e.RequestFailed():
                self.end_text()
                if event.retry_in is not None:
                    self._mark("retry", "yellow", f"in {format_duration(event.retry_in)}: {event.error}")
                elif event.fallback:
                    self._mark("switch", "yellow", f"to {event.fallback}: {event.error}")
                elif state.config.guest:
                    self._mark("failed", "red", event.error)
                elif event.usage:
                    self._mark("context", "yellow", event.error)
            case e.Cleared():
                self._mark("context", "dim", f"cleared {plural(len(event.results), 'old result')}")
            case e.Summarised():
                self._mark("context", "dim", f"summarised {plural(event.through, 'message')}")
                if self._results:
                    self._indented(event.text.split("\n"))
            case e.Warned() if event.text:
                self.note(event.text)
            case e.Hooked() if event.outcome != "passed" and event.call:
                self._mark(
                    "vetoed" if event.point == "before_call" else "withheld", "yellow", f"hook {event.name}", event.text
                )
            case e.Hooked() if event.outcome == "passed" and (event.text or self._results):
                self._mark("hook", "dim", event.name, event.text)
            case e.Notified() if event.error:
                self.note(f"{event.target} was not notified: {event.error}")
            case e.Noted(topic="plan_mode_on" | "plan_mode_off" | "new_day" | "allowed") if not self._results:
                pass
            case e.ModeChanged():
                self._mark("mode", "cyan", f"plan mode is {'on' if event.planning else 'off'}")
            case e.Noted(topic="weakened"):
                self._mark("revise", "yellow", "the original tests must pass")
            case e.Noted(topic="updated"):
                self._mark("note", "dim", "the agent is told of the update")
                if self._results:
                    self._indented(event.text.split("\n"))
            case e.Noted() if event.topic != "rejected":
                self._mark("note", "dim", event.text)
            case e.Noted():
                self._mark("revise", "yellow", f"{state.turn.revisions + 1} of {state.config.contract.revisions}")
            case e.Asked():
                call = state.calls[event.call]
                self._mark("unknown" if event.kind == "unknown" else "waits", "yellow", self._call(call), event.id)
            case e.Answered():
                self._mark(event.answer, "cyan", f"{event.id} by {event.by}", event.text or event.arguments or "")
            case e.SandboxReady():
                for step in event.setup:
                    self._mark("setup", "green", step.command, "cached" if step.cached else ", ".join(step.reached))
                if self._results:
                    self._indented([f"{each.name}: {each.value}, by {each.by}" for each in event.enforced])
            case e.Connected():
                self._connected(event)
            case e.Disconnected() if event.traffic.error and "could not reach" in event.traffic.error:
                self._mark("failed", "red", event.traffic.error)
            case e.NetRefused(refusal) if refusal.rule != e.WAITING_FOR_APPROVAL:
                self._mark("refused", "yellow", f"net {refusal.request.method} {refusal.request.url}", refusal.rule)
            case e.PutBack():
                self._mark("put back", "yellow", ", ".join(event.paths))
            case e.CallEnded() if state.config.attempts:
                ending = "stopped" if event.outcome == "cancelled" else event.text
                self._mark("ended", "dim", self._call(state.calls[event.call]), ending)
            case e.CallEnded() if not state.calls[event.call].binding:
                self._call_ended(event, state.calls[event.call])
            case e.Checked():
                for result in new_results(event):
                    self.check(result)
            case e.Stopped():
                self.end_text()
            case e.GuestStarted():
                how = {"new": "started", "loaded": "loaded its session", "summary": "restarted with a summary"}
                self._mark("guest", "dim", f"{event.name} {how[event.history]}", event.detail)
            case e.GuestListed() if event.what == "plan":
                self._indented(list(event.lines))
            case e.GuestListed() if self._results:
                self._indented([f"its own {event.what}: {', '.join(event.lines)}"])
            case e.Chosen():
                self._mark("chosen", "cyan", f"attempt {event.attempt}")
            case e.Returned() if state.config.attempts:
                self.on_text(event.text)
                self.end_text()
            case e.Returned() if state.config.guest:
                self.end_text()
                if not self._recent_text.strip().endswith(event.text[-200:]):
                    self.on_text(event.text)
                    self.end_text()
            case e.Returned():
                line(one_line(event.text, 2000))
            case e.Forked():
                line((f"session {state.id}", "bold"), f", forked from {event.session} at step {event.step}")
            case e.Pushed():
                self._mark("pushed", "cyan", f"to {event.remote} by {event.by}", event.request_url or "")
            case e.ForgeSynced() if event.pull_request:
                self._mark("request", "cyan", event.pull_request.state, event.pull_request.url)
            case e.Commented():
                self._mark("comment", "cyan", f"by {event.by} {event.place}".strip(), event.text)
            case e.Rechecked():
                self._mark("recheck", "dim", f"merged with {event.base[:12]}")
                for result in event.results:
                    self.check(result)
            case e.Reviewed():
                self._mark(event.action, "cyan", f"by {event.by}" if event.by else "with git", event.text)
            case e.Reopened():
                self._mark("reopened", "cyan", f"by {event.by}")

    def update(self, event: e.Updated) -> None:
        """Print what an update took in, and the files that conflict."""
        for incoming in event.incoming:
            self._mark("update", "cyan", incoming_text(incoming))
            shown = list(incoming.commits[:_UPDATE_LINES])
            more = incoming.count - len(shown)
            self._indented([*shown, f"and {more:,} more"] if shown and more > 0 else shown)
            for conflict in incoming.conflicts[:_UPDATE_LINES]:
                self._mark("conflict", "yellow", conflict.path)
            if len(incoming.conflicts) > _UPDATE_LINES:
                self._indented([f"and {plural(len(incoming.conflicts) - _UPDATE_LINES, 'more file')}"])

    def note(self, text: str) -> None:
        self._printer.note(text)

    def _print_effort(self, effort: Effort | None) -> None:
        if effort != self._effort:
            self._mark("effort", "dim", effort or "the model's default")
        self._effort = effort

    def _connected(self, event: e.Connected) -> None:
        """Print a request. An install makes hundreds, so by default each call gets one line for each host."""
        place = origin_of(event.url)
        if self._results or (event.call, place) not in self._reached:
            self._reached.add((event.call, place))
            aside = ", ".join([event.rule, *(f"with {name}" for name in event.secrets)])
            if event.ambiguous:
                aside += ", maybe by a job"
            self._mark("net", "dim", f"{event.method} {event.url}", aside)

    def _call(self, call: Call) -> str:
        return call_text(call.tool, arguments_of(call.arguments))

    def _call_ended(self, event: e.CallEnded, call: Call) -> None:
        why = ""
        if event.outcome == "denied" and call.decided and call.decided.decision == "deny":
            why = f"{call.decided.rule}, {call.decided.source}"
        elif event.outcome in ("failed", "invalid", "denied"):
            why = _failure_summary(event.text)
        if call.guest == "reported" and event.outcome in ("succeeded", "failed"):
            why = "reported" if call.decided else "reported, never asked"
        self._mark(*_MARKS[event.outcome], self._call(call), why)
        if self._results or (call.tool == "plan" and event.keeps.get("plan")):
            self._indented((event.keeps.get("plan") or event.text).split("\n"))

    def check(self, result: CheckResult, lines: int = _FAILURE_LINES) -> None:
        """Print a check's outcome, and about this many lines of a failure."""
        marks = {"passed": ("passed", "green"), "failed": ("failed", "red"), "could_not_start": ("broken", "red")}
        kind = result.kind if result.kind in ("protect", "hook", "setup") else "check"
        self._mark(*marks[result.outcome], f"{kind} {result.name}")
        if result.outcome == "failed" and result.output.strip():
            output = result.output.strip()
            if not self._results:
                output = failure_excerpt(output, characters=lines * _LINE_CHARACTERS, lines=lines)
            self._indented(output.split("\n"))

    def _indented(self, lines: list[str]) -> None:
        for text in lines:
            self._printer.line((f"           {text}", "dim"))

    def _mark(self, word: str, style: str, text: str, aside: str = "") -> None:
        console = self._printer.console
        width = max(console.width - 12, 40) if console.is_terminal else 200
        aside = f"  ({one_line(aside, width // 2)})" if aside else ""
        self._printer.line((f"  {word:<8} ", style), one_line(text, width - len(aside)), (aside, "dim"))
