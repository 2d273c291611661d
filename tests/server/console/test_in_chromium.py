import re
from urllib.parse import parse_qs, urlsplit

import pytest
from playwright.sync_api import expect

from tackroom.core.model import Price
from tackroom.testing import Stall, Status, StrictServer, call, reply, say, shell
from tests.server.console.provider import running_provider
from tests.server.console.visitors import Visitor, alert_in, enter
from tests.support.browser import PHONE, browser, visit  # noqa: F401
from tests.support.pictures import picture
from tests.support.serving import running_server

# ruff: noqa: F811
expect.set_options(timeout=20_000)
ASKS = {"permissions": {"ask": ["shell(echo *)"]}}
HOSTILE = "</textarea></title></pre>\"'><img src=x onerror=alert(1)><script>alert(2)</script>{{7*7}}" + "W" * 90

pytestmark = pytest.mark.slow


def button(seen, name):
    return seen.page.get_by_role("button", name=name, exact=isinstance(name, str))


def test_two_accounts_start_watch_approve_comment_revise_merge_and_find_it_in_the_audit(server, visit):
    script = shell("echo one > a.txt"), say("Done."), call("write", path="a.txt", content="two\n"), say("Again.")
    project = server.project(*script, agent=ASKS | {"contract": {"checks": ["test -s a.txt"]}})
    accounts = [("operator", project.name)], [("approver", project.name), ("merger", project.name)]
    names = [server.person(*grants).principal for grants in accounts]
    developer, reviewer = (enter(visit, server, name) for name in names)
    watching, reviewing = developer.page, reviewer.page

    watching.keyboard.press("n")
    watching.get_by_label("Task").fill("Write a file")
    watching.keyboard.press("Control+Enter")
    expect(watching.locator(".pending")).to_contain_text("lacks the role approver")
    session = watching.url.rpartition("/")[2]
    watching.locator("#timeline summary").first.click()
    watching.get_by_label("Message to the agent").fill("Half a thought")

    reviewing.reload()
    expect(reviewing.locator(".pending .exact").first).to_have_text("echo one > a.txt")
    for key in ("j", "a", "y", " "):
        reviewing.keyboard.press(key)
    expect(reviewing.locator(".pending")).to_be_focused()
    assert server.admin.get(f"/sessions/{session}")["status"] == "waiting"
    button(reviewer, "Approve").click()

    expect(watching.locator("#status")).to_have_text("accepted")
    expect(watching.locator("#timeline")).to_contain_text(f"by {names[1]}")
    expect(watching.locator(".pending")).to_have_count(0)
    expect(watching.get_by_label("Message to the agent")).to_have_value("Half a thought")
    expect(watching.get_by_label("Message to the agent")).to_be_focused()
    expect(watching.locator("#timeline details").first).to_have_attribute("open", "")

    reviewing.reload()
    reviewing.get_by_role("link", name="Write a file").click()
    reviewing.get_by_role("link", name="Comment on line 1").click()
    reviewing.get_by_role("textbox", name="Comment on line 1").fill("Say two")
    reviewing.keyboard.press("Control+Enter")
    expect(reviewing.locator(".file .comment")).to_contain_text("Say two")
    button(reviewer, "Send back with 1 comment").click()
    for page in (watching, reviewing):
        expect(page.locator("#timeline")).to_contain_text("a.txt:1: Say two")
        expect(page.locator("#timeline")).to_contain_text("Again.")
        expect(page.locator("#status")).to_have_text("accepted")

    reviewing.get_by_role("link", name="Review the change").click()
    expect(reviewing.locator(".line.added code")).to_have_text("two")
    button(reviewer, f"Merge {server.admin.get(f'/changes/{session}')['commit'][:12]}").click()
    expect(watching.locator("#summary")).to_contain_text(f"merged by {names[1]}")
    assert project.read("a.txt") == "two"
    assert developer.requests.count(watching.url) == 1
    reviewing.goto(server.url)
    expect(reviewing.get_by_text("Nothing waits for you")).to_be_visible()

    reviewing.keyboard.type("ga")
    reviewing.get_by_label("Session", exact=True).fill(session)
    reviewing.keyboard.press("Enter")
    actions = ["change.merged", "change.revised", "change.commented", "answer.approved", "session.started"]
    expect(reviewing.locator(".entries .action")).to_have_text(actions)
    expect(reviewing.locator(".entries .title")).to_have_text([names[1]] * 4 + [names[0]])
    for seen in (developer, reviewer):
        assert (seen.complaints, [url for url in seen.requests if not url.startswith(f"{server.url}/")]) == ([], [])


