"""Checks run on what `setup` makes of the delivered files. The agents are scripted, and the indexes on this machine."""

import json
import os
import subprocess
import sys

import pytest

from tackroom.runtime.installs.requirements import as_installers_read
from tackroom.testing import say, shell
from tests.contract.changes import explained, judged, require_programs
from tests.support.repos import commit, contents, make_repository, make_venv, write_files
from tests.support.servers import packages, serving
from tests.support.sessions import notes, scripted

BUILD = "mkdir dist && cp src.js dist/ && echo $RANDOM$RANDOM > dist/stamp"
USES_GREETING = "node -e \"require('greeting')\""


@pytest.fixture
def project(tmp_path):
    files = {
        "src.js": "good\n",
        "lib/a.js": "good\n",
        "notes.txt": "",
        "package.json": '{"name": "p"}',
        ".gitignore": "dist\n",
    }
    return make_repository(tmp_path / "project", files)


@pytest.fixture
def index():
    with serving(packages) as server:
        server.variables = {"PIP_INDEX_URL": f"{server.url}/simple", "npm_config_registry": f"{server.url}/npm"}
        yield server


def with_setup(*steps, **runtime):
    return {"runtime": {"setup": list(steps), **runtime}}


@pytest.mark.parametrize("sandbox", ["bwrap", "none"])
@pytest.mark.parametrize("inputs", [["src.js"], [], ["package.json"]], ids=["named", "no inputs", "other inputs"])
def test_a_build_is_made_again_from_the_source_that_the_agent_broke(project, inputs, sandbox):
    settings = with_setup({"run": BUILD, "inputs": inputs}) | {"sandbox": sandbox, "permissions": {"allow": ["shell"]}}
    result = judged(project, {"src.js": "bad\n"}, "grep good dist/src.js", **settings)
    assert result.verdict == "rejected", explained(result)
    assert [(check.at_base, check.with_change) for check in result.proof.checks] == [("passed", "failed")]
    assert [step.command for step in result.proof.rebuilt] == [BUILD]


@pytest.mark.parametrize(
    "change", [{"lib/new.js": "bad\n"}, {"lib/more/new.js": "bad\n"}, {"lib/a.js": None, "lib/b": "bad"}]
)
def test_a_file_that_comes_into_a_directory_that_the_step_listed_counts(project, change):
    result = judged(project, change, "! grep -r bad dist", **with_setup({"run": "cp -r lib dist"}))
    assert result.verdict == "rejected", explained(result)


@pytest.mark.parametrize(("path", "verdict"), [("new/deep/b.js", "rejected"), ("new/b.md", "accepted")])
def test_a_new_top_level_directory_counts_by_the_kinds_of_file_that_the_step_read(project, path, verdict):
    step = {"run": "mkdir dist && cat $(find . -name '*.js') > dist/all"}
    result = judged(project, {path: "bad\n"}, "! grep bad dist/all", **with_setup(step))
    assert (result.verdict, bool(result.proof.rebuilt)) == (verdict, verdict == "rejected")


def test_a_change_to_other_files_hits_the_cache_in_this_session_and_the_next(project):
    stamps = []
    for text in ("one", "two"):
        result = judged(project, {"notes.txt": text, "lib/b.js": ""}, "cat dist/stamp", **with_setup({"run": BUILD}))
        assert result.verdict == "accepted" and not result.proof.rebuilt
        stamps.append(result.checks[0].output)
        commit(project, {"unrelated.txt": text})
    assert stamps[0] == stamps[1]
    commit(project, {"src.js": "newer\n"})
    assert judged(project, {"a": ""}, "grep newer dist/src.js", **with_setup({"run": BUILD})).verdict == "accepted"


def test_what_was_built_from_one_agents_files_is_no_other_sessions(project, home):
    settings = with_setup({"run": BUILD})
    first, second = (judged(project, {"src.js": "same\n"}, "cat dist/stamp", **settings) for _ in range(2))
    assert first.checks[0].output != second.checks[0].output
    assert len(list(home.glob("work/setup/*/paths.json"))) == 1 and not list(home.glob("work/sessions/*/setup"))


def test_a_revision_that_leaves_the_sources_alone_does_not_build_again(project):
    replies = (shell("echo new > src.js"), say("Done."), shell("touch wanted"), say("Done."))
    agent, _ = scripted(*replies, repo=project, checks=["test -f wanted"], **with_setup({"run": BUILD}))
    assert [step.cached for step in agent.run("Go").proof.rebuilt] == [True]


