"""What a program's function returned, as JSON that holds all of it.

An object's print is no stand-in for it: that of an array or a data frame leaves out most of the values, and most others
show only an address. NumPy, pandas and polars are never imported here, as a value of theirs means that they are loaded.
"""

import dataclasses
import math
import sqlite3
import sys
from collections.abc import Iterator, Mapping, Sequence, Set, ValuesView
from itertools import islice
from types import SimpleNamespace
from typing import Any

from pydantic_core import to_json

MAX_VALUES = 5_000_000
MAX_DEPTH = 100
_SCALARS = (type(None), bool, int, float)
# An object with one of these holds other values, which its print may abbreviate.
_OF_CONTAINERS = ("__len__", "__iter__", "__getitem__", "__array__")


class NoFaithfulForm(Exception):
    """A value cannot be written as JSON without losing some of it. The message says why."""


def faithful_json(value: object) -> str:
    problems: list[NoFaithfulForm] = []

    def fallback(unknown: object) -> object:
        try:
            return _plain(_contents(unknown), 0)
        except NoFaithfulForm as problem:
            # pydantic wraps it in an error of its own, with other words.
            problems.append(problem)
            raise

    try:
        return to_json(_plain(value, 0), fallback=fallback).decode()
    except NoFaithfulForm:
        raise
    except Exception as error:
        raise (problems or [NoFaithfulForm(f"it cannot be written as JSON ({error})")])[0] from None


def _plain(value: Any, depth: int) -> Any:
    """Convert what pydantic would write wrongly or not at all. It takes pandas' NaT for a date, for example."""
    if type(value) in _SCALARS:
        return value
    if depth > MAX_DEPTH:
        raise NoFaithfulForm(f"it holds itself, or is nested more than {MAX_DEPTH} deep")
    if type(value) is str:
        return value if value.isascii() else value.encode(errors="backslashreplace").decode()
    if isinstance(value, bytes | bytearray):
        try:
            return value.decode()
        except UnicodeDecodeError:
            return repr(bytes(value))
    if isinstance(value, dict):
        return {_key(key, depth): _plain(each, depth + 1) for key, each in value.items()}
    if isinstance(value, list | tuple | set | frozenset):
        return [_plain(each, depth + 1) for each in value]
    if isinstance(value, Iterator):
        # It may never end.
        first = list(islice(value, MAX_VALUES + 1))
        if len(first) > MAX_VALUES:
            raise NoFaithfulForm(f"it yields over {MAX_VALUES:,} values")
        return _plain(first, depth)
    if dataclasses.is_dataclass(type(value)) and not hasattr(value, "__pydantic_serializer__"):
        return {field.name: _plain(getattr(value, field.name), depth + 1) for field in dataclasses.fields(value)}
    for library, convert in (("pandas", _from_pandas), ("polars", _from_polars), ("numpy", _from_numpy)):
        module = sys.modules.get(library)
        if module and (converted := convert(module, value)) is not value:
            return _plain(converted, depth + 1)
    return value


def _key(key: Any, depth: int) -> Any:
    if isinstance(key, tuple):
        return tuple(_key(each, depth + 1) for each in key)
    return key if isinstance(key, frozenset) or dataclasses.is_dataclass(key) else _plain(key, depth + 1)


def _contents(value: Any) -> Any:
    """The contents of an object that pydantic does not know."""
    if (plain := _plain(value, 0)) is not value:
        return plain
    kind: Any = type(value)
    if isinstance(value, Mapping | sqlite3.Row):
        return dict(value)
    if isinstance(value, SimpleNamespace):
        return vars(value)
    if isinstance(value, Sequence | Set | ValuesView):
        _require_room(len(value))
        return list(value)
    # The tensors of PyTorch and JAX, and Arrow's tables.
    for method in ("tolist", "to_pylist"):
        if hasattr(kind, method):
            _require_room(math.prod(getattr(value, "shape", ())))
            return getattr(value, method)()
    # An id, an amount or a URL, whose author has said how it is written.
    if kind.__str__ is not object.__str__ and not any(hasattr(kind, name) for name in _OF_CONTAINERS):
        return str(value)
    raise NoFaithfulForm(f"an object of type {kind.__qualname__} has no faithful form as text or JSON")


def _require_room(count: int) -> None:
    if count > MAX_VALUES:
        raise NoFaithfulForm(f"it has {count:,} values, and the most is {MAX_VALUES:,}")


def _table(columns: Sequence[Any], rows: Iterator[Any]) -> dict[str, Any]:
    """Rows are lists and not objects, since two columns may have one name."""
    return {"columns": list(columns), "rows": list(rows)}


def _from_numpy(numpy: Any, value: Any) -> Any:
    if isinstance(value, numpy.dtype):
        return str(value)
    if not isinstance(value, numpy.ndarray | numpy.generic):
        return value
    _require_room(value.size)
    # For these, `tolist` gives bare nanoseconds, drops the names of fields, or returns the same NumPy type.
    if value.dtype.kind not in "mM" and not value.dtype.names and value.dtype.char not in "gG":
        return value.tolist()
    if value.ndim:
        return list(value.A if isinstance(value, numpy.matrix) else value)
    if isinstance(value, numpy.ndarray):
        return value[()]
    if value.dtype.names:
        return {name: value[name] for name in value.dtype.names}
    return None if str(value) == "NaT" else str(value)


def _from_pandas(pandas: Any, value: Any) -> Any:
    if value is pandas.NaT or value is pandas.NA:
        return None
    if isinstance(value, pandas.Timestamp | pandas.Timedelta):
        return value.isoformat()
    if isinstance(value, pandas.Period | pandas.Interval):
        return str(value)
    if isinstance(value, pandas.Series) and not _has_labels(pandas, value.index):
        return _pandas_values(value)
    if isinstance(value, pandas.Index | pandas.api.extensions.ExtensionArray):
        return _pandas_values(value)
    if isinstance(value, pandas.Series):
        return value.to_frame("value" if value.name is None else value.name)
    if not isinstance(value, pandas.DataFrame):
        return value
    _require_room(value.size)
    names = list(value.columns)
    columns = [column for _, column in value.items()]
    if _has_labels(pandas, value.index):
        names[:0] = ["index" if name is None else name for name in value.index.names]
        columns[:0] = map(value.index.get_level_values, range(value.index.nlevels))
    return _table(names, zip(*(_pandas_values(column) for column in columns), strict=True))


def _has_labels(pandas: Any, index: Any) -> bool:
    """Whether an index says more than the order of the rows."""
    return any(name is not None for name in index.names) or not index.equals(pandas.RangeIndex(len(index)))


def _pandas_values(column: Any) -> list[Any]:
    """In pandas, NaN means that a value is missing."""
    _require_room(len(column))
    return [None if isinstance(each, float) and math.isnan(each) else each for each in column.tolist()]


def _from_polars(polars: Any, value: Any) -> Any:
    if isinstance(value, polars.DataFrame):
        _require_room(value.height * value.width)
        return _table(value.columns, zip(*(_from_polars(polars, each) for each in value.get_columns()), strict=True))
    if not isinstance(value, polars.Series):
        return value
    _require_room(len(value))
    # Python's own dates would drop the nanoseconds.
    if value.dtype == polars.Datetime and value.dtype.time_unit == "ns":
        return value.dt.to_string("iso:strict").to_list()
    return value.to_list()
