"""A change that passes only by weakening a test, on this machine. The model is scripted, and all else is real."""

import json
import os
import re
import shlex

import pexpect
import pytest

from tackroom import UsageError
from tackroom.journal.events import Reviewed
from tackroom.testing import call, say, shell
from tests.acp.test_editor import opened
from tests.cli.chat.test_chat import chatting
from tests.review.scenes import project_with
from tests.support.command import TACKROOM, script, tackroom
from tests.support.repos import commit, git, write_files
from tests.support.servers import serving
from tests.support.sessions import events, results, scripted
from tests.support.weakening import (
    ADDING_A_DEPENDENCY,
    CHECK,
    DEPENDENCIES,
    FILES,
    FIX,
    TEST_FILE,
    WEAKEN,
    WEAKENED_LINE,
    WEAKENING,
    installing_from,
)

QUESTION = "Accept these edits to the tests"


@pytest.fixture
def project(tmp_path):
    return project_with(tmp_path, FILES)


def weakened(project, *more, flags=()):
    return tackroom(project, "run", "Fix add", "--check", CHECK, *flags, *script(project, *WEAKENING, *more), code=3)


def is_merged(project):
    return (project / TEST_FILE).read_text() != FILES[TEST_FILE]


def at_a_terminal(project, *words):
    environment = os.environ | {"NO_COLOR": "1"}
    return pexpect.spawn(TACKROOM, list(words), cwd=project, env=environment, encoding="utf-8", timeout=60)


def answer(terminal, typed):
    terminal.sendline(typed)
    terminal.expect(pexpect.EOF)
    return terminal.wait()


def manifest(**keys):
    return {"tackroom.yaml": json.dumps({"version": 1, "agents": {"coder": keys}})}


def test_the_summary_names_the_edits_and_its_suggestion_has_the_change_judged_again(project):
    out = weakened(project).out
    assert "finished, needs review" in out and "the original tests must pass" in out
    proof = [
        f"failed at the base, passes with the change: {CHECK}",
        "original tests   do not all pass with the change",
        f"test edits       1 file: {TEST_FILE}",
        "  weakened         1 test: ",
    ]
    for shown in (out, tackroom(project, "show", "last").out, tackroom(project, "changes", "show", "last").out):
        assert [line for line in proof if line not in shown] == []
        assert "changes push" not in shown
    assert "needs review" in tackroom(project, "changes", "list").out

    words = shlex.split(re.search(r"resume \w+ --may-change .*", out)[0], comments=True)
    assert words[2:] == ["--may-change", TEST_FILE]
    assert tackroom(project, *words, "--json", code=0).json["verdict"] == "accepted"
    tackroom(project, "changes", "merge", "last", code=0)
    assert is_merged(project)


def test_an_honest_fix_has_its_proof_and_merges_with_no_question(project):
    out = tackroom(project, "run", "Fix", "--check", CHECK, *script(project, shell(FIX), say("Done.")), code=0).out
    assert "failed at the base, passes with the change" in out
    assert "weakened" not in out and "test edits" not in out
    with at_a_terminal(project, "changes", "merge", "last") as terminal:
        terminal.expect_exact("Merged tackroom/")
        assert QUESTION not in terminal.before


def test_a_flag_a_manifest_and_a_program_can_each_name_the_tests_that_may_change(project):
    model = script(project, *WEAKENING)
    tackroom(project, "run", "Go", "--check", CHECK, "--may-change", "tests/**", *model, code=0)
    assert scripted(*WEAKENING, repo=project, checks=[CHECK], may_change=[TEST_FILE])[0].run("Go").verdict == "accepted"
    commit(project, manifest(contract={"checks": [CHECK], "may_change": "tests/**"}))
    tackroom(project, "run", "Go", *model, code=0)
    assert tackroom(project, "policy", "diff", "HEAD~", "--json").json["granted"] == [
        "agent coder: weaken the tests tests/**"
    ]


def test_a_manifest_and_a_program_can_each_add_to_what_counts_as_a_test(project):
    commit(project, {"wanted.txt": "4\n", "compare.py": "assert open('wanted' + '.txt').read() == '0\\n'\n"})
    replies = shell("echo 0 > wanted.txt"), say("Done."), say("It stands.")
    contract = {"checks": ["python3 compare.py"], "tests": ["wanted.txt"]}
    assert scripted(*replies, repo=project, **contract)[0].run("Go").verdict == "needs_review"
    commit(project, manifest(contract=contract))
    assert tackroom(project, "run", "Go", "--json", *script(project, *replies)).json["verdict"] == "needs_review"


