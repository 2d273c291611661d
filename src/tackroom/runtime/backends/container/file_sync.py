"""The host's end of the file sync agent: files go in at the start, and those that change come back.

A reply is untrusted. It is held in a bounded file until it is whole, so one that breaks off changes nothing.
"""

import asyncio
import contextlib
import functools
import json
import os
import tempfile
from collections.abc import Awaitable, Callable, Iterator, Sequence
from importlib import resources
from pathlib import Path
from typing import IO, Any, TypeVar

from tackroom.core.backend import SandboxSpec
from tackroom.core.errors import SandboxError
from tackroom.runtime import safe_files
from tackroom.runtime.backends.container import inside
from tackroom.runtime.backends.container.backend import HISTORY, HOME, ROOT, VOLUME, BackendError
from tackroom.runtime.backends.container.channel import Channel
from tackroom.runtime.backends.container.inside import records
from tackroom.runtime.backends.container.inside.unpacking import SyncedDirectory
from tackroom.runtime.blocking import off_loop
from tackroom.runtime.sandbox.handshake import loader_arguments, packed
from tackroom.runtime.sandbox.pipe import printable

T = TypeVar("T")

MAX_NEW_BYTES = 16 << 30

# A command that passes the disk limit is stopped a moment later, and what it wrote meanwhile must still fit.
_OVERSHOOT = 2 << 30
_MAX_HEADERS = 256 << 20
_SILENT_SECONDS = 60
_EXCHANGE_SECONDS = 1800
_ATTEMPTS = 3


@functools.cache
def source(module: str) -> str:
    """The text of a program that stands alone, for `python -c`. It runs before there is a pipe to send code down."""
    return (resources.files(inside) / f"{module}.py").read_text()


