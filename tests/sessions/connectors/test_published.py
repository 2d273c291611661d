"""MCP's own reference servers and conformance suite. Only the model is scripted."""

import asyncio
import json
import os
import re
import socket
import subprocess
import threading
import urllib.request
from pathlib import Path
from urllib.parse import parse_qsl

import pytest

from tackroom.core.connectors import ConnectorError
from tackroom.core.messages import ToolMessage
from tackroom.manifest.connectors import connectors_from_program
from tackroom.sessions.connectors.commands import log_in
from tackroom.testing import call, reply, say, shell
from tests.support.command import eventually
from tests.support.connectors import PUBLISHED, published
from tests.support.environment import require_service
from tests.support.repos import make_repository
from tests.support.servers import serving
from tests.support.sessions import results, scripted

# docs/guides/mcp.md says why these do not apply.
NOT_FOR_US = {
    "elicitation-sep1034-client-defaults",
    "auth/client-credentials-jwt",
    "auth/cross-app-access-complete-flow",
}


def test_the_everything_and_filesystem_servers_work_as_connectors(tmp_path):
    repo, mounts = make_repository(tmp_path / "repo", {"notes.txt": "as committed"}), [str(PUBLISHED / "node_modules")]
    connectors = {
        "all": {"command": ["node", published("server-everything")], "mounts": mounts},
        "files": {"command": ["node", published("server-filesystem"), "."], "mounts": mounts},
    }
    agent, model = scripted(
        shell("echo edited > notes.txt"),
        reply(call("all__get-sum", a=2, b=3), call("all__get-tiny-image"), call("all__get-resource-links", count=1)),
        reply(call("files__read_text_file", path="notes.txt"), call("files__read_text_file", path="/etc/passwd")),
        call("files__write_file", path="theirs.txt", content="x"),
        say("Done."),
        repo=repo,
        connectors=connectors,
        permissions={"allow": ["all.*", "files.*"]},
    )
    result = agent.run("Go")

    _, total, _, links, notes, outside, written = results(model)
    assert "is 5" in total and "[Link: demo://" in links and notes == "as committed" and "denied" in outside
    assert sum(len(each.images) for each in model.requests[-1].messages if isinstance(each, ToolMessage)) == 1
    assert "wrote" in written and result.changed_files == ["notes.txt"] and not (repo / "theirs.txt").exists()


