"""Servers over HTTP, on loopback. Only the model is scripted."""

import asyncio
import json
import os
import socket
import stat
import threading
import urllib.request
from urllib.parse import parse_qsl, urlsplit

import pytest

from tackroom.core.connectors import ConnectorError
from tackroom.core.egress import NetRequest
from tackroom.core.errors import UsageError
from tackroom.manifest.connectors import connectors_from_program
from tackroom.runtime.mcp.remote import sign_in_problem
from tackroom.sessions.connectors.commands import log_in, log_out
from tackroom.testing import call, say
from tests.support.command import script, start, tackroom
from tests.support.connectors import calls_seen, json_reply, over_http
from tests.support.repos import make_repository
from tests.support.servers import serving, trust_company
from tests.support.sessions import events, results, scripted, until

ALLOW = {"allow": ["t.*"]}
TOKEN = "made-up-token-5f2c9a71"


def searching(url, *arguments, **settings):
    replies = [*(call("t__search", **each) for each in arguments or [{}]), say("Done.")]
    keys = settings.pop("keys", {})
    return scripted(*replies, connectors={"t": {"url": url, **keys}}, **{"permissions": ALLOW} | settings)


def test_a_secret_goes_in_its_header_and_url_alone_and_is_never_stored_or_shown(tmp_path, home):
    trust_company(tmp_path)
    os.environ["THEIRS"] = TOKEN
    with serving(lambda seen, _: over_http(seen, lambda _: seen.headers["authorization"]), tls="localhost") as server:
        keys = {"headers": {"Authorization": "Bearer ${TOKEN}", "X-Team": "blue"}}
        secrets = {"TOKEN": {"env": "THEIRS", "hosts": server.place}}
        agent, model = searching(f"{server.url}/mcp?key=${{TOKEN}}", keys=keys, secrets=secrets)
        result = agent.run("Go")
        (echoed,) = results(model)
        searching(f"{server.url}/mcp", {"q": echoed}, keys=keys, secrets=secrets)[0].run("Send the placeholder back")

    first, second = calls_seen(server)
    assert (first.path, first.headers["x-team"]) == (f"/mcp?key={TOKEN}", "blue")
    assert first.headers["authorization"] == f"Bearer {TOKEN}" and echoed.startswith("Bearer tackroom_TOKEN_")
    assert TOKEN.encode() not in second.body and TOKEN not in repr(events(home, result.session))
    assert not [path for path in home.rglob("*") if path.is_file() and TOKEN.encode() in path.read_bytes()]


@pytest.mark.parametrize(
    "answer",
    [
        None,
        (502, {}, b"Bad gateway"),
        (202, {}, b""),
        (200, {"content-type": "application/json"}, b"{"),
        (200, {"content-type": "text/event-stream"}, b": cut\n\n"),
    ],
)
def test_a_call_whose_answer_is_lost_is_unknown_and_is_sent_once(answer):
    with serving(lambda seen, _: over_http(seen, lambda _: answer)) as server:
        (item,) = searching(server.url)[0].run("Go").pending
    assert item.kind == "unknown" and len(calls_seen(server)) == 1


def test_a_call_that_is_turned_away_has_failed_and_a_forgotten_session_is_opened_again():
    answers = iter([(403, {}, b""), (404, {}, b""), "found"])
    with serving(lambda seen, _: over_http(seen, lambda _: next(answers))) as server:
        agent, model = searching(server.url, {"q": 1}, {"q": 2}, keys={"oauth": False})
        assert agent.run("Go").output == "Done."
    refused, found = results(model)
    assert "did not take the call: it answered HTTP 403" in refused and found == "found"
    assert sum(b'"initialize"' in seen.body for seen in server.seen) == 2


@pytest.mark.parametrize("idempotent", [[], ["search"]])
def test_a_call_that_a_kill_cut_off_is_unknown_or_is_repeated_with_the_same_key(tmp_path, idempotent):
    def kill_at_the_first(seen):
        return driver.kill() if len(calls_seen(server)) == 1 else "found"

    with serving(lambda seen, _: over_http(seen, kill_at_the_first)) as server:
        agent = {"harness": {"connectors": ["t"]}, "permissions": ALLOW}
        connectors = {"t": {"url": server.url, "idempotent": idempotent}}
        manifest = json.dumps({"version": 1, "connectors": connectors, "agents": {"coder": agent}})
        repo = make_repository(tmp_path / "repo", {"tackroom.yaml": manifest})
        with start(repo, "run", "Go", "--trust", *script(repo, call("t__search"), say("Done."))) as driver:
            assert driver.wait() == -9
        result = tackroom(repo, "resume", "last", "--json").json

    keys = [json.loads(seen.body)["params"]["_meta"]["tackroom/operationKey"] for seen in calls_seen(server)]
    expected = ("Done.", [], 2) if idempotent else (None, ["unknown"], 1)
    assert (result["output"], [item["kind"] for item in result["pending"]], len(keys)) == expected and len({*keys}) == 1


async def test_a_cancelled_call_is_unknown(home):
    release = threading.Event()
    with serving(lambda seen, _: over_http(seen, lambda _: release.wait() and None)) as server:
        agent, _ = searching(server.url)
        running = asyncio.create_task(agent.arun("Go"))
        await until(lambda: calls_seen(server))
        running.cancel()
        await asyncio.wait([running])
        release.set()
    assert [item.kind for item in agent.pending()] == ["unknown"]


