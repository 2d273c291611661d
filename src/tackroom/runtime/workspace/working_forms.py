"""A commit's files in their working form, as a checkout has them. That is the form that a snapshot holds."""

import os
import re
from collections.abc import Collection, Iterable
from dataclasses import replace

from tackroom.core.frozen import frozen
from tackroom.runtime.git.command import Git, join
from tackroom.runtime.git.conversion import autocrlf, converter, may_convert
from tackroom.runtime.git.project import Preferences
from tackroom.runtime.git.snapshot_store import SnapshotStore, staged_blobs
from tackroom.runtime.workspace import ignores
from tackroom.runtime.workspace.spec import WorkspaceSpec

_SUBMODULE = re.compile(rb"\x00160000 commit (\w+)\t([^\0]*)")


@frozen
class WorkingForm:
    """The tree that a snapshot of a commit's checkout has, and the spec of a workspace that starts from it."""

    tree: str
    spec: WorkspaceSpec
    # The commit's files, without its submodules.
    tracked: list[bytes]
    # The commit of each submodule, by its path.
    pins: dict[str, str]
    # The filtered files that it has only as they are stored.
    stored: list[bytes]


def working_form(
    store: SnapshotStore,
    user: Git,
    preferences: Preferences,
    top: str | None,
    *,
    excluded: tuple[str, ...],
    filters: Collection[str],
) -> WorkingForm:
    """The working form of a commit's tree, `top`, or of none. Only the files that git converts are written out."""
    pins = {}
    tracked = []
    if top:
        pins = {os.fsdecode(path): pin.decode() for pin, path in _SUBMODULE.findall(b"\0" + store.listing(top))}
        tracked = store.paths_in(top)
    left_out = set(map(os.fsencode, pins))
    if left_out:
        tracked = [path for path in tracked if path not in left_out]
    for directory in map(os.fsencode, excluded):
        left_out.update(path for path in tracked if (path + b"/").startswith(directory + b"/"))
    kept = [path for path in tracked if path not in left_out] if excluded else tracked
    spec = WorkspaceSpec(
        ignore=os.fsdecode(ignores.default_patterns(tracked) + preferences.ignore),
        excluded=excluded,
        submodules=tuple(pins),
        autocrlf=autocrlf(preferences.settings),
        may_filter=may_convert(preferences, kept),
    )
    converted = {}
    stored = []
    if top and spec.may_filter:
        with store.scratch() as scratch, converter(store, user, preferences) as convert:
            (scratch / "files").mkdir()
            checked_out = convert.check_out(top, kept, scratch / "files", filters)
            if written := {*checked_out.converted, *checked_out.smudged}:
                git = store.git.on(scratch / "files", scratch / "index")
                git.run("update-index", "--add", "-z", "--stdin", data=join(written))
                converted = staged_blobs(git)
        spec = replace(spec, smudged=tuple(map(os.fsdecode, checked_out.smudged)), filters=tuple(filters))
        stored = checked_out.stored
    tree = top
    if not tree or left_out or converted:
        tree = store.with_blobs(top, {**dict.fromkeys(left_out), **converted})
    return WorkingForm(tree=tree, spec=spec, tracked=tracked, pins=pins, stored=stored)


def is_under(path: bytes, directories: Iterable[bytes]) -> bool:
    return any((path + b"/").startswith(directory + b"/") for directory in directories)
