"""Choosing between a layer over a shared checkout and a whole copy, for a workspace that is being opened."""

import os
from pathlib import Path

from tackroom.core.backend import OverlayBackend, SandboxBackend
from tackroom.core.errors import UsageError
from tackroom.core.grants import Grants
from tackroom.runtime import letter_case, safe_files
from tackroom.runtime.git.snapshot_store import SnapshotStore, objects_lock
from tackroom.runtime.workspace.overlay import upper
from tackroom.runtime.workspace.overlay.checkouts import SharedCheckout, checkout_for, checkouts_directory
from tackroom.runtime.workspace.overlay.layer import ProjectLayer

# A smaller project is copied in a moment, and only in a copy can every program rename a directory.
MIN_FILES = 2000
VARIABLE = "TACKROOM_WORKSPACE"
_CHOICES = ("auto", "copy", "overlay")
# Beside a workspace's files, if they are a layer. It names the checkout's tree.
_RECORD = "lower"


def open_layer(
    store: SnapshotStore, directory: Path, backend: SandboxBackend, tree: str, grants: Grants
) -> ProjectLayer | None:
    """The layer of the workspace in `directory`, whose base is `tree`. None stands for a copy.

    A workspace that has files keeps its checkout, or else becomes a copy. Over another checkout, a source file could
    look older than what was built from an earlier version of it.
    """
    files = directory / "files"
    files.mkdir(parents=True, exist_ok=True)
    record = directory / _RECORD
    is_new = not any(files.iterdir())
    checkout = None
    may_be_layer = is_new or record.exists()
    if may_be_layer and isinstance(backend, OverlayBackend) and _suits(store, files, backend, tree, grants):
        with objects_lock(store.directory.parents[2]):
            checkout = _recorded(store, directory) if record.exists() else None
            if is_new and not checkout:
                checkout = checkout_for(store, tree, backend.user)
    if checkout is None:
        make_plain(directory)
        return None
    record.write_text(checkout.tree)
    return ProjectLayer(checkout, files)


def idle_layer(store: SnapshotStore, directory: Path) -> ProjectLayer | None:
    """The layer of a closed workspace, if it is one and its checkout is still there. The caller releases that."""
    checkout = _recorded(store, directory) if (directory / _RECORD).exists() else None
    return ProjectLayer(checkout, directory / "files") if checkout else None


def make_plain(directory: Path) -> None:
    """If a workspace is a layer, make it a copy that lacks most of its files. A restore then brings them."""
    if (directory / _RECORD).exists():
        files = directory / "files"
        safe_files.despite_modes(files, lambda: upper.remove_markers(files, [b""]))
        # A layer's index lacks most paths, and marks others as not to be written.
        (directory / "index").unlink(missing_ok=True)
        (directory / _RECORD).unlink()


def _recorded(store: SnapshotStore, directory: Path) -> SharedCheckout | None:
    tree = (directory / _RECORD).read_text()
    # A power cut may have left the record empty, and the tree may have been pruned with another session.
    return SharedCheckout.of(store, tree) if tree and store.git.objects(tree)[0] else None


def _suits(store: SnapshotStore, files: Path, backend: OverlayBackend, tree: str, grants: Grants) -> bool:
    choice = os.environ.get(VARIABLE, "").strip().lower() or "auto"
    if choice not in _CHOICES:
        raise UsageError(f"{VARIABLE} is {os.environ[VARIABLE]!r}. Set it to auto, copy or overlay, or unset it.")
    # What another session built there from its own edits is newer than the checkout, and would pass for up to date.
    shares_products = any(mount.writable for mount in grants.mounts)
    if choice == "copy" or (choice == "auto" and (shares_products or store.count_files(tree) < MIN_FILES)):
        return False
    shared = checkouts_directory(store).parent
    shared.mkdir(parents=True, exist_ok=True)
    # Across two file systems an overlay gives files other inode numbers, and the sandbox's git would call all changed.
    is_one_disk = shared.stat().st_dev == files.stat().st_dev
    return is_one_disk and not letter_case.ignores_case(files) and backend.can_overlay(shared)
