"""Nothing typed is lost, nothing happens twice, and what is on the screen is what is done."""

import signal
import threading

import pytest
from playwright.sync_api import expect

from tackroom.core.model import Price, Usage
from tackroom.testing import call, reply, say, shell
from tests.server.console.visitors import enter
from tests.server.stored import DAY, pass_time
from tests.support.browser import browser, visit  # noqa: F401
from tests.support.command import eventually
from tests.support.servers import serving
from tests.support.serving import running_server

# ruff: noqa: F811
expect.set_options(timeout=20_000)
pytestmark = pytest.mark.slow
ASKS = {"permissions": {"ask": ["shell(echo *)"]}, "harness": {"tools": ["shell", "ask_user"]}}
MESSAGE = "Message to the agent"


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def journal(server, session, kind):
    return [data["data"] for _, _, data in server.admin.events(session) if data.get("kind") == kind]


def page_for(visit, server, project, path):
    page = enter(visit, server, server.person(("admin", project.name)).principal).page
    page.goto(server.url + path)
    return page


def test_a_follow_up_on_a_cancelled_session_is_delivered_once_whatever_is_reloaded(server, visit):
    project = server.project(shell("echo old"), say("The new thing."), agent=ASKS)
    session = server.admin.run(project)["session"]
    page = page_for(visit, server, project, f"/sessions/{session}")
    page.get_by_label(MESSAGE).fill("Do the new thing")
    expect(button(page, "Queue the message")).to_be_visible()
    server.admin.post(f"/sessions/{session}/cancel")
    expect(button(page, "Send and resume")).to_be_visible()
    expect(page.locator("#now textarea")).to_have_count(1)

    other_tab = page.context.new_page()
    other_tab.goto(page.url)
    expect(other_tab.get_by_label(MESSAGE)).to_have_value("Do the new thing")
    with page.expect_request(lambda request: request.method == "POST") as sent:
        button(page, "Send and resume").click()
    expect(page.locator("#final-answer")).to_have_text("The new thing.")
    expect(other_tab.get_by_label(MESSAGE)).to_have_value("")
    page.reload()
    expect(page.get_by_label(MESSAGE)).to_have_value("")
    expect(button(page, "Send a follow-up")).to_be_visible()

    again = page.request.post(sent.value.url, data=sent.value.post_data, max_redirects=0)
    assert (again.status, again.headers["location"]) == (303, f"/sessions/{session}#now")
    assert [each["text"] for each in journal(server, session, "user_said")] == ["Do it", "Do the new thing"]
    page.goto(sent.value.url)
    assert page.url == f"{server.url}/sessions/{session}"


def test_a_token_is_made_once_and_shown_once(server, visit):
    person = server.person()
    page = enter(visit, server, person.principal).page
    page.goto(f"{server.url}/account")
    page.locator("#token").get_by_label("Name").fill("laptop")
    button(page, "Make the token").click()
    expect(page.locator(".secret")).to_contain_text("tkr_")
    page.reload()
    expect(page.get_by_text("That secret was shown once")).to_be_visible()
    expect(page.locator(".secret")).to_have_count(0)
    # Playwright turns off the cache from which Back shows a page again, so its event is sent by hand.
    with page.expect_navigation():
        page.evaluate("dispatchEvent(new PageTransitionEvent('pageshow', { persisted: true }))")
    assert [each["name"] for each in person.get("/tokens")["items"]].count("laptop") == 1


def test_a_task_survives_another_project_and_a_refusal_and_stays_its_writers(server, visit):
    first, second = server.project(say("Done.")), server.project(say("Done."), price=Price(1, 1))
    person = server.person(("operator", first.name), ("operator", second.name))
    page = enter(visit, server, person.principal).page
    page.goto(f"{server.url}/start?project={first.name}")
    page.get_by_label("Task").fill("A long task\nin two lines")
    page.get_by_role("link", name=second.name).click()
    page.get_by_label("Budget").fill("1,500")
    button(page, "Start").click()
    expect(page.get_by_role("alert")).to_contain_text("could be 1500 or 1.500")
    assert page.url == f"{server.url}/start?project={second.name}"
    page.reload()
    expect(page.get_by_label("Task")).to_have_value("A long task\nin two lines")
    page.get_by_label("Budget").fill("1,50")
    button(page, "Start").click()
    expect(page.locator("#facts")).to_contain_text("Budget$1.50")

    page.goto(f"{server.url}/start")
    expect(page.get_by_label("Task")).to_have_value("")
    page.get_by_label("Task").fill("Private")
    page.goto(server.link_for(server.person(("operator", first.name)).principal))
    button(page, "Sign in").click()
    page.goto(f"{server.url}/start")
    expect(page.get_by_label("Task")).to_have_value("")


