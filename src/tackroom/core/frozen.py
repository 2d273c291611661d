"""`@frozen` is `@dataclass(frozen=True, slots=True)` at an eighth of the price.

A dataclass compiles its methods when its module is imported, and tackroom has hundreds, which would be a third of a
command's start. These share every method but `__init__`, and that is compiled when it is first needed.
"""

from dataclasses import FrozenInstanceError, dataclass, field, fields, is_dataclass
from operator import attrgetter
from typing import Any, TypeVar, dataclass_transform

_T = TypeVar("_T")


@dataclass_transform(frozen_default=True, field_specifiers=(field,))
def frozen(cls: type[_T]) -> type[_T]:
    # Without a docstring, `dataclass` would work out a signature to make one from.
    described = cls.__doc__
    cls.__doc__ = "-"
    # Python 3.14.1 cannot give slots to a class that has no `__init__` of its own.
    cls.__init__ = lambda _: None  # type: ignore[assignment, method-assign]
    # A subclass must say what its base says.
    made: Any = dataclass(frozen=is_dataclass(cls), slots=True, init=False, eq=False, repr=False)(cls)
    made.__doc__ = described
    made.__dataclass_params__.frozen = True
    compared = attrgetter("__class__", *(each.name for each in fields(made) if each.compare))
    made.__init__ = _InitOnFirstUse(made)
    made.__eq__ = lambda one, other: compared(one) == compared(other) if type(other) is type(one) else NotImplemented
    made.__hash__ = lambda one: hash(compared(one))
    made.__repr__ = _shown
    made.__getstate__ = _values
    made.__setstate__ = _fill
    made.__setattr__ = made.__delattr__ = _refuse
    return made  # type: ignore[no-any-return]


class _InitOnFirstUse:
    """Puts in its own place the `__init__` that `dataclass` writes for a subclass with no further field."""

    def __init__(self, owner: Any) -> None:
        self._owner = owner

    def __get__(self, record: object, cls: type) -> Any:
        owner = self._owner
        twin = type(owner.__name__, (owner,), {"__doc__": "-", "__module__": owner.__module__})
        init = owner.__init__ = vars(dataclass(frozen=True, eq=False, repr=False)(twin))["__init__"]
        return init.__get__(record, cls)


def _shown(record: Any) -> str:
    parts = (f"{each.name}={getattr(record, each.name)!r}" for each in fields(record) if each.repr)
    return f"{type(record).__qualname__}({', '.join(parts)})"


def _values(record: Any) -> dict[str, Any]:
    return {each.name: getattr(record, each.name) for each in fields(record)}


def _fill(record: Any, values: dict[str, Any]) -> None:
    for name, value in values.items():
        object.__setattr__(record, name, value)


def _refuse(record: Any, name: str, *value: object) -> None:
    raise FrozenInstanceError(f"cannot change the field {name!r}")
