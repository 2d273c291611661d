"""A provider that can hold an answer to a schema is asked to, and the prompt does the rest."""

from typing import Annotated, Any, Literal

import pytest
from pydantic import BaseModel, Field

from tackroom.core.errors import ModelError
from tackroom.core.model import Prompt
from tackroom.models.wire.output_schema import schema_fields
from tackroom.testing import Status, StrictServer, say
from tests.models.talk import PROMPT, Talk, served


class Line(BaseModel):
    kind: Literal["bug", "style"]
    minimum: Annotated[int, Field(ge=1)]


class Review(BaseModel):
    worst: Line = Field(description="The one to mend first.")
    lines: list[Line]
    note: str | None


class WithDefault(BaseModel):
    note: str = ""


class WithMapping(BaseModel):
    counts: dict[str, int]


class WithAnything(BaseModel):
    value: Any


NO_TOOLS = Prompt("Answer.")


@pytest.mark.parametrize(
    ("name", "prompt", "field"),
    [
        ("anthropic:claude-sonnet-5-5", PROMPT, "output_config"),
        ("openai:gpt-6.2-sol", PROMPT, "text"),
        ("openai-chat:gpt-4.1", PROMPT, "response_format"),
        ("openai-chat:claude-sonnet-5-5", PROMPT, None),
        ("gemini:gemini-3.8-flash", NO_TOOLS, "response_format"),
        ("openai-chat:a-local-model", NO_TOOLS, "response_format"),
        ("openai-chat:a-local-model", PROMPT, None),
        ("deepseek:deepseek-v4-pro", NO_TOOLS, None),
        ("anthropic:claude-sonnet-4-20250514", PROMPT, None),
    ],
)
async def test_the_schema_is_sent_where_the_model_can_take_it(name, prompt, field):
    with StrictServer([say("{}")]) as server:
        async with Talk(served(server, name), prompt=prompt, output=Review.model_json_schema()) as talk:
            await talk.ask()
    sent = {"output_config", "text", "response_format"} & server.requests[0].body.keys()
    assert sent == ({field} if field else set())


def test_bounds_are_left_to_the_contract_and_a_property_of_their_name_stays():
    schema = schema_fields("anthropic", Line.model_json_schema())["output_config"]["format"]["schema"]
    assert schema["properties"]["minimum"] == {"type": "integer", "title": "Minimum"}
    assert schema["additionalProperties"] is False


@pytest.mark.parametrize(("shape", "strict"), [(Review, True), (WithDefault, False)])
def test_strict_mode_is_asked_for_only_where_it_forces_no_value(shape, strict):
    assert schema_fields("responses", shape.model_json_schema())["text"]["format"]["strict"] is strict


@pytest.mark.parametrize(
    "schema",
    [
        WithMapping.model_json_schema(),
        WithAnything.model_json_schema(),
        {"type": "object"},
        {"type": "object", "properties": {"a": {"type": "string"}}, "minProperties": 2},
        {"type": "object", "properties": {"a": {"type": "string"}}, "required": ["a", "b"]},
        {"type": "object", "properties": {"a": True}},
        {"type": "object", "properties": {"a": {"type": "array"}}},
        {"type": "array", "items": {"type": "integer"}},
    ],
)
def test_a_schema_whose_right_answers_a_provider_would_rule_out_is_not_sent(schema):
    assert schema_fields("chat", schema) == {}


@pytest.mark.parametrize("refusal", [Status(400, "Bad request."), Status(500, "Failed to parse grammar")])
async def test_a_server_that_refuses_the_schema_gets_only_the_prompt(refusal):
    with StrictServer([say("{}"), say("{}")], faults={1: refusal}) as server:
        async with Talk(server.model("chat"), prompt=NO_TOOLS, output=Line.model_json_schema()) as talk:
            with pytest.raises(ModelError, match="Only the prompt states"):
                await talk.ask()
            await talk.step()
            await talk.step()
    assert ["response_format" in request.body for request in server.requests] == [True, False, False]


async def test_a_schema_that_the_server_has_taken_is_not_blamed_for_a_later_refusal():
    with StrictServer([say("{}"), say("{}")], faults={2: Status(400, "The content filter refuses.")}) as server:
        async with Talk(server.model("chat"), prompt=NO_TOOLS, output=Line.model_json_schema()) as talk:
            await talk.step()
            with pytest.raises(ModelError) as caught:
                await talk.ask()
    assert not caught.value.repaired
