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
    docstring = cls.__doc__
    cls.__doc__ = "-"
    # Python 3.14.1 cannot give slots to a class that has no `__init__` of its own.
    cls.__init__ = lambda _: None  # type: ignore[assignment, method-assign]
    # A subclass must say what its base says.
    made: Any = dataclass(frozen=is_dataclass(cls), slots=True, init=False, eq=False, repr=False)(cls)
    made.__doc__ = docstring
    made.__dataclass_params__.frozen = True
    compared = attrgetter("__class__", *(each.name for each in fields(made) if each.compare))
    made.__init__ = _InitOnFirstUse(made)
    made.__eq__ = lambda one, other: compared(one) == compared(other) if type(other) is type(one) else NotImplemented
    made.__hash__ = lambda one: hash(compared(one))
    made.__repr__ = _repr
    made.__getstate__ = _get_state
    made.__setstate__ = _set_state
    made.__setattr__ = _refuse_change
    made.__delattr__ = _refuse_change
    return made  # type: ignore[no-any-return]


class _InitOnFirstUse:
    """A descriptor that compiles `__init__` on first use, and replaces itself with it.

    That `__init__` is the one which `dataclass` writes for a subclass with no further field.
    """

    def __init__(self, owner: Any) -> None:
        self._owner = owner

    def __get__(self, record: object, cls: type) -> Any:
        owner = self._owner
        subclass = type(owner.__name__, (owner,), {"__doc__": "-", "__module__": owner.__module__})
        init = vars(dataclass(frozen=True, eq=False, repr=False)(subclass))["__init__"]
        owner.__init__ = init
        return init.__get__(record, cls)


def _repr(record: Any) -> str:
    parts = (f"{each.name}={getattr(record, each.name)!r}" for each in fields(record) if each.repr)
    return f"{type(record).__qualname__}({', '.join(parts)})"


def _get_state(record: Any) -> dict[str, Any]:
    return {each.name: getattr(record, each.name) for each in fields(record)}


def _set_state(record: Any, values: dict[str, Any]) -> None:
    for name, value in values.items():
        object.__setattr__(record, name, value)


def _refuse_change(record: Any, name: str, *value: object) -> None:
    raise FrozenInstanceError(f"cannot change the field {name!r}")
