"""Known spend is never hidden, and an estimate is always marked."""

import pytest
from playwright.sync_api import expect

from tackroom.core.model import Price, Usage
from tackroom.testing import StrictServer, reply, say
from tests.server.console.visitors import enter
from tests.support.browser import browser, visit  # noqa: F401
from tests.support.command import warm
from tests.support.serving import running_server

# ruff: noqa: F811
pytestmark = pytest.mark.slow
PAID = reply(say("Done."), usage=Usage(0, 950))


def test_a_request_with_no_price_hides_none_of_the_others(server, visit, tmp_path):
    with StrictServer([PAID]) as model:
        providers = {"lab": {"api": "chat", "base_url": model.base_url("chat"), "key_env": "LAB_KEY"}}
        top = {"providers": providers, "agents": {"unpriced": {"model": "lab:scripted"}}}
        project = server.project(PAID, price=Price(0, 1000), top=top)
        server.admin.put(f"/projects/{project.name}/secrets/LAB_KEY", value=model.key)
        person = server.person(("admin", project.name))
        person.run(project)
        assert person.run(project, agent="unpriced")["usage"]["cost_usd"] is None
    page = enter(visit, server, person.principal).page
    page.goto(f"{server.url}/cost")
    expect(page.locator(".daily dd").first).to_have_text("at least $0.95")
    expect(page.locator(".ranking b")).to_have_text(["at least $0.95"] * 2 + ["$0.95", "unknown"] * 2)
    printed = warm(tmp_path, "cost", "--by", "day", "--server", server.url, env={"TACKROOM_TOKEN": person.token}).out
    assert printed.count("at least $0.95") == 2


def test_a_request_in_flight_or_cut_off_is_an_estimate_wherever_it_shows(tmp_path, visit):
    (policy := tmp_path / "policy.yaml").write_text("version: 1\nbudgets:\n  projects:\n    shop: {day: 50}\n")
    with running_server(tmp_path, "--drain", "1s", "--policy", policy) as server:
        session = server.admin.start(server.project(reply(PAID, delay=600), price=Price(0, 100), name="shop"))
        next(data for _, _, data in server.admin.events(session) if data.get("kind") == "request_started")
        page = enter(visit, server, "person:admin").page
        for _ in ("in flight", "cut off"):
            page.goto(f"{server.url}/cost")
            expect(page.locator(".daily dd").first).to_contain_text("about $")
            expect(page.locator(".daily")).to_contain_text("is an estimate. A request that is in flight or was cut off")
            expect(page.locator(".ranking b")).to_contain_text(["about $"] * 5)
            server.admin.post(f"/sessions/{session}/cancel")
        for path in ("/sessions", f"/sessions/{session}"):
            page.goto(server.url + path)
            expect(page.locator("main")).to_contain_text("about $")
        expect(page.locator("#summary")).to_contain_text("Its cost is an estimate")
