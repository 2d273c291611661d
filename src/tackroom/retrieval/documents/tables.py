"""Finding the header among rows as people lay them out: under a title, in two tiers, or with gaps between the rows."""

import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby, pairwise, takewhile
from statistics import median_high

from tackroom.retrieval.documents.content import Section

# A row's cells that are not empty, by column. A merged cell is in each column that it covers.
Row = Mapping[int, str]

_ROWS_SAMPLED = 50
_MOST_TITLE_ROWS = 10
# A number, an amount, a date or a time: digits, and no letter.
_NUMBER = re.compile(r"\W*\d[\d\W]*")
_YEAR = re.compile(r"\b(19|20)\d\d\b")


def sections_of(rows: Mapping[int, Row], location: str, headings: str, *, numbered: bool) -> Iterator[Section]:
    """The tables in these rows, which are given by their numbers, and the titles above them."""
    for numbers in _tables(rows):
        at = _header_index([rows[number] for number in numbers[:_ROWS_SAMPLED]])
        titles = [rows[number] for number in numbers[:at]]
        header = dict(rows[numbers[at]])
        body = numbers[at + 1 :]
        if titles and _is_upper_tier(titles[-1], header):
            for column, group in titles.pop().items():
                header[column] = " ".join(dict.fromkeys([group, header.get(column, group)]))
        if not body:
            titles.append(header)
        if titles:
            yield Section(location, headings, "\n".join(_title_line(row) for row in titles))
        if body:
            columns = sorted(set(header).union(*(rows[number] for number in body)))
            yield Section(
                location,
                headings,
                columns=[header.get(column, "") for column in columns],
                rows=[[rows[number].get(column, "") for column in columns] for number in body],
                row_numbers=body if numbered else (),
            )


def _tables(rows: Mapping[int, Row]) -> list[list[int]]:
    """The row numbers of each table. After empty rows a table goes on, unless what follows has a header of its own."""
    tables: list[list[int]] = []
    for _, run in groupby(enumerate(sorted(rows)), lambda pair: pair[1] - pair[0]):
        block = [number for _, number in run]
        sample = [rows[number] for number in block[:_ROWS_SAMPLED]]
        if tables and not _starts_a_table(sample, [rows[number] for number in tables[-1][:_ROWS_SAMPLED]]):
            tables[-1] += block
        else:
            tables.append(block)
    return tables


def _starts_a_table(block: Sequence[Row], above: Sequence[Row]) -> bool:
    known = set[int]().union(*above)
    header, *body = block[_header_index(block) :]
    if not body:
        # With no table above it either, a single row may be a header with a gap under it.
        return len(above) == 1 and not header.keys() <= known
    if (header.keys() - known) & set[int]().union(*body):
        return True
    if len(header) < 2:
        return not header.keys() <= known
    if any(_is_quantity(cell) and _is_quantity(above[-1].get(column, "")) for column, cell in header.items()):
        # One more row, whatever it has in its other cells, such as "n/a" among numbers.
        return False
    if not header.keys() <= known:
        return True
    # A name over a column of numbers.
    return any(
        not _NUMBER.fullmatch(name) and all(_NUMBER.fullmatch(row.get(column, "")) for row in body[:3])
        for column, name in header.items()
    )


def _header_index(rows: Sequence[Row]) -> int:
    """The first row that is no title, or else the first of all."""
    usual = median_high([len(row) for row in rows if len(_runs(row)) > 1] or [1])
    for at, (row, below) in enumerate(pairwise(rows[: _MOST_TITLE_ROWS + 2])):
        lacks_only_corner = sorted(row) == sorted(below)[1:] and len(_runs(row)) == len(row)
        is_title = not lacks_only_corner and (len(_runs(row)) == 1 < usual or len(row) * 2 <= usual)
        # Such as "Exported | 2026-03-01".
        is_remark = len(row) < usual and len(row) <= 2 and _has_number(row) and not lacks_only_corner
        if not (is_title or is_remark or _is_upper_tier(row, below) or _is_above_a_better(rows[at:], usual)):
            return at
    return 0


def _is_above_a_better(rows: Sequence[Row], usual: int) -> bool:
    """Whether the first row has gaps, and the last row of words above the numbers has none."""
    words = [*takewhile(lambda row: not _has_number(row), rows)]
    if not 1 < len(words) < min(len(rows), _MOST_TITLE_ROWS) or len(_runs(words[-1])) < usual:
        return False
    return not set(sorted(words[-1])[1:]) <= rows[0].keys()


def _is_upper_tier(row: Row, below: Row) -> bool:
    """Whether merged cells in this row group the column names in the next."""
    return 1 < len(_runs(row)) < len(row) and len(_runs(below)) > len(_runs(row)) and not _has_number(below)


def _title_line(row: Row) -> str:
    """Equal numbers side by side are values, and no merged cell."""
    if _has_number(row):
        return " | ".join(row[column] for column in sorted(row))
    return " | ".join(_runs(row))


def _runs(row: Row) -> list[str]:
    """The cells from left to right, with a merged one once."""
    return [text for text, _ in groupby(row[column] for column in sorted(row))]


def _is_quantity(cell: str) -> bool:
    """Whether it is a number that could not name a column, as a year or a date does."""
    return bool(_NUMBER.fullmatch(cell)) and not _YEAR.search(cell)


def _has_number(row: Row) -> bool:
    return any(map(_NUMBER.fullmatch, row.values()))
