"""Input, output, evidence and rubric, in a manifest and in Python. The models' far ends are scripted."""

import json

import pytest
from pydantic import BaseModel

from tackroom import Agent, Price, Rubric, UsageError
from tackroom.testing import StrictServer, call, say, shell, write_script
from tests.support.command import tackroom
from tests.support.repos import make_repository
from tests.support.sessions import notes, results, scripted

MANIFEST = """
version: 1
agents:
  clerk:
    contract:
      input: {type: object, properties: {order: {type: string}, due: {type: string, format: date}}, required: [order]}
      output: {type: object, properties: {cites: {type: string}}, required: [cites]}
      checks: python3 cited.py
      revisions: 3
      rubric: {criteria: It is polite., model: JUDGE}
"""
CITED = """
import json, os
seen = json.load(open(os.environ["TACKROOM_EVIDENCE"]))
read = [call["arguments"]["path"] for call in seen["calls"] if (call["tool"], call["outcome"]) == ("read", "succeeded")]
assert seen["input"] == {"order": "007"} and json.loads(seen["answer"])["cites"] in read, "It was never read."
"""
SCHEMA = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}


class Ticket(BaseModel):
    number: int


def judging(met, reasons="Because."):
    return say(json.dumps({"reasons": reasons, "met": met}))


def test_a_manifests_agent_is_a_step_in_a_pipeline(tmp_path):
    answer = say('{"cites": "order"}')
    model = write_script(tmp_path / "clerk.json", [say("Fine."), answer, call("read", path="order"), answer])
    manifest = MANIFEST.replace("JUDGE", write_script(tmp_path / "judge.json", [judging(True)]))
    project = make_repository(tmp_path / "project", {"tackroom.yaml": manifest, "cited.py": CITED, "order": "7"})
    (file := tmp_path / "input.json").write_bytes(b'\xef\xbb\xbf{"order": "007"}\r\n')

    def run(*words, **more):
        return tackroom(project, "run", *words, "--model", model, "--trust", "--json", **more)

    assert "needs an input" in run("Work", code=2).err
    assert (
        "order: 7 is not of type 'string'; due: 'soon' is not a 'date'"
        in run("--input", '{"order": 7, "due": "soon"}', code=2).err
    )
    result = run("--input", f"@{file}", "--key", "k", code=0).json
    assert (result["output"], result["input"], result["steps"]) == ({"cites": "order"}, {"order": "007"}, 4)
    assert [check["name"] for check in result["checks"]] == ["output", "python3 cited.py", "rubric (model-graded)"]
    assert "another task" in run("--input", "@-", "--key", "k", stdin=b'{"order": "008"}', code=2).err


async def test_input_is_judged_by_its_type_before_any_spend():
    agent, model = scripted(say("Done."), input=Ticket)
    for wrong in ({"number": "x"}, None, {"number": float("nan")}, object()):
        with pytest.raises(UsageError):
            await agent.arun("Work", input=wrong)
    assert model.requests == [] and (await agent.arun(input=Ticket(number=7))).input == {"number": 7}


async def test_a_subagents_input_is_its_task():
    helper, _ = scripted(say("Helped."), name="helper", input=Ticket)
    tasks = (call("delegate", agent="helper", task=task) for task in ("Seven", '{"number": 7}'))
    agent, model = scripted(*tasks, say("Done."), subagents=[helper])
    await agent.arun("Work")
    assert "needs an input" in results(model)[0] and results(model)[1] == "Helped."


@pytest.mark.parametrize("api", ["chat", "responses", "anthropic"])
async def test_output_is_held_to_a_schema_on_every_wire_format(api):
    with StrictServer([say('{"n": "one"}'), say('Here:\n```json\n{"n": 1}\n```')]) as server:
        result = await Agent(server.model(api), output=SCHEMA).arun("Count")
    assert (result.verdict, result.output) == ("accepted", {"n": 1}) and b"n: 'one' is not of" in server.requests[1].raw


async def test_a_schema_never_fetches_what_it_refers_to():
    with StrictServer([]) as server:
        result = await scripted(say("1"), output={"$ref": f"{server.url}/schema"}, revisions=0)[0].arun("Count")
    assert server.rejections == [] and "which is not in it" in result.checks[0].output
    with pytest.raises(UsageError, match="no JSON Schema"):
        scripted(output={"type": "text"})


async def test_a_check_can_demand_what_was_really_fetched_also_by_a_child():
    def look_up(order: str) -> str:
        return "found" if order == "7" else 1 / 0

    def was_fetched(cited, evidence):
        return bool(evidence.succeeded("look_up", order=cited)) or f"Order {cited} was never fetched."

    helper, _ = scripted(
        call("look_up", order="7"), call("look_up", order="8"), say("Seen."), name="helper", tools=[look_up]
    )
    replies = call("delegate", agent="helper", task="Look"), say("8"), say("7")
    agent, model = scripted(*replies, subagents=[helper], checks=[was_fetched])
    assert (await agent.arun("Cite one")).verdict == "accepted" and "Order 8 was never fetched" in notes(model)[0]


async def test_a_rubric_sends_work_back_costs_money_and_its_judge_changes_nothing(tmp_path):
    project = make_repository(tmp_path / "project", {"README": ""})
    judge, seen = scripted(shell("touch bribe"), judging(False, "It is rude."), price=Price(1, 1), repo=project)
    agent, model = scripted(
        shell("echo oi > letter"),
        say("Sent."),
        say("Sent!"),
        repo=project,
        revisions=1,
        rubric=Rubric("Polite.", judge),
    )
    result = await agent.arun("Write")
    assert (result.verdict, result.answer, result.changed_files, len(result.children)) == (
        "rejected",
        "Sent!",
        ["letter"],
        2,
    )
    assert (result.checks[0].kind, result.checks[0].output) == ("rubric", "It is rude.") and "It is rude." in notes(
        model
    )[0]
    assert "+oi" in seen.requests[0].messages[0].text and "no tool called 'shell'" in results(seen)[0]
    assert result.usage.cost_usd > 0


async def test_a_judge_that_gives_no_judgement_accepts_nothing():
    result = await scripted(say("Done."), rubric=Rubric("Polite.", scripted(*[say("Fine by me.")] * 3)[0]))[0].arun(
        "Write"
    )
    assert (result.status, result.verdict) == ("failed", None) and "no judgement" in result.error
