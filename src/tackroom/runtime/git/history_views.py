"""The part of a project's history that one session's sandbox sees: its starting commit's ancestors, and no more.

The store keeps every commit that any session began at, also one of another branch, or one that the user has since
amended to take a secret out. So each starting commit has a directory of its own, whose packs are hard links to those of
an earlier commit's directory, with one more for what is new.
"""

import os
import shutil
from collections.abc import Collection, Sequence
from pathlib import Path

from tackroom.core.util.ids import digest
from tackroom.runtime import safe_files
from tackroom.runtime.expiry import mark_used
from tackroom.runtime.git.command import Git
from tackroom.runtime.git.snapshot_store import DURABLE, SnapshotStore

# How many of the latest views are tried as the one to build on.
_CANDIDATES = 20


def history_view(
    store: SnapshotStore, commit: str | None, working_forms: Collection[bytes] = (), others: Sequence[Path] = ()
) -> Path:
    """The objects directory with a commit's history, which is made if it is not there.

    It also has `working_forms`, which are blobs of the snapshots, and the packs of the `others`.
    """
    blobs = b"".join(blob + b"\n" for blob in sorted(working_forms))
    plain = history_view(store, commit) if blobs or others else None
    name = _prefix(store) + (commit or "empty")
    if plain:
        name += "-" + digest(blobs + " ".join(other.name for other in others).encode())[:16]
    view = store.directory / "views" / name
    if mark_used(view):
        return view
    with store.locked():
        if not view.is_dir():
            draft = view.with_name(".draft")
            safe_files.remove(draft)
            (draft / "pack").mkdir(parents=True)
            if plain:
                for source in (plain, *others):
                    _link(source / "pack", draft / "pack")
            elif commit:
                _fill(store, draft / "pack", commit)
            if blobs:
                store.git.run("pack-objects", "-q", "--window=0", str(draft / "pack/pack"), data=blobs)
            draft.rename(view)
    return view


def drop_views(store: SnapshotStore) -> None:
    """Delete all views. No sandbox may be running. Each is made again when it is next wanted."""
    with store.locked():
        safe_files.remove(store.directory / "views")


def _prefix(store: SnapshotStore) -> str:
    """The start of a view's name. A view of a history that was cut off is of no use once that has been deepened."""
    return digest(" ".join(store.shallow))[:8] + "-"


def _fill(store: SnapshotStore, packs: Path, commit: str) -> None:
    history = Git.private(store.history).configured(DURABLE)
    objects = store.history / "objects"
    if _holds_only(objects, store, commit):
        _link(objects / "pack", packs)
        return
    prefix = _prefix(store)
    views = (store.directory / "views").glob(prefix + "[0-9a-f]" * store.id_length)
    latest = [view.name.removeprefix(prefix) for view in sorted(views, key=os.path.getmtime, reverse=True)]
    earlier = next((each for each in latest[:_CANDIDATES] if history.is_ancestor(each, commit)), None)
    wanted = f"{commit}\n"
    if earlier:
        _link(store.directory / "views" / (prefix + earlier) / "pack", packs)
        wanted += f"^{earlier}\n"
    history.run("pack-objects", "-q", "--revs", "--delta-base-offset", str(packs / "pack"), data=wanted.encode())


def _holds_only(objects: Path, store: SnapshotStore, commit: str) -> bool:
    """Whether all of the history is the one pack that brought this commit, as it is in a project's first session."""
    has_loose_objects = any(objects.glob("??"))
    bases = [ref.name for ref in store.history.glob("refs/bases/*")]
    return bases == [commit] and len(list(objects.glob("pack/*.pack"))) == 1 and not has_loose_objects


def _link(source: Path, target: Path) -> None:
    shutil.copytree(source, target, copy_function=os.link, dirs_exist_ok=True, ignore=shutil.ignore_patterns("tmp_*"))
