"""The parsers that `syntax` checks files with. Each raises for a broken file, and imports its library lazily."""

import io
import json
import re
import warnings
from typing import NoReturn

from tackroom.core.util.jsonc import plain_json, without_comments
from tackroom.core.util.text import decode_text

# tomllib's time and memory grow with the square of the parts in a dotted key.
_TOML_KEY_PARTS = 64


class SyntaxNotChecked(Exception):
    """A file may be valid, but cannot be parsed within bounds. The message says why."""


def _text(data: bytes) -> str:
    return decode_text(data, errors="replace")


def parse_python(data: bytes) -> object:
    import ast

    with warnings.catch_warnings(action="ignore"):
        return ast.parse(data, "file")


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not JSON")


# Python takes NaN, which JSON lacks, and refuses very long integers, which JSON has.
_JSON = json.JSONDecoder(parse_int=str, parse_constant=_refuse_constant)


def parse_json(data: bytes) -> object:
    return _JSON.decode(_text(data))


def has_comments(data: bytes) -> bool:
    text = _text(data)
    return without_comments(text) != text


def parse_jsonc(data: bytes) -> None:
    text = plain_json(_text(data))
    if text.strip():
        _JSON.decode(text)


def parse_json_lines(data: bytes) -> None:
    for number, line in enumerate(_text(data).split("\n"), start=1):
        try:
            if line.strip():
                _JSON.decode(line)
        except json.JSONDecodeError as error:
            raise ValueError(f"{error.msg}: line {number} column {error.colno}") from None


def parse_notebook(data: bytes) -> None:
    notebook = json.loads(_text(data))
    if not isinstance(notebook, dict) or not isinstance(notebook.get("cells"), list) or "nbformat" not in notebook:
        raise ValueError("it must be an object with `nbformat` and a list of `cells`")
    for number, cell in enumerate(notebook["cells"], start=1):
        if not isinstance(cell, dict) or "cell_type" not in cell or "source" not in cell:
            raise ValueError(f"cell {number} must be an object with `cell_type` and `source`")


def parse_toml(data: bytes) -> object:
    import tomllib

    if any(line.count(b".") > _TOML_KEY_PARTS for line in data.split(b"\n")):
        raise SyntaxNotChecked(f"a line of it has over {_TOML_KEY_PARTS} dots")
    return tomllib.loads(decode_text(data))


def parse_xml(data: bytes) -> None:
    from xml.parsers import expat

    def stop_at_entity(*_: object) -> NoReturn:
        # A few nested entities can stand for gigabytes.
        raise SyntaxNotChecked("it declares entities")

    parser = expat.ParserCreate()
    parser.EntityDeclHandler = stop_at_entity
    try:
        parser.Parse(data, True)
    except (ValueError, LookupError):
        raise SyntaxNotChecked("the parser does not know its encoding") from None


def parse_python_ini(data: bytes) -> None:
    """Parse the INI file of a Python tool. Those read it with configparser, so what that refuses is broken."""
    _parse_ini(_text(data), strict=True)


def parse_ini(data: bytes) -> None:
    """Parse another program's INI file, which may have a key twice, or one with no value."""
    _parse_ini(re.sub(r"(?m)^([\w.!-][^=:\r\n]*+)\r?$", r"\1=", _text(data)), strict=False)


def _parse_ini(text: str, *, strict: bool) -> None:
    import configparser

    # configparser's time grows with the square of a run of blanks inside a line.
    text = re.sub(r"(?<=\S)[^\S\n]+", " ", text)
    configparser.RawConfigParser(strict=strict).read_string(text, "file")


def parse_csv(data: bytes) -> None:
    text = _text(data)
    header = re.search(r"(?m)^(?!#)[^,;\t|\n]*+[,;\t|].*", text)
    if header:
        unquoted = re.sub(r'"[^"]*"', "", header[0])
        _parse_table(text, max(",;\t|", key=unquoted.count), quoted=True)


def parse_tsv(data: bytes) -> None:
    """Parse a TSV file. Some programs quote their fields, and for others a quotation mark is an ordinary character."""
    try:
        _parse_table(_text(data), "\t", quoted=True)
    except ValueError:
        _parse_table(_text(data), "\t", quoted=False)


def _parse_table(text: str, delimiter: str, *, quoted: bool) -> None:
    """Check that every row is as wide as the header, which is the first row of several fields.

    A title above it, blank lines and comments are not rows.
    """
    import csv

    rows = csv.reader(
        io.StringIO(text, newline=""),
        delimiter=delimiter,
        quoting=csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE,
        skipinitialspace=True,
        strict=True,
    )
    width = 1
    try:
        for row in rows:
            if not "".join(row).strip() or row[0].startswith("#"):
                continue
            if width == 1:
                width = len(row)
            elif len(row) != width:
                raise ValueError(f"the header has {width} fields, and line {rows.line_num} has {len(row)}")
    except csv.Error as error:
        if "field limit" in str(error):
            raise SyntaxNotChecked("a field of it is too long") from None
        raise ValueError(f"a quotation mark is stray or not closed, by line {rows.line_num}") from None
