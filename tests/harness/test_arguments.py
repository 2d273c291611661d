import json

import pytest
from pydantic import BaseModel

from tackroom import Permissions
from tackroom.harness.arguments import with_containers_decoded
from tackroom.testing import call, say
from tests.support.sessions import scripted

LIST = {"type": "array"}
POINT = {"$ref": "#/$defs/Point"}
DEFINITIONS = {"Point": {"type": "object", "properties": {"tags": LIST, "name": {"type": "string"}}}}


def schema_of(value):
    return {"type": "object", "properties": {"value": value}, "$defs": DEFINITIONS}


@pytest.mark.parametrize(
    ("schema", "given", "taken"),
    [
        (LIST, ' ["é", 1]', ["é", 1]),
        ({"type": ["object", "null"]}, "{}", {}),
        ({"anyOf": [POINT, {"type": "null"}]}, {"tags": "[1]", "name": "[1]"}, {"tags": [1], "name": "[1]"}),
        ({"anyOf": [POINT, {"type": "null"}]}, json.dumps({"tags": "[1]"}), {"tags": [1]}),
        ({"type": "array", "items": POINT}, ['{"name": "a"}', {}], [{"name": "a"}, {}]),
        ({"type": "object", "additionalProperties": LIST}, {"a": "[]"}, {"a": []}),
        ({"oneOf": [{"const": "all"}, LIST]}, "[2]", [2]),
    ],
)
def test_text_is_decoded_where_the_schema_wants_the_container(schema, given, taken):
    assert json.loads(with_containers_decoded(json.dumps({"value": given}), schema_of(schema))) == {"value": taken}


@pytest.mark.parametrize(
    ("schema", "given"),
    [
        ({"type": "string"}, "[1]"),
        ({}, "[1]"),
        ({"anyOf": [LIST, {"type": "string"}]}, "[1]"),
        ({"type": "integer"}, "1"),
        (LIST, "{}"),
        (LIST, "[1"),
        (LIST, "[NaN]"),
        (LIST, "[" * 5000 + "]" * 5000),
        ({"$ref": "#/properties/value"}, "[1]"),
        ({"type": "list"}, "[1]"),
    ],
    ids=range(10),
)
def test_anything_else_stays_exactly_as_it_was_written(schema, given):
    written = f'{{ "value" : {json.dumps(given)} }}'
    assert with_containers_decoded(written, schema_of(schema)) == written


class Address(BaseModel):
    to: list[str]


def test_the_approver_and_the_tool_get_the_decoded_arguments_and_the_model_its_own_words():
    sent = []

    def mail(body: str, address: Address | None = None) -> str:
        sent.append((body, address))
        return "Sent."

    written = call("mail", body="[1]", address=json.dumps({"to": '["ada"]'}))
    agent, model = scripted(written, say("Done."), tools=[mail], permissions=Permissions(ask=["mail"]))
    waiting = agent.run("Go")
    assert waiting.pending[0].arguments == {"body": "[1]", "address": {"to": ["ada"]}}
    agent.approve(waiting.pending[0].id)
    assert agent.resume(waiting.session).output == "Done."
    assert sent == [("[1]", Address(to=["ada"]))]
    assert model.requests[-1].messages[1].calls[0].arguments == written.calls[0].arguments
