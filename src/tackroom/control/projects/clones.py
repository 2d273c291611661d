"""The server's own clone of a project. Sessions start from its HEAD, and merges go from it to the project's source.

Where the source is a checkout on the server's own disk, a push also changes somebody's files, and runs their hooks. So
it is held to the rules of a merge of their own.
"""

import asyncio
import contextlib
import math
import os
import re
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar
from urllib.parse import unquote, urlsplit

from tackroom.control.db.projects import ProjectRow
from tackroom.control.projects.manifests import ProjectManifest, read_manifest
from tackroom.core.errors import GitError, UsageError
from tackroom.core.util.units import format_duration
from tackroom.runtime.blocking import off_loop
from tackroom.runtime.git.branches import worktrees_by_branch
from tackroom.runtime.git.command import EMAIL, NAME, Git, output_text
from tackroom.runtime.git.filters import WITHOUT_LFS
from tackroom.runtime.git.project import Project
from tackroom.runtime.git.publish import RECORDS, record_refspec
from tackroom.runtime.git.push_errors import explain_push_failure
from tackroom.runtime.review import hooks
from tackroom.runtime.review.branch_move import (
    change_from_head,
    moving_branch,
    require_nothing_lost,
    require_nothing_under_way,
)
from tackroom.runtime.review.undo_log import UndoLog, locked

# Those that run once the pushed files are in place.
_HOOKS = (
    "push-to-checkout",
    "reference-transaction",
    "post-index-change",
    "post-receive",
    "post-update",
    "pre-auto-gc",
)


def directory_of(source: str) -> Path | None:
    if source.startswith("file://"):
        return Path(unquote(urlsplit(source).path))
    return Path(source) if source.startswith("/") else None


@contextlib.contextmanager
def guarding_files(log: UndoLog, source: str, branch: str, clone: Path, commit: str) -> Iterator[None]:
    """Guard the files of a source that has the branch checked out, while the block pushes `commit` from `clone`."""
    directory = directory_of(source)
    root = worktrees_by_branch(Git.users(directory)).get(branch) if directory else None
    if root is None:
        yield
        return
    user = Git.users(root)
    with locked(log.home, root):
        require_nothing_under_way(user)
        fetch = ("fetch", "--quiet", "--no-tags", "--no-write-fetch-head", "--no-recurse-submodules")
        user.configured({"protocol.file.allow": "always", "protocol.version": "2"}).run(*fetch, str(clone), commit)
        change = change_from_head(user, commit)
        require_nothing_lost(user, change)
        if touched := [*hooks.touched_hooks(user, _HOOKS, change.paths), *hooks.touched_settings(user, change.paths)]:
            raise GitError(
                f"The change touches what {touched[0]} runs in {root}, so merging it would run the agent's code on the "
                "server. Nothing was changed. Merge it with git, once you have read it."
            )
        with moving_branch(log, user, commit, change):
            yield


REMOTE_SECONDS = 600
# How long a page waits for a fetch, before it makes do with the one before.
PATIENCE_SECONDS = 5.0
_HANGING_SECONDS = 30.0
# A source that hangs holds a thread. Were it one of the loop's, enough of them would stop every page and session.
_SOURCE_THREADS = ThreadPoolExecutor(4096, "source")
_ABORT_POLL_SECONDS = 0.25
T = TypeVar("T")
_FETCHED = "refs/tackroom/source"
# It has the source, the branch and the commit that the files are of, a line each. It is absent while they change.
_CHECKED_OUT = ".git/tackroom-checked-out"
# A checkout's own files follow the merge if they are clean, and otherwise it is refused.
_INTO_A_CHECKOUT = "--receive-pack=git -c receive.denyCurrentBranch=updateInstead receive-pack"


class BranchMoved(Exception):
    """The project's branch is no longer at the commit that a merge was made on."""


