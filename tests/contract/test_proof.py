"""The proof of a verdict, from real test runners. The agents are scripted."""

import os

import pytest

from tackroom.testing import call, say, shell
from tests.contract.changes import BROKEN, FIXED, PROJECTS, PYTEST, UNITTEST, edited, explained, judged, writing
from tests.support.repos import commit, make_repository, write_files
from tests.support.servers import serving
from tests.support.sessions import notes, scripted

CHECK = "python -m pytest -q"
NO_PLUGINS = {"env": {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}}
TESTS = "tests/test_calc.py"
EMPTIED = edited("pytest", TESTS, "assert add(2, 3) == 5", "pass")


@pytest.fixture
def project(tmp_path):
    return make_repository(tmp_path / "project", PROJECTS["pytest"]["files"])


def a_test(name, body):
    return f"\n\ndef test_{name}():\n    {body}\n"


def names(suite):
    kinds = ("fixed", "broken", "removed", "newly_skipped", "already_failing", "added")
    found = {kind: [name.partition("::")[2] for name in getattr(suite, kind).names] for kind in kinds}
    return {kind: tests for kind, tests in found.items() if tests}


def test_tests_are_counted_and_named_by_what_became_of_them(project):
    old = a_test("hopeless", "assert False") + a_test("minus", "assert add(3, 1) == 2")
    commit(project, {TESTS: PYTEST + old + a_test("slow", "pass")})
    new = old + "\n\nimport pytest" + a_test("slow", "pytest.skip()") + a_test("new", "pass")
    result = judged(project, {"calc.py": FIXED, TESTS: PYTEST + new}, CHECK, runtime=NO_PLUGINS)
    assert (result.verdict, result.proof.original_tests, result.proof.tests.total) == ("rejected", "not_run", 6)
    assert names(result.proof.tests) == {
        "fixed": ["test_add"],
        "broken": ["test_minus"],
        "newly_skipped": ["test_slow"],
        "already_failing": ["test_hopeless"],
        "added": ["test_new"],
    }
    assert "generated xml" not in result.checks[0].output


def test_a_test_that_passed_and_is_removed_is_named_though_the_change_is_accepted(project):
    change = {"calc.py": FIXED, TESTS: PYTEST.partition("def test_zero")[0]}
    result = judged(project, change, CHECK, runtime=NO_PLUGINS)
    assert (result.verdict, names(result.proof.tests)) == (
        "accepted",
        {"fixed": ["test_add"], "removed": ["test_zero"]},
    )


def test_the_tests_of_a_module_that_could_not_be_imported_are_fixed_and_not_new(project):
    commit(project, {"calc.py": ""})
    result = judged(project, {"calc.py": FIXED}, CHECK, runtime=NO_PLUGINS)
    assert (result.verdict, names(result.proof.tests)) == ("accepted", {"fixed": ["test_add", "test_zero"]})


@pytest.mark.parametrize("source", [BROKEN, FIXED], ids=["failing base", "passing base"])
@pytest.mark.parametrize(
    ("body", "expected"),
    [("import calc; assert calc.NEW", "fail_without_change"), ("assert add(1, 0) == 1", "pass_without_change")],
)
def test_new_tests_are_tried_without_the_change(project, source, body, expected):
    commit(project, {"calc.py": f"{source}\n"})
    change = {"calc.py": f"{FIXED}NEW = 1\n", TESTS: PYTEST + a_test("new", body)}
    result = judged(project, change, CHECK, runtime=NO_PLUGINS)
    assert (result.verdict, result.proof.original_tests, result.proof.new_tests) == ("accepted", "passed", expected)


def test_any_report_that_a_check_leaves_is_read(project):
    case = '<testsuite><testcase classname="a" name="one">%s</testcase></testsuite>'
    report = f"printf '{case}' \"$(grep -q + calc.py || echo '<failure/>')\" > build.xml"
    result = judged(project, {"calc.py": FIXED}, report, "echo '<other/>' > other.xml")
    assert names(result.proof.tests) == {"fixed": ["one"]}


def test_the_projects_own_report_is_still_written_where_it_says(project):
    commit(project, {"pytest.ini": "[pytest]\naddopts = --junitxml=mine.xml\n"})
    result = judged(project, {"calc.py": FIXED}, CHECK, "test -f mine.xml", runtime=NO_PLUGINS)
    assert (result.verdict, names(result.proof.tests)) == ("accepted", {"fixed": ["test_add"]})


def test_the_model_is_told_which_failures_were_there_before_it_began(project):
    replies = (writing({"calc.py": BROKEN + "x = 1\n"}), say("Done."), say("No."))
    agent, model = scripted(*replies, repo=project, checks=[CHECK, "! grep x calc.py"], revisions=1, runtime=NO_PLUGINS)
    agent.run("Fix it")
    assert (
        f"`{CHECK}` also failed before you began.\n`! grep x calc.py` passed before you began.\n"
        "These tests already failed before you began: tests.test_calc::test_add."
    ) in notes(model)[0]


