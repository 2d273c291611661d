"""A guest in a real sandbox, on a model that a cloud serves under another name."""

import json

from tackroom import Agent, Limits, Model
from tackroom.testing import StrictServer, say
from tackroom.testing.clouds import VertexFront
from tests.support.guests import project


def test_a_guest_reaches_a_clouds_model_as_anthropics_own_and_gets_none_of_its_credentials(tmp_path, monkeypatch):
    body = {"model": "any", "max_tokens": 50, "stream": True, "messages": [{"role": "user", "content": "Hello"}]}
    script = 'curl -s "$ANTHROPIC_BASE_URL/v1/messages" -d "$0"; env'
    guest = {"command": ["bash", "-c", script, json.dumps(body)]}
    with VertexFront(StrictServer([say("Hi")])) as front:
        monkeypatch.setenv("CLOUD_ML_REGION", front.region)
        monkeypatch.setenv("GOOGLE_CREDENTIALS", json.dumps(front.service_account))
        model = Model("vertex:claude-alias=claude-sonnet-5-5", f"{front.url}/v1")
        result = Agent(model, guest=guest, repo=project(tmp_path), limits=Limits(budget=1)).run("Go")
    assert (result.status, result.steps, front.rejections) == ("finished", 1, [])
    assert "event: message_stop" in result.answer and "TACKROOM_MODEL_NAME=claude-alias\n" in f"{result.answer}\n"
    assert result.usage.cost_usd > 0 and "PRIVATE KEY" not in result.answer
