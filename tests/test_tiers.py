"""The suite's own machinery: which tests `--fast` keeps, and the process that tests fork from."""

import subprocess
import sys

import pytest

from tests.support.repos import write_files

SAMPLE = """
import pytest
from tests.support.environment import require_service
from tests.support.repos import git

@pytest.fixture
def database():
    require_service(True, "a database")

def test_logic(): pass
def test_service(database): pass
def test_process(tmp_path): git(tmp_path, "version")
@pytest.mark.slow
def test_marked(): pass
@pytest.mark.fast
def test_kept(tmp_path): git(tmp_path, "version")
@pytest.mark.fast
def test_service_is_never_kept(database): pass
def test_hidden_service(request): request.getfixturevalue("database")
"""


@pytest.mark.parametrize(
    ("flags", "outcome"), [(["--fast"], "1 failed, 2 passed, 4 deselected"), ([], "1 failed, 6 passed in")]
)
def test_what_needs_a_service_or_a_process_is_slow_and_a_missing_mark_fails(tmp_path, pytestconfig, flags, outcome):
    write_files(tmp_path, {"tests/test_sample.py": SAMPLE})
    command = [sys.executable, "-m", "pytest", "-c", pytestconfig.inipath, "--rootdir", tmp_path, tmp_path, *flags]
    said = subprocess.run(command, cwd=pytestconfig.rootpath, capture_output=True, text=True).stdout
    assert outcome in said
    assert "::test_hidden_service" in said and "Add @pytest.mark.slow" in said


def test_the_parent_of_the_forks_loads(pytestconfig):
    """The fork server ignores an ImportError, and each fork would then silently do the imports for itself."""
    subprocess.run([sys.executable, "-c", "import tests.support.warmth"], cwd=pytestconfig.rootpath, check=True)