def test_a_reply_shows_as_it_is_written_and_a_hidden_tab_holds_no_stream(server, visit):
    with StrictServer([say(HOSTILE)], faults={1: Stall(midway=True)}) as model:
        providers = {"lab": {"api": "chat", "base_url": model.base_url("chat"), "key_env": "LAB_KEY"}}
        project = server.project(agent={"model": "lab:scripted"}, top={"providers": providers})
        server.admin.put(f"/projects/{project.name}/secrets/LAB_KEY", value=model.key)
        seen = enter(visit, server, server.person(("operator", project.name)).principal)
        page, is_stream = seen.page, lambda request: "/events" in request.url
        page.goto(f"{server.url}/sessions/{server.admin.start(project)}")
        expect(page.locator("#draft p")).to_have_text(HOSTILE)

        # A browser with no window never hides a tab by itself.
        hide = """hidden => {
            Object.defineProperty(document, "hidden", {value: hidden, configurable: true});
            document.dispatchEvent(new Event("visibilitychange"));
        }"""
        with page.expect_event("requestfailed", is_stream):
            page.evaluate(hide, True)
        with page.expect_response(is_stream):
            page.evaluate(hide, False)
        expect(page.locator("#draft p")).to_have_text(HOSTILE)
        button(seen, "Cancel the session").click()
        expect(button(seen, "Resume")).to_be_visible()
        assert seen.complaints == []


def test_hostile_text_stays_text_and_no_page_is_wider_than_a_phone(server, visit):
    name = re.sub("[/ ]", "_", HOSTILE)
    script = call("write", path=name, content=HOSTILE), say(HOSTILE), shell(f"echo 1 # {HOSTILE}")
    agent = ASKS | {"description": HOSTILE, "contract": {"checks": [f"cat ./*W # {HOSTILE}"]}}
    project, admin = server.project(*script, agent=agent, price=Price(1, 1)), server.admin
    person = server.person(("admin", project.name), name=name.lower(), groups=[name])
    person.post("/tokens", name=HOSTILE)
    session = person.run(project, HOSTILE)["session"]
    person.post(f"/changes/{session}/comments", text=HOSTILE, path=name, line=1)
    person.post(f"/sessions/{session}/messages", text=HOSTILE)
    assert admin.at_rest(session)["status"] == "waiting"

    seen = enter(visit, server, person.principal, viewport=PHONE, scheme="dark")
    paths = ["", "sessions", f"sessions/{session}", "changes", f"changes/{session}", "start", "cost", "account"]
    paths += [f"projects/{project.name}", "people?text=onerror", "audit", f"sessions/{name}", "projects", "server"]
    for path in paths:
        seen.page.goto(f"{server.url}/{path}")
        found = seen.page.evaluate("""() => {
            document.querySelectorAll("details").forEach((each) => (each.open = true));
            const fields = [...document.querySelectorAll("input:not([type=hidden]), textarea, select")];
            return {
                text: document.querySelector("main").textContent.includes("<script>alert(2)"),
                elements: document.querySelectorAll("body script, main img, [onerror], [style]").length,
                unlabelled: fields.filter((each) => !each.labels.length).length,
            };
        }""")
        assert found == {"text": path not in ("projects", "server"), "elements": 0, "unlabelled": 0}, path
        assert not seen.scrolls_sideways, path
    assert [words for words in seen.complaints if "404 (Not Found)" not in words] == []


@pytest.fixture(scope="module")
def with_provider(tmp_path_factory):
    claims = {"email": "reviewer@example.com", "email_verified": True}
    users = {"reviewer": claims | {"teams": ["Release Team"]}, "impostor": claims | {"email_verified": False}}
    with running_provider(tmp_path_factory.mktemp("provider"), users) as issuer:
        flags = ["--oidc-issuer", issuer, "--oidc-client-id", "tackroom"]
        folder, secret = tmp_path_factory.mktemp("oidc"), {"TACKROOM_OIDC_SECRET": "dummy"}
        with running_server(folder, *flags, "--oidc-groups", "teams", env=secret) as server:
            yield server


def to_the_provider(seen, server):
    seen.page.context.clear_cookies()
    seen.page.goto(f"{server.url}/account")
    seen.page.get_by_role("link", name="Sign in with your organisation").click()
    button(seen, "Authorize").wait_for()
    return seen.page.url


