"""Changed files, before and after, for a front end that draws its own diffs."""

from pathlib import Path

from tackroom.core.frozen import frozen
from tackroom.core.workspace import Base, Snapshot
from tackroom.runtime.blocking import off_loop
from tackroom.runtime.git.snapshot_store import SnapshotStore

MAX_FILES = 20
MAX_FILE_BYTES = 2**18


@frozen
class FileTexts:
    """One file's text before and after. None stands for no such file."""

    path: str
    before: str | None
    after: str | None


async def texts_between(home: Path, base: Base, old: Snapshot, new: Snapshot) -> tuple[list[FileTexts], list[str]]:
    """The changed files' texts, and the paths that are left out: binary files, large ones, and all past a few."""
    return await off_loop(lambda: _between(SnapshotStore.existing(home, base), old, new))


def _between(store: SnapshotStore, old: Snapshot, new: Snapshot) -> tuple[list[FileTexts], list[str]]:
    shown = list[FileTexts]()
    left_out = list[str]()
    git = store.git

    def fits(name: str) -> bool:
        size = git.maybe("cat-file", "-s", name)
        return size is not None and int(size) <= MAX_FILE_BYTES

    def text(name: str | None) -> str | None:
        if name is None:
            return None
        return git.run("cat-file", "-p", name).decode(errors="replace")

    for file in store.changes(old, new):
        before = None if file.status == "added" else f"{old.tree}:{file.path}"
        after = None if file.status == "deleted" else f"{new.tree}:{file.path}"
        if file.added is not None and len(shown) < MAX_FILES and all(map(fits, filter(None, (before, after)))):
            shown.append(FileTexts(file.path, text(before), text(after)))
        else:
            left_out.append(file.path)
    return shown, left_out
