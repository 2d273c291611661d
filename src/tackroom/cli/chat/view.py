"""A session's events as a conversation: the timeline of `run`, with the model's Markdown rendered."""

import textwrap
import time
from typing import Any

from prompt_toolkit.formatted_text import StyleAndTextTuples
from rich.cells import chop_cells

from tackroom.cli.chat.markdown import MarkdownStream
from tackroom.cli.render.live import activity
from tackroom.cli.render.output import Printer, one_line
from tackroom.cli.render.summary import print_diffstat, print_verdict, styled_status
from tackroom.cli.render.timeline import Timeline
from tackroom.core.messages import AssistantMessage, without_attachments
from tackroom.core.util.text import plural, visible
from tackroom.core.util.units import format_duration
from tackroom.journal import events as e
from tackroom.journal.state.session import State
from tackroom.models import LOCAL_MODELS
from tackroom.sessions.attachments import names_attached
from tackroom.sessions.result import Result

_SPINNER = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"
_PREVIEW_LINES = 8
_REFUSALS_LISTED = 5
_ADVICE = {
    "budget": "The next request might not fit in the budget. Raise it with /budget USD, then /continue.",
    "steps": "It has used the steps that one message gets. Another message gives it more.",
    "time": "It has used the time that one message gets. Another message gives it more.",
    "stuck": "It kept doing the same thing with the same result. Give it a hint.",
    "context": "Choose a model with a larger context window with /model, then /continue.",
    "waiting": "/continue asks again.",
    "failed": "/continue tries again, and /model switches the model.",
    "cancelled": "Say what to do instead, or /continue.",
}


def _preview(unfinished: str, width: int) -> str:
    tail = visible(unfinished[-_PREVIEW_LINES * width :].strip("\n")).expandtabs(4)
    if not tail:
        return ""
    rows = [row for line in tail.split("\n") for row in chop_cells(line, width) or [""]]
    return "".join(f"{row}\n" for row in rows[-_PREVIEW_LINES:])


class ChatView:
    """Renders a session in the chat. `doing` is what the status line says, and is empty while the chat is idle."""

    def __init__(self, printer: Printer) -> None:
        self.printer = printer
        self.timeline = Timeline(printer)
        self._markdown = MarkdownStream(printer)
        self._streamed = False
        self._loaded: set[str] = set()
        self._has_saved = False
        # The rules that would allow what the network has refused since the session last stopped.
        self._refused: dict[str, None] = {}
        # Messages that were shown as they were typed, and whose events are yet to come.
        self._echoed = 0
        self.doing = ""
        self._since = 0.0

    def begin(self, doing: str) -> None:
        self.doing = doing
        self._since = time.monotonic()
        self._has_saved = False

    def end(self) -> None:
        self._end_reply()
        self.doing = ""
        self._echoed = 0

    def echo(self, message: e.UserSaid) -> None:
        self._echoed += 1
        self._print_message(message)

    def typed(self, text: str) -> None:
        self.printer.line()
        self.printer.line(("> ", "bold cyan"), (text.replace("\n", "\n  "), "bold"))

    def error(self, text: str) -> None:
        width = max(self.printer.console.width - 8, 20)
        rows = [row for line in text.split("\n") for row in textwrap.wrap(line, width, break_on_hyphens=False)]
        self.printer.line(("error: ", "bold red"), "\n       ".join(rows))

    def on_thought(self, text: str) -> None:
        if self.doing != "stopping":
            self.doing = "thinking"
        self.timeline.reasoning.add(text)

    def on_text(self, text: str) -> None:
        self.timeline.reasoning.end()
        self._streamed = True
        if self.doing != "stopping":
            self.doing = "writing"
        self._markdown.add(text)

    def on_entry(self, entry: e.Entry, state: State) -> None:
        if self.doing:
            self.doing = activity(entry.event, state) or self.doing
        match event := entry.event:
            case e.UserSaid() if self._echoed:
                self._echoed -= 1
                return
            case e.UserSaid():
                self._print_message(event)
                return
            case e.Started() | e.Resumed():
                return
            case e.Updated():
                self.timeline.update(event)
                return
            case e.RequestStarted():
                self._streamed = False
                if self.doing and event.model in LOCAL_MODELS and event.model not in self._loaded:
                    self.doing = f"loading the model (its first use downloads {LOCAL_MODELS[event.model].size})"
            case e.Replied():
                if self.doing:
                    self._loaded.add(state.requests.last_model or "")
                self.timeline.reasoning.end()
                self._markdown.add("" if self._streamed else AssistantMessage(event.parts).text)
                self._markdown.end()
                return
            case e.RequestFailed() | e.Stopped():
                self._end_reply()
            case e.Saved() | e.Published():
                self._has_saved = True
            case e.NetRefused(refusal) if refusal.allow and refusal.rule != e.WAITING_FOR_APPROVAL:
                self._refused[refusal.allow[-1]] = None
        self.timeline.on_entry(entry, state)

    def stopped(self, result: Result[Any], state: State) -> None:
        """Print how the session has stopped. After a plain answer there is nothing to add."""
        line = self.printer.line
        for rule in list(self._refused)[:_REFUSALS_LISTED]:
            line((f"To let it through: /allow {rule}", "dim"))
        self._refused = {}
        text, style = styled_status(result)
        carried_over = result.verdict and state.verdict.checked and state.verdict.checked.carried_over
        if (carried_over or result.verdict == "unchecked") and not self._has_saved:
            return
        facts = f"  (so far: {plural(result.steps, 'step')}, {result.usage.cost})"
        line()
        line(("interrupted" if result.status == "cancelled" else text, style), (facts, "dim"))
        if result.error:
            self.error(result.error)
        print_verdict(self.printer, result)
        if self._has_saved and state.workspace.files:
            print_diffstat(self.printer, state.workspace.files)
        if advice := _ADVICE.get(result.reason or "") or _ADVICE.get(result.status):
            line((advice, "dim"))
        elif self._has_saved and state.workspace.files:
            command = "/merge" if state.base and state.base.kind == "commit" else "/apply"
            asks = command == "/merge" and result.verdict == "needs_review"
            action = "asks you about its edits to the tests" if asks else "takes it"
            line((f"Your own files are as they were. /diff shows the change, and {command} {action}.", "dim"))

    def live(self) -> StyleAndTextTuples:
        """The end of the block that the model is writing, and what is going on."""
        if not self.doing:
            return []
        width = max(self.printer.console.width - 1, 20)
        seconds = time.monotonic() - self._since
        aside = f"  {format_duration(int(seconds))}, Esc interrupts"
        return [
            ("class:quiet", _preview(self.timeline.reasoning.unfinished, width)),
            ("", _preview(self._markdown.unfinished, width)),
            ("class:mark", f"{_SPINNER[int(seconds * 10) % len(_SPINNER)]} "),
            ("", one_line(self.timeline.countdown or self.doing, max(width - len(aside) - 2, 10))),
            ("class:quiet", aside),
        ]

    def _end_reply(self) -> None:
        self.timeline.reasoning.end()
        self._markdown.end()

    def _print_message(self, message: e.UserSaid) -> None:
        self.typed(without_attachments(message.text))
        if names := names_attached(message.text):
            self.printer.line((f"  with {', '.join(names)}", "dim"))
        self.printer.line()