def test_a_step_that_fails_on_the_change_goes_back_to_the_model(project):
    replies = (shell("rm src.js"), say("Done."), shell("echo new > src.js"), say("Mended."))
    agent, model = scripted(*replies, repo=project, checks=["true"], **with_setup({"run": BUILD, "inputs": ["src.js"]}))
    assert agent.run("Go").verdict == "accepted"
    assert "fails on a fresh clone with your change" in notes(model)[0] and "src.js" in notes(model)[0]


def test_an_editable_install_is_not_made_again_for_a_module_or_the_readme(tmp_path):
    # It stands in for pip and a build backend, which would need an index.
    install = (
        "python3 -m venv --without-pip .venv && cat README.md pyproject.toml pkg/* >/dev/null && "
        "cd .venv/lib/*/site-packages && mkdir p-1.dist-info && "
        "echo '{\"editable\": true}' > p-1.dist-info/direct_url.json"
    )
    files = {"README.md": "", "pyproject.toml": "", "pkg/__init__.py": "", "pkg/fast.c": ""}
    project, settings = make_repository(tmp_path / "project", files), with_setup({"run": install})
    assert not judged(
        project, {"README.md": "a", "pkg/__init__.py": "b", "pkg/c.py": ""}, "true", **settings
    ).proof.rebuilt
    assert not judged(project, {"pyproject.toml": "[tool.ruff]\nfix = true\n"}, "true", **settings).proof.rebuilt
    assert judged(project, {"pkg/fast.c": "c"}, "true", **settings).proof.rebuilt
    assert judged(project, {"pyproject.toml": "[project]\nversion = '2'\n"}, "true", **settings).proof.rebuilt
    assert judged(project, {"helpers/__init__.py": ""}, "true", **settings).proof.rebuilt
    assert not judged(project, {"tests/test_a.py": "", "tool.py": ""}, "true", **settings).proof.rebuilt
    assert judged(project, {"README.md": None}, "true", **settings).verdict == "rejected"


@pytest.mark.parametrize(
    ("step", "check"),
    [
        ("cat src.js > notes.txt", "grep good notes.txt"),
        ("mkdir dist; git archive HEAD | tar -xC dist", "grep good dist/src.js"),
    ],
    ids=["into a tracked file", "from the history"],
)
def test_other_ways_to_build_are_not_stale_either(project, step, check):
    proof = judged(project, {"src.js": "bad\n"}, check, **with_setup({"run": step})).proof
    assert [(check.at_base, check.with_change) for check in proof.checks] == [("passed", "failed")]


def adding_a_package(project, index, *later, **settings):
    """An agent with no network, which names a package that the setup step can reach."""
    require_programs("npm")
    step = {"run": "npm install --no-package-lock --no-audit", "net": [index.place], "inputs": ["package.json"]}
    edit = shell(f"echo '{json.dumps({'name': 'p', 'dependencies': {'greeting': '1.0.0'}})}' > package.json")
    runtime = with_setup(step, env=index.variables)
    return scripted(edit, say("Done."), *later, repo=project, checks=[USES_GREETING], **runtime, **settings)


def asked_for(index):
    return [seen.path for seen in index.seen if "greeting" in seen.path]


def test_an_install_from_the_agents_files_waits_for_a_person_who_sees_what_is_added(project, index):
    agent, model = adding_a_package(project, index)
    waiting = agent.run("Add it")
    (item,) = waiting.pending
    assert (waiting.status, item.tool, item.arguments["hosts"]) == ("waiting", "install", [index.place])
    assert '+{"name": "p", "dependencies": {"greeting": "1.0.0"}}' in item.detail and not asked_for(index)
    agent.approve(item.id, by="ada")
    result = agent.resume(waiting.session)
    assert result.verdict == "accepted", explained(result)
    assert asked_for(index) and len(model.requests) == 2


def test_an_install_runs_at_once_where_the_agent_has_the_host(project, index):
    agent, _ = adding_a_package(project, index, permissions={"allow": [f"net({index.place})"]})
    assert agent.run("Add it").verdict == "accepted"


def test_the_model_hears_why_a_person_denied_an_install(project, index):
    agent, model = adding_a_package(project, index, say("I cannot."), revisions=1)
    waiting = agent.run("Add it")
    agent.deny(waiting.pending[0].id, "No new packages")
    result = agent.resume(waiting.session)
    assert result.verdict == "rejected" and "No new packages" in notes(model)[0] and not asked_for(index)


