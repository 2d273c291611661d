"""Fingerprints of live objects, which tell one user's `deps` from another's in any process.

A fingerprint covers what names somebody or something: an object's type, and the text, whole numbers and ids in its
attributes and dicts. It leaves out what changes as a program runs: lists, sets, floats, flags, times, and the standard
library's own objects, such as locks, loggers and sockets. It calls no property, so it causes no query.
"""

import hashlib
import os
import sys
import weakref
from argparse import Namespace
from collections import ChainMap, UserDict
from collections.abc import Iterator
from contextlib import suppress
from decimal import Decimal
from enum import Enum
from functools import WRAPPER_ASSIGNMENTS, partial
from pathlib import PurePath
from types import MappingProxyType, MemberDescriptorType, MethodType, ModuleType, SimpleNamespace
from uuid import UUID

from pydantic_core import MultiHostUrl, Url

from tackroom.core.frozen import frozen

# Far enough for `deps.client.session.headers["Authorization"]`. Below that lie a library's internals.
MAX_DEPTH = 5
MAX_VALUES = 5_000
# A larger dict or tuple is a cache or a table.
_MAX_ITEMS = 200
# The clients of Redis and MongoDB make these up in each process.
_IDS_OF_POOLS = ("_pool_id", "_topology_id")
# By `id`: a random name for each object that is alive.
_instances: dict[int, str] = {}


@frozen
class Fingerprint:
    """`values` is a digest of what an object holds now. `instance` names that very object, however it changes.

    It `is_opaque` if all that it holds is left out, so that `values` would be the same for every user.
    """

    type: str
    values: str
    instance: str
    is_opaque: bool


def fingerprint_of(value: object) -> Fingerprint:
    values = hashlib.sha256()
    has_values = False
    # Breadth first, so that what is nearest always counts.
    level: list[tuple[str, object]] = [("", value)]
    for _ in range(MAX_DEPTH + 1):
        below: list[tuple[str, object]] = []
        for path, each in level:
            if (text := _as_text(each)) is not None:
                values.update(ascii((path, text)).encode())
                has_values = True
            elif len(below) < MAX_VALUES:
                below += ((f"{path}.{name}", part) for name, part in _parts(each))
        level = below
    is_opaque = not has_values and not _holds_nothing(value)
    return Fingerprint(type(value).__qualname__, values.hexdigest(), _instance_name(value), is_opaque)


def _holds_nothing(value: object) -> bool:
    if isinstance(value, dict | tuple):
        return not value
    # A type that is written in C holds more than its attributes.
    return type(value).__new__ is object.__new__ and not any(_attributes(value))


def _as_text(value: object) -> str | None:
    if isinstance(value, Enum):
        return value.name
    if isinstance(value, str | int | UUID | PurePath | Url | MultiHostUrl) and not isinstance(value, bool):
        return str(value)
    # Some databases' drivers give every number so, also an id.
    if isinstance(value, Decimal) and value.as_tuple().exponent == 0:
        return str(value)
    return value.hex() if isinstance(value, bytes) else None


def _parts(value: object) -> list[tuple[str, object]]:
    if isinstance(value, dict | MappingProxyType):
        named = [(_as_text(key), part) for key, part in list(value.items())] if len(value) <= _MAX_ITEMS else []
        return sorted(((name, part) for name, part in named if name is not None), key=lambda pair: pair[0])
    if isinstance(value, tuple):
        return [(str(place), part) for place, part in enumerate(value)] if len(value) <= _MAX_ITEMS else []
    if isinstance(value, frozenset) and len(value) <= _MAX_ITEMS:
        return _parts(tuple(sorted(filter(None, map(_as_text, value)))))
    if isinstance(value, ChainMap):
        return _parts(tuple(value.maps))
    if isinstance(value, list):
        # HTTP clients keep their headers, and so a user's token, as a list of tuples of bytes.
        return _parts(tuple(each for each in value[:_MAX_ITEMS] if _is_header(each)))
    if isinstance(value, partial):
        return [("func", value.func), ("args", value.args), ("keywords", value.keywords)]
    if isinstance(value, MethodType):
        return [("self", value.__self__)]
    if isinstance(value, ModuleType):
        return [("name", value.__name__)]
    if isinstance(value, type) or (_is_standard(value) and not _is_record(value)):
        return []
    return sorted((pair for pair in _attributes(value) if not _is_bookkeeping(*pair)), key=lambda pair: pair[0])


def _is_bookkeeping(name: str, value: object) -> bool:
    """Whether an attribute is about the program itself, as a docstring or a connection pool's own id is."""
    is_process_id = "pid" in name and isinstance(value, int) and value == os.getpid()
    return is_process_id or name in WRAPPER_ASSIGNMENTS or name in _IDS_OF_POOLS


def _is_header(value: object) -> bool:
    return isinstance(value, tuple) and all(isinstance(part, bytes) for part in value)


def _is_standard(value: object) -> bool:
    return str(type(value).__module__).partition(".")[0] in sys.stdlib_module_names


def _is_record(value: object) -> bool:
    # A class that is made at run time may name a standard module as its own.
    is_made_at_run_time = type(value).__module__ in ("types", "builtins", "abc")
    return is_made_at_run_time or isinstance(value, SimpleNamespace | Namespace | UserDict)


def _attributes(value: object) -> Iterator[tuple[str, object]]:
    with suppress(AttributeError):
        yield from list(object.__getattribute__(value, "__dict__").items())
    for cls in type(value).__mro__:
        for name, slot in vars(cls).items() if "__slots__" in vars(cls) else ():
            if isinstance(slot, MemberDescriptorType):
                with suppress(AttributeError):
                    yield name, slot.__get__(value)


def _instance_name(value: object) -> str:
    if name := _instances.get(id(value)):
        return name
    name = os.urandom(16).hex()
    # An id is used again once its object is gone, so one whose end cannot be seen is not remembered.
    with suppress(TypeError):
        weakref.finalize(value, _instances.pop, id(value), None).atexit = False
        _instances[id(value)] = name
    return name
