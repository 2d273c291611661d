import copy
import inspect
import pickle
from dataclasses import FrozenInstanceError, astuple, dataclass, field, replace

import pytest

from tackroom.core.frozen import frozen


def login(decorate):
    @decorate
    class Login:
        name: str
        key: str = field(default="", repr=False)
        note: str = field(default="", compare=False)

    return Login


@frozen
class Empty:
    """Has nothing."""


@pytest.mark.parametrize("decorate", [frozen, dataclass(frozen=True, slots=True)])
def test_it_compares_shows_and_refuses_as_a_dataclass_does(decorate):
    kind, twin = login(decorate), login(decorate)
    one = kind("ops", "secret", "first")
    assert repr(one) == "login.<locals>.Login(name='ops', note='first')"
    assert len({one, replace(one, note="second"), copy.deepcopy(one)}) == 1
    assert one not in (replace(one, key="other"), twin("ops", "secret", "first"), ("ops", "secret"))
    assert not hasattr(one, "__dict__")
    with pytest.raises(FrozenInstanceError):
        one.name = "root"


def test_a_record_with_no_fields_equals_its_copy_and_keeps_its_docstring():
    assert {pickle.loads(pickle.dumps(Empty()))} == {Empty()}
    assert Empty.__doc__ == "Has nothing."


def test_it_has_the_signature_of_a_dataclass_before_its_first_use_and_can_be_subclassed_either_way():
    @frozen
    class Base:
        name: str
        tags: list[str] = field(default_factory=list)

    @frozen
    class Ours(Base):
        size: int = 1

    @dataclass(frozen=True)
    class Theirs(Base):
        size: int = 2

    assert str(inspect.signature(Ours)) == "(name: str, tags: list[str] = <factory>, size: int = 1) -> None"
    assert [astuple(each("a")) for each in (Base, Ours, Theirs)] == [("a", []), ("a", [], 1), ("a", [], 2)]
    with pytest.raises(TypeError, match=r"Base.__init__\(\) missing 1 required positional argument: 'name'"):
        Base()
    with pytest.raises(FrozenInstanceError):
        del Ours("a").size
