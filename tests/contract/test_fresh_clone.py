"""A check passes for tackroom exactly when it passes in a fresh clone of the branch. The agents are scripted."""

import hashlib
import os
import random
import subprocess

import pytest

from tackroom import Permissions
from tackroom.testing import say, shell
from tests.contract.changes import explained, judged, writing
from tests.support.command import script, tackroom
from tests.support.filters import use_base64, use_lfs
from tests.support.repos import commit, git, make_repository, write_files
from tests.support.sessions import scripted

SEEDS = int(os.environ.get("TACKROOM_TEST_CLONES", "12"))


@pytest.fixture
def project(tmp_path):
    return make_repository(tmp_path / "project", {"calc.py": "VALUE = 1\n", "notes.txt": "one\n"})


def test_a_new_file_is_in_the_index(project):
    result = judged(project, {"new.py": "def (\n"}, "git ls-files '*.py' | xargs python -m py_compile")
    assert result.verdict == "rejected" and "new.py" in result.checks[0].output


def test_line_endings_are_those_of_a_checkout(project):
    commit(project, {".gitattributes": "* text=auto\n"})
    golden = b"one\r\ntwo\r\n"
    sums = {
        f"{kind}.sum": f"{hashlib.sha256(data).hexdigest()}  out.txt\n"
        for kind, data in (("crlf", golden), ("lf", b"one\ntwo\n"))
    }
    result = judged(project, {"out.txt": golden, **sums}, "sha256sum -c crlf.sum", "sha256sum -c lf.sum")
    assert [check.outcome for check in result.checks] == ["failed", "passed"]


def test_the_change_is_committed_on_its_branch_and_the_base_has_a_name(project):
    start = git(project, "rev-parse", "HEAD")
    result = judged(
        project,
        {"notes.txt": "trailing \n"},
        'git diff --check HEAD && git diff-index --quiet HEAD && test -z "$(git status --porcelain)"',
        'git diff --check "$TACKROOM_BASE"',
        "echo $TACKROOM_BASE; git rev-parse HEAD^ main HEAD^{tree}; git log -1 --format=%s; git branch --show-current",
    )
    assert [check.outcome for check in result.checks] == ["passed", "failed", "passed"]
    tree = git(project, "rev-parse", f"{result.branch}^{{tree}}")
    assert result.checks[2].output.splitlines() == [start, start, start, tree, "Update notes.txt", result.branch]


def test_a_follow_up_is_judged_on_top_of_what_was_published(project):
    replies = (shell("echo a > a"), say("One."), shell("echo b > b"), say("Two."))
    agent, _ = scripted(
        *replies, repo=project, checks=["git rev-list --count $TACKROOM_BASE..; git diff --name-only HEAD^"]
    )
    result = agent.resume(agent.run("First").session, "Second")
    assert result.checks[0].output == "2\nb\n"


def test_with_uncommitted_work_the_base_is_that_work(project):
    write_files(project, {"notes.txt": "mine\n"})
    model = script(project, shell("echo a > a"), say("Done."))
    done = tackroom(project, "run", "Go", *model, "--dirty", "--check", "git diff --name-only $TACKROOM_BASE", "--json")
    assert done.json["checks"][0]["output"] == "a\n"


def test_a_check_sees_the_change_and_nothing_of_an_unreadable_file(project):
    check = "git diff --name-only $TACKROOM_BASE; git status --porcelain; git log -p --all | grep -c one; ls"
    result = judged(project, {"a": "a\n"}, check, permissions=Permissions(deny=["read(notes.txt)"]))
    assert result.checks[0].output == "a\n0\na\ncalc.py\n"


def test_filtered_files_are_in_their_working_form_and_unmodified(project):
    use_base64(project, "*.enc")
    use_lfs(project, "*.bin")
    commit(project, {"old.enc": "old\n", "old.bin": "large\n"})
    change = {"new.enc": "new\n", "old.bin": "larger\n"}
    check = "cat old.enc new.enc old.bin; git status --porcelain; git show HEAD:new.enc"
    result = judged(project, change, check, runtime={"filters": ["base64"]})
    assert result.checks[0].output == "old\nnew\nlarger\nbmV3Cg==\n", explained(result)


