"""Served changes while their project's branch moves and several people review. The model is scripted."""

import asyncio
import json
import os
import shutil
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tackroom.client.http import HttpClient
from tackroom.client.service import RemoteSessionService
from tackroom.control.projects import clones
from tackroom.core.errors import UsageError
from tackroom.core.workspace import BranchOptions
from tackroom.journal.events import UserSaid
from tackroom.sessions.assembly.spec import RunCallbacks
from tackroom.sessions.service import StartRequest
from tests.review.team import CHECK
from tests.server.changes import CALL, KEEP_BOTH, MEND_CALL, RENAME, events_of, finished, project_with, status_of
from tests.support.command import eventually, tackroom
from tests.support.repos import git
from tests.support.serving import running_server

pytestmark = pytest.mark.slow


def refusal(client, session, action, **body):
    answer = client.request("POST", f"/changes/{session}/{action}", body)
    assert answer.is_client_error, answer.text
    return answer.json()["error"]["code"], answer.json()["error"]["message"]


def until_checking(server, name):
    """Wait until the checks run on a merged tree, which is the only one that has a file of this name."""
    eventually(lambda: any(name in files for _, _, files in os.walk(server.home / "work")), "the checks under way")


def listed(client, project, **query):
    found = client.get("/sessions", project=project.name, **query)["items"]
    return {each["session"]: each["change"]["state"] for each in found}


def test_a_change_that_fails_on_the_merged_tree_shows_as_failing_and_its_agent_gets_main_and_the_failure(server):
    admin = server.admin
    project = project_with(server, rename=[RENAME], call=[CALL, MEND_CALL])
    rename, call = finished(admin, project, "rename", "call")
    admin.merge(rename)
    assert listed(admin, project) == {rename: "merged", call: "behind"}

    seen = status_of(admin, call)["commit"]
    code, message = refusal(admin, call, "merge", commit=seen)
    assert code == "blocked" and f"fails `{CHECK}` on top of main" in message
    assert listed(admin, project, only="review") == {call: "failing"}
    change = admin.get(f"/changes/{call}")
    assert "merge" not in change["status"]["actions"]
    assert "greet is not defined" in change["rechecked"]["results"][0]["output"]

    admin.post(f"/changes/{call}/revise", text="Please fix", commit=seen)
    assert admin.at_rest(call)["change"]["state"] == "ready"
    events = events_of(admin, call)
    kinds = [kind for kind, _ in events]
    assert kinds[kinds.index("updated") + 1] == "user_said"
    assert any("greet is not defined" in data["text"] for kind, data in events if kind == "noted")
    news = admin.get(f"/changes/{call}", since=1)
    assert [file["path"] for file in news["files"]] == ["caller.txt"] and "-use greet\n+use welcome" in news["diff"]
    assert "no round 3" in admin.get(f"/changes/{call}", 400, since=3)

    for action in ("merge", "check", "update", "reject", "revise"):
        _, message = refusal(admin, call, action, commit=seen)
        assert "not the one that you reviewed" in message and "person:admin sent it back" in message
    admin.merge(call)
    assert (project.read("lib.txt"), project.read("caller.txt")) == ("def welcome", "use welcome")


def test_whoever_acts_during_a_merge_or_after_it_is_told_who_merged(server):
    project = project_with(server, check="test ! -e slow || sleep 1", add=["echo a > a.txt"])
    ada, bob = (server.person(("merger", project.name)) for _ in "12")
    (session,) = finished(server.admin, project, "add")
    project.push({"slow": ""})
    seen = status_of(bob, session)["commit"]
    actions = {"revise": {"text": "More"}, "reject": {}, "update": {}, "check": {}, "reopen": {}}
    with ThreadPoolExecutor(6) as pool:
        merge = pool.submit(ada.post, f"/changes/{session}/merge", commit=seen)
        until_checking(server, "slow")
        during = [pool.submit(refusal, bob, session, name, commit=seen, **body) for name, body in actions.items()]
    assert merge.result()["change"]["by"] == ada.principal
    for code, message in (each.result() for each in during):
        assert code == "conflict" and f"was merged by {ada.principal}" in message

    tip = git(project.source, "rev-parse", "main")
    assert bob.post(f"/changes/{session}/merge", commit=seen)["change"]["by"] == ada.principal
    assert git(project.source, "rev-parse", "main") == tip
    deeds = [(each["actor"], each["action"]) for each in server.admin.audit(session=session, action="change")]
    assert deeds == [(ada.principal, "change.merged")]


