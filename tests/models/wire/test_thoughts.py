"""Reasoning reaches a watcher as it streams, apart from the reply's text."""

import pytest

from tackroom.core.messages import UserMessage
from tackroom.core.model import ModelRequest, Prompt
from tackroom.models.wire.reader import thought_in
from tackroom.testing import StrictServer, reply
from tests.models.talk import APIS, Talk


@pytest.mark.parametrize("api", APIS)
async def test_thoughts_come_in_pieces_and_apart_from_the_text(api):
    thoughts, words = [], []
    with StrictServer([reply(text="Four.", reasoning="Two and two make four.")]) as server:
        async with Talk(server.model(api)) as talk:
            await talk.backend.ask(
                ModelRequest(Prompt(""), [UserMessage("Add")], 2000, "s", 1, on_thought=thoughts.append), words.append
            )
    assert ("".join(thoughts), "".join(words)) == ("Two and two make four.", "Four.") and len(thoughts) > 1


def test_an_odd_event_holds_no_thought():
    odd = [
        None,
        {"choices": []},
        {"choices": [{"delta": {"reasoning": 7}}]},
        {"type": "response.output_text.delta", "delta": "Hi"},
    ]
    assert list(map(thought_in, odd)) == [""] * len(odd)
