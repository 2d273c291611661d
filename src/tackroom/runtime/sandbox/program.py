"""A long-running program in a sandbox, spoken to on its stdio, such as an MCP server or a guest."""

import asyncio
import json
import socket
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, suppress
from typing import Any, Self

from tackroom.core.errors import TackroomError
from tackroom.core.util.tasks import cancel_and_wait
from tackroom.core.util.text import decode_text
from tackroom.runtime.workspace.git_workspace import GitWorkspace

_KEPT_BYTES = 3000
_LINES_SHOWN = 30
_EXIT_SECONDS = 1.0


class Program(AsyncExitStack):
    """A program in a workspace's sandbox, as an async context manager.

    It runs from entering to leaving, and all that it started ends with it. A line may hold `longest` bytes.
    """

    def __init__(self, workspace: GitWorkspace, argv: Sequence[str], longest: int) -> None:
        super().__init__()
        self._workspace = workspace
        self._argv = argv
        self._longest = longest
        self._printed = b""
        self._ending = ""
        self.exit_code: int | None = None
        self.noisy = False

    async def __aenter__(self) -> Self:
        theirs = []
        ours = []
        async with AsyncExitStack() as stack:
            for _ in range(3):
                near, far = map(stack.enter_context, socket.socketpair())
                far.setblocking(False)
                theirs.append(far)
                ours.append(await asyncio.open_connection(sock=near, limit=self._longest))
                stack.callback(ours[-1][1].transport.abort)
            self.push_async_exit(stack.pop_all())
        # A writer that is dropped closes its socket, so all three are kept.
        self._ends = ours
        (_, self._stdin), (self.stdout, _), (stderr, _) = ours
        self._tasks = [asyncio.create_task(self._run(theirs)), asyncio.create_task(self._collect_stderr(stderr))]
        self.push_async_callback(self._kill)
        return self

    def diagnostics(self) -> str:
        """How it ended and what it last printed, for an error message."""
        printed = "\n".join(self._printed.decode(errors="replace").strip().splitlines()[-_LINES_SHOWN:])
        parts = [self._ending] if self._ending else []
        if printed:
            parts.append(f"It printed:\n{printed}")
        return "\n".join(parts)

    async def send(self, line: bytes) -> None:
        # One that has gone is noticed by the end of its output.
        with suppress(OSError):
            self._stdin.write(line + b"\n")
            await self._stdin.drain()

    def end_input(self) -> None:
        self._stdin.close()

    async def exited(self, within: float | None = _EXIT_SECONDS) -> None:
        await asyncio.wait(self._tasks, timeout=within)

    async def messages(self) -> AsyncIterator[dict[str, Any]]:
        """Yield its JSON-RPC messages, one a line. By their end, `diagnostics` has its last output."""
        try:
            while line := await self.stdout.readline():
                if message := _message(line):
                    yield message
                elif line.strip():
                    # Many print a banner or a log line where only messages belong.
                    self.noisy = True
                    self.keep(line)
        except ValueError:
            self._ending = f"It sent a message of over {self._longest >> 20} MiB."
        except OSError:
            pass
        else:
            await self.exited()

    def keep(self, data: bytes) -> None:
        """Add output to what `diagnostics` shows."""
        self._printed = (self._printed + data[-_KEPT_BYTES:])[-_KEPT_BYTES:]

    async def _run(self, ends: Sequence[socket.socket]) -> None:
        stdin, stdout, stderr = (end.fileno() for end in ends)
        try:
            self.exit_code = await self._workspace.attach(self._argv, stdin=stdin, stdout=stdout, stderr=stderr)
            self._ending = f"Its exit code was {self.exit_code}."
        except TackroomError as error:
            self._ending = str(error)
        finally:
            for end in ends:
                end.close()

    async def _collect_stderr(self, stderr: asyncio.StreamReader) -> None:
        while data := await stderr.read(1 << 16):
            self.keep(data)

    async def _kill(self) -> None:
        await cancel_and_wait(*self._tasks)


def _message(line: bytes) -> dict[str, Any] | None:
    try:
        # JavaScript cuts strings in the middle of a character, and pydantic refuses the half that is left.
        value = json.loads(decode_text(line, errors="replace"))
        value = json.loads(json.dumps(value, ensure_ascii=False).encode(errors="replace"))
    except (ValueError, RecursionError):
        return None
    return value if isinstance(value, dict) and "jsonrpc" in value else None
