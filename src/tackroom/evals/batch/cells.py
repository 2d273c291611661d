"""Converting a spreadsheet's cell to the value that the input schema asks for. What is ambiguous is refused."""

import re
from contextlib import suppress
from datetime import date, datetime
from typing import Any

from pydantic_core import from_json

_TRUTH = {"true": True, "yes": True, "y": True, "1": True, "false": False, "no": False, "n": False, "0": False}
_GROUPED = r"[+-]?[1-9]\d{{0,2}}(?:{group}\d{{3}})+(?:{point}\d+)?"
_WITH_A_MONTH_NAME = ("%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y")
_MAX_REFERENCES = 20


def alternatives(schema: Any, root: dict[str, Any], depth: int = 0) -> list[dict[str, Any]]:
    """Return the plain schemas that a value may fit, with references followed and unions spread."""
    if not isinstance(schema, dict) or depth > _MAX_REFERENCES:
        return []
    reference = schema.get("$ref", "")
    if str(reference).startswith("#/"):
        target: Any = root
        for step in reference.split("/")[1:]:
            target = target.get(step) if isinstance(target, dict) else None
        return alternatives(target, root, depth + 1)
    parts = [*schema.get("anyOf", ()), *schema.get("oneOf", ()), *schema.get("allOf", ())]
    if parts:
        return [each for part in parts for each in alternatives(part, root, depth + 1)]
    kinds = schema.get("type")
    return [schema | {"type": kind} for kind in kinds] if isinstance(kinds, list) else [schema]


def converted(text: str, schemas: list[dict[str, Any]], delimiter: str) -> Any:
    """Convert a cell's text, or raise `ValueError` with the fix. Where text is allowed, it stays text."""
    options = [each for schema in schemas for each in schema.get("enum", ())]
    same = [each for each in options if str(each).casefold() == text.casefold()]
    if len(same) == 1:
        return same[0]
    kinds = {schema.get("type"): schema for schema in schemas}
    if "string" in kinds and "number" in kinds:
        # A `Decimal` is either. As text it loses no digit.
        plain = _with_a_point(text, delimiter, whole=False)
        return plain if re.fullmatch(r"[+-]?\d+(\.\d+)?", plain, re.ASCII) else text
    if "string" in kinds:
        return _date(text) if kinds["string"].get("format") == "date" else text
    if "boolean" in kinds and (text.casefold() in _TRUTH or kinds.keys() <= {"boolean", "null"}):
        if text.casefold() not in _TRUTH:
            raise ValueError(f"'{text}' is neither true nor false")
        return _TRUTH[text.casefold()]
    if "number" in kinds or "integer" in kinds:
        return _number(text, delimiter, whole="number" not in kinds)
    if "array" in kinds or "object" in kinds:
        try:
            return from_json(text, allow_inf_nan=False)
        except ValueError:
            raise ValueError("""a list or an object must be JSON, such as ["a", "b"]""") from None
    return text


def _with_a_point(text: str, delimiter: str, *, whole: bool) -> str:
    plain = re.sub(r"(?<=\d)[ \u00a0\u202f'](?=\d{3}(\D|$))", "", text).replace("\u2212", "-")
    # Where cells are split by semicolons the comma is the decimal mark, so there a point may group thousands.
    if re.fullmatch(r"[+-]?[1-9]\d{0,2}" + ("[.,]" if delimiter == ";" or whole else ",") + r"\d{3}", plain):
        digits = re.sub("[.,]", "", plain)
        decimal = re.sub("[.,]", ".", plain)
        choices = digits if whole else f"{digits} or {decimal}0"
        raise ValueError(f"'{text}' could be {digits} or {float(decimal):g}. Write it as {choices}")
    if re.fullmatch(_GROUPED.format(group=",", point=r"\."), plain):
        plain = plain.replace(",", "")
    elif re.fullmatch(_GROUPED.format(group=r"\.", point=","), plain) and not re.fullmatch(r"[^.]*\.\d+", plain):
        plain = plain.replace(".", "")
    return plain.replace(",", ".")


def _number(text: str, delimiter: str, *, whole: bool) -> int | float:
    plain = _with_a_point(text, delimiter, whole=whole)
    if found := re.fullmatch(r"([+-]?\d{1,300})(\.0*)?", plain, re.ASCII):
        return int(found[1])
    if whole and "e" in plain.lower() and re.fullmatch(r"[\d.+-]+[eE][+-]?\d+", plain):
        raise ValueError(f"'{text}' has lost digits to a spreadsheet. Format the column as text, and enter them again")
    if whole or not re.fullmatch(r"[+-]?\d{0,100}\.?\d+([eE][+-]?\d{1,2})?", plain, re.ASCII):
        kind = "whole number" if whole else "number"
        raise ValueError(f"'{text}' is not a {kind}. Write digits alone, with no unit or symbol")
    return float(plain)


def _date(text: str) -> str:
    for form in _WITH_A_MONTH_NAME:
        with suppress(ValueError):
            return datetime.strptime(re.sub(r"[\s,.-]+", " ", text), form).date().isoformat()
    found = re.fullmatch(r"(\d{1,4})([-/.])(\d{1,2})\2(\d{1,4})(?:[ T]0?0:00(?::00)?)?", text, re.ASCII)
    orders = []
    if found:
        first, middle, last = (int(found[group]) for group in (1, 3, 4))
        if len(found[1]) == 4:
            orders.append((first, middle, last))
        if len(found[4]) == 4:
            orders += [(last, middle, first), (last, first, middle)]
    readings = sorted(set(filter(None, (_valid(*order) for order in orders))))
    if len(readings) > 1:
        raise ValueError(f"'{text}' could be {' or '.join(readings)}. Write it as one of those")
    if not readings:
        raise ValueError(f"'{text}' is not a date with a year of four digits. Write it like 2026-01-31")
    return readings[0]


def _valid(year: int, month: int, day: int) -> str | None:
    try:
        return date(year, month, day).isoformat()
    except ValueError:
        return None