def test_a_task_outlasts_its_sign_in_and_a_confirmation_is_not_kept(server, visit):
    project = server.project(say("Done."))
    name = server.person(("admin", "*")).principal
    page = enter(visit, server, name).page
    page.goto(start := f"{server.url}/start?project={project.name}")
    page.get_by_label("Task").fill("A long task")
    pass_time(server, name, 20 * DAY)
    button(page, "Start").click()
    page.get_by_role("link", name="Sign in again").click()
    page.get_by_label("Sign-in link").fill(server.link_for(name))
    button(page, "Use the link").click()
    expect(page).to_have_url(start)
    expect(page.get_by_label("Task")).to_have_value("A long task")

    page.goto(f"{server.url}/projects/{project.name}")
    page.get_by_text("Remove…").click()
    page.get_by_label("Type the project's name").fill(project.name)
    page.reload()
    expect(page.get_by_label("Type the project's name")).to_have_value("")


def test_an_answer_outlasts_another_approval_and_a_colleagues_answer(server, visit):
    question = "Use **tabs** or `spaces`?\n\n- [this](https://example.com) <b>x</b>"
    project = server.project(reply(call("ask_user", question=question), shell("echo 1")), say("Done."), agent=ASKS)
    waiting = server.admin.run(project)
    page = page_for(visit, server, project, "/")
    expect(page.locator(".question strong")).to_have_text("tabs")
    expect(page.locator(".question li")).to_have_text("[this](https://example.com) <b>x</b>")
    page.get_by_label("Your answer").fill("Tabs, because")
    button(page, "Approve").click()
    expect(page.locator(".pending")).to_have_count(1)
    expect(page.get_by_label("Your answer")).to_have_value("Tabs, because")

    page.goto(f"{server.url}/sessions/{waiting['session']}")
    page.get_by_label("Your answer").press("End")
    page.keyboard.type(" of the Makefile")
    (asked,) = (item for item in waiting["pending"] if item["kind"] == "question")
    server.admin.post(f"/pending/{asked['id']}/answer", answer="answered", text="Spaces")
    expect(page.locator("#unsent textarea")).to_be_focused()
    page.keyboard.type(" and so on")
    for _ in ("live", "after a reload"):
        expect(page.locator("#unsent textarea")).to_have_value("Tabs, because of the Makefile and so on")
        expect(page.locator("#unsent textarea")).to_be_in_viewport()
        page.reload()
    button(page, "Discard").click()
    page.reload()
    expect(page.locator("#unsent textarea")).to_have_count(0)


def test_the_edit_on_the_screen_is_what_runs_and_the_timeline_has_both(server, visit):
    project = server.project(shell("echo prod > a"), shell("echo again > b"), say("Done."), agent=ASKS)
    session = server.admin.run(project)["session"]
    page = page_for(visit, server, project, f"/sessions/{session}")
    page.get_by_text("Edit…").click()
    asked = page.get_by_label("Arguments").input_value()
    page.get_by_label("Arguments").fill("{")
    button(page, "Approve as edited").click()
    expect(page.get_by_role("alert")).to_contain_text("not JSON")
    button(page, "Undo the edit").click()
    expect(page.get_by_label("Arguments")).to_have_value(asked)
    page.get_by_label("Arguments").fill('{"command": "echo staging > a"}')
    expect(button(page, "Approve")).to_be_hidden()
    page.get_by_text("Approve for the session…").locator("visible=true").click()
    button(page, "Approve for the session").click()
    expect(page.locator("#status")).to_have_text("finished")
    diff = server.admin.get(f"/changes/{session}")["diff"]
    assert ("+staging" in diff, "+again" in diff, "prod" in diff) == (True, True, False)
    commands = page.locator(f"[id='{session}-1']")
    expect(commands).to_contain_text("echo prod > a")
    expect(commands).to_contain_text("edited to echo staging > a")


def test_a_stop_is_on_the_card_and_a_card_without_it_approves_nothing(server, visit):
    project = server.project(shell("echo 1"), say("Done."), agent=ASKS)
    session = server.admin.run(project)["session"]
    page = page_for(visit, server, project, "/")
    server.admin.post(f"/sessions/{session}/messages", text="STOP")
    button(page, "Approve").click()
    expect(page.get_by_role("alert")).to_contain_text("has changed since your page showed it")
    expect(page.locator(".pending .queued")).to_contain_text("STOP")
    assert server.admin.get(f"/sessions/{session}")["status"] == "waiting"
    button(page, "Approve").click()
    expect(page.get_by_text("Approved.")).to_be_visible()