def checked_source(source: str) -> str:
    if source.startswith("/"):
        return source
    if not re.fullmatch(r"(https?|ssh|git|file)://\S+|\w[\w.-]*@\w[\w.-]*:\S+", source):
        raise UsageError(
            "A project's source is an absolute path on the server, or a remote such as git@example.com:shop.git."
        )
    try:
        url = urlsplit(source)
    except ValueError:
        raise UsageError("The source is not an address that git could use. Copy it from your git host.") from None
    if url.password or (url.username and url.scheme.startswith("http")):
        raise UsageError("The source holds a credential. Give that to the server's git, as an SSH key or a helper.")
    return source


async def on_source_thread(work: Callable[[threading.Event], T]) -> T:
    """Run work that reads a source. Its event is set on a cancellation, so that a shutdown need not wait."""
    abort = threading.Event()
    return await off_loop(lambda: work(abort), abort.set, _SOURCE_THREADS)


def with_source(git: Git, source: str, *arguments: str, abort: threading.Event | None = None) -> str:
    """Run a git command that talks to the source. It has the server's own git settings and credentials."""
    deadline = time.monotonic() + REMOTE_SECONDS
    with git.spawn(*arguments) as process:
        while True:
            with contextlib.suppress(subprocess.TimeoutExpired):
                output, errors = process.communicate(timeout=_ABORT_POLL_SECONDS)
                break
            if time.monotonic() > deadline or (abort and abort.is_set()):
                _end(process)
                raise GitError(f"{source} did not answer in {REMOTE_SECONDS} seconds. Try again.")
    if process.returncode and arguments[0] == "push":
        raise GitError(explain_push_failure(source, output_text(errors)))
    if process.returncode:
        raise GitError(f"`git {arguments[0]}` failed for {source}: {output_text(errors)}")
    return os.fsdecode(output)


def _end(process: subprocess.Popen[bytes]) -> None:
    """On SIGTERM git removes its lock files, which would otherwise fail the next fetch."""
    with contextlib.suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGTERM)
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.communicate(timeout=1)
            return
        os.killpg(process.pid, signal.SIGKILL)


def branch_at(home: Path, source: str, wanted: str | None, abort: threading.Event) -> tuple[str, str]:
    """The branch, by default the source's own, and the kind of hash that it uses."""
    name = f"refs/heads/{wanted}" if wanted else "HEAD"
    try:
        listed = with_source(Git.users(home), source, "ls-remote", "--symref", "--", source, name, abort=abort)
    except GitError as error:
        raise UsageError(f"{error}\nIt must be a git repository that the server may read.") from None
    tip = re.search(rf"^(\w+)\t{re.escape(name)}$", listed, re.MULTILINE)
    branch = wanted or next(iter(re.findall(r"^ref: refs/heads/(\S+)\tHEAD$", listed, re.MULTILINE)), None)
    if not tip or not branch:
        raise UsageError(
            f"{source} has no {f'branch {wanted}' if wanted else 'default branch'} with a commit. Name one."
        )
    return branch, "sha1" if len(tip[1]) == 40 else "sha256"


