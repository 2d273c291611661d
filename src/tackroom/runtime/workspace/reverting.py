"""Putting refused changes back as they were, while a sandbox runs."""

import contextlib
import tempfile
from pathlib import Path

from tackroom.runtime import safe_files
from tackroom.runtime.git.command import Blob
from tackroom.runtime.git.snapshot_store import SnapshotStore


def revert_paths(store: SnapshotStore, files: Path, originals: dict[bytes, Blob | None], *, scratch: Path) -> None:
    """Restore these paths to their `originals`, where None stands for a path that was not there.

    A sandbox may be running, so git is not used: it would follow a link that appears meanwhile. What a running job
    keeps in the way is found again next time.
    """
    if not _try_revert(store, files, originals, scratch):
        safe_files.make_readable(files)
        _try_revert(store, files, originals, scratch)


def _try_revert(store: SnapshotStore, files: Path, originals: dict[bytes, Blob | None], scratch: Path) -> bool:
    """Make one attempt, and return whether every path was restored."""
    remaining = dict(originals)
    for path in (path for path, blob in originals.items() if blob is None):
        with contextlib.suppress(OSError):
            safe_files.delete(files, path)
            del remaining[path]
    with store.git.spawn("cat-file", "--batch") as git:
        assert git.stdin and git.stdout
        for path, blob in ((path, blob) for path, blob in originals.items() if blob):
            git.stdin.write(blob.id + b"\n")
            git.stdin.flush()
            header = git.stdout.readline().split()
            if len(header) != 3:
                raise store.git.failed("cat-file", b"a snapshot's file is missing")
            size = int(header[2])
            with tempfile.SpooledTemporaryFile(8 << 20, dir=str(scratch)) as content:
                while chunk := git.stdout.read(min(1 << 20, size - content.tell())):
                    content.write(chunk)
                git.stdout.read(1)
                content.seek(0)
                with contextlib.suppress(OSError):
                    safe_files.put(files, path, safe_files.TreeEntry(blob.mode, size, content))
                    del remaining[path]
    return not remaining
