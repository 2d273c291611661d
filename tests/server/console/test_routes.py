"""Every route of the console, with every role and with none."""

import re
import socket
from types import SimpleNamespace

import pytest

from tackroom.server.console.fields import version_of
from tackroom.testing import call, reply, say, shell
from tests.server.console.visitors import Visitor, alert_in, fields_of
from tests.support.pictures import picture
from tests.support.serving import running_server, script_text

ROLES = ("viewer", "operator", "approver", "merger", "admin")
CALLERS = ("nobody", "no role", "admin of another project", *ROLES, "admin of the server")
# A letter for each of CALLERS: it is done (.), they must Sign in, or it is Forbidden, Not found, Unavailable,
# or in Conflict with how things are.
EXPECTED = {
    "GET /static/{version}/{name}": ".........",
    "GET /sign-in": ".........",
    "GET /sign-in/link": ".........",
    "POST /sign-in/link": ".........",
    "GET /sign-in/oidc": "UUUUUUUUU",
    "GET /sign-in/oidc/callback": "SSSSSSSSS",
    "POST /sign-out": "S........",
    "GET /": "S........",
    "POST /pending/{item}/answer": "SNNFF.F..",
    "GET /start": "SNN......",
    "POST /start": "SNNF.FF..",
    "GET /sessions": "S........",
    "GET /sessions/{session}": "SNN......",
    "GET /sessions/{session}/live": "SNN......",
    "POST /sessions/{session}/messages": "SNNF.FF..",
    "POST /sessions/{session}/cancel": "SNNF.FF..",
    "GET /changes": "S........",
    "GET /changes/{session}": "SNN......",
    "GET /changes/{session}/images/{call}": "SNN......",
    "GET /changes/{session}/files/{versions}": "SNN......",
    "GET /changes/{session}/files/{version}/why": "SNN......",
    "GET /changes/{session}/files/{version}/image": "SNN......",
    "POST /changes/{session}/viewed": "SNN......",
    "POST /changes/{session}/comments": "SNNF.....",
    "POST /changes/{session}/revise": "SNNF.F...",
    "POST /changes/{session}/update": "SNNF.F...",
    "POST /changes/{session}/check": "SNNF.F...",
    "POST /changes/{session}/reopen": "SNNFFF...",
    # This project has no pull requests.
    "POST /changes/{session}/push": "SNNFFFCCC",
    "POST /changes/{session}/merge": "SNNFFF...",
    "POST /changes/{session}/reject": "SNNFFF...",
    "GET /cost": "S........",
    "GET /projects": "S........",
    "POST /projects": "SFFFFFFF.",
    "GET /projects/{project}": "SNN......",
    "POST /projects/{project}/fetch": "SNN......",
    "POST /projects/{project}/source": "SNNFFFFF.",
    "POST /projects/{project}/trust": "SNNFFFF..",
    # Its account does not exist.
    "POST /projects/{project}/triggers/{trigger}/run": "SNNFCFFCC",
    "POST /projects/{project}/secrets": "SNNFFFF..",
    "POST /projects/{project}/secrets/{secret}": "SNNFFFF..",
    "POST /projects/{project}/secrets/{secret}/delete": "SNNFFFF..",
    "POST /projects/{project}/signing-key": "SNNFFFF..",
    "POST /projects/{project}/remove": "SNNFFFFF.",
    "GET /people": "SF.FFFF..",
    "POST /people": "SFFFFFFF.",
    "POST /people/edit": "SFFFFFFF.",
    "POST /people/remove": "SFFFFFFF.",
    "POST /people/link": "SFFFFFFF.",
    "POST /grants": "SNNFFFF..",
    "POST /grants/{grant}/revoke": "SNNFFFF..",
    "GET /account": "S........",
    "POST /account/devices": "S........",
    "POST /account/end-others": "S........",
    "POST /tokens": "S........",
    "POST /tokens/{token}/revoke": "SNNNNNNN.",
    "GET /audit": "SF.......",
    "GET /server": "S........",
    "POST /server/stop": "SFFFFFFF.",
    "POST /server/resume": "SFFFFFFF.",
    "POST /server/sign-in-limits": "SFFFFFFF.",
}


@pytest.fixture(scope="module")
def provider_that_is_down():
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        yield "--oidc-issuer", f"http://127.0.0.1:{deaf.getsockname()[1]}", "--oidc-client-id", "tackroom"


