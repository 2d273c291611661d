"""Symlink-safe file operations, for directories that a sandbox can write.

A job may swap any part of a path for a link at any moment. So a path is walked one descriptor at a time, and no link is
ever followed: nothing outside the directory can be read into a snapshot, or changed, by way of it.
"""

import contextlib
import errno
import io
import os
import shutil
import stat
import subprocess
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import IO, TypeVar

from tackroom.core.frozen import frozen
from tackroom.runtime.host import require_posix

T = TypeVar("T")

# Git's file modes.
FILE = b"100644"
EXECUTABLE = b"100755"
LINK = b"120000"
REGULAR = (FILE, EXECUTABLE)

_ABSENT = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.ENXIO, errno.EINVAL, errno.ENAMETOOLONG)
_READ_BY_GIT = (".gitignore", ".gitattributes", "HEAD", "commondir")
_DESCRIPTORS = Path("/proc/self/fd")


@frozen
class TreeEntry:
    """A file's bytes or a link's target, with git's mode for it."""

    mode: bytes
    size: int
    content: IO[bytes]


def path_of_descriptor(directory: int) -> Path:
    """A `root` for the functions here that stands for an open directory, on Linux."""
    return _DESCRIPTORS / str(directory)


@contextlib.contextmanager
def _open_parent(root: Path, path: bytes) -> Iterator[tuple[int, bytes]]:
    """Yield a descriptor of the directory that holds `path`, and the last part of `path`."""
    *directories, name = path.split(b"/")
    require_posix()
    flags = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
    descriptor = os.open(f"{root}/." if root.parent == _DESCRIPTORS else root, flags)
    try:
        for directory in directories:
            outer = descriptor
            descriptor = os.open(directory, flags, dir_fd=descriptor)
            os.close(outer)
        yield descriptor, name
    finally:
        os.close(descriptor)


@contextlib.contextmanager
def open_directory(root: Path, path: bytes) -> Iterator[int | None]:
    """Yield a descriptor of a directory, or None if there is none at the path. The root is the empty path."""
    with contextlib.ExitStack() as stack:
        try:
            descriptor, _ = stack.enter_context(_open_parent(root, os.path.join(path, b".")))
        except OSError as error:
            if error.errno not in _ABSENT:
                raise
            yield None
        else:
            yield descriptor


def parents(path: bytes) -> Iterator[bytes]:
    """Yield the directories above a relative path, innermost first."""
    while path := path.rpartition(b"/")[0]:
        yield path


def directories_of(paths: Iterable[bytes]) -> set[bytes]:
    """The directories above any of these paths. The root is the empty path."""
    directories = {path.rpartition(b"/")[0] for path in paths}
    return {b"", *directories, *(parent for directory in directories for parent in parents(directory))}


def is_plain(path: bytes) -> bool:
    """Whether a path from a sandbox is spelled as git spells them, so that it cannot lead out of the root."""
    return all(part not in (b"", b".", b"..") for part in path.split(b"/"))


def open_entry(root: Path, path: bytes) -> TreeEntry | None:
    """Open a file or a link. The caller closes its content.

    Returns None for what git cannot hold: a missing path, a directory, a FIFO or a socket.
    """
    try:
        with _open_parent(root, path) as (directory, name):
            kind = os.lstat(name, dir_fd=directory).st_mode
            if stat.S_ISLNK(kind):
                target = os.readlink(name, dir_fd=directory)
                return TreeEntry(LINK, len(target), io.BytesIO(target))
            if not stat.S_ISREG(kind):
                return None
            descriptor = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=directory)
    except OSError as error:
        if error.errno in _ABSENT:
            return None
        raise
    status = os.fstat(descriptor)
    if not stat.S_ISREG(status.st_mode):
        os.close(descriptor)
        return None
    return TreeEntry(EXECUTABLE if status.st_mode & stat.S_IXUSR else FILE, status.st_size, open(descriptor, "rb"))


def mode_of(root: Path, path: bytes) -> int | None:
    """The path's `st_mode`, or None if it is not there or lies behind a link."""
    try:
        with _open_parent(root, path) as (directory, name):
            return os.lstat(name, dir_fd=directory).st_mode
    except OSError as error:
        if error.errno in _ABSENT:
            return None
        raise


def is_file(root: Path, path: bytes) -> bool:
    """Whether it is what git can hold: a regular file or a link."""
    mode = mode_of(root, path) or 0
    return stat.S_ISREG(mode) or stat.S_ISLNK(mode)


def is_directory(root: Path, path: bytes) -> bool:
    return stat.S_ISDIR(mode_of(root, path) or 0)


def files_under(root: Path, directory: bytes) -> Iterator[bytes]:
    """Yield everything but directories, at any depth. What cannot be read is skipped."""
    with contextlib.suppress(OSError, RecursionError), _open_parent(root, directory) as (parent, name):
        for inner, _, names, _ in os.fwalk(name, dir_fd=parent):
            yield from (os.path.join(os.path.dirname(directory), inner, each) for each in names)


