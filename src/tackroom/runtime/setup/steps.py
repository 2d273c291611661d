"""Running one `setup` step on a fresh clone, in a scratch sandbox with its own egress listener, unless it is cached."""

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
from tackroom.runtime.setup.cache import SetupCache, SetupOutput, TrackedPaths, cache_key, collect_output, entry_lock
from tackroom.runtime.setup.sources import (
    Sources,
    SourceWatch,
    assumed_sources,
    inputs_among,
    is_only_an_install,
    may_read_commits,
    without_metadata,
)
from tackroom.runtime.toolchains.settings import public_settings
from tackroom.runtime.workspace import live_submodules
from tackroom.runtime.workspace.fresh_clone import CloneRevision, CloneWriter, WrittenClone

_OUTPUT_KEPT = 16_000


@frozen
class Setup:
    """Runs the setup steps of one revision."""

    writer: CloneWriter
    revision: CloneRevision
    # The revision's files, each with its mode and its blob.
    listing: Mapping[str, str]
    backend: SandboxBackend
    # The spec of the session's own sandbox.
    spec: SandboxSpec
    # Gives a sandbox that has not started.
    sandbox_for: Callable[[SandboxSpec, EgressListener | None], RunningSandbox]

    async def run(
        self,
        cache: SetupCache,
        egress_for: Callable[[SetupStep], EgressListener | None],
        on_step: Callable[[SetupStep], None],
    ) -> tuple[tuple[SetupResult, ...], list[SetupOutput]]:
        """Run the steps on the user's own files.

        Returns the results up to the first failure, and the output of each step before it.
        """
        for step in self.spec.grants.setup:
            self._require_inputs(step)
        results: list[SetupResult] = []
        entries: list[SetupOutput] = []
        for step in self.spec.grants.setup:
            before = entries[-1] if entries else None
            key = await off_loop(lambda: self.key(step, before))  # noqa: B023
            result = None
            output = await self.find(cache, key)
            if not output:
                async with entry_lock(cache.directory / key):
                    # Another process may have made it while this one waited.
                    output = await self.find(cache, key)
                    if not output:
                        on_step(step)
                        result, output = await self.make(
                            Install(step), cache, key, egress=egress_for(step), before=before
                        )
            results.append(SetupResult(step, result is None, result))
            if output is None:
                break
            entries.append(output)
        return tuple(results), entries

    def key(self, step: SetupStep, before: SetupOutput | None) -> str:
        """A step's cache key: all that is known to decide its result before it has run."""
        start = before.directory.name if before else sandbox_key(self.backend, self.spec)
        # Submodules are not in the listing, so their reads are not seen.
        if self.writer.spec.submodules and self.revision.commit:
            start = cache_key(start, list(map(asdict, self.writer.submodules(self.revision.commit))))
        return cache_key(start, step.run, sorted(step.net), inputs_among(step.inputs, self.listing))

    async def find(self, cache: SetupCache, key: str) -> SetupOutput | None:
        return await off_loop(lambda: cache.find(key, self.listing))

    async def make(
        self,
        install: Install,
        cache: SetupCache,
        key: str,
        *,
        egress: EgressListener | None,
        before: SetupOutput | None,
        warm: SetupOutput | None = None,
    ) -> tuple[CommandResult, SetupOutput | None]:
        """Run a step, and cache its output if it succeeds.

        `before` is the output of the step before. `warm` is an earlier output of the same step, whose downloads are
        reused.
        """
        step = install.step
        hidden = self.writer.hidden
        scratch = cache.directory / f"{key}.scratch"
        files = scratch / "files"
        home = scratch / "home"
        earlier_paths = before.paths if before else ()
        own = (install.starts_from,) if install.starts_from else ()
        spec = replace(self.spec, files=files, state=scratch / "state", home=home, dependencies=own, layers=())
        spec = replace(spec, grants=mounts.read_only(spec.grants))
        # Where commands see the host's own paths, an entry names the project as the user's own directories do.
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
            if moves:
                for path in (*earlier_paths, *own):
                    relocate(files / path, spec.project, files)
            home.mkdir(exist_ok=True)
            if warm:
                warm.copy_downloads(home)
            return written

        def store(written: WrittenClone, sources: Sources) -> SetupOutput:
            submodules = live_submodules.keep_only_edited(self.writer.publisher.store, scratch)
            draft = collect_output(files, home, TrackedPaths.of(self.listing), hidden, scratch / "entry", submodules)
            if moves:
                for path in draft.paths:
                    relocate(draft.directory / "files" / path, files, spec.project)
            draft.save_tracked(files, written.rewritten())
            left = set(draft.paths) - set(earlier_paths)
            is_editable = draft.editable_installs - (before.editable_installs if before else set())
            if is_editable and not own and is_only_an_install(left):
                sources = without_metadata(sources, self.listing, left)
            elif watch.ran_git and may_read_commits(step.run, sources):
                sources = Sources(everything=True)
            return cache.add(key, self.listing, draft, sources)

        sandbox = self.sandbox_for(spec, egress)
        watch = SourceWatch(sandbox, self.listing, has_git=self.revision.commit is not None)
        try:
            written = await off_loop(lay_out)
            await sandbox.run(written.refresh_command(), timeout=step.timeout + 60, keep=0)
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
    # A step's home directory keeps the settings that it ran with.
    settings = asdict(public_settings(spec.project, Path("~")))
    unreadable = grants.unreadable
    return cache_key(
        str(spec.project), backend.name, grants.image, grants.env, unreadable, granted, grants.filters, settings
    )
