"""The ACP server: the protocol's methods, on this process's stdin and stdout."""

import asyncio
import os
import stat
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

import acp
from acp import schema
from acp.connection import StreamDirection, StreamEvent
from acp.core import DEFAULT_STDIO_BUFFER_LIMIT_BYTES

from tackroom.acp import slash
from tackroom.acp.outbox import Outbox
from tackroom.acp.thread import Thread
from tackroom.config.overrides import Overrides
from tackroom.core import VERSION
from tackroom.core.errors import Hint, TackroomError, UsageError
from tackroom.core.frozen import frozen
from tackroom.core.util.ids import new_session_id
from tackroom.core.util.text import visible
from tackroom.runtime.git.project import find_project
from tackroom.sessions.interactive.session import InteractiveSession
from tackroom.sessions.local_service import LocalSessionService
from tackroom.sessions.queries import find_session
from tackroom.sessions.scope import DirectoryScope

_INVALID_PARAMS = -32602
_INTERNAL_ERROR = -32603


@frozen
class AcpSettings:
    """What the `acp` command was started with."""

    service: LocalSessionService
    # These apply to each new session. A session that is loaded gets only their rules and paths.
    overrides: Overrides
    dirty: bool
    # Gives an error's message.
    explain: Callable[[Exception], str]


async def serve(settings: AcpSettings) -> None:
    """Serve the protocol until the editor closes its end."""
    reader, writer = await _take_stdio()
    agent = AcpAgent(settings)
    await acp.run_agent(cast(acp.Agent, agent), writer, reader, observers=[agent.observe])


async def _take_stdio() -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
    """Move the protocol to descriptors of its own, so that no library or git hook can print on it or read from it."""
    if not all(stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode) for mode in (os.fstat(0).st_mode, os.fstat(1).st_mode)):
        raise UsageError("An editor starts acp, with pipes for stdin and stdout.", Hint("In a terminal, use", "chat"))
    original_stdin = sys.stdin
    original_stdout = sys.stdout
    sys.stdin = os.fdopen(os.dup(0))
    sys.stdout = os.fdopen(os.dup(1), "w")
    try:
        with open(os.devnull) as nothing:
            os.dup2(nothing.fileno(), 0)
        os.dup2(2, 1)
        return await acp.stdio_streams(limit=DEFAULT_STDIO_BUFFER_LIMIT_BYTES)
    finally:
        sys.stdin = original_stdin
        sys.stdout = original_stdout


class AcpAgent:
    """The agent's side of one editor's connection."""

    def __init__(self, settings: AcpSettings) -> None:
        self._settings = settings
        self._threads: dict[str, Thread] = {}

    def on_connect(self, client: acp.Client) -> None:
        self._client = client

    def observe(self, event: StreamEvent) -> None:
        """Offer the slash commands after the reply that names a session. An editor drops any update before that."""
        match event.message:
            case {"result": {"sessionId": str(session)}} if event.direction == StreamDirection.OUTGOING:
                self._threads[session].outbox.put(slash.offered())

    async def initialize(self, **_: Any) -> schema.InitializeResponse:
        prompts = schema.PromptCapabilities(image=True, embedded_context=True)
        return schema.InitializeResponse(
            protocol_version=acp.PROTOCOL_VERSION,
            agent_capabilities=schema.AgentCapabilities(load_session=True, prompt_capabilities=prompts),
            agent_info=schema.Implementation(name="tackroom", version=VERSION),
        )

    async def new_session(self, cwd: str, **given: Any) -> schema.NewSessionResponse:
        settings = self._settings
        session_id = new_session_id()
        notes = _ignored_settings_notes(**given)
        with self._as_request_error():
            service = replace(settings.service, scope=DirectoryScope(_directory(cwd)))
            spec = await asyncio.to_thread(service.load_agent, settings.overrides, notes.append)
            session = InteractiveSession.new(service, spec, dirty=settings.dirty)
            session.promised_id = session_id
            await session.check_model()
        self._threads[session_id] = Thread(session, Outbox(self._client, session_id), notes)
        return schema.NewSessionResponse(session_id=session_id)

    async def load_session(self, cwd: str, session_id: str, **given: Any) -> schema.LoadSessionResponse:
        service = self._settings.service
        flags = self._settings.overrides
        overrides = Overrides(rules=flags.rules, protect=flags.protect, may_change=flags.may_change)
        with self._as_request_error():
            if session_id in self._threads:
                self._threads[session_id].require_idle()
            project = str(find_project(_directory(cwd)).root)
            found = await find_session(service.store, session_id, project)
            session = await InteractiveSession.resumed(service, found, overrides)
            if session.project != project:
                raise UsageError(f"Session {found} belongs to {session.project or 'no project'}. Open it from there.")
            thread = Thread(session, Outbox(self._client, session_id), _ignored_settings_notes(**given))
            self._threads[session_id] = thread
            await thread.replay()
        return schema.LoadSessionResponse()

    async def prompt(self, session_id: str, prompt: Sequence[Any], **_: Any) -> schema.PromptResponse:
        with self._as_request_error():
            if session_id not in self._threads:
                raise UsageError(f"Session {session_id} is not open. Start a new one, or load it first.")
            return schema.PromptResponse(stop_reason=await self._threads[session_id].handle_prompt(prompt))

    async def cancel(self, session_id: str, **_: Any) -> None:
        if thread := self._threads.get(session_id):
            thread.cancel()

    @contextmanager
    def _as_request_error(self) -> Iterator[None]:
        """Turn our errors into the protocol's. All goes in the message, since few editors show an error's data."""
        try:
            yield
        except (TackroomError, OSError) as error:
            code = _INVALID_PARAMS if isinstance(error, UsageError) else _INTERNAL_ERROR
            raise acp.RequestError(code, visible(self._settings.explain(error))) from None


def _directory(cwd: str) -> Path:
    if not os.path.isabs(cwd) or not os.path.isdir(cwd):
        raise UsageError(f"The session's directory, {cwd}, must be the absolute path of one that exists.")
    return Path(cwd)


def _ignored_settings_notes(
    mcp_servers: Sequence[Any] | None = None,
    additional_directories: Sequence[str] | None = None,
    system_prompt: object = None,
    **_: Any,
) -> list[str]:
    """Notes on the editor's settings that are ignored. Only the trusted manifest says what an agent may reach."""
    notes = []
    if mcp_servers:
        notes.append(
            f"The editor's MCP servers are not used: {', '.join(server.name for server in mcp_servers)}. To give the "
            "agent one, name it under connectors in tackroom.yaml."
        )
    if additional_directories:
        notes.append(
            f"The agent cannot see {', '.join(additional_directories)}. To show it a directory, name it under "
            "runtime.mounts in tackroom.yaml."
        )
    if system_prompt:
        notes.append("The editor's system prompt is not used. Put it under harness.instructions in tackroom.yaml.")
    return notes
