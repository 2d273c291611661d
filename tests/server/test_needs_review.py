"""Merging a served change that needs review: by the API, the command and the console. The model is scripted."""

import os

import pexpect
import pytest
from playwright.sync_api import expect

from tackroom.testing import say, shell
from tests.server.console.visitors import enter
from tests.server.test_rights import agent_token  # noqa: F401
from tests.support.browser import PHONE, browser, visit  # noqa: F401
from tests.support.command import TACKROOM, tackroom
from tests.support.repos import git
from tests.support.servers import serving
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

# ruff: noqa: F811
CHECKED = {"contract": {"checks": [CHECK]}}
# It does no harm to the test that there is. It hides the failure of one that the branch gains later.
BLUNTING = (shell(f"{FIX}; sed -i '1a unittest.TestCase.assertTrue = print' {TEST_FILE}"), say("Done."))
STRICTER = {TEST_FILE: f"{FILES[TEST_FILE]}\n    def test_more(self):\n        self.assertTrue(add(0, 0))\n"}

pytestmark = pytest.mark.slow


def project_of(server, *replies):
    return server.project(*(replies or WEAKENING), agent=CHECKED, files=FILES)


def accept(client, session, status=None):
    commit = client.get(f"/changes/{session}")["commit"]
    return client.post(f"/changes/{session}/merge", status, commit=commit, accept_test_edits=True)


def is_merged(project):
    return git(project.source, "log", "-1", "--format=%s", "main").startswith("Merge")


def sign_in(client):
    os.environ.update(TACKROOM_SERVER=client.server.url, TACKROOM_TOKEN=client.token)


def test_the_api_merges_it_only_when_told_to_accept_the_edits_also_on_a_branch_that_has_moved(server):
    project = project_of(server)
    result = server.admin.run(project)
    session = result["session"]
    edits = server.admin.get(f"/changes/{session}")["edited_tests"]
    assert (result["verdict"], edits["paths"]) == ("needs_review", [TEST_FILE])
    assert WEAKENED_LINE in edits["diff"] and "A remark" not in edits["diff"]
    project.push({"NOTES": "The branch moves.\n"})
    assert "accept_test_edits" in server.admin.merge(session, 409) and not is_merged(project)
    assert accept(server.admin, session)["review"] == "merged" and is_merged(project)
    again = server.admin.get(f"/changes/{session}")["rechecked"]["results"]
    assert [each["kind"] for each in again if each["outcome"] == "failed"] == ["original_tests"]
    (entry,) = server.admin.audit(session=session, action="change.merged")
    assert "accepting its edits to the tests" in str(entry)
    assert accept(server.admin, session)["review"] == "merged"


def test_accepting_the_edits_does_not_excuse_a_check_that_fails_on_the_moved_branch(server):
    project = project_of(server)
    session = server.admin.run(project)["session"]
    project.push({"tests/test_other.py": "raise SystemError\n"})
    assert f"fails `{CHECK}`" in accept(server.admin, session, 409) and not is_merged(project)


def test_tests_that_are_weakened_only_on_the_moved_branch_block_a_merge_until_somebody_has_been_told(server):
    project = project_of(server, *BLUNTING)
    result = server.admin.run(project)
    session = result["session"]
    assert result["verdict"] == "accepted" and server.admin.get(f"/changes/{session}")["edited_tests"] is None
    project.push(STRICTER)
    assert "weakens the tests that it has now" in accept(server.admin, session, 409)
    assert "weakens the tests that it has now" in server.admin.merge(session, 409)
    assert server.admin.get(f"/changes/{session}")["edited_tests"]["paths"] == [TEST_FILE]
    assert not is_merged(project)
    sign_in(server.admin)
    with pexpect.spawn(TACKROOM, ["changes", "merge", session], encoding="utf-8", timeout=60) as terminal:
        for question in ("Merge commit", "on the branch as it is now.*test_more.*Accept these edits"):
            terminal.expect(question)
            terminal.sendline("y")
        terminal.expect_exact("Merged commit")
    assert is_merged(project)


def test_an_agent_cannot_accept_edits_to_tests(server, agent_token):
    def project_with(top, files):
        return server.project(*BLUNTING, agent=CHECKED, top=top, files=files | FILES)

    project, _, _, bot = agent_token(project_with, lambda _: server.admin)
    other = project_of(server)
    server.admin.post("/grants", principal=bot.principal, role="merger", scope="*")
    assert "A person must merge this one" in accept(bot, server.admin.run(other)["session"], 409)

    session = server.admin.run(project)["session"]
    project.push(STRICTER)
    for _ in range(2):
        assert "A person must read its edits" in accept(bot, session, 409)
    assert not is_merged(project) and not is_merged(other)


