"""The client's side of ACP: a guest's updates become events, and its requests for permission go to the pipeline."""

import asyncio
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Literal

from acp import schema

from tackroom.guests.link import GuestDeps
from tackroom.guests.reports import CallReport
from tackroom.journal.events import GuestListed
from tackroom.journal.state.calls import Call
from tackroom.journal.state.fold import SessionHalted

SERVER_NAME = "tackroom"
MAX_ANSWER_CHARACTERS = 4_000_000
MAX_CALLS_PER_STEP = 5000
MAX_LISTED = 500
# A guest may act on a reply before its last bytes have come. Its calls wait this long to be recorded after it.
_REPLY_SECONDS = 1.0


class AcpListener:
    """The ACP client that receives a guest's updates and requests.

    Outside a turn, updates are a loaded session's replay, and are ignored.
    """

    def __init__(self, deps: GuestDeps) -> None:
        assert deps.run.workspace
        self._deps = deps
        self.root = deps.run.workspace.sandbox.root
        self._lock = asyncio.Lock()
        self._reports: dict[str, CallReport] = {}
        self._answer_parts: list[str] = []
        self._answer_length = 0
        self._events_in_step = 0
        self._step = 0
        self._before_model: int | None = None
        self._in_turn = False
        self.cancelled = False
        self._error: Exception | None = None

    @contextmanager
    def turn(self) -> Iterator[None]:
        self._reports = {}
        self._answer_parts = []
        self._answer_length = 0
        self._in_turn = True
        self.cancelled = False
        self._before_model = self._deps.gateway.forwarded if self._deps.gateway else None
        try:
            yield
        finally:
            self._in_turn = False

    @property
    def answer(self) -> str:
        """The text that the guest has sent since its last call."""
        return "".join(self._answer_parts).strip()

    def raise_if_failed(self) -> None:
        """Raise any error that a handler of ours met, which the SDK would only log."""
        if self._error:
            raise self._error

    async def list(self, what: Literal["features", "modes", "commands", "plan"], lines: Sequence[str]) -> None:
        kept = tuple(line[:500] for line in lines[:MAX_LISTED])
        if kept != self._deps.run.state.guest.listed.get(what, ()) and self._has_room():
            await self._deps.run.journal.append(GuestListed(what, kept))

    def _has_room(self) -> bool:
        """Count an event, and return whether the step may have it.

        A guest in a loop must not be able to fill the disk.
        """
        steps = self._deps.run.state.steps
        if steps != self._step:
            self._events_in_step = 0
            self._step = steps
        self._events_in_step += 1
        return self._events_in_step <= MAX_CALLS_PER_STEP

    async def session_update(self, session_id: str, update: Any, **_: Any) -> None:
        in_turn = self._in_turn
        async with self._lock:
            try:
                if isinstance(update, schema.AvailableCommandsUpdate):
                    await self.list("commands", [command.name for command in update.available_commands])
                elif in_turn:
                    await self._take(update)
            except Exception as error:
                self._error = self._error or error

    async def _take(self, update: Any) -> None:
        match update:
            case schema.AgentMessageChunk(content=schema.TextContentBlock(text=text)):
                # What it sent before it first asked its model is its own notices, and no part of the answer.
                gateway = self._deps.gateway
                if gateway and self._before_model not in (None, gateway.forwarded):
                    self._answer_parts = []
                    self._before_model = None
                self._answer_length += len(text)
                if self._answer_length <= MAX_ANSWER_CHARACTERS:
                    self._answer_parts.append(text)
                    # Otherwise the gateway has shown this text already.
                    if gateway is None:
                        self._deps.run.on_text(text)
            case schema.AgentPlanUpdate():
                await self.list("plan", [f"[{each.status}] {each.content}" for each in update.entries])
            case schema.ToolCallStart() | schema.ToolCallProgress():
                report = self._report(update)
                if report and (report.call or self._is_due(report)):
                    call = await self._journalled(report)
                    if call and report.status in ("completed", "failed"):
                        del self._reports[update.tool_call_id]
                        outcome: Literal["succeeded", "failed"] = "failed" if report.status == "failed" else "succeeded"
                        await self._deps.calls.finish(call, outcome, report.result)

    def _is_due(self, report: CallReport) -> bool:
        """Whether a reported call should be journalled now.

        Some guests report a call in other terms than they then ask in. An approved call is known only by those.
        """
        if report.status == "in_progress":
            return not self._deps.calls.approved()
        return report.status != "pending"

    def _report(
        self, update: schema.ToolCallStart | schema.ToolCallProgress | schema.ToolCallUpdate
    ) -> CallReport | None:
        if update.tool_call_id not in self._reports:
            if isinstance(update, schema.ToolCallProgress) or not self._has_room():
                return None
            self._reports[update.tool_call_id] = CallReport(self.root)
            self._answer_parts = []
        self._reports[update.tool_call_id].add(update)
        return self._reports[update.tool_call_id]

    async def _journalled(self, report: CallReport) -> Call | None:
        """Journal a reported call, and return it.

        Returns None for a call of our own MCP server, which records and authorises it when it comes.
        """
        deps = self._deps
        if report.call:
            await deps.calls.correct(report.call, report.use)
        elif not report.is_of(SERVER_NAME, {spec.name for spec in deps.run.state.prompt.tools}):
            if deps.gateway:
                await deps.gateway.settled(_REPLY_SECONDS)
            report.call = await deps.calls.make(report.use, "reported")
        return report.call

    async def request_permission(
        self, session_id: str, tool_call: schema.ToolCallUpdate, options: Sequence[schema.PermissionOption], **_: Any
    ) -> schema.RequestPermissionResponse:
        try:
            allowed = self._in_turn and await self._permitted(tool_call)
        except SessionHalted:
            allowed = False
        except Exception as error:
            allowed = False
            self._error = self._error or error
        # Never "always": the guest would stop asking.
        wanted = "allow_once" if allowed else "reject_once"
        chosen = next((each for each in options if each.kind == wanted), None)
        if chosen and not self.cancelled:
            return schema.RequestPermissionResponse(
                outcome=schema.AllowedOutcome(outcome="selected", option_id=chosen.option_id)
            )
        return schema.RequestPermissionResponse(outcome=schema.DeniedOutcome(outcome="cancelled"))

    async def _permitted(self, asked: schema.ToolCallUpdate) -> bool:
        async with self._lock:
            report = self._report(asked)
            if report is None:
                return False
            if report.call is None:
                # Some ask under another id than the one that they report under.
                duplicates = (each for each in self._reports.values() if each is not report and each.use == report.use)
                if duplicate := next(
                    (each for each in duplicates if not each.call or each.call.phase == "requested"), None
                ):
                    del self._reports[asked.tool_call_id]
                    report = duplicate
            if report.call and report.call.phase not in ("requested", "answered"):
                if report.call.phase == "started" and report.call.arguments == report.use.arguments:
                    return True
                report.call = None
            call = await self._journalled(report)
            if call is None:
                return True
        return await self._deps.calls.permit(call)
