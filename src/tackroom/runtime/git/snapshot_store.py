"""Where a project's snapshots are kept, out of every sandbox's reach.

A project has two bare repositories, shared by its sessions so that each object is stored once. `history.git` holds
copies of the user's commits, so a session outlives whatever happens to the user's repository; sandboxes are shown
only views of it. `snapshots.git` holds what agents made, and borrows from the first.
"""

import contextlib
import fcntl
import hashlib
import os
import re
import tempfile
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import TypeVar

from tackroom.core.errors import GitError, Hint, UsageError
from tackroom.core.frozen import frozen
from tackroom.core.workspace import Base, FileChange, Snapshot
from tackroom.runtime import safe_files
from tackroom.runtime.blocking import off_loop
from tackroom.runtime.git.command import Blob, Git, join, shown, split
from tackroom.runtime.workspace.denials import Patterns

T = TypeVar("T")

# Outranks every .gitattributes, so that bytes go in and come out unchanged.
_RAW = "* -text -eol -crlf -filter -ident -working-tree-encoding\n"
MAX_READ_BYTES = 16 << 20
DURABLE = {"core.fsync": "objects,reference,pack-metadata", "core.fsyncMethod": "batch"}


def skeleton(folder: Path, algorithm: str, config: str = "", *, head: str = "ref: refs/heads/main") -> None:
    """An empty repository, with no template and no hook."""
    for name in ("objects/info", "objects/pack", "refs/heads", "info"):
        (folder / name).mkdir(parents=True)
    extension = "" if algorithm == "sha1" else f"[extensions]\nobjectFormat = {algorithm}\n"
    version = f"[core]\nrepositoryFormatVersion = {int(bool(extension))}\n"
    (folder / "config").write_text(version + extension + config)
    (folder / "HEAD").write_bytes(os.fsencode(head) + b"\n")


def checked(session: str) -> str:
    """A session's id becomes part of paths and of refs."""
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_-]{0,99}", session):
        raise UsageError(f"'{session}' is not a session id.", Hint("List them with", "sessions"))
    return session


def leave_out(git: Git, hidden: Patterns) -> list[bytes]:
    """Take the paths that match out of an index, and give them."""
    paths = [path for path in split(git.run("ls-files", "-z")) if hidden.match(path)]
    if paths:
        git.run("update-index", "--force-remove", "-z", "--stdin", data=join(paths))
    return paths


@contextlib.contextmanager
def objects_held(home: Path, *, alone: bool = False) -> Iterator[None]:
    """Between being written and being named by a ref, an object looks unused. So pruning holds them `alone`."""
    (home / "journal").mkdir(mode=0o700, exist_ok=True)
    with (home / "journal/snapshots.lock").open("a") as file:
        fcntl.flock(file, fcntl.LOCK_EX if alone else fcntl.LOCK_SH)
        yield


