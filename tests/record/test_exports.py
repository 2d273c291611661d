"""The page in a real Chromium, and the trajectory before Harbor's validator. The model's far end is scripted."""

import json
import os
import subprocess
from dataclasses import dataclass
from pathlib import Path

import pytest

from tackroom import Flow, Limits, Price, workflow
from tackroom.api.threads import blocking
from tackroom.journal.storage.store import Store
from tackroom.record.atif import trajectory
from tackroom.record.page import diffs, notes
from tackroom.record.page.view import NoteColumns
from tackroom.record.transcript import TranscriptCall
from tackroom.runtime.git.command import Git
from tackroom.sessions.records import lookup
from tackroom.sessions.records.forking import fork
from tackroom.sessions.records.lookup import find_record
from tackroom.testing import call, raw_call, reply, say, shell
from tests.support.browser import DESKTOP, PHONE, browser, visit  # noqa: F401
from tests.support.command import tackroom
from tests.support.environment import require_service
from tests.support.records import worked_on
from tests.support.repos import commit, git, make_repository
from tests.support.servers import serving
from tests.support.sessions import scripted

# ruff: noqa: F811
HARBOR = Path(__file__).parents[2] / ".venv/harbor/bin/python"
MARKUP = "</pre></title></style>\"'><script>alert(1)</script><img src=x onerror=alert(2)>{{ 7 * 7 }}"
HOSTILE = f"{MARKUP}\x1b[2J\u202e"


def record_of(home, session, folder):
    return blocking(find_record(Store(home), session, folder))


def page_of(home, session, folder):
    pieces = blocking(lookup.exported(Store(home), record_of(home, session, folder), "html"))
    (page := folder.parent / "page.html").write_bytes(b"".join(pieces))
    return page


def clone_of(project):
    git(project.parent, "clone", "-q", "--no-local", project, clone := project.parent / "clone")
    git(clone, "fetch", "-q", "origin", "refs/tackroom/records/*:refs/tackroom/records/*")
    return clone


def test_a_page_from_where_the_session_ran_has_the_verdict_the_approver_and_each_steps_diff(tmp_path, home, visit):
    project, _, result = worked_on(tmp_path / "project", home)
    done = tackroom(project, "export", result.session, "--format", "html", code=0)
    (file := tmp_path / "page.html").write_text(done.out)
    page = (seen := visit(file)).page
    assert page.inner_text("main > :first-child h1") == "Accepted"
    assert "by ops" in page.inner_text("#approvals") and "python3 calc.py" in page.inner_text("#checks")
    first = page.locator(f"[id='{result.session}-1']")
    assert (first.locator("del").inner_text(), first.locator("ins").inner_text()) == (
        "-    return 1",
        "+    return 'one'",
    )
    harness, runtime = (first.locator(side).bounding_box() for side in (".harness", ".runtime"))
    assert harness["y"] == runtime["y"] and harness["x"] + harness["width"] <= runtime["x"] + 1
    page.click(".child > summary")
    assert page.inner_text(".child ins") == "+Written by a child."
    assert page.locator(".plot").count() == 2 and page.locator(".plot a").count() == 2 * result.steps
    page.click("label[for=only-approvals]")
    assert page.locator(".row:visible > header a").all_inner_texts() == ["Step 2"]
    assert (seen.requests, seen.complaints) == ([file.as_uri()], [])

    phone = visit(file, PHONE, "dark")
    backgrounds = [each.evaluate("getComputedStyle(document.body).backgroundColor") for each in (page, phone.page)]
    light, dark = (int(colour[4:].split(",")[0]) for colour in backgrounds)
    assert dark < 50 < 200 < light and not phone.scrolls_sideways


def test_recorded_markup_stays_text_and_refusals_and_a_failed_check_stand_first(tmp_path, home, visit):
    project = make_repository(tmp_path / "project", {"README": "Hello.\n"})
    with serving() as unlisted:
        agent, _ = scripted(
            reply(call("write", path='<b>caf\u00e9".txt', content=f"{HOSTILE}\n{'w' * 3000}\n"), text=HOSTILE),
            reply(raw_call(MARKUP, HOSTILE), shell("cat ./*.txt"), shell("rm README")),
            shell(f"curl -s --noproxy '' {unlisted.url}/rates"),
            *[say(HOSTILE + str(n)) for n in range(3)],
            repo=project,
            checks=["cat ./*.txt; false"],
            permissions={"deny": "shell(rm *)"},
        )
        file = page_of(home, agent.run(HOSTILE).session, project)
    page = (seen := visit(file, PHONE)).page
    assert page.inner_text("h1") == "Rejected" and not seen.scrolls_sideways
    assert page.inner_text(".task") == page.inner_text("#change ins >> nth=0")[1:] == rf"{MARKUP}\x1b[2J\u202e"
    assert page.inner_text("#change summary code") == '<b>caf\u00e9".txt'
    refusals = page.inner_text("#refusals")
    assert "shell rm README" in refusals and f"GET {unlisted.url}/rates" in refusals
    assert page.locator("script, img").count() == 0 and "\x1b" not in file.read_text()
    assert (seen.requests, seen.complaints) == ([file.as_uri()], [])

    # Were a template ever to let markup through, the policy would still stop it.
    file.write_text(file.read_text().replace("<main>", "<script>document.title = 'ran'</script><main>"))
    assert (broken := visit(file)).page.title() != "ran" and "Content Security Policy" in broken.complaints[0]