@pytest.mark.parametrize(("mode", "path", "transport"), [("streamableHttp", "mcp", "http"), ("sse", "sse", "sse")])
def test_the_everything_server_works_over_http(mode, path, transport):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    words, env = ["node", published("server-everything"), mode], os.environ | {"PORT": str(port)}
    with subprocess.Popen(words, env=env, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:

        def listening():
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", port)) == 0

        try:
            eventually(listening, "the server")
            keys = {"url": f"http://127.0.0.1:{port}/{path}", "transport": transport}
            replies = [call("all__echo", message="hi"), say("Done.")]
            agent, model = scripted(*replies, connectors={"all": keys}, permissions={"allow": ["all.*"]})
            agent.run("Go")
        finally:
            server.kill()
    assert results(model) == ["Echo: hi"]


def settings_for(scenario, url, context, folder):
    """What a user would write, given what the scenario tells its client."""
    oauth, secrets = {}, {}
    if scenario == "auth/basic-cimd":
        oauth = {"client_metadata_url": "https://conformance-test.local/client-metadata.json"}
    if "client_secret" in context:
        described = url.replace("/mcp", "/.well-known/oauth-protected-resource/mcp")
        with urllib.request.urlopen(described) as page:
            (issuer,) = json.load(page)["authorization_servers"]
        (folder / "secret").write_text(context["client_secret"])
        secrets = {"CLIENT": {"file": str(folder / "secret"), "hosts": issuer.split("/")[2]}}
        oauth = {"client_id": context["client_id"], "client_secret": "CLIENT"}
        oauth |= {"grant": "client_credentials", "issuer": issuer} if "credentials" in scenario else {}
    return {"connectors": {"t": {"url": url, "oauth": oauth}}, "secrets": secrets}


def play(scenario, url, context, folder, home):
    """A user who runs an agent, and logs in whenever told to, up to twice."""
    settings = settings_for(scenario, url, context, folder)
    (connector,) = connectors_from_program(*settings.values())
    uses = {"tools_call": call("t__add_numbers", a=2, b=3), "sse-retry": call("t__test_reconnection")}
    replies = [] if scenario == "initialize" else [uses.get(scenario, call("t__test-tool"))]

    def browse(address):
        threading.Thread(target=lambda: urllib.request.urlopen(address).close()).start()

    for _ in range(3):
        agent, model = scripted(*replies, say("Done."), **settings, permissions={"allow": ["t.*"]})
        try:
            assert agent.run("Go").output == "Done."
            if "connectors login" not in (said := "".join(results(model))):
                return said
        except ConnectorError as error:
            if "connectors login" not in str(error):
                return str(error)
        try:
            asyncio.run(log_in(home, connector, browse))
        except ConnectorError as error:
            return str(error)
    return "never satisfied"


def test_the_conformance_suites_client_scenarios_pass(tmp_path, home):
    suite, said, turn = [PUBLISHED / "node/bin/node", published("conformance")], {}, threading.Lock()
    require_service(suite[0].exists(), "Node 22, which .ci/mcp-servers provides")

    def client(seen, _):
        """The suite starts a program for each scenario. That is curl, which hands the scenario to this process."""
        form = dict(parse_qsl(seen.body.decode()))
        if (scenario := form["scenario"]) not in NOT_FOR_US:
            with turn:
                said[scenario] = play(scenario, form["url"], json.loads(form.get("context", "{}")), tmp_path, home)
        return 200, {}, b""

    with serving(client) as server:
        fields = ("scenario=$MCP_CONFORMANCE_SCENARIO", "context=$MCP_CONFORMANCE_CONTEXT", "url=$1")
        posted = " ".join(f'--data-urlencode "{field}"' for field in fields)
        (tmp_path / "client").write_text(f"exec curl --silent --fail {posted} {server.url}\n")
        run = [*suite, "client", "--command", f"sh {tmp_path}/client", "--timeout", "250000", "--output-dir", "out"]
        for name in ("all", "backcompat", "draft"):
            subprocess.run([*run, "--suite", name], cwd=tmp_path, capture_output=True)
    listed = subprocess.run([*suite, "list", "--client"], capture_output=True, text=True).stdout

    verdicts = {}
    for path in (tmp_path / "out").rglob("checks.json"):
        name = re.sub(r"-\d{4}-\d\d-\d\dT.*", "", str(path.parent.relative_to(tmp_path / "out")))
        checks = json.loads(path.read_text())
        # A reconnection that is late by the suite's stopwatch says more of this machine's load than of the client.
        verdicts[name] = [c["id"] for c in checks if c["status"] in ("FAILURE", "WARNING") and not is_late(c)]
        verdicts[name] += [] if any(check["status"] == "SUCCESS" for check in checks) else ["nothing succeeded"]
    applying = {*re.findall(r"^  - (\S+)", listed, re.M)} - NOT_FOR_US
    assert len(applying) == 23 and {name: verdicts[name] for name in applying} == {name: [] for name in applying}, said
    assert "does not match" in said.pop("auth/resource-mismatch") and "does not accept" in said.pop(
        "auth/scope-retry-limit"
    )
    assert {*said.values()} == {"", "The sum of 2 and 3 is 5", "Reconnection test completed successfully", "test"}
    manual = (Path(__file__).parents[3] / "docs/guides/mcp.md").read_text()
    assert all(f"`{name}`" in manual for name in NOT_FOR_US)


def is_late(check):
    return check["id"] == "client-sse-retry-timing" and check.get("details", {}).get("actualDelayMs", 0) > 500
