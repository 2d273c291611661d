"""Reading the rows of a CSV or JSON Lines file, as people save them. Only one row is in memory at a time."""

import csv
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import IO, Any

from pydantic_core import from_json

from tackroom.core.errors import UsageError
from tackroom.core.frozen import frozen
from tackroom.core.util.text import UTF8_BOM
from tackroom.evals.batch.cells import alternatives, converted

MAX_ROW_CHARACTERS = 4_000_000
_DELIMITERS = ",;\t"
_ROWS_SAMPLED = 50


@frozen
class InputRow:
    """One row of the input file."""

    # As a spreadsheet or an editor shows it.
    number: int
    value: Any = None
    # A row with a problem has no value.
    problem: str | None = None


@frozen
class Columns:
    """What is known of the columns before the file is read: the input's schema, and the names that the task uses."""

    schema: dict[str, Any]
    named: Sequence[str]

    @property
    def top(self) -> dict[str, Any]:
        return next(iter(alternatives(self.schema, self.schema)), {})

    @property
    def known(self) -> dict[str, str]:
        return {folded(name): name for name in (*self.named, *self.top.get("properties", ()))}


def folded(name: str) -> str:
    return re.sub(r"[\s_-]+", "", name).casefold()


def read_rows(path: Path, columns: Columns, on_note: Callable[[str], None]) -> Iterator[InputRow]:
    try:
        with path.open(encoding=UTF8_BOM, newline="") as file:
            start = file.read(4096)
            file.seek(0)
            if "\0" in start:
                raise UnicodeError
            if path.suffix.lower() in (".jsonl", ".ndjson", ".json") or start.lstrip().startswith("{"):
                yield from _json_rows(file, columns)
            else:
                yield from _table_rows(file, path, columns, on_note)
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror or 'it is not a plain file'}.") from None
    except UnicodeError:
        raise UsageError(f"{path} is not UTF-8 text. Save it as 'CSV UTF-8', or as JSON Lines in UTF-8.") from None


def _lines(file: IO[str]) -> Iterator[str]:
    while line := file.readline(MAX_ROW_CHARACTERS + 1):
        if len(line) > MAX_ROW_CHARACTERS:
            raise UsageError(f"{file.name} has a line of over {MAX_ROW_CHARACTERS:,} characters. Shorten it.")
        yield line


def _json_rows(file: IO[str], columns: Columns) -> Iterator[InputRow]:
    known = columns.known
    for number, line in enumerate(_lines(file), start=1):
        try:
            value = from_json(line, allow_inf_nan=False) if line.strip() else {}
        except ValueError as error:
            yield InputRow(number, problem=f"it is not JSON: {error}. Put one whole object on each line")
            continue
        if not isinstance(value, dict):
            yield InputRow(
                number, problem="it is no JSON object. Put one object on each line, with no list around them"
            )
            continue
        renamed = {known.get(folded(name), name): each for name, each in value.items()}
        if len(renamed) < len(value):
            yield InputRow(number, problem="two of its keys differ only in case or spacing. Keep one")
        elif value:
            yield InputRow(number, renamed)


def _records(file: IO[str], delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """Yield the rows that are not empty, without their empty cells at the end."""
    file.seek(0)
    csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW_CHARACTERS))
    reader = csv.reader(_lines(file), delimiter=delimiter, skipinitialspace=True, strict=True)
    number = 0
    try:
        for number, record in enumerate(reader, start=1):
            cells = [cell.strip().replace("\r\n", "\n") for cell in record]
            while cells and not cells[-1]:
                cells.pop()
            if cells and not (number == 1 and re.fullmatch("sep=.?", cells[0])):
                yield number, cells
    except csv.Error as error:
        raise UsageError(
            f"{file.name}, row {number + 1}: a quote is not closed, or text follows it ({error}). Inside a quoted "
            'cell, write a quote as "".'
        ) from None


