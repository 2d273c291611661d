"""The console with no script."""

import html
import json
import re
from types import SimpleNamespace

import pytest
from fastapi import Request, Response

from tackroom.server.console.browser import BrowserRequest
from tackroom.testing import call, reply, say, shell
from tests.server.console.visitors import Visitor, alert_in, fields_of

ASKS = {"permissions": {"ask": ["shell"]}}
TOOLS = ["shell", "ask_user"]


@pytest.fixture(scope="module")
def admin(server):
    visitor = Visitor(server, "person:admin")
    yield visitor
    visitor.http.close()


def test_a_link_survives_a_preview_works_once_and_leads_back_to_the_wanted_page(server):
    visitor, link = Visitor(server), server.link_for(server.person().principal)
    asked = visitor.get("/sessions?only=waiting").headers["location"]
    visitor.get(asked)
    assert Visitor(server).get(link).status_code == 200
    fields = fields_of(visitor.get(link).text, "link")
    answer = visitor.post("/sign-in/link", **fields)
    assert answer.headers["location"] == "/sessions?only=waiting"
    assert answer.headers.get_list("set-cookie")[0].split("; ")[1:] == [
        "HttpOnly",
        "Max-Age=31622400",
        "Path=/",
        "SameSite=lax",
    ]
    assert "was used" in alert_in(Visitor(server).post("/sign-in/link", link=link))

    cookie = {"Cookie": f"tackroom={visitor.http.cookies['tackroom']}"}
    visitor.post("/sign-out", **fields_of(visitor.get("/account").text, "sign-out"))
    assert visitor.http.get("/", headers=cookie).headers["location"] == "/sign-in"
    lost = visitor.post("/start", task="A long task")
    assert (lost.status_code, "A long task</textarea>" in lost.text) == (401, True)


def test_a_server_that_is_reached_by_https_makes_its_cookies_secure():
    site = SimpleNamespace(plane=SimpleNamespace(url="https://agents.example.com"))
    visit = BrowserRequest(Request({"type": "http", "state": {"context": site}}), "")
    visit.set_cookie(response := Response(), "tackroom", "value", 60)
    assert response.headers["set-cookie"].endswith("; Secure")


def test_next_leads_only_to_a_local_path(admin):
    for elsewhere in ("//example.com", "/\\example.com", "https://example.com", "/\t/example.com", "cost", "/sign-in"):
        assert admin.get("/sign-in", next=elsewhere).headers["location"] == "/"
    assert admin.get("/sign-in", next="/cost?days=7").headers["location"] == "/cost?days=7"


def test_an_asset_is_kept_only_under_the_address_with_its_digest(admin):
    address = re.search(r'"(/static/\w+/console.css)"', admin.get("/server").text)[1]
    assert "immutable" in admin.get(address).headers["cache-control"]
    assert admin.get("/static/old/console.css").headers["cache-control"] == "no-cache"


def test_a_refused_form_keeps_what_was_typed_and_a_form_sent_twice_starts_one_session(server, admin):
    schema = {"type": "object", "required": ["order"]}
    project = server.project(say("Done."), agent={"contract": {"input": schema}})
    fields = fields_of(admin.get("/start", project=project.name).text, "start")
    fields |= {"task": "One\r\n<two>", "input": '{"order": 7}', "budget": "2.50"}
    faults = [
        ({"budget": "nan"}, "Budget: "),
        ({"input": "[NaN]"}, "Input: that is not JSON"),
        ({"input": "{}"}, "does not fit the contract"),
        ({"key": "a\x00"}, "no control characters"),
    ]
    for fault, words in faults:
        refused = admin.post("/start", **fields | fault)
        assert (refused.status_code, words in alert_in(refused)) == (400, True)
        assert re.findall(r'<textarea name="task".*?>\n(.*?)</textarea>', refused.text, re.S) == ["One\n&lt;two&gt;"]
    (place,) = {admin.post("/start", **fields).headers["location"] for _ in range(2)}
    assert server.admin.get(place)["task"] == 'One\n<two>\n\nInput:\n{"order": 7}'


