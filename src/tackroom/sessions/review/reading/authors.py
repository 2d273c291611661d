"""Tracing a line of a change's diff to the call that wrote or removed it, as `why` does for a commit."""

from tackroom.core.util.line_anchors import Side, anchor_of, find_line
from tackroom.journal import events as e
from tackroom.record.origin import LineOrigin, origin_in_file
from tackroom.record.record import Record
from tackroom.record.why import Authors, authors_of
from tackroom.runtime.git.authorship import origins
from tackroom.runtime.git.command import Git
from tackroom.runtime.git.diffs import differing
from tackroom.sessions.review.diff import Comparison
from tackroom.sessions.review.reading.files import ComparedFile
from tackroom.sessions.review.reading.lines import FileLines, split_lines

# How many of the latest edits to a file are searched for the one that removed a line.
_EDITS_SEARCHED = 100
_NOT_BY_A_CALL = "No call of this session wrote this line. It came from the project's branch, or a person's commit."
_NOT_REMOVED = "No call of this session is known to have removed this line."


def authors_of_line(
    record: Record, comparison: Comparison, file: ComparedFile, lines: FileLines, side: Side, number: int
) -> Authors:
    saved = [entry.event for each in record.entries.values() for entry in each if isinstance(entry.event, e.Saved)]
    if side == "old":
        removal = _removal(comparison.git, saved, file, lines.sides["old"], number)
        return authors_of(record, removal) if removal else Authors([], note=_NOT_REMOVED)
    snapshot = comparison.snapshot
    journalled = {each.snapshot.commit for each in saved}
    only = [file.raw_path]
    if not any(file.path in each.paths for each in saved):
        # The target may have renamed the file. The session then knows it by a name that the diff does not have.
        own = comparison.store.differing(comparison.origin.tree, snapshot.tree)
        only = list(set(own).difference(differing(comparison.git, comparison.old, comparison.new)))
    blob = file.blobs["new"].id.decode()
    is_added = any(lines.position_of(side, number) in span for span in lines.changed)
    content = [line.encode(errors="surrogateescape") for line in lines.sides["new"]]
    for mapped in origins(comparison.store, comparison.origin, snapshot, snapshot.tree, journalled, only):
        # In another version of the file a line is found by its text, which one of the target's own may share.
        if blob == mapped.blob or is_added:
            origin = origin_in_file(mapped, blob, lambda: content, number)
            if origin and (mapped.path == file.path or not origin.by_file):
                return authors_of(record, origin)
    return Authors([], note=_NOT_BY_A_CALL)


def _removal(git: Git, saved: list[e.Saved], file: ComparedFile, old: list[str], number: int) -> LineOrigin | None:
    """The snapshots that have one such line fewer than their parents."""
    path = file.change.old_path or file.path
    text = old[number - 1]
    anchor = anchor_of(old, number)

    def lines_in(revision: str) -> list[str]:
        found = (git.attempt("cat-file", "blob", f"{revision}:{name}") for name in file.change.paths)
        return split_lines(next((done.stdout for done in found if not done.returncode), b""))

    edits = [each.snapshot.commit for each in saved if path in each.paths or file.path in each.paths]
    likely = []
    possible = []
    for commit in list(dict.fromkeys(edits))[-_EDITS_SEARCHED:]:
        before = lines_in(f"{commit}^")
        after = lines_in(commit)
        if after.count(text) < before.count(text):
            possible.append(commit)
            if find_line(before, anchor, number) and not find_line(after, anchor, number):
                likely.append(commit)
    snapshots = likely or possible
    return LineOrigin(tuple(snapshots), by_file=True) if snapshots else None
