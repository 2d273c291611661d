"""Undoing changes to a few files while a sandbox may be running. git would follow a link that appears meanwhile."""

import contextlib
import tempfile
from pathlib import Path

from tackroom.runtime import safe_files
from tackroom.runtime.git.command import Blob
from tackroom.runtime.git.snapshot_store import SnapshotStore


def put_back(store: SnapshotStore, files: Path, originals: dict[bytes, Blob | None]) -> None:
    """None stands for a path that was not there. What a running job keeps in the way is found again next time."""
    if originals and not _attempt(store, files, originals):
        safe_files.loosen(files)
        _attempt(store, files, originals)


def _attempt(store: SnapshotStore, files: Path, originals: dict[bytes, Blob | None]) -> bool:
    left = dict(originals)
    for path in (path for path, blob in originals.items() if blob is None):
        with contextlib.suppress(OSError):
            safe_files.delete(files, path)
            del left[path]
    with store.git.spawn("cat-file", "--batch") as git:
        assert git.stdin and git.stdout
        for path, blob in ((path, blob) for path, blob in originals.items() if blob):
            git.stdin.write(blob.id + b"\n")
            git.stdin.flush()
            header = git.stdout.readline().split()
            if len(header) != 3:
                raise store.git.failed("cat-file", b"a snapshot's file is missing")
            size = int(header[2])
            with tempfile.SpooledTemporaryFile(8 << 20, dir=str(files.parent)) as content:
                while chunk := git.stdout.read(min(1 << 20, size - content.tell())):
                    content.write(chunk)
                git.stdout.read(1)
                content.seek(0)
                with contextlib.suppress(OSError):
                    safe_files.put(files, path, safe_files.TreeEntry(blob.mode, size, content))
                    del left[path]
    return not left
