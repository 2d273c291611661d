"""Command guests, and guests as the command and the manifest have them."""

import json
import os

import pytest

from tackroom import Agent, UsageError
from tackroom.core.config.guest import GuestConfig, Login
from tackroom.journal import events as e
from tackroom.manifest import guests
from tests.support.command import eventually, start, tackroom, workspace_has
from tests.support.guests import CHECK, FIX, hosting, planned, project
from tests.support.repos import commit
from tests.support.servers import serving
from tests.support.sessions import events


def with_manifest(folder, server, agent, **top):
    os.environ.update(server.environ("chat"))
    commit(project(folder), {"tackroom.yaml": json.dumps({"version": 1, "agents": {"coder": agent}, **top}, indent=1)})
    return project(folder)


def test_a_command_gets_the_task_as_text_and_runs_again_with_what_failed(tmp_path, server):
    task = 'Fix {model} $(touch hacked) "add"'
    script = f'[ "$0" = "$TACKROOM_TASK" ] && printf %s "$0" && case "$0" in *"not accepted"*) {FIX}; esac'
    guest = {"command": ["sh", "-c", script, "{task}"]}
    assert hosting(tmp_path, server, guest).run(task).answer == task

    result = hosting(tmp_path, server, guest, checks=[CHECK]).run(task)
    assert (result.verdict, result.changed_files) == ("accepted", ["calc.py"]) and task in result.answer


def test_an_answer_that_is_too_long_says_that_its_start_is_left_out(tmp_path, server):
    answer = hosting(tmp_path, server, {"command": ["seq", "200000"]}).run("Go").answer
    assert answer.startswith("[The first 240319 bytes are left out.]\n") and answer.endswith("\n200000")


def test_a_command_that_fails_ends_the_session_with_its_words_and_keeps_its_changes(tmp_path, server):
    result = hosting(tmp_path, server, {"command": ["sh", "-c", f"{FIX}; echo out; echo err >&2; exit 3"]}).run("Go")
    assert (result.status, result.changed_files) == ("failed", ["calc.py"])
    assert result.error == "The guest sh failed. Its exit code was 3.\nIt printed:\nerr\n\nout"


def test_a_guest_goes_on_from_its_last_call_after_tackroom_is_killed(tmp_path, server, home):
    first, slow = ["run", "echo once >> log"], ["run", "touch begun; test -e /mnt/gate/open || sleep 600"]
    plan, gate = planned(first, ["model"], slow, ["run", FIX], ["say", "{told}"]), tmp_path / "gate"
    gate.mkdir()
    agent = {"harness": {"guest": plan}, "runtime": {"mounts": [f"{gate}:/mnt/gate"]}, "contract": {"checks": [CHECK]}}
    repo = with_manifest(tmp_path, server, agent)
    process = start(repo, "run", "Fix add", "--trust")
    workspace_has(home, "begun")
    session = next(home.glob("work/sessions/*")).name
    eventually(lambda: len(events(home, session, e.CallMade)) == 2, "the second call")
    process.kill()
    process.communicate()
    (gate / "open").touch()

    result = tackroom(repo, "resume", session, "--json", code=0).json
    assert (result["verdict"], result["guest"]) == ("accepted", "python3")
    assert "cancelled. This was interrupted." in result["answer"]
    assert "+once\n" in (diff := tackroom(repo, "changes", "show", session, code=0).out) and "+once\n+once" not in diff


def test_a_command_that_was_killed_after_it_reached_outside_is_not_run_again_unasked(tmp_path, server, home):
    with serving() as api:
        guest = {"command": f"sh -c 'curl -s -d pay {api.url}; touch paid; sleep 600'"}
        repo = with_manifest(tmp_path, server, {"harness": {"guest": guest}})
        process = start(repo, "run", "Pay", "--allow", f"net({api.place})")
        workspace_has(home, "paid")
        process.kill()
        process.communicate()
        result = tackroom(repo, "resume", "last", "--json", code=4).json
    assert (result["reason"], result["pending"][0]["tool"], len(api.seen)) == ("unknown", "guest", 1)


