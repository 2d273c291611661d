"""axe-core on every page, empty and full, on a desktop and a phone, in the light and the dark."""

from pathlib import Path

import pytest

from tackroom.core.model import Price, Usage
from tackroom.testing import call, reply, say, shell
from tests.server.console.visitors import enter
from tests.support.browser import DESKTOP, PHONE, browser, visit  # noqa: F401
from tests.support.environment import require_service
from tests.support.serving import running_server

# ruff: noqa: F811
pytestmark = pytest.mark.slow
AXE = Path(__file__).parents[3] / ".venv/axe/node_modules/axe-core/axe.min.js"
LISTS = ["/", "/sessions", "/changes", "/cost", "/projects", "/people", "/audit", "/server", "/account", "/start"]
CHECK = """async () => {
    document.querySelectorAll("details").forEach((each) => (each.open = true));
    const { violations } = await axe.run({ resultTypes: ["violations"] });
    return violations.filter((it) => ["serious", "critical"].includes(it.impact))
        .flatMap((it) => it.nodes.slice(0, 3).map((node) => `${it.id}: ${node.html.slice(0, 150)}`));
}"""


def fill(server):
    """Some of everything that the console shows. Gives the addresses of the pages that it makes."""
    admin = server.admin
    before = "def total(lines):\n    return sum(line.price for line in lines)\n"
    after = before.replace("line.price", "line.price * line.count")
    edit = reply(call("write", path="totals.py", content=after), text="The count was left out.", usage=Usage(900, 90))
    asking = reply(shell("echo deploy"), call("ask_user", question="Round **up**, or to `even`?"))
    agent = {
        "permissions": {"ask": ["shell(echo *)"]},
        "harness": {"tools": ["shell", "write", "ask_user"]},
        "contract": {"checks": ["grep -q count totals.py"]},
    }
    triggers = {"nightly": {"cron": "0 3 * * *", "task": "Tidy up", "service": "nightly"}}
    script = edit, say("Totals now use the **count**."), asking
    files = {"totals.py": before}
    shop = server.project(
        *script, agent=agent, top={"triggers": triggers}, files=files, price=Price(3, 15), name="shop"
    )
    broken = server.project(reply(text="I have no ledger.", stop="refusal"), name="ledger")
    server.person(("approver", "shop"), name="reviewer@example.com", groups=["release"])

    finished = admin.run(shop, "Correct the invoice totals", budget=2)["session"]
    admin.post(f"/changes/{finished}/comments", text="Can the count be zero?", path="totals.py", line=2)
    waiting = admin.run(shop, "Round the invoice totals")["session"]
    admin.post(f"/sessions/{waiting}/messages", text="Now deploy it")
    admin.at_rest(waiting)
    admin.post(f"/sessions/{waiting}/messages", text="Wait, not yet")
    paused = admin.run(shop, "Add a discount", budget=0)["session"]
    failed = admin.run(broken, "Close the month")["session"]
    sessions = [f"/sessions/{each}" for each in (finished, waiting, paused, failed)]
    return [
        *sessions,
        f"/changes/{finished}",
        "/projects/shop",
        "/sessions?q=count&person=admin",
        "/start?project=shop",
    ]


def violations(seen, server, paths):
    found = {}
    for path in paths:
        seen.page.goto(server.url + path)
        seen.page.evaluate(AXE.read_text())
        # Each size and each scheme once. Contrast depends on the scheme, and targets and scrolling on the size.
        for viewport, scheme in ((DESKTOP, "light"), (PHONE, "dark")):
            seen.page.set_viewport_size(viewport)
            seen.page.emulate_media(color_scheme=scheme)
            problems = seen.page.evaluate(CHECK) + ["scrolls sideways"] * seen.scrolls_sideways
            if problems:
                found[path, scheme] = problems
    return found


def test_no_page_has_a_serious_violation(tmp_path, visit):
    require_service(AXE.exists(), "axe-core; run .ci/export-tools")
    with running_server(tmp_path, "--drain", "1s") as server:
        assert violations(visit(server.url), server, ["/sign-in"]) == {}
        seen = enter(visit, server, "person:admin")
        assert violations(seen, server, [*LISTS, "/nowhere"]) == {}
        assert violations(seen, server, [*fill(server), *LISTS]) == {}

        seen.page.evaluate("document.querySelector('main').append(document.createElement('input'))")
        assert [each.partition(":")[0] for each in seen.page.evaluate(CHECK)] == ["label"]