def test_a_merge_is_checked_again_if_the_branch_moves_under_its_checks(server):
    project = project_with(server, check=f"{CHECK} && (test ! -e slow || sleep 1)", call=[CALL])
    (session,) = finished(server.admin, project, "call")
    project.push({"slow": ""})
    seen = status_of(server.admin, session)["commit"]
    with ThreadPoolExecutor(1) as pool:
        merge = pool.submit(refusal, server.admin, session, "merge", commit=seen)
        until_checking(server, "slow")
        tip = project.push({"lib.txt": "def welcome\n"})
    assert "on top of main" in merge.result()[1]
    assert git(project.source, "rev-parse", "main") == tip


def test_a_merge_does_not_bring_back_a_commit_that_was_taken_off_the_branch_under_its_checks(server):
    project = project_with(server, check="test ! -e slow || sleep 1", add=["echo a > a.txt"])
    (session,) = finished(server.admin, project, "add")
    start = git(project.source, "rev-parse", "main")
    project.push({"slow": ""})
    with ThreadPoolExecutor(1) as pool:
        merge = pool.submit(server.admin.merge, session)
        until_checking(server, "slow")
        git(project.source, "update-ref", "refs/heads/main", start)
    assert merge.result()["review"] == "merged"
    assert git(project.source, "diff", "--name-only", start, "main") == "a.txt"


def test_a_change_that_is_being_revised_takes_more_comments_and_no_decision(server):
    admin = server.admin
    project = project_with(server, add=["echo a > a.txt", "sleep 100"])
    (session,) = finished(admin, project, "add")
    seen = status_of(admin, session)["commit"]
    admin.post(f"/changes/{session}/revise", text="More", commit=seen)
    next(entry for _, _, entry in admin.events(session) if "sleep 100" in str(entry) and entry["kind"] == "replied")
    assert listed(admin, project) == {session: "unfinished"}
    code, message = refusal(admin, session, "merge", commit=seen)
    assert code == "blocked" and "has not finished" in message
    for action, body in {"revise": {"text": "No"}, "reject": {}}.items():
        assert "person:admin sent it back" in refusal(admin, session, action, commit=seen, **body)[1]
    assert "is running" in refusal(admin, session, "update")[1]
    assert admin.post(f"/changes/{session}/revise", text="And this")["status"] == "running"
    admin.post(f"/sessions/{session}/cancel")
    assert [data["text"] for kind, data in events_of(admin, session) if kind == "user_said"][1:] == ["More", "And this"]


def test_a_clean_update_asks_no_model_and_a_rejection_can_be_taken_back(server):
    admin = server.admin
    project = project_with(server, add=["echo a > a.txt"])
    (session,) = finished(admin, project, "add")
    path = f"/changes/{session}"
    assert admin.post(f"{path}/update")["status"] == "finished"
    project.push({"b.txt": "b\n"})
    assert status_of(admin, session)["state"] == "behind"
    assert admin.post(f"{path}/check")["change"]["state"] == "ready"

    seen = status_of(admin, session)["commit"]
    assert admin.post(f"{path}/reject", commit=seen)["change"]["actions"] == ["reopen", "revise"]
    assert listed(admin, project, only="review") == {}
    for action in ("reject", "update", "check"):
        assert "was rejected by person:admin" in refusal(admin, session, action, commit=seen)[1]
    admin.post(f"{path}/reopen", commit=seen)
    assert listed(admin, project, only="review") == {session: "ready"}

    tip = project.push({"c.txt": "c\n"})
    admin.post(f"{path}/update", commit=seen)
    updated = admin.at_rest(session)
    assert (updated["steps"], updated["change"]["round"], admin.get(path)["base"]) == (2, 2, tip)
    assert listed(admin, project, only="review") == {session: "ready"}
    assert "person:admin updated it" in refusal(admin, session, "merge", commit=seen)[1]
    deeds = [each["action"] for each in admin.audit(session=session, action="change")]
    assert deeds == ["change.rejected", "change.reopened", "change.updated"]
    admin.merge(session)
    assert git(project.source, "log", "-1", "--format=%s", "main").startswith("Merge: Add a.txt")


def test_a_denial_that_comes_with_the_branch_hides_its_file_from_the_agent(server):
    admin = server.admin
    project = project_with(server, look=["echo a > a.txt", "cat private.md > seen.md; true"])
    (session,) = finished(admin, project, "look")
    manifest = json.loads(project.read("tackroom.yaml"))
    manifest["agents"]["coder"]["permissions"] = {"deny": ["read(private.md)"]}
    project.push({"tackroom.yaml": json.dumps(manifest), "private.md": "made-up private words\n"})
    admin.post(f"/changes/{session}/revise", text="Look")
    assert admin.at_rest(session)["change"]["round"] == 2
    assert "private words" not in admin.get(f"/changes/{session}")["diff"] + str(events_of(admin, session))
    admin.merge(session)
    assert project.read("private.md") == "made-up private words"


