"""The runtime alone, for a loop of the user's own. Nothing is journalled, and nothing outlives the `with` block."""

import asyncio
import errno
import os
import tempfile
from contextlib import AsyncExitStack
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

from tackroom.core.errors import UsageError
from tackroom.core.ids import new_session_id
from tackroom.core.sandbox import SandboxRefusal
from tackroom.core.units import parse_duration
from tackroom.runtime.changes import ChangeRequest
from tackroom.runtime.project import find_project
from tackroom.runtime.workspace import GitWorkspace, discard_workspace
from tackroom.sessions.api.threads import Portal
from tackroom.sessions.workspaces import new_workspace

OUTPUT_BYTES = 1_000_000
FILE_BYTES = 16 * 2**20


@dataclass(frozen=True, slots=True)
class Completed:
    """`output` is stdout and stderr together, less `omitted` bytes of its middle. A timeout has no exit code."""

    exit_code: int | None
    output: str
    timed_out: bool
    omitted: int


class Sandbox:
    """A private clone of `repo`, or an empty folder, in a sandbox with no network, home folder or credentials.

    Use it with `with` and the blocking methods, or with `async with` and their async twins.
    """

    def __init__(
        self, repo: str | os.PathLike[str] | None = None, *, sandbox: str = "bwrap", dirty: bool = False
    ) -> None:
        self._project = None if repo is None else find_project(Path(repo).expanduser())
        self._kind, self._dirty, self._name = sandbox, dirty, new_session_id()
        self._exits = AsyncExitStack()
        self._opened: tuple[Path, GitWorkspace] | None = None

    @cached_property
    def _portal(self) -> Portal:
        return Portal()

    @property
    def _workspace(self) -> GitWorkspace:
        if self._opened is None:
            raise UsageError("This sandbox is not running. Use it inside `with Sandbox(...) as sandbox:`.")
        return self._opened[1]

    async def __aenter__(self) -> Self:
        async with AsyncExitStack() as exits:
            home = Path(exits.enter_context(tempfile.TemporaryDirectory(prefix="tackroom-")))
            workspace, _ = await new_workspace(home, self._name, self._project, self._kind, dirty=self._dirty)
            exits.push_async_callback(discard_workspace, home, self._name)
            exits.push_async_callback(workspace.close)
            await workspace.start()
            self._latest = workspace.base.snapshot
            self._opened, self._exits = (home, workspace), exits.pop_all()
        return self

    async def __aexit__(self, *exception: object) -> None:
        self._opened = None
        await self._exits.aclose()

    def __enter__(self) -> Self:
        return self._portal.wait(self.__aenter__())

    def __exit__(self, *exception: object) -> None:
        self._portal.wait(self.__aexit__())

    async def arun(self, command: str, *, timeout: float | str = 120) -> Completed:
        """Run a bash command in the project's root."""
        result = await self._workspace.sandbox.run(command, timeout=parse_duration(timeout), keep=OUTPUT_BYTES)
        if result.exit_code is None and not result.timed_out:
            raise asyncio.CancelledError
        output = result.output
        return Completed(result.exit_code, output.head + output.tail, result.timed_out, output.omitted)

    def run(self, command: str, *, timeout: float | str = 120) -> Completed:
        return self._portal.wait(self.arun(command, timeout=timeout))

    async def aread(self, path: str) -> bytes:
        try:
            return await self._workspace.sandbox.read(path, limit=FILE_BYTES)
        except SandboxRefusal as refusal:
            raise _os_error(refusal) from None

    def read(self, path: str) -> bytes:
        return self._portal.wait(self.aread(path))

    async def awrite(self, path: str, content: str | bytes) -> None:
        try:
            await self._workspace.sandbox.write(path, content.encode() if isinstance(content, str) else content)
        except SandboxRefusal as refusal:
            raise _os_error(refusal) from None

    def write(self, path: str, content: str | bytes) -> None:
        self._portal.wait(self.awrite(path, content))

    async def adiff(self) -> bytes:
        """All that has changed so far, as a patch for `git apply`."""
        workspace = self._workspace
        if saved := await workspace.snapshot("diff"):
            self._latest = saved[0]
        assert self._opened
        return await ChangeRequest(self._opened[0], self._name, workspace.base, self._latest, None).diff(binary=True)

    def diff(self) -> bytes:
        return self._portal.wait(self.adiff())


def _os_error(refusal: SandboxRefusal) -> OSError:
    return OSError(getattr(errno, refusal.code, errno.EIO), str(refusal))
