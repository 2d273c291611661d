import copy
import pickle
from dataclasses import FrozenInstanceError, dataclass, field, replace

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