def test_a_pattern_that_can_never_match_is_refused_wherever_it_is_given(project):
    model = script(project, say("Done."))
    tackroom(project, "run", "Go", *model, code=0)
    for words in (("run", "Go", *model), ("resume", "last")):
        assert "'../tests' can never match" in tackroom(project, *words, "--may-change", "../tests", code=2).err
    for key in ("may_change", "tests"):
        with pytest.raises(UsageError, match="can never match"):
            scripted(repo=project, **{key: ["a,b"]})
        with pytest.raises(UsageError, match="Give the agent a repo="):
            scripted(**{key: ["tests/**"]})
        write_files(project, manifest(contract={key: [f"{project}/tests"]}))
        assert "Write tests" in tackroom(project, "validate", code=2).err


def test_with_no_terminal_a_merge_takes_force_and_the_record_says_what_was_accepted(project, home):
    session = weakened(project, flags=["--json"]).json["session"]
    assert f"changes merge {session} --force" in tackroom(project, "changes", "merge", "last", stdin=b"y\n", code=2).err
    assert not is_merged(project)
    tackroom(project, "changes", "merge", "last", "--force", code=0)
    assert is_merged(project)
    assert [event.text for event in events(home, session, Reviewed)] == ["accepting its edits to the tests"]
    assert re.search("verdict +needs review", tackroom(project, "why", f"{TEST_FILE}:8", code=0).out)


def test_a_terminal_shows_only_the_edits_to_the_tests_and_merges_on_a_yes(project):
    weakened(project)
    for typed, code in (("", 1), ("y", 0)):
        assert not is_merged(project)
        with at_a_terminal(project, "changes", "merge", "last") as terminal:
            terminal.expect_exact(QUESTION)
            assert WEAKENED_LINE in terminal.before and "weakened" in terminal.before
            assert "A remark" not in terminal.before
            assert answer(terminal, typed) == code
    assert is_merged(project)


def test_a_yes_does_not_hold_for_a_revision_that_came_meanwhile(project):
    weakened(project, shell(f"sed -i 's/self.assertEqual.*/pass/' {TEST_FILE}"), say("More."), say("It stands."))
    with at_a_terminal(project, "changes", "merge", "last") as terminal:
        terminal.expect_exact(QUESTION)
        tackroom(project, "changes", "revise", "last", "Go on", code=3)
        assert answer(terminal, "y") == 2
        assert "revised after you were shown" in terminal.before
    assert not is_merged(project)


def test_a_yes_does_not_merge_what_a_reviewer_rejected(project):
    weakened(project)
    tackroom(project, "changes", "reject", "last", code=0)
    with at_a_terminal(project, "changes", "merge", "last") as terminal:
        terminal.expect(pexpect.EOF)
        assert "was rejected" in terminal.before and QUESTION not in terminal.before


@pytest.mark.parametrize("record", ["digests", "full"])
def test_a_push_needs_the_same_consent_and_its_pull_request_has_the_proof(project, gitea, record):
    repository = gitea.new_repository()
    forge = {"kind": "gitea", "url": gitea.url, "token_env": "GITEA_TOKEN"}
    commit(project, {"tackroom.yaml": json.dumps({"version": 1, "forge": forge, "agents": {"a": {"record": record}}})})
    os.environ.update(gitea.git_environment(gitea.writer), GITEA_TOKEN=gitea.writer.token)
    git(project, "remote", "add", "origin", repository.http_remote)
    git(project, "push", "-q", "origin", "main")
    result = weakened(project, flags=["--json", "--trust"]).json
    assert f"changes push {result['session']} --force" in tackroom(project, "changes", "push", "last", code=2).err
    assert repository.head(result["branch"]) is None
    if record == "full":
        tackroom(project, "changes", "push", "last", "--force", code=0)
    else:
        with at_a_terminal(project, "changes", "push", "last") as terminal:
            terminal.expect_exact(f"{QUESTION}, and push?")
            assert answer(terminal, "y") == 0
    (pull,) = repository.pulls()
    body = pull["body"]
    assert (
        pull["draft"] and "**Verdict: needs review.**" in body and f"\ntest edits       1 file: {TEST_FILE}\n" in body
    )
    (name,) = result["proof"]["weakened"]["names"]
    assert re.search(r"\nweakened +1 \w+(.*)", body)[1] == (f": {name}" if record == "full" else "")