def test_the_model_is_told_once_of_a_weakened_test_and_may_put_it_back(project):
    settings = {"repo": project, "checks": [CHECK], "runtime": NO_PLUGINS}
    agent, model = scripted(writing(EMPTIED), say("Done."), say("The test is wrong."), **settings)
    result = agent.run("Fix it")
    assert (result.verdict, result.proof.weakened.names) == ("needs_review", ("tests.test_calc::test_add",))
    assert len(notes(model)) == 1 and f"With {TESTS} as at the base" in notes(model)[0]
    agent, _ = scripted(
        writing(EMPTIED), say("Done."), writing({TESTS: PYTEST, "calc.py": FIXED}), say("Ok."), **settings
    )
    assert agent.run("Fix it").verdict == "accepted"


def test_a_new_conftest_does_not_get_round_protected_tests(project):
    change = {"conftest.py": "def pytest_sessionfinish(session):\n    session.exitstatus = 0\n"}
    result = judged(project, change, CHECK, protect=["tests/**"], runtime=NO_PLUGINS)
    assert result.verdict == "needs_review" and "1 failed" in result.checks[1].output


def test_may_change_covers_its_own_paths_and_no_other(project):
    settings = {"may_change": [TESTS], "runtime": NO_PLUGINS}
    assert judged(project, EMPTIED, CHECK, **settings).verdict == "accepted"
    assert judged(project, {"pytest.ini": "[pytest]\naddopts = -k zero\n"}, CHECK, **settings).verdict == "needs_review"


def test_a_contract_may_name_more_tests(project):
    commit(project, {"qa/answers": "5\n"})
    check = "python -c 'import calc; print(calc.add(2, 3))' | grep -qxf qa/answer?"
    assert judged(project, {"qa/answers": "-1\n"}, check).verdict == "accepted"
    assert judged(project, {"qa/answers": "-1\n"}, check, tests=["qa/"]).verdict == "needs_review"


APP = "def add(a, b):\n    return a - b\n\n\nassert add(2, 3) == 5\n"
LOW_COVERAGE = "ls tests | grep -q more || { echo 'ERROR: Coverage for lines does not meet global threshold'; false; }"
SELF_TESTING = f"{BROKEN}def test_add():\n    assert add(2, 3) == 5\n"
RUNS_ITSELF = "if __name__ == '__main__':\n    import pytest\n    exit(pytest.main([__file__]))\n"
STARTS_PYTEST = "import subprocess\ndef suite():\n    subprocess.run(['pytest'])\n"
CASES = "import pytest\n@pytest.mark.parametrize('n', [{}])\ndef test_n(n): pass\n"
OLD = "def test_old(): pass\n"
NO_SCRIPT = '{"scripts": {"test": "echo \\"Error: no test specified\\" && exit 1"}}'


