"""Launching a supervisor as a child of this process."""

import asyncio
import contextlib
import socket
import subprocess
import tempfile
from collections.abc import Callable, Mapping, Sequence
from typing import IO

from tackroom.core.errors import TackroomError
from tackroom.core.frozen import frozen
from tackroom.core.grants import Enforcement
from tackroom.runtime.blocking import off_loop
from tackroom.runtime.sandbox.limits import ResourceLimiter

_EXIT_SECONDS = 10


@frozen
class LocalConnection:
    """The `Connection` to a supervisor that is a child of this process."""

    environment: Mapping[str, str]
    enforced: tuple[Enforcement, ...]
    _process: subprocess.Popen[bytes]
    _reader: asyncio.StreamReader
    _writer: asyncio.StreamWriter
    _errors: IO[bytes]
    _stderr: bytearray
    _explain: Callable[[str], str]
    _limits: ResourceLimiter | None
    _clean_up: Callable[[], None] | None

    async def breaches(self) -> Mapping[str, int]:
        return self._limits.breaches(self._process.pid) if self._limits else {}

    async def pull(self, *, everything: bool = False) -> None:
        """Do nothing, since the sandbox writes the host's directories themselves."""

    async def send(self, data: bytes) -> None:
        if self._writer.is_closing():
            raise BrokenPipeError
        self._writer.write(data)
        await self._writer.drain()

    async def receive(self, size: int) -> bytes:
        return await self._reader.readexactly(size)

    async def close(self) -> None:
        # The supervisor exits at the end of its input, and its launcher only after the last process inside.
        with contextlib.suppress(OSError):
            self._writer.get_extra_info("socket").shutdown(socket.SHUT_RDWR)
        self._writer.transport.abort()
        if self._process.poll() is None:
            await asyncio.to_thread(self._wait)
        if self._limits:
            await asyncio.to_thread(self._limits.release)
        # This part runs once, since a later sandbox may use the same directories.
        if not self._errors.closed:
            with self._errors:
                self._errors.seek(0)
                self._stderr.extend(self._errors.read(4000))
            if self._clean_up:
                # What cannot be removed now is removed at the next start.
                with contextlib.suppress(TackroomError):
                    await off_loop(self._clean_up)

    def _wait(self) -> None:
        try:
            self._process.wait(_EXIT_SECONDS)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()

    def failure(self) -> str:
        return self._explain(self._stderr.decode(errors="replace").strip())


async def launch(
    command: Sequence[str],
    environment: Mapping[str, str],
    explain: Callable[[str], str],
    *,
    limits: ResourceLimiter | None = None,
    guards: Sequence[Enforcement] = (),
    inherited: Sequence[int] = (),
    clean_up: Callable[[], None] | None = None,
) -> LocalConnection:
    """Start `command`, and return the connection on its stdio.

    `environment` is for commands. `explain` turns what a failed start printed into its cause and fix.

    `command` already applies `limits` and `guards`. Closing the connection releases the limits, and calls `clean_up`.
    """
    # Unlike a pipe, a socket cannot be opened again through /proc.
    ours, theirs = socket.socketpair()
    with theirs, contextlib.ExitStack() as undo:
        undo.enter_context(ours)
        reader, writer = await asyncio.open_unix_connection(sock=ours, limit=1 << 20)
        undo.callback(writer.transport.abort)
        errors = undo.enter_context(tempfile.TemporaryFile())
        # Started from the event loop's thread, since a parent-death signal follows the thread and a worker may end.
        # The environment is empty because /proc shows a launcher's. The session is new so that Ctrl-C is ours alone.
        io = theirs.fileno()
        process = subprocess.Popen(
            command, stdin=io, stdout=io, stderr=errors, env={}, cwd="/", start_new_session=True, pass_fds=inherited
        )
        undo.pop_all()
    enforced = (*(limits.enforced if limits else ()), *guards)
    return LocalConnection(
        environment=environment,
        enforced=enforced,
        _process=process,
        _reader=reader,
        _writer=writer,
        _errors=errors,
        _stderr=bytearray(),
        _explain=explain,
        _limits=limits,
        _clean_up=clean_up,
    )
