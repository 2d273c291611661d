"""A guest's stay: starting it, giving it turns, and ending it with its work saved.

Its process lives only while this driver does. All that it needs to go on is in the journal, so there is no difference
between a guest that was stopped to wait for a person, one that crashed, and one whose driver was killed.
"""

import asyncio
import json
from collections.abc import Callable, Mapping
from contextlib import AsyncExitStack, suppress
from dataclasses import asdict, replace
from typing import TYPE_CHECKING

from aiohttp import web

from tackroom.core.config.guest import GuestConfig
from tackroom.core.errors import GuestError, SandboxError
from tackroom.core.frozen import frozen
from tackroom.core.messages import UserMessage
from tackroom.core.model import ModelInfo
from tackroom.core.util.ids import digest
from tackroom.core.util.units import format_duration
from tackroom.guests.calls import Calls
from tackroom.guests.gateway import LINGER_SECONDS, Gateway
from tackroom.guests.launch import Launch, commands_for, make_folder
from tackroom.guests.link import CommandLink, GuestDeps, GuestLink
from tackroom.guests.state_saver import GuestStateSaver
from tackroom.harness.briefing import Briefing, CallSummary
from tackroom.journal.events import GuestPrompted, GuestStarted, Returned, Warned
from tackroom.journal.state.calls import Call
from tackroom.journal.state.session import State
from tackroom.models.wire.relay import GuestRelay
from tackroom.runtime.sandbox.program import Program
from tackroom.runtime.workspace.git_workspace import GitWorkspace
from tackroom.steps.run import Run

if TYPE_CHECKING:
    from tackroom.guests.mcp_bridge import McpBridge


def instructions_of(state: State) -> str:
    return "\n\n".join(filter(None, (state.prompt.system, state.prompt.instructions)))


def fingerprint(state: State) -> str:
    """Of all that is projected. It is made from the journal's prompt, which holds no secret."""
    return digest(json.dumps(asdict(state.prompt), sort_keys=True))


def briefing(state: State, approved: list[Call]) -> Briefing:
    guest = state.guest
    lost = guest.instructed is None
    unanswered = [
        message
        for message in state.conversation.messages[guest.answered : guest.messages_sent]
        if isinstance(message, UserMessage)
    ]
    told = [
        call for call in state.call_history.past if call.startswith("guest") and (lost or call in guest.unseen_calls)
    ]
    past = [state.call_history.past[call] for call in told]
    return Briefing(
        state.unsent_to_guest,
        earlier=state.conversation.messages[: guest.answered] if lost else (),
        unanswered=unanswered,
        calls=[CallSummary(call.tool, call.arguments, call.outcome, call.result) for call in past],
        approved=[CallSummary(call.tool, call.arguments) for call in approved],
        changed=sorted(state.workspace.changed) if lost and guest.messages_sent else (),
        put_back=list(guest.put_back),
    )


def has_reason_to_tell(state: State) -> bool:
    """A person has denied a call and said why. ACP has no place for that but a new prompt."""
    return any(
        (said := state.call_history.past[call].answered) and said.answer == "denied" and said.text
        for call in state.guest.unseen_calls
    )


CANCEL_SECONDS = 3.0
MAX_MESSAGE = 32 * 2**20
# A guest that ends its turn at every refusal is told to go on this many times in a row.
_NUDGES = 3
_POLL_SECONDS = 0.05


@frozen
class GuestEnvironment:
    """`port` is the sandbox's, and leads to `Host.handle`. A guest with a `login` has no `relay`."""

    guest: GuestConfig
    workspace: GitWorkspace
    port: int
    relay: GuestRelay | None
    login: Callable[[], Mapping[str, bytes]]