def test_a_note_with_run_it_again_reaches_the_agent(tmp_path, visit):
    let_go = threading.Event()

    def slow_at_first(*_):
        let_go.wait(60)
        return 200, {}, b"paid"

    with serving(slow_at_first) as outside, running_server(tmp_path, "--drain", "1s") as server:
        rules = {"permissions": {"allow": [f"net({outside.place})"]}}
        project = server.project(shell(f"curl -s {outside.url}"), say("Done."), agent=rules)
        session = server.admin.start(project)
        eventually(lambda: outside.seen, "the request")
        server.stop(signal.SIGKILL)
        let_go.set()
        server.start()
        page = page_for(visit, server, project, f"/sessions/{session}")
        page.get_by_label("What you found").fill("The first never arrived")
        button(page, "Run it again").click()
        expect(page.locator("#status")).to_have_text("finished")
        (ended,) = journal(server, session, "call_ended")
    assert "The first never arrived" in ended["text"] and "paid" in ended["text"]


def test_a_session_at_its_budget_is_in_the_inbox_and_goes_on_from_there(server, visit):
    steps = (reply(shell(f"true {n}"), usage=Usage(0, 1000)) for n in range(6))
    project = server.project(*steps, say("Done."), price=Price(0, 100))
    session = server.admin.run(project, budget=0.4)["session"]
    page = page_for(visit, server, project, f"/sessions/{session}")
    expect(page.locator("#outcome")).to_contain_text("Paused at its budget of $0.40")
    page.goto(server.url)
    expect(page.get_by_label("Budget")).to_have_value("0.80")
    page.get_by_label("Budget").fill("")
    button(page, "Resume").click()
    expect(page.get_by_role("alert")).to_contain_text("give more than $0.40")
    page.get_by_label("Budget").fill("$5")
    page.keyboard.press("Enter")
    expect(page.get_by_text("Resumed.")).to_be_visible()
    done = server.admin.at_rest(session)
    assert (done["status"], done["limits"]["budget"]) == ("finished", 5)
    assert [each["topic"] for each in journal(server, session, "noted")] == ["wrap_up", "room_again"]


def test_a_failed_session_is_found_in_one_step_shows_its_cause_and_cannot_be_cancelled(server, visit):
    project = server.project(reply(text="No ledger for me.", stop="refusal"))
    failed = server.admin.run(project, "Correct the totals\nof March's invoïces")["session"]
    server.admin.run(project, "Something else")
    page = page_for(visit, server, project, "/sessions")
    page.keyboard.type("/Invoice")
    button(page, "Failed").click()
    expect(page.locator(".listing > li")).to_have_count(1)
    expect(page.locator(".excerpt b")).to_have_text("invoïce")
    page.keyboard.type("j\n")
    expect(page.locator("#outcome")).to_contain_text("No ledger for me.")
    assert page.url.endswith(failed)
    expect(button(page, "Cancel the session")).to_have_count(0)


def test_a_page_says_that_its_server_is_gone_and_a_message_sent_meanwhile_is_kept(tmp_path, visit):
    with running_server(tmp_path, "--drain", "1s") as server:
        project = server.project(reply(say("Slow."), delay=600))
        page = page_for(visit, server, project, f"/sessions/{server.admin.start(project)}")
        expect(page.locator("#state")).to_contain_text("The agent is at work")
        inbox = page.context.new_page()
        inbox.goto(server.url)
        server.stop(signal.SIGKILL)
        expect(page.get_by_text("The connection to the server is lost")).to_be_visible()
        expect(page.get_by_text("The agent is at work").locator("visible=true")).to_have_count(0)
        inbox.evaluate("dispatchEvent(new Event('online'))")
        expect(inbox.get_by_text("The connection to the server is lost")).to_be_visible()

        unlucky = page.context.new_page()
        server.start()
        expect(page.get_by_text("The connection to the server is lost")).to_be_hidden()
        unlucky.goto(page.url)
        unlucky.get_by_label(MESSAGE).fill("Are you there?")
        unlucky.route("**/messages", lambda route: route.abort())
        button(unlucky, "Send").click()
        page.reload()
        expect(page.get_by_label(MESSAGE)).to_have_value("Are you there?")
        button(page, "Cancel the session").click()
        expect(button(page, "Send and resume")).to_be_visible()


def test_a_message_sent_during_a_reply_stands_after_that_reply(server, visit):
    project = server.project(reply(say("First."), delay=2), say("Second."))
    page = page_for(visit, server, project, "/")
    session = server.admin.start(project)
    next(data for _, _, data in server.admin.events(session) if data.get("kind") == "request_started")
    server.admin.post(f"/sessions/{session}/messages", text="And this")
    page.goto(f"{server.url}/sessions/{session}")
    expect(page.locator("#timeline .words")).to_have_text(["Do it", "First.", "And this", "Second."])
    expect(page.locator("#timeline")).to_contain_text("sent during step 1")