async def holding_objects(home: Path, work: Callable[[], T]) -> T:
    """Do work that writes objects, off the event loop and safe from pruning."""

    def held() -> T:
        with objects_held(home):
            return work()

    return await off_loop(held)


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@frozen
class SnapshotStore:
    folder: Path
    algorithm: str

    @classmethod
    def of(cls, home: Path, root: Path, algorithm: str, family: str = "") -> "SnapshotStore":
        key = hashlib.sha256(os.fsencode(root) + f"{algorithm}{family}".encode()).hexdigest()[:16]
        return cls(home.resolve() / "journal/snapshots" / key, algorithm)

    @classmethod
    def of_base(cls, home: Path, base: Base) -> "SnapshotStore":
        algorithm = "sha1" if len(base.snapshot.commit) == 40 else "sha256"
        return cls.of(home, Path(base.stored_under), algorithm, base.family)

    @classmethod
    def holding(cls, home: Path, base: Base) -> "SnapshotStore":
        store = cls.of_base(home, base)
        if not store.folder.is_dir():
            raise GitError(f"The session's snapshots are gone from {store.folder}. Restore that folder from a backup.")
        return store

    @property
    def id_length(self) -> int:
        return 40 if self.algorithm == "sha1" else 64

    @property
    def history(self) -> Path:
        return self.folder / "history.git"

    @property
    def snapshots(self) -> Path:
        return self.folder / "snapshots.git"

    @property
    def git(self) -> Git:
        return Git.private(self.snapshots).configured(DURABLE)

    def create(self) -> None:
        """It appears whole or not at all, also when several sessions begin at once."""
        if self.folder.is_dir():
            return
        self.folder.parent.mkdir(parents=True, exist_ok=True)
        draft = SnapshotStore(Path(tempfile.mkdtemp(dir=self.folder.parent, prefix=".draft-")), self.algorithm)
        for repository in (draft.history, draft.snapshots):
            skeleton(repository, self.algorithm, "[core]\nbare = true\n[gc]\nauto = 0\n")
        (draft.snapshots / "info/attributes").write_text(_RAW)
        (draft.snapshots / "objects/info/alternates").write_text("../../history.git/objects\n")
        for path in draft.folder.rglob("*"):
            sync(path)
        (draft.snapshots / "shallow").symlink_to("../history.git/shallow")
        try:
            draft.folder.rename(self.folder)
        except OSError:
            safe_files.remove(draft.folder)
            if not self.folder.is_dir():
                raise
        sync(self.folder.parent)

    def stand_in(self) -> Path:
        """A checkout with no files, which sees all of the store's objects."""
        with self.locked():
            if not (folder := self.folder / "stand-in").is_dir():
                safe_files.remove(draft := self.folder / "stand-in-draft")
                skeleton(draft / ".git", self.algorithm)
                (draft / ".git/objects/info/alternates").write_text("../../../snapshots.git/objects\n")
                draft.rename(folder)
        return folder

    def take_history(self, user: Git, commit: str, *, shallow: bool) -> str:
        """Copy a commit and its ancestors, and nothing of the user's other branches or stashes. Gives its tree."""
        ref = f"refs/bases/{commit}"
        with self.locked():
            if top := Git.private(self.history).maybe("rev-parse", "--quiet", "--verify", f"{ref}^{{tree}}"):
                return top
            for left_by_a_crash in ("shallow.lock", f"{ref}.lock"):
                (self.history / left_by_a_crash).unlink(missing_ok=True)
            plain = {"protocol.file.allow": "always", "protocol.version": "2", "fetch.fsckObjects": "false"}
            fetch = user.using(GIT_DIR=self.history).configured({**DURABLE, **plain, "fetch.unpackLimit": "1"})
            depth = "--depth=1" if shallow else "--update-shallow"
            fetch.run("fetch", "-q", "--no-tags", "--no-recurse-submodules", depth, str(user.folder), f"{commit}:{ref}")
            return self.snapshot(commit).tree

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        with (self.folder / "lock").open("w") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            yield

    @contextlib.contextmanager
    def scratch(self) -> Iterator[Path]:
        work = self.folder.parents[2] / "work/scratch"
        work.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=work) as folder:
            yield Path(folder)

    def ref(self, session: str, name: str) -> str:
        return f"refs/sessions/{checked(session)}/{name}"

    def snapshot(self, revision: str) -> Snapshot:
        return Snapshot(*self.git.text("rev-parse", revision, f"{revision}^{{tree}}").split())

    def paths(self, snapshot: Snapshot) -> list[bytes]:
        return split(self.git.run("ls-tree", "-r", "-z", "--name-only", snapshot.tree))

    def blobs(self, revision: str, only: Collection[bytes] | None = None) -> dict[bytes, Blob]:
        wanted = None if only is None else set(only)
        blobs = {}
        for record in split(self.git.run("ls-tree", "-r", "-z", revision)):
            facts, path = record.split(b"\t", 1)
            if wanted is None or path in wanted:
                mode, _, id = facts.split()
                blobs[path] = Blob(mode, id)
        return blobs

    def contents(self, snapshot: Snapshot, paths: Collection[str]) -> dict[str, bytes]:
        """Of those of the paths that are regular files of at most `MAX_READ_BYTES`."""
        if not paths:
            return {}
        blobs = self.blobs(snapshot.tree, list(map(os.fsencode, paths)))
        sizes = self.git.sizes(blob.id for blob in blobs.values() if blob.mode in safe_files.REGULAR)
        contents = self.git.blobs(id for id, size in sizes.items() if size <= MAX_READ_BYTES)
        return {os.fsdecode(path): contents[blob.id] for path, blob in blobs.items() if blob.id in contents}

    def additions(self, old: str, new: str) -> tuple[int, int]:
        """How many files are new, and their size in bytes."""
        records = split(self.git.run("diff-tree", "-r", "-z", "--raw", "--diff-filter=A", old, new))
        ids = [facts.split()[3] for facts in records[::2]]
        sizes = self.git.sizes(ids)
        return len(ids), sum(sizes[id] for id in ids)

    def differing(self, old: str, new: str, kinds: str = "ADMT") -> list[bytes]:
        if old == new:
            return []
        return split(self.git.run("diff-tree", "-r", "-z", "--name-only", f"--diff-filter={kinds}", old, new))

    def patch(self, old: str, new: str, *, binary: bool, paths: Collection[str] = ()) -> bytes:
        """With `paths`, of those alone."""
        options = ["--binary", "--full-index"] if binary else ["--abbrev=8"]
        git = self.git.configured({"core.quotePath": "false"}).using(GIT_LITERAL_PATHSPECS="1")
        return git.run("diff-tree", "-r", "-p", *options, old, new, "--", *paths)

    def changes(self, old: Snapshot, new: Snapshot) -> tuple[FileChange, ...]:
        records = split(self.git.run("diff-tree", "-r", "-z", "--raw", "--numstat", old.tree, new.tree))
        # Two records for each file, a status and a path; then one for each with its counts.
        count = len(records) // 3
        changes = []
        for status, counts in zip(records[: 2 * count : 2], records[2 * count :], strict=True):
            *numbers, path = counts.split(b"\t", 2)
            added, removed = (None if number == b"-" else int(number) for number in numbers)
            if status.endswith(b"A"):
                changes.append(FileChange(shown(path), "added", added, removed))
            else:
                changes.append(
                    FileChange(shown(path), "deleted" if status[-1:] == b"D" else "modified", added, removed)
                )
        return tuple(changes)

    def export(self, revision: str, folder: Path, hidden: Patterns | None = None) -> None:
        """Write the files of a commit or a tree into an empty folder, as they are stored."""
        folder.mkdir(parents=True, exist_ok=True)
        with self.scratch() as scratch:
            git = self.git.on(folder, scratch / "index")
            git.run("read-tree", revision)
            if hidden:
                leave_out(git, hidden)
            git.configured({"checkout.workers": "0"}).run("checkout-index", "--all")