@pytest.fixture(scope="module")
def world(tmp_path_factory, provider_that_is_down):
    """A server of its own, since one route stops everything."""
    with running_server(tmp_path_factory.mktemp("routes"), "--drain", "1s", *provider_that_is_down) as server:
        script = call("write", path="a.txt", content="one\n"), say("Done."), reply(*map(shell, ["true"] * 3))
        triggers = {"hook": {"webhook": "HOOK", "task": "Tidy", "service": "absent"}}
        shop = server.project(*script, agent={"permissions": {"ask": ["shell"]}}, top={"triggers": triggers})
        other, admin = server.project(say("Done.")), server.admin
        # Were its files the same as the others', they would count as merged along with it.
        looking = reply(call("write", path="b.svg", content="one\n"), call("read", path="logo.png"))
        shop.push({"other.json": script_text(looking, say("Done.")), "logo.png": picture()})
        started = {name: admin.start(shop) for name in ("waiting", "reject", "revise", "check")}
        started["merge"] = admin.start(shop, model="scripted:other.json")
        started["steered"] = admin.start(shop, ask=["write"])
        for session in started.values():
            admin.at_rest(session)
        admin.post(f"/sessions/{started['waiting']}/messages", text="Go on")
        admin.at_rest(started["waiting"])
        grants = [(), [("admin", other.name)], *([(role, shop.name)] for role in ROLES), [("admin", "*")]]
        visitors = [Visitor(server), *(Visitor(server, server.person(*each).principal) for each in grants)]
        spare = server.person().principal
        yield SimpleNamespace(server=server, shop=shop, other=other, visitors=visitors, spare=spare, **started)
        for visitor in visitors:
            visitor.http.close()


def version_on(world, path, form, **query):
    """The version that a form has, as the server's admin sees it now."""
    return {"version": fields_of(world.visitors[-1].get(path, **query).text, form)["version"]}


def as_shown(world, session, comments=False):
    """What a change's forms would carry now. One that the change's state does not allow is on no page."""
    world.server.admin.at_rest(session)
    change = world.server.admin.get(f"/changes/{session}")
    decisions = [step["seq"] for step in change["history"] if step["action"] in ("merged", "rejected", "reopened")]
    standing = [change["commit"], change["status"]["round"], max(decisions, default=0), *[[]] * comments]
    return {"commit": change["commit"] or "", "version": version_of(standing)}


def request_for(world, route, visitor):
    """The ids for its path, and fields with which it works for a caller who has the right."""
    admin, shop, verb = world.server.admin, world.shop.name, route.rpartition("/")[2]
    match route.split()[1].strip("/").split("/"):
        case ["static", _, _]:
            return {"version": "old", "name": "console.js"}, {}
        case ["sign-in", "link"] if route.startswith("POST"):
            return {}, {"link": world.server.link_for(visitor.principal or world.spare)}
        case ["pending", *_]:
            return {"item": admin.get(f"/sessions/{world.waiting}")["pending"][0]["id"]}, {"answer": "denied"}
        case ["start"]:
            return {}, {"project": shop, "task": "Do it"}
        case ["sessions", _, "messages" | "cancel"]:
            if admin.get(f"/sessions/{world.steered}")["status"] != "waiting":
                world.steered = admin.run(world.shop, ask=["write"])["session"]
            shown = version_on(world, f"/sessions/{world.steered}", "cancel" if verb == "cancel" else "composer")
            return {"session": world.steered}, shown | {"text": "Go on"}
        case ["changes", _, "merge" | "push"]:
            return {"session": world.merge}, as_shown(world, world.merge)
        case ["changes", _, "files" | "viewed", *_]:
            version = admin.get(f"/changes/{world.merge}/file", path="b.svg")["version"]
            fields = {"why": "n1", "path": "b.svg", "version": version_of(version)}
            return {"session": world.merge, "version": version, "versions": version}, fields
        case ["changes", _, "images", _]:
            return {"session": world.merge, "call": "call00002"}, {}
        case ["changes", _, "revise"]:
            return {"session": world.revise}, as_shown(world, world.revise, comments=True) | {"text": "Again"}
        case ["changes", _, "update" | "check"]:
            admin.at_rest(world.check)
            return {"session": world.check}, as_shown(world, world.check)
        case ["changes", _, "reopen"]:
            admin.post(f"/changes/{world.reject}/reject")
            return {"session": world.reject}, as_shown(world, world.reject)
        case ["changes", _, "reject"]:
            admin.request("POST", f"/changes/{world.reject}/reopen")
            return {"session": world.reject}, as_shown(world, world.reject)
        case ["sessions" | "changes", *_]:
            return {"session": world.reject}, {"text": "Why?"}
        case ["projects"]:
            return {}, {"name": "added", "source": str(world.shop.source)}
        case ["projects", _, "remove"]:
            # Whoever may remove it is given one that no other route needs.
            name = world.server.project(say("Done.")).name if visitor is world.visitors[-1] else shop
            return {"project": name}, {"name": name} | version_on(world, f"/projects/{name}", "remove")
        case ["projects", _, "secrets", _, *_]:
            admin.put(f"/projects/{shop}/secrets/KEY", value="a-dummy-value")
            fields = {"value": "a-dummy-value"} | version_on(world, f"/projects/{shop}", "delete-KEY")
            return {"project": shop, "secret": "KEY"}, fields
        case ["projects", _, "triggers", *_]:
            return {"project": shop, "trigger": "hook"}, version_on(world, f"/projects/{shop}", "run-hook")
        case ["projects", _, "source" | "trust"]:
            version = version_on(world, f"/projects/{shop}", "source" if verb == "source" else "trusted")
            return {"project": shop}, {"source": str(world.shop.source)} | version
        case ["projects", *_]:
            return {"project": shop}, {"name": f"KEY_{world.visitors.index(visitor)}", "value": "a-dummy-value"}
        case ["people"]:
            return {}, {"principal": "added"}
        case ["people", "edit" | "remove"]:
            name = admin.put("/principals", id="person:gone")["id"]
            return {}, {"principal": name} | version_on(world, "/people", f"{verb}-person%3Agone", text=name)
        case ["server", _]:
            return {}, version_on(world, "/server", "limits" if verb == "sign-in-limits" else "stop")
        case ["grants", _, _]:
            return {"grant": admin.post("/grants", principal=world.spare, role="viewer", scope=shop)["id"]}, {}
        case ["people" | "grants", *_]:
            return {}, {"principal": world.spare, "role": "viewer", "scope": shop}
        case ["tokens", _, _]:
            return {"token": admin.post("/tokens", name="spare")["id"]}, {}
        case ["tokens"]:
            return {}, {"name": "laptop"}
    return {}, {}