@pytest.mark.parametrize(
    ("agent", "said"),
    [
        ({"harness": {"guest": "codx"}}, "Did you mean 'codex'?"),
        ({"model": "lab:m", "harness": {"guest": "claude"}}, "claude speaks anthropic, and lab:m speaks chat"),
        ({"model": "local", "harness": {"guest": "qwen"}}, "has no server that a guest could reach"),
        ({"model": "google:m"}, "only a guest speaks `api: gemini`"),
        ({"harness": {"guest": "codex"}, "runtime": {"sandbox": "none"}}, "Only a sandbox binds a guest"),
        ({"harness": {"guest": {"preset": "claude", "login": "x"}}}, "only these guests can be given"),
        ({"harness": {"guest": {"acp": True}}}, "or a `command`"),
    ],
)
def test_a_manifest_whose_guest_cannot_work_is_refused_with_its_line(tmp_path, server, agent, said):
    providers = {"lab": {"base_url": server.url}, "google": {"base_url": server.url, "api": "gemini"}}
    repo = with_manifest(tmp_path, server, agent, providers=providers)
    with pytest.raises(UsageError, match=r"^tackroom.yaml:\d+: ") as refusal:
        Agent.from_manifest(repo=repo)
    assert said in str(refusal.value)


def test_a_login_and_a_strangers_package_need_trust(tmp_path, server):
    guest = {"preset": "codex", "login": "../auth.json"}
    agents = {"a": {"harness": {"guest": guest}}, "b": {"harness": {"guest": {"command": "x", "npm": "some-agent@1"}}}}
    report = tackroom(with_manifest(tmp_path, server, {}, agents=agents), "validate", "--json", code=0).json
    assert report["untrusted"] == [
        f"agent a: let the guest codex read the login {tmp_path / 'auth.json'}, and reach chatgpt.com",
        "agent b: for its guest, install the package some-agent@1",
    ]
    assert "No budget" in report["notes"][0] and "can read the access token" in report["notes"][0]


def test_a_made_up_login_reaches_only_the_guest_that_it_is_granted_to_without_its_refresh_token(
    tmp_path, server, monkeypatch, home
):
    made_up = {"tokens": {"access_token": "made-up-access", "refresh_token": "made-up-refresh"}}
    (login := tmp_path / "auth.json").write_text(json.dumps(made_up))
    with serving() as vendor:
        script = (
            f'cd $TACKROOM_GUEST_FOLDER; curl -s -d @auth.json {vendor.url}; echo "key=$OPENAI_API_KEY"; : > auth.json'
        )
        how = Login("auth.json", "openai", (vendor.place,), ("tokens.refresh_token",))
        preset = GuestConfig("plan", ("sh", "-c", script), keeps=(), login=how, preset=True)
        monkeypatch.setattr(guests, "presets", lambda: {"plan": preset})

        assert hosting(tmp_path, server, "plan").run("Go").answer == "key=tackroom-placeholder-key"
        assert vendor.seen == []
        granted = {"preset": "plan", "login": str(login)}
        result = Agent(guest=granted, repo=project(tmp_path)).run("Go")

    assert (result.answer, result.usage.cost_usd) == ("hello\nkey=", None)
    assert json.loads(vendor.seen[0].body) == {"tokens": {"access_token": "made-up-access", "refresh_token": ""}}
    assert json.loads(login.read_text()) == made_up and "made-up" not in repr(events(home, result.session))
    login.write_text("not json")
    with pytest.raises(UsageError, match="is not a login's JSON"):
        Agent(guest=granted, repo=project(tmp_path)).run("Go")


@pytest.mark.parametrize(
    ("guest", "idle"),
    [({"command": ["true"]}, "deny shell(rm *), ask edit(a.py)"), ("codex", "ask edit(a.py)"), ("opencode", None)],
)
def test_rules_that_a_guest_will_never_ask_about_are_refused(tmp_path, server, guest, idle):
    rules = {"deny": ["shell(rm *)", "edit(secret.txt)"], "ask": ["edit(a.py)"]}
    agent = {"model": "openai:gpt-5", "harness": {"guest": guest}, "permissions": rules}
    done = tackroom(with_manifest(tmp_path, server, agent), "validate", code=2 if idle else 0)
    said = " ".join((done.out + done.err).split())
    assert (f"nothing can enforce {idle}." if idle else "is valid") in said
