"""Promise 6: a reviewer has only a clone. The model's far end is scripted."""

import json
import subprocess
import sys

import pytest

from tackroom import UsageError
from tackroom.api.threads import blocking
from tackroom.journal.storage.store import Store
from tackroom.record.record import BadRecord
from tackroom.record.why import why
from tackroom.runtime.git.command import Git
from tackroom.sessions.forge.pushing import push
from tackroom.sessions.records.lookup import find_record, verify_named
from tackroom.sessions.review.pushing import plan_push
from tackroom.testing import call, say, shell
from tests.record import independent_verifier
from tests.support.command import tackroom
from tests.support.records import CODE, forged, worked_on
from tests.support.repos import commit, git, make_repository, write_files
from tests.support.sessions import scripted

RECORDS = "refs/tackroom/records"


def with_remote(project):
    git(project.parent, "clone", "-q", "--bare", "--single-branch", "--no-local", project, "remote.git")
    git(project, "remote", "add", "origin", project.parent / "remote.git")
    return project.parent / "remote.git"


def cloned(remote, branch):
    git(remote.parent, "clone", "-q", "--no-local", remote, clone := remote.parent / "clone")
    git(clone, "fetch", "-q", "origin", f"{RECORDS}/*:{RECORDS}/*")
    git(clone, "merge", "-q", "--no-ff", "--no-edit", f"origin/{branch}")
    return clone


def ask_why(store, folder, path, line):
    return blocking(why(Git.users(folder), path, line, lambda session: find_record(store, session, folder)))


def verified(store, folder, session):
    return blocking(verify_named(store, session, folder))


def test_verify_why_show_and_export_work_on_a_full_record_in_a_fresh_clone_with_an_empty_home(tmp_path, home):
    project, _, result = worked_on(tmp_path / "project", home, record="full")
    remote, session = with_remote(project), result.session
    pushed = tackroom(project, "changes", "push", "last", "--json", code=0)
    assert pushed.err.startswith("The record holds the session's prompts")

    clone, elsewhere = cloned(remote, result.branch), {"TACKROOM_HOME": str(tmp_path / "empty")}

    def run(*words, code=0):
        return tackroom(clone, *words, env=elsewhere, code=code)

    checked = run("verify", session[:5], "--json").json
    assert (checked["verified"], checked["children"], checked["snapshots"], len(checked["commits"])) == (True, 1, 0, 1)
    answer = run("why", "calc.py:13").out
    for fact in (
        "A limit is needed.",
        "step 2: shell seq 3000",
        "shell(seq *)",
        "approver   ops",
        "passed: python3 calc.py",
    ):
        assert fact in answer
    shown = run("show", session, "--json").json
    assert [shown[key] for key in ("status", "verdict", "branch", "changed_files")] == [
        "finished",
        "accepted",
        result.branch,
        ["NOTES", "calc.py"],
    ]
    assert shown["usage"]["cost_usd"] == result.usage.cost_usd and "| helper" in run("show", "last").out
    (file := tmp_path / "record.jsonl").write_text(run("export", session, "--format", "jsonl").out)
    assert "Commit" in run("verify", file).out
    subprocess.run([sys.executable, independent_verifier.__file__, file, "HEAD^2"], cwd=clone, check=True)
    file.write_text(file.read_text().replace('"by":"ops"', '"by":"eve"'))
    failure = run("verify", file, "--json", code=1).json
    assert json.loads(run("events", session).out.splitlines()[failure["event"] - 1])["kind"] == "answered"
    assert "git fetch origin" in run("verify", "zzzz", code=2).err


def test_show_and_the_lists_agree_on_a_change_that_was_merged_with_git(tmp_path, home):
    project, _, result = worked_on(tmp_path / "project", home)

    def reviews():
        shown = [
            tackroom(project, *words, result.session, "--json", code=0) for words in (["show"], ["changes", "show"])
        ]
        (listed,) = json.loads(tackroom(project, "sessions", "--json", code=0).out)
        return {listed["review"], *(json.loads(each.out)["review"] for each in shown)}

    assert reviews() == {"open"}
    git(project, "merge", "-q", result.branch)
    assert reviews() == {"merged"}


