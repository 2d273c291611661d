"""Running `setup` steps on a session's base, each in a scratch sandbox with a door of its own.

Nothing that an agent made goes into a step, so checks and other sessions can trust what comes out of it.
"""

import asyncio
import os
from collections.abc import Callable
from dataclasses import asdict, replace
from pathlib import Path

from tackroom.core.backend import SandboxBackend, SandboxSpec
from tackroom.core.door import Door
from tackroom.core.errors import UsageError
from tackroom.core.frozen import frozen
from tackroom.core.grants import SetupStep
from tackroom.core.sandbox import CommandResult
from tackroom.core.workspace import SetupResult, Snapshot
from tackroom.runtime import mounts, tree
from tackroom.runtime.blocking import off_loop
from tackroom.runtime.denials import Denials, Patterns
from tackroom.runtime.sandbox import Sandbox
from tackroom.runtime.setup_cache import Made, Tracked, claimed, keep, key_of
from tackroom.runtime.store import Store
from tackroom.runtime.unconfined import relocate

_OUTPUT_KEPT = 16_000


@frozen
class Setup:
    """`spec` is the session's own. `sandbox_for` gives a sandbox that has not started."""

    cache: Path
    store: Store
    base: Snapshot
    backend: SandboxBackend
    spec: SandboxSpec
    sandbox_for: Callable[[SandboxSpec, Door | None], Sandbox]

    async def run(
        self, door_for: Callable[[SetupStep], Door | None], on_step: Callable[[SetupStep], None]
    ) -> tuple[tuple[SetupResult, ...], Made | None]:
        """The results up to the first failure, and what was made if there was none."""
        tracked, entries = await off_loop(self._plan)
        results: list[SetupResult] = []
        made = None
        for step, entry in zip(self.spec.grants.setup, entries, strict=True):
            before, result = made, None
            if not (made := Made.at(entry)):
                async with claimed(entry):
                    if not (made := Made.at(entry)):
                        on_step(step)
                        result = await self._make(step, door_for(step), before, tracked, entry)
                        made = Made.at(entry)
            results.append(SetupResult(step, result is None, result))
            if made is None:
                break
        return tuple(results), made

    @property
    def _hidden(self) -> Patterns:
        return Denials.of(self.spec.grants).hidden

    def _plan(self) -> tuple[Tracked, list[Path]]:
        grants, hidden = mounts.read_only(self.spec.grants), self._hidden
        files = {path: blob for path, blob in self.store.listing(self.base).items() if not hidden.match(path)}
        tracked, entries = Tracked(files), []
        key = key_of(str(self.spec.project), self.backend.name, grants.image, grants.env, sorted(grants.unreadable))
        key = key_of(key, [asdict(mount) for mount in grants.mounts])
        for step in grants.setup:
            key = key_of(key, step.run, sorted(step.net), [_inputs(step, pattern, files) for pattern in step.inputs])
            # An entry that another base left is of no use where this one tracks the same paths.
            if (made := Made.at(self.cache / key)) and not all(map(tracked.has_room_for, made.paths)):
                key = key_of(key, self.base.tree)
            entries.append(self.cache / key)
        return tracked, entries

    async def _make(
        self, step: SetupStep, door: Door | None, before: Made | None, tracked: Tracked, entry: Path
    ) -> CommandResult:
        scratch, grants = entry.with_suffix(".scratch"), mounts.read_only(self.spec.grants)
        files, home = scratch / "files", scratch / "home"
        spec = replace(self.spec, files=files, state=scratch / "state", home=home, grants=grants)
        spec = replace(spec, dependencies=(), layers=())
        # Where commands see the host's own paths, an entry names the project as the user's own folders do.
        moves = self.backend.root(spec) == str(files)

        def lay_out() -> None:
            tree.remove(scratch)
            self.store.export(self.base, files, self._hidden)
            if before:
                before.copy_all(files, home)
                for path in before.paths if moves else ():
                    relocate(files / path, spec.project, files)
            home.mkdir(exist_ok=True)

        def store() -> None:
            draft = keep(files, home, tracked, self._hidden, scratch / "entry")
            for path in draft.paths if moves else ():
                relocate(draft.folder / "files" / path, files, spec.project)
            tree.remove(entry)
            draft.folder.rename(entry)

        sandbox = self.sandbox_for(spec, door)
        try:
            await off_loop(lay_out)
            result = await sandbox.run(step.run, timeout=step.timeout, keep=_OUTPUT_KEPT)
            # A command that is cancelled returns.
            if (task := asyncio.current_task()) and task.cancelling():
                raise asyncio.CancelledError
            if result.limit and result.exit_code == 0:
                # A part of it was killed or refused, so what it left cannot be relied on.
                return replace(result, exit_code=None)
            if result.exit_code == 0:
                await sandbox.pull(everything=True)
                await sandbox.close()
                await off_loop(store)
            return result
        finally:
            await sandbox.close()
            await off_loop(lambda: tree.remove(scratch))


def _inputs(step: SetupStep, pattern: str, files: dict[bytes, bytes]) -> list[tuple[str, str]]:
    wanted = Patterns((pattern,))
    if found := [(os.fsdecode(path), blob.decode()) for path, blob in files.items() if wanted.match(path)]:
        return found
    raise UsageError(
        f"The setup step `{step.run}` has the input '{pattern}', which matches no file that the agent starts with. "
        "Correct the pattern, or commit the file. Ignored files, and those under a `read` denial, cannot be inputs."
    )
