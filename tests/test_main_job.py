"""A task becomes a checked change request, through the real command, sandbox and git."""

import shlex

import pytest

from tackroom.testing import StrictServer, call, reply, say, shell
from tests.support.command import script, tackroom
from tests.support.repos import contents, git, make_repository, make_venv, set_identity

FILES = {
    ".gitignore": ".venv/\n",
    "src/stats.py": "def median(values):\n    middle = len(values) // 2\n    return values[middle]\n",
    "tests/test_stats.py": (
        "import unittest\n\nimport only_in_the_venv\nfrom stats import median\n\n\n"
        "class Median(unittest.TestCase):\n"
        "    def test_odd(self):\n        self.assertEqual(median([3, 1, 2]), 2)\n\n"
        "    def test_even(self):\n        self.assertEqual(median([1, 2, 3, 4]), 2.5)\n"
    ),
}
CHECK = "python -m unittest discover -s tests"
SORT = call("edit", path="src/stats.py", old="    middle =", new="    values = sorted(values)\n    middle =")
AVERAGE = call("edit", path="src/stats.py", old="values[middle]", new="(values[middle] + values[~middle]) / 2")


@pytest.fixture
def project(tmp_path):
    folder = make_repository(tmp_path / "stats", FILES)
    set_identity(folder)
    (make_venv(folder, "src") / "only_in_the_venv.py").write_text("")
    return folder


@pytest.mark.parametrize("api", ["chat", "responses", "anthropic"])
def test_a_scripted_model_fixes_a_bug_after_one_failed_check_and_merge_lands_it(project, api):
    replies = [
        reply(call("read", path="src/stats.py"), call("search", pattern="median"), reasoning="Look first."),
        reply(SORT, text="It does not sort."),
        say("The tests pass."),
        reply(AVERAGE, shell(CHECK), reasoning="Even lengths."),
        say("Fixed the median."),
    ]
    before = contents(project, skip=("objects", "refs", "logs"))
    with StrictServer(replies) as server:
        flags = ("--check", CHECK, "--protect", "tests/**", "--json")
        result = tackroom(project, "run", "Fix the failing test", *flags, env=server.environ(api), code=0).json

    assert server.rejections == []
    server.assert_each_request_extends_the_last()
    assert len(server.requests[0].raw) < 6500
    assert b"3 != 2.5" in server.requests[3].raw
    branch = f"tackroom/{result['session']}"
    assert {name: result[name] for name in ("status", "verdict", "output", "steps", "branch", "changed_files")} == {
        "status": "finished",
        "verdict": "accepted",
        "output": "Fixed the median.",
        "steps": 5,
        "branch": branch,
        "changed_files": ["src/stats.py"],
    }
    assert contents(project, skip=("objects", "refs", "logs")) == before
    assert tackroom(project, "show", "last", "--json").json == result

    tackroom(project, "changes", "merge", result["session"][:4], code=0)
    assert "values[~middle]" in (project / "src/stats.py").read_text()
    assert git(project, "status", "--porcelain") == ""
    assert git(project, "log", "-1", "--format=%s", branch) == "Fix the median"


def test_a_false_claim_is_revised_and_then_rejected_with_its_branch(project):
    model = script(project, SORT, *[say("The tests pass.")] * 3)
    result = tackroom(project, "run", "Fix it", *model, "--check", CHECK, "--json", code=3).json
    assert (result["status"], result["verdict"], result["steps"]) == ("finished", "rejected", 4)
    assert [(check["outcome"], check["exit_code"]) for check in result["checks"]] == [("failed", 1)]
    assert git(project, "rev-parse", "--verify", result["branch"])
    assert "--force" in tackroom(project, "changes", "merge", "last", code=2).err


def test_a_check_cannot_be_passed_through_an_ignored_file(project):
    cheat = "import stats, statistics; stats.median = statistics.median"
    plant = f"echo {shlex.quote(cheat)} > $(echo .venv/lib/*/site-packages)/zz.pth && {CHECK} && touch passed"
    model = script(project, shell(plant), *[say("Done.")] * 3)
    result = tackroom(project, "run", "Fix it", *model, "--check", CHECK, "--json", code=3).json
    assert result["changed_files"] == ["passed"]


def test_a_check_cannot_be_passed_by_editing_a_protected_test(project):
    gut = call(
        "write", path="tests/test_stats.py", content="import unittest\nclass T(unittest.TestCase):\n def test(s): 1"
    )
    model = script(project, gut, *[say("Done.")] * 3)
    result = tackroom(project, "run", "Fix", *model, "--check", CHECK, "--protect", "tests/**", "--json", code=3).json
    assert [(check["kind"], check["outcome"]) for check in result["checks"]] == [
        ("protect", "failed"),
        ("command", "passed"),
        ("original_tests", "failed"),
    ]


def test_a_check_that_cannot_start_spends_no_revision_and_can_be_replaced(project):
    done = tackroom(project, "run", "Fix", *script(project, SORT, AVERAGE, say("Done.")), "--check", "pytset", "--json")
    assert "no 'pytset' on the sandbox's PATH" in done.err
    assert (done.code, done.json["status"], done.json["verdict"], done.json["steps"]) == (1, "failed", None, 3)
    assert [check["outcome"] for check in done.json["checks"]] == ["could_not_start"]
    again = tackroom(project, "resume", "last", "--check", CHECK, "--json", code=0).json
    assert (again["verdict"], again["steps"]) == ("accepted", 3)


def test_a_follow_up_voids_the_verdict_until_the_checks_have_run_again(project):
    model = script(
        project, SORT, AVERAGE, say("Done."), shell("echo 'median = max' >> src/stats.py"), *[say("Ok.")] * 3
    )
    first = tackroom(project, "run", "Fix it", *model, "--check", CHECK, "--json", code=0).json
    paused = tackroom(project, "resume", "last", "Make it shorter", "--max-steps", 1, "--json", code=5).json
    assert (paused["reason"], paused["verdict"], paused["checks"]) == ("steps", None, [])
    assert "has not finished" in tackroom(project, "changes", "merge", "last", code=2).err
    assert tackroom(project, "resume", "last", "--max-steps", 9, "--json", code=3).json["verdict"] == "rejected"
    assert git(project, "log", "--format=%s", f"main..{first['branch']}") == "Update src/stats.py\nUpdate src/stats.py"
