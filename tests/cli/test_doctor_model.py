"""`doctor --model`, against the strict server."""

import re

import pytest

from tackroom.testing import Status, StrictServer, call, reply, say
from tests.support.command import script, tackroom
from tests.support.repos import write_files


def reading_the_meter(request):
    if request.step == 1:
        return reply(call("read_meter", room="cellar"), reasoning="The tool knows.")
    return say(re.search(r"The meter shows \d+", request.raw.decode())[0])


def findings(project, server, api, name, code):
    env = server.environ(api, name)
    found = tackroom(project, "doctor", "--model", env["TACKROOM_MODEL"], "--json", env=env, code=code).json["findings"]
    return {finding["name"]: finding for finding in found if finding["name"].startswith("model")}


@pytest.mark.parametrize(("api", "name"), [("anthropic", "claude-sonnet-5-5"), ("responses", "gpt-6.2-sol")])
def test_it_tries_a_call_a_second_turn_and_the_cache_with_the_agents_settings(project, api, name):
    write_files(project, {"tackroom.yaml": "version: 1\nagents: {coder: {settings: {effort: low}}}"})
    with StrictServer(reading_the_meter, cache=True) as server:
        found = findings(project, server, api, name, 0)
    assert list(found) == ["model", "model's tool call", "model's second turn", "model's cache", "model's price"]
    assert re.fullmatch(r"[\d,]+ of [\d,]+ tokens were cached", found["model's cache"]["detail"])
    assert [b'"effort":"low"' in request.raw for request in server.requests] == [True, True]


@pytest.mark.parametrize(
    ("replies", "faults", "problem"),
    [
        ([reply(reasoning="On and on", stop="length")], {}, "model"),
        ([say("I have no tools.")], {}, "model's tool call"),
        ([call("read_meter", room="cellar"), say("It shows nothing.")], {}, "model's second turn"),
        (reading_the_meter, {2: Status(400, "Bad history.")}, "model's second turn"),
        (reading_the_meter, {}, "model's cache"),
    ],
)
def test_it_names_the_step_that_fails(project, replies, faults, problem):
    with StrictServer(replies, faults=faults) as server:
        found = findings(project, server, "anthropic", "claude-sonnet-5-5", 1)
    assert [name for name, finding in found.items() if not finding["ok"]] == [problem]


def test_a_model_with_no_provider_need_only_answer(project):
    assert "answered" in tackroom(project, "doctor", *script(project, say("OK")), code=0).out


@pytest.mark.parametrize("command", ["validate", "doctor"])
def test_a_setting_that_a_fallback_does_not_take_is_found_without_a_key(project, command):
    agent = "{model: 'openai:gpt-4o', fallback: ['anthropic:claude-sonnet-5-5'], settings: {temperature: 0}}"
    write_files(project, {"tackroom.yaml": f"version: 1\nagents: {{coder: {agent}}}"})
    ran = tackroom(project, command, code=2 if command == "validate" else 1)
    assert "claude-sonnet-5-5 takes no `temperature`" in ran.out + ran.err
