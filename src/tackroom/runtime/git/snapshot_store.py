"""The snapshot store: the git repositories that hold a project's snapshots, out of every sandbox's reach.

A project has two bare repositories, shared by its sessions so that each object is stored once. `history.git` holds
copies of the user's commits, so a session outlives whatever happens to the user's repository; sandboxes are shown only
views of it. `snapshots.git` holds what agents made, and borrows from the first.
"""

import contextlib
import functools
import hashlib
import os
import re
import tempfile
from collections.abc import Callable, Collection, Iterator, Mapping
from pathlib import Path
from typing import TypeVar

from tackroom.core.errors import GitError, Hint, UsageError
from tackroom.core.frozen import frozen
from tackroom.core.util.durability import sync_path
from tackroom.core.workspace import Base, FileChange, Snapshot
from tackroom.runtime import safe_files
from tackroom.runtime.blocking import off_loop
from tackroom.runtime.flock import flock
from tackroom.runtime.git import diffs
from tackroom.runtime.git.command import Blob, Git, join, split
from tackroom.runtime.git.fast_import import FastImport
from tackroom.runtime.git.project import shallow_commits
from tackroom.runtime.workspace.denials import Patterns

T = TypeVar("T")

# Outranks every .gitattributes, so that bytes go in and come out unchanged.
_RAW = "* -text -eol -crlf -filter -ident -working-tree-encoding\n"
MAX_READ_BYTES = 16 << 20
# Up to so many paths are looked up by name. For more, listing the whole tree is quicker.
_MAX_NAMED_PATHS = 200
DURABLE = {"core.fsync": "objects,reference,pack-metadata", "core.fsyncMethod": "batch"}


def init_repository(directory: Path, algorithm: str, config: str = "", *, head: str = "ref: refs/heads/main") -> None:
    """Create an empty repository, with no template and no hook."""
    for name in ("objects/info", "objects/pack", "refs/heads", "info"):
        (directory / name).mkdir(parents=True)
    extension = "" if algorithm == "sha1" else f"[extensions]\nobjectFormat = {algorithm}\n"
    version = f"[core]\nrepositoryFormatVersion = {1 if extension else 0}\n"
    (directory / "config").write_text(version + extension + config)
    (directory / "HEAD").write_bytes(os.fsencode(head) + b"\n")


def require_session_id(session: str) -> str:
    """Return a session's id, once it is known to be safe as part of a path or a ref."""
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_-]{0,99}", session):
        raise UsageError(f"'{session}' is not a session id.", Hint("List them with", "sessions"))
    return session


def remove_from_index(git: Git, hidden: Patterns) -> list[bytes]:
    """Take the paths that match out of an index, and return them."""
    paths = hidden.select(split(git.run("ls-files", "-z")))
    if paths:
        git.run("update-index", "--force-remove", "-z", "--stdin", data=join(paths))
    return paths


def index_info(blobs: Mapping[bytes, Blob | None], id_length: int) -> bytes:
    """The input with which `update-index -z --index-info` adds these entries, and removes those that are None."""
    gone = [b"0 %s\t%s" % (b"0" * id_length, path) for path, blob in blobs.items() if not blob]
    return join((*gone, *(b"%s %s\t%s" % (blob.mode, blob.id, path) for path, blob in blobs.items() if blob)))


def staged_blobs(git: Git) -> dict[bytes, Blob]:
    """All that an index holds, by path."""
    records = (record.split(b"\t", 1) for record in split(git.run("ls-files", "-z", "--stage")))
    return {path: Blob(*facts.split()[:2]) for facts, path in records}


def with_blobs(git: Git, revision: str | None, blobs: Mapping[bytes, Blob | None]) -> str:
    """The tree of a revision, or an empty one, with these files replaced, or removed where the blob is None."""
    tree = git.text("rev-parse", "--verify", f"{revision}^{{tree}}") if revision else None
    # Told to remove a path, fast-import would also take a directory of that name.
    present = blobs_of(git, tree, [path for path, blob in blobs.items() if not blob]) if tree else {}
    blobs = {path: blob for path, blob in blobs.items() if blob or path in present}
    if tree and not blobs:
        return tree
    with FastImport(git) as importer:
        return importer.tree(tree, blobs)