def send(visitor, route, ids, fields):
    method, path = route.format(**ids).split()
    return visitor.get(path, **fields) if method == "GET" else visitor.post(path, **fields)


def letter_for(route, answer):
    if answer.status_code == 303:
        return "S" if answer.headers["location"].startswith("/sign-in") and route != "POST /sign-out" else "."
    letters = {200: ".", 401: "S", 403: "F", 404: "N", 409: "C", 503: "U"}
    return letters.get(answer.status_code, f"({answer.status_code})")


def test_the_table_has_exactly_the_routes():
    from fastapi import FastAPI

    from tackroom.server import console

    (app := FastAPI()).include_router(console.router)
    served = [f"{method.upper()} {path}" for path, methods in app.openapi()["paths"].items() for method in methods]
    assert sorted(EXPECTED) == sorted(served)


@pytest.mark.parametrize("route", [route for route in EXPECTED if "{" in route and "static" not in route])
def test_another_projects_id_is_answered_like_a_missing_one(world, route):
    stranger = world.visitors[CALLERS.index("admin of another project")]
    ids, fields = request_for(world, route, stranger)
    name, real = next(iter(ids.items()))
    hidden = send(stranger, route, ids, fields)
    missing = send(stranger, route, ids | {name: "missing0"}, fields | {"name": "missing0"})
    pages = [re.sub(r'"nonce" value="\w+"', "", each.text) for each in (hidden, missing)]
    assert (hidden.status_code, pages[0].replace(real, "missing0")) == (404, pages[1])


def test_a_provider_that_is_down_is_named_on_the_sign_in_page(world):
    assert "cannot be reached" in alert_in(world.visitors[0].get("/sign-in/oidc"))


def test_no_form_is_taken_without_its_own_token(world):
    admin, root, another = world.server.admin, world.visitors[-1], world.visitors[-2]
    for route in (route for route in EXPECTED if route.startswith("POST")):
        ids, fields = request_for(world, route, another)
        path, last = route.format(**ids).split()[1], admin.get("/audit", limit=1)["items"][0]["seq"]
        answers = [root.http.post(path, data=fields | token) for token in ({}, {"csrf": another.csrf}, {"csrf": "é"})]
        deeds = [each["action"] for each in admin.get("/audit", limit=9)["items"] if each["seq"] > last]
        assert ([each.status_code for each in answers], deeds) == ([403] * 3, ["refused.request"] * 3), route


@pytest.mark.parametrize("route", sorted(EXPECTED, key=lambda route: "/pending/" in route))
def test_a_route_serves_only_those_with_the_role(world, route):
    letters = ""
    for visitor in world.visitors:
        changes_cookie = route.startswith("POST /sign-")
        asker = Visitor(world.server) if changes_cookie and not visitor.principal else visitor
        letters += letter_for(route, send(asker, route, *request_for(world, route, visitor)))
        if changes_cookie and visitor.principal:
            visitor.sign_in()
    if route == "POST /server/stop":
        assert "Everything is stopped" in world.visitors[1].get("/").text
        world.server.admin.delete("/stop")
    assert letters == EXPECTED[route]