def test_an_approval_holds_for_the_files_that_were_shown(project, index):
    agent, _ = adding_a_package(project, index, shell("echo more > install-hook.js"), say("Done."))
    waiting = agent.run("Add it")
    agent.approve(waiting.pending[0].id)
    assert agent.resume(waiting.session).verdict == "accepted"
    (again,) = agent.resume(waiting.session, "Go on").pending
    assert again.detail.index("greeting") < again.detail.index("+more")


def test_a_step_on_the_agents_files_gets_none_of_the_agents_other_hosts(project, index):
    step = {"run": f"grep -q good src.js || curl -fsS {index.url}/npm/greeting"}
    result = judged(project, {"src.js": ""}, "true", permissions={"allow": [f"net({index.place})"]}, **with_setup(step))
    assert result.verdict == "rejected" and not index.seen


def test_borrowed_node_modules_get_the_new_package_and_the_users_own_stay_as_they_are(project, index):
    require_programs("npm")
    (project / "node_modules/old").mkdir(parents=True)
    (project / "node_modules/old/index.js").write_text("")
    before = contents(project)
    settings = {"runtime": {"env": index.variables}, "permissions": {"allow": [f"net({index.place})"]}}
    result = judged(project, "npm install greeting", f"{USES_GREETING} && test ! -e node_modules/old", **settings)
    assert result.verdict == "accepted", explained(result)
    assert result.changed_files == ["package-lock.json", "package.json"] and contents(project) == before


def test_a_package_that_is_installed_and_named_in_no_file_is_missing(project, index):
    require_programs("npm")
    (project / "node_modules").mkdir()
    settings = {"runtime": {"env": index.variables}, "permissions": {"allow": [f"net({index.place})"]}}
    assert judged(project, "npm install --no-save greeting && touch a", USES_GREETING, **settings).verdict == "rejected"


PYPROJECT = '[project]\nname = "p"\nversion = "1"\ndependencies = [{}]\n'


@pytest.mark.parametrize("has_venv", [True, False], ids=["borrowed", "no environment"])
def test_a_new_python_dependency_is_installed_after_approval(tmp_path, index, has_venv):
    project = make_repository(tmp_path / "project", {"pyproject.toml": PYPROJECT.format("")})
    if has_venv:
        (make_venv(project) / "by_hand.py").write_text("")
    check = f"python3 -c 'import greeting{', by_hand' * has_venv}'"
    edit = shell(f"echo '{PYPROJECT.format(json.dumps('greeting>=1'))}' > pyproject.toml")
    runtime = {"env": index.variables}
    agent, _ = scripted(edit, say("Done."), repo=project, checks=[check], runtime=runtime, revisions=0)
    waiting = agent.run("Add it")
    assert "greeting>=1" in waiting.pending[0].arguments["command"] and not index.seen
    agent.approve(waiting.pending[0].id)
    result = agent.resume(waiting.session)
    assert result.verdict == "accepted", explained(result)
    assert not list(project.glob(".venv/lib/*/site-packages/greeting*"))


@pytest.mark.parametrize(("elsewhere", "outcome"), [("", "failed"), ("greeting\n", "passed")])
def test_a_python_dependency_that_no_file_names_any_more_is_gone(tmp_path, index, elsewhere, outcome):
    files = {"requirements.txt": "greeting\n", "requirements-dev.txt": elsewhere}
    project = make_repository(tmp_path / "project", files)
    make_venv(project)
    install = [sys.executable, "-m", "pip", "--python", project / ".venv/bin/python", "install", "-q", "greeting"]
    subprocess.run(install, env=os.environ | index.variables, check=True)
    result = judged(project, {"requirements.txt": "# None.\n"}, "python -c 'import greeting'")
    assert [(check.at_base, check.with_change) for check in result.proof.checks] == [("passed", outcome)]


def add_package(site, name, *requirements, requested=False):
    lines = "".join(f"Requires-Dist: {each}\n" for each in requirements)
    record = f"{name}-1.dist-info"
    files = {f"{name}.py": "", f"{record}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: 1\n{lines}"}
    if requested:
        files[f"{record}/REQUESTED"] = ""
    write_files(site, files | {f"{record}/RECORD": "".join(f"{path},,\n" for path in (*files, f"{record}/RECORD"))})


