import pytest

from tackroom.core.tool import InvalidArguments
from tackroom.harness.connectors.schemas import check_arguments

_NUMBER_OR_NAME = {"oneOf": [{"type": "string", "pattern": "^[0-9]+$"}, {"type": "string", "pattern": "^[a-z]+$"}]}


def refusal(part, value, **top):
    try:
        check_arguments({"type": "object", "properties": {"id": part}, **top}, {"id": value})
    except InvalidArguments as error:
        return str(error)
    return None


@pytest.mark.parametrize(
    "part",
    [_NUMBER_OR_NAME, {"anyOf": [_NUMBER_OR_NAME, {"type": "null"}]}, {"type": "string", "not": {"pattern": "^/"}}],
)
def test_a_choice_that_only_a_pattern_decides_is_left_to_the_server(part):
    assert refusal(part, "seven") is None
    assert refusal(part, 7).startswith("id: 7 is not ")


def test_a_choice_with_no_pattern_is_still_checked():
    assert "is valid under each of" in refusal({"oneOf": [{"type": "integer"}, {"type": "number"}]}, 7)


def test_no_pattern_is_matched_behind_a_reference_to_the_top():
    top = {"$schema": "https://json-schema.org/draft/2020-12/schema", "additionalProperties": {"pattern": "^a$"}}
    assert refusal({"$ref": "#"}, {"name": "b"}, **top) is None
    assert refusal({"$ref": "#"}, "b", **top) == "id: 'b' is not of type 'object'"
