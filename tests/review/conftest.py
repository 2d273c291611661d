import pytest

from tests.review.team import Team
from tests.support.serving import server  # noqa: F401


@pytest.fixture
def team(tmp_path, home):
    made = Team(tmp_path, home)
    yield made
    made.store.close()
