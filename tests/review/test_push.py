"""What `changes push` and a server's merge send, and what stays. The model is scripted, and the remote is real."""

import os
import shutil
from pathlib import Path

import pytest

from tackroom.testing import call, reply, say, shell
from tests.review.scenes import add_remote, all_objects, changed, project_with
from tests.support.command import script, tackroom, warm
from tests.support.repos import commit, git, write_files
from tests.support.sessions import scripted


@pytest.fixture
def project(tmp_path):
    return project_with(tmp_path, {"app.py": "one\n"})


def leaked(repository):
    return sorted({word for word in all_objects(repository).replace(b"\\", b" ").split() if b"PRIVATE" in word})


def test_by_default_the_remote_gets_the_branch_and_who_allowed_what_and_no_other_content(project, tmp_path):
    remote = add_remote(project)
    write_files(Path.home() / ".config/git", {"ignore": "PRIVATE-global-ignore\n"})
    write_files(tmp_path, {"notes.txt": "PRIVATE-attachment\n"})
    manifest = """
version: 1
agents:
  coder:
    harness: {memory: true, instructions: PRIVATE-instructions}
    runtime: {env: {name: PRIVATE-env}}
    contract: {checks: ["echo PRIV''ATE-check-output"]}
"""
    write_files(project, {"tackroom.yaml": manifest})
    model = script(
        project,
        call("remember", text="PRIVATE-memory"),
        shell("echo PRIVATE-first-version | tee app.py PRIVATE-scratch-name; curl -s http://PRIVATE-host.invalid/"),
        shell("rm PRIVATE-*; echo two > app.py"),
        reply(shell("true"), text="PRIVATE-remark"),
        say("Fix the app"),
    )
    task = "PRIVATE-prompt"
    result = tackroom(
        project, "run", task, "--attach", tmp_path / "notes.txt", "--trust", "--json", *model, code=0
    ).json
    pushed = warm(project, "changes", "push", "last", "--json").json
    assert git(remote, "for-each-ref", "--format=%(refname)").split() == [
        "refs/heads/main",
        f"refs/heads/{result['branch']}",
        pushed["record"],
    ]
    assert leaked(remote) == leaked(project) == [] and b"private-host" not in all_objects(remote)
    assert os.fsencode(project) + b'"' not in all_objects(remote)
    kept = warm(project, "export", "last", "--format", "jsonl").out
    assert all(f"PRIVATE-{name}" in kept for name in ("prompt", "attachment", "memory", "first-version", "remark"))


def test_a_servers_merge_sends_no_content_either(server):
    replies = shell("echo PRIVATE-draft | tee a.txt"), shell("echo done > a.txt"), say("Write a file")
    project = server.project(*replies)
    session = server.admin.run(project, "Write a file\nPRIVATE-prompt")["session"]
    known = leaked(project.source)
    server.admin.merge(session)
    assert leaked(project.source) == known and git(project.source, "for-each-ref", "refs/tackroom/records")


@pytest.mark.parametrize("mode", ["digests", "full"])
@pytest.mark.parametrize("last_step", ["rm scratch", "true"])
def test_uncommitted_work_is_in_no_record_and_a_denied_file_leaves_by_no_route(project, mode, last_step):
    remote = add_remote(project)
    write_files(project, {".env": "PRIVATE-denied\n", "plan.txt": "PRIVATE-plan\n"})
    commit(project, {"tackroom.yaml": f"version: 1\nagents: {{coder: {{record: {mode}}}}}\n"})
    model = script(project, shell("cat plan.txt; touch scratch"), shell(last_step), say("Done."))
    tackroom(project, "run", "Look", "--dirty", "--deny", "read(.env)", *model, code=0)
    if last_step == "true":
        assert "uncommitted work" in warm(project, "changes", "push", "last", code=2).err
    warm(project, "changes", "push", "last", "--force")
    assert b"PRIVATE-denied" not in all_objects(project)
    on_the_branch = [b"PRIVATE-plan"] if last_step == "true" else []
    assert leaked(remote) == on_the_branch