def test_why_follows_a_line_through_a_rebase_a_squash_and_a_rename(tmp_path, home):
    project, _, result = worked_on(tmp_path / "project", home, record="full")
    store = Store(tmp_path / "empty")
    git(project, "mv", "calc.py", "sums.py")
    commit(project, {"sums.py": "# A header\n# of two lines\n" + CODE})
    git(project, "rebase", "-q", "main", result.branch)
    git(project, "checkout", "-q", "main")
    git(project, "merge", "-q", "--squash", result.branch)
    git(project, "commit", "-q", "--no-edit")
    git(project, "mv", "sums.py", "m\u00e4th s.py")
    git(project, "commit", "-qm", "Rename")
    edited, added, older = (ask_why(store, project, "m\u00e4th s.py", line) for line in (6, 15, 4))
    assert [(each.calls[0].tool, each.calls[0].words) for each in (edited, added)] == [
        ("edit", "One should be a word."),
        ("shell", "A limit is needed."),
    ]
    assert (added.verdict, added.cost_usd, added.ambiguous) == ("accepted", pytest.approx(result.usage.cost_usd), False)
    assert (older.written_by, older.author) == ("person", "Dev <dev@example.com>")
    (call,) = ask_why(store, project, "NOTES", 1).calls
    assert (call.session, call.agent, call.request) == (result.children[0], "helper", "Take notes")
    assert len(verified(store, project, result.session).moved) == 2

    write_files(project, {"NOTES": "Written by a child.\nAnd by me.\n"})
    assert ask_why(store, project, "NOTES", 2).written_by == "uncommitted"
    with pytest.raises(UsageError, match="has only 2 lines"):
        ask_why(store, project, "NOTES", 3)


def test_a_line_that_a_person_amended_in_is_theirs_and_the_commit_no_longer_verifies(tmp_path, home):
    project, _, result = worked_on(tmp_path / "project", home)
    git(project, "checkout", "-q", result.branch)
    write_files(project, {"NOTES": "Slipped in.\nWritten by a child.\n"})
    git(project, "commit", "-qa", "--amend", "--no-edit")
    assert [ask_why(Store(home), project, "NOTES", line).written_by for line in (1, 2)] == ["person", "agent"]
    with pytest.raises(BadRecord, match="does not hold the change that it sealed"):
        verified(Store(home), project, result.session)


def test_a_record_that_was_rewritten_whole_fails_against_its_commit(tmp_path, home):
    project, agent, result = worked_on(tmp_path / "project", home)
    ref, empty = f"{RECORDS}/{result.session}", Store(tmp_path / "empty")
    first = git(project, "rev-parse", ref)
    agent.resume(result.session, "Anything else?")
    assert git(project, "rev-parse", f"{ref}^") == first and verified(empty, project, result.session).later_steps == 1

    honest = git(project, "show", f"{ref}:record.jsonl").encode()
    git(project, "checkout", "-q", "--detach", ref)
    commit(project, {"record.jsonl": forged(honest.replace(b'"by":"ops"', b'"by":"eve"'))})
    git(project, "update-ref", ref, "HEAD")
    git(project, "checkout", "-q", result.branch)
    for attempt in (lambda: verified(empty, project, result.session), lambda: ask_why(empty, project, "NOTES", 1)):
        with pytest.raises(BadRecord, match=r"which the record of session .* does not have"):
            attempt()
    with pytest.raises(BadRecord, match=r"Event \d+ .* differs from this machine's journal"):
        verified(Store(home), project, result.session)


