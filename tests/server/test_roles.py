"""Every route of the API, with every role and with none. A route that has no line in `ROUTES` fails."""

import pytest

from tackroom.testing import call, say, shell
from tests.support.serving import Client, running_server

ROLES = ("viewer", "operator", "approver", "merger", "admin")
# Each role is held on the project and, with a star, on the whole server. `outsider` is admin of another project.
CALLERS = (*ROLES, *(f"{role}*" for role in ROLES), "outsider", "nobody")


def holding(*roles):
    return {f"{role}{where}" for role in (*roles, "admin") for where in ("", "*")}


ANYBODY, VIEWERS, AUDITORS, ROOT = set(CALLERS), holding(*ROLES), {f"{role}*" for role in ROLES}, {"admin*"}
REVIEWERS = holding("operator", "approver", "merger")
# Who may, the status that they get, and a body. Where a deed can be done only once, it is asked for in a way that
# passes every check of rights and then finds nothing to do.
ROUTES = {
    "POST /v1/sessions": (holding("operator"), 200, {"project": "shop", "task": "Ask", "key": "asks"}),
    "GET /v1/sessions": (ANYBODY, 200, None),
    "GET /v1/sessions/{session}": (VIEWERS, 200, None),
    "POST /v1/sessions/{session}/messages": (holding("operator"), 400, {"text": " "}),
    "POST /v1/sessions/{session}/resume": (holding("operator"), 409, {}),
    "POST /v1/sessions/{session}/cancel": (holding("operator"), 200, None),
    "GET /v1/sessions/{session}/events": (VIEWERS, 200, None),
    "GET /v1/sessions/{session}/export": (VIEWERS, 200, None),
    "GET /v1/pending": (ANYBODY, 200, None),
    "POST /v1/pending/{item}/answer": (holding("approver"), 400, {"answer": "retry"}),
    "GET /v1/changes": (ANYBODY, 200, None),
    "GET /v1/changes/{session}": (VIEWERS, 200, None),
    "GET /v1/changes/{session}/file": (VIEWERS, 200, {"path": "a"}),
    "GET /v1/changes/{session}/why": (VIEWERS, 200, {"path": "a", "line": 1}),
    "PUT /v1/changes/{session}/viewed": (VIEWERS, 409, {"path": "a", "version": "another"}),
    "POST /v1/changes/{session}/comments": (REVIEWERS, 400, {"text": ""}),
    "POST /v1/changes/{session}/revise": (holding("operator", "merger"), 400, {}),
    "POST /v1/changes/{session}/update": (holding("operator", "merger"), 409, {"commit": "another"}),
    "POST /v1/changes/{session}/check": (holding("operator", "merger"), 200, {}),
    "POST /v1/changes/{session}/reopen": (holding("merger"), 409, {"commit": "another"}),
    "POST /v1/changes/{session}/push": (holding("merger"), 409, {"commit": "another"}),
    "POST /v1/changes/{session}/merge": (holding("merger"), 409, {"commit": "another"}),
    "POST /v1/changes/{session}/reject": (holding("merger"), 200, {}),
    "GET /v1/projects": (ANYBODY, 200, None),
    "GET /v1/projects/{project}": (VIEWERS, 200, None),
    "PUT /v1/projects/{project}": (ROOT, 400, {"source": "nowhere"}),
    "DELETE /v1/projects/{project}": (ROOT, 204, None),
    "GET /v1/projects/{project}/agents": (VIEWERS, 200, None),
    "PUT /v1/projects/{project}/trust": (holding(), 200, {"grants": []}),
    "POST /v1/projects/{project}/triggers/{trigger}/run": (holding("operator"), 409, {}),
    "GET /v1/projects/{project}/secrets": (VIEWERS, 200, None),
    "PUT /v1/projects/{project}/secrets/{secret}": (holding(), 200, {"value": "made-up"}),
    "DELETE /v1/projects/{project}/secrets/{secret}": (holding(), 204, None),
    "GET /v1/projects/{project}/signing-key": (holding(), 200, None),
    "GET /v1/me": (ANYBODY, 200, None),
    "POST /v1/me/links": (ANYBODY, 201, None),
    "DELETE /v1/me/sign-ins": (ANYBODY, 204, None),
    "GET /v1/sign-in-limits": (ANYBODY, 200, None),
    "PUT /v1/sign-in-limits": (ROOT, 200, {"idle": "7d"}),
    "DELETE /v1/principals/{principal}": (ROOT, 204, None),
    "GET /v1/principals": (AUDITORS | {"admin", "outsider"}, 200, None),
    "PUT /v1/principals": (ROOT, 200, {"id": "service:ci"}),
    "GET /v1/grants": (ANYBODY, 200, None),
    "POST /v1/grants": (holding(), 201, {"principal": "group:team", "role": "viewer", "scope": "shop"}),
    "DELETE /v1/grants/{grant}": (holding(), 204, None),
    "GET /v1/tokens": (ANYBODY, 200, None),
    "POST /v1/tokens": (ROOT, 201, {"name": "theirs", "principal": "service:ci"}),
    "DELETE /v1/tokens/{token}": (ROOT, 204, None),
    "POST /v1/links": (ROOT, 201, {"principal": "person:admin"}),
    "GET /v1/cost": (ANYBODY, 200, None),
    "GET /v1/budgets": (ANYBODY, 200, None),
    "GET /v1/audit": (VIEWERS | {"outsider"}, 200, None),
    "GET /v1/audit/export": (VIEWERS | {"outsider"}, 200, None),
    "GET /v1/audit/chain": (AUDITORS, 200, None),
    "GET /v1/status": (ANYBODY, 200, None),
    "PUT /v1/stop": (ROOT, 200, {}),
    "DELETE /v1/stop": (ROOT, 200, None),
    "GET /metrics": (AUDITORS, 200, None),
}
HOOKS = {"POST /hooks/{project}", "POST /hooks/{project}/{trigger}"}
WITHOUT_A_TOKEN = {"GET /healthz", "GET /readyz", "POST /sign-in/token", *HOOKS}
FRESH = ("secret", "grant", "token", "trigger", "principal")
IN_TURN = sorted(ROUTES, key=lambda route: (route == "DELETE /v1/projects/{project}", route))


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    with running_server(tmp_path_factory.mktemp("roles")) as server:
        script = call("write", path="a", content="1"), say("Done.")
        # Its account does not exist, so it starts nothing.
        triggers = {"hook": {"webhook": "HOOK", "task": "Tidy", "service": "absent"}}
        shop = server.project(*script, name="shop", top={"triggers": triggers})
        server.project(shell("true"), name="other")
        done = server.admin.run(shop)
        waiting = server.admin.run(shop, "Ask", key="asks", ask=["write"])
        callers = {name: server.person((name.strip("*"), "*" if "*" in name else "shop")) for name in CALLERS[:-2]}
        callers |= {"outsider": server.person(("admin", "other")), "nobody": server.person()}
        server.admin.put("/principals", id="service:ci")
        yield server, callers, {"session": done["session"], "item": waiting["pending"][0]["id"], "project": "shop"}