def test_changes_that_are_merged_at_the_source_by_hand_or_by_squash_leave_the_inbox(server):
    admin = server.admin
    tasks = {name: [f"echo {name} >> {name}.txt"] for name in ("kept", "merged", "squashed")}
    project = project_with(server, **tasks)
    kept, merged, squashed = finished(admin, project, *tasks)
    assert set(listed(admin, project, only="review").values()) == {"ready"}
    git(project.clone, "fetch", "-q", server.home / "projects" / project.name, "refs/heads/tackroom/*:refs/theirs/*")
    git(project.clone, "merge", "-q", "--no-ff", "-m", "Merge by hand", f"refs/theirs/{merged}")
    git(project.clone, "merge", "-q", "--squash", f"refs/theirs/{squashed}")
    git(project.clone, "commit", "-q", "-m", "Squash by hand")
    git(project.clone, "push", "-q", project.source, "main")

    assert status_of(admin, kept)["state"] == "behind"
    assert listed(admin, project, only="review", limit=1) == {kept: "behind"}
    assert listed(admin, project) == {kept: "behind", merged: "merged", squashed: "merged"}
    for session in (merged, squashed):
        assert "is already in main" in refusal(admin, session, "revise", text="More")[1]
        assert [each["actor"] for each in admin.audit(session=session, action="change.merged")] == ["tackroom"]


@pytest.mark.parametrize("squash", [False, True])
def test_why_and_verify_work_at_the_source_and_after_a_follow_up_the_diff_is_what_merge_does(server, squash):
    admin = server.admin
    project = project_with(server, add=["seq 3 > a.txt; echo x > x.txt", "sed -i 2d a.txt; rm x.txt"])
    (session,) = finished(admin, project, "add")
    tip = project.push({"b.txt": "b\n"})
    merge = {"commit": status_of(admin, session)["commit"], "squash": squash}
    for forged in ("Fix\n\nTackroom-Merged-By: person:eve", "Fix\n  tackroom-session : x", "Fix\x1b[2J", " "):
        assert refusal(admin, session, "merge", message=forged, **merge)[0] == "invalid"
    admin.post(f"/changes/{session}/merge", message="Count to three\n\nIt was time.", **merge)
    assert git(project.source, "rev-parse", "main^@").split() == [tip] + [merge["commit"]] * (not squash)
    assert git(project.source, "log", "-1", "--format=%B", "main").startswith("Count to three\n\nIt was time.\n\n")
    trailers = git(project.source, "log", "-1", "--format=%(trailers)", "main")
    assert "Tackroom-Merged-By: person:admin" in trailers and (f"Tackroom-Session: {session}" in trailers) == squash

    git(project.clone, "pull", "-q", "--ff-only", project.source, "main")
    git(project.clone, "fetch", "-q", project.source, "refs/tackroom/records/*:refs/tackroom/records/*")
    assert session in tackroom(project.clone, "why", "a.txt:2", code=0).out
    tackroom(project.clone, "verify", session, code=0)

    admin.post(f"/sessions/{session}/messages", text="Less of it")
    assert admin.at_rest(session)["change"]["state"] == "ready"
    shown = admin.get(f"/changes/{session}")
    admin.post(f"/changes/{session}/merge", commit=shown["commit"], squash=squash)
    assert shown["diff"].strip() == git(project.source, "diff", "--abbrev=8", "main^", "main")
    assert [(file["path"], file["removed"]) for file in shown["files"]] == [("a.txt", 1), ("x.txt", 1)]


def test_lists_see_a_push_by_themselves_and_ask_git_about_no_change_while_nothing_moves(tmp_path):
    log = tmp_path / "git.log"
    wrapper = tmp_path / "bin/git"
    wrapper.parent.mkdir()
    wrapper.write_text(f'#!/bin/sh\necho "$@" >> {log}\nexec {shutil.which("git")} "$@"\n')
    wrapper.chmod(0o755)
    with running_server(tmp_path, env={"PATH": f"{wrapper.parent}:{os.environ['PATH']}"}) as server:
        admin = server.admin
        project = project_with(server, add=["echo mine >> list.txt"])
        (session,) = finished(admin, project, "add")
        eventually(lambda: not (server.home / "journal/locks" / session).exists(), "its driver gone")
        log.write_text("")
        assert [listed(admin, project) for _ in range(10)] == [{session: "ready"}] * 10
        # At most one fetch, and the look at what it brought.
        assert len(log.read_text().splitlines()) <= 2
        project.push({"list.txt": "first\ntheirs\n"})
        eventually(lambda: listed(admin, project) == {session: "conflicting"}, "the conflict in the list")

        project.source.rename(tmp_path / "away")
        change = admin.get(f"/changes/{session}")
        assert (change["is_stale"], change["status"]["state"]) == (True, "conflicting")
        assert "`git fetch` failed" in refusal(admin, session, "update")[1]
        assert admin.post(f"/changes/{session}/reject", commit=change["commit"])["review"] == "rejected"


