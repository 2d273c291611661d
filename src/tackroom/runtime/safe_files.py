"""How the host touches a folder that a sandbox can write.

A job may swap any part of a path for a link at any moment. So a path is walked one descriptor at a time, and no link
is ever followed: nothing outside the folder can be read into a snapshot, or changed, by way of it.
"""

import contextlib
import errno
import io
import os
import shutil
import stat
import subprocess
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO

from tackroom.core.frozen import frozen

FILE = b"100644"
PROGRAM = b"100755"
LINK = b"120000"
REGULAR = (FILE, PROGRAM)

_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
_ABSENT = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.ENXIO, errno.EINVAL, errno.ENAMETOOLONG)
_READ_BY_GIT = (".gitignore", ".gitattributes", "HEAD", "commondir")


@frozen
class TreeEntry:
    """A file's bytes or a link's target, with git's mode for it."""

    mode: bytes
    size: int
    content: IO[bytes]


@contextlib.contextmanager
def _parent(root: Path, path: bytes) -> Iterator[tuple[int, bytes]]:
    *folders, name = path.split(b"/")
    descriptor = os.open(root, _FOLDER)
    try:
        for folder in folders:
            outer = descriptor
            descriptor = os.open(folder, _FOLDER, dir_fd=descriptor)
            os.close(outer)
        yield descriptor, name
    finally:
        os.close(descriptor)


def parents(path: bytes) -> Iterator[bytes]:
    while path := path.rpartition(b"/")[0]:
        yield path


def is_plain(path: bytes) -> bool:
    """Whether a path from a sandbox is spelled as git spells them, so that it cannot lead out of the root."""
    return all(part not in (b"", b".", b"..") for part in path.split(b"/"))


def open_entry(root: Path, path: bytes) -> TreeEntry | None:
    """None for what git cannot hold: a missing path, a folder, a FIFO, a socket. The caller closes the content."""
    try:
        with _parent(root, path) as (folder, name):
            kind = os.lstat(name, dir_fd=folder).st_mode
            if stat.S_ISLNK(kind):
                target = os.readlink(name, dir_fd=folder)
                return TreeEntry(LINK, len(target), io.BytesIO(target))
            if not stat.S_ISREG(kind):
                return None
            descriptor = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)
    except OSError as error:
        if error.errno in _ABSENT:
            return None
        raise
    status = os.fstat(descriptor)
    if not stat.S_ISREG(status.st_mode):
        os.close(descriptor)
        return None
    return TreeEntry(PROGRAM if status.st_mode & stat.S_IXUSR else FILE, status.st_size, open(descriptor, "rb"))


def mode_of(root: Path, path: bytes) -> int | None:
    """None for a path that is not there, or that lies behind a link."""
    try:
        with _parent(root, path) as (folder, name):
            return os.lstat(name, dir_fd=folder).st_mode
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
    """All that is no directory, at any depth. It gives nothing of what cannot be read."""
    with contextlib.suppress(OSError, RecursionError), _parent(root, directory) as (folder, name):
        for inner, _, names, _ in os.fwalk(name, dir_fd=folder):
            yield from (os.path.join(os.path.dirname(directory), inner, each) for each in names)


def remove_if_empty(root: Path, directories: Iterable[bytes]) -> None:
    """The innermost go first, which may leave those above them empty."""
    for directory in sorted(directories, reverse=True):
        with contextlib.suppress(OSError), _parent(root, directory) as (folder, name):
            os.rmdir(name, dir_fd=folder)


def read_small(root: Path, path: bytes) -> bytes | None:
    """The start of a regular file, or None."""
    with contextlib.suppress(OSError):
        if entry := open_entry(root, path):
            with entry.content:
                return None if entry.mode == LINK else entry.content.read(8192)
    return None


