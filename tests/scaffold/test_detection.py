import json
import venv

import pytest

from tackroom.config.package_indexes import python_index
from tackroom.scaffold import detection
from tackroom.scaffold.python_needs import python_needs
from tests.support.repos import git, make_repository, write_files

PROJECT = '[project]\nname = "shop"\n'
FROM_GIT = PROJECT + '[build-system]\nrequires = ["hatchling", "hatch-vcs"]\n'


@pytest.mark.parametrize(
    ("files", "wanted"),
    [
        ({"pyproject.toml": PROJECT}, "-e ."),
        ({"pyproject.toml": PROJECT + "optional-dependencies = {dev = [], tests = []}"}, "-e '.[tests]'"),
        ({"pyproject.toml": PROJECT + "[dependency-groups]\ndocs = []\ndev = []"}, "-e . --group dev"),
        ({"setup.py": "setup(extras_require={'socks': [], 'testing': []})"}, "-e '.[testing]'"),
        ({"setup.py": "", "setup.cfg": "[options.extras_require]\ntest =\n  trio"}, "-e '.[test]'"),
        ({"requirements/dev.txt": "", "requirements/tests.txt": ""}, "-r requirements/tests.txt"),
        ({"requirements.txt": "", "test-requirements.txt": ""}, "-r requirements.txt -r test-requirements.txt"),
        ({"requirements.txt": "", "pyproject.toml": "[project"}, "-r requirements.txt"),
        ({"pyproject.toml": "project = 1\ndependency-groups = 2"}, "-e ."),
    ],
)
def test_what_the_tests_need_is_found_wherever_a_project_declares_it(tmp_path, files, wanted):
    assert " ".join(python_needs(write_files(tmp_path, files)).wanted) == f"{wanted} pytest"


def test_setup_gets_a_pip_that_knows_groups_and_the_version_that_git_would_give(tmp_path):
    project = make_repository(tmp_path / "shop", {"pyproject.toml": FROM_GIT + "[dependency-groups]\ntest = []"})
    git(project, "tag", "v2.5.1")
    assert detection.propose(project)[0].run == (
        "python3 -m venv --upgrade-deps .venv && "
        "SETUPTOOLS_SCM_PRETEND_VERSION=2.5.1 .venv/bin/pip install -e . --group test pytest"
    )


def test_the_users_own_environment_is_not_enough_where_the_build_writes_a_module(tmp_path):
    writing = FROM_GIT + '[tool.hatch.build.hooks.vcs]\nversion-file = "shop/_version.py"'
    assert not detection.propose(write_files(tmp_path, {"pyproject.toml": writing, ".venv/pyvenv.cfg": ""}))[
        0
    ].installed


@pytest.mark.parametrize(
    ("scripts", "check"),
    [
        ({"test": "tape", "posttest": "npm run lint"}, "npm test"),
        ({"test": "tape", "pretest": "npm run lint", "posttest": "aud --production"}, "npm test --ignore-scripts"),
        ({"test": "tape", "pretest": "tsc", "posttest": "npm audit"}, "npm run pretest && npm test --ignore-scripts"),
        ({"test": 'echo "Error: no test specified" && exit 1'}, None),
        ([], None),
    ],
)
def test_a_node_check_leaves_out_an_audit_since_it_has_no_network(tmp_path, monkeypatch, scripts, check):
    monkeypatch.setenv("PATH", "")
    write_files(tmp_path, {"package.json": json.dumps({"scripts": scripts})})
    assert [proposal.check for proposal in detection.propose(tmp_path)] == [check]


@pytest.mark.slow
def test_the_index_is_found_though_the_python_on_path_has_no_pip(tmp_path, monkeypatch):
    venv.create(tmp_path / "bare", symlinks=True)
    monkeypatch.setenv("PATH", str(tmp_path / "bare/bin"))
    monkeypatch.setenv("PIP_INDEX_URL", "https://packages.example.com/simple")
    assert python_index(tmp_path) == (("packages.example.com",), "https://packages.example.com/simple")
