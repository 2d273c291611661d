"""Line attribution: a map from each delivered line to the snapshot, and so to the tool call, that wrote it.

Snapshots stay on the machine where the session ran. The map travels with the record in their place, and holds nothing
that the branch does not show.
"""

import os
import re
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor

from tackroom.core.workspace import FileOrigin, LineRun, Snapshot
from tackroom.runtime import safe_files
from tackroom.runtime.git.command import Blob, display_text, split
from tackroom.runtime.git.fingerprints import line_digest
from tackroom.runtime.git.snapshot_store import SnapshotStore

# Past these, a file is mapped as a whole, to each snapshot that changed it.
MAX_FILES = 300
MAX_FILE_BYTES = 2 << 20
MAX_BYTES = 16 << 20
_BLAMED = re.compile(rb"^([0-9a-f]{40,64}) \d+ (\d+) (\d+)$", re.MULTILINE)


def origins(
    store: SnapshotStore,
    base: Snapshot,
    snapshot: Snapshot,
    delivered: str,
    journalled: Collection[str],
    only: Collection[bytes] | None = None,
) -> tuple[FileOrigin, ...]:
    """Attribute the lines of each changed file, or of `only` these, to snapshots, with `git blame`.

    `delivered` is the branch's tree, and `journalled` are the snapshots that an event names.
    """
    paths = [path for path in store.differing(base.tree, snapshot.tree, "AMT") if only is None or path in only]
    if not paths:
        return ()
    blobs = store.blobs(delivered, paths)
    changed_by = _snapshots_by_path(store, base, snapshot)
    span = f"{base.commit}..{snapshot.commit}"
    # A cancelled call may have left a snapshot that the journal knows only by its successor.
    successors: dict[str, str] = {}
    for commit in {commit for commits in changed_by.values() for commit in commits}.difference(journalled):
        later = store.git.text("rev-list", "--reverse", "--ancestry-path", f"{commit}..{snapshot.commit}").split()
        successors[commit] = next((each for each in later if each in journalled), snapshot.commit)

    def runs_of(path: bytes, content: bytes) -> tuple[LineRun, ...] | None:
        blame = store.git.run("blame", "--incremental", "--no-textconv", "-M", "-C", span, "--", os.fsdecode(path))
        entries = sorted((int(start), int(count), commit.decode()) for commit, start, count in _BLAMED.findall(blame))
        lines = content.removesuffix(b"\n").split(b"\n")
        # A filter or an encoding has made other lines of it.
        if b"\0" in content or sum(count for _, count, _ in entries) != len(lines):
            return None
        return tuple(
            LineRun(
                start,
                successors.get(commit, commit),
                "".join(map(line_digest, lines[start - 1 : start - 1 + count])),
                exact=commit not in successors,
            )
            for start, count, commit in entries
            if commit in successors or commit in journalled
        )

    chosen = _worth_blaming(store, blobs, changed_by)
    contents = store.git.blobs(blobs[path].id for path in chosen)
    with ThreadPoolExecutor() as pool:
        runs = dict(zip(chosen, pool.map(lambda path: runs_of(path, contents[blobs[path].id]), chosen), strict=True))
    return tuple(
        FileOrigin(
            display_text(path),
            blob.id.decode(),
            tuple(dict.fromkeys(successors.get(commit, commit) for commit in changed_by.get(path, ()))),
            runs.get(path),
        )
        for path, blob in blobs.items()
        # Any other file is a person's, which an update brought in.
        if path in changed_by or runs.get(path)
    )


def _snapshots_by_path(store: SnapshotStore, base: Snapshot, snapshot: Snapshot) -> dict[bytes, list[str]]:
    """For each path, the snapshots that changed it, oldest first. A merge, such as an update, has none."""
    commits = store.git.run("rev-list", "--reverse", "--no-merges", f"{base.commit}..{snapshot.commit}")
    records = iter(split(store.git.run("diff-tree", "--stdin", "-r", "-z", "--raw", "--no-renames", data=commits)))
    changed_by: dict[bytes, list[str]] = {}
    commit = ""
    for record in records:
        if record.startswith(b":"):
            changed_by.setdefault(next(records), []).append(commit)
        else:
            commit = record.decode()
    return changed_by


def _worth_blaming(store: SnapshotStore, blobs: dict[bytes, Blob], changed_by: dict[bytes, list[str]]) -> list[bytes]:
    """Choose the files to attribute line by line.

    Files that several calls changed come first, since for the others the file says as much as the line.
    """
    sizes = store.git.sizes(blob.id for blob in blobs.values())
    fitting = [
        path for path, blob in blobs.items() if blob.mode in safe_files.REGULAR and sizes[blob.id] <= MAX_FILE_BYTES
    ]
    chosen = []
    room = MAX_BYTES
    for path in sorted(fitting, key=lambda path: -len(changed_by.get(path, ())))[:MAX_FILES]:
        room -= sizes[blobs[path].id]
        if room >= 0:
            chosen.append(path)
    return chosen