class FileSyncClient:
    """Copies files to and from a container, through the agent in `inside/file_sync.py`.

    `run` starts the container's Python with some arguments, or raises `OSError`.
    """

    def __init__(self, spec: SandboxSpec, run: Callable[[Sequence[str]], Awaitable[Channel]], seccomp: bytes) -> None:
        self._seccomp = seccomp
        self._spec = spec
        self._run = run
        disk = spec.grants.resources.disk
        self._limit = MAX_NEW_BYTES if disk is None else disk + _OVERSHOOT
        directories = {ROOT: spec.files}
        if spec.home:
            directories[HOME] = spec.home
        self._copies = {
            root: SyncedDirectory(os.fsencode(directory), self._limit) for root, directory in directories.items()
        }
        self._layers: list[str] = []
        self._breaches: dict[str, int] = {}
        self._sync_agent: Channel | None = None
        self._lock = asyncio.Lock()

    async def push(self) -> None:
        spec = self._spec
        # A link that the agent left on the way to a layer's place must not be followed.
        layers = {layer.target: layer.source for layer in spec.layers}
        self._layers = [target for target in layers if target and safe_files.make_mount_point(spec.files, target)]
        await self._put(spec.files, ROOT, self._layers, follow=True)
        for target in sorted(self._layers):
            await self._put(layers[target], f"{ROOT}/{target}")
        if spec.history:
            await self._put(spec.history, HISTORY)
        await self._put(layers.get(None), HOME)
        if spec.home:
            await self._put(spec.home, HOME, follow=True)

    async def pull(self, *, everything: bool) -> None:
        for root in self._copies if everything else (ROOT,):
            await self._call(
                {"op": "changes", "root": root, "limit": self._limit, "skip": [] if everything else self._layers}
            )

    async def facts(self) -> dict[str, Any]:
        """What the container's kernel says of its limits and guards."""
        return await self._call({"op": "facts"})

    async def breaches(self) -> dict[str, int]:
        # Out of memory or processes, a container may be in no state to say. The counts only grow, so the last stand.
        with contextlib.suppress(SandboxError):
            counts = await self._call({"op": "breaches"})
            self._breaches |= {name: counts[name] for name in ("memory", "processes") if type(counts.get(name)) is int}
        return dict(self._breaches)

    async def close(self) -> None:
        sync_agent = self._sync_agent
        self._sync_agent = None
        if sync_agent:
            await sync_agent.close()

    async def _put(self, directory: Path | None, root: str, skip: Sequence[str] = (), *, follow: bool = False) -> None:
        def body() -> Iterator[bytes]:
            if directory:
                yield from records.whole(os.fsencode(directory), {os.fsencode(path) for path in skip})

        await self._call({"op": "put", "root": root, "follow": follow}, body)

    async def _call(
        self, fields: dict[str, Any], body: Callable[[], Iterator[bytes]] = lambda: iter(())
    ) -> dict[str, Any]:
        async with self._lock:
            for _ in range(_ATTEMPTS):
                try:
                    async with asyncio.timeout(_EXCHANGE_SECONDS):
                        sync_agent = self._sync_agent or await self._start_sync_agent()
                        return await self._exchange(sync_agent, fields, body())
                except BaseException as error:
                    # This file sync agent may now count on more having arrived than has.
                    stderr_tail = self._sync_agent.stderr_tail if self._sync_agent else ""
                    await self.close()
                    if isinstance(error, ValueError | RecursionError):
                        raise _cannot_copy("its reply is malformed") from None
                    if not isinstance(error, EOFError | OSError):
                        raise
                    cause = printable(stderr_tail or str(error) or "it gave no answer", 1000)
        raise BackendError(f"The container cannot be reached. ({cause})", "Its files are kept as of the last step.")

    async def _start_sync_agent(self) -> Channel:
        program = packed(inside, "file_sync")
        sync_agent = await self._run((*loader_arguments(program), VOLUME, self._seccomp.hex()))
        self._sync_agent = sync_agent
        await sync_agent.send(program)
        for root, copy in self._copies.items():
            if copy.stamps:
                known = (records.record(records.STAMP, *entry) for entry in copy.stamps.items())
                await self._exchange(sync_agent, {"op": "know", "root": root}, known)
        return sync_agent

    async def _exchange(self, sync_agent: Channel, fields: dict[str, Any], body: Iterator[bytes]) -> dict[str, Any]:
        await sync_agent.send(records.chunk(json.dumps(fields).encode()) + records.LAST_CHUNK)
        batches = records.batches(body)
        while batch := await _on_disk(lambda: next(batches, b"")):
            async with asyncio.timeout(_SILENT_SECONDS):
                await sync_agent.send(batch)
        self._spec.state.mkdir(parents=True, exist_ok=True)
        copy = self._copies.get(fields["root"]) if fields["op"] == "changes" or fields.get("follow") else None
        with tempfile.SpooledTemporaryFile(8 << 20, dir=str(self._spec.state)) as spool:
            room = self._limit + _MAX_HEADERS if copy else records.HEADER.size
            await _receive(sync_agent, spool.write, room)
            text = bytearray()
            await _receive(sync_agent, text.extend, 1 << 16)
            reply = json.loads(text)
            if not isinstance(reply, dict):
                raise ValueError
            if "error" in reply:
                raise _cannot_copy(printable(reply["error"], 1000))
            if copy:
                spool.seek(0)
                await _on_disk(lambda: copy.apply(functools.partial(_exactly, spool)))
        return reply


async def _receive(sync_agent: Channel, keep: Callable[[bytes], object], room: int) -> None:
    while True:
        (size,) = records.SIZE.unpack(await sync_agent.receive(records.SIZE.size, idle_timeout=_SILENT_SECONDS))
        if not size:
            return
        room -= size
        if size > records.MAX_CHUNK or room < 0:
            raise ValueError
        data = await sync_agent.receive(size, idle_timeout=_SILENT_SECONDS)
        with _disk_errors():
            keep(data)


def _exactly(file: IO[bytes], size: int) -> bytes:
    data = file.read(size)
    if len(data) < size:
        raise ValueError("its reply is cut short")
    return data


async def _on_disk(work: Callable[[], T]) -> T:
    def guarded() -> T:
        with _disk_errors():
            return work()

    return await off_loop(guarded)


@contextlib.contextmanager
def _disk_errors() -> Iterator[None]:
    """Turn errors of the host's disk into `SandboxError`, so that they are not retried like a lost connection."""
    try:
        yield
    except (OSError, ValueError) as error:
        raise _cannot_copy(printable(error, 1000)) from None


def _cannot_copy(cause: str) -> SandboxError:
    return BackendError(
        f"Files cannot be copied to or from the container: {cause}.",
        "Check the free space here and on the container's host, and keep what is not part of the project in $HOME.",
    )
