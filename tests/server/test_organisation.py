import json
import signal

import pytest

from tackroom.control.policy.organisation import read_organisation
from tackroom.core.errors import UsageError
from tackroom.core.model import Price, Usage
from tackroom.testing import reply, say, shell
from tests.server.console.visitors import Visitor, alert_in
from tests.support.command import eventually
from tests.support.servers import serving
from tests.support.serving import running_server


@pytest.fixture(scope="module")
def governed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("governed")
    (folder / "policy.yaml").write_text("version: 1\n")
    with running_server(folder, "--policy", folder / "policy.yaml", "--drain", "1s") as server:
        yield server


def rule(server, **policy):
    before = len(server.admin.audit(action="policy"))
    (server.folder / "policy.yaml").write_text(json.dumps({"version": 1} | policy, indent=1))
    eventually(lambda: len(server.admin.audit(action="policy")) > before, "the policy in force")


def once_it_runs_a_command(client, session):
    next(data for _, _, data in client.events(session) if data.get("kind") == "call_started")


def test_a_manifest_can_only_narrow_the_policy(governed):
    with serving() as listed, serving() as unlisted:
        allowed = [f"net({listed.place})", f"net({unlisted.place})"]
        rules = {
            "network": "deny",
            "allow": allowed[:1],
            "deny": ["shell(rm *)"],
            "ask": [{"rule": "shell(echo *)", "by": ["group:release"]}],
        }
        rule(governed, permissions=rules, models=["scripted:*"])
        script = shell("rm README.md"), shell(f"curl -s {listed.url} {unlisted.url}"), shell("echo 1")
        agent = {
            "permissions": {"allow": ["shell", *allowed]},
            "runtime": {"setup": [{"run": f"curl -s {unlisted.url}; true", "net": [unlisted.place]}]},
        }
        project, admin = governed.project(*script, agent=agent), governed.admin
        waiting = admin.run(project)
    assert (len(listed.seen), len(unlisted.seen)) == (1, 0)
    assert [(each["rule"], each["source"].split(":")[0]) for each in waiting["denied"]] == [
        ("shell(rm *)", "policy.yaml"),
        ("network: deny", "policy.yaml"),
    ]
    assert "group:release" in admin.approve(waiting, 403)
    assert [entry["action"] for entry in admin.audit(session=waiting["session"], action="refused")] == [
        "refused.call",
        "refused.net",
        "refused.request",
    ]
    start = {"project": project.name, "task": "Go"}
    assert "local:tiny is not allowed by policy.yaml" in admin.post("/sessions", 409, model="local:tiny", **start)
    noisy = governed.project(agent={"harness": {"notify": "https://hooks.example.com/x"}})
    assert "hooks.example.com/x is not allowed" in admin.post("/sessions", 409, project=noisy.name, task="Go")
    rule(governed, sandboxes=["docker"])
    assert "The sandbox bwrap is not allowed" in admin.post("/sessions", 409, **start)


def test_a_new_rule_reaches_a_running_session_and_a_broken_file_changes_nothing(governed):
    rule(governed, models=["scripted:*", "first:*"])
    project, admin = governed.project(shell("sleep 100"), shell("touch late"), say("Done.")), governed.admin
    once_it_runs_a_command(admin, session := admin.start(project))
    rule(governed, permissions={"deny": ["shell(touch *)"]})
    done = admin.at_rest(session)
    assert (done["status"], done["changed_files"], len(done["denied"])) == ("finished", [], 1)

    (governed.folder / "policy.yaml").write_text("version: 1\npermisions: {}\n")
    status = eventually(lambda: (found := admin.get("/status"))["policy_problem"] and found, "the problem")
    assert "policy.yaml:2: unknown key 'permisions'. Did you mean 'permissions'?" in status["policy_problem"]
    assert status["policy"]["permissions"]["deny"] == ["shell(touch *)"]


def test_budgets_hold_across_sessions_and_a_lower_one_stops_a_running_session(governed):
    dollar = Usage(input_tokens=1, output_tokens=1000)
    script = reply(shell("test -e fast || sleep 100"), usage=dollar), reply(say("Done."), usage=dollar)
    slow, fast = (governed.project(*script, price=Price(0, 1000), files=files) for files in ({}, {"fast": ""}))
    ada, admin = governed.person(("operator", "*"), name="payer"), governed.admin
    rule(governed, budgets={"people": {"*": {"day": 100}, "Payer": {"month": "$2.10"}}})
    assert ada.run(fast)["status"] == "finished"
    second = ada.run(fast)
    assert (second["status"], second["reason"], second["steps"]) == ("paused", "budget", 0)
    budgets = [
        (each["renews"], each["budget_usd"], each["spent_usd"])
        for each in ada.get("/budgets")["items"]
        if each["payer"] == ada.principal
    ]
    assert budgets == [("day", 100, 2), ("month", 2.1, 2)]

    once_it_runs_a_command(admin, session := admin.start(slow))
    rule(governed, budgets={"projects": {slow.name: {"day": 0.5}}})
    stopped = admin.at_rest(session)
    assert (stopped["status"], stopped["reason"]) == ("paused", "budget")
    ada.post(f"/sessions/{second['session']}/resume")
    assert ada.at_rest(second["session"])["status"] == "finished"


