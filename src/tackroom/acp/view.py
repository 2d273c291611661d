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
from tackroom.core.messages import AssistantMessage, own_words
from tackroom.core.util.units import format_duration
from tackroom.core.workspace import Snapshot
from tackroom.journal import events as e
from tackroom.journal.state.session import State
from tackroom.record.formatting import new_results
from tackroom.record.proof import NEEDS_REVIEW, proof_lines
from tackroom.sessions.attachments import names_attached
from tackroom.sessions.phrases import cost_text, standing_text, why_paused
from tackroom.sessions.result import Result

_FAILURE_LINES = 12
_FILES_LISTED = 30
_STEP_STATUS: dict[str, schema.PlanEntryStatus] = {
    "x": "completed",
    "completed": "completed",
    "in_progress": "in_progress",
}


def _text(text: str) -> schema.TextContentBlock:
    return schema.TextContentBlock(type="text", text=text)


class EditorView:
    def __init__(self, outbox: Outbox, home: Path) -> None:
        self._outbox = outbox
        self._home = home
        # While a session runs, the editor shows the person's own words by itself.
        self.replaying = False
        self._streamed = False
        self._said = self._gap = ""
        self._changes: dict[str, tuple[Snapshot, Snapshot]] = {}

    def on_text(self, text: str) -> None:
        self._streamed = True
        if text:
            chunk = _text(self._gap + text)
            self._outbox.put(schema.AgentMessageChunk(session_update="agent_message_chunk", content=chunk))
            self._said = (self._said + text)[-1000:]
            self._gap = ""

    def on_thought(self, text: str) -> None:
        self._outbox.put(schema.AgentThoughtChunk(session_update="agent_thought_chunk", content=_text(text)))

    def say(self, *paragraphs: str) -> None:
        """Editors join the chunks that follow each other, so ours are set apart from the model's."""
        self._end_paragraph()
        streamed = self._streamed
        self.on_text("\n\n".join(paragraphs))
        self._streamed = streamed
        self._end_paragraph()

    def note(self, text: str) -> None:
        self.say(plain(f"Note: {text}"))

    def begin_turn(self) -> None:
        self._said = self._gap = ""

    def _end_paragraph(self) -> None:
        self._gap = "\n\n" if self._said else ""

    def on_entry(self, entry: e.Entry, state: State) -> None:
        self._follow_call(entry, state)
        match event := entry.event:
            case e.Started() | e.Resumed() if state.config.sandbox == NO_SANDBOX:
                self.say("**NO SANDBOX**: commands run on your machine.")
            case e.UserSaid() if self.replaying:
                self._user_said(event)
            case e.Answered(answer="answered") if self.replaying:
                self._user_said(e.UserSaid(event.text))
            case e.Asked(kind="question") if self.replaying:
                self.say(event.detail)
            case e.RequestStarted():
                self._streamed = False
            case e.Replied() if not state.requests.in_flight or state.requests.in_flight.purpose != "aside":
                self.on_text("" if self._streamed else AssistantMessage(event.parts).text)
                self._end_paragraph()
            case e.Returned() if not self._said.strip().endswith(event.text[-200:]):
                self.say(event.text)
            case e.RequestFailed() if event.retry_in is not None or event.fallback:
                again = f"is tried again in {format_duration(event.retry_in or 0)}"
                next_try = f"goes to {event.fallback}" if event.fallback else again
                self.note(f"The request failed, and {next_try}: {event.error}")
            case e.Warned() if event.text:
                self.note(event.text)
            case e.NetRefused(refusal) if refusal.rule != e.WAITING_FOR_APPROVAL:
                self.note(f"The network was refused: {refusal.request.method} {refusal.request.url} ({refusal.rule})")
            case e.CallEnded() if "plan" in event.keeps:
                self._plan((event.keeps["plan"] or "").split("\n"))
            case e.GuestListed(what="plan"):
                self._plan(event.lines)
            case e.Checked():
                for result in new_results(event):
                    self._check(result)

        # The words of a reply come before its calls.
        self._announce(event, state)

    def on_child(self, entry: e.Entry, state: State) -> None:
        """Of a subagent, only the calls are shown."""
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
            fields = rendering.described(f"{state.id}-{call}", tool, arguments, state.started.project)
            self._outbox.put(schema.ToolCallStart(session_update="tool_call", status="pending", **fields))

    def _follow_call(self, entry: e.Entry, state: State) -> None:
        update = partial(schema.ToolCallProgress, session_update="tool_call_update")
        match event := entry.event:
            case e.Routed():
                key = f"{state.id}-{event.call}"
                self._outbox.put(update(**rendering.described(key, event.tool, event.arguments, state.started.project)))
            case e.CallStarted():
                self._outbox.put(update(tool_call_id=f"{state.id}-{event.call}", status="in_progress"))
            case e.Saved() if event.call and state.workspace.snapshot:
                key = f"{state.id}-{event.call}"
                self._changes[key] = self._changes.get(key, (state.workspace.snapshot,))[0], event.snapshot
            case e.CallEnded():
                key = f"{state.id}-{event.call}"
                change = self._changes.pop(key, None)
                self._outbox.put(partial(rendering.ended, key, event, self._home, state.started.base, change))

    def _user_said(self, said: e.UserSaid) -> None:
        names = ", ".join(names_attached(said.text))
        blocks: list[Any] = [_text(own_words(said.text) + (f"\n\n(with {plain(names)})" if names else ""))]
        blocks += [
            schema.ImageContentBlock(type="image", data=each.data, mime_type=each.media_type) for each in said.images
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

    def _check(self, result: CheckResult) -> None:
        tail = "\n".join(result.output.strip().split("\n")[-_FAILURE_LINES:]) if result.outcome != "passed" else ""
        self.say(plain(f"Check {result.outcome.replace('_', ' ')}: {result.name}"), *([block(tail)] if tail else []))

    def stopped(self, result: Result[Any], state: State) -> None:
        """After a plain answer that changed nothing there is nothing to add."""
        if result.reason == "question":
            self.say(*([] if self.replaying else [result.pending[0].detail]), "*Your next message is the answer.*")
        elif result.verdict and state.verdict.checked and state.verdict.checked.carried_over and not self.replaying:
            return
        elif result.verdict != "unchecked" or result.changed_files:
            standing = standing_text(result).capitalize()
            self.say(f"**{standing}** (session {result.session}, {cost_text(result)} so far)", *_outcome(result, state))


def grounds_of(result: Result[Any]) -> list[str]:
    """Paragraphs that say why the verdict is what it is."""
    said = [plain(NEEDS_REVIEW)] if result.verdict == "needs_review" else []
    lines = proof_lines(result.proof if result.verdict else None)
    return [*said, block("\n".join(map(str, lines)))] if lines else said


def _outcome(result: Result[Any], state: State) -> list[str]:
    said = [plain(why)] if (why := result.error or why_paused(result, state)) else []
    said += grounds_of(result)
    if files := result.changed_files:
        more = f" and {len(files) - _FILES_LISTED} more" if len(files) > _FILES_LISTED else ""
        branch = f" on the branch {result.branch}" if result.branch else ""
        said.append(plain(f"Changed{branch}: {', '.join(files[:_FILES_LISTED])}{more}"))
    if result.status != "finished":
        said.append(
            "/budget USD raises the budget, and /continue goes on."
            if result.reason == "budget"
            else "/continue goes on."
        )
    elif result.review == "open":
        mergeable = state.started.base and state.started.base.kind == "commit" and result.verdict != "rejected"
        merging = "shows its edits to the tests" if result.verdict == "needs_review" else "merges it"
        ways = (
            f"/apply puts it in your files, and /merge {merging}" if mergeable else "and /apply puts it in your files"
        )
        said.append(f"The change is not in your own files yet. /diff shows it, {ways}.")
    elif result.review:
        said.append(f"The change was {result.review}.")
    return said
