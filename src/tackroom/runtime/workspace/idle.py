"""Shrinking the workspace of a session that is not running, to what cannot be made again.

Its tracked files come back from the last snapshot. What stays is what git ignores, empty directories, the agent's own
commits and its writes to dependency directories. Often that is nothing, and the whole workspace goes.
"""

import contextlib
import json
import os
import stat
from collections.abc import Iterable
from pathlib import Path

from tackroom.core.workspace import Snapshot
from tackroom.runtime import safe_files
from tackroom.runtime.checkout.granted_files import remove_copies
from tackroom.runtime.git.snapshot_store import SnapshotStore
from tackroom.runtime.toolchains import uv_records
from tackroom.runtime.workspace import ignores
from tackroom.runtime.workspace.git_directory import is_untouched
from tackroom.runtime.workspace.live_submodules import remove_unedited
from tackroom.runtime.workspace.overlay.choice import idle_layer, make_plain

# A snapshot has neither a file's time nor most of its mode. A build that kept its products would start over without the
# times, and a key that lost its mode would be refused.
_STAMPS = "stamps.json"
_REMADE = ("index", "checks", "setup", "state/scratch", "state/etc", "state/project-work")


def shrink(store: SnapshotStore, directory: Path, snapshot: Snapshot, base: Snapshot) -> None:
    """Delete all that `snapshot` can give back, of a workspace that began at `base`. No sandbox may be running.

    It only frees space, so whatever cannot be deleted is left.
    """
    files = directory / "files"
    if not files.is_dir() or not (directory / "index").exists():
        return
    with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
        lower = None
        if layer := idle_layer(store, directory):
            stack.callback(layer.checkout.release)
            lower = layer.lower
            layer.cover(store.differing(layer.checkout.tree, snapshot.tree))
            layer.remove_markers()
            tracked = list(store.blobs(snapshot.tree, layer.covered()))
        else:
            make_plain(directory)
            tracked = store.paths(snapshot)
        # A session that was killed has left them.
        remove_copies(files)
        stamps = _stamps(files, tracked)
        (directory / _STAMPS).write_text(json.dumps({"snapshot": snapshot.commit, "files": stamps}))
        remove_unedited(store, directory)
        for name in _REMADE:
            safe_files.remove(directory / name)
        # Restored files have new dates, so uv's records are made again. After an edit, uv does have to build.
        dated = [upper for upper in directory.glob("state/layers/*/upper") if uv_records.holds_only_dates(upper)]
        if dated and not any(map(uv_records.is_dated, store.differing(base.tree, snapshot.tree))):
            for upper in dated:
                safe_files.remove(upper.parent)
        for name in stamps:
            (files / name).unlink()
        safe_files.remove_if_empty(files, safe_files.directories_of(tracked) - {b""})
        if is_untouched(files):
            safe_files.remove(files / ".git")
        modes = [mode for mode, _ in stamps.values()]
        if layer:
            # It stands for the checkout's files, which were made in the same way.
            modes.append((directory / _STAMPS).stat().st_mode)
        if _are_alike(modes) and not _holds_work(directory, lower):
            safe_files.remove(directory)


def stamped_paths(directory: Path) -> list[bytes]:
    """The tracked files that `shrink` has deleted."""
    try:
        return list(map(os.fsencode, json.loads((directory / _STAMPS).read_bytes())["files"]))
    except (OSError, ValueError):
        return []


def restore_file_metadata(directory: Path, snapshot: Snapshot) -> bool:
    """Give the restored files their times and modes again, and say whether there were any to give."""
    try:
        saved = json.loads((directory / _STAMPS).read_bytes())
    except (OSError, ValueError):
        return False
    (directory / _STAMPS).unlink()
    if saved["snapshot"] != snapshot.commit:
        return False
    files = directory / "files"
    for name, (mode, modified) in saved["files"].items():
        now = safe_files.mode_of(files, os.fsencode(name)) or 0
        # The snapshot decides the executable bit.
        if stat.S_ISREG(now) and stat.S_ISREG(mode) and not (now ^ mode) & stat.S_IXUSR:
            (files / name).chmod(stat.S_IMODE(mode) & 0o777)
            os.utime(files / name, ns=(modified, modified))
    return True


def _stamps(files: Path, tracked: list[bytes]) -> dict[str, tuple[int, int]]:
    """The mode and the time of each tracked file that is there, and is not behind a link."""
    is_real = {b"": True}
    stamps = {}
    for path in tracked:
        directory = os.path.dirname(path)
        if directory not in is_real:
            is_real[directory] = safe_files.is_directory(files, directory)
        if is_real[directory]:
            with contextlib.suppress(FileNotFoundError):
                status = os.lstat(os.path.join(os.fsencode(files), path))
                if not stat.S_ISDIR(status.st_mode):
                    stamps[os.fsdecode(path)] = (status.st_mode, status.st_mtime_ns)
    return stamps


def _are_alike(modes: Iterable[int]) -> bool:
    """Whether all files are readable and writable alike, as a checkout makes them."""
    return len({mode & 0o666 for mode in modes if stat.S_ISREG(mode)}) <= 1


def _holds_work(workspace: Path, lower: Path | None) -> bool:
    """Whether anything is left that could not be made again. `lower` is the checkout under a layer."""
    if any(any(upper.iterdir()) for upper in workspace.glob("state/layers/*/upper")):
        return True
    top = os.fsencode(workspace / "files")
    for directory, subdirectories, names in os.walk(top):
        path = os.path.relpath(directory, top)
        is_empty = not subdirectories and not names
        is_given = directory == top or (lower is not None and safe_files.is_directory(lower, path))
        if is_empty and not is_given and not ignores.is_leftover(path):
            return True
        if any(not ignores.is_cache(os.path.join(path, name)) for name in names):
            return True
        if any(os.path.islink(os.path.join(directory, name)) for name in subdirectories):
            return True
    return False