def fresh_names(admin, route):
    if "{secret}" in route:
        return {"secret": admin.put("/projects/shop/secrets/KEY", value="made-up")["name"]}
    if "{trigger}" in route:
        return {"trigger": "hook"}
    if "{principal}" in route:
        return {"principal": admin.put("/principals", id="person:gone")["id"]}
    if "{grant}" in route:
        return {"grant": admin.post("/grants", principal="group:gone", role="viewer", scope="shop")["id"]}
    return {"token": admin.post("/tokens", name="gone")["id"]} if "{token}" in route else {}


def test_every_route_with_every_role_and_with_none(world):
    server, callers, names = world
    paths = server.http.get(f"{server.url}/openapi.json").json()["paths"]
    served = {f"{method.upper()} {path}" for path, methods in paths.items() for method in methods}
    assert served - WITHOUT_A_TOKEN == set(ROUTES) - {"GET /metrics"}
    wrong = []
    for route in IN_TURN:
        (method, path), (allowed, status, body) = route.split(), ROUTES[route]

        def ask(client, given, method=method, path=path, body=body):
            return client.request(
                method, "/.." + path.format(**given), **{"params" if method == "GET" else "body": body}
            )

        for token in (None, "tkr_wrong"):
            if (answer := ask(Client(server, token), names | dict.fromkeys(FRESH, "x"))).status_code != 401:
                wrong.append((route, token, answer.status_code))
        for name in sorted(CALLERS, key=lambda name: name in allowed):
            given = names | fresh_names(server.admin, route)
            answer = ask(callers[name], given)
            is_about_the_server = route == "PUT /v1/projects/{project}" or "{principal}" in path
            names_the_project = ("{" in path or "shop" in str(body)) and not is_about_the_server
            is_hidden = "{token}" in path or (names_the_project and name in ("outsider", "nobody"))
            if answer.status_code != (status if name in allowed else 404 if is_hidden else 403):
                wrong.append((route, name, answer.status_code, answer.text))
            elif name not in allowed and is_hidden and "{" in path:
                missing = ask(callers[name], dict.fromkeys(given, "missing")).text
                if missing not in (answer.text.replace(f"'{value}'", "'missing'") for value in given.values()):
                    wrong.append((route, name, "it differs from what does not exist", answer.text))
            elif name in ("outsider", "nobody") and any(word in answer.text for word in ('"shop', names["session"])):
                wrong.append((route, name, "it shows another project", answer.text))
        server.admin.delete("/stop")
    assert wrong == []
