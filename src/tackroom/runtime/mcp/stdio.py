"""The stdio transport to an MCP server that is a program in a sandbox, and speaks one message a line."""

import asyncio
import json
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from typing import Any

import anyio
from anyio.streams.memory import MemoryObjectReceiveStream, MemoryObjectSendStream
from mcp.shared.message import SessionMessage
from mcp_types import jsonrpc_message_adapter

from tackroom.core.util.tasks import cancel_and_wait
from tackroom.runtime.mcp.client import MAX_MESSAGE
from tackroom.runtime.sandbox.program import Program
from tackroom.runtime.workspace.git_workspace import GitWorkspace


class StdioServer:
    """The `McpTransport` to a server on stdio. `hints` tells what its sandbox refused it."""

    def __init__(
        self,
        workspace: GitWorkspace,
        argv: Sequence[str],
        scrub: Callable[[str], str],
        hints: Callable[[], list[str]],
    ) -> None:
        self._workspace = workspace
        self._argv = argv
        self._hints = hints
        self.scrub = scrub
        self._program: Program | None = None

    def diagnostics(self) -> str:
        return "\n".join(filter(None, [self._program.diagnostics() if self._program else "", *self._hints()]))

    @asynccontextmanager
    async def open(self, on_end: Callable[[], None]) -> AsyncIterator[Any]:
        async with Program(self._workspace, self._argv, MAX_MESSAGE) as program:
            self._program = program
            deliver, incoming = anyio.create_memory_object_stream[SessionMessage | Exception](0)
            outgoing, collect = anyio.create_memory_object_stream[SessionMessage](0)
            for end in (deliver, incoming, outgoing, collect):
                program.callback(end.close)
            tasks = [
                asyncio.create_task(_receive(program, deliver, on_end)),
                asyncio.create_task(_send(collect, program)),
            ]
            try:
                yield incoming, outgoing
                # The end of its input is the protocol's way to ask a server to exit.
                program.end_input()
                await program.exited()
            finally:
                await cancel_and_wait(*tasks)


async def _receive(
    program: Program, deliver: MemoryObjectSendStream[SessionMessage | Exception], on_end: Callable[[], None]
) -> None:
    with deliver, suppress(anyio.BrokenResourceError):
        async for value in program.messages():
            line = json.dumps(value)
            try:
                message = jsonrpc_message_adapter.validate_json(line, by_name=False)
            except ValueError:
                program.keep(f"{line}\n".encode())
            else:
                await deliver.send(SessionMessage(message))
    on_end()


async def _send(collect: MemoryObjectReceiveStream[SessionMessage], program: Program) -> None:
    async for each in collect:
        await program.send(each.message.model_dump_json(by_alias=True, exclude_unset=True).encode())