@pytest.mark.parametrize("attempts", [1, 2])
def test_a_session_that_paused_at_the_organisations_budget_resumes_with_its_own_once_that_is_raised(governed, attempts):
    project = governed.project(say("Done."), price=Price(1, 1))
    ada = governed.person(("operator", project.name))
    rule(governed, budgets={"projects": {project.name: {"day": 0}}})
    session = ada.run(project, budget=5, attempts=attempts)["session"]
    visitor = Visitor(governed, ada.principal)
    assert "is used up" in alert_in(visitor.submit("/", f"resume-{session}"))

    rule(governed, budgets={"projects": {project.name: {"day": 100}}})
    ada.run(project)
    assert "Paused at a shared budget" in visitor.get("/").text
    assert visitor.submit("/", f"resume-{session}").status_code == 303
    done = ada.at_rest(session)
    assert (done["status"], done["limits"]["budget"]) == ("finished", 5)
    visitor.http.close()


def test_an_update_that_no_budget_is_left_for_is_refused_and_the_change_can_still_be_merged(governed):
    script = shell("echo a > a.txt"), reply(say("Done."), usage=Usage(input_tokens=1, output_tokens=1000))
    project = governed.project(*script, price=Price(0, 1000))
    ada = governed.person(("operator", project.name), name="spender")
    rule(governed, budgets={"people": {"spender": {"day": 100}}})
    session = ada.run(project)["session"]
    rule(governed, budgets={"people": {"spender": {"day": 0.5}}})
    project.push({"b.txt": "b\n"})
    for client in (ada, governed.admin):
        assert "budget of person:spender" in client.post(f"/changes/{session}/update", 409)
    governed.admin.merge(session)


def test_stopping_everything_outlasts_a_kill_and_lifting_it_lets_sessions_go_on(governed):
    rule(governed, models=["scripted:*", "second:*"])
    project, admin = governed.project(shell("sleep 100"), say("Done.")), governed.admin
    once_it_runs_a_command(admin, session := admin.start(project))
    admin.put("/stop", reason="An incident.")
    assert admin.get(f"/sessions/{session}")["status"] != "running"
    governed.stop(signal.SIGKILL)
    governed.start()
    assert admin.at_rest(session)["error"] == "person:admin has stopped all sessions. An incident."
    assert "An incident." in admin.post("/sessions", 409, project=project.name, task="Go")
    admin.delete("/stop")
    assert admin.at_rest(session)["answer"] == "Done."


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("", "`version: 1` is missing"),
        ("version: 1\npermissions:\n  network:\n", ":3: network is empty"),
        ("version: 1\nsandboxes: [bubblewrap]", "no sandbox called 'bubblewrap'"),
        ("version: 1\nmodels: [claude-*]", "names no provider"),
        ("version: 1\nbudgets: {people: {ada: {day: 1,000}}}", "with no commas"),
        ("version: 1\nsandboxes: none", ":2: sandboxes: a server runs no agent without a sandbox"),
        ("version: 1\npermissions:\n  deny: [shel]", ":3: the rule 'shel' can never match"),
        (
            "version: 1\npermissions:\n  ask:\n    - {rule: shell, by: release}",
            ":4: permissions.ask.by: 'release' must be",
        ),
        ("version: 1\nbudgets:\n  people:\n    ada: {week: 5}", ":4: unknown key 'week'"),
        ("version: 1\nbudgets:\n  people:\n    group:a: {day: 5}", "a budget is for a project, a person"),
        ("version: 1\nbudgets:\n  projects:\n    shop: {day: '1,5'}", "with a point for decimals"),
    ],
)
def test_a_wrong_policy_names_its_line(tmp_path, text, said):
    (tmp_path / "policy.yaml").write_text(text)
    with pytest.raises(UsageError) as raised:
        read_organisation(tmp_path / "policy.yaml")
    assert said in str(raised.value)


def test_headers_and_extra_body_need_trust_their_secrets_and_allowed_models(governed):
    rule(governed, models=["lab:small"])

    def refusal(extra_body, trusted=True):
        lab = {"base_url": provider.url, "headers": {"Helicone-Auth": {"env": "HELICONE_KEY"}}}
        agent = {"model": "lab:small", "settings": {"extra_body": extra_body}}
        project = governed.project(agent=agent, top={"providers": {"lab": lab}}, trusted=trusted)
        return str(governed.admin.post("/sessions", 409, project=project.name, task="Go"))

    with serving() as provider:
        untrusted = refusal({"store": True}, trusted=False)
        assert "$HELICONE_KEY in the header" in untrusted and "to lab the field" in untrusted
        assert "lab:large is not allowed" in refusal({"models": ["small", "large"]})
        assert "lab:large is not allowed" in refusal({"fallbacks": [{"model": "large"}]})
        assert "has no secret HELICONE_KEY" in refusal({"models": ["small"]})
        rule(governed, models=["lab:small"], permissions={"network": "deny", "allow": [f"net({provider.place})"]})
        assert "With `mcp_servers`" in refusal({"mcp_servers": [{"url": "https://example.com/mcp"}]})
    assert provider.seen == []
