"""Which strings of an event stay readable in a record that has no content."""

import dataclasses
import typing

import pytest

from tackroom.core.config.agent import AgentConfig, ContractConfig
from tackroom.core.grants import Grants
from tackroom.journal import codec
from tackroom.journal.events import KINDS, CallEnded, Resumed
from tackroom.journal.privacy import is_fact


def strings_in(kind, place=(), above=()):
    """The place and the type of each string that a type can hold."""
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if kind is str or origin is typing.Literal:
        yield place, kind
    elif dataclasses.is_dataclass(kind):
        for name, inner in typing.get_type_hints(kind).items() if above.count(kind) < 2 else ():
            yield from strings_in(inner, (*place, name), (*above, kind))
    elif origin is dict:
        yield from strings_in(arguments[1], (*place, "a key of the user's"), above)
    else:
        for inner in arguments:
            yield from strings_in(inner, place, above)


@pytest.mark.parametrize(("kind", "version"), KINDS)
def test_every_choice_among_fixed_words_is_a_fact_so_that_the_event_opens_without_content(kind, version):
    fixed = [place for place, each in strings_in(KINDS[kind, version]) if each is not str]
    assert [place for place in fixed if not is_fact(kind, place)] == []


def test_no_field_that_holds_words_or_a_location_is_a_fact():
    content = {"text", "arguments", "output", "detail", "error", "url", "host", "root", "project", "command", "paths"}
    facts = {
        (kind, *place)[-2:]
        for (kind, _), event in KINDS.items()
        for place, _ in strings_in(event)
        if is_fact(kind, place) and place[-1] in content
    }
    assert facts == {("rules", "text"), ("served", "project")}


def test_the_keys_that_a_user_or_a_model_chose_are_content_and_come_back_whole():
    member = AgentConfig("m", grants=Grants(env={"PRIVATE_NAME": "1"}))
    config = AgentConfig("m", contract=ContractConfig(output={"PRIVATE_PROPERTY": 4711}), team={"input": member})
    for event in (Resumed(config), CallEnded("call", "succeeded", "", keeps={"shown:PRIVATE/AGENTS.md": ""})):
        row = codec.encode(event, 2, 0.0, "previous", salted=True)
        assert "PRIVATE" not in row.body and ":4711" not in row.body
        assert codec.decode(row, "s", "previous").event == event
        bare = codec.decode(dataclasses.replace(row, blobs={}), "s", "previous", may_lack_content=True)
        assert type(bare.event) is type(event)


def test_a_short_text_cannot_be_guessed_from_its_digest():
    event = KINDS["returned", 1]("yes")
    rows = [codec.encode(event, 2, 0.0, "previous", salted=True) for _ in range(2)]
    assert "yes" not in rows[0].body and rows[0].hash != rows[1].hash
