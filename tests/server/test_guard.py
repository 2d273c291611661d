import csv
import hashlib
import io
import json
import socket
import sqlite3
import subprocess
import sys
from contextlib import ExitStack, closing
from pathlib import Path

import pytest

from tackroom.testing import call, reply, say
from tests.server.console.visitors import Visitor, alert_in
from tests.support.command import eventually
from tests.support.serving import Client, running_server


@pytest.fixture(scope="module")
def strict(tmp_path_factory):
    flags = ("--rate", "10", "--streams", "2", "--allow-host", "Agents.example.com")
    with running_server(tmp_path_factory.mktemp("strict"), *flags) as server:
        yield server


@pytest.mark.parametrize(
    ("headers", "content", "status", "said"),
    [
        ({"Host": "other.example.com"}, b"{}", 400, "--allow-host"),
        ({"Host": "other.example.com@localhost"}, b"{}", 400, "--allow-host"),
        ({"Origin": "https://other.example.com"}, b"{}", 403, "another site"),
        ({"Origin": "null"}, b"{}", 403, "another site"),
        ({"Content-Type": "text/plain"}, b"{}", 400, "Content-Type: application/json"),
        ({}, b'{"name": "\\ud800"}', 400, "not JSON"),
        ({}, b'{"name": "a", "lasts": NaN}', 400, "not JSON"),
        ({}, b"[" * 100_000, 400, "recursion limit"),
        ({}, '{"name": "a"}'.encode("utf-16"), 400, "UTF-8"),
        ({}, b'{"nmae": "a"}', 400, "body.nmae"),
        ({}, b'\xef\xbb\xbf{"name": "a"}\r\n', 201, "tkr_"),
    ],
    ids=range(11),
)
def test_a_bad_request_gets_the_one_shape_of_error(server, headers, content, status, said):
    answer = server.admin.request(
        "POST", "/tokens", None, {"Content-Type": "application/json"} | headers, content=content
    )
    assert (answer.status_code, said in answer.text) == (status, True), answer.text
    assert answer.is_success or set(answer.json()["error"]) == {"code", "message"}
    assert "default-src 'none'" in answer.headers["content-security-policy"]


def test_only_health_and_the_schema_answer_a_stranger(strict):
    def status(path, **headers):
        return strict.http.get(strict.url + path, headers=headers).status_code

    assert [status(path) for path in ("/healthz", "/readyz", "/openapi.json", "/v1/nothing", "/metrics")] == [
        200
    ] * 3 + [401] * 2
    assert [status("/healthz", Host="10.0.0.7"), status("/openapi.json", Host="agents.example.com:443")] == [200, 200]
    assert status("/v1/me", Cookie=f"tackroom={strict.admin.token}") == 401
    assert (
        strict.admin.get("/nothing", 404)
        and strict.admin.request("PATCH", "/me").json()["error"]["code"] == "wrong_method"
    )
    lines = [json.loads(line) for line in strict.log.read_text().splitlines()]
    assert {"caller": "person:admin", "path": "/v1/nothing", "status": 404}.items() <= lines[-2].items()


def test_a_body_over_the_limit_is_refused_before_it_is_read(strict):
    head = f"POST /v1/sessions HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {strict.admin.token}\r\n"
    chunk = b"100000\r\n" + b" " * 2**20 + b"\r\n"
    for rest in (b"Content-Length: 9000000\r\n\r\n", b"Transfer-Encoding: chunked\r\n\r\n" + chunk * 8 + b"1\r\n \r\n"):
        with socket.create_connection(("127.0.0.1", strict.port)) as connection:
            connection.sendall(head.encode() + rest)
            assert connection.recv(4096).startswith(b"HTTP/1.1 413")


def test_a_caller_over_the_rate_is_refused_and_others_are_not(strict):
    ada = strict.person()
    answers = (ada.request("GET", "/me") for _ in range(100_000))
    served, refusal = next((count, answer) for count, answer in enumerate(answers) if answer.status_code == 429)
    assert (served >= 100, refusal.headers["retry-after"]) == (True, "1")
    strict.admin.get("/me")


def test_a_browser_that_is_turned_away_gets_a_page_and_the_api_still_gets_json(strict):
    ada, browser = Visitor(strict, strict.person().principal).http, {"Accept": "text/html,*/*;q=0.8"}
    elsewhere = browser | {"Host": "other.example.com"}
    refused = {
        (400, "--allow-host"): ada.get("/", headers=elsewhere),
        (413, "8 MiB"): ada.post("/start", headers=browser, content=b" " * (8 * 2**20 + 1)),
    }
    answers = (ada.get("/static/old/icon.svg", headers=browser) for _ in range(100_000))
    refused[429, "10 requests a second"] = last = next(answer for answer in answers if answer.status_code != 200)
    for (status, said), answer in refused.items():
        assert (answer.status_code, said in alert_in(answer), "csrf" in answer.text) == (status, True, False)
        assert "frame-ancestors 'none'" in answer.headers["content-security-policy"]
    assert last.headers["retry-after"] == "1"
    assert ada.get("/v1/me", headers=elsewhere).json()["error"]["code"] == "invalid"