def delete(root: Path, path: bytes) -> None:
    """Delete a file, and the folders that this leaves empty."""
    with contextlib.suppress(FileNotFoundError, NotADirectoryError, IsADirectoryError), _parent(root, path) as place:
        os.unlink(place[1], dir_fd=place[0])
    with contextlib.suppress(OSError):
        while path := os.path.dirname(path):
            with _parent(root, path) as (folder, name):
                os.rmdir(name, dir_fd=folder)


def is_vacant(root: Path, path: bytes) -> bool:
    """Whether the path's folder is there, and nothing of its name."""
    with contextlib.suppress(OSError), _parent(root, path) as (folder, name):
        try:
            os.lstat(name, dir_fd=folder)
        except FileNotFoundError:
            return True
    return False


def put(root: Path, path: bytes, entry: TreeEntry) -> None:
    """Make a file or a link, in place of whatever is there. It is a new one, so no other name shares its bytes."""
    for above in reversed(list(parents(path))):
        with _parent(root, above) as (folder, name):
            with contextlib.suppress(FileNotFoundError):
                if not stat.S_ISDIR(os.lstat(name, dir_fd=folder).st_mode):
                    os.unlink(name, dir_fd=folder)
            with contextlib.suppress(FileExistsError):
                os.mkdir(name, dir_fd=folder)
    with _parent(root, path) as (folder, name):
        with contextlib.suppress(FileNotFoundError):
            if stat.S_ISDIR(os.lstat(name, dir_fd=folder).st_mode):
                shutil.rmtree(os.fsdecode(name), dir_fd=folder)
            else:
                os.unlink(name, dir_fd=folder)
        if entry.mode == LINK:
            os.symlink(entry.content.read(entry.size), name, dir_fd=folder)
            return
        mode = 0o777 if entry.mode == PROGRAM else 0o666
        with open(os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode, dir_fd=folder), "wb") as file:
            shutil.copyfileobj(entry.content, file)


def copy(source: Path, target: Path) -> None:
    """Copy to a new path, with links, modes and dates as they are. `cp` shares blocks where the file system can."""
    done = subprocess.run(["cp", "-a", source, target], stdin=subprocess.DEVNULL, capture_output=True)
    if done.returncode:
        raise OSError(done.stderr[-500:].decode(errors="replace").strip())


def make_mount_point(root: Path, path: str) -> bool:
    """Whether `path` is now a real folder, reached through real folders that were already there."""
    try:
        with _parent(root, os.fsencode(path)) as (folder, name):
            with contextlib.suppress(FileExistsError):
                os.mkdir(name, dir_fd=folder)
            return stat.S_ISDIR(os.lstat(name, dir_fd=folder).st_mode)
    except OSError:
        return False


def loosen(root: Path) -> None:
    """Clear what would keep git from reading a tree: modes that shut the owner out, and FIFOs that git would open."""
    root.chmod(root.stat().st_mode | stat.S_IRWXU)
    with contextlib.suppress(OSError, RecursionError):
        for _, folders, names, descriptor in os.fwalk(root):
            for name in (*folders, *names):
                # Python reports a link that appeared meanwhile as ValueError or NotImplementedError.
                with contextlib.suppress(OSError, ValueError, NotImplementedError):
                    _loosen(descriptor, name)


def _loosen(folder: int, name: str) -> None:
    mode = os.lstat(name, dir_fd=folder).st_mode
    needed = stat.S_IRWXU if stat.S_ISDIR(mode) else stat.S_IRUSR
    if stat.S_ISFIFO(mode) and name in _READ_BY_GIT:
        os.unlink(name, dir_fd=folder)
    elif not stat.S_ISLNK(mode) and mode & needed != needed:
        os.chmod(name, stat.S_IMODE(mode) | needed, dir_fd=folder, follow_symlinks=False)


def remove(path: Path) -> None:
    """Delete whatever is there, whatever its modes."""
    if path.is_symlink() or not path.is_dir():
        path.unlink(missing_ok=True)
        return
    try:
        shutil.rmtree(path)
    except PermissionError:
        loosen(path)
        shutil.rmtree(path)
