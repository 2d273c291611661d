"""`@frozen` is `@dataclass(frozen=True, slots=True)` at three fifths of the price.

A dataclass compiles its methods when its module is imported, and tackroom has hundreds, so that was a third of a
command's start. These share the three methods that need no compiling.
"""

from dataclasses import dataclass, field, fields
from operator import attrgetter
from typing import Any, TypeVar, dataclass_transform

_T = TypeVar("_T")


@dataclass_transform(frozen_default=True, field_specifiers=(field,))
def frozen(cls: type[_T]) -> type[_T]:
    # Without a docstring, `dataclass` would work out a signature to make one from.
    described, cls.__doc__ = cls.__doc__, "-"
    made: Any = dataclass(frozen=True, slots=True, eq=False, repr=False)(cls)
    made.__doc__ = described
    compared = attrgetter("__class__", *(each.name for each in fields(made) if each.compare))
    made.__eq__ = lambda one, other: compared(one) == compared(other) if type(other) is type(one) else NotImplemented
    made.__hash__ = lambda one: hash(compared(one))
    made.__repr__ = _shown
    return made  # type: ignore[no-any-return]


def _shown(record: Any) -> str:
    parts = (f"{each.name}={getattr(record, each.name)!r}" for each in fields(record) if each.repr)
    return f"{type(record).__qualname__}({', '.join(parts)})"
