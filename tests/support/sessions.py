"""Looking at what a session told its model, and what it recorded."""

import asyncio
import json
import os

from tackroom import Agent
from tackroom.api.threads import blocking
from tackroom.core.messages import AssistantMessage, ToolMessage, UserMessage
from tackroom.core.model import ModelInfo, Price, Reply, Usage
from tackroom.journal.log import Journal
from tackroom.journal.storage.store import Store
from tackroom.testing import ScriptedModel


def scripted(*replies, price=None, **settings):
    model = ScriptedModel(replies, price=price)
    return Agent(model, **settings), model


def results(model):
    return [message.text for message in model.requests[-1].messages if isinstance(message, ToolMessage)]


def notes(model):
    return [m.text for m in model.requests[-1].messages if isinstance(m, UserMessage) and m.source == "harness"]


def assert_paired(messages):
    """Each reply's calls are followed at once by their results, in order, and no result stands alone."""
    expected = []
    for message in messages:
        if isinstance(message, ToolMessage):
            assert expected and message.call_id == expected.pop(0)
        else:
            assert not expected
            expected = [call.id for call in message.calls] if isinstance(message, AssistantMessage) else []
    assert not expected and not isinstance(messages[-1], AssistantMessage)


def entries(home, session):
    found, store = [], Store(home)
    blocking(Journal.open(store, session, lambda entry, _: found.append(entry)))
    store.close()
    return found


def events(home, session, kind=object):
    return [entry.event for entry in entries(home, session) if isinstance(entry.event, kind)]


def kinds(home, session):
    return [type(event).__name__ for event in events(home, session)]


def tool_results(request):
    """From a chat-completions request: each call's name, arguments and result."""
    messages = request.body["messages"]
    said = {m["tool_call_id"]: m["content"] for m in messages if m["role"] == "tool"}
    calls = [call for message in messages for call in message.get("tool_calls") or ()]
    return [(c["function"]["name"], json.loads(c["function"]["arguments"]), said[c["id"]]) for c in calls]


async def until(condition):
    async with asyncio.timeout(60):
        while not condition():
            await asyncio.sleep(0.005)


def on_store(store, model, **settings):
    """An agent with a connection of its own to the test's store, as another process has."""
    agent = Agent(model, **settings)
    agent._binding._stores[os.getpid()] = store
    return agent


class Puppet:
    """A stand-in for a model that streams.

    Each request plays the next list: text, ("think", text), an event to wait for, and last an error or a list of parts.
    """

    info = ModelInfo("scripted:puppet", 4096, None, Price(0, 0))

    def __init__(self, *requests):
        self.requests = list(requests)

    async def ask(self, request, on_text):
        for each in self.requests.pop(0):
            match each:
                case str():
                    on_text(each)
                case ("think", text):
                    request.on_thought(text)
                case asyncio.Event():
                    await each.wait()
                case Exception():
                    raise each
                case list():
                    return Reply(tuple(each), "end", Usage(1, 1))
            await asyncio.sleep(0.01)
        raise AssertionError("The request has no end.")

    async def close(self): ...