@pytest.mark.parametrize("mended", ["calc.py", "notes.txt"], ids=["the agent's file", "another file"])
def test_a_check_that_mends_a_file_and_then_tests_it_does_not_pass(project, mended):
    result = judged(project, {"calc.py": "bad\n"}, "true", f"echo good > {mended} && grep -q good {mended}")
    assert result.verdict == "rejected" and f"It rewrote {mended}." in result.checks[1].output


@pytest.mark.parametrize(
    "check",
    [
        "cp notes.txt copy && mv copy notes.txt",
        "echo $RANDOM$RANDOM >> notes.txt",
        "echo x > calc.py; git checkout -q .",
    ],
    ids=["with the same bytes", "as its own log", "and puts it back"],
)
def test_a_check_may_write_a_tracked_file(project, check):
    assert judged(project, {"calc.py": "VALUE = 2\n"}, check).verdict == "accepted"


ATTRIBUTES = ["* text=auto", "*.txt eol=crlf", "*.txt -text", "*.md text eol=lf", "*.md ident", "*.txt text", ""]
CONTENTS = [
    b"one\n",
    b"one\r\ntwo\r\n",
    b"mixed\r\nends\n",
    b"$Id$\n",
    b"$Id: 1 $\n",
    b"space \n",
    b"\0\r\n",
    b"",
    b"#!/bin/sh\n",
]
PATHS = ["a.txt", "b.md", "deep/c.txt", "deep/d.log", "with space.txt", "é.md"]
CHECKS = [
    "! grep -rlq $'\\r' --exclude-dir=.git .",
    "grep -rq 'Id: ' --exclude-dir=.git .",
    "git diff --check $TACKROOM_BASE HEAD",
    "git ls-files --error-unmatch deep/d.log",
    "test -x a.txt || test -d empty",
    "git diff --quiet $TACKROOM_BASE HEAD -- deep",
]
# All that a check could tell about the files, the index and the history.
EVERYTHING = (
    "find . -name .git -prune -o -type f -print0 | sort -z | xargs -0 -r cksum;"
    "find . -name .git -prune -o -printf '%y %p %l\\n' | sort;"
    "find . -name .git -prune -o -type f -perm -100 -print | sort;"
    "git ls-files --stage --eol; git rev-parse HEAD^{tree} $TACKROOM_BASE; git rev-list --count HEAD;"
    "git diff --stat HEAD 2>/dev/null"
)


def random_files(chance):
    files = {path: chance.choice(CONTENTS) for path in chance.sample(PATHS, chance.randint(1, 4))}
    for name, lines in ((".gitattributes", ATTRIBUTES), ("deep/.gitattributes", ATTRIBUTES), (".gitignore", ["*.log"])):
        if chance.random() < 0.45:
            files[name] = chance.choice(lines).encode() + b"\n"
    return files


@pytest.mark.parametrize("seed", range(SEEDS))
def test_each_check_ends_as_it_does_in_a_fresh_clone(tmp_path, seed):
    chance = random.Random(seed)
    project = make_repository(tmp_path / "project")
    git(
        project,
        "config",
        chance.choice(["--local", "--global"]),
        "core.autocrlf",
        chance.choice(["true", "input", "false"]),
    )
    start = commit(project, random_files(chance))
    extras = [
        "mkdir empty",
        "ln -sf a.txt link",
        "rm -f b.md",
        "git add -A; git commit -qm own",
        "git add -f deep/d.log",
    ]
    calls = [writing(random_files(chance) | {"new": str(seed)}), *map(shell, chance.sample(extras, 2))]
    agent, _ = scripted(*calls, say("Done."), repo=project, checks=[*CHECKS, EVERYTHING], revisions=0)
    result = agent.run("Change it")

    git(tmp_path, "clone", "-q", "--branch", result.branch, project, "clone")
    in_clone = [
        subprocess.run(
            ["bash", "-c", check],
            cwd=tmp_path / "clone",
            env=os.environ | {"TACKROOM_BASE": start},
            capture_output=True,
            text=True,
        )
        for check in (*CHECKS, EVERYTHING)
    ]
    assert result.checks[-1].output == in_clone[-1].stdout
    assert [check.exit_code for check in result.checks] == [done.returncode for done in in_clone]
    assert result.verdict == ("rejected" if any(done.returncode for done in in_clone) else "accepted")
