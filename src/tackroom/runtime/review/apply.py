"""Patching the user's working tree.

git patches copies of the files, in an index of our own. Only when all of the results are on disk are they renamed into
place, so no file of the user's is ever half written.
"""

import os
import shutil
import stat
from collections.abc import Iterable
from pathlib import Path

from tackroom.core.errors import GitError, Hint
from tackroom.core.frozen import frozen
from tackroom.core.util.durability import sync_path
from tackroom.runtime import safe_files
from tackroom.runtime.git.command import Git, format_paths, join, output_text, split
from tackroom.runtime.review import obstacles
from tackroom.runtime.review.backups import Backups, new_backup_directory
from tackroom.runtime.review.undo_log import Settled, UndoLog, locked

_APPLY = ("apply", "--cached", "--whitespace=nowarn", "--no-ignore-whitespace")
_SETTINGS = {"core.fileMode": "true", "core.symlinks": "true", "core.safecrlf": "false", "core.splitIndex": "false"}
Stamps = dict[bytes, tuple[int, int, int] | None]


@frozen
class WorkTreePatch:
    """A patch, and the paths that it touches."""

    # Converts the working tree's files to the form that `content` was made from, and back.
    git: Git
    content: bytes
    paths: list[bytes]


@frozen
class Apply:
    """The undo log's entry for an apply. It has no point of no return: until it is marked as done, it is undone."""

    root: str
    backup_directory: str

    @property
    def backups(self) -> Backups:
        return Backups(Path(self.root), Path(self.backup_directory))

    def settle(self, *, after_a_kill: bool) -> Settled:
        return Settled(False, tuple(self.backups.restore(after_a_kill=after_a_kill)))

    def clean_up(self) -> None:
        self.backups.discard()


def apply(log: UndoLog, root: Path, patches: Iterable[WorkTreePatch]) -> None:
    """Apply the first of these patches that fits. They are all the same change."""
    operation = Apply(str(root), new_backup_directory(root))
    backups = operation.backups
    with locked(log.home, root), log.all_or_nothing(operation):
        backups.create()
        git, paths, stamps = _patch_copies(root, patches, backups.directory, log.session)
        written = split(git.run("ls-files", "-z"))
        removed = set(paths).difference(written)
        added = [path for path in written if not safe_files.is_file(root, path)]
        if in_the_way := obstacles.untracked_in_the_way(root, added, removed):
            raise GitError(
                f"The change would overwrite or remove files that it does not show: {format_paths(in_the_way)}. "
                "Move them, then apply again."
            )
        git.run("checkout-index", "--all", f"--prefix={backups.staged}/")
        for path in obstacles.regular_files(backups.staged, written):
            _finish_file(root, backups.staged, path)
        backups.take(set(paths))
        if saved := [path for path, stamp in _stamps(root, paths).items() if stamp != stamps[path]]:
            backups.discard()
            raise GitError(f"{format_paths(saved)} changed while the patch was being made. Apply again.")
        _swap(root, backups.staged, written, removed)


def _patch_copies(
    root: Path, patches: Iterable[WorkTreePatch], scratch: Path, session: str
) -> tuple[Git, list[bytes], Stamps]:
    """Apply a patch to copies of its files.

    Returns git on an index that holds the patched files and nothing else, their paths, and the originals' stamps.
    """
    problem = ""
    is_already_in = False
    (scratch / "objects").mkdir()
    for number, patch in enumerate(patches):
        git = patch.git.on(root, scratch / f"index-{number}").using(GIT_OBJECT_DIRECTORY=scratch / "objects")
        git = git.configured(_SETTINGS)
        stamps = _stamps(root, patch.paths)
        present = [path for path, stamp in stamps.items() if stamp]
        git.run("update-index", "--add", "-z", "--stdin", data=join(present))
        if lost := obstacles.lost_in_filtering(git, _blobs(git)):
            problem = f"{format_paths(lost)} hold more than their git filter stores."
            continue
        done = git.attempt(*_APPLY, data=patch.content)
        if done.returncode == 0:
            return git, patch.paths, stamps
        problem = output_text(done.stderr)
        is_already_in |= git.attempt(*_APPLY, "--check", "--reverse", data=patch.content).returncode == 0
    if is_already_in:
        raise GitError(f"The change is already in {root}.")
    raise GitError(
        f"The change could not be put into the files as they are now:\n{problem}\nUndo or move your edits there.",
        Hint("Where commits have moved the files, try", f"changes merge {session}"),
        Hint("Or take what you need from", f"changes checkout {session}"),
    )


def _stamps(root: Path, paths: list[bytes]) -> Stamps:
    """Each file's inode, size and time, which tell that it has been saved. None where there is no file."""
    stamps: Stamps = dict.fromkeys(paths)
    for path in paths:
        if safe_files.is_file(root, path):
            status = (root / os.fsdecode(path)).lstat()
            stamps[path] = (status.st_ino, status.st_size, status.st_mtime_ns)
    return stamps


def _blobs(git: Git) -> dict[bytes, str]:
    records = (record.split(b"\t", 1) for record in split(git.run("ls-files", "-z", "--stage")))
    return {path: facts.split()[1].decode() for facts, path in records}


def _finish_file(root: Path, staged: Path, path: bytes) -> None:
    """Give a staged file the original's permissions, and sync it.

    git makes each file anew, which would open a private one to all, and leaves it to be written back some time.
    """
    new = staged / os.fsdecode(path)
    old_mode = safe_files.mode_of(root, path) or 0
    if stat.S_ISREG(old_mode):
        kept = stat.S_IMODE(old_mode) & 0o666
        # Of a program, whoever may read it may run it.
        runnable = (kept & 0o444) >> 2 if new.stat().st_mode & stat.S_IXUSR else 0
        new.chmod(kept | runnable)
    sync_path(new)


def _swap(root: Path, staged: Path, written: list[bytes], removed: set[bytes]) -> None:
    """Move the staged files into the working tree, and delete the removed ones."""
    for path in removed:
        if safe_files.is_file(root, path):
            (root / os.fsdecode(path)).unlink()
    for path in written:
        target = root / os.fsdecode(path)
        if safe_files.is_directory(root, path):
            # Unlike a recursive delete, this fails if a file has appeared there meanwhile.
            for directory, _, _ in os.walk(target, topdown=False):
                os.rmdir(directory)
        target.parent.mkdir(parents=True, exist_ok=True)
        # Across file systems the move is a copy, which must not write into the file that the backup shares.
        target.unlink(missing_ok=True)
        shutil.move(staged / os.fsdecode(path), target)
    safe_files.remove_if_empty(root, {parent for path in removed for parent in safe_files.parents(path)})
