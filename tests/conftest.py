"""Every test runs in an environment of its own making: no real key, home folder or git setting can reach it."""

import os
from pathlib import Path

import pytest

from tackroom.sessions.opening import open_store
from tests.support import forking
from tests.support.engines import running_postgres
from tests.support.environment import clean_environment
from tests.support.gitea import running_gitea


@pytest.fixture(scope="session")
def postgres():
    with running_postgres() as running:
        yield running


@pytest.fixture(scope="session")
def gitea():
    with running_gitea() as running:
        yield running


@pytest.fixture(params=["sqlite", pytest.param("postgresql", marks=pytest.mark.slow)])
def new_store(request, home):
    """Opens the test's store, as another process would. The test runs once on each kind of database."""
    url, opened = request.getfixturevalue("postgres").new_database() if request.param == "postgresql" else None, []
    yield lambda: opened.append(open_store(home, url)) or opened[-1]
    for store in opened:
        store.close()


@pytest.fixture(autouse=True, scope="session")
def commands_used(tmp_path_factory, worker_id):
    own = tmp_path_factory.getbasetemp()
    forking.uses = (own if worker_id == "master" else own.parent) / "commands-used"
    forking.uses.mkdir(exist_ok=True)


@pytest.fixture(autouse=True)
def home(tmp_path_factory):
    """The test's TACKROOM_HOME."""
    outer = dict(os.environ)
    inner = clean_environment(tmp_path_factory.mktemp("user"))
    os.environ.clear()
    os.environ.update(inner)
    yield Path(inner["TACKROOM_HOME"])
    os.environ.clear()
    os.environ.update(outer)


def pytest_collection_modifyitems(items):
    """The longest tests start first, so that no worker is left alone with one at the end.

    The first worker then also runs the whole fleet, whose servers each worker would otherwise start for itself.
    """
    items.sort(key=lambda item: item.path.parent.name not in ("crash", "fleet"))