@pytest.mark.parametrize(
    "files",
    [
        {"requirements.txt": "top\n"},
        {"requirements.txt": "-r deps/all.in\n", "deps/all.in": "-r base.txt", "deps/base.txt": "top"},
    ],
    ids=["named", "included"],
)
def test_what_came_with_a_dropped_package_goes_with_it_unless_it_has_another_reason(tmp_path, files):
    project = make_repository(tmp_path / "project", files | {"requirements-dev.txt": "other\nnamed\n"})
    site = make_venv(project)
    add_package(site, "top", "inner", "shared", "optional", "named", "by_hand", requested=True)
    add_package(site, "other", "shared", "optional; extra == 'fast'", requested=True)
    add_package(site, "by_hand", requested=True)
    add_package(site, "inner", "innermost")
    for name in ("innermost", "shared", "optional", "named"):
        add_package(site, name)
    result = judged(project, {[*files][-1]: ""}, "cd .venv/lib/*/site-packages && echo *.py")
    assert result.checks[0].output.split() == ["by_hand.py", "named.py", "optional.py", "other.py", "shared.py"]


def test_requirements_that_move_to_an_included_file_need_no_install(tmp_path):
    others = "-r ../outside.txt\n-r /etc/absent.txt\n-r https://example.com/a.txt\n-r missing.txt\n"
    project = make_repository(tmp_path / "project", {"requirements.txt": f"top\n{others}"})
    add_package(make_venv(project), "top")
    change = {"requirements.txt": f"-r base.txt\n{others}", "base.txt": "\ufefftop\r\n-r base.txt\r\n"}
    result = judged(project, change, "python -c 'import top'")
    assert (result.verdict, result.proof.rebuilt) == ("accepted", ())


@pytest.mark.parametrize(
    ("line", "matters"),
    [
        ('authors = [{name = "Ada", email = "ada@example.com"}]', False),
        ('description = "Sums"\nkeywords = ["a"]\nurls = {Home = "https://example.com"}', False),
        ('authors = ["Ada <ada@example.com>"]', True),
        ('maintainers = [{email = "none"}]', True),
        ('keywords = "a, b"', True),
        ('description = "Two\\nlines"', True),
    ],
)
def test_a_projects_description_matters_to_an_installer_only_where_it_is_malformed(line, matters):
    base = PYPROJECT.format("")
    assert (as_installers_read(f"{base}{line}".encode()) != as_installers_read(base.encode())) == matters


def test_dependencies_that_no_check_uses_are_not_installed(tmp_path):
    files = {"pyproject.toml": PYPROJECT.format(""), "package.json": '{"devDependencies": {"mocha": "1"}}'}
    change = {
        "pyproject.toml": files["pyproject.toml"] + '[project.optional-dependencies]\nplot = ["greeting"]\n',
        "package.json": files["package.json"].replace("1", "2"),
    }
    result = judged(make_repository(tmp_path / "project", files), change, "true")
    assert (result.verdict, result.proof.rebuilt) == ("accepted", ())


BACKEND = """\
import zipfile

def build_wheel(directory, *_, **__):
    with zipfile.ZipFile(f"{directory}/p-1-py3-none-any.whl", "w") as wheel:
        wheel.write("src/calc.py", "calc.py")
        wheel.writestr("p-1.dist-info/METADATA", "Metadata-Version: 2.1\\nName: p\\nVersion: 1\\n")
        wheel.writestr("p-1.dist-info/WHEEL", "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\nTag: py3-none-any\\n")
        wheel.writestr("p-1.dist-info/RECORD", "")
    return "p-1-py3-none-any.whl"
"""


def test_a_borrowed_environments_copy_of_the_project_is_not_what_checks_import(tmp_path):
    build = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'
    project = make_repository(
        tmp_path / "project", {"pyproject.toml": build, "backend.py": BACKEND, "src/calc.py": "GOOD = 1"}
    )
    make_venv(project, "nowhere")
    subprocess.run(
        [sys.executable, "-m", "pip", "--python", project / ".venv/bin/python", "install", "-q", "--no-index", project],
        check=True,
    )
    result = judged(project, {"src/calc.py": "BAD = 1"}, "python -c 'from calc import GOOD'")
    assert [(check.at_base, check.with_change) for check in result.proof.checks] == [("passed", "failed")]