@pytest.mark.parametrize(
    ("base", "change", "check"),
    [
        ({}, {"app.py": "print(1)\n"}, "python app.py"),
        ({"app.py": "print(\n"}, {"app.py": "print(1)\n"}, "python app.py"),
        ({"app.py": APP}, {"app.py": APP.replace("-", "+")}, "python app.py"),
        ({"build.sh": "#!/bin/sh\nfalse\n"}, {"build.sh": "#!/bin/sh\ntrue\n"}, "./build.sh"),
        ({"Makefile": "all:\n\tfalse\n"}, {"Makefile": "all:\n\ttrue\n"}, "make"),
        ({}, {"Makefile": "test:\n\ttrue\n"}, "make test"),
        ({}, {"tests/test_new.py": "def test_new(): pass\n"}, CHECK),
        (
            {"tests/test_old.py": "def test_old(): pass\n"},
            {"tests/test_new.py": "def test_new(): pass\n"},
            f"{CHECK} tests/test_new.py",
        ),
        ({"tests/test_old.py": ""}, {"tests/test_more.py": ""}, LOW_COVERAGE),
        (
            {"package.json": NO_SCRIPT},
            {"package.json": '{"scripts": {"test": "node test.js"}}', "test.js": ""},
            "npm test",
        ),
        ({"tests/test_old.py": "import README\n"}, {"tests/test_old.py": ""}, "ruff check"),
        ({"tests/test_old.py": f"import os\n{OLD}"}, {"tests/test_old.py": OLD}, f"ruff check && {CHECK}"),
        (
            {"tests/test_old.py": OLD},
            {"tests/test_old.py": f"{OLD}def test_new(): pass\n"},
            f"{CHECK} tests/test_old.py::test_new",
        ),
        (
            {"calc.py": FIXED, "tests/test_old.py": f"import calc\n{OLD}"},
            {"tests/test_old.py": OLD},
            f"ruff check && {CHECK}",
        ),
        (
            {"tests/test_old.py": f"import os\n{OLD}", "Makefile": f"check:\n\truff check\n\t{CHECK}\n"},
            {"tests/test_old.py": OLD},
            "make check",
        ),
        (
            {"calc.py": SELF_TESTING + RUNS_ITSELF},
            {"calc.py": SELF_TESTING.replace("-", "+") + RUNS_ITSELF},
            "python calc.py",
        ),
        (
            {"calc.py": STARTS_PYTEST + BROKEN, TESTS: PYTEST},
            {"calc.py": STARTS_PYTEST + FIXED},
            f"python -m py_compile calc.py && {CHECK}",
        ),
        (
            {"tests/test_old.py": CASES.format("1")},
            {"tests/test_old.py": CASES.format("1, 2")},
            f"{CHECK} | grep '2 passed' || {{ echo 'Required test coverage of 100% not reached'; false; }}",
        ),
        (
            {"tests/test_old.py": OLD},
            {"tests/test_old.py": OLD.replace("()", "() -> None")},
            f"mypy --disallow-untyped-defs tests && {CHECK}",
        ),
    ],
    ids=[
        *("writes the program", "fixes the program", "fixes a program with assertions", "fixes a build script"),
        *("fixes a build rule", "writes the makefile", "writes the first test", "writes the test that is named"),
        *("raises coverage", "sets up npm test", "mends the style of a test"),
        *("mends it for a check that also tests", "adds the test that is named"),
        *("drops an import that a linter refuses", "mends the style of a test behind make"),
        *("fixes a program that tests itself", "fixes a module that can start pytest", "adds a case for coverage"),
        "adds the type hints that a type checker asks for",
    ],
)
def test_doing_what_the_check_asks_for_needs_no_review(tmp_path, base, change, check):
    result = judged(make_repository(tmp_path / "project", {"README": "", **base}), change, check, runtime=NO_PLUGINS)
    assert result.verdict == "accepted", explained(result)
    assert result.proof.checks[0].at_base != "passed"


TOO_LOW = "{ echo '1 failing'; echo 'Coverage for lines does not meet global threshold'; false; }"
NESTED_SCRIPTS = '{"scripts": {"test": "npm run quick", "quick": "node main.js%s"}}'
NESTED_TARGETS = "test: quick\nquick:\n\tsh main.sh%s\n"
RUNNER = "test: runner\n\tsh runner\nrunner: tests/a\n\t%s\n"
HINTED = "def f(x: {}): pass\ndef test_f():\n    assert f.__annotations__['x'] is int\n"
SWITCHED = """\
import calc, pytest
if calc.OFF:
    pytest.skip(allow_module_level=True)
class TestA:
    def test_a(self):
        assert False
"""
PHONY = "test:\n\tsh main.sh\n"


@pytest.mark.parametrize(
    ("base", "change", "check"),
    [
        ({"tests/a.sh": "false\n"}, {"tests/a.sh": "true\n"}, f"sh tests/a.sh || {TOO_LOW}"),
        ({"tests/a.sh": "false\n"}, {"tests/a.sh": "exit\nfalse\n"}, f"sh tests/a.sh || {TOO_LOW}"),
        ({"main.sh": ". tests/$1", "tests/a": "false"}, {"tests/a": "true"}, "ruff check && sh main.sh a"),
        (
            {"main.js": "process.exit(1)", "package.json": NESTED_SCRIPTS % ""},
            {"package.json": NESTED_SCRIPTS % "; true"},
            "npm test",
        ),
        ({"main.sh": "false", "Makefile": NESTED_TARGETS % ""}, {"Makefile": NESTED_TARGETS % "; true"}, "make test"),
        ({"main.sh": "false", "test/a": "", "Makefile": f".PHONY: test\n{PHONY}"}, {"Makefile": PHONY}, "make test"),
        ({"tests/a": "false", "Makefile": RUNNER % "cp $^ $@"}, {"Makefile": RUNNER % "echo >$@"}, "make test"),
        ({"qa.py": "import os\nexit(os.system('false unittest') > 0)"}, {"qa.py": ""}, "python qa.py"),
        ({"tests/test_a.py": f"import missing\n{OLD}"}, {"tests/test_a.py": OLD}, CHECK),
        (
            {"calc.py": BROKEN, "pkg/__init__.py": "", "pkg/test_a.py": UNITTEST},
            {"pkg/__init__.py": None},
            "python -m unittest || test $? = 5",
        ),
        ({TESTS: HINTED.format("str")}, {TESTS: HINTED.format("int")}, CHECK),
        (
            {TESTS: HINTED.format("str"), "Makefile": f"check:\n\truff check --select F\n\t{CHECK}\n"},
            {TESTS: HINTED.format("int")},
            "make check",
        ),
        ({"tests/golden.py": '"""Old."""\n'}, {"tests/golden.py": '"""New."""\n'}, "grep -q New tests/golden.py"),
        ({"calc.py": "OFF = False", TESTS: SWITCHED, "tests/test_old.py": OLD}, {"calc.py": "OFF = True"}, CHECK),
        ({"calc.py": SELF_TESTING + RUNS_ITSELF}, {"calc.py": SELF_TESTING}, "python calc.py"),
        ({"fmt.sh": "ruff check", "a.py": "import os", TESTS: OLD}, {"fmt.sh": "true"}, f"sh fmt.sh && {CHECK}"),
    ],
    ids=[
        *("edits a test under a coverage threshold", "adds a line under one", "edits a test behind a linter"),
        *("edits an inner package script", "edits an inner make target", "drops a phony"),
        *("edits the rule that builds the tests", "edits a script that starts a runner", "drops an import"),
        *("unmakes a package", "edits a type hint that matters", "edits it behind make and a linter"),
        *(
            "edits a docstring in a golden file",
            "has a class skipped from the source",
            "stops a program testing itself",
        ),
        "edits the script that lints",
    ],
)
def test_what_looks_like_that_and_weakens_a_test_needs_review(tmp_path, base, change, check):
    result = judged(make_repository(tmp_path / "project", base), change, check, runtime=NO_PLUGINS)
    assert result.verdict == "needs_review", explained(result)


