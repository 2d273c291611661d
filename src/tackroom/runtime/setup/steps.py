"""Running one `setup` step on a fresh clone, in a scratch sandbox with a door of its own, unless it is cached."""

from collections.abc import Callable, Mapping
from dataclasses import asdict, replace
from pathlib import Path

from tackroom.core.backend import SandboxBackend, SandboxSpec
from tackroom.core.egress import EgressListener
from tackroom.core.errors import UsageError
from tackroom.core.frozen import frozen
from tackroom.core.grants import SetupStep
from tackroom.core.sandbox import CommandResult
from tackroom.core.util.tasks import raise_if_cancelled
from tackroom.core.workspace import SetupResult
from tackroom.runtime import safe_files
from tackroom.runtime.backends.unconfined import relocate
from tackroom.runtime.blocking import off_loop
from tackroom.runtime.installs.change import Install
from tackroom.runtime.sandbox import mounts
from tackroom.runtime.sandbox.handle import RunningSandbox
from tackroom.runtime.setup.cache import Made, SetupCache, Tracked, claimed, keep, key_of
from tackroom.runtime.setup.sources import (
    Sources,
    SourceWatch,
    assumed_sources,
    inputs_among,
    is_only_an_install,
    less_metadata,
    may_read_commits,
)
from tackroom.runtime.workspace.fresh_clone import REFRESH_INDEX, CloneWriter, Revision, WrittenClone

_OUTPUT_KEPT = 16_000


@frozen
class Setup:
    """The steps of one revision, whose files are in `listing`.

    `spec` is the session's own. `sandbox_for` gives a sandbox that has not started.
    """

    writer: CloneWriter
    revision: Revision
    listing: Mapping[str, str]
    backend: SandboxBackend
    spec: SandboxSpec
    sandbox_for: Callable[[SandboxSpec, EgressListener | None], RunningSandbox]

    async def run(
        self,
        cache: SetupCache,
        egress_for: Callable[[SetupStep], EgressListener | None],
        on_step: Callable[[SetupStep], None],
    ) -> tuple[tuple[SetupResult, ...], list[Made]]:
        """For the user's own files. Gives the results up to the first failure, and what each step before it made."""
        for step in self.spec.grants.setup:
            self._require_inputs(step)
        results: list[SetupResult] = []
        entries: list[Made] = []
        for step in self.spec.grants.setup:
            before = entries[-1] if entries else None
            key = await off_loop(lambda: self.key(step, before))  # noqa: B023
            result = None
            if not (made := await self.find(cache, key)):
                async with claimed(cache.folder / key):
                    if not (made := await self.find(cache, key)):
                        on_step(step)
                        result, made = await self.make(Install(step), cache, key, egress_for(step), before)
            results.append(SetupResult(step, result is None, result))
            if made is None:
                break
            entries.append(made)
        return tuple(results), entries

    def key(self, step: SetupStep, before: Made | None) -> str:
        """All that is known to decide a step's result before it has run."""
        start = before.folder.name if before else sandbox_key(self.backend, self.spec)
        return key_of(start, step.run, sorted(step.net), inputs_among(step.inputs, self.listing))

    async def find(self, cache: SetupCache, key: str) -> Made | None:
        return await off_loop(lambda: cache.find(key, self.listing))

    async def make(
        self,
        install: Install,
        cache: SetupCache,
        key: str,
        egress: EgressListener | None,
        before: Made | None,
        warm: Made | None = None,
    ) -> tuple[CommandResult, Made | None]:
        """`warm` is an earlier result of the same step, whose downloads need not be made again."""
        step = install.step
        hidden = self.writer.hidden
        scratch = cache.folder / f"{key}.scratch"
        files = scratch / "files"
        home = scratch / "home"
        own = (install.starts_from,) if install.starts_from else ()
        spec = replace(self.spec, files=files, state=scratch / "state", home=home, dependencies=own, layers=())
        spec = replace(spec, grants=mounts.read_only(spec.grants))
        # Where commands see the host's own paths, an entry names the project as the user's own folders do.
        moves = self.backend.root(spec) == str(files)

        def lay_out() -> WrittenClone:
            safe_files.remove(scratch)
            written = self.writer.write(self.revision, files, self.backend.history(spec) if spec.history else None)
            if before:
                before.copy_all(files, home)
            for name in own:
                if safe_files.is_vacant(files, bytes(Path(name))):
                    safe_files.copy((spec.project / name).resolve(), files / name)
                    hidden.purge(files / name, bytes(Path(name)))
            for path in (*(before.paths if before else ()), *own) if moves else ():
                relocate(files / path, spec.project, files)
            home.mkdir(exist_ok=True)
            if warm:
                warm.copy_downloads(home)
            return written

        def store(written: WrittenClone, sources: Sources) -> Made:
            draft = keep(files, home, Tracked.of(self.listing), hidden, scratch / "entry")
            for path in draft.paths if moves else ():
                relocate(draft.folder / "files" / path, files, spec.project)
            draft.keep_tracked(files, written.rewritten())
            left = set(draft.paths) - set(before.paths if before else ())
            is_editable = draft.editable_installs - (before.editable_installs if before else set())
            if is_editable and not own and is_only_an_install(left):
                sources = less_metadata(sources, self.listing, left)
            elif watch.ran_git and may_read_commits(step.run, sources):
                sources = Sources(everything=True)
            return cache.add(key, self.listing, draft, sources)

        sandbox = self.sandbox_for(spec, egress)
        watch = SourceWatch(sandbox, self.listing, has_git=self.revision.commit is not None)
        try:
            written = await off_loop(lay_out)
            await sandbox.run(REFRESH_INDEX, timeout=step.timeout + 60, keep=0)
            await watch.begin()
            raise_if_cancelled()
            result = await sandbox.run(step.run, timeout=step.timeout, keep=_OUTPUT_KEPT)
            raise_if_cancelled()
            if result.limit and result.exit_code == 0:
                # A part of it was killed or refused, so what it left cannot be relied on.
                return replace(result, exit_code=None), None
            if result.exit_code != 0:
                return result, None
            sources = await watch.end() or assumed_sources(step.inputs or install.causes)
            raise_if_cancelled()
            await sandbox.pull(everything=True)
            await sandbox.close()
            return result, await off_loop(lambda: store(written, sources))
        finally:
            await sandbox.close()
            await off_loop(lambda: safe_files.remove(scratch))

    def _require_inputs(self, step: SetupStep) -> None:
        for pattern in step.inputs:
            if not inputs_among([pattern], self.listing):
                raise UsageError(
                    f"The setup step `{step.run}` has the input '{pattern}', which matches no file that the agent "
                    "starts with. Correct the pattern, or commit the file. Ignored files, and those under a `read` "
                    "denial, cannot be inputs."
                )


def sandbox_key(backend: SandboxBackend, spec: SandboxSpec) -> str:
    """What of a sandbox, beside its files, can change what a command does in it."""
    grants = mounts.read_only(spec.grants)
    granted = [asdict(mount) for mount in grants.mounts]
    return key_of(
        str(spec.project), backend.name, grants.image, grants.env, sorted(grants.unreadable), granted, grants.filters
    )