def remove_if_empty(root: Path, directories: Iterable[bytes]) -> None:
    """Remove those of the directories that are empty. The innermost go first, which may empty those above."""
    for directory in sorted(directories, reverse=True):
        with contextlib.suppress(OSError), _open_parent(root, directory) as (parent, name):
            os.rmdir(name, dir_fd=parent)


def read_small(root: Path, path: bytes) -> bytes | None:
    """The start of a regular file, or None."""
    with contextlib.suppress(OSError):
        if entry := open_entry(root, path):
            with entry.content:
                return None if entry.mode == LINK else entry.content.read(8192)
    return None


def delete(root: Path, path: bytes) -> None:
    """Delete a file, and the directories that this leaves empty."""
    with (
        contextlib.suppress(FileNotFoundError, NotADirectoryError, IsADirectoryError),
        _open_parent(root, path) as (directory, name),
    ):
        os.unlink(name, dir_fd=directory)
    with contextlib.suppress(OSError):
        while path := os.path.dirname(path):
            with _open_parent(root, path) as (directory, name):
                os.rmdir(name, dir_fd=directory)


def is_vacant(root: Path, path: bytes) -> bool:
    """Whether the path's directory is there, and nothing of its name."""
    with contextlib.suppress(OSError), _open_parent(root, path) as (directory, name):
        try:
            os.lstat(name, dir_fd=directory)
        except FileNotFoundError:
            return True
    return False


def put(root: Path, path: bytes, entry: TreeEntry) -> None:
    """Make a file or a link, in place of whatever is there. It is a new one, so no other name shares its bytes."""
    for above in reversed(list(parents(path))):
        with _open_parent(root, above) as (directory, name):
            with contextlib.suppress(FileNotFoundError):
                if not stat.S_ISDIR(os.lstat(name, dir_fd=directory).st_mode):
                    os.unlink(name, dir_fd=directory)
            with contextlib.suppress(FileExistsError):
                os.mkdir(name, dir_fd=directory)
    with _open_parent(root, path) as (directory, name):
        with contextlib.suppress(FileNotFoundError):
            if stat.S_ISDIR(os.lstat(name, dir_fd=directory).st_mode):
                shutil.rmtree(os.fsdecode(name), dir_fd=directory)
            else:
                os.unlink(name, dir_fd=directory)
        if entry.mode == LINK:
            os.symlink(entry.content.read(entry.size), name, dir_fd=directory)
            return
        mode = 0o777 if entry.mode == EXECUTABLE else 0o666
        with open(os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode, dir_fd=directory), "wb") as file:
            shutil.copyfileobj(entry.content, file)


def copy(source: Path, target: Path) -> None:
    """Copy to a new path, with links, modes and dates as they are. `cp` shares blocks where the file system can."""
    done = subprocess.run(["cp", "-a", source, target], stdin=subprocess.DEVNULL, capture_output=True)
    if done.returncode:
        raise OSError(done.stderr[-500:].decode(errors="replace").strip())


def make_mount_point(root: Path, path: str) -> bool:
    """Create a directory, and return whether `path` is now one. Its parents must be there, and not be links."""
    try:
        with _open_parent(root, os.fsencode(path)) as (directory, name):
            with contextlib.suppress(FileExistsError):
                os.mkdir(name, dir_fd=directory)
            return stat.S_ISDIR(os.lstat(name, dir_fd=directory).st_mode)
    except OSError:
        return False


def make_readable(root: Path) -> None:
    """Clear what would keep git from reading a tree: modes that shut the owner out, and FIFOs that git would open."""
    root.chmod(root.stat().st_mode | stat.S_IRWXU)
    with contextlib.suppress(OSError, RecursionError), _open_parent(root, b".") as (top, _):
        for _, directories, names, descriptor in os.fwalk(".", dir_fd=top):
            for name in (*directories, *names):
                # Python reports a link that appeared meanwhile as ValueError or NotImplementedError.
                with contextlib.suppress(OSError, ValueError, NotImplementedError):
                    _make_entry_readable(descriptor, name)


def despite_modes(root: Path, action: Callable[[], T]) -> T:
    """Do something in a tree. If a mode that the agent has set is in the way, clear such modes and do it again."""
    try:
        return action()
    except PermissionError:
        make_readable(root)
        return action()


def _make_entry_readable(directory: int, name: str) -> None:
    mode = os.lstat(name, dir_fd=directory).st_mode
    needed = stat.S_IRWXU if stat.S_ISDIR(mode) else stat.S_IRUSR
    if stat.S_ISFIFO(mode) and name in _READ_BY_GIT:
        os.unlink(name, dir_fd=directory)
    elif not stat.S_ISLNK(mode) and mode & needed != needed:
        os.chmod(name, stat.S_IMODE(mode) | needed, dir_fd=directory, follow_symlinks=False)


def remove(path: Path) -> None:
    """Delete whatever is there, whatever its modes."""
    if path.is_symlink() or not path.is_dir():
        path.unlink(missing_ok=True)
        return
    despite_modes(path, lambda: shutil.rmtree(path))
