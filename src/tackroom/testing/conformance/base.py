"""The fixtures of the conformance suite."""

import asyncio
import contextlib
import itertools
from collections.abc import AsyncIterator, Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar

import pytest
import pytest_asyncio

from tackroom.core.backend import SandboxBackend, SandboxSpec
from tackroom.core.egress import EgressListener
from tackroom.core.errors import SandboxError
from tackroom.core.grants import Grants
from tackroom.core.sandbox import CommandResult, SandboxHandle
from tackroom.runtime.git.command import Git
from tackroom.runtime.git.project import find_project
from tackroom.runtime.sandbox.handle import RunningSandbox
from tackroom.runtime.workspace.git_workspace import GitWorkspace
from tackroom.runtime.workspace.lifecycle import create_workspace

TIMEOUT_SECONDS = 120.0


async def attempt(sandbox: SandboxHandle, command: str) -> CommandResult:
    return await sandbox.run(command, timeout=TIMEOUT_SECONDS, keep=1 << 16)


async def output(sandbox: SandboxHandle, command: str) -> str:
    """Run a command that must succeed, and return its output."""
    result = await attempt(sandbox, command)
    assert result.exit_code == 0, result
    return result.output.head


async def until(condition: Callable[[], object]) -> None:
    async with asyncio.timeout(TIMEOUT_SECONDS):
        while not condition():
            await asyncio.sleep(0.02)


def fill(folder: Path, files: dict[str, str]) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder


class Rig:
    """A factory of sandboxes and workspaces under `folder`, which are closed when the test ends."""

    def __init__(self, backend: SandboxBackend, grants: Grants, folder: Path) -> None:
        self.backend = backend
        self.grants = grants
        self.folder = folder
        self.store = fill(folder / "store", {})
        self.project = fill(folder / "project", {"calc.py": "VALUE = 1\n", "docs/notes.txt": "one\ntwo\n"})
        self._made = contextlib.AsyncExitStack()
        self._numbers = itertools.count(1)

    def spec(self, **changes: Any) -> SandboxSpec:
        own = self.store / f"sandbox-{next(self._numbers)}"
        files = fill(own / "files", {"calc.py": "VALUE = 1\n"})
        state = own / "state"
        return replace(SandboxSpec(self.project, files, state, hidden=(self.store,), grants=self.grants), **changes)

    def granted(self, **changes: Any) -> SandboxSpec:
        return self.spec(grants=replace(self.grants, **changes))

    async def sandbox(self, spec: SandboxSpec | None = None, egress: EgressListener | None = None) -> RunningSandbox:
        sandbox = RunningSandbox(self.backend, spec or self.spec(), egress=egress)
        self._made.push_async_callback(sandbox.close)
        await sandbox.start()
        return sandbox

    async def workspace(self) -> GitWorkspace:
        """Return a workspace of the project, which is made a repository with one commit."""
        git = Git.private(self.project / ".git").on(self.project, self.project / ".git/index")
        fill(self.project / ".git", {})
        git.run("init", "-q", "-b", "main")
        git.run("add", ".")
        git.run("commit", "-q", "-m", "Start")
        project = find_project(self.project)
        workspace, _ = await create_workspace(self.store, "s1", project, self.backend, dirty=False, grants=self.grants)
        self._made.push_async_callback(workspace.close)
        return workspace

    async def aclose(self) -> None:
        await self._made.aclose()


@pytest.mark.asyncio
class ConformanceBase:
    """The base class of the suite's groups of tests, with their fixtures."""

    # Any of "mounts", "memory", "processes" and "cpus". The suite then checks that asking for one is an error.
    refuses: ClassVar[tuple[str, ...]] = ()

    @pytest.fixture
    def grants(self) -> Grants:
        return Grants()

    @pytest_asyncio.fixture
    async def rig(self, backend: SandboxBackend, grants: Grants, tmp_path: Path) -> AsyncIterator[Rig]:
        async with contextlib.aclosing(Rig(backend, grants, tmp_path.resolve())) as rig:
            yield rig

    @pytest_asyncio.fixture
    async def sandbox(self, rig: Rig) -> RunningSandbox:
        return await rig.sandbox()

    async def start_unless_refused(self, rig: Rig, grant: str, spec: SandboxSpec) -> RunningSandbox:
        if grant in self.refuses:
            with pytest.raises(SandboxError):
                await rig.sandbox(spec)
            pytest.skip(f"the backend refuses `{grant}`, as it says")
        return await rig.sandbox(spec)
