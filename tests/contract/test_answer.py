from typing import Literal

import pytest
from pydantic import BaseModel

from tackroom.testing import say
from tests.support.sessions import notes, scripted


class Decision(BaseModel):
    action: Literal["refund", "decline"]
    evidence: list[str] = []


def has_evidence(decision):
    return True if decision.evidence else "Cite an order."


def test_a_typed_answer_is_revised_until_it_fits_and_passes():
    fenced = 'Here:\n```json\n{"action": "refund", "evidence": ["7"]}\n```'
    agent, model = scripted(
        say("Refund."), say('{"action": "refund"}'), say(fenced), output=Decision, checks=[has_evidence]
    )
    result = agent.run("Decide")
    assert (result.verdict, result.output) == ("accepted", Decision(action="refund", evidence=["7"]))
    assert agent.get(result.session) == result and result.to_json()["output"] == {"action": "refund", "evidence": ["7"]}
    assert "must be JSON alone" in notes(model)[0] and "`has_evidence` failed. Cite an order." in notes(model)[1]
    assert '"enum": ["refund", "decline"]' in model.requests[0].prompt.instructions


def test_a_rejected_answer_stays_readable():
    result = scripted(say("No idea."), output=Decision, revisions=0)[0].run("Decide")
    assert (result.status, result.verdict, result.output, result.answer) == ("finished", "rejected", None, "No idea.")


def asserts(answer):
    assert answer == "yes", "say yes"


@pytest.mark.parametrize(
    ("check", "status", "verdict"),
    [
        (lambda _: None, "finished", "accepted"),
        (lambda _: False, "finished", "rejected"),
        (lambda _: [], "finished", "rejected"),
        (lambda _: ["too short"], "failed", None),
        (asserts, "finished", "rejected"),
        (lambda answer: answer.missing, "failed", None),
    ],
)
def test_what_a_check_function_can_say(check, status, verdict):
    result = scripted(say("no"), checks=[check], revisions=0)[0].run("Go")
    assert (result.status, result.verdict) == (status, verdict)
