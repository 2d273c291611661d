"""The upper directory of an overlay, as the kernel keeps it on disk.

An entry of the upper directory hides the lower directory's entry of that name, unless both are directories, which are
merged. A deletion is a whiteout: a character device with the number 0. A directory that was deleted and made again is
opaque: it has an attribute that stops the merging. See Documentation/filesystems/overlayfs.rst in Linux.

Every walk here enters only directories that the lower one has too, so its cost follows what was changed.
"""

import contextlib
import errno
import os
import shutil
import stat
from collections.abc import Callable, Collection, Iterator
from pathlib import Path

from tackroom.runtime import safe_files

OPAQUE = "user.overlay.opaque"


def unmerged(upper: Path, lower: Path) -> Iterator[bytes]:
    """Yield the topmost entries of `upper` that are not merged directories. A sandbox may be writing meanwhile."""
    pending = [b""]
    while pending:
        directory = pending.pop()
        with safe_files.open_directory(upper, directory) as descriptor:
            if descriptor is None or (directory and _is_opaque(descriptor)):
                # Where a job has just put something else in the directory's place, that hides it too.
                yield directory
                continue
            with os.scandir(descriptor) as scan:
                entries = [(os.fsencode(entry.name), entry.is_dir(follow_symlinks=False)) for entry in scan]
        for name, is_directory in entries:
            path = os.path.join(directory, name)
            if is_directory and stat.S_ISDIR(mode_of(lower, path)):
                pending.append(path)
            else:
                yield path


def merged(upper: Path, lower: Path) -> Iterator[bytes]:
    """Yield the directories that both have, each before those inside it. No command may be running."""
    top = os.fsencode(upper)
    for directory, names, _ in os.walk(top):
        paths = {name: os.path.relpath(os.path.join(directory, name), top) for name in names}
        names[:] = [name for name, path in paths.items() if stat.S_ISDIR(mode_of(lower, path))]
        yield from (paths[name] for name in names)


def files_at(lower: Path, path: bytes) -> Iterator[bytes]:
    """Yield the file at this path, or all files under it."""
    if stat.S_ISDIR(mode_of(lower, path)):
        pending = [path]
        while pending:
            directory = pending.pop()
            with os.scandir(_joined(lower, directory)) as scan:
                for entry in scan:
                    if entry.is_dir(follow_symlinks=False):
                        pending.append(os.path.join(directory, entry.name))
                    else:
                        yield os.path.join(directory, entry.name)
    else:
        yield path


def remove_markers(upper: Path, places: Collection[bytes]) -> None:
    """Delete the whiteouts and opaque marks at and under these paths, which leaves plain files. It is not mounted."""
    pending = list(places)
    while pending:
        path = pending.pop()
        mode = mode_of(upper, path)
        if stat.S_ISCHR(mode):
            os.unlink(_joined(upper, path))
        elif stat.S_ISDIR(mode):
            if OPAQUE in os.listxattr(_joined(upper, path)):
                os.removexattr(_joined(upper, path), OPAQUE)
            with os.scandir(_joined(upper, path)) as scan:
                inside = (entry for entry in scan if not entry.is_file(follow_symlinks=False))
                pending += [os.path.join(path, entry.name) for entry in inside]


class Covered:
    """A set of paths, as a tree, that knows which directories of `lower` it holds whole."""

    def __init__(self, lower: Path, paths: Collection[bytes]) -> None:
        self._lower = lower
        self._paths = paths
        self._children: dict[bytes, set[bytes]] = {}
        for path in paths:
            for parent in (*safe_files.parents(path), b""):
                is_known = parent in self._children
                self._children.setdefault(parent, set()).add(path)
                if is_known:
                    break
                path = parent

    def holds(self, path: bytes) -> bool:
        """Whether it has the lower file at this path, or every file under the lower directory."""
        if path not in self._children:
            return path in self._paths
        return all(file in self._paths for file in files_at(self._lower, path))

    def hide_missing(self, upper: Path) -> None:
        """Make a whiteout for each of the paths that `upper` lacks. It is not mounted, and has no markers."""
        pending = list(self._children.get(b"", ()))
        while pending:
            path = pending.pop()
            below = mode_of(self._lower, path)
            above = mode_of(upper, path)
            if below and not above and self.holds(path):
                os.mknod(_joined(upper, path), stat.S_IFCHR, 0)
            elif stat.S_ISDIR(below) and (not above or stat.S_ISDIR(above)):
                if not above:
                    os.mkdir(_joined(upper, path))
                pending += self._children.get(path, ())


def copy_up(upper: Path, lower: Path, path: bytes, is_deleted: Callable[[bytes], bool] = lambda _: False) -> None:
    """Give `upper` what `lower` has at a path and on the way to it, directories without their content.

    What a sandbox sees stays the same, and code that looks only at `upper` then finds it. It is not mounted, and has no
    opaque directory.
    """
    for place in (*reversed(list(safe_files.parents(path))), path):
        below = mode_of(lower, place)
        if below and not mode_of(upper, place) and not is_deleted(place):
            if stat.S_ISDIR(below):
                os.mkdir(_joined(upper, place))
            else:
                shutil.copy2(lower / os.fsdecode(place), upper / os.fsdecode(place), follow_symlinks=False)
        if not (stat.S_ISDIR(below) and stat.S_ISDIR(mode_of(upper, place))):
            return


def _is_opaque(directory: int) -> bool:
    try:
        return os.getxattr(directory, OPAQUE) == b"y"
    except OSError as error:
        if error.errno == errno.ENODATA:
            return False
        raise


def _joined(root: Path, path: bytes) -> bytes:
    return os.path.join(os.fsencode(root), path)


def mode_of(root: Path, path: bytes) -> int:
    """A path's `st_mode`, or 0. The caller has seen that its parents are directories."""
    with contextlib.suppress(FileNotFoundError):
        return os.lstat(_joined(root, path)).st_mode
    return 0