class GuestHost(AsyncExitStack):
    def __init__(self, run: Run, environment: GuestEnvironment) -> None:
        super().__init__()
        self._run = run
        self._environment = environment
        self._guest = environment.guest
        sandbox = environment.workspace.sandbox
        self._state_saver = GuestStateSaver(run, sandbox, self._guest.keeps)
        self.calls = Calls(run, self._state_saver, sandbox.root)
        self._gateway = Gateway(run, environment.relay, self._admit) if environment.relay else None
        self._mcp_bridge: McpBridge | None = None
        self._link: GuestLink | None = None
        self._turn: asyncio.Task[str | None] | None = None
        self._must_stop = self._stopping = False
        self._nudges = 0
        self.push_async_callback(self._end_process)

    @property
    def in_turn(self) -> bool:
        return self._turn is not None

    async def handle(self, http: web.BaseRequest) -> web.StreamResponse:
        if http.path.rstrip("/") == "/mcp" and self._mcp_bridge:
            return await self._mcp_bridge.handle(http)
        return await self._gateway.handle(http) if self._gateway else web.Response(status=404)

    async def take_turn(self, _: Run) -> None:
        """Until the turn ends, or the guest waits for a person. Then the process is kept, in case one is present."""
        try:
            if self._turn is None:
                await self._begin_turn()
            assert self._turn
            while not (await asyncio.wait([self._turn], timeout=_POLL_SECONDS))[0]:
                if self._waits_for_a_person():
                    return
                self._require_life()
                if self._must_stop:
                    await self._interrupt()
                    return
            await self._end_turn(self._turn)
        except BaseException:
            await self.leave()
            raise

    async def leave(self) -> None:
        if self._link:
            await self._interrupt()
            await self._end_process()
            with suppress(SandboxError):
                await self._state_saver.checkpoint()
            await self.calls.close_left_over()

    async def _begin_turn(self) -> None:
        state = self._run.state
        journal = self._run.journal
        if not self._guest.acp or (state.guest.started and state.guest.started.projection != fingerprint(state)):
            await self.leave()
        link = self._link or await self._start()
        told = briefing(state, self.calls.approved())
        through = len(state.conversation.messages)
        instructions = instructions_of(state) if state.guest.instructed != fingerprint(state) else ""
        whole = str(replace(told, instructions=instructions))
        images = [
            image for each in (*told.unanswered, *told.new) if isinstance(each, UserMessage) for image in each.images
        ]
        await journal.append(GuestPrompted(whole, through))
        self._must_stop = self._stopping = False
        if self._mcp_bridge:
            self._mcp_bridge.open = True
        self._turn = asyncio.create_task(link.prompt(str(told), whole, images))

    async def _start(self) -> GuestLink:
        run = self._run
        state = self._run.state
        environment = self._environment
        launch = await self._lay_out()

        def program(task: str, whole: str) -> Program:
            return Program(environment.workspace, launch.argv(task, whole), MAX_MESSAGE)

        deps = GuestDeps(run, self.calls, self._gateway, program, launch.mcp_url)
        if self._guest.acp:
            from tackroom.guests.acp_link import AcpLink

            self._link = AcpLink(deps, self._guest)
        else:
            self._link = CommandLink(deps, self._guest)
        handshake = await self._link.open()
        before = state.guest.started
        started = GuestStarted(handshake.name, handshake.session, "loaded", fingerprint(state))
        if handshake.not_loaded:
            had_history = bool(state.guest.messages_sent or state.started.history)
            started = replace(started, history="summary" if had_history else "new")
        notes = [handshake.not_loaded] if started.history == "summary" else []
        if before and before.projection != started.projection:
            notes.append("its instructions or tools have changed")
        await run.journal.append(replace(started, detail="; ".join(filter(None, notes))))
        return self._link

    async def _lay_out(self) -> Launch:
        state = self._run.state
        environment = self._environment
        sandbox = self._environment.workspace.sandbox
        address = f"http://127.0.0.1:{environment.port}"
        instructions = instructions_of(state)
        if state.prompt.tools and self._mcp_bridge is None:
            from tackroom.guests.mcp_bridge import McpBridge

            self._mcp_bridge = McpBridge(self._run, self.calls, instructions)
            await self.enter_async_context(self._mcp_bridge.serving())
        folder = await make_folder(sandbox)
        commands = await commands_for(self._guest, sandbox)
        relay = environment.relay
        model, formats = (relay.info, relay.formats) if relay else (ModelInfo(state.model, 0), ())
        mcp_url = f"{address}/mcp" if self._mcp_bridge else None
        launch = Launch(
            state.config, self._guest, model, formats, address, sandbox.root, folder, mcp_url, instructions, commands
        )
        await self._state_saver.lay_out(folder)
        own = {path: text.encode() for path, text in launch.files.items()}
        for path, content in (own | {f"{folder}/{name}": data for name, data in environment.login().items()}).items():
            await sandbox.write(path, content)
        return launch

    async def _admit(self) -> bool:
        """A guest that asks its model has just finished its calls, so this is where it is best saved and stopped."""
        state = self._run.state
        if self._turn is None or self._stopping:
            return False
        await self._state_saver.checkpoint()
        if state.turn.steps < state.limits.steps and not (self._guest.acp and self._has_news()):
            return True
        # It is held until the turn is shut: a guest that is refused may take that for the end of its work.
        self._must_stop = True
        return await asyncio.Future[bool]()

    def _has_news(self) -> bool:
        state = self._run.state
        return bool(
            state.unsent_to_guest or has_reason_to_tell(state) or any(call.binding for call in state.open_calls)
        )

    def _waits_for_a_person(self) -> bool:
        state = self._run.state
        waiting = {call.id for call, _ in state.waiting(state.now)}
        at_work = [call for call in state.open_calls if call.phase == "started" and call.guest != "observed"]
        return bool(waiting & self.calls.held.keys()) and not at_work and state.requests.in_flight is None

    def _require_life(self) -> None:
        assert self._link
        state = self._run.state
        gateway = self._gateway
        if gateway and gateway.hopeless:
            raise GuestError(gateway.failure)
        quiet = min(self._link.silent_for, gateway.idle_for if gateway else self._link.silent_for)
        if quiet > self._guest.silence and not state.writing_calls and not self.calls.held:
            limit = format_duration(self._guest.silence)
            raise GuestError(f"The guest {self._guest.name} has been silent for {limit}, so it was stopped.")

    async def _end_turn(self, turn: asyncio.Task[str | None]) -> None:
        state = self._run.state
        gateway = self._gateway
        await self._shut_turn(LINGER_SECONDS)
        if state.halt:
            # The budget has run out, or the like. Whatever the guest made of that is no answer and no failure.
            await self.leave()
            return
        if gateway and gateway.failure:
            raise GuestError(gateway.failure)
        answer = turn.result()
        denied = any(state.call_history.past[call].outcome == "denied" for call in state.guest.unseen_calls)
        if denied and (not answer or has_reason_to_tell(state)) and self._nudges < _NUDGES:
            self._nudges += 1
            await self._state_saver.checkpoint()
        elif answer is None:
            raise GuestError(f"The guest {self._guest.name} cancelled its own turn.")
        else:
            self._nudges = 0
            await self.calls.finish_unreported()
            await self._state_saver.checkpoint(None, Returned(answer))

    async def _interrupt(self) -> None:
        if (turn := self._turn) is None or self._link is None:
            return
        self._stopping = True
        with suppress(TimeoutError):
            async with asyncio.timeout(CANCEL_SECONDS):
                asked = not turn.done() and await self._link.cancel()
                await self.calls.let_go()
                if asked:
                    await asyncio.wait([turn])
        if ignored := not turn.done():
            turn.cancel()
            await asyncio.wait([turn])
            await self._end_process()
        await self._shut_turn(0)
        if ignored and self._guest.acp:
            note = f"The guest {self._guest.name} did not stop when it was asked to, so it was killed."
            await self._run.journal.append(Warned("guest", note))
        with suppress(SandboxError):
            await self._state_saver.checkpoint()
        await self.calls.close_left_over()

    async def _shut_turn(self, linger: float) -> None:
        if (turn := self._turn) and turn.done() and not turn.cancelled():
            # Otherwise asyncio would log an error that nobody has looked at.
            turn.exception()
        self._turn = None
        if self._mcp_bridge:
            self._mcp_bridge.open = False
        await self.calls.let_go()
        if self._gateway:
            await self._gateway.settled(linger)
            await self._gateway.cut_off()

    async def _end_process(self) -> None:
        link = self._link
        self._link = None
        if link:
            await link.close()
