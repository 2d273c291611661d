import os

import pytest

from tests.support.engines import no_statement_on_the_loop, running_fleet


@pytest.fixture(scope="session")
def engines(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fleet")
    with no_statement_on_the_loop(folder / "statements") as watched, running_fleet(folder) as running:
        running.worker("--pool", "default", env={"ON_THE_WORKER": "scripted-key"} | watched)
        running.standing = running.workers[:]
        yield running


@pytest.fixture
def fleet(engines, home):
    """The pool `default` always has a worker. A test that ends workers starts its own, for a pool of its own."""
    os.environ.update(engines.variables)
    yield engines
    for worker in engines.workers[len(engines.standing) :]:
        worker.kill()
