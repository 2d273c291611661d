"""What is not in the change is named: to the model at once, and to the user in `warnings`. The model is scripted."""

import subprocess
import sys

import pytest

from tackroom.testing import call, say, shell
from tests.review.scenes import changed, project_with
from tests.support.command import warm
from tests.support.repos import git, make_repository
from tests.support.sessions import results, scripted

FILES = {".gitignore": "lib/\n*.sql\n__pycache__/\n", "app.py": ""}


def delivered(project, result):
    return git(project, "diff", "--name-only", "main", result.branch).split() if result.branch else []


@pytest.mark.parametrize(
    "step", [call("write", path="lib/new.ts", content="export {}\n"), "mkdir lib; echo 'export {}' > lib/new.ts"]
)
def test_a_new_file_that_git_ignores_is_named_once_and_to_the_user(tmp_path, step):
    project = project_with(tmp_path, FILES)
    result, model = changed(project, step, "mkdir __pycache__; touch __pycache__/a.pyc other")
    first, second = results(model)
    assert "Not part of your change" in first and "lib/new.ts" in first and "Not part" not in second
    assert result.warnings == ["Not in the change, because git ignores them or they lie in a submodule: lib/new.ts."]
    assert result.warnings[0] in warm(project, "changes", "show", "last").out


def test_a_file_tools_write_is_named_also_deep_in_a_large_or_a_dependency_directory(tmp_path):
    project = project_with(tmp_path, FILES)
    (project / "node_modules/pad").mkdir(parents=True)
    paths = ("lib/mine.ts", "node_modules/pad/index.js")
    writes = [call("write", path=path, content="") for path in paths]
    result, model = changed(
        project, "mkdir lib; touch lib/{1..9}.js", *writes, call("write", path="/tmp/a", content="")
    )
    told = results(model)
    assert "submodule: lib/." in told[0] and paths[0] in told[1] and "Not part" in told[2] and "Not part" not in told[3]
    assert all(path in result.warnings[0] for path in paths)


@pytest.mark.parametrize("version", [2, 3, 4])
def test_a_forced_add_is_delivered_and_the_warning_is_withdrawn(tmp_path, version):
    project = project_with(tmp_path, FILES)
    force = f"git add -f migration.sql lib/a.ts; git add -Nf lib/b.ts; git update-index --index-version {version}"
    steps = ("mkdir lib; touch migration.sql lib/{a,b}.ts", force, "echo '*.tmp' >> .gitignore; echo 1 > migration.sql")
    result, _ = changed(project, *steps)
    assert (delivered(project, result), result.warnings) == (
        [".gitignore", "lib/a.ts", "lib/b.ts", "migration.sql"],
        [],
    )
    assert git(project, "show", f"{result.branch}:migration.sql") == "1"


def test_a_file_that_is_made_and_force_added_at_once_is_not_called_left_out(tmp_path):
    project = project_with(tmp_path, FILES)
    result, model = changed(project, "mkdir lib; touch a.sql lib/a.ts; git add -f a.sql lib/a.ts")
    assert delivered(project, result) == ["a.sql", "lib/a.ts"] and "Not part" not in results(model)[0]


def test_a_damaged_index_forces_nothing(tmp_path):
    project = project_with(tmp_path, FILES)
    result, _ = changed(project, "touch a.sql b; git add -f a.sql; head -c 100 .git/index > i; mv i .git/index")
    assert delivered(project, result) == ["b"] and "a.sql" in result.warnings[0]


def test_a_write_inside_a_submodule_is_named(tmp_path):
    project = project_with(tmp_path, FILES)
    library = make_repository(tmp_path / "library", {"lib.py": ""})
    git(project, "-c", "protocol.file.allow=always", "submodule", "add", "-q", library, "vendor/pad")
    git(project, "commit", "-qm", "Add a submodule")
    result, model = changed(project, "touch other", call("write", path="vendor/pad/fix.py", content=""))
    assert ["vendor/pad" in told for told in results(model)] == [False, True] and "Not part" in results(model)[1]
    assert delivered(project, result) == ["other"] and "vendor/pad/fix.py" in result.warnings[0]


def test_what_a_subagent_left_out_is_among_its_parents_warnings(tmp_path):
    project = project_with(tmp_path, FILES)
    helper, _ = scripted(shell("touch seed.sql"), say("Made."), name="helper", repo=project)
    result, _ = changed(project, call("delegate", agent="helper", task="Seed"), subagents=[helper])
    assert result.warnings[0].startswith("In a subagent: ") and "seed.sql" in result.warnings[0]


@pytest.mark.parametrize("place", ["env", "tools/py 3", "."])
def test_a_virtual_environment_is_known_by_its_mark_whatever_its_name(tmp_path, place):
    project = project_with(tmp_path, {"app.py": ""})
    make = f"python3 -m venv --without-pip '{place}'; rm -f '{place}/.gitignore'; touch '{place}/lib/site.py' real.py"
    agent, model = scripted(
        shell(f"{make}; git add -A"), say("Done."), shell(f"ls '{place}'"), say("Yes."), repo=project
    )
    result = agent.resume(agent.run("Set up").session, "Is it still there?")
    assert delivered(project, result) == ["real.py"] and "pyvenv.cfg" in results(model)[1]


def test_a_virtual_environment_of_the_users_is_no_uncommitted_work(tmp_path):
    project = project_with(tmp_path, {"app.py": ""})
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", project / "env"], check=True)
    assert warm(project, "exec", "--dirty", "--", "ls").out == "app.py\n"


def test_a_very_large_addition_draws_a_warning_for_as_long_as_it_stands(tmp_path):
    project = project_with(tmp_path, FILES)
    many = "mkdir -p out; touch out/%s{1..%d}"
    result, model = changed(project, many % ("a", 1200), "rm -r out")
    assert "very large: it adds 1,200 files" in results(model)[0] and result.warnings == []
    result, _ = changed(project, many % ("a", 600), many % ("b", 600))
    assert "very large: it adds 1,200 files" in result.warnings[0]
