"""Tracing a line of a change's diff to the call that wrote or removed it, as `why` does for a commit."""

import os
from collections.abc import Sequence
from dataclasses import replace
from difflib import SequenceMatcher

from tackroom.core.util.line_anchors import Side, anchor_of, find_line
from tackroom.journal import events as e
from tackroom.record.origin import LineOrigin, origin_in_file
from tackroom.record.record import Record
from tackroom.record.why import Authors, authors_of
from tackroom.runtime.git.authorship import origins
from tackroom.runtime.git.command import Git, display_text
from tackroom.runtime.git.diffs import differing
from tackroom.sessions.review.diff import Comparison
from tackroom.sessions.review.reading.files import ComparedFile
from tackroom.sessions.review.reading.lines import FileLines, split_lines

# How many of the latest edits to a file are searched for the one that removed or moved a line.
_EDITS_SEARCHED = 100
_LINES_COMPARED = 5000
_NOT_WRITTEN = "No call of this session wrote this line. It came from the project's branch, or a person's commit."
_NOT_REMOVED = "No call of this session is known to have removed this line."
_MOVED = "The project had this line already. It was moved or copied here."


def authors_of_line(
    record: Record, comparison: Comparison, file: ComparedFile, lines: FileLines, side: Side, number: int
) -> Authors:
    saved = [entry.event for each in record.entries.values() for entry in each if isinstance(entry.event, e.Saved)]
    paths = _known_as(comparison, file, saved)
    position = lines.position_of(side, number)
    is_changed = position is not None and any(position in span for span in lines.changed)
    if side == "new":
        snapshot = comparison.snapshot
        journalled = {each.snapshot.commit for each in saved}
        blob = file.blobs["new"].id.decode()
        content = [line.encode(errors="surrogateescape") for line in lines.sides["new"]]
        for mapped in origins(comparison.store, comparison.origin, snapshot, snapshot.tree, journalled, paths):
            # In another version of the file a line is found by its text, which one of the target's own may share.
            origin = (
                origin_in_file(mapped, blob, lambda: content, number) if blob == mapped.blob or is_changed else None
            )
            if origin and (mapped.path == file.path or not origin.by_file):
                return authors_of(record, origin)
    edit = _edit_of(comparison.git, saved, paths, lines.sides[side], side, number) if is_changed else None
    if edit is None:
        return Authors([], note=_NOT_REMOVED if side == "old" else _NOT_WRITTEN)
    authors = authors_of(record, edit)
    return authors if side == "old" else replace(authors, note=f"{_MOVED} {authors.note}".strip())


def _known_as(comparison: Comparison, file: ComparedFile, saved: Sequence[e.Saved]) -> list[bytes]:
    """The paths that the session may have the file under."""
    if any(path in each.paths for each in saved for path in file.change.paths):
        return list(file.raw_paths)
    # The target may have renamed it. The session then knows it by a name that the diff does not have.
    own = comparison.store.differing(comparison.origin.tree, comparison.snapshot.tree)
    return sorted(set(own).difference(differing(comparison.git, comparison.old, comparison.new)))


def _edit_of(
    git: Git, saved: Sequence[e.Saved], paths: Sequence[bytes], lines: list[str], side: Side, number: int
) -> LineOrigin | None:
    """The snapshots that took a line out of its place or put it there, which blame does not tell."""
    text = lines[number - 1]
    anchor = anchor_of(lines, number)
    names = set(map(display_text, paths))

    def lines_in(revision: str) -> list[str]:
        found = (git.attempt("cat-file", "blob", f"{revision}:{os.fsdecode(path)}") for path in paths)
        return [line for done in found for line in split_lines(done.stdout)]

    edits = [each.snapshot.commit for each in saved if not names.isdisjoint(each.paths)]
    likely = []
    possible = []
    reordered = []
    for commit in list(dict.fromkeys(edits))[-_EDITS_SEARCHED:]:
        versions = [lines_in(f"{commit}^"), lines_in(commit)]
        having, lacking = versions if side == "old" else reversed(versions)
        if having.count(text) > lacking.count(text):
            possible.append(commit)
            if find_line(having, anchor, number) and not find_line(lacking, anchor, number):
                likely.append(commit)
        elif text in having and _changes_line(having, lacking, text):
            reordered.append(commit)
    snapshots = likely or possible or reordered
    return LineOrigin(tuple(snapshots), exact=bool(possible), by_file=True) if snapshots else None


def _changes_line(having: list[str], lacking: list[str], text: str) -> bool:
    """Whether a diff of two files that have such a line equally often would show it as changed, since it has moved."""
    if max(len(having), len(lacking)) > _LINES_COMPARED:
        return True
    blocks = SequenceMatcher(None, having, lacking).get_opcodes()
    return any(text in having[start:end] for action, start, end, _, _ in blocks if action != "equal")
