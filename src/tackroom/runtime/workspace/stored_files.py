"""Writing a revision's files, as they are stored, for a throwaway sandbox."""

from pathlib import Path

from tackroom.core.frozen import frozen
from tackroom.runtime.git.command import Blob
from tackroom.runtime.git.snapshot_store import SnapshotStore
from tackroom.runtime.workspace.denials import Patterns
from tackroom.runtime.workspace.overlay.layer import ProjectLayer


@frozen
class StoredFiles:
    """What `write_stored_files` did."""

    # What it wrote, with the submodules. For a layer, that is only what differs from its checkout.
    written: dict[bytes, Blob]
    # All of the revision's files, and those of them that are left out.
    paths: list[bytes]
    hidden: set[bytes]


def write_stored_files(
    store: SnapshotStore, revision: str, files: Path, hidden: Patterns, layer: ProjectLayer | None
) -> StoredFiles:
    """Fill an empty directory, without the `hidden` paths. If it is a `layer`, the caller is editing it."""
    changes: dict[bytes, Blob | None] = {}
    paths = []
    if layer:
        changes |= store.changed_blobs(layer.checkout.tree, revision)
        paths = [path for path in store.paths_in(layer.checkout.tree) if path not in changes]
    else:
        changes |= store.blobs(revision)
    paths += [path for path, blob in changes.items() if blob and blob.is_file]
    left_out = set(hidden.select([*paths, *changes]))
    written = {path: blob for path, blob in changes.items() if blob and path not in left_out}
    store.write_files(written, files)
    if layer:
        layer.cover((*changes, *left_out))
    return StoredFiles(written=written, paths=paths, hidden=left_out)