def test_a_merge_whose_answer_was_lost_still_names_who_merged(server):
    project = project_with(server, add=["echo a > a.txt"])
    (session,) = finished(server.admin, project, "add")
    hook = project.source / "hooks/reference-transaction"
    hook.parent.mkdir(exist_ok=True)
    # The hook's parent is the git that receives this push. It ends after the branch has moved, and before it says so.
    hook.write_text('#!/bin/sh\ntest "$1" != committed || kill -9 $PPID\n')
    hook.chmod(0o755)
    assert server.admin.merge(session)["change"]["by"] == "person:admin"
    (entry,) = server.admin.audit(session=session, action="change.merged")
    assert entry["actor"] == "person:admin" and git(project.source, "rev-parse", "main") in str(entry)


def test_a_change_follows_its_project_to_another_branch(server):
    admin = server.admin
    project = project_with(server, add=["echo a > a.txt"])
    git(project.source, "branch", "release", "main")
    project.push({"b.txt": "only on main\n"})
    (session,) = finished(admin, project, "add")
    admin.put(f"/projects/{project.name}", source=str(project.source), branch="release")
    assert listed(admin, project) == {session: "diverged"}
    assert "no longer fits the history of release" in admin.merge(session, 409)
    admin.post(f"/changes/{session}/update")
    assert admin.at_rest(session)["change"]["state"] == "ready"
    admin.merge(session)
    assert git(project.source, "diff", "--name-only", "release^", "release") == "a.txt"


async def test_a_page_does_not_wait_for_a_source_that_does_not_answer(tmp_path, monkeypatch):
    class Slow(clones.ProjectClone):
        fetches = 0

        def _fetch(self, abort):
            self.fetches += 1
            time.sleep(0.5)
            return clones.ProjectManifest("tip")

    monkeypatch.setattr(clones, "PATIENCE_SECONDS", 0.05)
    clone = Slow(tmp_path, "/source", "main")
    for _ in range(3):
        await clone.refresh(0)
    assert (clone.manifest, clone.is_stale, clone.fetches) == (None, True, 1)
    while clone.is_stale:
        await asyncio.sleep(0.05)
    assert clone.manifest.commit == "tip"


async def test_the_client_has_every_review_action(server):
    project = project_with(server, add=["echo mine >> list.txt", KEEP_BOTH, "echo more >> list.txt"])
    (session,) = finished(server.admin, project, "add")
    os.environ["TACKROOM_TOKEN"] = server.admin.token
    service = RemoteSessionService(HttpClient(server.url), None, project.name)
    notes = []
    callbacks = RunCallbacks(on_note=notes.append)
    for flag, refused in {
        "--base": service.update(session, callbacks, base="other"),
        "--dirty": service.update(session, callbacks, dirty=True),
        "--branch": service.start(StartRequest(UserSaid("Go"), branches=BranchOptions(branch="mine")), callbacks),
    }.items():
        with pytest.raises(UsageError, match=f"{flag} does not work on a server"):
            await refused
    await service.update(session, callbacks)
    assert notes == ["There is nothing new to take in."]

    project.push({"list.txt": "first\ntheirs\n"})
    first = await service.get_change(session)
    assert (first.status.state, first.status.conflicts) == ("conflicting", ("list.txt",))
    second = (await service.update(session, callbacks, commit=first.commit[:8])).change
    assert (second.state, second.round, len(notes)) == ("ready", 2, 1)
    with pytest.raises(UsageError, match="not the one that you reviewed"):
        await service.reject(session, "No", commit=first.commit)
    await service.reject(session, "No", commit=second.commit)
    await service.reopen(session, commit=second.commit)
    third = (await service.revise(session, callbacks, "More", commit=second.commit)).change
    assert [file.added for file in (await service.get_change(session, since=2)).files] == [1]

    project.push({"b.txt": "b\n"})
    assert (await service.check(session, commit=third.commit, on_note=notes.append)).status.state == "ready"
    assert notes[-1].startswith("main has moved")
    assert "Squashed" in await service.merge(session, commit=third.commit, squash=True, message="List more")
    assert "was merged by person:admin" in await service.merge(session, commit=third.commit)
    assert git(project.source, "log", "-1", "--format=%s", "main") == "List more"
