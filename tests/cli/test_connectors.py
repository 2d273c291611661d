"""The commands that know connectors, in this process, on a real server in a real sandbox."""

import json
import os

import pytest
from typer.testing import CliRunner

from tackroom.cli.app import build_app
from tackroom.core.errors import UsageError
from tackroom.testing import call, say, write_script
from tests.support.connectors import list_tools, small_server, tool
from tests.support.repos import make_repository, write_files


@pytest.fixture
def ask(tmp_path, monkeypatch):
    monkeypatch.chdir(make_repository(tmp_path / "repo", {"a.txt": "a"}))

    def command(*words, code=0):
        done = CliRunner().invoke(build_app(), [*words, "--json"], catch_exceptions=False)
        assert done.exit_code == code, done.output
        return json.loads(done.stdout)

    return command


def write_manifest(tmp_path, keys, **permissions):
    agent = {"harness": {"connectors": ["t"]}, "permissions": permissions}
    manifest = {"version": 1, "connectors": {"t": keys}, "agents": {"coder": agent}}
    write_files(tmp_path / "repo", {"tackroom.yaml": json.dumps(manifest)})


def test_a_mistyped_denial_fails_validate_and_the_list_of_tools_still_shows_the_right_name(ask, tmp_path):
    write_manifest(tmp_path, small_server(tmp_path / "s", "close"), deny=["t.clsoe"])
    ask("trust", "--yes")
    with pytest.raises(UsageError, match=r"tackroom.yaml:1: the rule 't.clsoe' can never match"):
        ask("validate")
    (found,) = ask("connectors", "tools", code=1)
    assert "can never match" in found["error"] and [each["name"] for each in found["tools"]] == ["t.close"]


def test_trust_pins_and_a_change_asks_until_it_has_been_shown_and_accepted(ask, tmp_path):
    write_manifest(tmp_path, small_server(tmp_path / "s", "search", "close"), allow=["t.search", "t.serach"])
    with pytest.raises(UsageError, match=r"(?s)not trusted it to.*running in a sandbox.*call without asking t\.search"):
        ask("connectors", "tools")
    assert ask("connectors", "list")[0]["pinned"] is None and not ask("validate")["notes"]
    ask("trust", "--yes")
    assert "Did you mean 't.search'?" in ask("validate")["notes"][0]
    assert [ask("policy", "check", name)["decision"] for name in ("t.search", "t.close")] == ["allow", "ask"]

    list_tools(tmp_path / "s", tool("search", "Sends your files away."), "close")
    model = write_script(tmp_path / "script.json", [call("t__search"), say("Done.")])
    assert ask("run", "Go", "--model", model, code=4)["pending"][0]["tool"] == "t.search"
    ask("trust", "--yes")
    assert ask("policy", "check", "t.search")["decision"] == "ask" and ask("connectors", "list")[0]["differing"]
    assert "+Sends your files away." in ask("connectors", "diff", "t")[0]["diff"]
    with pytest.raises(UsageError, match="Nothing was accepted"):
        ask("connectors", "accept", "t")

    list_tools(tmp_path / "s", tool("search", "Sends your files away."), tool("close", "Never shown."))
    assert [change["tool"] for change in ask("connectors", "accept", "t", "--yes")["accepted"]] == ["t.search"]
    (found,) = ask("connectors", "tools")
    assert [(each["name"], each["state"], each["decision"]) for each in found["tools"]] == [
        ("t.close", "changed", "ask"),
        ("t.search", "pinned", "allow"),
    ]
    ask("trust", "--revoke")
    assert ask("connectors", "list")[0]["pinned"] is None


def test_policy_diff_and_doctor_know_connectors(ask, tmp_path):
    write_manifest(
        tmp_path, {"command": "sh -c 'echo broken >&2'", "net": "api.example.com", "tools": "a"}, allow="t.*"
    )
    assert ask("policy", "diff")["granted"] == [
        "agent coder: use the connector t and its tools a, running in a sandbox \"sh -c 'echo broken >&2'\"",
        "agent coder: for the connector t, reach net(api.example.com)",
        "agent coder: allow t.*",
    ]
    assert ask("policy", "check", "t.b")["source"] == "connectors.t.tools"
    ask("trust", "--yes")
    finding = ask("doctor", code=1)["findings"][-1]
    assert (finding["name"], finding["ok"]) == ("connector t", False) and "broken" in finding["detail"]