def test_a_denial_that_comes_later_keeps_what_was_read_and_what_was_taken_in_here(project):
    remote = add_remote(project)
    commit(project, {"tackroom.yaml": "version: 1\nagents: {coder: {record: full}}\n"})
    model = script(
        project, shell("echo PRIVATE-read; touch a"), shell("true"), say("Done"), shell("touch b"), say("Done")
    )
    tackroom(project, "run", "Look", *model, code=0)
    assert b"PRIVATE-read" in all_objects(project)
    tackroom(project, "resume", "last", "More", "--deny", "read(app.py)", code=0)
    warm(project, "changes", "push", "last")
    assert leaked(remote) == []

    write_files(project, {".env": "PRIVATE-denied\n"})
    tackroom(project, "run", "Look", "--dirty", *model, code=0)
    tackroom(project, "resume", "last", "More", "--deny", "read(.env)", code=0)
    assert "uncommitted .env" in warm(project, "changes", "push", "last", "--force", code=2).err


def test_a_commit_that_the_user_has_amended_away_is_not_published(project):
    remote = add_remote(project)
    commit(project, {"config.py": "KEY = 'PRIVATE-key'\n"}, "Add the settings")
    agent, _ = scripted(shell("touch a"), say("Done."), repo=project, permissions={"ask": "shell"})
    waiting = agent.run("Add a")
    write_files(project, {"config.py": "KEY = None\n"})
    git(project, "commit", "-qa", "--amend", "--no-edit")
    git(project, "reflog", "expire", "--expire=now", "--all")
    git(project, "gc", "-q", "--prune=now")
    agent.approve(waiting.pending[0].id)
    branch = agent.resume(waiting.session).branch
    for flags in ((), ("--no-record",), ("--force",)):
        refusal = warm(project, "changes", "push", "last", *flags, code=2).err
        assert "Add the settings" in refusal and "main no longer has" in refusal

    git(project, *refusal.split("`")[1].split()[1:])
    warm(project, "changes", "push", "last")
    assert leaked(remote) == [] and git(remote, "diff", "--name-only", "main", branch).split() == ["a", "config.py"]


def test_the_branch_is_pushed_as_the_user_has_it(project):
    remote = add_remote(project)
    result, _ = changed(project, "echo PRIVATE-slip > a")
    git(project, "checkout", "-q", result.branch)
    write_files(project, {"a": "put right\n"})
    git(project, "commit", "-qa", "--amend", "--no-edit")
    tip = commit(project, {"fix": ""}, "Fix it further")
    said = warm(project, "changes", "push", "last").out
    assert "Fix it further" in said and "You have changed the branch" in said
    assert git(remote, "rev-parse", result.branch) == tip and leaked(remote) == []

    git(project, "checkout", "-q", "main")
    git(project, "branch", "-D", result.branch)
    assert "You have deleted" in warm(project, "changes", "push", "last", code=2).err


def test_an_agents_commit_that_the_user_has_amended_is_not_published_under_a_follow_up(project):
    remote = add_remote(project)
    replies = shell("echo PRIVATE-token > config"), say("Done."), shell("touch other"), say("Done.")
    agent, _ = scripted(*replies, repo=project)
    first = agent.run("Configure")
    git(project, "checkout", "-q", first.branch)
    write_files(project, {"config": "put right\n"})
    git(project, "commit", "-qa", "--amend", "--no-edit")
    git(project, "checkout", "-q", "main")
    agent.resume(first.session, "Add another")
    warm(project, "changes", "push", "last")
    assert leaked(remote) == [] and git(remote, "show", f"{first.branch}:config") == "put right"


