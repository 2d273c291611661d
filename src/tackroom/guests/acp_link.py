"""A guest that speaks the Agent Client Protocol. It is offered none of the client's files or terminals."""

import asyncio
import json
import logging
import time
from collections.abc import Awaitable, Sequence
from contextlib import AsyncExitStack
from typing import Any, TypeVar, cast

import acp
from acp import schema

from tackroom.core import VERSION
from tackroom.core.config.guest import GuestConfig
from tackroom.core.errors import GuestError
from tackroom.core.messages import Image
from tackroom.guests.acp_listener import SERVER_NAME, AcpListener
from tackroom.guests.link import GuestDeps, GuestHandshake
from tackroom.journal.events import Warned
from tackroom.runtime.sandbox.program import Program

T = TypeVar("T")
START_SECONDS = 180.0
# The SDK logs a traceback for each message that it does not know, which would otherwise reach the terminal.
logging.getLogger("acp").addHandler(logging.NullHandler())


class _AcpTransport:
    """The ACP SDK's transport, on a program's stdio."""

    def __init__(self, program: Program) -> None:
        self._program = program
        self._messages = program.messages()
        self.active_at = time.monotonic()

    async def send(self, message: dict[str, Any]) -> None:
        self.active_at = time.monotonic()
        await self._program.send(json.dumps(message).encode())

    async def receive(self) -> dict[str, Any] | None:
        async for message in self._messages:
            self.active_at = time.monotonic()
            # A guest's own kinds of notification are no error, though the SDK would log each as one.
            if "id" in message or message.get("method") == "session/update":
                return message
        return None

    async def close(self) -> None:
        self._program.end_input()


class AcpLink:
    """The `GuestLink` to a guest that speaks ACP."""

    def __init__(self, deps: GuestDeps, guest: GuestConfig) -> None:
        self._deps = deps
        self._guest = guest
        self._listener = AcpListener(deps)
        self._program = deps.program("", "")
        self._stack = AsyncExitStack()
        self._session = ""
        self._sees_images = False

    @property
    def silent_for(self) -> float:
        return time.monotonic() - self._transport.active_at

    async def open(self) -> GuestHandshake:
        self._transport = _AcpTransport(await self._stack.enter_async_context(self._program))
        self._agent = acp.connect_to_agent(cast(acp.Client, self._listener), self._transport)
        self._stack.push_async_callback(self._agent.close)
        limit = min(START_SECONDS, self._guest.silence)
        try:
            async with asyncio.timeout(limit):
                return await self._ask("did not start", self._begin())
        except TimeoutError:
            raise self._error(f"did not answer in {limit:g} s. Does it speak ACP on its stdio?") from None

    async def _begin(self) -> GuestHandshake:
        ours = schema.Implementation(name="tackroom", version=VERSION)
        hello = await self._agent.initialize(acp.PROTOCOL_VERSION, client_info=ours)
        if hello.protocol_version != acp.PROTOCOL_VERSION:
            raise self._error(f"speaks version {hello.protocol_version} of ACP, and tackroom {acp.PROTOCOL_VERSION}.")
        capabilities = hello.agent_capabilities or schema.AgentCapabilities()
        self._sees_images = bool(capabilities.prompt_capabilities and capabilities.prompt_capabilities.image)
        servers: list[Any] = []
        url = self._deps.mcp_url
        if url and capabilities.mcp_capabilities and capabilities.mcp_capabilities.http:
            servers.append(schema.HttpMcpServer(type="http", name=SERVER_NAME, url=url, headers=[]))
        elif url and not self._guest.preset:
            await self._warn("takes no MCP server over HTTP, so it has the agent's tools only by $TACKROOM_MCP_URL.")
        root = self._listener.root
        earlier = self._deps.run.state.guest.started
        not_loaded: str | None = "it cannot load a session"
        opened: schema.LoadSessionResponse | schema.NewSessionResponse | None = None
        if earlier and earlier.session and capabilities.load_session:
            try:
                opened = await self._agent.load_session(root, earlier.session, servers)
                self._session = earlier.session
                not_loaded = None
            except acp.RequestError as error:
                not_loaded = f"it failed to load its session: {_error_text(error)}"
        if not_loaded:
            opened = await self._agent.new_session(root, mcp_servers=servers)
            self._session = opened.session_id
        await self._listener.list("features", _features(capabilities.model_dump(by_alias=True, exclude_none=True)))
        if opened and opened.modes:
            await self._listener.list("modes", [mode.id for mode in opened.modes.available_modes])
        name = f"{hello.agent_info.name} {hello.agent_info.version}" if hello.agent_info else self._guest.name
        return GuestHandshake(name[:200], self._session, not_loaded)

    async def prompt(self, task: str, full_prompt: str, images: Sequence[Image]) -> str | None:
        blocks: list[Any] = [schema.TextContentBlock(type="text", text=full_prompt)]
        if self._sees_images:
            blocks += [
                schema.ImageContentBlock(type="image", data=each.data, mime_type=each.media_type) for each in images
            ]
        elif images:
            await self._warn("takes no images, so it was given the text alone.")
        with self._listener.turn():
            reply = await self._ask("failed", self._agent.prompt(session_id=self._session, prompt=blocks))
        self._listener.raise_if_failed()
        if self._program.noisy and "guest" not in self._deps.run.state.warnings.texts:
            await self._warn("prints lines that are not ACP on its stdout. They are passed over.")
        if reply.stop_reason in ("refusal", "max_tokens", "max_turn_requests"):
            raise GuestError(
                f"The guest {self._guest.name} stopped: {reply.stop_reason}. {self._listener.answer}".strip()
            )
        return None if reply.stop_reason == "cancelled" else self._listener.answer

    async def cancel(self) -> bool:
        self._listener.cancelled = True
        try:
            await self._agent.cancel(self._session)
        except ConnectionError:
            return False
        return True

    async def close(self) -> None:
        await self._stack.aclose()

    async def _ask(self, what: str, request: Awaitable[T]) -> T:
        try:
            return await request
        except acp.RequestError as error:
            raise self._error(f"{what}: {_error_text(error)}") from None
        except ConnectionError:
            raise self._error(f"{what}: it ended.") from None
        except ValueError:
            raise self._error(f"{what}: its answer is not one of ACP.") from None

    def _error(self, what: str) -> GuestError:
        return GuestError(f"The guest {self._guest.name} {what}\n{self._program.diagnostics()}".strip())

    async def _warn(self, what: str) -> None:
        await self._deps.run.journal.append(Warned("guest", f"The guest {self._guest.name} {what}"))


def _error_text(error: acp.RequestError) -> str:
    data = json.dumps(error.data, ensure_ascii=False, default=str) if error.data else ""
    return f"{error} {data}".strip()[:2000]


def _features(capabilities: dict[str, Any], within: str = "") -> list[str]:
    """The dotted names of the capabilities that a guest has."""
    found = []
    for name, value in capabilities.items():
        if name == "_meta" or value is False:
            continue
        if isinstance(value, dict) and value:
            found += _features(value, f"{within}{name}.")
        else:
            found.append(within + name)
    return found
