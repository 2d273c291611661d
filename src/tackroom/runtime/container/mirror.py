"""The host's end of the courier: files go in at the start, and those that change come back.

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
from tackroom.runtime import tree
from tackroom.runtime.blocking import off_loop
from tackroom.runtime.container.channel import Channel
from tackroom.runtime.container.inside import records
from tackroom.runtime.container.inside.unpacking import Copy
from tackroom.runtime.container.layout import HISTORY, HOME, ROOT, VOLUME
from tackroom.runtime.pipe import printable

T = TypeVar("T")

MAX_NEW_BYTES = 16 << 30

# A command that passes the disk limit is stopped a moment later, and what it wrote meanwhile must still fit.
_OVERSHOOT = 2 << 30
_MAX_HEADERS = 256 << 20
_SILENT_SECONDS = 60
_EXCHANGE_SECONDS = 1800
_ATTEMPTS = 3

# Each comes after those that it imports.
_MODULES = ("guard", "kernel", "records", "unpacking", "courier")
_BOOT = """\
import json, sys
package = sys.modules["inside"] = type(sys)("inside")
for name, source in json.loads(sys.stdin.buffer.read(int(sys.argv[1]))):
    module = sys.modules["inside." + name] = type(sys)("inside." + name)
    module.__package__ = "inside"
    setattr(package, name, module)
    exec(compile(source, name, "exec"), vars(module))
module.main()
"""


@functools.cache
def source(module: str) -> str:
    return (resources.files("tackroom.runtime.container.inside") / f"{module}.py").read_text()


class Mirror:
    """`run` starts the container's Python with some arguments, or raises `OSError`."""

    def __init__(self, spec: SandboxSpec, run: Callable[[Sequence[str]], Awaitable[Channel]], seccomp: bytes) -> None:
        self._seccomp = seccomp
        self._spec = spec
        self._run = run
        disk = spec.grants.resources.disk
        self._limit = MAX_NEW_BYTES if disk is None else disk + _OVERSHOOT
        folders = {ROOT: spec.files} | ({HOME: spec.home} if spec.home else {})
        self._copies = {root: Copy(os.fsencode(folder), self._limit) for root, folder in folders.items()}
        self._layers: list[str] = []
        self._breaches: dict[str, int] = {}
        self._courier: Channel | None = None
        self._turn = asyncio.Lock()

    async def push(self) -> None:
        spec = self._spec
        # A link that the agent left on the way to a layer's place must not be followed.
        layers = {layer.target: layer.source for layer in spec.layers}
        self._layers = [target for target in layers if target and tree.make_mount_point(spec.files, target)]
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
        courier, self._courier = self._courier, None
        if courier:
            await courier.close()

    async def _put(self, folder: Path | None, root: str, skip: Sequence[str] = (), *, follow: bool = False) -> None:
        def body() -> Iterator[bytes]:
            if folder:
                yield from records.whole(os.fsencode(folder), {os.fsencode(path) for path in skip})

        await self._call({"op": "put", "root": root, "follow": follow}, body)

    async def _call(
        self, fields: dict[str, Any], body: Callable[[], Iterator[bytes]] = lambda: iter(())
    ) -> dict[str, Any]:
        async with self._turn:
            for _ in range(_ATTEMPTS):
                try:
                    async with asyncio.timeout(_EXCHANGE_SECONDS):
                        return await self._exchange(self._courier or await self._start_courier(), fields, body())
                except BaseException as error:
                    # This courier may now count on more having arrived than has.
                    last_words = self._courier.last_words if self._courier else ""
                    await self.close()
                    if isinstance(error, ValueError | RecursionError):
                        raise _cannot_copy("its reply is malformed") from None
                    if not isinstance(error, EOFError | OSError):
                        raise
                    cause = printable(last_words or str(error) or "it gave no answer", 1000)
        raise SandboxError(f"The container cannot be reached. ({cause})\nIts files are kept as of the last step.")

    async def _start_courier(self) -> Channel:
        program = json.dumps([(name, source(name)) for name in _MODULES]).encode()
        courier = self._courier = await self._run(("-c", _BOOT, str(len(program)), VOLUME, self._seccomp.hex()))
        await courier.send(program)
        for root, copy in self._copies.items():
            if copy.stamps:
                known = (records.record(records.STAMP, *entry) for entry in copy.stamps.items())
                await self._exchange(courier, {"op": "know", "root": root}, known)
        return courier

    async def _exchange(self, courier: Channel, fields: dict[str, Any], body: Iterator[bytes]) -> dict[str, Any]:
        await courier.send(records.chunk(json.dumps(fields).encode()) + records.LAST_CHUNK)
        batches = records.batches(body)
        while batch := await _on_disk(lambda: next(batches, b"")):
            async with asyncio.timeout(_SILENT_SECONDS):
                await courier.send(batch)
        self._spec.state.mkdir(parents=True, exist_ok=True)
        copy = self._copies.get(fields["root"]) if fields["op"] == "changes" or fields.get("follow") else None
        with tempfile.SpooledTemporaryFile(8 << 20, dir=str(self._spec.state)) as held:
            await _receive(courier, held.write, self._limit + _MAX_HEADERS if copy else records.HEADER.size)
            text = bytearray()
            await _receive(courier, text.extend, 1 << 16)
            reply = json.loads(text)
            if not isinstance(reply, dict):
                raise ValueError
            if "error" in reply:
                raise _cannot_copy(printable(reply["error"], 1000))
            if copy:
                held.seek(0)
                await _on_disk(lambda: copy.apply(functools.partial(_exactly, held)))
        return reply


async def _receive(courier: Channel, keep: Callable[[bytes], object], room: int) -> None:
    while size := records.SIZE.unpack(await courier.receive(records.SIZE.size, patience=_SILENT_SECONDS))[0]:
        room -= size
        if size > records.MAX_CHUNK or room < 0:
            raise ValueError
        data = await courier.receive(size, patience=_SILENT_SECONDS)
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
    """These must not pass for a lost connection, which is worth another attempt."""
    try:
        yield
    except (OSError, ValueError) as error:
        raise _cannot_copy(printable(error, 1000)) from None


def _cannot_copy(cause: str) -> SandboxError:
    return SandboxError(
        f"Files cannot be copied to or from the container: {cause}.\n"
        "Check the free space here and on the container's host, and keep what is not part of the project in $HOME."
    )
