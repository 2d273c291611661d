"""Chunking a document. No chunk spans two locations, and each chunk of a table has its column names."""

import textwrap
from collections.abc import Iterator, Sequence
from itertools import pairwise

from tackroom.retrieval.documents.content import Document, Section, table_line
from tackroom.retrieval.knowledge.chunking import LONGEST, Chunk, cut

_NAME_CHARACTERS = 100


def cut_document(document: Document) -> Iterator[Chunk]:
    for section, following in pairwise([*document.sections, Section()]):
        if section.columns:
            yield from _cut_table(section)
        elif not _only_introduces(section, following):
            yield from (_chunk(section, text) for text in _pieces(section.text))


def _only_introduces(section: Section, following: Section) -> bool:
    """Whether it is a bare heading that the next section's location repeats. Alone, it would answer nothing."""
    is_heading = section.text.startswith("#") and "\n" not in section.text
    return is_heading and section.text.lstrip("# ") in following.location


def _cut_table(table: Section) -> Iterator[Chunk]:
    header = table_line(table.columns)
    lines = [*map(table_line, table.rows)]
    start = 0
    while start < len(lines):
        end = start
        size = len(header)
        while end < len(lines) and size + 1 + len(lines[end]) <= LONGEST:
            size += 1 + len(lines[end])
            end += 1
        if end > start:
            yield _chunk(table, "\n".join([header, *lines[start:end]]), table.row_numbers[start:end])
        else:
            end += 1
            numbers = table.row_numbers[start:end]
            yield from (_chunk(table, text, numbers) for text in _cut_row(table.columns, table.rows[start]))
        start = end
    # A name that `_cut_row` shortened, or that has no value in any row, is still a part of the document.
    if all(len(header) + 1 + len(line) > LONGEST for line in lines):
        yield from (_chunk(table, text) for text in _pieces(header))


def _cut_row(columns: Sequence[str], row: Sequence[str]) -> Iterator[str]:
    """A row that is too long to go under the header, with each cell after its column's name."""
    lines = []
    for name, cell in zip(columns, row, strict=True):
        label = f"{name[:_NAME_CHARACTERS]}: " if name else ""
        lines += [label + piece for piece in textwrap.wrap(cell, LONGEST - len(label) - 1)]
    return _pieces("\n".join(lines))


def _pieces(text: str) -> Iterator[str]:
    return (chunk.text for chunk in cut("", text))


def _chunk(section: Section, text: str, rows: Sequence[int] = ()) -> Chunk:
    places = [section.location] if section.location else []
    if len(rows) > 1:
        places.append(f"rows {rows[0]}-{rows[-1]}")
    elif rows:
        places.append(f"row {rows[0]}")
    return Chunk(0, 0, text, section.headings, ", ".join(places) or None)
