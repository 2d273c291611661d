"""Finding which of a session's snapshots introduced a line that its commit holds."""

import os
from collections.abc import Callable, Iterable

from tackroom.core.frozen import frozen
from tackroom.core.workspace import Base, FileOrigin, LineRun, Snapshot
from tackroom.journal import events as e
from tackroom.record.commits import BlamedLine, Commit, blame, line_in_tree, renamed_under
from tackroom.runtime.git.command import Git, display_text
from tackroom.runtime.git.fingerprints import line_digest

_DIGITS = len(line_digest(b""))
# How many lines on each side tell equal lines apart.
_CONTEXT = 5


@frozen
class LineOrigin:
    """The snapshots that may have introduced a line."""

    snapshots: tuple[str, ...]
    exact: bool = True
    # Whether all that is known is that they changed its file.
    by_file: bool = False


def origin_of(
    git: Git, commit: Commit, line: BlamedLine, seal: e.RecordSealed, base: Base, last: Snapshot, saved: list[e.Saved]
) -> LineOrigin | None:
    """Return a line's origin, or None if the sealed change does not have it. `last` is the snapshot that was sealed."""
    if seal.origins is not None:
        return _from_map(git, commit=commit, line=line, seal=seal, base=base)
    # A record from before there were maps has the snapshots themselves, or else only the paths that each changed.
    if git.commit(last.commit):
        return _from_snapshots(
            git, line=line, base=base, last=last, journalled={each.snapshot.commit for each in saved}
        )
    there = line_in_tree(git, line, seal.tree or commit.tree)
    if there is None:
        return None
    path = display_text(os.fsencode(there.path))
    return LineOrigin(tuple(each.snapshot.commit for each in saved if path in each.paths), by_file=True)


def _from_map(git: Git, commit: Commit, line: BlamedLine, seal: e.RecordSealed, base: Base) -> LineOrigin | None:
    files = {file.path: file for file in seal.origins or ()}
    path = os.fsencode(line.path)
    if display_text(path) not in files:
        path = renamed_under(git, commit, base.commit).get(path, path)
    file = files.get(display_text(path))
    if file is None:
        return None
    blob = git.text("rev-parse", f"{commit.id}:{line.path}")
    return origin_in_file(file, blob, lambda: git.run("cat-file", "blob", blob).split(b"\n"), line.number)


def origin_in_file(file: FileOrigin, blob: str, lines: Callable[[], list[bytes]], line: int) -> LineOrigin | None:
    """Return the origin of a line of `blob`, which is the mapped file or a later version of it with these `lines`."""
    if file.runs is None:
        return LineOrigin(file.snapshots, exact=blob == file.blob, by_file=True)
    mapped = dict(_mapped_lines(file))
    numbers = [line] if blob == file.blob else _best_matches(lines(), line, mapped)
    runs = [mapped[number][1] for number in numbers if number in mapped]
    if not runs:
        return None
    return LineOrigin(tuple(dict.fromkeys(run.snapshot for run in runs)), all(run.exact for run in runs))


def _mapped_lines(file: FileOrigin) -> Iterable[tuple[int, tuple[str, LineRun]]]:
    for run in file.runs or ():
        for offset in range(len(run.digests) // _DIGITS):
            yield run.start + offset, (run.digests[offset * _DIGITS : (offset + 1) * _DIGITS], run)


def _best_matches(lines: list[bytes], number: int, mapped: dict[int, tuple[str, LineRun]]) -> list[int]:
    """Find a line that a rebase has moved: of the agent's lines that equal it, those with the most equal neighbours."""
    nearby = range(max(number - _CONTEXT, 1), min(number + _CONTEXT, len(lines)) + 1)
    around = {each - number: line_digest(lines[each - 1]) for each in nearby}
    digests = {each: digest for each, (digest, _) in mapped.items()}
    scores = {
        candidate: sum(digests.get(candidate + offset) == digest for offset, digest in around.items())
        for candidate in digests
        if digests[candidate] == around[0]
    }
    best = max(scores.values(), default=0)
    return [candidate for candidate, score in scores.items() if score == best]


def _from_snapshots(git: Git, line: BlamedLine, base: Base, last: Snapshot, journalled: set[str]) -> LineOrigin | None:
    there = line_in_tree(git, line, last.tree)
    if there is None:
        return None
    written = blame(git, there.path, there.number, last.commit).commit
    assert written
    if git.is_ancestor(written, base.snapshot.commit):
        return None
    # A call that was cancelled may have left a snapshot that the journal names only by its successor.
    later = git.text("rev-list", "--reverse", "--ancestry-path", f"{written}..{last.commit}").split()
    saved = next(name for name in (written, *later) if name in journalled)
    return LineOrigin((saved,), exact=saved == written)
