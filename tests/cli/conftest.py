import pytest

from tests.support.repos import make_repository, set_identity
from tests.support.serving import server  # noqa: F401


@pytest.fixture
def project(tmp_path):
    folder = make_repository(tmp_path / "project", {"a.txt": "one\n"})
    set_identity(folder)
    return folder
