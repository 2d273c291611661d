"""A change's files as the page draws them. What one answer has no room for is a link to the next."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import groupby, zip_longest
from typing import ClassVar

from markupsafe import Markup

from tackroom.core.util.line_anchors import Side, find_line
from tackroom.record.page.characters import Style, as_written
from tackroom.runtime.git.command import Git
from tackroom.server.console.review.highlighting import LONGEST_LINE, Source, changed_words, source_of, syntax_of
from tackroom.server.console.review.places import Place, line_named
from tackroom.sessions.review.reading.files import ComparedFile, images_of, lines_of
from tackroom.sessions.review.reading.history import ReviewStep
from tackroom.sessions.review.reading.lines import FileLines, Row

CONTEXT = 3
# What one answer holds of one file. A line that is longer by itself is cut.
PART_ROWS = 1000
PART_CHARACTERS = 500_000
# For marking changed words. Two lines that repeat one word, as a table of numbers does, can take a fifth of a second.
WORDS_SECONDS = 1.0
_MODES = {b"100644": "a plain file", b"100755": "executable", b"120000": "a symbolic link", b"160000": "a submodule"}


@dataclass(slots=True)
class PlacedComment:
    """One that `is_outdated` is about a line which has changed since."""

    step: ReviewStep
    is_outdated: bool = False


@dataclass(slots=True)
class Line:
    """A row of the diff. `name` is its line in the new file, or in the old one if it was removed."""

    shape: ClassVar[str] = "line"
    row: Row
    name: str
    comments: list[PlacedComment]
    lacks_newline: bool
    html: Markup = field(default_factory=Markup)


@dataclass(slots=True)
class Gap:
    """Unchanged rows that are folded away, and the latest heading among them, such as a function's first line."""

    shape: ClassVar[str] = "gap"
    start: int
    end: int
    heading: Markup
    is_first: bool
    is_last: bool


@dataclass(slots=True)
class Rest:
    """The rows that this answer had no room for."""

    shape: ClassVar[str] = "rest"
    start: int
    end: int


@dataclass(slots=True)
class Pair:
    """Two lines side by side."""

    shape: ClassVar[str] = "pair"
    left: Line | None
    right: Line | None


@dataclass(slots=True)
class FileBody:
    """A part of a file's diff. `comments` are those that have no line in it."""

    items: list[Line | Gap | Rest] = field(default_factory=list)
    comments: list[PlacedComment] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)
    images: tuple[Side, ...] = ()
    # Whether all that the change does to the file can be shown.
    is_readable: bool = True
    # The address asked for a part that lacks the first rows, or the last.
    is_partial: bool = False

    @property
    def is_whole(self) -> bool:
        """Whether nothing of that is left for another answer."""
        return self.is_readable and not self.is_partial and not any(isinstance(item, Rest) for item in self.items)

    @property
    def lines(self) -> list[Line]:
        return [item for item in self.items if isinstance(item, Line)]

    @property
    def side_by_side(self) -> Iterator[Pair | Gap | Rest]:
        for is_changed, group in groupby(self.items, lambda item: isinstance(item, Line) and item.row.kind != "kept"):
            if not is_changed:
                yield from (Pair(item, item) if isinstance(item, Line) else item for item in group)
                continue
            lines = [item for item in group if isinstance(item, Line)]
            sides = ([line for line in lines if line.row.kind == kind] for kind in ("removed", "added"))
            yield from (Pair(*pair) for pair in zip_longest(*sides))


def bodies_of(
    git: Git, files: Sequence[ComparedFile], comments: Sequence[ReviewStep], place: Place, round: int
) -> dict[str, FileBody]:
    """By version. `round` is the present one."""
    every = lines_of(git, files)
    bodies = {}
    sources: dict[tuple[str, Side], Source] = {}
    for file in files:
        lines = every.get(file.version)
        body = FileBody(remarks=list(_remarks(file, lines)), images=tuple(images_of(git, file)))
        bodies[file.version] = body
        on_lines: dict[int, list[PlacedComment]] = {}
        for step in comments:
            if step.comment and step.comment.path in file.change.paths:
                position, placed = _placed(step, lines, place.since, round)
                (body.comments if position is None else on_lines.setdefault(position, [])).append(placed)
        if lines:
            part = place.model_copy(update={"start": _start(lines, on_lines, place)})
            body.items = list(_items(lines, on_lines, part))
            body.is_partial = part.start > 0 or part.end < lines.size
            old = max((line.row.old or 0 for line in body.lines if line.row.kind == "removed"), default=0)
            new = max((line.row.new or 0 for line in body.lines), default=0)
            sources[file.version, "old"] = source_of(file.change.paths[0], lines.sides["old"], old)
            sources[file.version, "new"] = source_of(file.path, lines.sides["new"], new)
        has_form = file.form in ("text", "same") or len(body.images) == len(file.blobs)
        body.is_readable = has_form and not file.is_withheld and not (lines and _has_cut_lines(lines))
    syntax = syntax_of(list(sources.values()))
    deadline = time.thread_time() + WORDS_SECONDS
    for version, lines in every.items():
        _draw(bodies[version], lines, syntax[sources[version, "old"]], syntax[sources[version, "new"]], deadline)
    return bodies


def _has_cut_lines(lines: FileLines) -> bool:
    return any(max(map(len, side), default=0) > PART_CHARACTERS for side in lines.sides.values())