def test_readers_who_read_nothing_stall_nobody_and_count_against_their_own_limit(strict):
    project = strict.project(
        *(reply(call("search", pattern=f"p{n}"), text=f"{n:02}" * 400_000) for n in range(16)), say("Done.")
    )
    ada, session = strict.person(("viewer", "*")), strict.admin.start(project)
    request = f"GET /v1/sessions/{session}/events?stay=true HTTP/1.1\r\n"
    request += f"Host: localhost\r\nAuthorization: Bearer {ada.token}\r\n\r\n"
    with ExitStack() as stack:
        for _ in range(2):
            connection = stack.enter_context(socket.socket())
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1024)
            connection.connect(("127.0.0.1", strict.port))
            connection.sendall(request.encode())
            assert connection.recv(12) == b"HTTP/1.1 200"
        assert "Too many streams" in ada.get(f"/sessions/{session}/events", 429)
        assert [data["answer"] for kind, _, data in strict.admin.events(session) if kind == "rest"] == ["Done."]
    eventually(lambda: ada.request("GET", "/audit/export").status_code == 200, "the streams being let go")


def test_the_audit_is_searched_exported_and_shows_any_change(strict):
    admin = strict.admin
    admin.put("/stop", reason='=SUM(1), "Grüße"')
    admin.delete("/stop")
    Client(strict, "tkr_wrong").get("/me", 401)
    assert [entry["action"] for entry in admin.audit(action="server", text='sum(1), "grüße"')] == ["server.stopped"]
    assert [entry["actor"] for entry in admin.audit(action="refused.sign_in")][-1] == "address:127.0.0.1"
    assert admin.audit(until="2020-01-01") == admin.audit(actor="nobody") == []
    page = admin.get("/audit", limit=2)
    assert [entry["seq"] for entry in admin.get("/audit", limit=1, before=page["next"])["items"]] == [
        page["items"][1]["seq"] - 1
    ]

    head = ""
    for line in admin.request("GET", "/audit/export").text.split("\n")[:-1]:
        head = hashlib.sha256(
            f"{head}\n{line.partition(chr(34) + 'entry' + chr(34) + ':')[2][:-1]}".encode()
        ).hexdigest()
        assert json.loads(line)["hash"] == head
    assert admin.get("/audit/chain") == {
        "intact": True,
        "entries": page["items"][0]["seq"],
        "head": head,
        "first_bad": None,
    }
    rows = list(csv.DictReader(io.StringIO(admin.request("GET", "/audit/export?format=csv&action=server").text)))
    assert [json.loads(row["detail"]) for row in rows] == [{"reason": '=SUM(1), "Grüße"'}, {}]

    with closing(sqlite3.connect(strict.home / "journal/journal.sqlite", timeout=60)) as database, database:
        change = "UPDATE audit SET body = replace(body, 'admin', 'other') WHERE seq = 3"
        for sql in (change, "DELETE FROM audit"):
            with pytest.raises(sqlite3.IntegrityError, match="append-only"):
                database.execute(sql)
        database.execute("DROP TRIGGER audit_is_never_changed")
        database.execute(change)
    assert admin.get("/audit/chain")["first_bad"] == 3


def test_schemathesis_finds_no_server_error(tmp_path):
    """With real ids, so that it gets past the lookups. Whatever it does, the server can reach no git host or model."""
    (tmp_path / "policy.yaml").write_text("version: 1\nmodels: ['scripted:*']\n")
    with running_server(
        tmp_path, "--policy", "policy.yaml", "--drain", "1s", env={"GIT_ALLOW_PROTOCOL": "file"}
    ) as server:
        project = server.project(call("write", path="a", content="1"), say("Done."), name="shop")
        done, waiting = server.admin.run(project), server.admin.run(project, ask=["write"])
        real = {"session": done["session"], "item": waiting["pending"][0]["id"], "project": "shop"}
        parameters = "\n".join(f'"path.{name}" = "{value}"' for name, value in real.items())
        (tmp_path / "schemathesis.toml").write_text(f'[parameters]\n{parameters}\n"body.project" = "shop"\n')
        command = [Path(sys.executable).with_name("schemathesis"), "run", f"{server.url}/openapi.json", "--seed", "1"]
        command += ["--checks", "not_a_server_error,response_schema_conformance", "--max-examples", "10"]
        command += ["--phases", "fuzzing", "--header", f"Authorization: Bearer {server.admin.token}"]
        # These two would leave nothing for the routes after them to do.
        command += ["--exclude-name", "DELETE /v1/projects/{project}", "--exclude-name", "PUT /v1/stop"]
        ran = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert ran.returncode == 0, ran.stdout + ran.stderr
        statuses = [json.loads(line).get("status") for line in server.log.read_text().splitlines()]
        assert statuses.count(200) > 100 and statuses.count(201) > 3
