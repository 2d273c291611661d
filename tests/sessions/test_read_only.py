"""Read-only sessions, from Python and from the command. The models are scripted."""

import json

import pytest

from tackroom.testing import StrictServer, call, say, shell
from tests.support.command import script, tackroom
from tests.support.guests import BUGGY, CHECK, FIX, hosting, project
from tests.support.repos import commit, git
from tests.support.sessions import results, scripted

LOOK = shell("cat calc.py; ls")


def tool_names(model):
    return {tool.name for tool in model.requests[-1].prompt.tools}


def assert_nothing_kept(result):
    assert (result.status, result.verdict, result.checks) == ("finished", "unchecked", [])
    assert (result.branch, result.changed_files, result.review, result.warnings) == (None, [], None, [])


def test_commands_run_and_all_that_they_write_to_the_project_is_put_back(tmp_path):
    repo = project(tmp_path)
    commit(repo, {".gitignore": "*.log\n"})
    agent, model = scripted(
        shell(f"{FIX}; rm secret.txt; mkdir -p new/.deep; touch new/.deep/.file run.log; echo 42 > /tmp/note"),
        shell("cat calc.py secret.txt /tmp/note; test ! -e new/.deep/.file"),
        call("write", path="calc.py", content=""),
        say("It subtracts."),
        repo=repo,
        checks=[CHECK],
        protect=["calc.py"],
        memory=True,
    )
    result = agent.run("Why does it fail?", read_only=True)
    assert_nothing_kept(result)
    wrote, looked, refused = results(model)
    assert "read-only, so these were put back as they were: calc.py, new/.deep/.file, secret.txt" in wrote
    assert looked == BUGGY["calc.py"] + "keep\n42\n[exit code 0]" and "no tool called 'write'" in refused
    assert tool_names(model) == {"shell", "read", "search", "job", "recall"}
    system = model.requests[0].prompt.system
    assert "answering a question" in system and CHECK not in system
    assert git(repo, "branch", "--list", "tackroom/*") == ""


def test_a_writable_mount_is_read_only(tmp_path):
    (data := tmp_path / "data").mkdir()
    runtime = {"mounts": [{"source": str(data), "target": "/data", "writable": True}]}
    agent, _ = scripted(shell("touch /data/made"), say("Done."), repo=project(tmp_path), runtime=runtime)
    agent.run("Look", read_only=True)
    assert not (data / "made").exists()
    agent.run("Write")
    assert (data / "made").exists()


def test_it_holds_on_a_follow_up_although_the_agent_itself_may_write(tmp_path):
    agent, model = scripted(say("It subtracts."), shell(FIX), say("Tried."), repo=project(tmp_path), checks=[CHECK])
    first = agent.run("Why?", read_only=True)
    assert_nothing_kept(agent.resume(first.session, "Then fix it"))
    assert "edit" not in tool_names(model)


def test_it_holds_for_a_subagent(tmp_path):
    repo = project(tmp_path)
    helper, seen = scripted(shell(FIX), LOOK, say("Seen."), name="helper", repo=repo, checks=[CHECK])
    agent, model = scripted(call("delegate", agent="helper", task="Look"), say("Done."), subagents=[helper], repo=repo)
    assert_nothing_kept(agent.run("Why?", read_only=True))
    assert results(model) == ["Seen."] and "a - b" in results(seen)[1] and "write" not in tool_names(seen)


def test_it_holds_for_a_guest_which_is_told_so(tmp_path):
    guest = {"command": ["sh", "-c", f'{FIX}; printf %s "$TACKROOM_INSTRUCTIONS"']}
    with StrictServer(lambda _: say("Hello")) as server:
        result = hosting(tmp_path, server, guest, checks=[CHECK]).run("Why?", read_only=True)
    assert_nothing_kept(result)
    assert "This session is read-only" in result.answer


def test_a_contract_on_the_answer_still_judges_it(tmp_path):
    agent, _ = scripted(say("No idea."), say("calc.py"), repo=project(tmp_path), checks=[CHECK, lambda a: "calc" in a])
    result = agent.run("Where?", read_only=True)
    assert (result.verdict, result.answer, len(result.checks)) == ("accepted", "calc.py", 1)


def test_the_command_pipes_the_answer_alone_and_leaves_out_the_manifests_checks(tmp_path):
    repo = project(tmp_path)
    commit(repo, {"tackroom.yaml": json.dumps({"version": 1, "agents": {"coder": {"contract": {"checks": [CHECK]}}}})})
    model = script(repo, LOOK, say("It subtracts.\n\x1b[2JSee calc.py."), shell(FIX), say("I cannot."))
    done = tackroom(repo, "run", "Why?", "--read-only", "--key", "k", *model, code=0)
    assert done.out == "It subtracts.\n\\x1b[2JSee calc.py.\n"
    assert "finished, unchecked" in done.err and "No files changed" not in done.err
    assert tackroom(repo, "resume", "last", "Fix it", code=0).out == "I cannot.\n"
    assert tackroom(repo, "show", "last", "--json").json["changed_files"] == []
    assert "nothing to judge" in tackroom(repo, "resume", "last", "--check", "true", code=2).err
    assert "which is read-only" in tackroom(repo, "run", "Why?", "--key", "k", *model, code=2).err
    tackroom(repo, "replay", "last", code=0)


def test_a_question_does_not_resume_a_session_that_writes(tmp_path):
    repo = project(tmp_path)
    words = ("run", "Go", "--key", "k", *script(repo, LOOK, shell(FIX), say("Done.")))
    tackroom(repo, *words, "--max-steps", 1, code=5)
    assert "which is not read-only" in tackroom(repo, *words, "--read-only", code=2).err


@pytest.mark.parametrize(
    ("words", "advice"),
    [("--check true", "nothing to judge"), ("--protect calc.py", "nothing to judge"), ("--sandbox none", "a sandbox")],
)
def test_flags_that_make_no_sense_with_it_are_refused(tmp_path, words, advice):
    repo = project(tmp_path)
    assert advice in tackroom(repo, "run", "Why?", "--read-only", *script(repo, say("So.")), *words.split(), code=2).err