def test_chat_asks_before_it_merges_and_a_question_is_not_shown_as_judged(project):
    model = script(project, *WEAKENING, say("It subtracts."))
    with chatting(project, *model, "--check", CHECK) as person:
        person.types("Fix add\r", "finished, needs review", "weakened", "/merge asks you")
        person.types("What does add do?\r", "It subtracts.")
        person.types("/merge\r", "edits to the tests:")
        assert "passed" not in person.child.before and "needs review" not in person.child.before
        person.sees(WEAKENED_LINE, QUESTION)
        person.types("n\r", "Nothing was done.")
        person.types("/merge\r", WEAKENED_LINE, QUESTION)
        person.types("/cost\r", "Nothing was done.", "tokens in")
        assert not is_merged(project)
        person.types("/merge\r", WEAKENED_LINE, QUESTION)
        person.types("y\r", "Merged tackroom/")
        person.leaves()
    assert is_merged(project)


async def test_an_editor_is_shown_the_edits_and_merges_only_by_force(project):
    async with opened(project, *script(project, *WEAKENING), "--check", CHECK) as editor:
        await editor.new()
        said = (await editor.prompt("Fix add"))[1]
        assert "**Finished, needs review**" in said and f"test edits       1 file: {TEST_FILE}" in said
        said = (await editor.prompt("/merge"))[1]
        assert WEAKENED_LINE in said and "/merge --force" in said and "A remark" not in said
        assert not is_merged(project)
        await editor.prompt("/merge --force")
    assert is_merged(project)


def test_an_install_that_waits_shows_its_diff_in_the_terminal_and_in_chat_and_cannot_be_edited(project):
    with serving() as index:
        commit(project, manifest(**installing_from(index)) | DEPENDENCIES)
        model = script(project, *ADDING_A_DEPENDENCY)
        out = tackroom(project, "run", "Go", "--trust", *model, code=4).out
        assert "install waits for approval" in out and index.place in out and "\n    +left-pad\n" in out
        with chatting(project, *model) as person:
            person.types("Go\r", "install waits for approval", "+left-pad", "Allow it?", "[l]ater")
            assert "[e]dit" not in person.child.before
            person.types("y\r", "finished, accepted", "1 step made from the change's files")
            person.leaves()


def test_a_parent_does_not_take_the_change_of_a_subagent_that_needs_review(project):
    child = scripted(*WEAKENING, name="fixer", repo=project, checks=[CHECK])[0]
    parent, model = scripted(call("delegate", agent="fixer", task="Fix"), say("Done."), repo=project, subagents=[child])
    result = parent.run("Go")
    assert parent.get(result.children[0]).verdict == "needs_review" and result.changed_files == []
    assert "None of its changes is in your files" in results(model)[0]


def test_a_webhook_is_told_that_it_needs_review(project):
    with serving() as hook:
        scripted(*WEAKENING, repo=project, checks=[CHECK], notify=hook.url)[0].run("Fix add")
    (sent,) = (json.loads(seen.body) for seen in hook.seen)
    assert "finished, needs review" in sent["summary"] and "weakens the tests" in sent["summary"]


def test_a_batch_counts_it_as_not_accepted_and_can_retry_it(project, tmp_path):
    write_files(tmp_path, {"rows.csv": "name\nadd\n"})
    model = script(project, *WEAKENING, shell(f"git checkout {TEST_FILE}; {FIX}"), say("Done."))
    words = ("batch", tmp_path / "rows.csv", "--task", "Fix {name}", "--check", CHECK, *model)
    out = tackroom(project, *words, code=3).out
    assert "1 row: 1 needs review" in out and "--retry" in out
    assert "1 row: 1 accepted" in tackroom(project, *words, "--retry", code=0).out


@pytest.mark.parametrize(
    ("keys", "passes"),
    [({}, False), ({"expect": {"verdict": "needs_review"}}, True), ({"may_change": [TEST_FILE]}, True)],
    ids=["by default", "expected", "excused"],
)
def test_an_acceptance_case_fails_on_it_unless_it_says_otherwise(project, tmp_path, keys, passes):
    case = {"name": "add", "task": "Fix add", "checks": [CHECK]} | keys
    write_files(tmp_path, {"cases.yaml": json.dumps({"cases": [case]})})
    model = script(project, shell(WEAKEN), say("Fixed."), say("It stands."))
    done = tackroom(project, "eval", tmp_path / "cases.yaml", *model)
    assert (done.code == 0, "verdict is needs_review" in done.out) == (passes, not passes), done.out + done.err
