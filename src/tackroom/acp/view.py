"""A session's events as updates. The same code shows one that is running and one that is loaded."""

import re
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Any

from acp import schema

from tackroom.acp import rendering
from tackroom.acp.outbox import Outbox
from tackroom.acp.rendering import block, plain
from tackroom.core.checks import CheckResult
from tackroom.core.config.agent import NO_SANDBOX
from tackroom.core.messages import AssistantMessage, without_attachments
from tackroom.core.util.excerpts import failure_excerpt
from tackroom.core.util.units import format_duration
from tackroom.core.workspace import Snapshot
from tackroom.journal import events as e
from tackroom.journal.state.session import State
from tackroom.record.formatting import new_results
from tackroom.record.proof import NEEDS_REVIEW, proof_lines
from tackroom.sessions.attachments import names_attached
from tackroom.sessions.phrases import incoming_text, status_text, why_paused
from tackroom.sessions.result import Result

_FAILURE_LINES = 24
_FAILURE_CHARACTERS = 4000
_FILES_LISTED = 30
_STEP_STATUS: dict[str, schema.PlanEntryStatus] = {
    "x": "completed",
    "completed": "completed",
    "in_progress": "in_progress",
}


def _text(text: str) -> schema.TextContentBlock:
    return schema.TextContentBlock(type="text", text=text)


def _listed(paths: list[str]) -> str:
    more = f" and {len(paths) - _FILES_LISTED} more" if len(paths) > _FILES_LISTED else ""
    return ", ".join(paths[:_FILES_LISTED]) + more