@pytest.mark.parametrize("by_hand", [False, True])
def test_of_a_change_that_was_merged_and_then_amended_only_the_record_is_pushed(project, by_hand):
    remote = add_remote(project)
    result, _ = changed(project, "echo PRIVATE-token > config")
    git(project, "merge", "-q", result.branch) if by_hand else warm(project, "changes", "merge", "last")
    write_files(project, {"config": "put right\n"})
    git(project, "commit", "-qa", "--amend", "--no-edit")
    pushed = warm(project, "changes", "push", "last", "--json").json
    assert (pushed["branch"], leaked(remote)) == (None, []) and git(remote, "rev-parse", pushed["record"])


def test_what_the_remote_has_is_asked_and_not_remembered(project):
    remote = add_remote(project)
    git(project, "checkout", "-q", "-b", "feature")
    commit(project, {"config": "PRIVATE-token\n"})
    git(project, "push", "-q", "origin", "feature")
    changed(project, "touch a")
    git(remote, "branch", "-D", "feature")
    git(project, "reset", "-q", "--hard", "main")
    assert "feature no longer has" in warm(project, "changes", "push", "last", code=2).err


def test_a_branch_that_was_rewritten_after_its_push_is_refused_with_the_command_that_sends_it(project):
    add_remote(project)
    result, _ = changed(project, "touch a")
    warm(project, "changes", "push", "last")
    git(project, "checkout", "-q", result.branch)
    git(project, "commit", "-q", "--amend", "-m", "Reworded")
    git(project, *warm(project, "changes", "push", "last", code=2).err.split("`")[1].split()[1:])
    warm(project, "changes", "push", "last")


def test_a_refused_push_says_why_and_keeps_the_report_of_the_users_own_hook(project):
    remote = add_remote(project)
    result, _ = changed(project, "touch a")

    def refusal(hook, text):
        write_files(hook.parent, {hook.name: f"#!/bin/sh\nprintf '{text}'\nexit 1\n"})
        hook.chmod(0o755)
        return warm(project, "changes", "push", "last", code=1).err

    told = " ".join(refusal(remote / "hooks/pre-receive", "No ticket is named").split())
    assert "origin did not take the push to tackroom/" in told and result.branch in told
    assert 'a hook there declined it. It said: "No ticket is named"' in told and "remote:" not in told
    told = refusal(project / ".git/hooks/pre-push", "a:1: permission denied\\nfatal: 1 problem\\n")
    assert "pre-push hook" in told and "a:1: permission denied\n" in told and "1 problem" in told


def test_a_session_that_changed_nothing_publishes_no_commit_of_the_users(project):
    remote = add_remote(project)
    commit(project, {"unpushed": "PRIVATE-work\n"})
    changed(project, "touch scratch", "rm scratch", record="full")
    warm(project, "changes", "push", "last")
    assert leaked(remote) == []


def test_another_repository_at_the_projects_path_gets_nothing_and_sends_nothing(project, tmp_path):
    add_remote(project)
    result, _ = changed(project, "touch a")
    git(tmp_path, "clone", "-q", "--bare", "--single-branch", project, public := tmp_path / "public.git")
    shutil.move(project, tmp_path / "moved")
    git(tmp_path, "clone", "-q", public, project)
    for command in ("push", "merge", "apply", "checkout", "reject"):
        assert (
            "not the git repository that the session began in"
            in warm(project, "changes", command, result.session, code=2).err
        )
    assert git(public, "for-each-ref", "--format=%(refname)") == "refs/heads/main"
    warm(tmp_path / "moved", "changes", "push", result.session)
    assert git(tmp_path / "remote.git", "rev-parse", result.branch)


@pytest.mark.parametrize("mode", ["digests", "full", "local"])
def test_scratch_files_add_nothing_to_the_users_repository(project, mode):
    steps = [f"head -c 1M /dev/urandom > scratch # {number}" for number in range(5)]
    changed(project, *steps, "rm scratch; touch a", record=mode)
    assert len(all_objects(project)) < 200_000