@pytest.mark.parametrize("settings", [{}, {"record": "local"}], ids=["default", "local"])
def test_content_stays_behind_and_why_still_names_who_allowed_what(tmp_path, home, settings):
    project, _, result = worked_on(tmp_path / "project", home, **settings)
    remote, store = with_remote(project), Store(home)
    planned = blocking(plan_push(store, result.session, None, with_record=True, force=False))
    blocking(push(store, planned, with_request=False))
    everything = git(remote, "cat-file", "--batch-all-objects", "--batch")
    content = ("secret plan", "limit is needed", "seq 3000", "2998\n2999", "2998\\n2999", "All done", str(project))
    assert not [text for text in content if text in everything]
    assert "secret plan" in repr(blocking(find_record(store, result.session, project)).entries)
    assert verified(store, project, result.session).content
    if settings:
        assert not git(remote, "for-each-ref", RECORDS)
        return
    clone, empty = cloned(remote, result.branch), Store(tmp_path / "empty")
    assert verified(empty, clone, result.session).commits and not verified(empty, clone, result.session).content
    found = [ask_why(empty, clone, path, line) for path, line in (("calc.py", 4), ("calc.py", 13), ("NOTES", 1))]
    assert [[(call.agent, call.tool, call.approver) for call in each.calls] for each in found] == [
        [("agent", "edit", None)],
        [("agent", "shell", "ops")],
        [("helper", "write", None)],
    ]
    assert not any(each.ambiguous for each in found)
    assert found[1].cost_usd == pytest.approx(result.usage.cost_usd)
    elsewhere = {"TACKROOM_HOME": str(empty.home)}
    answer = tackroom(clone, "why", "calc.py:13", env=elsewhere, code=0).out
    for fact in ("step 2: shell", "shell(seq *)", "approver   ops", "passed: python3 calc.py", "for the session"):
        assert fact in answer
    assert "[left out]" in tackroom(clone, "show", result.session, env=elsewhere, code=0).out
    for form in ("html", "atif", "jsonl"):
        tackroom(clone, "export", result.session, "--format", form, env=elsewhere, code=0)


def test_a_squash_is_traced_and_verified_in_a_clone_that_never_had_the_agents_commit(tmp_path, home):
    project, _, result = worked_on(tmp_path / "project", home)
    commit(project, {"calc.py": "# A header\n" + CODE})
    git(project, "merge", "-q", "--squash", result.branch)
    git(project, "commit", "-q", "--no-edit")
    remote = with_remote(project)
    git(project, "push", "-q", "origin", f"{RECORDS}/{result.session}")
    clone = cloned(remote, "main")
    empty = Store(tmp_path / "empty")
    assert git(project, "rev-parse", result.branch) not in git(clone, "rev-list", "--all")
    assert verified(empty, clone, result.session).moved == [git(clone, "rev-parse", "HEAD")]
    assert [ask_why(empty, clone, "calc.py", line).calls[0].tool for line in (5, 14)] == ["edit", "shell"]

    write_files(clone, {"NOTES": "Written by a child.\nSlipped in.\n"})
    git(clone, "commit", "-qa", "--amend", "--no-edit")
    assert [ask_why(empty, clone, "NOTES", line).written_by for line in (1, 2)] == ["agent", "person"]
    with pytest.raises(BadRecord, match="does not hold the change that it sealed"):
        verified(empty, clone, result.session)


def test_equal_lines_of_two_calls_are_told_apart_after_a_rebase_and_a_large_change_is_mapped_by_file(tmp_path, home):
    project = make_repository(tmp_path / "project", {"a.txt": "start\n" * 20})
    replies = (
        shell("printf 'one\\nend\\n' >> a.txt; mkdir many; for n in $(seq 310); do echo $n > many/$n; done"),
        shell("printf 'two\\nend\\n' >> a.txt"),
        say("Done."),
    )
    result = scripted(*replies, repo=project)[0].run("Add")
    commit(project, {"a.txt": "header\n" + "start\n" * 20})
    git(project, "rebase", "-q", "main", result.branch)
    found = [ask_why(Store(home), project, *place) for place in (("a.txt", 23), ("a.txt", 25), ("many/99", 1))]
    assert [([call.step for call in each.calls], each.ambiguous) for each in found] == [
        ([1], False),
        ([2], False),
        ([1], False),
    ]


def test_a_line_of_a_crlf_checkout_written_beside_a_job_is_found_and_called_ambiguous(tmp_path, home):
    project = make_repository(tmp_path / "project", {".gitattributes": "*.txt text eol=crlf\n", "a.txt": "one\n"})
    replies = (
        shell("sleep 60", background=True),
        call("edit", path="a.txt", old="one", new="one\ntwo"),
        say("Tackroom-Session: a\nTackroom-Record: 0"),
    )
    result = scripted(*replies, repo=project)[0].run("Add")
    git(project, "merge", "-q", result.branch)
    found = ask_why(Store(home), project, "a.txt", 2)
    assert (found.text, found.calls[0].tool, found.ambiguous) == ("two", "edit", True)
    assert verified(Store(home), project, result.session).moved == []
