"""Chunking: cutting a file at a heading where there is one, else between paragraphs, else between lines."""

import re
from collections.abc import Iterator

from tackroom.core.frozen import frozen

# About 300 tokens of English, and little more than a small embedding model reads.
LONGEST = 1200
SHORTEST = 200
_HEADING = re.compile(r"(#{1,6})\s+(\S.*)")
_MARKDOWN = (".md", ".markdown", ".mdx")


@frozen
class Chunk:
    """A piece of a file that is indexed and retrieved as one."""

    first_line: int
    last_line: int
    text: str
    # The headings that it stands under, which often name what its own text does not.
    headings: str
    # Its place in a document, where its lines are both 0.
    location: str | None = None


@frozen
class _Line:
    """A line of a file, or a part of one that is too long."""

    number: int
    text: str
    headings: str
    is_heading: bool


def cut(path: str, text: str) -> Iterator[Chunk]:
    """Split a file into chunks of at most `LONGEST` characters."""
    pending: list[_Line] = []
    size = 0
    for line in _lines(text, markdown=path.lower().endswith(_MARKDOWN)):
        while pending and ((line.is_heading and size >= SHORTEST) or size + len(line.text) > LONGEST):
            end = len(pending) if line.is_heading else _last_gap(pending)
            yield from _chunk(pending[:end])
            pending = pending[end:]
            size = sum(len(each.text) for each in pending)
        if pending or line.text.strip():
            pending.append(line)
            size += len(line.text)
    yield from _chunk(pending)


def _lines(text: str, *, markdown: bool) -> Iterator[_Line]:
    """Yield the lines, numbered as `read` numbers them, each with its line feed. A long one comes in parts."""
    titles: dict[int, str] = {}
    headings = ""
    fenced = False
    for number, line in enumerate(text.replace("\r\n", "\n").split("\n"), start=1):
        if markdown and line.lstrip().startswith(("```", "~~~")):
            fenced = not fenced
        heading = _HEADING.match(line) if markdown and not fenced else None
        if heading:
            level = len(heading[1])
            titles = {above: title for above, title in titles.items() if above < level} | {level: heading[2][:100]}
            headings = " / ".join(titles.values())
        start = 0
        while len(line) - start >= LONGEST:
            space = line.rfind(" ", start + LONGEST // 2, start + LONGEST)
            end = space + 1 if space >= 0 else start + LONGEST
            yield _Line(number, line[start:end], headings, heading is not None and not start)
            start = end
        yield _Line(number, line[start:] + "\n", headings, heading is not None and not start)


def _last_gap(lines: list[_Line]) -> int:
    """Where to cut: just after the last blank line that leaves a chunk of some size, or else at the end."""
    size = 0
    gap = len(lines)
    for at, line in enumerate(lines, start=1):
        size += len(line.text)
        if size >= SHORTEST and not line.text.strip():
            gap = at
    return gap


def _chunk(lines: list[_Line]) -> Iterator[Chunk]:
    if filled := [at for at, line in enumerate(lines) if line.text.strip()]:
        lines = lines[filled[0] : filled[-1] + 1]
        yield Chunk(lines[0].number, lines[-1].number, "".join(line.text for line in lines).rstrip(), lines[0].headings)
