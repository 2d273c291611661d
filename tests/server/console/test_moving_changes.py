"""Reviewing changes in Chromium while their project's branch moves. The model is scripted."""

import re
import subprocess

import pytest
from playwright.sync_api import expect

from tests.review.team import CHECK
from tests.server.changes import CALL, KEEP_BOTH, MEND_CALL, RENAME, finished, project_with
from tests.server.console.visitors import enter
from tests.support.browser import PHONE, browser, visit  # noqa: F401
from tests.support.repos import git

# ruff: noqa: F811
expect.set_options(timeout=20_000)
MARKUP = "<img src=x onerror=alert(1)>"

pytestmark = pytest.mark.slow


def press(page, name):
    page.get_by_role("button", name=re.compile(f"^{name}")).click()


def buttons(page):
    """The first word of each button that acts on the change."""
    shown = page.locator("#review :is(button, summary.button):visible").all_inner_texts()
    return [text.split()[0] for text in shown if text != "Comment"]


def test_ten_sessions_from_one_commit_all_reach_main_and_no_task_is_done_twice(server, visit):
    tasks = {f"list{number}": [f"echo item{number} >> list.txt", KEEP_BOTH] for number in range(4)}
    tasks |= {"rename": [RENAME], "call": [CALL, MEND_CALL]}
    tasks |= {f"own{number}": [f"echo once >> own{number}.txt"] for number in range(4)}
    project = project_with(server, **tasks)
    sessions = dict(zip(tasks, finished(server.admin, project, *tasks), strict=True))
    merger = server.person(("merger", project.name)).principal
    seen = enter(visit, server, merger)
    page = seen.page
    state = page.locator("#change-state")

    for number, (task, session) in enumerate(sessions.items()):
        page.goto(server.url)
        row = page.locator(".listing li", has=page.get_by_role("link", name=task, exact=True))
        conflicts = task in ("list1", "list2", "list3")
        badge = "conflicts with main" if conflicts else "behind main" if number else "to review"
        expect(row.locator(".badge").last).to_have_text(badge)
        row.get_by_role("link").click()
        if task == "call":
            assert buttons(page) == ["Merge", "Update", "Check", "Reject…", "Send"]
            press(page, "Merge")
            expect(page.locator("#obstacle")).to_contain_text("greet is not defined")
            expect(page.locator("#obstacle a")).to_have_attribute("href", f"/v1/changes/{session}")
            assert buttons(page) == ["Update", "Check", "Reject…", "Send"]
        elif conflicts:
            expect(page.locator("#obstacle li")).to_have_text(["list.txt"])
            assert buttons(page) == ["Update", "Reject…", "Send"]
        if conflicts or task == "call":
            press(page, "Update")
            expect(page.locator("#timeline .note", has_text="updated").first).to_contain_text(merger)
            page.get_by_role("link", name="Review the change").click()
            expect(page.locator("#round")).to_have_text("2")
        page.get_by_label("Squash into one commit").set_checked(number % 2 == 1)
        press(page, "Merge")
        expect(state).to_contain_text(f"was merged by {merger}")
        assert (page.url, buttons(page)) == (f"{server.url}/changes/{session}", [])
        git(project.clone, "pull", "-q", "--ff-only", project.source, "main")
        assert subprocess.run(CHECK, shell=True, cwd=project.clone).returncode == 0

    page.goto(server.url)
    expect(page.get_by_text("Nothing waits for you")).to_be_visible()
    steps = {task: server.admin.get(f"/sessions/{session}")["steps"] for task, session in sessions.items()}
    assert steps == dict.fromkeys(tasks, 2) | dict.fromkeys(("list1", "list2", "list3", "call"), 4)
    assert sorted(project.read("list.txt").split()) == ["first", "item0", "item1", "item2", "item3"]
    assert [project.read(f"own{number}.txt") for number in range(4)] == ["once"] * 4
    assert (project.read("lib.txt"), project.read("caller.txt")) == ("def welcome", "use welcome")
    # The browser logs the one merge that was refused.
    assert [each for each in seen.complaints if "409" not in each] == []


def test_a_page_shows_renames_and_rounds_and_one_that_was_left_open_says_who_merged(server, visit):
    old = f"{MARKUP}.txt"
    move = f"mv '{old}' new.txt; sed -i s/^7$/seven/ new.txt"
    numbers = "".join(f"{number}\n" for number in range(200))
    project = project_with(server, files={old: numbers}, move=[move, "echo more > more.txt"])
    (session,) = finished(server.admin, project, "move")
    ada, bob = (server.person(("merger", project.name)) for _ in "12")
    seen = enter(visit, server, bob.principal, viewport=PHONE)
    page = seen.page
    page.goto(f"{server.url}/changes/{session}")
    expect(page.locator(".file summary")).to_have_text(f"new.txt renamed from {old} +1 \N{MINUS SIGN}1")
    assert buttons(page) == ["Merge", "Reject…", "Send"]
    page.get_by_label("Squash into one commit").press("Enter")
    page.get_by_text("Reject…").click()
    press(page, "Reject")
    expect(page.locator("#change-state")).to_contain_text(f"was rejected by {bob.principal}")
    assert buttons(page) == ["Reopen", "Send"]
    press(page, "Reopen")
    expect(page.locator("#change-state")).to_contain_text("is ready to merge")

    page.get_by_label("On the whole change").fill("One more file")
    press(page, "Send back")
    page.get_by_role("link", name="Review the change").click()
    page.get_by_role("link", name="Since your review of round 1").click()
    expect(page.locator(".file summary code")).to_have_text(["more.txt"])
    expect(page.locator("#merge")).to_contain_text("does not show all of the commit")
    assert not seen.scrolls_sideways

    other_tab = page.context.new_page()
    other_tab.goto(page.url)
    ada.merge(session)
    page.get_by_label("On the whole change").fill("And another")
    press(page, "Send back")
    other_tab.get_by_text("Reject…").click()
    press(other_tab, "Reject")
    for tab in (page, other_tab):
        expect(tab.get_by_role("alert")).to_have_text(f"The change of session {session} was merged by {ada.principal}.")
        assert buttons(tab) == []
    expect(page.get_by_label("What you wrote")).to_have_value("And another")
    assert [each for each in seen.complaints if "409" not in each] == []
