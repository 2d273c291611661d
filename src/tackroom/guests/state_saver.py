"""Saving what a guest has done: the project's files, and its own directory.

Its directory is journalled as the blocks that have changed, so that a transcript which grows, or a database of which a
few pages change, costs no more than the change. A fork, a record and a session with `work/` deleted then have it too.
"""

import asyncio
import base64
import posixpath
import zlib
from collections.abc import AsyncIterator, Iterable
from contextlib import suppress

from tackroom.core.config.guest import FilePatch
from tackroom.core.sandbox import SandboxHandle, SandboxRefusal
from tackroom.journal.events import Event, GuestSaved, Warned
from tackroom.steps.run import Run
from tackroom.steps.saving import save_files

BLOCK = 4096
MAX_FILES = 2000
MAX_BYTES = 64 * 2**20


class _OverLimit(Exception):
    """The guest's directory is over the limits."""


def patch_for(path: str, old: bytes, new: bytes) -> FilePatch:
    """The blocks in which a file differs from its old content."""
    changed = [at for at in range(0, len(new), BLOCK) if old[at : at + BLOCK] != new[at : at + BLOCK]]
    data = zlib.compress(b"".join(new[at : at + BLOCK] for at in changed))
    return FilePatch(path, len(new), tuple(at // BLOCK for at in changed), base64.b64encode(data).decode())


def patched(patches: Iterable[FilePatch]) -> dict[str, bytes]:
    """The files that a series of patches gives."""
    files: dict[str, bytearray] = {}
    for patch in patches:
        if patch.size is None:
            del files[patch.path]
            continue
        file = files.setdefault(patch.path, bytearray())
        data = zlib.decompress(base64.b64decode(patch.data))
        file[patch.size :] = b""
        file += bytes(patch.size - len(file))
        for place, block in enumerate(patch.blocks):
            file[block * BLOCK : (block + 1) * BLOCK] = data[place * BLOCK : (place + 1) * BLOCK]
    return {path: bytes(file) for path, file in files.items()}


class GuestStateSaver:
    """Saves the workspace and the guest's directory to the journal, and restores that directory."""

    def __init__(self, run: Run, sandbox: SandboxHandle, keeps: tuple[str, ...]) -> None:
        self._run = run
        self._sandbox = sandbox
        self._keeps = keeps
        self._saved = patched(run.state.guest.patches)
        self._directory: str | None = None
        self._lock = asyncio.Lock()

    async def restore(self, directory: str) -> None:
        for path, content in self._saved.items():
            await self._sandbox.write(f"{directory}/{path}", content)
        self._directory = directory

    async def checkpoint(self, call: str | None = None, *then: Event) -> None:
        """Save both, and append `then` with them.

        With no `call`, changed files are put down to the guest's one running call, if there is just one.
        """
        await asyncio.shield(self._checkpoint(call, then))

    async def _checkpoint(self, call: str | None, then: tuple[Event, ...]) -> None:
        async with self._lock:
            writing = self._run.state.writing_calls
            if call is None and len(writing) == 1:
                call = writing[0].id
            events: list[Event] = [*await save_files(self._run, call)]
            try:
                files = await self._read()
            except _OverLimit:
                files = {}
                if self._saved or "guest" not in self._run.state.warnings.texts:
                    limit = f"{MAX_FILES:,} files or {MAX_BYTES >> 20} MiB"
                    events.append(Warned("guest", f"The guest's directory is over {limit}, so it is not saved."))
            patches = [FilePatch(path, None) for path in self._saved.keys() - files.keys()]
            for path, content in files.items():
                old = self._saved.get(path)
                if content != old:
                    patches.append(patch_for(path, old or b"", content))
            if patches:
                events.append(GuestSaved(tuple(patches)))
            events += then
            if events:
                await self._run.journal.append(*events)
            self._saved = files

    async def _read(self) -> dict[str, bytes]:
        # A sandbox that has been restarted has lost the directory, which must not pass for the guest's emptying it.
        if not self._directory or not await self._entries(""):
            return self._saved
        files = {}
        room = MAX_BYTES
        for top in self._keeps:
            async for path in self._walk(posixpath.normpath(top)):
                try:
                    files[path] = await self._sandbox.read(f"{self._directory}/{path}", limit=room)
                    room -= len(files[path])
                except SandboxRefusal as refusal:
                    if refusal.code == "EFBIG":
                        raise _OverLimit from None
        return files

    async def _walk(self, top: str) -> AsyncIterator[str]:
        pending = [top]
        for path in pending:
            if len(pending) > MAX_FILES:
                raise _OverLimit
            if path.endswith("/") or path == top:
                pending += [posixpath.join(path, entry).removeprefix("./") for entry in await self._entries(path)]
            if not path.endswith("/"):
                yield path

    async def _entries(self, path: str) -> tuple[str, ...]:
        with suppress(SandboxRefusal):
            return await self._sandbox.list(f"{self._directory}/{path}")
        return ()
