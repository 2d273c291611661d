"""Accounts, triggers and trust in the console, in Chromium where a browser matters."""

import json
import re
from functools import partial

import pytest
from playwright.sync_api import expect

from tackroom.testing import reply, say, shell
from tests.server.console.visitors import Visitor, alert_in, enter, fields_of
from tests.server.deliveries import project_with, source_hanging
from tests.server.stored import DAY, HOUR, in_store, make_due, pass_time
from tests.support.browser import PHONE, browser, visit  # noqa: F401
from tests.support.command import eventually
from tests.support.serving import running_server

# ruff: noqa: F811
expect.set_options(timeout=20_000)

pytestmark = pytest.mark.slow


def button(place, name):
    return place.get_by_role("button", name=name, exact=True)


def test_a_colleague_comes_back_adds_a_phone_and_ends_sign_ins(server, visit):
    name = server.person().principal
    laptop = enter(visit, server, name).page
    pass_time(server, name, 64 * HOUR)
    laptop.goto(f"{server.url}/account")
    expect(laptop.locator("#sign-ins li")).to_contain_text(["Last used just now"])
    button(laptop, "Add a device").click()
    expect(laptop.get_by_role("img", name="The link as a QR code")).to_be_visible()

    seen = visit(laptop.locator(".secret").inner_text(), viewport=PHONE)
    phone = seen.page
    expect(phone.locator(".door")).to_contain_text(f"signs you in as {name}")
    button(phone, "Sign in").click()
    phone.goto(f"{server.url}/account")
    own, other = phone.locator("#sign-ins > li").all()
    expect(own).to_contain_text(re.compile(r"Chrome on Linux\s+this browser.*added with Chrome on Linux", re.S))
    other.get_by_role("button").click()
    laptop.reload()
    expect(laptop.get_by_role("heading", name="Sign in")).to_be_visible()

    phone.get_by_label("Name").fill("script")
    phone.get_by_label("Lasts").fill("30")
    button(phone, "Make the token").click()
    expect(phone.get_by_role("alert")).to_have_text("Lasts: give it a unit, such as 30m, 30h or 30d.")
    assert not seen.scrolls_sideways
    phone.evaluate("localStorage.setItem('draft', 'Half a thought')")
    own.get_by_text("End…").click()
    expect(own).to_contain_text("You have no other")
    button(own, "Sign out of this browser").click()
    expect(phone.get_by_role("status")).to_have_text("You are signed out.")
    assert phone.evaluate("localStorage.length") == 0


def test_people_says_only_what_is_true_warns_of_a_mistake_and_removes(server, visit):
    project = server.project(say("Done."))
    server.person(groups=["shipping"])
    gone = server.person().principal
    server.admin.put("/principals", id=gone, disabled=True)

    page = enter(visit, server, server.person(("admin", project.name)).principal).page
    page.goto(f"{server.url}/people?text=person:admin")
    expect(page.locator("main")).to_contain_text(f"You see only the roles on {project.name}")
    expect(page.locator("main")).not_to_contain_text("No role")
    page.locator("#grant [name=principal]").fill("group:shiping")
    page.locator("#grant [name=scope]").fill(f"{project.name}/agent/codr")
    button(page, "Grant").click()
    expect(page.locator(".caution")).to_have_text(
        "group:shiping has no members, so nobody has this role. Did you mean group:shipping? "
        f"{project.name} has no agent called codr. Did you mean {project.name}/agent/coder?"
    )

    page = enter(visit, server, "person:admin").page
    page.goto(f"{server.url}/people?text=group:shiping")
    page.get_by_text("Remove…").click()
    expect(page.locator(".going")).to_contain_text("It has 1 role and 0 members.")
    button(page, "Remove group:shiping").click()
    expect(page.get_by_role("status")).to_have_text("Removed group:shiping.")
    page.locator("#add [name=principal]").fill(gone.removeprefix("person:"))
    button(page, "Add").click()
    expect(page.get_by_role("alert")).to_contain_text(f"{gone} is here already, and is disabled.")
    page.goto(f"{server.url}/audit")
    page.get_by_label("Actor").fill("Admin")
    page.get_by_label("Project").fill(project.name.title())
    page.keyboard.press("Enter")
    expect(page.locator(".entries .action").first).to_have_text("role.revoked")


