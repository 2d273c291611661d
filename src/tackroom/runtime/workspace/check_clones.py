"""A workspace's fresh clones, in which checks run."""

import contextlib
import os
import re
import shlex
import sys
import time
import uuid
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Mapping
from dataclasses import asdict, replace
from pathlib import Path

from tackroom.core.backend import SandboxBackend, SandboxSpec
from tackroom.core.egress import EgressListener
from tackroom.core.frozen import frozen
from tackroom.core.grants import SetupRun, SetupStep
from tackroom.core.sandbox import CommandResult, Output
from tackroom.core.util.tasks import raise_if_cancelled
from tackroom.core.workspace import CommitPlan, InstallRequest, SetupFailed, SetupResult, Snapshot
from tackroom.runtime.blocking import off_loop
from tackroom.runtime.checkout.granted_files import GrantedFiles
from tackroom.runtime.git import packs
from tackroom.runtime.git.command import display_text, split
from tackroom.runtime.git.merging import combined
from tackroom.runtime.git.snapshot_store import with_objects_lock
from tackroom.runtime.installs.change import Manager
from tackroom.runtime.installs.python import PYTHON_PACKAGES
from tackroom.runtime.installs.requirements import as_installers_read
from tackroom.runtime.sandbox import mounts
from tackroom.runtime.sandbox.environment import search_path
from tackroom.runtime.sandbox.handle import RunningSandbox
from tackroom.runtime.setup.cache import SetupCache, SetupOutput, cache_key, entry_lock
from tackroom.runtime.setup.rebuild import Rebuild, SetupNetwork, StepNetwork
from tackroom.runtime.setup.steps import Setup, sandbox_key
from tackroom.runtime.workspace.fresh_clone import CloneRevision, CloneWriter, WrittenClone
from tackroom.runtime.workspace.overlay.checkouts import SharedCheckout
from tackroom.runtime.workspace.overlay.layer import ProjectLayer, editing, remove_throwaway

_REFRESH_SECONDS = 600
_PACKAGE_DIRECTORIES = ("bin", "lib/python*/*-packages", "lib/node_modules")
_KEPT_SECONDS = 30 * 86400
# They are named in a command, so past this many the whole project stands for them.
_MAX_PLACES = 500
_ENTRY = re.compile(r"(\d+) \w+ (\w+)\t([^\0]*)\0")


@frozen
class CheckClone:
    """A fresh clone with its sandbox, ready for checks to run in."""

    sandbox: RunningSandbox
    layer: ProjectLayer | None
    written: WrittenClone
    exports: str
    rebuilt: tuple[SetupRun, ...]

    @property
    def is_overlay(self) -> bool:
        return self.layer is not None

    async def places_written(self) -> list[str]:
        places = await off_loop(self.layer.own_entries) if self.layer else []
        if not places or len(places) > _MAX_PLACES or not all(place.isascii() for place in places):
            return ["."]
        return [f"./{place.decode()}" for place in places]

    async def rewritten(self) -> dict[str, str]:
        await self.sandbox.pull()
        return {display_text(path): content for path, content in (await off_loop(self.written.rewritten)).items()}


@frozen
class _NoNetwork:
    """The `SetupNetwork` of a workspace that has no proxy: every host is closed."""

    record: SetupRun = SetupRun("", cached=False)
    egress: None = None
    lacks_hosts: bool = True
    lacks_approval: bool = False

    def open(self, step: SetupStep, *, approved: bool) -> StepNetwork:
        return _NoNetwork(SetupRun(step.run, cached=False))

    def hosts_of(self, manager: Manager, directory: str) -> tuple[str, ...]:
        return ()


