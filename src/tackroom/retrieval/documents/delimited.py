"""Reading CSV and TSV files, as spreadsheets export them."""

import codecs
import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import islice

from tackroom.core.util.text import decode_text
from tackroom.retrieval.documents.content import Document, UnreadableDocument
from tackroom.retrieval.documents.limits import MAX_CHARACTERS, MAX_CSV_CELLS, require_at_most, require_room
from tackroom.retrieval.documents.tables import Row, sections_of

# Of two that fit equally, the earlier is taken: a comma is also a decimal mark.
_DELIMITERS = "\t;,|"
_DECLARED_DELIMITER = re.compile(r'"?sep=([^"\r\n])"?[\r\n]\n?', re.IGNORECASE)
_ROWS_SAMPLED = 50
_SAMPLE_CHARACTERS = 200_000
_RESAVE = "Save it as 'CSV UTF-8'"


def read_delimited(data: bytes) -> Document:
    text, notes = _decoded(data)
    require_room(len(text), MAX_CHARACTERS)
    csv.field_size_limit(max(csv.field_size_limit(), MAX_CHARACTERS))
    if declared := _DECLARED_DELIMITER.match(text):
        text = text[declared.end() :]
        delimiter = declared[1]
    else:
        delimiter = max(_DELIMITERS, key=lambda each: _fit(text[:_SAMPLE_CHARACTERS], each))
    misquoted = list[int]()
    rows = _rows(_records(text, delimiter, misquoted))
    if misquoted:
        notes.append(f"a quote is out of place in line {misquoted[0]:,}, so some cells may be split wrongly")
    return Document([*sections_of(rows, "", "", numbered=True)], notes)


def _decoded(data: bytes) -> tuple[str, list[str]]:
    """The text, and a note if its encoding is a guess."""
    try:
        if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            return data.decode("utf-16"), []
        if b"\0" in data:
            raise UnreadableDocument(f"it is binary, or text in an unknown encoding. {_RESAVE}")
        try:
            return decode_text(data), []
        except UnicodeDecodeError:
            return data.decode("cp1252"), [f"it is not UTF-8, and was read as Windows-1252. {_RESAVE} to be sure"]
    except UnicodeDecodeError:
        raise UnreadableDocument(f"it is text in an unknown encoding. {_RESAVE}") from None


def _fit(sample: str, delimiter: str) -> int:
    """How many of the first rows this delimiter splits into the same number of cells."""
    records = csv.reader(io.StringIO(sample, newline=""), delimiter=delimiter, skipinitialspace=True)
    widths = Counter(len(record) for record in islice(records, _ROWS_SAMPLED) if len(record) > 1)
    return max(widths.values(), default=0)


def _records(text: str, delimiter: str, misquoted: list[int]) -> Iterator[list[str]]:
    """Each record's cells. Where one has a stray quote, its line's number is added to `misquoted`.

    Such a record's lines are read one by one, since a quote that is never closed would swallow the rows after it.
    """
    read = partial(csv.reader, delimiter=delimiter, skipinitialspace=True)
    lines = io.StringIO(text, newline="").readlines()
    start = 0
    while start < len(lines):
        records = read(map(lines.__getitem__, range(start, len(lines))), strict=True)
        done = 0
        with suppress(csv.Error):
            for record in records:
                done = records.line_num
                yield record
            return
        misquoted.append(start + done + 1)
        # The line in which the error showed may begin a record that is sound.
        end = start + max(done + 1, records.line_num - 1)
        for line in lines[start + done : end]:
            quoted = next(read([line]))
            literal = next(read([line], quoting=csv.QUOTE_NONE))
            # Quotes stay as text, unless they pair up and hold a cell together.
            if line.count('"') % 2 or len(quoted) == len(literal):
                yield literal
            else:
                yield quoted
        start = end


def _rows(records: Iterable[list[str]]) -> dict[int, Row]:
    rows: dict[int, Row] = {}
    cells = 0
    width = 0
    for number, record in enumerate(records, start=1):
        cells += max(len(record), 1)
        if row := {column: " ".join(cell.split()) for column, cell in enumerate(record) if cell.strip()}:
            rows[number] = row
            width = max(width, len(record))
        require_at_most(max(cells, len(rows) * width), MAX_CSV_CELLS, "cells")
    return rows
