"""One session as an editor has it open. Each prompt is a turn, and only one runs at a time."""

import asyncio
from collections.abc import Sequence
from typing import Any

from acp import schema

from tackroom.acp import slash
from tackroom.acp.asking import ask_editor
from tackroom.acp.outbox import Outbox
from tackroom.acp.prompts import message_of
from tackroom.acp.view import EditorView
from tackroom.config.overrides import NO_CHANGES
from tackroom.core.errors import SessionBusy
from tackroom.journal import events as e
from tackroom.journal.log import Journal
from tackroom.journal.state.session import State
from tackroom.sessions import commands
from tackroom.sessions.assembly.spec import RunCallbacks
from tackroom.sessions.interactive.session import InteractiveSession

_STOPS: dict[str | None, schema.StopReason] = {
    "steps": "max_turn_requests",
    "context": "max_tokens",
    "refusal": "refusal",
}


class Thread:
    def __init__(self, line: InteractiveSession, outbox: Outbox, notes: list[str]) -> None:
        """`notes` wait for the first turn: between turns an editor need show nothing."""
        self.line, self.outbox, self._notes = line, outbox, notes
        self.view = view = EditorView(outbox, line.store.home)
        self._callbacks = RunCallbacks(
            self._on_entry, view.on_text, view.note, self._attend, on_child=view.on_child, on_thought=view.on_thought
        )
        self._turn: asyncio.Task[None] | None = None
        self._driven = False

    async def replay(self) -> None:
        assert self.line.state
        self.view.replaying = True
        await Journal.open(self.line.store, self.line.state.id, self.view.on_entry)
        state, result = await self.line.look()
        self.view.stopped(result, state)
        self.view.replaying = False
        self.outbox.put(slash.offered())
        await self.outbox.flush()

    def require_rest(self) -> None:
        if self._turn:
            raise SessionBusy("The agent is still on the last message. Wait for it, or cancel it.")

    async def take(self, blocks: Sequence[Any]) -> schema.StopReason:
        self.require_rest()
        self.view.begin_turn()
        while self._notes:
            self.view.note(self._notes.pop(0))
        self._driven = False
        self._turn = turn = asyncio.ensure_future(self._carry_out(blocks))
        try:
            await asyncio.wait([turn])
            if not turn.cancelled():
                turn.result()
            stop: schema.StopReason = "cancelled" if turn.cancelled() else "end_turn"
            if not self._driven:
                return stop
            state, result = await self.line.look()
            self.view.stopped(result, state)
            return "cancelled" if "cancelled" in (stop, result.status) else _STOPS.get(result.reason, stop)
        finally:
            # A turn that is still running has lost its editor.
            self.cancel()
            await asyncio.wait([turn])
            self._turn = None
            await self.outbox.flush()

    def cancel(self) -> None:
        # A second cancel would cut short the recording of the first.
        if self._turn and not self._turn.cancelling():
            self._turn.cancel()

    async def drive(self, said: e.UserSaid | None) -> None:
        await self.line.drive(said, self._callbacks)
        self._driven = True

    async def _carry_out(self, blocks: Sequence[Any]) -> None:
        if not await slash.carry_out(self, blocks):
            await self._say(message_of(blocks, self.line.project, self.view.note))

    async def _say(self, said: e.UserSaid) -> None:
        pending = (await self.line.look())[1].pending if self.line.state else []
        if question := next((item for item in pending[:1] if item.kind == "question"), None):
            await commands.answer(self.line.store, question.id, commands.UserResponse("answered", said.text))
        # An answer holds text alone, so one with images goes as a message too.
        await self.drive(None if question and not said.images else said)

    def _on_entry(self, entry: e.Entry, state: State) -> None:
        self.line.state = state
        if isinstance(entry.event, e.Started | e.Resumed):
            self.line.changes, self._driven = NO_CHANGES, True
        self.view.on_entry(entry, state)

    async def _attend(self, state: State) -> bool:
        return await ask_editor(self.line.store, state, self.outbox)