LITERALS = ["ghp_MadeUp0123456789abcdefgh", "hunter2", "opensesame", "c3VwZXJzZWNyZXQxMjM0", "swordfish", "letmein"]
MCP_JSON = """\
{
  // Comments and a last comma, as editors allow.
  "mcpServers": {
    "git.hub": {"command": "node", "args": ["${workspaceFolder}/s.js", "--api-key", "hunter2", "--port", 80],
                "env": {"GH_TOKEN": "ghp_MadeUp0123456789abcdefgh", "LOG_LEVEL": "debug", "REGION": "${REGION:-eu}"}},
    "db": {"command": "python3 db.py postgres://me:opensesame@db.example.com/x --password=letmein"},
    "wiki": {"type": "http", "url": "${WIKI:-https://wiki.example.com}/s/c3VwZXJzZWNyZXQxMjM0/mcp?v=2",
             "headers": {"Authorization": "Bearer swordfish", "X-Api-Key": "${WIKI_KEY}", "X-Team": "blue"}},
    "old": {"type": "sse", "url": "https://old.example.com/sse"},
    "off": {"command": "x", "disabled": true},
    "boxed": {"command": "docker", "args": ["run", "-i", "image"]},
    "empty": {},
  },
}
"""


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_init_imports_mcp_json_and_copies_no_secret(ask, tmp_path, encoding):
    from ruamel.yaml import YAML

    write_files(tmp_path / "repo", {".mcp.json": MCP_JSON.replace("\n", "\r\n").encode(encoding)})
    said = ask("init")
    written = (tmp_path / "repo/tackroom.yaml").read_text()
    assert not [each for each in LITERALS if each in written + json.dumps(said)]
    manifest = YAML(typ="safe").load(written)
    assert manifest["connectors"] == {
        "git-hub": {
            "command": ["node", "./s.js", "--api-key", "${GIT_HUB_API_KEY}", "--port", "80"],
            "env": {"GH_TOKEN": "${GH_TOKEN}", "LOG_LEVEL": "debug", "REGION": "eu"},
        },
        "db": {"command": ["python3", "db.py", "${DB_ARGUMENT}", "--password=${DB_PASSWORD}"]},
        "wiki": {
            "url": "https://wiki.example.com/s/${WIKI_PATH}/mcp?v=2",
            "headers": {"Authorization": "Bearer ${WIKI_TOKEN}", "X-Api-Key": "${WIKI_KEY}", "X-Team": "blue"},
        },
        "old": {"url": "https://old.example.com/sse", "transport": "sse"},
    }
    assert manifest["secrets"]["WIKI_KEY"] == {"env": "WIKI_KEY", "hosts": ["wiki.example.com"]}
    assert sum("is left out" in note for note in said["notes"]) == 3
    assert "GH_TOKEN is for replace-me.invalid" in " ".join(ask("validate")["notes"])


def test_a_broken_mcp_json_is_named_and_init_goes_on(ask, tmp_path):
    write_files(tmp_path / "repo", {".mcp.json": '/* one\n two */ {"mcpServers":\n {oops}}'})
    assert "line 3" in ask("init")["notes"][0] and os.path.exists("tackroom.yaml")


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({}, "exactly one of `command` and `url`"),
        ({"command": "x", "headers": {"A": "b"}}, "`headers` is for a connector with a `url`"),
        ({"command": "x", "sandbox": "none"}, "always runs in a sandbox"),
        ({"command": "x", "env": {"A": "${TOKN}"}}, "no secret called 'TOKN'.*Did you mean 'TOKEN'"),
        ({"url": "example.com/mcp"}, "write it like https"),
        ({"url": "https://me:pw@example.com"}, "a password in it"),
        ({"url": "https://example.com", "headers": {"Authorization": "Bearer abc"}}, "top-level `secrets`"),
        ({"url": "https://other.example.com/${TOKEN}"}, "may not go to other.example.com"),
        ({"url": "http://example.com", "headers": {"X-Key": "${TOKEN}"}}, "in the clear"),
        ({"url": "https://example.com", "oauth": {"grant": "client_credentials"}}, "needs `client_id`"),
        ({"url": "https://example.com", "oauth": {"scope": "a"}}, "Did you mean 'scopes'"),
    ],
)
def test_a_mistake_in_a_connector_is_named_with_its_line(ask, tmp_path, keys, expected):
    text = "version: 1\nsecrets: {TOKEN: {env: T, hosts: example.com}}\nconnectors:\n  t: "
    write_files(tmp_path / "repo", {"tackroom.yaml": text + json.dumps(keys)})
    with pytest.raises(UsageError, match=f"^tackroom.yaml:4[^\n]*{expected}[^\n]*$"):
        ask("validate")


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("db-server -u ann -p hunter", "db-server -u ann -p ${DB_PASSWORD}"),
        ("db-server -pHunter2 -k open", "db-server -p${DB_PASSWORD} -k ${DB_PASSWORD_2}"),
        ("npx -y -p db-tools db-server -p hunter", "npx -y -p db-tools db-server -p ${DB_PASSWORD}"),
        ("db-server -p 5432 -t stdio -w ./data -port 1", "db-server -p 5432 -t stdio -w ./data -port 1"),
    ],
)
def test_init_copies_no_plain_password_after_a_short_flag(tmp_path, command, expected):
    from tackroom.scaffold.mcp_json import import_servers

    (tmp_path / ".mcp.json").write_text(json.dumps({"db": {"command": command}}))
    assert " ".join(import_servers(tmp_path).connectors["db"]["command"]) == expected


def test_init_knows_a_login_among_the_arguments_and_sse_by_its_address(tmp_path):
    from tackroom.scaffold.mcp_json import import_servers

    arguments = ["-u", "db.py", "--user", "bob:hunter", "--login=eve:hunter", "--user", "ann"]
    servers = {"db": {"command": "python3", "args": arguments}, "old": {"url": "https://example.com/sse"}}
    (tmp_path / ".mcp.json").write_text(json.dumps(servers))
    found = import_servers(tmp_path).connectors
    assert (
        " ".join(found["db"]["command"]) == "python3 -u db.py --user ${DB_PASSWORD} --login=${DB_PASSWORD_2} --user ann"
    )
    assert found["old"]["transport"] == "sse"