def _layout(file: IO[str], columns: Columns) -> tuple[str, int, list[str]] | None:
    """Detect the delimiter, and the header with its number: those under which the rows are most like a table."""
    best = None
    known = columns.known
    refusal = None
    for delimiter in _DELIMITERS:
        try:
            sample = list(islice(_records(file, delimiter), _ROWS_SAMPLED))
        except UsageError as error:
            refusal = refusal or error
            continue
        if not sample:
            return None
        matches = [sum(folded(cell) in known for cell in cells) for _, cells in sample]
        # With no name to go by, a title is a row of one cell above rows of more.
        wide = [sum(map(bool, cells)) > 1 for _, cells in sample]
        at = 0
        if any(matches):
            at = matches.index(max(matches))
        elif _has_title(wide):
            at = wide.index(True)
        # Below rows that are already a table, a cell that happens to hold a column's name makes no header.
        if wide[at] and sum(sum(map(bool, cells)) >= len(sample[at][1]) for _, cells in sample[:at]) > matches[at]:
            at = wide.index(True)
        number, header = sample[at]
        fits = all(len(cells) <= len(header) for _, cells in sample[at:])
        score = (matches[at], len(header), fits)
        if best is None or score > best[0]:
            best = (score, (delimiter, number, header))
    if refusal and (best is None or (len(best[1][2]) == 1 and best[0][0] == 0)):
        raise refusal
    return best[1] if best else None


def _has_title(wide: list[bool]) -> bool:
    below = wide[wide.index(True) :] if any(wide) else []
    return len(below) > 1 and len(wide) - len(below) <= 3 and sum(below) > 0.8 * len(below)


def _table_rows(file: IO[str], path: Path, columns: Columns, on_note: Callable[[str], None]) -> Iterator[InputRow]:
    layout = _layout(file, columns)
    if layout is None:
        return
    delimiter, first, header = layout
    known = columns.known
    top = columns.top
    names = [known.get(folded(cell), cell) for cell in header]
    counts = Counter(map(folded, names))
    repeated = next((name for name in names if name and counts[folded(name)] > 1), None)
    if repeated:
        raise UsageError(f"{path}, row {first}: two columns are called '{repeated}'. Rename one.")
    missing = [name for name in (*top.get("required", ()), *columns.named) if folded(name) not in counts]
    if missing:
        hint = ""
        if missing[0] in columns.named:
            hint = f" For the text itself, write {{{{{missing[0]}}}}} in the task."
        raise UsageError(
            f"{path} has no column '{missing[0]}'. Its header, in row {first}, has: {', '.join(header)}.{hint}"
        )
    schemas = {name: alternatives(top.get("properties", {}).get(name), columns.schema) for name in names}
    for number, cells in _records(file, delimiter):
        if number < first:
            on_note(f"Row {number} of {path.name} is taken for a title. The header is row {first}.")
        elif number > first:
            yield _row(
                number, cells=cells, names=names, schemas=schemas, required=top.get("required", ()), delimiter=delimiter
            )


def _row(
    number: int,
    cells: list[str],
    names: list[str],
    schemas: dict[str, list[dict[str, Any]]],
    required: Sequence[str],
    delimiter: str,
) -> InputRow:
    if len(cells) > len(names) or any(cell and not name for name, cell in zip(names, cells, strict=False)):
        return InputRow(
            number, problem=f"it has a cell under no header. Put quotes around a cell that holds {delimiter!r}"
        )
    value = {}
    for name, cell in zip(names, cells + [""] * (len(names) - len(cells)), strict=True):
        try:
            if cell:
                value[name] = converted(cell, schemas[name], delimiter)
            elif name in required and any(schema.get("type") == "null" for schema in schemas[name]):
                value[name] = None
            elif name in required:
                raise ValueError("it is empty")
            elif name and not schemas[name]:
                value[name] = ""
        except ValueError as error:
            return InputRow(number, problem=f"column '{name}': {error}")
    return InputRow(number, value)