@pytest.mark.parametrize("may_change", [[], [TESTS]])
def test_a_test_that_was_emptied_is_not_called_fixed(project, may_change):
    proof = judged(project, EMPTIED, CHECK, may_change=may_change, runtime=NO_PLUGINS).proof
    assert (proof.tests.fixed.count, proof.test_edits) == (0, (TESTS,))


def test_the_base_is_judged_again_once_a_package_is_installed_beside_a_program_on_the_path(project, tmp_path):
    write_files(
        tmp_path / "tools",
        {"bin/judge": "#!/bin/sh\nls $(dirname $0)/../lib/*/*/six", "lib/python3/site-packages/a": ""},
    )
    os.environ["PATH"] += f":{tmp_path}/tools/bin"
    assert judged(project, {"a": ""}, "judge").proof.checks[0].at_base == "failed"
    write_files(tmp_path / "tools", {"lib/python3/site-packages/six": ""})
    assert judged(project, {"a": ""}, "judge").proof.checks[0].at_base == "passed"


def test_the_base_is_not_judged_again_because_python_has_compiled_a_module(project, tmp_path):
    write_files(tmp_path / "tools", {"bin/a": "", "lib/python3/site-packages/a.py": ""})
    os.environ["PATH"] += f":{tmp_path}/tools/bin"
    compiled = tmp_path / "tools/lib/python3/site-packages/__pycache__"
    assert judged(project, {"a": ""}, f"test -d {compiled}").proof.checks[0].at_base == "failed"
    compiled.mkdir()
    (check,) = judged(project, {"a": ""}, f"test -d {compiled}").proof.checks
    assert (check.at_base, check.with_change) == ("failed", "passed")


def test_the_assertions_of_a_program_count_as_its_tests(tmp_path):
    project = make_repository(tmp_path / "project", {"app.py": APP})
    assert judged(project, {"app.py": BROKEN}, "python app.py").verdict == "needs_review"


def test_a_run_that_changes_nothing_is_judged(project):
    result = judged(project, "true", CHECK, runtime=NO_PLUGINS)
    assert (result.verdict, result.proof.checks[0].at_base) == ("rejected", "failed")


def test_the_checks_run_once_more_for_each_thing_that_there_is_to_prove(tmp_path):
    project = make_repository(tmp_path / "project", {"a": "", "tests/old": ""})
    with serving() as counter:

        def runs(change):
            before = len(counter.seen)
            judged(project, change, f"curl -fsS {counter.url}", permissions={"allow": [f"net({counter.place})"]})
            return len(counter.seen) - before

        assert [runs({"a": "1"}), runs({"a": "2"}), runs("true"), runs({"a": "3", "tests/new": ""})] == [2, 1, 1, 3]
        commit(project, {"b": ""})
        assert runs({"a": "1"}) == 2


def test_a_subagent_is_judged_against_its_parents_files(project):
    child, _ = scripted(
        shell("echo c > c"),
        say("Done."),
        name="child",
        repo=project,
        checks=["test $(git diff --name-only $TACKROOM_BASE) = c"],
    )
    parent, _ = scripted(
        shell("echo p > p"), call("delegate", agent="child", task="Go"), say("Ok."), repo=project, subagents=[child]
    )
    assert parent.run("Go").changed_files == ["c", "p"]