def test_oidc_gives_a_groups_role_and_refuses_a_wrong_state_and_an_unverified_address(with_provider, visit):
    server, seen = with_provider, visit("about:blank")
    # The provider's page names a style sheet on another host, and works without it.
    (page := seen.page).route("https://**", lambda route: route.abort())
    server.admin.put("/principals", id="person:reviewer@example.com")
    server.admin.post("/grants", principal="person:reviewer@example.com", role="merger", scope="*")
    server.admin.post("/grants", principal="group:release-team", role="approver", scope="*")

    asked = to_the_provider(seen, server)
    assert {"state", "nonce", "code_challenge"} <= parse_qs(urlsplit(asked).query).keys()
    page.goto(re.sub(r"(state|nonce)=\w+", r"\1=another", asked))
    button(seen, "reviewer").first.click()
    expect(page.get_by_role("alert")).to_contain_text("was not begun in this browser")
    assert server.admin.audit(action="signed_in") == []

    page.goto(asked)
    button(seen, "impostor").first.click()
    expect(page.locator("h1")).to_have_text("person:oidc-impostor")
    expect(page.locator(".chip")).to_have_count(0)

    to_the_provider(seen, server)
    button(seen, "reviewer").first.click()
    expect(page.locator("h1")).to_have_text("person:reviewer@example.com")
    expect(page.locator(".chip")).to_have_text(["approver on the whole server", "merger on the whole server"])


def test_a_providers_refusal_is_told(with_provider):
    visitor, callback = Visitor(with_provider), "/sign-in/oidc/callback"
    asked = visitor.get("/sign-in/oidc").headers["location"]
    denied = visitor.http.post(asked, data={"action": "deny"}).headers["location"]
    assert "access_denied" in alert_in(visitor.get(denied))
    state = parse_qs(urlsplit(asked).query)["state"]
    assert "invalid_grant" in alert_in(visitor.get(callback, state=state, code="made-up"))
    assert "was not begun" in alert_in(Visitor(with_provider).get(callback, state=state, code="any"))


def test_reasoning_shows_as_it_comes_and_a_wait_to_retry_counts_down(server, visit):
    faults = {1: Stall(midway=True), 2: Status(429, headers={"retry-after": "590"})}
    with StrictServer([reply(say("Four."), reasoning=HOSTILE)], faults=faults) as model:
        providers = {"lab": {"api": "chat", "base_url": model.base_url("chat"), "key_env": "LAB_KEY"}}
        project = server.project(agent={"model": "lab:scripted"}, top={"providers": providers})
        server.admin.put(f"/projects/{project.name}/secrets/LAB_KEY", value=model.key)
        seen = enter(visit, server, server.person(("operator", project.name)).principal)
        page = seen.page
        page.goto(f"{server.url}/sessions/{server.admin.start(project)}")
        expect(page.locator("#reasoning p")).to_have_text(HOSTILE)
        expect(page.locator("#draft p")).to_have_text("Four.")
        button(seen, "Cancel the session").click()
        button(seen, "Resume").click()

        countdown = page.locator("#countdown")
        expect(countdown).to_have_text(re.compile(r"Trying again in 5\d\d s\."))
        expect(countdown).not_to_have_text(countdown.inner_text())
        expect(page.locator("#reasoning")).to_be_hidden()
        button(seen, "Cancel the session").click()
        expect(button(seen, "Resume")).to_be_visible()
        expect(countdown).to_have_count(0)
        assert seen.complaints == []


def test_an_attached_image_is_shown_with_the_change(server, visit):
    caption = "<img src=x onerror=alert(1)> The new page"
    script = shell("cp logo.png /tmp/page.png"), call("read", path="/tmp/page.png"), shell("touch a.txt")
    project = server.project(*script, say(f"Done. ![{caption}](/tmp/page.png)"), files={"logo.png": picture((900, 60))})
    server.admin.at_rest(session := server.admin.start(project))
    seen = enter(visit, server, server.person(("viewer", project.name)).principal)
    seen.page.set_viewport_size(PHONE)
    seen.page.goto(f"{server.url}/changes/{session}")
    expect(seen.page.locator("figcaption")).to_contain_text(caption)
    expect(seen.page.locator("figcaption")).to_contain_text("Files changed after")
    seen.page.locator("figure img").scroll_into_view_if_needed()
    expect(seen.page.locator("figure img")).to_have_js_property("naturalWidth", 900)
    assert not seen.complaints and not seen.scrolls_sideways
