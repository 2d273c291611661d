"""The check that every contract has after an update's conflicts: no conflict marker is left."""

import re
from collections.abc import Sequence

from tackroom.core.checks import CheckResult
from tackroom.core.updates import FileConflict, count_labelled_markers, count_markers
from tackroom.core.util.text import storable
from tackroom.core.workspace import Clones, Snapshot

NAME = "conflicts are resolved"
# git's name for a file that had to make way for a directory or a link.
_MOVED_ASIDE = re.compile(r"~[0-9a-f]{40,64}$")


async def check_resolved(
    clones: Clones, conflicts: Sequence[FileConflict], base: Snapshot, change: Snapshot
) -> list[CheckResult]:
    """A failed result if markers are left, and else none: a change without checks stays `unchecked`.

    In a file that conflicted, any marker counts. In the other changed files only an update's own markers do, which
    finds a conflict that was moved or copied.
    """
    before = await clones.files(base)
    changed = [path for path, blob in (await clones.files(change)).items() if before.get(path) != blob]
    old = await clones.read(base, changed)
    lookalikes = {conflict.path: conflict.lookalikes for conflict in conflicts}
    unresolved = []
    for path, content in (await clones.read(change, changed)).items():
        name = storable(path)
        has_own_markers = count_labelled_markers(content) > count_labelled_markers(old.get(path, b""))
        if has_own_markers or (name in lookalikes and count_markers(content) > lookalikes[name]):
            unresolved.append(name)
    for name in map(storable, changed):
        if name in lookalikes and _MOVED_ASIDE.search(name):
            unresolved.append(f"{name} (git moved it aside: rename or delete it)")
    if not unresolved:
        return []
    return [CheckResult(NAME, "conflict", "failed", "\n".join(sorted(unresolved)))]


async def left_as_they_were(
    clones: Clones, conflicts: Sequence[FileConflict], base: Snapshot, merged: Snapshot, change: Snapshot
) -> list[str]:
    """The conflicting files that the agent has not touched since the merge, and that override the base's.

    A binary file, or one that the other side deleted, has no markers to show that it was overlooked.
    """
    theirs, before, now = [await clones.files(each) for each in (base, merged, change)]
    untouched = {storable(path) for path in {*before, *theirs} if theirs.get(path) != now.get(path) == before.get(path)}
    return sorted(untouched.intersection(conflict.path for conflict in conflicts))