class GitClones:
    """The `Clones` of a git workspace.

    `spec` is the session's own before setup. `normalise` is `Publisher.normalised` with a cache. With a `checkout`,
    each clone is a layer over that.
    """

    def __init__(
        self,
        writer: CloneWriter,
        *,
        home: Path,
        directory: Path,
        backend: SandboxBackend,
        spec: SandboxSpec,
        checkout: SharedCheckout | None,
        egress: EgressListener | None,
        network: SetupNetwork | None,
        granted: GrantedFiles,
        normalise: Callable[[Snapshot], tuple[str | None, str]],
        sandbox_for: Callable[[SandboxSpec, EgressListener | None], RunningSandbox],
    ) -> None:
        self._network = network or _NoNetwork()
        self._granted = granted
        self._writer = writer
        self._publisher = writer.publisher
        self._store = writer.publisher.store
        self._home = home
        self._directory = directory
        self._backend = backend
        self._spec = spec
        self._checkout = checkout
        self._egress = egress
        self._normalise = normalise
        self._sandbox_for = sandbox_for
        self._shared = SetupCache(home / "work/setup")
        self._at_base: list[SetupOutput] = []
        self._base_listing: dict[str, str] | None = None
        self._listings: dict[str, dict[str, str]] = {}

    async def set_up(
        self, egress_for: Callable[[SetupStep], EgressListener | None], on_step: Callable[[SetupStep], None]
    ) -> tuple[tuple[SetupResult, ...], SetupOutput | None]:
        """Run the steps on the session's base. Returns their results, and their output if none failed."""
        base = self._publisher.base.snapshot
        setup = await self._setup(base, CommitPlan(base))
        results, self._at_base = await setup.run(self._shared, egress_for, on_step)
        if len(self._at_base) != len(self._spec.grants.setup):
            return results, None
        return results, self._at_base[-1]

    @contextlib.asynccontextmanager
    async def open(
        self,
        snapshot: Snapshot,
        plan: CommitPlan,
        is_approved: Callable[[InstallRequest], bool],
        *,
        as_copy: bool = False,
    ) -> AsyncIterator[CheckClone]:
        setup = await self._setup(snapshot, plan)
        rebuild = Rebuild(
            setup,
            base_listing=await self._visible(self._publisher.base.snapshot),
            at_base=self._at_base,
            shared=self._shared,
            own=SetupCache(self._directory / "setup"),
            network=self._network,
            is_approved=is_approved,
        )
        environment = await rebuild.environment()
        output = environment.output
        directory = self._directory / "checks" / uuid.uuid4().hex[:8]
        layer = ProjectLayer(self._checkout, directory / "files") if self._checkout and not as_copy else None
        spec = replace(
            self._spec,
            files=directory / "files",
            overlay=layer,
            state=directory / "state",
            grants=mounts.read_only(self._spec.grants),
            dependencies=environment.dependencies,
            layers=output.layers if output else (),
        )

        def lay_out() -> WrittenClone:
            history = self._backend.history(spec) if spec.history else None
            with editing(layer):
                written = self._writer.write(setup.revision, spec.files, history, layer)
            added = [*spec.dependencies, *self._granted.paths, *(output.paths if output else ())]
            with editing(layer, [*map(os.fsencode, added), *(output.rewritten if output else ())]):
                if output:
                    output.remove_submodules(spec.files)
                    output.copy_single_files(spec.files)
                    output.rewrite_tracked(spec.files)
                    # What setup has rewritten is no check's doing.
                    written.rewritten()
                self._granted.write(spec.files)
                mounts.make_mount_points(spec)
            return written

        sandbox = self._sandbox_for(spec, self._egress)
        try:
            written = await with_objects_lock(self._home, lay_out)
            # A start may copy files into the layer, which the index must then be told about.
            await sandbox.start()
            await sandbox.run(await off_loop(written.refresh_command), timeout=_REFRESH_SECONDS, keep=0)
            raise_if_cancelled()
            await _start_services(sandbox)
            exports = f"export TACKROOM_BASE={shlex.quote(written.base_commit or '')}; "
            if output and (output.directory / "home" / PYTHON_PACKAGES).is_dir():
                exports += f'export PYTHONPATH="$HOME/{PYTHON_PACKAGES}${{PYTHONPATH:+:$PYTHONPATH}}"; '
                exports += f'PATH="$HOME/{PYTHON_PACKAGES}/bin:$PATH"; '
            yield CheckClone(
                sandbox=sandbox, layer=layer, written=written, exports=exports, rebuilt=environment.rebuilt
            )
        finally:
            await sandbox.close()
            await off_loop(lambda: remove_throwaway(directory, layer))

    async def files(self, snapshot: Snapshot) -> dict[str, str]:
        if snapshot.tree not in self._listings:
            listing = await off_loop(lambda: self._listing(snapshot.tree))
            # A long chat judges many snapshots, and needs only the latest few.
            self._listings = dict(list(self._listings.items())[-2:]) | {snapshot.tree: listing}
        return self._listings[snapshot.tree]

    def _listing(self, tree: str) -> dict[str, str]:
        """A tree's listing: the base's, and what differs from that."""
        base = self._publisher.base.snapshot.tree
        if self._base_listing is None:
            entries = _ENTRY.findall(os.fsdecode(self._store.listing(base)))
            self._base_listing = {path: f"{mode} {id}" for mode, id, path in entries}
        listing = dict(self._base_listing)
        for path, blob in self._store.changed_blobs(base, tree).items():
            if blob:
                listing[os.fsdecode(path)] = f"{blob.mode.decode()} {blob.id.decode()}"
            else:
                del listing[os.fsdecode(path)]
        return listing

    async def read(self, snapshot: Snapshot, paths: Collection[str]) -> dict[str, bytes]:
        return await off_loop(lambda: self._store.contents(snapshot, paths))

    async def combined(
        self, snapshot: Snapshot, other: Snapshot, paths: Collection[str], contents: Mapping[str, bytes]
    ) -> Snapshot:
        session = self._publisher.session
        return await with_objects_lock(
            self._home,
            lambda: combined(self._store, session, ours=snapshot, theirs=other, paths=paths, contents=contents),
        )

    async def cached(self, snapshot: Snapshot, question: str, answer: Callable[[], Awaitable[tuple[str, bool]]]) -> str:
        file = self._home / "work/checks" / await off_loop(lambda: self._key(snapshot, question))
        # Sessions that start from one commit wait for the first of them.
        async with entry_lock(file):
            # A power cut may have left it empty.
            with contextlib.suppress(FileNotFoundError):
                if known := file.read_text():
                    return known
            text, is_lasting = await answer()
            # A test's name may have a granted value as its parameter.
            if is_lasting and not self._granted.are_quoted_in(text):
                file.with_suffix(".draft").write_text(text)
                file.with_suffix(".draft").replace(file)
                await off_loop(lambda: _remove_old_answers(file.parent))
            return text

    def _key(self, snapshot: Snapshot, question: str) -> str:
        """The cache key of a check's result: all that could change it, installed packages included."""
        spec = self._spec
        places = [spec.project / name for name in spec.dependencies]
        if self._backend.shows_host:
            places += [Path(sys.base_prefix), *(each.parent for each in search_path() if each.name == "bin")]
        holders = (holder for place in places for pattern in _PACKAGE_DIRECTORIES for holder in place.glob(pattern))
        dates = {
            str(each): _installed_in(each) for each in (*places[: len(spec.dependencies)], *holders) if each.exists()
        }
        outputs = [entry.directory.name for entry in self._at_base]
        sandbox = sandbox_key(self._backend, spec)
        limits = [asdict(spec.grants.resources), *map(asdict, spec.grants.services)]
        commit = self._publisher.base.commit
        files = [commit, snapshot.tree, self._writer.spec.extras, self._granted.fingerprint]
        return cache_key(sandbox, limits, os.environ.get("PATH"), dates, outputs, files, question)

    async def _visible(self, snapshot: Snapshot) -> dict[str, str]:
        """The files as a setup step sees them. An edit that no installer acts on makes no difference here."""
        files = dict(await self.files(snapshot))
        if hidden := self._writer.hidden:
            for name in hidden.select(split(os.fsencode("\0".join((*files, ""))))):
                del files[os.fsdecode(name)]
        manifests = [path for path in files if path.endswith("pyproject.toml")] if self._spec.grants.setup else []
        for path, content in (await self.read(snapshot, manifests)).items():
            files[path] = f"{files[path].split()[0]} {cache_key(as_installers_read(content))}"
        return files

    async def _setup(self, snapshot: Snapshot, plan: CommitPlan) -> Setup:
        revision = await with_objects_lock(self._home, lambda: self._revision(snapshot, plan))
        return Setup(
            writer=self._writer,
            revision=revision,
            listing=await self._visible(snapshot),
            backend=self._backend,
            spec=self._spec,
            sandbox_for=self._sandbox_for,
        )

    def _revision(self, snapshot: Snapshot, plan: CommitPlan) -> CloneRevision:
        """The commit that a snapshot would become on the branch."""
        base = self._publisher.base
        publisher = self._publisher
        if base.kind == "folder":
            return CloneRevision(snapshot)
        if base.kind == "commit" and snapshot.tree == plan.origin.tree == base.snapshot.tree and not plan.previous:
            return CloneRevision(snapshot, base.commit, base.commit, base.branch)
        start, delivered = self._normalise(snapshot)
        base_commit = start
        writer = publisher.writer
        if plan.origin.tree != base.snapshot.tree:
            _, earlier = publisher.normalised(plan.origin)
            below = [start] if start else []
            if not writer.is_needless(earlier, below):
                base_commit = writer.commit(earlier, below, "Earlier work", plan.origin)
        head = plan.previous.commit if plan.previous else None
        parents = writer.parents_of(delivered, head, base_commit, snapshot, plan.text)
        if writer.is_needless(delivered, parents):
            commit = parents[0]
        else:
            commit = writer.commit_change(delivered, parents, plan.text, snapshot)
        packs.update_refs(self._store.git, {self._store.ref(publisher.session, "judged"): commit})
        branch = plan.previous.name if plan.previous else writer.branch
        return CloneRevision(snapshot, commit, base_commit, branch)


async def _start_services(sandbox: RunningSandbox) -> None:
    """Raise `SetupFailed` for a service that does not start on these files, since the agent may have broken it."""
    sandbox.services = sandbox.spec.grants.services
    for notice in await sandbox.start_services():
        raise SetupFailed(f"service {notice.name}", CommandResult(1, Output(str(notice))), ())


def _installed_in(directory: Path) -> object:
    """A value that changes when a package is installed there or removed."""
    if not directory.name.endswith("-packages"):
        return directory.stat().st_mtime_ns
    # Here the directory's own date also moves when Python first compiles a module.
    names = sorted(entry.name for entry in directory.glob("*") if entry.name != "__pycache__")
    return names, max((record.lstat().st_mtime_ns for record in directory.glob("*.dist-info")), default=0)


def _remove_old_answers(answers: Path) -> None:
    """Delete old cached results. Each commit leaves one, and few are asked for again."""
    for file in answers.iterdir():
        with contextlib.suppress(FileNotFoundError):
            if file.stat().st_mtime < time.time() - _KEPT_SECONDS:
                file.unlink()