def test_a_failing_trigger_shows_in_the_list_says_why_and_runs_by_hand(server, visit):
    project, service = project_with(server, cron="0 0 1 1 *")
    page = enter(visit, server, server.person(("admin", project.name)).principal).page
    page.goto(f"{server.url}/projects")
    page.get_by_role("link", name="1 failing trigger").click()
    expect(page.locator(".missing li")).to_contain_text([f"{service.principal} lacks the role operator"])
    button(page, "Run now: it").click()
    expect(page.get_by_role("alert")).to_contain_text("lacks the role operator")
    expect(page.locator(".trigger dl")).to_contain_text(re.compile(r"Next firing\s*in \d+.*Last failure", re.S))

    server.admin.post("/grants", principal=service.principal, role="operator", scope=project.name)
    button(page, "Run now: it").click()
    expect(page.locator("#timeline")).to_contain_text("Done.")
    page.goto(f"{server.url}/projects/{project.name}")
    expect(page.locator(".trigger .badge").first).to_have_text("working")


def test_a_firing_that_a_hanging_source_misses_is_in_the_inbox_and_on_the_projects_page(server, visit):
    project, service = project_with(server, cron="0 0 1 1 *")
    server.admin.post("/grants", principal=service.principal, role="operator", scope=project.name)
    page = enter(visit, server, server.person(("operator", project.name)).principal).page
    expect(page.locator("#triggers")).to_have_count(0)
    eventually(lambda: in_store(server, "SELECT 1 FROM schedules WHERE project = ?", project.name), "the schedule")
    missed = partial(server.admin.audit, project=project.name, action="trigger.missed")
    with source_hanging(project):
        # The first time makes the server ask the source, and the second passes while it waits.
        for count in (1, 2):
            make_due(server, project)
            eventually(lambda count=count: len(missed()) == count, "the record")
        page.reload()
        expect(page.locator("#triggers")).to_contain_text("firings were missed")
        page.get_by_role("link", name=f"{project.name}/it").click()
        expect(page.locator(".trigger .badge")).to_have_text(["failing", "missed", "missed"])
        expect(page.locator(".trigger dl")).to_contain_text(re.compile("missed, from 1971.*has not ended after"))


def test_the_audit_finds_a_part_of_a_name_in_any_case_and_notices_a_changed_actor(tmp_path, visit):
    with running_server(tmp_path, "--drain", "1s") as server:
        project = server.project(say("Done."), name="shop")
        ana = server.person(("admin", "shop"), name="ana@example.com")
        ana.put("/projects/shop/secrets/KEY", value="a-dummy-value")
        page = enter(visit, server, "person:admin").page
        page.goto(f"{server.url}/audit")
        page.get_by_label("Actor").fill("ana")
        page.get_by_label("Project").fill(project.name.title())
        button(page, "Search").click()
        expect(page.locator(".entries .title")).to_have_text(["person:ana@example.com"])
        page.get_by_role("link", name="Check the chain").click()
        expect(page.get_by_role("status")).to_contain_text("The chain is intact")

        in_store(server, "DROP TRIGGER audit_is_never_changed")
        sql = "UPDATE audit SET actor = 'person:bo' WHERE actor LIKE '%ana%' AND project = 'shop' RETURNING seq"
        ((changed,),) = in_store(server, sql)
        page.reload()
        expect(page.get_by_role("alert")).to_contain_text(f"The chain is broken at entry {changed}.")


def test_a_failure_is_in_the_inbox_by_when_it_happened_and_not_by_when_its_session_began(tmp_path):
    with running_server(tmp_path, "--drain", "1s") as server:
        session = server.admin.run(server.project(reply(text="No.", stop="refusal")))["session"]
        visitor = Visitor(server, "person:admin")
        for table in ("served", "searchable"):
            in_store(server, f"UPDATE {table} SET created = created - ?", 7 * DAY)
        assert session in visitor.get("/").text
        # Without its first digit, each time is in the last century.
        in_store(server, """UPDATE events SET body = replace(body, '"at":1', '"at":')""")
        assert (session in visitor.get("/").text, session in visitor.get("/sessions").text) == (False, True)