def blobs_of(git: Git, revision: str, only: Collection[bytes] | None = None) -> dict[bytes, Blob]:
    """The files of a commit or a tree, by path."""
    wanted = None if only is None else set(only)
    named: list[str] = []
    if wanted is not None and len(wanted) <= _MAX_NAMED_PATHS:
        named = [os.fsdecode(path) for path in wanted if safe_files.is_plain(path) and b"\0" not in path]
        if not named:
            return {}
    blobs = {}
    literal = git.using(GIT_LITERAL_PATHSPECS="1")
    for record in split(literal.run("ls-tree", "-r", "-z", "--full-tree", revision, "--", *named)):
        facts, path = record.split(b"\t", 1)
        if wanted is None or path in wanted:
            mode, _, id = facts.split()
            blobs[path] = Blob(mode, id)
    return blobs


@functools.lru_cache(maxsize=4)
def _listing(store: "SnapshotStore", tree: str) -> bytes:
    return store.git.run("ls-tree", "-r", "-z", tree)


@contextlib.contextmanager
def objects_lock(home: Path, *, exclusive: bool = False) -> Iterator[None]:
    """Hold the lock that keeps pruning apart from writing objects.

    Between being written and being named by a ref, an object looks unused. So writers share the lock, and pruning takes
    it `exclusive`.
    """
    (home / "journal").mkdir(mode=0o700, exist_ok=True)
    with (home / "journal/snapshots.lock").open("a") as file:
        flock(file, shared=not exclusive)
        yield


async def with_objects_lock(home: Path, work: Callable[[], T]) -> T:
    """Do work that writes objects, off the event loop and safe from pruning."""

    def locked_work() -> T:
        with objects_lock(home):
            return work()

    return await off_loop(locked_work)


