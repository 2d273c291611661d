import pytest

from tackroom.testing import StrictServer, say


@pytest.fixture
def server():
    with StrictServer(lambda _: say("Hello")) as started:
        yield started