def _remarks(file: ComparedFile, lines: FileLines | None) -> Iterator[str]:
    """What neither a file's status nor its lines tell."""
    modes = [_MODES.get(blob.mode, "a file") for blob in file.blobs.values()]
    if len(set(modes)) == 2:
        yield f"It was {modes[0]}, and is now {modes[1]}."
    elif modes[0] != "a plain file" and (len(modes) == 1 or modes[0] != "executable"):
        yield f"It is {modes[0]}."
    if lines and lines.is_crlf:
        yield "Its lines end with CRLF."
    if lines and _has_cut_lines(lines):
        yield f"A line is cut after {PART_CHARACTERS:,} characters, which is the limit."
    if lines and not lines.size:
        yield "It is empty."


def _placed(
    step: ReviewStep, lines: FileLines | None, since: int | None, round: int
) -> tuple[int | None, PlacedComment]:
    """Where a comment's line is now. One that a later round has replaced is found among what that round removed."""
    comment = step.comment
    assert comment
    if comment.line is None:
        return None, PlacedComment(step)
    if lines is None or comment.anchor is None:
        is_current = step.round == round
        position = lines.position_of(comment.side, comment.line) if lines and is_current else None
        return position, PlacedComment(step, not is_current)
    if number := find_line(lines.sides[comment.side], comment.anchor, comment.line):
        return lines.position_of(comment.side, number), PlacedComment(step)
    # Since a round, the old side is that round's file, and so has no line that the change had removed before.
    # A line that was removed since a round is not in the whole change, though a comment on it is up to date.
    is_outdated = comment.side == "new" or (since is None and step.round != round)
    number = find_line(lines.sides["old"], comment.anchor, comment.line)
    return (lines.position_of("old", number) if number else None), PlacedComment(step, is_outdated)


def _aimed_at(lines: FileLines, place: Place) -> list[int]:
    """The position of the line that a comment or a question is about, if there is one."""
    named = (lines.position_of(*line_named(name)) for name in (place.comment, place.why) if name and name != "file")
    return [position for position in named if position is not None]


def _start(lines: FileLines, comments: dict[int, list[PlacedComment]], place: Place) -> int:
    """Where to begin, so that a line or a comment which is aimed at is in this part."""
    found = [position for position, placed in comments.items() if any(each.step.seq == place.find for each in placed)]
    for position in (*found, *_aimed_at(lines, place)):
        if position >= PART_ROWS:
            return position - 10 * CONTEXT
    return place.start


def _visible(lines: FileLines, commented: Sequence[int], place: Place) -> list[range]:
    """The positions to draw, in order."""
    spans = lines.changed
    if not lines.only_added:
        spans += [range(position, position + 1) for position in (*commented, *_aimed_at(lines, place))]
        spans = [range(span.start - CONTEXT, span.stop + CONTEXT) for span in spans]
        spans.append(range(place.open_start, place.open_end))
    merged: list[range] = []
    for span in sorted(spans, key=lambda span: span.start):
        start = max(span.start, place.start)
        stop = min(span.stop, place.end, lines.size)
        if start >= stop:
            continue
        if merged and start <= merged[-1].stop:
            merged[-1] = range(merged[-1].start, max(stop, merged[-1].stop))
        else:
            merged.append(range(start, stop))
    return merged


def _items(lines: FileLines, comments: dict[int, list[PlacedComment]], place: Place) -> Iterator[Line | Gap | Rest]:
    end = min(place.end, lines.size)
    at = place.start
    rows = 0
    characters = 0
    for span in _visible(lines, list(comments), place):
        if at < span.start:
            yield _gap(lines, at, span.start)
        for position, row in enumerate(lines.rows(span), span.start):
            if rows >= PART_ROWS or characters >= PART_CHARACTERS:
                yield Rest(position, end)
                return
            rows += 1
            characters += len(row.text)
            side: Side = "old" if row.new is None else "new"
            number = row.new or row.old
            lacks_newline = lines.lacks_final_newline[side] and number == len(lines.sides[side]) and row.kind != "kept"
            yield Line(row, f"{side[0]}{number}", comments.get(position, []), lacks_newline)
        at = span.stop
    if at < end:
        yield _gap(lines, at, end)


def _gap(lines: FileLines, start: int, end: int) -> Gap:
    """Its heading is what git would choose: the last line that begins with a letter."""
    above = [row.text for row in lines.rows(range(max(start, end - PART_ROWS), end)) if row.text[:1].isalpha()]
    heading = above[-1].rstrip()[:100] if above and end < lines.size else ""
    return Gap(start, end, as_written(heading), start == 0, end == lines.size)


def _draw(body: FileBody, lines: FileLines, old: list[list[Style]], new: list[list[Style]], deadline: float) -> None:
    words = lru_cache(PART_ROWS)(changed_words)
    for line in body.lines:
        row = line.row
        number = row.new or row.old or 0
        syntax = new if row.new else old
        styles = syntax[number - 1] if number <= len(syntax) and len(row.text) <= LONGEST_LINE else []
        partner = row.partner if time.thread_time() < deadline else None
        if partner is not None and row.kind == "added":
            styles = [*styles, *words(partner, row.text)[1]]
        elif partner is not None:
            styles = [*styles, *words(row.text, partner)[0]]
        text = row.text.removesuffix("\r") if lines.is_crlf and not line.lacks_newline else row.text
        line.html = as_written(text[:PART_CHARACTERS], styles=styles, starts_file=number == 1)