def test_trust_shows_only_what_the_manifest_has_and_an_older_tab_brings_none_back(server, visit):
    admin = server.admin
    agent = {"permissions": {"ask": ["shell"], "allow": ["net(one.example.com)"]}}
    triggers = {"it": {"cron": "0 0 1 1 *", "task": "Tidy", "service": "tidy"}}
    project = server.project(shell("true"), say("Done."), agent=agent, top={"triggers": triggers})
    path = f"/projects/{project.name}"
    waiting = admin.run(project)
    manifest = project.read("tackroom.yaml").replace("one.example", "two.example").replace("0 0 1 1", "0 0 2 2")
    project.push({"tackroom.yaml": manifest})

    page = enter(visit, server, "person:admin").page
    page.goto(server.url + path)
    button(page, "Fetch now").click()
    form = page.locator("#trusted")
    expect(form.locator("> .tick")).to_contain_text(["two.example.com", "0 0 2 2"])
    assert not re.search("one.example|0 0 1 1", form.inner_text())
    for tick in form.locator("> .tick input").all():
        tick.check()
    button(page, "Trust what is ticked").click()
    expect(form.locator("> .tick .badge")).to_have_text(["trusted"] * 2)
    (kept,) = admin.get(path)["obsolete"]
    admin.approve(waiting)
    assert ("one.example.com" in kept, admin.at_rest(waiting["session"])["status"]) == (True, "finished")

    admin.put(f"{path}/trust", grants=[])
    button(page, "Trust what is ticked").click()
    expect(page.get_by_role("alert")).to_contain_text("has changed since your page showed it")
    assert (admin.get(path)["trusted"], form.locator("input:checked").count()) == ([], 0)


def test_no_form_of_an_older_page_overwrites_what_has_changed(tmp_path):
    with running_server(tmp_path, "--drain", "1s") as server:
        admin, visitor = server.admin, Visitor(server, "person:admin")
        project, _ = project_with(server, cron="0 0 1 1 *")
        path = f"/projects/{project.name}"
        admin.put("/principals", id="person:ana", groups=["team"])

        def change_the_task():
            manifest = json.loads(project.read("tackroom.yaml"))
            manifest["triggers"]["it"]["task"] = "Another"
            project.push({"tackroom.yaml": json.dumps(manifest)})

        def store():
            admin.put(f"{path}/secrets/HOOK", value="another-dummy")

        changes = [
            ("/people", "edit-person%3Aana", lambda: admin.put("/principals", id="person:ana", disabled=True)),
            ("/people", "remove-group%3Ateam", lambda: server.person(groups=["team"])),
            ("/people", "edit-person%3Aana", lambda: admin.delete("/principals/person:ana")),
            (path, "replace-HOOK", store),
            (path, "delete-HOOK", store),
            (path, "run-it", change_the_task),
            (path, "source", lambda: admin.put(path, source=f"file://{project.source}")),
            (path, "remove", lambda: admin.put(path, source=str(project.source))),
            ("/server", "limits", lambda: admin.put("/sign-in-limits", idle="1d")),
            ("/server", "stop", lambda: admin.put("/stop")),
            ("/server", "go-on", lambda: (admin.delete("/stop"), admin.put("/stop"))),
        ]
        typed = {"value": "a-dummy-value", "source": str(project.source), "name": project.name, "disabled": "false"}
        for page, form, change in changes:
            text = visitor.get(page).text
            action = re.search(rf'<form id="{form}"[^>]* action="([^"]*)"', text)[1]
            change()
            last = admin.get("/audit", limit=1)["items"]
            assert "has changed since" in alert_in(visitor.post(action, **fields_of(text, form) | typed)), form
            assert admin.get("/audit", limit=1)["items"] == last, form
        assert "already" in alert_in(visitor.submit(path, "secret", name="HOOK", value="a-dummy-value"))
        for page, form in (("/server", "go-on"), ("/server", "limits"), (path, "delete-HOOK")):
            assert visitor.submit(page, form).status_code == 303