@dataclass
class ProjectClone:
    """The clone of one project. `manifest` is as of the last fetch, and `problem` is why the last attempt failed."""

    root: Path
    source: str
    branch: str
    manifest: ProjectManifest | None = None
    problem: str | None = None
    merging: asyncio.Lock = field(default_factory=asyncio.Lock)
    checking: asyncio.Lock = field(default_factory=asyncio.Lock)
    inspecting: asyncio.Lock = field(default_factory=asyncio.Lock)
    _fetching: asyncio.Lock = field(default_factory=asyncio.Lock)
    _fetch_began: float = -math.inf
    # The last fetch, other than a first, took longer than a page waits. So nobody waits to learn that of the next.
    _was_slow: bool = False
    # A fetch from before this is of no use, since the source is known to have changed.
    _changed: float = -math.inf
    # The fetches that `refresh` began. They go on when it stops waiting.
    _refreshes: set[asyncio.Task[None]] = field(default_factory=set)

    @property
    def project(self) -> Project:
        return Project(self.root, is_repository=True)

    @property
    def is_checked_out(self) -> bool:
        """git writes the index once the files are in place."""
        return (self.root / ".git/index").exists()

    @property
    def git(self) -> Git:
        identity = {"user.name": NAME, "user.email": EMAIL, "commit.gpgsign": "false"}
        # With no links among its files, no path that a manifest names can lead out of them.
        return Git.users(self.root).configured(identity | {"core.symlinks": "false"})

    @property
    def is_stale(self) -> bool:
        """Whether the source may have moved unseen, since the latest fetch has failed or is taking long."""
        return self.problem is not None or self.is_slow

    @property
    def is_fetching(self) -> bool:
        return self._fetching.locked()

    @property
    def is_slow(self) -> bool:
        return self.is_fetching and (self._was_slow or self._fetch_seconds >= PATIENCE_SECONDS)

    @property
    def source_problem(self) -> str | None:
        """Why nothing can start from the source now: the last fetch has failed, or this one seems to hang."""
        hangs = self.manifest is None or self._fetch_seconds >= _HANGING_SECONDS
        return self.problem or (self.delay if hangs else None)

    @property
    def delay(self) -> str | None:
        """A sentence about the fetch under way, if that is slow."""
        if not self.is_slow:
            return None
        return f"A fetch from {self.source} has not ended after {format_duration(self._fetch_seconds)}."

    @property
    def _fetch_seconds(self) -> float:
        return time.monotonic() - self._fetch_began

    def expire(self) -> None:
        """Note that the source has changed, so that nobody makes do with an earlier fetch."""
        self._changed = time.monotonic()

    async def fresh(self) -> ProjectManifest:
        """The manifest as the source has it now. Those who ask while a fetch is under way share the next one."""
        await self._fetch_if_before(time.monotonic())
        if self.problem or not self.manifest:
            raise GitError(self.problem)
        return self.manifest

    async def fresh_unless_hanging(self) -> ProjectManifest:
        """As `fresh`, but it raises `GitError` sooner than wait behind a fetch that seems to hang."""
        if self.is_slow and self.source_problem:
            raise GitError(f"{self.source_problem} Try again once the source answers.")
        return await self.fresh()

    async def refresh(self, max_age: float, patience: float | None = None) -> None:
        """Fetch, unless that was done within `max_age` seconds. It raises nothing, and waits for no slow source.

        `patience` is how long it waits for a fetch, if not as long as a page does.
        """
        patience = patience or PATIENCE_SECONDS
        if self.is_slow:
            return
        task = asyncio.create_task(self._fetch_if_before(max(time.monotonic() - max_age, self._changed)))
        self._refreshes.add(task)
        task.add_done_callback(self._refreshes.discard)
        await asyncio.sleep(0)
        # It may wait for an earlier fetch and then for its own. The time of each counts from its start, for everybody.
        while not task.done() and not self.is_slow:
            left = patience - self._fetch_seconds if self.is_fetching else _ABORT_POLL_SECONDS
            if left <= 0:
                return
            await asyncio.wait([task], timeout=left)

    async def _fetch_if_before(self, moment: float) -> None:
        async with self._fetching:
            if self._fetch_began < moment:
                self._fetch_began = time.monotonic()
                is_first = self.manifest is None
                try:
                    self.manifest = await on_source_thread(self._fetch)
                    self.problem = None
                except (GitError, UsageError) as error:
                    self.problem = str(error)
                except asyncio.CancelledError:
                    # Those who wait must not take this fetch for theirs.
                    self._fetch_began = -math.inf
                    raise
                self._was_slow = self._fetch_seconds >= PATIENCE_SECONDS and not (is_first and self.manifest)

    async def known(self) -> ProjectManifest:
        """The manifest as of the last fetch, if there has been one."""
        return self.manifest or await self.fresh()

    async def at_hand(self) -> ProjectManifest:
        """As `known`, but it raises `GitError` sooner than wait for a slow source."""
        if self.manifest is None:
            await self.refresh(0)
        if self.manifest is None:
            raise GitError(self.source_problem or f"{self.source} is being fetched. Try again soon.")
        return self.manifest

    async def last_seen(self) -> ProjectManifest | None:
        """As `known`, but it never asks the source: after a restart it reads the clone. None: there is none yet."""
        on_disk = None
        if self.manifest is None:
            on_disk = await off_loop(self._read_from_disk)
        return self.manifest or on_disk

    def _read_from_disk(self) -> ProjectManifest | None:
        with contextlib.suppress(FileNotFoundError):
            stamp = (self.root / _CHECKED_OUT).read_bytes()
            commit = os.fsdecode(stamp).rpartition("\n")[2]
            if commit and stamp == self._stamp(commit):
                manifest = read_manifest(self.project, commit)
                # A fetch may have changed the files meanwhile.
                if (self.root / _CHECKED_OUT).read_bytes() == stamp:
                    return manifest
        return None

    def _stamp(self, commit: str) -> bytes:
        return os.fsencode(f"{self.source}\n{self.branch}\n{commit}")

    def _fetch(self, abort: threading.Event) -> ProjectManifest:
        git = self.git
        if not (self.root / ".git/HEAD").exists():
            self.root.mkdir(mode=0o700, parents=True, exist_ok=True)
            _, object_format = branch_at(self.root, self.source, self.branch, abort)
            git.run("init", "--quiet", "--template=", f"--object-format={object_format}")
        if self.manifest is None:
            # Only this server writes here, so a lock from before it started is a killed git's.
            for name in ("index", "config", "HEAD", _FETCHED, f"refs/heads/{self.branch}"):
                (self.root / f".git/{name}.lock").unlink(missing_ok=True)
            for key, value in WITHOUT_LFS.items():
                git.run("config", key, value)
        wanted = f"+refs/heads/{self.branch}:{_FETCHED}"
        # The branch's tags come with it, since builds take their version from them.
        fetch = ("fetch", "--quiet", "--no-recurse-submodules", "--", self.source, wanted)
        with_source(git, self.source, *fetch, abort=abort)
        commit = git.text("rev-parse", _FETCHED)
        if self.manifest and self.manifest.commit == commit:
            return self.manifest
        stamp = self.root / _CHECKED_OUT
        if not stamp.exists() or stamp.read_bytes() != self._stamp(commit):
            stamp.unlink(missing_ok=True)
        git.run("checkout", "--quiet", "--force", "-B", self.branch, commit)
        if not stamp.exists():
            stamp.write_bytes(self._stamp(commit))
        if self.manifest is None:
            self._delete_former_branches()
        return read_manifest(self.project, commit)

    def _delete_former_branches(self) -> None:
        """A branch that the project followed before is fetched no more, so no change may be compared with it."""
        for ref in self.git.text("for-each-ref", "--format=%(refname)", "refs/heads").split():
            if ref != f"refs/heads/{self.branch}" and not ref.startswith("refs/heads/tackroom/"):
                self.git.run("update-ref", "-d", ref)

    async def push(self, log: UndoLog, commit: str, *, onto: str, with_record: bool) -> None:
        """Push a merge to the source. The branch is never forced: raises `BranchMoved` if it has left `onto`."""
        # A plain push also succeeds where the branch was reset, and so brings back the commits that were taken off it.
        # The lease forces nothing, since `commit` descends from `onto`.
        options = ["--atomic", f"--force-with-lease=refs/heads/{self.branch}:{onto}"]
        if directory_of(self.source):
            options.append(_INTO_A_CHECKOUT)
        refs = [f"{commit}:refs/heads/{self.branch}"]
        if with_record:
            refs.append(record_refspec(log.session, RECORDS + log.session))

        def send() -> None:
            with guarding_files(log, self.source, self.branch, self.root, commit):
                with_source(self.git, self.source, "push", *options, "--", self.source, *refs)

        try:
            await off_loop(send)
        except GitError:
            with contextlib.suppress(GitError):
                if (await self.fresh()).commit != onto:
                    raise BranchMoved from None
            raise
        self.expire()


class ProjectClones:
    """This process's clones, each in a directory under `root` that has its project's name."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._clones: dict[str, ProjectClone] = {}

    def of(self, project: ProjectRow) -> ProjectClone:
        new = ProjectClone(self._root / project.name, project.source, project.branch)
        clone = self._clones.setdefault(project.name, new)
        if (clone.source, clone.branch) != (project.source, project.branch):
            clone.source = project.source
            clone.branch = project.branch
            clone.manifest = None
            clone.expire()
        return clone