def test_what_is_approved_is_shown_whole_and_can_be_edited_denied_and_answered(server, admin):
    long = f"echo {'x' * 9000} middle {'y' * 9000} \u202e\u00a0\r\n"
    calls = shell(long), shell("echo 1 > a", timeout=5), call("ask_user", question="Which colour?")
    project = server.project(reply(*calls[:2]), calls[2], say("Done."), agent=ASKS | {"harness": {"tools": TOOLS}})
    waiting = server.admin.run(project)
    first, second = (item["id"] for item in waiting["pending"])
    page = admin.get(path := f"/sessions/{waiting['session']}").text
    assert f"{long[:-4]}<mark>\\u202e</mark><mark>\\xa0</mark><mark>\\r</mark>\n</code>" in page
    offered = re.search(rf'<form id="{first}-edit".*?<textarea.*?>\n(.*?)</textarea>', page, re.S)[1]
    assert json.loads(html.unescape(offered)) == {"command": long}

    edit = fields_of(page, f"{second}-edit") | {"answer": "approved"}
    refused = admin.post(f"/pending/{second}/answer", arguments='{"command": 1}', **edit)
    assert "do not fit shell" in alert_in(refused)
    admin.post(f"/pending/{second}/answer", arguments='{"command": "echo 2 > a"}', **edit)
    deny = fields_of(page, f"{first}-deny") | {"answer": "denied", "text": "Too long"}
    assert admin.post(f"/pending/{first}/answer", **deny).headers["location"] == f"{path}#now"
    late = admin.post(f"/pending/{first}/answer", **deny | {"nonce": "another tab's"})
    assert ("no longer waits" in alert_in(late), "Too long</textarea>" in late.text) == (True, True)

    (question,) = server.admin.at_rest(waiting["session"])["pending"]
    assert "Which colour?" in admin.get("/").text
    admin.post(f"/pending/{question['id']}/answer", answer="answered", text="Green")
    assert server.admin.at_rest(waiting["session"])["status"] == "finished"
    answers = [data["data"] for _, _, data in server.admin.events(waiting["session"]) if data.get("kind") == "answered"]
    assert [(each["text"], each["arguments"]) for each in answers] == [
        ("", '{"command": "echo 2 > a"}'),
        ("Too long", None),
        ("Green", None),
    ]


def test_a_session_says_why_it_failed_before_beginning_or_lost_a_right(server, admin):
    failed = server.admin.run(server.project(say("Done."), agent={"runtime": {"setup": "test -e ready"}}))
    page = admin.get(f"/sessions/{failed['session']}").text
    assert all(words in page for words in ("It failed before it began.", "`test -e ready` failed", 'id="resume"'))

    project = server.project(shell("sleep 60"))
    operator = server.person(("operator", project.name))
    session = operator.start(project)
    next(data for _, _, data in operator.events(session) if data.get("kind") == "call_started")
    server.revoke(operator, "operator")
    server.admin.at_rest(session)
    page = admin.get(f"/sessions/{session}").text
    assert all(words in page for words in ("Paused, since it lost a right.", "lacks the role operator"))
    assert 'id="resume"' not in page
    server.admin.post(f"/sessions/{session}/cancel")


def test_trust_takes_only_the_sentences_shown_and_secrets_are_shown_once_or_never(server, admin):
    trigger = {"cron": "0 3 1 1 *", "task": "Tidy", "service": "nightly"}
    project = server.project(say("Done."), top={"triggers": {"nightly": trigger}}, trusted=False)
    path = f"/projects/{project.name}"
    asked, ticks = server.admin.get(path)["untrusted"], re.findall(r'"grant" value="(.*?)"', admin.get(path).text)
    assert "has changed" in alert_in(admin.submit(path, "trusted", grant=[*ticks, "another"]))
    admin.submit(path, "trusted", grant=ticks)
    assert server.admin.get(path)["trusted"] == asked != []
    assert "already" in alert_in(admin.post("/projects", name=project.name, source=str(project.clone)))
    assert "no control characters" in alert_in(admin.post("/projects", name="new", source="/a\x00"))

    refused = admin.post(f"{path}/secrets", form="secret", name="no name", value="a-dummy-value")
    assert ('value="no name"' in refused.text, "a-dummy-value" in refused.text) == (True, False)
    (token,) = re.findall(r"tkr_[\w-]+", admin.follow(admin.post("/tokens", name="laptop", lasts="1h")).text)
    assert server.admin.request("GET", "/me", headers={"Authorization": f"Bearer {token}"}).status_code == 200
    assert token not in admin.get("/account").text
