"""The two tiers of tests. `--fast` leaves out each test that has the mark `slow`.

A test gets that mark by itself when its code, its fixtures or the helpers that they name use a service or start a
process, such as tackroom, git or a sandbox. One that is slow for another reason is marked by hand. `fast` keeps a test
that starts processes in the fast tier, but none that needs a service.
"""

import functools
import inspect
import re
from types import CodeType

import pytest

from tests.support import environment

_SERVICE = "require_service"
_PROCESSES = {"subprocess", "create_subprocess_exec", "TACKROOM", "PROCESSES", "backend_named"}
_SLOW_MODULE = re.compile(r"^pytestmark = .*\bpytest\.mark\.slow\b", re.MULTILINE)


def pytest_addoption(parser):
    parser.addoption("--fast", action="store_true", help="leave out the tests that are slow or need a service")


def pytest_ignore_collect(collection_path, config):
    """A module that is slow as a whole is not even imported, since some of their libraries take seconds to load."""
    if config.getoption("fast") and collection_path.match("test_*.py"):
        return bool(_SLOW_MODULE.search(collection_path.read_text())) or None
    return None


# First, so that `-m slow` sees the marks.
@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    for item in items:
        names = _names_used_by_test(item)
        starts_a_process = names & _PROCESSES and not item.get_closest_marker("fast")
        if _SERVICE in names or starts_a_process:
            item.add_marker("slow")
    if config.getoption("fast"):
        config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker("slow")])
        items[:] = [item for item in items if not item.get_closest_marker("slow")]


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    environment.services_allowed = item.get_closest_marker("slow") is not None


def _names_used_by_test(item):
    fixtures = [definitions[-1].func for definitions in item._fixtureinfo.name2fixturedefs.values()]
    return set().union(*map(_names_used_by, (item.function, *fixtures)))


@functools.cache
def _names_used_by(start):
    """Each name in a function's code, and in the code of the tests' own functions and classes that it leads to."""
    names = set()
    seen = set()
    waiting = [start]
    while waiting:
        value = waiting.pop()
        if not _is_test_code(value) or value in seen:
            continue
        seen.add(value)
        if inspect.isclass(value):
            waiting += [*vars(value).values(), *value.__bases__]
        else:
            function = inspect.unwrap(value)
            own = _names_in(function.__code__)
            names |= own
            named = [function.__globals__.get(name) for name in own]
            modules = [each for each in named if inspect.ismodule(each) and each.__name__.startswith("tests.")]
            waiting += [*named, *(vars(module).get(name) for module in modules for name in own)]
    return names


def _is_test_code(value):
    is_code = inspect.isroutine(value) or inspect.isclass(value)
    return is_code and str(getattr(value, "__module__", "")).startswith("tests.")


def _names_in(code):
    inner = (_names_in(constant) for constant in code.co_consts if isinstance(constant, CodeType))
    return set(code.co_names).union(*inner)
