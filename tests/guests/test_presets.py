"""The real programs, against the strict scripted server. `scripts/guests` installs them, and runs this on them all."""

import json
import os

import pytest

from tackroom import Agent, Limits, Price
from tackroom.core.config.agent import AgentConfig
from tackroom.journal import events as e
from tackroom.manifest.guests import presets
from tackroom.sessions.assembly.guest_install import install_directory
from tackroom.testing import StrictServer, call
from tests.support.command import tackroom
from tests.support.environment import require_service
from tests.support.guests import CHECK, FIX, INSTALLED, history_of, project, running, tools_in
from tests.support.repos import write_files
from tests.support.sessions import events

NAMES = os.environ.get("TACKROOM_TEST_GUESTS", "codex gemini").split()


@pytest.fixture
def install(home):
    def linked(*names):
        (home / "work").mkdir(parents=True)
        (home / "work/guests").symlink_to(INSTALLED)
        for name in names:
            there = install_directory(home, presets()[name], AgentConfig("", sandbox="bwrap")).is_dir()
            require_service(there, f"the guest {name}: scripts/guests --install {name}")

    return linked


@pytest.mark.parametrize("name", NAMES)
def test_a_preset_fixes_a_bug_through_an_approval_and_a_restart_with_no_key_inside(tmp_path, home, install, name):
    install(name)
    guest, fixing = presets()[name], running(f"env > seen; {FIX}")

    def remembering_first(request):
        remember = next((tool for tool in tools_in(request) if tool and tool.endswith("remember")), None)
        if remember and "Adds are sums" not in history_of(request):
            return call(remember, text="Adds are sums")
        return fixing(request)

    with StrictServer(remembering_first) as server:
        model = server.model(guest.speaks[0], price=Price(1, 2))
        settings = {"checks": [CHECK], "permissions": {"ask": ["shell(sed *)"]}, "limits": Limits(budget=1)}
        agent = Agent(model, guest=name, repo=project(tmp_path), memory=True, **settings)
        result = agent.run("Fix add")
        if guest.acp:
            assert result.status == "waiting", result.error
            agent.approve(result.pending[0].id)
            result = agent.resume(result.session)

    assert (result.verdict, result.changed_files, server.rejections) == ("accepted", ["calc.py", "seen"], []), (
        result.error
    )
    assert server.key not in tackroom(project(tmp_path), "changes", "show", result.session, code=0).out
    assert result.usage.input_tokens == sum(request.tokens for request in server.requests)
    assert result.denied == []
    if guest.acp:
        assert events(home, result.session, e.GuestStarted)[-1].history == ("loaded" if guest.keeps else "summary")
        assert any(tool.endswith("remember") for request in server.requests for tool in tools_in(request))
        made = [(each.tool, each.guest) for each in events(home, result.session, e.CallMade) if each.guest]
        assert made == [("remember", "served"), ("shell", "reported")]


def test_eval_compares_the_built_in_harness_and_two_guests(tmp_path, install):
    install("codex", "gemini")
    with StrictServer(running(FIX)) as server:
        priced = {"base_url": server.url + "/v1", "key_env": "KEY", "price": {"input": 1, "output": 2}}
        manifest = {
            "version": 1,
            "providers": {"a": priced | {"api": "responses"}, "b": priced | {"api": "gemini", "base_url": server.url}},
            "agents": {
                "ours": {"model": "a:scripted"},
                "codex": {"model": "a:scripted", "harness": {"guest": "codex"}},
                "gemini": {"model": "b:scripted", "harness": {"guest": "gemini"}},
            },
        }
        cases = {"cases": [{"name": "add", "task": "Fix add", "checks": [CHECK]}]}
        write_files(project(tmp_path), {"tackroom.yaml": json.dumps(manifest), "cases.yaml": json.dumps(cases)})
        agents = [word for name in manifest["agents"] for word in ("--agent", name)]
        done = tackroom(project(tmp_path), "eval", "cases.yaml", *agents, "--trust", "--json", env={"KEY": server.key})
    assert done.code == 0, done.err
    scores = {each["label"]: each["score"] for each in done.json["contenders"]}
    assert {label: score["passed"] for label, score in scores.items()} == {"ours": 1, "codex": 1, "gemini": 1}
    assert sum(score["input_tokens"] for score in scores.values()) == sum(each.tokens for each in server.requests)
    for score in scores.values():
        assert score["cost_usd"] == pytest.approx((score["input_tokens"] + 2 * score["output_tokens"]) / 1e6)
    assert scores["ours"]["input_tokens"] < min(scores["codex"]["input_tokens"], scores["gemini"]["input_tokens"]) / 4
