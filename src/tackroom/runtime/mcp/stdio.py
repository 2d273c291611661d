"""A server that is a program in a sandbox, and speaks one message a line on its stdio."""

import asyncio
import json
import socket
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from typing import Any

import anyio
from anyio.streams.memory import MemoryObjectReceiveStream, MemoryObjectSendStream
from mcp.shared.message import SessionMessage
from mcp_types import jsonrpc_message_adapter

from tackroom.core.errors import TackroomError
from tackroom.runtime.mcp.link import MAX_MESSAGE
from tackroom.runtime.workspace import GitWorkspace

_KEPT_BYTES, _LINES_SHOWN, _EXIT_SECONDS = 3000, 30, 1.0


class Program:
    """A `Transport`. `hints` tells what its sandbox refused it."""

    def __init__(
        self,
        workspace: GitWorkspace,
        argv: Sequence[str],
        scrub: Callable[[str], str],
        hints: Callable[[], list[str]],
    ) -> None:
        self._workspace, self._argv, self._hints = workspace, argv, hints
        self.scrub = scrub
        self._printed, self._ending = b"", ""

    def troubles(self) -> str:
        printed = "\n".join(self._printed.decode(errors="replace").strip().splitlines()[-_LINES_SHOWN:])
        return "\n".join(filter(None, [self._ending, printed and f"It printed:\n{printed}", *self._hints()]))

    @asynccontextmanager
    async def open(self, on_end: Callable[[], None]) -> AsyncIterator[Any]:
        self._printed, self._ending = b"", ""
        async with AsyncExitStack() as stack:
            theirs, ours = [], []
            for _ in range(3):
                near, far = map(stack.enter_context, socket.socketpair())
                far.setblocking(False)
                theirs.append(far)
                ours.append(await asyncio.open_connection(sock=near, limit=MAX_MESSAGE))
                stack.callback(ours[-1][1].transport.abort)
            (_, stdin), (stdout, _), (stderr, _) = ours
            deliver, incoming = anyio.create_memory_object_stream[SessionMessage | Exception](0)
            outgoing, collect = anyio.create_memory_object_stream[SessionMessage](0)
            for end in (deliver, incoming, outgoing, collect):
                stack.callback(end.close)
            running, noting = asyncio.create_task(self._run(theirs)), asyncio.create_task(self._note(stderr))

            async def listen() -> None:
                with deliver:
                    if await self._receive(stdout, deliver):
                        # Its last words belong in the error that the end of this stream is about to cause.
                        await asyncio.wait([noting], timeout=_EXIT_SECONDS)
                on_end()

            tasks = [running, noting, asyncio.create_task(listen()), asyncio.create_task(_send(collect, stdin))]
            try:
                yield incoming, outgoing
                # The end of its input is the protocol's way to ask a server to exit.
                stdin.close()
                await asyncio.wait([running], timeout=_EXIT_SECONDS)
            finally:
                for task in tasks:
                    task.cancel()
                await asyncio.gather(*tasks, return_exceptions=True)

    async def _run(self, ends: Sequence[socket.socket]) -> None:
        stdin, stdout, stderr = (end.fileno() for end in ends)
        try:
            code = await self._workspace.attach(self._argv, stdin=stdin, stdout=stdout, stderr=stderr)
            self._ending = f"Its exit code was {code}."
        except TackroomError as error:
            self._ending = str(error)
        finally:
            for end in ends:
                end.close()

    async def _note(self, stderr: asyncio.StreamReader) -> None:
        while data := await stderr.read(1 << 16):
            self._keep(data)

    def _keep(self, data: bytes) -> None:
        self._printed = (self._printed + data[-_KEPT_BYTES:])[-_KEPT_BYTES:]

    async def _receive(
        self, stdout: asyncio.StreamReader, deliver: MemoryObjectSendStream[SessionMessage | Exception]
    ) -> bool:
        """Whether the output came to its end."""
        try:
            while line := await stdout.readline():
                try:
                    # JavaScript cuts strings in the middle of a character, and pydantic refuses the half that is left.
                    value = json.loads(line.decode("utf-8-sig", errors="replace"))
                    text = json.dumps(value, ensure_ascii=False).encode(errors="replace")
                    message = jsonrpc_message_adapter.validate_json(text, by_name=False)
                except (ValueError, RecursionError):
                    # Many servers print a banner or a log line where only messages belong.
                    self._keep(line)
                else:
                    await deliver.send(SessionMessage(message))
        except ValueError:
            self._ending = f"It sent a message of over {MAX_MESSAGE >> 20} MiB."
            return False
        except (anyio.BrokenResourceError, OSError):
            return False
        return True


async def _send(collect: MemoryObjectReceiveStream[SessionMessage], stdin: asyncio.StreamWriter) -> None:
    async for each in collect:
        # A server that has gone is noticed by the end of its output.
        with suppress(OSError):
            stdin.write(each.message.model_dump_json(by_alias=True, exclude_unset=True).encode() + b"\n")
            await stdin.drain()