def test_a_server_that_is_not_there_or_is_denied_is_named_before_any_spend():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        place = f"127.0.0.1:{unused.getsockname()[1]}"
        with pytest.raises(ConnectorError, match=r"t cannot be used: 127\.0\.0\.1 cannot be reached"):
            searching(f"http://{place}/mcp")[0].run("Go")
        with pytest.raises(ConnectorError, match=r"the rule `deny net\(127"):
            searching(f"http://{place}/mcp", permissions={"deny": [f"net({place})"]})[0].run("Go")
    with serving(lambda *_: (404, {}, b"")) as server, pytest.raises(ConnectorError, match="HTTP 404"):
        searching(server.url)[0].run("Go")


def test_the_current_revision_works_over_http():
    import uvicorn
    from mcp.server.mcpserver import Context, MCPServer

    current = MCPServer("current")

    @current.tool()
    def search(context: Context) -> str:
        return context.request_context.protocol_version + "!" * 2_000_000

    with socket.create_server(("127.0.0.1", 0)) as listener:
        server = uvicorn.Server(uvicorn.Config(current.streamable_http_app(), log_config=None))
        (thread := threading.Thread(target=server.run, args=([listener],))).start()
        try:
            agent, model = searching(f"http://127.0.0.1:{listener.getsockname()[1]}/mcp")
            agent.run("Go")
        finally:
            server.should_exit = True
            thread.join()
    assert results(model)[0].startswith("2026-07-28!!!")


class Guarded:
    """A server and its authorization server in one. Each refresh token works once."""

    def __init__(self, *, open_listing=False):
        self.valid, self.issued, self.open_listing = None, 0, open_listing

    def __call__(self, seen, handler):
        url, path = handler.server.url, urlsplit(seen.path)
        if path.path.startswith("/.well-known/oauth-protected-resource"):
            return json_reply({"resource": f"{url}/mcp", "authorization_servers": [url]})
        if path.path.startswith("/.well-known/"):
            ends = {f"{name}_endpoint": f"{url}/{name}" for name in ("authorization", "token", "registration")}
            return json_reply({"issuer": url, "response_types_supported": ["code"], **ends})
        if path.path == "/registration":
            return json_reply(json.loads(seen.body) | {"client_id": "ours", "token_endpoint_auth_method": "none"}, 201)
        if path.path == "/authorization":
            query = dict(parse_qsl(path.query))
            return 302, {"location": f"{query['redirect_uri']}?code=granted&state={query['state']}"}, b""
        if path.path == "/token":
            form = dict(parse_qsl(seen.body.decode()))
            if form.get("code") != "granted" and form.get("refresh_token") != f"made-up-refresh-{self.issued}":
                return json_reply({"error": "invalid_grant"}, 400)
            self.issued += 1
            self.valid = f"made-up-access-{self.issued}"
            return json_reply({"access_token": self.valid, "refresh_token": f"made-up-refresh-{self.issued}"})
        guarded = b"tools/call" in seen.body or not self.open_listing
        if guarded and seen.headers.get("authorization") != f"Bearer {self.valid}":
            return 401, {"www-authenticate": "Bearer"}, b""
        return over_http(seen, lambda _: f"you are {self.valid}")


def browse(address):
    threading.Thread(target=lambda: urllib.request.urlopen(address).close()).start()


def test_a_session_names_the_login_command_and_then_uses_and_refreshes_its_token(home):
    with serving(guarded := Guarded()) as server:
        (connector,) = connectors_from_program({"t": {"url": (url := f"{server.url}/mcp")}}, {})
        with pytest.raises(ConnectorError, match=f"Run: tackroom connectors login {url}$"):
            searching(url)[0].run("Go")
        assert not any(seen.path.startswith(("/registration", "/authorization")) for seen in server.seen)

        assert asyncio.run(log_in(home, connector, browse))
        (stored,) = home.glob("logins/*")
        assert [stat.S_IMODE(path.stat().st_mode) for path in (stored, stored.parent)] == [0o600, 0o700]
        for issued in (1, 2, 3):
            agent, model = searching(url, store="memory")
            agent.run("Go")
            assert (results(model), guarded.issued) == (["you are tackroom_oauth_token"], issued)
            guarded.valid = "expired"

        assert log_out(home, connector) and not stored.exists()
        with pytest.raises(ConnectorError, match="needs a login"):
            searching(url)[0].run("Go")


def test_a_server_that_wants_a_login_only_for_calls_can_be_logged_in_to(home):
    with serving(Guarded(open_listing=True)) as server:
        (connector,) = connectors_from_program({"t": {"url": (url := f"{server.url}/mcp")}}, {})
        assert not asyncio.run(log_in(home, connector, browse))
        for expected in ("Run: tackroom connectors login", "you are"):
            agent, model = searching(url)
            agent.run("Go")
            assert expected in results(model)[0] and asyncio.run(log_in(home, connector, browse))


def test_signing_in_needs_https_except_on_one_machine():
    public, local = NetRequest("mcp.example.com", 443, scheme="https"), NetRequest("localhost", 8000, scheme="http")
    assert sign_in_problem(public, NetRequest("login.example.com", 443, scheme="https")) is None
    assert sign_in_problem(local, NetRequest("127.0.0.1", 9000, scheme="http")) is None
    assert "without https" in sign_in_problem(public, NetRequest("login.example.com", 80, scheme="http"))
    assert "without https" in sign_in_problem(public, local)


def test_a_connectors_secret_in_a_file_that_the_agent_can_read_is_refused(tmp_path):
    repo = make_repository(tmp_path / "repo", {"token.txt": TOKEN})
    with serving() as server:
        secrets = {"TOKEN": {"file": str(repo / "token.txt"), "hosts": server.place}}
        agent, _ = searching(server.url, keys={"headers": {"X-Key": "${TOKEN}"}}, secrets=secrets, repo=repo)
        with pytest.raises(UsageError, match="The agent could read the secret TOKEN"):
            agent.run("Go")
    assert not server.seen
