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
from tackroom.core.errors import SessionBusy
from tackroom.journal import events as e
from tackroom.journal.log import Journal
from tackroom.journal.state.session import State
from tackroom.sessions.answers import UserResponse
from tackroom.sessions.assembly.spec import RunCallbacks
from tackroom.sessions.interactive.session import InteractiveSession
from tackroom.sessions.interactive.slash import COMMANDS, ContinueSession, SendMessage, UpdateSession

_STOPS: dict[str | None, schema.StopReason] = {
    "steps": "max_turn_requests",
    "context": "max_tokens",
    "refusal": "refusal",
}


class Thread:
    """An open session with its view and its outbox.

    `notes` wait for the first turn, since between turns an editor need show nothing.
    """

    def __init__(self, session: InteractiveSession, outbox: Outbox, notes: list[str]) -> None:
        self.session = session
        self.outbox = outbox
        self._notes = notes
        view = EditorView(outbox, session.store.home)
        self.view = view
        session.on_note = view.note
        self._callbacks = RunCallbacks(
            self._on_entry,
            on_text=view.on_text,
            on_note=view.note,
            prompt_user=self._prompt_user,
            on_child=view.on_child,
            on_thought=view.on_thought,
        )
        self._turn: asyncio.Task[None] | None = None
        self._driven = False

    async def replay(self) -> None:
        assert self.session.state
        self.view.replaying = True
        await Journal.open(self.session.store, self.session.state.id, self.view.on_entry)
        state, result = await self.session.reload()
        self.view.stopped(result, state)
        self.view.replaying = False
        self.outbox.put(slash.offered())
        await self.outbox.flush()

    def require_idle(self) -> None:
        if self._turn:
            raise SessionBusy("The agent is still on the last message. Wait for it, or cancel it.")

    async def handle_prompt(self, blocks: Sequence[Any]) -> schema.StopReason:
        self.require_idle()
        self.view.begin_turn()
        while self._notes:
            self.view.note(self._notes.pop(0))
        self._driven = False
        turn = asyncio.ensure_future(self._run_turn(blocks))
        self._turn = turn
        try:
            await asyncio.wait([turn])
            if not turn.cancelled():
                turn.result()
            stop: schema.StopReason = "cancelled" if turn.cancelled() else "end_turn"
            if not self._driven:
                return stop
            state, result = await self.session.reload()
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

    async def drive(self, message: e.UserSaid | None) -> None:
        await self.session.drive(message, self._callbacks)
        self._driven = True

    async def _run_turn(self, blocks: Sequence[Any]) -> None:
        command = slash.command_in(blocks)
        if command is None:
            await self._send_message(await message_of(blocks, self.session.project, self.view.note))
            return
        name, argument = command
        result = await COMMANDS[name].run(self.session, argument)
        slash.render(self.view, result)
        if isinstance(result, ContinueSession):
            await self.drive(None)
        elif isinstance(result, SendMessage):
            text = schema.TextContentBlock(type="text", text=result.text)
            await self._send_message(await message_of([text, *blocks[1:]], self.session.project, self.view.note))
        elif isinstance(result, UpdateSession):
            await self.session.update(self._callbacks, dirty=result.dirty)

    async def _send_message(self, message: e.UserSaid) -> None:
        pending = (await self.session.reload())[1].pending if self.session.state else []
        if question := next((item for item in pending[:1] if item.kind == "question"), None):
            await self.session.service.answer(question.id, UserResponse("answered", message.text))
        # An answer holds text alone, so one with images goes as a message too.
        await self.drive(None if question and not message.images else message)

    def _on_entry(self, entry: e.Entry, state: State) -> None:
        if self.session.observe(entry, state):
            self._driven = True
        self.view.on_entry(entry, state)

    async def _prompt_user(self, state: State) -> bool:
        return await ask_editor(self.session.service, state, self.outbox)
