"""Cutting a file into passages: at a heading where there is one, else between paragraphs, else between lines."""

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
    """`headings` are those that it stands under, which often name what its own words do not."""

    first_line: int
    last_line: int
    text: str
    headings: str


@frozen
class _Line:
    number: int
    text: str
    headings: str
    is_heading: bool


def cut(path: str, text: str) -> Iterator[Chunk]:
    held: list[_Line] = []
    size = 0
    for line in _lines(text, markdown=path.lower().endswith(_MARKDOWN)):
        while held and ((line.is_heading and size >= SHORTEST) or size + len(line.text) > LONGEST):
            end = len(held) if line.is_heading else _last_gap(held)
            yield from _chunk(held[:end])
            held = held[end:]
            size = sum(len(each.text) for each in held)
        if held or line.text.strip():
            held.append(line)
            size += len(line.text)
    yield from _chunk(held)


def _lines(text: str, *, markdown: bool) -> Iterator[_Line]:
    """Numbered as `read` numbers them, each with its line feed. One that is too long comes in parts."""
    titles: dict[int, str] = {}
    headings = ""
    fenced = False
    for number, line in enumerate(text.replace("\r\n", "\n").split("\n"), start=1):
        fenced ^= markdown and line.lstrip().startswith(("```", "~~~"))
        if heading := _HEADING.match(line) if markdown and not fenced else None:
            level = len(heading[1])
            titles = {above: title for above, title in titles.items() if above < level} | {level: heading[2][:100]}
            headings = " / ".join(titles.values())
        start = 0
        while len(line) - start >= LONGEST:
            end = line.rfind(" ", start + LONGEST // 2, start + LONGEST) + 1 or start + LONGEST
            yield _Line(number, line[start:end], headings, heading is not None and not start)
            start = end
        yield _Line(number, line[start:] + "\n", headings, heading is not None and not start)


def _last_gap(lines: list[_Line]) -> int:
    """Just after the last blank line that leaves a passage of some size, or else the end."""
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
