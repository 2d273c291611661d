"""Git packs that are kept as blobs of the snapshot store.

A pack can hold what no commit can name: tag objects, and a submodule's commit without its ancestors. As a blob it is
saved, copied to other machines and pruned like any file of a snapshot, and no walk of the store ever enters it.
"""

import contextlib
import json
from collections.abc import Callable
from pathlib import Path

from tackroom.core.util.ids import digest
from tackroom.runtime import safe_files
from tackroom.runtime.expiry import mark_used
from tackroom.runtime.git.command import Git
from tackroom.runtime.git.snapshot_store import SnapshotStore


def cached_object(store: SnapshotStore, key: object, make: Callable[[], str]) -> str:
    """The id of the object that `make` writes, or of the one that it wrote for this key, if that is still there."""
    file = store.directory / "views" / f"object-{digest(json.dumps(key))[:32]}"
    with contextlib.suppress(FileNotFoundError):
        known = file.read_text()
        # Pruning frees an object only with all that names it, so what this one names is there too.
        if len(known) == store.id_length and store.git.maybe("cat-file", "-e", known) is not None:
            return known
    made = make()
    file.parent.mkdir(exist_ok=True)
    file.write_text(made)
    return made


def store_pack(store: SnapshotStore, source: Git, wanted: list[str], *options: str) -> str:
    """Pack objects of one of the user's repositories, and return the blob. `wanted` are lines for `pack-objects`."""

    def make() -> str:
        with store.scratch() as scratch:
            with (scratch / "pack").open("wb") as pack:
                packing = source.spawn("pack-objects", "-q", "--delta-base-offset", *options, "--stdout", stdout=pack)
                errors = packing.communicate("".join(f"{line}\n" for line in wanted).encode())[1]
            if packing.returncode:
                raise source.failed("pack-objects", errors)
            # A pack is compressed already.
            git = store.git.configured({"core.compression": "0"})
            return git.text("hash-object", "-w", "--no-filters", str(scratch / "pack"))

    return cached_object(store, [wanted, options], make)


def unpacked(store: SnapshotStore, blob: str) -> Path:
    """An objects directory with a stored pack and its index, which is made if it is not there."""
    directory = store.directory / "views" / f"pack-{blob}"
    if mark_used(directory):
        return directory
    with store.locked():
        if not directory.is_dir():
            draft = directory.with_name(".draft")
            safe_files.remove(draft)
            (draft / "pack").mkdir(parents=True)
            file = draft / "pack" / f"pack-{blob}.pack"
            with file.open("wb") as pack:
                reading = store.git.spawn("cat-file", "blob", blob, stdout=pack)
                errors = reading.communicate()[1]
            if reading.returncode:
                raise store.git.failed("cat-file", errors)
            store.git.run("index-pack", str(file))
            draft.rename(directory)
    return directory


def without_network(git: Git) -> Git:
    """Git that sees history as it is stored, and does not download what a partial clone lacks."""
    return git.using(GIT_NO_REPLACE_OBJECTS="1", GIT_NO_LAZY_FETCH="1", GIT_ALLOW_PROTOCOL="none")