class EditorView:
    """Turns a session's events into ACP updates."""

    def __init__(self, outbox: Outbox, home: Path) -> None:
        self._outbox = outbox
        self._home = home
        # While a session runs, the editor shows the person's own messages by itself.
        self.replaying = False
        self._streamed = False
        self._recent_text = ""
        self._gap = ""
        self._changes: dict[str, tuple[Snapshot, Snapshot]] = {}

    def on_text(self, text: str) -> None:
        self._streamed = True
        if text:
            chunk = _text(self._gap + text)
            self._outbox.put(schema.AgentMessageChunk(session_update="agent_message_chunk", content=chunk))
            self._recent_text = (self._recent_text + text)[-1000:]
            self._gap = ""

    def on_thought(self, text: str) -> None:
        self._outbox.put(schema.AgentThoughtChunk(session_update="agent_thought_chunk", content=_text(text)))

    def say(self, *paragraphs: str) -> None:
        """Show paragraphs of our own. Editors join the chunks that follow each other, so these are set apart."""
        self._end_paragraph()
        streamed = self._streamed
        self.on_text("\n\n".join(paragraphs))
        self._streamed = streamed
        self._end_paragraph()

    def note(self, text: str) -> None:
        self.say(plain(f"Note: {text}"))

    def begin_turn(self) -> None:
        self._recent_text = ""
        self._gap = ""

    def _end_paragraph(self) -> None:
        self._gap = "\n\n" if self._recent_text else ""

    def on_entry(self, entry: e.Entry, state: State) -> None:
        self._follow_call(entry, state)
        match event := entry.event:
            case e.Started() | e.Resumed() if state.config.sandbox == NO_SANDBOX:
                self.say("**NO SANDBOX**: commands run on your machine.")
            case e.UserSaid() if self.replaying:
                self._replay_user_message(event)
            case e.Answered(answer="answered") if self.replaying:
                self._replay_user_message(e.UserSaid(event.text))
            case e.Asked(kind="question") if self.replaying:
                self.say(event.detail)
            case e.RequestStarted():
                self._streamed = False
            case e.Replied() if not state.requests.in_flight or state.requests.in_flight.purpose != "aside":
                self.on_text("" if self._streamed else AssistantMessage(event.parts).text)
                self._end_paragraph()
            case e.Returned() if not self._recent_text.strip().endswith(event.text[-200:]):
                self.say(event.text)
            case e.RequestFailed() if event.retry_in is not None or event.fallback:
                again = f"is tried again in {format_duration(event.retry_in or 0)}"
                next_try = f"goes to {event.fallback}" if event.fallback else again
                self.note(f"The request failed, and {next_try}: {event.error}")
            case e.Warned() if event.text:
                self.note(event.text)
            case e.NetRefused(refusal) if refusal.rule != e.WAITING_FOR_APPROVAL:
                self.note(f"The network was refused: {refusal.request.method} {refusal.request.url} ({refusal.rule})")
                if refusal.allow:
                    self.note(f"To allow it: /allow {refusal.allow[-1]}")
            case e.CallEnded() if "plan" in event.keeps:
                self._plan((event.keeps["plan"] or "").split("\n"))
            case e.GuestListed(what="plan"):
                self._plan(event.lines)
            case e.Checked():
                for result in new_results(event):
                    self.check(result)
            case e.Updated():
                self._update(event)

        # The text of a reply comes before its calls.
        self._announce(event, state)

    def on_child(self, entry: e.Entry, state: State) -> None:
        """Show a subagent's event. Only its calls are shown."""
        self._follow_call(entry, state)
        self._announce(entry.event, state)

    def _announce(self, event: e.Event, state: State) -> None:
        made: list[tuple[str, str, str]] = []
        match event:
            case e.Replied() if not state.config.guest:
                made = [(call.id, call.name, call.arguments) for call in AssistantMessage(event.parts).calls]
            case e.CallMade():
                made = [(event.id, event.tool, event.arguments)]
            case e.NetRequested():
                made = [(event.id, "net", event.arguments)]
        for call, tool, arguments in made:
            fields = rendering.call_fields(f"{state.id}-{call}", tool, arguments, state.started.project)
            self._outbox.put(schema.ToolCallStart(session_update="tool_call", status="pending", **fields))

    def _follow_call(self, entry: e.Entry, state: State) -> None:
        update = partial(schema.ToolCallProgress, session_update="tool_call_update")
        match event := entry.event:
            case e.Routed():
                key = f"{state.id}-{event.call}"
                self._outbox.put(
                    update(**rendering.call_fields(key, event.tool, event.arguments, state.started.project))
                )
            case e.CallStarted():
                self._outbox.put(update(tool_call_id=f"{state.id}-{event.call}", status="in_progress"))
            case e.Saved() if event.call and state.workspace.snapshot:
                key = f"{state.id}-{event.call}"
                before = self._changes[key][0] if key in self._changes else state.workspace.snapshot
                self._changes[key] = (before, event.snapshot)
            case e.CallEnded():
                key = f"{state.id}-{event.call}"
                change = self._changes.pop(key, None)
                self._outbox.put(partial(rendering.call_ended_update, key, event, self._home, state.base, change))

    def _replay_user_message(self, message: e.UserSaid) -> None:
        names = ", ".join(names_attached(message.text))
        blocks: list[Any] = [_text(without_attachments(message.text) + (f"\n\n(with {plain(names)})" if names else ""))]
        blocks += [
            schema.ImageContentBlock(type="image", data=each.data, mime_type=each.media_type) for each in message.images
        ]
        for each in blocks:
            self._outbox.put(schema.UserMessageChunk(session_update="user_message_chunk", content=each))
        self.begin_turn()

    def _plan(self, lines: Iterable[str]) -> None:
        entries = []
        for line in filter(str.strip, lines):
            step = re.fullmatch(r"(?:[-*]|\d+[.)])?\s*(?:\[( |\w+)\])?\s*(.*)", line.strip(), re.DOTALL)
            assert step
            status = _STEP_STATUS.get((step[1] or "").lower(), "pending")
            entries.append(schema.PlanEntry(content=step[2], priority="medium", status=status))
        self._outbox.put(schema.AgentPlanUpdate(session_update="plan", entries=entries))

    def _update(self, event: e.Updated) -> None:
        for incoming in event.incoming:
            self.say(plain(f"Update: {incoming_text(incoming)}."))
        if paths := [conflict.path for conflict in event.conflicts]:
            self.say(plain(f"Conflicts, for the agent to resolve: {_listed(paths)}"))

    def check(self, result: CheckResult) -> None:
        paragraphs = [plain(f"Check {result.outcome.replace('_', ' ')}: {result.name}")]
        output = result.output.strip()
        if output and result.outcome != "passed":
            paragraphs.append(block(failure_excerpt(output, characters=_FAILURE_CHARACTERS, lines=_FAILURE_LINES)))
        self.say(*paragraphs)

    def stopped(self, result: Result[Any], state: State) -> None:
        """Show how the session has stopped. After a plain answer that changed nothing there is nothing to add."""
        if result.reason == "question":
            self.say(*([] if self.replaying else [result.pending[0].detail]), "*Your next message is the answer.*")
        elif result.verdict and state.verdict.checked and state.verdict.checked.carried_over and not self.replaying:
            return
        elif result.verdict != "unchecked" or result.changed_files:
            status_line = status_text(result).capitalize()
            self.say(
                f"**{status_line}** (session {result.session}, {result.usage.cost} so far)", *_outcome(result, state)
            )


def verdict_paragraphs(result: Result[Any]) -> list[str]:
    """Paragraphs that say why the verdict is what it is."""
    paragraphs = [plain(NEEDS_REVIEW)] if result.verdict == "needs_review" else []
    lines = proof_lines(result.proof if result.verdict else None)
    return [*paragraphs, block("\n".join(map(str, lines)))] if lines else paragraphs


def _outcome(result: Result[Any], state: State) -> list[str]:
    why = result.error or why_paused(result, state)
    paragraphs = [plain(why)] if why else []
    paragraphs += verdict_paragraphs(result)
    if files := result.changed_files:
        branch = f" on the branch {result.branch}" if result.branch else ""
        paragraphs.append(plain(f"Changed{branch}: {_listed(files)}"))
    if result.status != "finished":
        paragraphs.append(
            "/budget USD raises the budget, and /continue goes on."
            if result.reason == "budget"
            else "/continue goes on."
        )
    elif result.review == "open":
        mergeable = state.base and state.base.kind == "commit" and result.verdict != "rejected"
        merging = "shows its edits to the tests" if result.verdict == "needs_review" else "merges it"
        next_steps = (
            f"/apply puts it in your files, and /merge {merging}" if mergeable else "and /apply puts it in your files"
        )
        paragraphs.append(f"The change is not in your own files yet. /diff shows it, {next_steps}.")
    elif result.review:
        paragraphs.append(f"The change was {result.review}.")
    return paragraphs