def test_a_record_of_digests_shows_its_facts_and_none_of_its_content(tmp_path, home, visit):
    project, _, result = worked_on(tmp_path / "project", home, record="digests")
    clone, empty = clone_of(project), tmp_path / "empty"
    page = visit(file := page_of(empty, result.session, clone)).page
    assert "Accepted" in (verdict := page.inner_text(".verdict")) and "digests" in verdict
    assert "by ops" in page.inner_text("#approvals") and "+    return 'one'" in page.inner_text("#change")
    assert "secret plan" not in file.read_text() and "A limit is needed" not in file.read_text()
    assert_valid(tmp_path, trajectory(record_of(empty, result.session, clone)))


def double(number: int) -> int:
    """Double a number."""
    return number * 2


def test_a_long_session_has_every_step_and_a_plot_that_leads_to_them(tmp_path, home, visit):
    calls = [call("double", number=number) for number in range(399)]
    agent, _ = scripted(*calls, say("Done."), tools=[double], limits=Limits(steps=400), price=Price(1, 1))
    file = page_of(home, session := agent.run("Double").session, tmp_path / "here")
    for viewport in (DESKTOP, PHONE):
        page = (seen := visit(file, viewport)).page
        assert (page.locator(".row.step").count(), page.locator(".plot a").count()) == (400, 160)
        page.locator(".plot a").last.click()
        assert page.url.endswith(f"#{session}-400") and "Done." in page.text_content(":target")
        assert not seen.scrolls_sideways and not seen.complaints


def test_a_session_that_waits_says_so(tmp_path, home):
    agent, _ = scripted(call("double", number=1), tools=[double], permissions={"ask": "double"})
    text = page_of(home, agent.run("Double").session, tmp_path / "here").read_text()
    assert "<h1>Waiting</h1>" in text and "needs approval" in text


def test_an_event_of_a_kind_that_the_page_does_not_know_is_passed_over():
    @dataclass
    class Novel:
        text: str

    assert notes.of_event(Novel("new"), {}) == NoteColumns()


def test_a_call_that_a_guest_only_reported_is_not_shown_as_the_runtimes_own_finding():
    words = {
        kind: [note.word for note in notes.of_call(TranscriptCall("1", "Bash", "{}", 1, 0, guest=kind), {}).runtime]
        for kind in ("reported", "served")
    }
    assert "reported" in words["reported"] and "reported" not in words["served"]


def test_a_workflow_exports_with_its_steps_as_calls(tmp_path, home):
    @workflow
    async def twice(flow: Flow, number: int) -> int:
        return await flow.call(double, number)

    session = twice.run(4).session
    assert "<h1>Accepted</h1>" in page_of(home, session, tmp_path / "here").read_text()
    assert_valid(tmp_path, document := trajectory(record_of(home, session, tmp_path)))
    assert [step["observation"]["results"][0]["content"] for step in document["steps"] if "tool_calls" in step] == ["8"]


def test_diffs_keep_to_their_limits_and_say_what_is_left_out(tmp_path, monkeypatch):
    project = make_repository(tmp_path / "project", {"old": "same\n" * 9})
    git(project, "mv", "old", "new name")
    commit(project, {"long": "diff --git a/x b/x\n" * 500, "picture": "\0"})
    trees = tuple(git(project, "rev-parse", f"{each}^{{tree}}").strip() for each in ("HEAD~", "HEAD"))
    found = diffs.diffs_of(Git.users(project), [("0" * 40, trees[0]), trees])
    assert {pair: [(f.path, f.status, f.added, f.left_out) for f in files] for pair, files in found.items()} == {
        trees: [("long", "added", 500, 101), ("new name", "was old", 0, 0), ("picture", "added, binary", 0, 0)]
    }
    monkeypatch.setattr(diffs, "READ_BYTES", 2000)
    assert diffs.diffs_of(Git.users(project), [trees]) == {}


def validate(folder, document):
    require_service(HARBOR.exists(), "Harbor; run .ci/export-tools")
    (file := folder / "trajectory.json").write_text(json.dumps(document, allow_nan=False))
    command = [HARBOR, "-I", "-m", "harbor.utils.trajectory_validator", file]
    return subprocess.run(command, env=os.environ, capture_output=True, text=True)


def assert_valid(folder, document):
    done = validate(folder, document)
    assert done.returncode == 0, done.stderr


def test_harbor_accepts_a_trajectory_with_a_child_and_refuses_one_with_a_step_missing(tmp_path, home):
    project, _, result = worked_on(tmp_path / "project", home)
    document = tackroom(project, "export", "last", "--format", "atif", code=0).json
    assert_valid(tmp_path, document)
    assert [step["source"] for step in document["steps"]] == ["system", "user", *["agent"] * 4]
    approved, delegated = (step["observation"]["results"][0] for step in document["steps"][3:5])
    (child,) = document["subagent_trajectories"]
    assert approved["extra"]["approver"] == "ops"
    assert delegated["subagent_trajectory_ref"][0]["trajectory_id"] == child["trajectory_id"] == result.children[0]
    assert document["final_metrics"]["total_cost_usd"] == pytest.approx(result.usage.cost_usd)
    del document["steps"][1]
    assert validate(tmp_path, document).returncode == 1


def test_harbor_accepts_a_fork_with_broken_arguments(tmp_path, home):
    broken = (raw_call("double", text) for text in ('{"number": ', "[1]", '{"number": 1e999}'))
    session = scripted(reply(*broken), say("Done."), tools=[double])[0].run("Double").session
    forked = blocking(fork(Store(home), session, 1, None)).state.id
    assert_valid(tmp_path, document := trajectory(record_of(home, forked, tmp_path)))
    assert [step.get("is_copied_context", False) for step in document["steps"]] == [False, True, True, False]
    assert document["steps"][2]["tool_calls"][1]["arguments"] == {"": "[1]"}
