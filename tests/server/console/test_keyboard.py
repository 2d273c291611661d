"""Each job outside the page of a change, with nothing but keys."""

import pytest
from playwright.sync_api import expect

from tackroom.testing import call, say, shell
from tests.server.console.visitors import Visitor
from tests.support.browser import browser, visit  # noqa: F401

# ruff: noqa: F811
expect.set_options(timeout=20_000)
pytestmark = pytest.mark.slow
MOST_TABS = 60
SHOWS_ITS_FOCUS = """(element) => {
    const { outlineStyle, outlineWidth } = getComputedStyle(element);
    const { top, bottom } = element.getBoundingClientRect();
    return outlineStyle !== "none" && parseFloat(outlineWidth) > 0 && bottom > 0 && top < innerHeight;
}"""


class Keyboard:
    def __init__(self, page):
        self.page = page
        self.press, self.type = page.keyboard.press, page.keyboard.type

    def reach(self, target):
        """Press Tab until it has the focus, which must then be seen."""
        expect(target).to_be_visible()
        for _ in range(MOST_TABS):
            if target.evaluate("(element) => element === document.activeElement"):
                assert target.evaluate(SHOWS_ITS_FOCUS)
                return
            self.press("Tab")
        pytest.fail(f"Tab does not lead to {target}")

    def leave_by(self, *keys):
        with self.page.expect_navigation():
            for key in keys:
                self.press(key)

    def use(self, name, role="button"):
        self.reach(self.page.get_by_role(role, name=name, exact=True))
        self.leave_by("Enter")

    def unfold(self, name, field):
        self.reach(self.page.locator("summary", has_text=name))
        self.press("Space")
        expect(self.page.get_by_label(field)).to_be_focused()


def test_each_job_is_done_by_keyboard_alone(server, visit):
    service = server.person(kind="service").principal
    script = call("ask_user", question="Which?"), *(shell(f"echo {n} > {n}") for n in ("one", "two", "three"))
    agent = {"permissions": {"ask": ["shell"]}, "harness": {"tools": ["shell", "ask_user"]}}
    triggers = {"it": {"cron": "0 0 1 1 *", "task": "Tidy", "service": service.partition(":")[2]}}
    project = server.project(*script, say("Done."), agent=agent, top={"triggers": triggers}, trusted=False)
    name = server.person(("admin", project.name)).principal
    other_device = Visitor(server, name)
    page = visit(server.link_for(name)).page
    keys = Keyboard(page)
    keys.use("Sign in")

    keys.leave_by("n")
    expect(page.get_by_label("Task")).to_be_focused()
    keys.type("Count the numbats")
    keys.leave_by("Control+Enter")
    session = page.url.rpartition("/")[2]
    keys.reach(page.get_by_label("Your answer"))
    keys.type("All")
    keys.leave_by("Control+Enter")
    expect(page.locator(".pending")).to_contain_text("echo one")
    keys.use("Approve")
    expect(page.locator(".pending")).to_contain_text("echo two")
    keys.unfold("Edit…", "Arguments")
    keys.press("Control+a")
    keys.type('{"command": "echo 2 > edited"}')
    keys.use("Approve as edited")
    expect(page.locator(".pending")).to_contain_text("echo three")

    keys.use("Cancel the session")
    keys.press("/")
    keys.type("Go on")
    keys.use("Send and resume")
    expect(page.locator("#status")).to_have_text("finished")
    assert server.admin.get(f"/sessions/{session}")["changed_files"] == ["edited", "one"]

    keys.leave_by("g", "r")
    keys.press("/")
    keys.type(service)
    keys.leave_by("Enter")
    keys.reach(page.locator("#grant [name=principal]"))
    keys.type(service)
    keys.reach(page.get_by_label("Role"))
    keys.type("operator")
    keys.reach(page.locator("#grant [name=scope]"))
    keys.type(project.name)
    keys.use("Grant")
    expect(page.locator(".toast")).to_have_text(f"{service} is now operator on {project.name}.")

    keys.leave_by("g", "p")
    keys.leave_by("j", "Enter")
    keys.reach(page.get_by_role("checkbox"))
    keys.press("Space")
    keys.use("Trust what is ticked")
    keys.use("Run now: it")
    expect(page.locator("#facts")).to_contain_text(service)
    keys.use("Decline")
    expect(page.locator(".pending")).to_contain_text("echo one")
    keys.leave_by("g", "i")
    keys.press("j")
    keys.unfold("Deny…", "Reason")
    keys.type("Not today")
    keys.leave_by("Control+Enter")
    expect(page.get_by_text("Denied.")).to_be_visible()

    keys.leave_by("g", "s")
    keys.type("/numbat")
    keys.leave_by("Enter")
    expect(page.locator(".listing > li")).to_have_count(1)
    keys.leave_by("j", "Enter")
    assert page.url.endswith(session)

    keys.use(name.removeprefix("person:"), "link")
    keys.use(f"End A browser of {name}")
    assert other_device.get("/").status_code == 303
    other_device.http.close()
    keys.use("Add a device")
    expect(page.locator(".once")).to_be_focused()
    expect(page.locator(".secret")).to_contain_text("/sign-in/link")


def test_the_focus_outlasts_a_live_update_and_an_input_methods_escape(server, visit):
    project = server.project(say("First."), say("Second."))
    session = server.admin.run(project)["session"]
    page = visit(server.link_for("person:admin")).page
    Keyboard(page).use("Sign in")
    page.goto(f"{server.url}/sessions/{session}")
    page.keyboard.press("j")
    server.admin.post(f"/sessions/{session}/messages", text="More")
    expect(page.locator("#final-answer")).to_have_text("Second.")
    expect(page.locator("#timeline .row").first).to_be_focused()

    page.keyboard.press("/")
    composition = {"text": "にほ", "selectionStart": 2, "selectionEnd": 2}
    page.context.new_cdp_session(page).send("Input.imeSetComposition", composition)
    page.keyboard.press("Escape")
    expect(page.get_by_label("Message to the agent")).to_be_focused()
