"""The part of a project's history that one session's sandbox sees: its starting commit's ancestors, and no more.

The store keeps every commit that any session began at, also one of another branch, or one that the user has since
amended to take a secret out. So each starting commit has a directory of its own, whose packs are hard links to those of
an earlier commit's directory, with one more for what is new.
"""

import os
import shutil
from collections.abc import Collection
from pathlib import Path

from tackroom.core.util.ids import digest
from tackroom.runtime import safe_files
from tackroom.runtime.git.command import Git
from tackroom.runtime.git.snapshot_store import DURABLE, SnapshotStore

# How many of the latest views are tried as the one to build on.
_CANDIDATES = 20


def history_view(store: SnapshotStore, commit: str | None, working_forms: Collection[bytes] = ()) -> Path:
    """The objects directory with a commit's history, which is made if it is not there.

    `working_forms` are blobs of the snapshots that it also has.
    """
    blobs = b"".join(blob + b"\n" for blob in sorted(working_forms))
    plain = history_view(store, commit) if blobs else None
    name = commit or "empty"
    if blobs:
        name = f"{commit}-{digest(blobs)[:16]}"
    view = store.directory / "views" / name
    if view.is_dir():
        return view
    with store.locked():
        if not view.is_dir():
            draft = view.with_name(".draft")
            safe_files.remove(draft)
            (draft / "pack").mkdir(parents=True)
            if plain:
                _link(plain / "pack", draft / "pack")
                store.git.run("pack-objects", "-q", "--window=0", str(draft / "pack/pack"), data=blobs)
            elif commit:
                _fill(store, draft / "pack", commit)
            draft.rename(view)
    return view


def drop_views(store: SnapshotStore) -> None:
    """Delete all views. No sandbox may be running. Each is made again when it is next wanted."""
    with store.locked():
        safe_files.remove(store.directory / "views")


def _fill(store: SnapshotStore, packs: Path, commit: str) -> None:
    history = Git.private(store.history).configured(DURABLE)
    objects = store.history / "objects"
    if _holds_only(objects, store, commit):
        _link(objects / "pack", packs)
        return
    views = sorted((store.directory / "views").glob("[0-9a-f]" * store.id_length), key=os.path.getmtime, reverse=True)
    earlier = next((view for view in views[:_CANDIDATES] if history.is_ancestor(view.name, commit)), None)
    wanted = f"{commit}\n"
    if earlier:
        _link(earlier / "pack", packs)
        wanted += f"^{earlier.name}\n"
    history.run("pack-objects", "-q", "--revs", "--delta-base-offset", str(packs / "pack"), data=wanted.encode())


def _holds_only(objects: Path, store: SnapshotStore, commit: str) -> bool:
    """Whether all of the history is the one pack that brought this commit, as it is in a project's first session."""
    has_loose_objects = any(objects.glob("??"))
    bases = [ref.name for ref in store.history.glob("refs/bases/*")]
    return bases == [commit] and len(list(objects.glob("pack/*.pack"))) == 1 and not has_loose_objects


def _link(source: Path, target: Path) -> None:
    shutil.copytree(source, target, copy_function=os.link, dirs_exist_ok=True, ignore=shutil.ignore_patterns("tmp_*"))