@frozen
class SnapshotStore:
    """One project's two bare repositories."""

    directory: Path
    # Git's object format: `sha1` or `sha256`.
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
    def existing(cls, home: Path, base: Base) -> "SnapshotStore":
        """The store of a session's base. Raises `GitError` if it is gone."""
        store = cls.of_base(home, base)
        if not store.directory.is_dir():
            raise GitError(
                f"The session's snapshots are gone from {store.directory}. Restore that directory from a backup."
            )
        return store

    @property
    def id_length(self) -> int:
        return 40 if self.algorithm == "sha1" else 64

    @property
    def history(self) -> Path:
        return self.directory / "history.git"

    @property
    def snapshots(self) -> Path:
        return self.directory / "snapshots.git"

    @property
    def shallow(self) -> list[str]:
        """The commits at which the stored history is cut off."""
        file = self.history / "shallow"
        return sorted(file.read_text().split()) if file.exists() else []

    @property
    def git(self) -> Git:
        return Git.private(self.snapshots).configured(DURABLE)

    def create(self) -> None:
        """Create the store if it is not there.

        It appears whole or not at all, also when several sessions begin at once.
        """
        if self.directory.is_dir():
            return
        self.directory.parent.mkdir(parents=True, exist_ok=True)
        draft = SnapshotStore(Path(tempfile.mkdtemp(dir=self.directory.parent, prefix=".draft-")), self.algorithm)
        for repository in (draft.history, draft.snapshots):
            init_repository(repository, self.algorithm, "[core]\nbare = true\n[gc]\nauto = 0\n")
        (draft.snapshots / "info/attributes").write_text(_RAW)
        (draft.snapshots / "objects/info/alternates").write_text("../../history.git/objects\n")
        for path in draft.directory.rglob("*"):
            sync_path(path)
        (draft.snapshots / "shallow").symlink_to("../history.git/shallow")
        try:
            draft.directory.rename(self.directory)
        except OSError:
            safe_files.remove(draft.directory)
            if not self.directory.is_dir():
                raise
        sync_path(self.directory.parent)

    def placeholder_checkout(self) -> Path:
        """A checkout with no files, which sees all of the store's objects."""
        directory = self.directory / "stand-in"
        with self.locked():
            if not directory.is_dir():
                draft = self.directory / "stand-in-draft"
                safe_files.remove(draft)
                init_repository(draft / ".git", self.algorithm)
                (draft / ".git/objects/info/alternates").write_text("../../../snapshots.git/objects\n")
                draft.rename(directory)
        return directory

    def import_history(self, user: Git, commit: str, *, shallow: bool) -> str:
        """Copy a commit and its ancestors, and nothing of the user's other branches or stashes. Returns its tree."""
        ref = f"refs/bases/{commit}"
        with self.locked():
            # The user may have fetched more of the history since it was first copied.
            is_deeper = not shallow and bool(self.shallow) and not shallow_commits(user).issuperset(self.shallow)
            top = Git.private(self.history).maybe("rev-parse", "--quiet", "--verify", f"{ref}^{{tree}}")
            if top and not is_deeper:
                return top
            for left_by_a_crash in ("shallow.lock", f"{ref}.lock"):
                (self.history / left_by_a_crash).unlink(missing_ok=True)
            plain = {"protocol.file.allow": "always", "protocol.version": "2", "fetch.fsckObjects": "false"}
            fetch = user.using(GIT_DIR=self.history).configured({**DURABLE, **plain, "fetch.unpackLimit": "1"})
            depth = "--depth=1" if shallow else "--update-shallow"
            if is_deeper:
                depth = "--unshallow"
            fetch.run(
                "fetch", "-q", "--no-tags", "--no-recurse-submodules", depth, str(user.directory), f"{commit}:{ref}"
            )
            return self.snapshot(commit).tree

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        with (self.directory / "lock").open("w") as file:
            flock(file)
            yield

    @contextlib.contextmanager
    def scratch(self) -> Iterator[Path]:
        work = self.directory.parents[2] / "work/scratch"
        work.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=work) as directory:
            yield Path(directory)

    def ref(self, session: str, name: str) -> str:
        return f"refs/sessions/{require_session_id(session)}/{name}"

    def snapshot(self, revision: str) -> Snapshot:
        return Snapshot(*self.git.text("rev-parse", revision, f"{revision}^{{tree}}").split())

    def listing(self, tree: str) -> bytes:
        """What `ls-tree -r -z` prints for a tree's id. The latest few are remembered, since a start needs one often."""
        return _listing(self, tree)

    def paths(self, snapshot: Snapshot) -> list[bytes]:
        return self.paths_in(snapshot.tree)

    def count_files(self, tree: str) -> int:
        return self.listing(tree).count(b"\0")

    def paths_in(self, tree: str) -> list[bytes]:
        return re.findall(rb"\t([^\0]*)\0", self.listing(tree))

    def blobs(self, revision: str, only: Collection[bytes] | None = None) -> dict[bytes, Blob]:
        return blobs_of(self.git, revision, only)

    def contents(self, snapshot: Snapshot, paths: Collection[str]) -> dict[str, bytes]:
        """The content of those of the paths that are regular files of at most `MAX_READ_BYTES`."""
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
        """The paths that differ between two revisions. `kinds` is a value of `--diff-filter`."""
        return diffs.differing(self.git, old, new, kinds)

    def changed_blobs(self, old: str, new: str) -> dict[bytes, Blob | None]:
        return diffs.changed_blobs(self.git, old, new)

    def patch(self, old: str, new: str, *, binary: bool, paths: Collection[str] = ()) -> bytes:
        """The diff between two revisions, of all files or of `paths` alone."""
        return diffs.patch(self.git, old, new, binary=binary, paths=paths)

    def changes(self, old: Snapshot, new: Snapshot, *, renames: bool = False) -> tuple[FileChange, ...]:
        return diffs.file_changes(self.git, old.tree, new.tree, renames=renames)

    def with_blobs(self, revision: str | None, blobs: Mapping[bytes, Blob | None]) -> str:
        return with_blobs(self.git, revision, blobs)

    def edit_index(self, git: Git, blobs: Mapping[bytes, Blob | None]) -> None:
        """Put these entries in the index that `git` uses, or take out those that are None."""
        if blobs:
            git.run("update-index", "-z", "--index-info", data=index_info(blobs, self.id_length))

    def write_files(self, blobs: Mapping[bytes, Blob], directory: Path) -> None:
        """Write these files into a directory that lacks them, as they are stored."""
        directory.mkdir(parents=True, exist_ok=True)
        if blobs:
            with self.scratch() as scratch:
                git = self.git.on(directory, scratch / "index")
                self.edit_index(git, blobs)
                git.configured({"checkout.workers": "0"}).run("checkout-index", "--all")

    def export(self, revision: str, directory: Path, hidden: Patterns | None = None) -> None:
        """Write the files of a commit or a tree into an empty directory, as they are stored."""
        directory.mkdir(parents=True, exist_ok=True)
        with self.scratch() as scratch:
            git = self.git.on(directory, scratch / "index")
            git.run("read-tree", revision)
            if hidden:
                remove_from_index(git, hidden)
            git.configured({"checkout.workers": "0"}).run("checkout-index", "--all")