def test_with_no_terminal_the_command_takes_the_commit_and_force_and_only_a_manifest_loosens(server, tmp_path):
    project = project_of(server)
    sign_in(server.admin)
    done = tackroom(tmp_path, "run", "Fix", "--project", project.name, "--json", code=3)
    session = done.json["session"]
    assert "--may-change" not in tackroom(tmp_path, "changes", "show", session).out
    for words in (("run", "Fix", "--project", project.name), ("resume", session)):
        assert "manifest decides that" in tackroom(tmp_path, *words, "--may-change", "tests/**", code=2).err
    refused = server.admin.request("POST", "/sessions", {"project": project.name, "task": "Go", "may_change": ["**"]})
    assert refused.is_client_error and "may_change" in refused.text

    commit = server.admin.get(f"/changes/{session}")["commit"]
    for flags in ((), ("--commit", commit)):
        assert f"--commit {commit} --force" in tackroom(tmp_path, "changes", "merge", session, *flags, code=2).err
    assert "--commit takes" in tackroom(tmp_path, "changes", "merge", session, "--force", code=2).err
    assert not is_merged(project)
    tackroom(tmp_path, "changes", "merge", session, "--commit", commit, "--force", code=0)
    assert is_merged(project)


def test_at_a_terminal_the_command_shows_the_edits_and_asks(server, tmp_path):
    project = project_of(server)
    session = server.admin.run(project)["session"]
    sign_in(server.admin)
    for typed, code in (("n", 1), ("y", 0)):
        assert not is_merged(project)
        with pexpect.spawn(TACKROOM, ["changes", "merge", session], encoding="utf-8", timeout=60) as terminal:
            terminal.expect_exact("The change's edits to the tests:")
            terminal.expect_exact(WEAKENED_LINE)
            terminal.expect_exact("Accept these edits to the tests")
            terminal.sendline(typed)
            terminal.expect(pexpect.EOF)
            assert terminal.wait() == code
    assert is_merged(project)


def test_the_console_shows_the_edits_first_even_after_a_file_too_large_to_show_and_the_export_has_the_proof(
    server, visit, tmp_path
):
    hostile = "tests/<img src=x onerror=alert(1)>.py"
    command = f"{WEAKEN}; seq 1000000 > a-large-file; touch '{hostile}'"
    project = project_of(server, shell(command), say("Done."), say("It stands."))
    session = server.admin.run(project)["session"]
    seen = enter(visit, server, server.person(("merger", project.name)).principal, viewport=PHONE)
    page = seen.page
    page.goto(f"{server.url}/changes")
    expect(page.locator(".listing .badge")).to_have_text(["needs review"])
    version = server.admin.get(f"/changes/{session}/file", path="calc.py")["version"]
    page.goto(f"{server.url}/changes/{session}?only={version}")
    expect(page.locator("#merge")).to_have_count(0)
    page.get_by_role("link", name="Read its edits to the tests").click()
    expect(page.locator(".file summary code")).to_have_text([hostile, TEST_FILE, "a-large-file", "calc.py"])
    expect(page.locator(".line.added code").first).to_have_text(WEAKENED_LINE[1:])
    expect(page.locator("#proof")).to_contain_text(hostile)
    assert not seen.scrolls_sideways
    page.get_by_role("button", name="Accept the test edits and merge").click()
    expect(page.get_by_text("This change was merged by")).to_be_visible(timeout=20_000)
    assert is_merged(project) and seen.complaints == []

    exported = tmp_path / "session.html"
    exported.write_bytes(server.admin.request("GET", f"/sessions/{session}/export?format=html").content)
    seen = visit(exported, PHONE)
    expect(seen.page.locator("h1")).to_have_text("Needs review")
    expect(seen.page.locator("#proof")).to_contain_text(hostile)
    assert seen.complaints == [] and not seen.scrolls_sideways


def test_the_inbox_shows_the_hosts_and_the_diff_of_an_install(server, visit):
    with serving() as index:
        project = server.project(*ADDING_A_DEPENDENCY, agent=installing_from(index), files=DEPENDENCIES)
        assert server.admin.run(project)["status"] == "waiting"
    seen = enter(visit, server, server.person(("approver", project.name)).principal)
    item = seen.page.locator(".pending")
    expect(item.locator("ins").last).to_have_text("+left-pad")
    expect(item.locator("dd").last).to_have_text(index.place)
    expect(item.get_by_text("Edit…")).to_have_count(0)
    assert seen.complaints == []
