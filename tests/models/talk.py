"""A conversation with a backend, kept as the loop keeps it."""

import json
from dataclasses import replace

from tackroom.core.messages import AssistantMessage, ToolCall, ToolMessage, UserMessage
from tackroom.core.model import ModelRequest, Prompt
from tackroom.core.tool import ToolSpec
from tackroom.models import open_model
from tackroom.testing import RawReply, StrictServer

APIS = ["chat", "responses", "anthropic"]
SHELL = ToolSpec(
    "shell",
    "Run a command.",
    {"type": "object", "properties": {"command": {"type": "string"}}, "required": ["command"]},
)
PROMPT = Prompt("You are an agent.", "Keep it short.", (SHELL,))


class Talk:
    def __init__(self, model, messages=None, *, providers=None, environ=None, prompt=PROMPT):
        self.backend = open_model(model, providers or {}, environ or {})
        self.messages = [UserMessage("Begin.")] if messages is None else list(messages)
        self.prompt = prompt
        self.shown = []

    async def __aenter__(self):
        return self

    async def __aexit__(self, *exception):
        await self.backend.close()

    async def ask(self, max_output=1000):
        step = 1 + sum(isinstance(message, AssistantMessage) for message in self.messages)
        request = ModelRequest(self.prompt, self.messages, max_output, "session1", step)
        return await self.backend.ask(request, self.shown.append)

    async def step(self, result="ok", max_output=1000):
        """Ask, add the reply to the history, and answer its calls or else say something."""
        reply = await self.ask(max_output)
        message = AssistantMessage(
            tuple(
                replace(part, id=f"call{len(self.messages):03}{index:02}") if isinstance(part, ToolCall) else part
                for index, part in enumerate(reply.parts)
            )
        )
        self.messages += [
            message,
            *([ToolMessage(call.id, result) for call in message.calls] or [UserMessage("Go on.")]),
        ]
        return reply


def stream(*events):
    return RawReply(
        [f"data: {event if isinstance(event, str) else json.dumps(event)}\n\n".encode() for event in events]
    )


async def ask_once(api, fault):
    with StrictServer([], faults={1: fault}) as server:
        async with Talk(server.model(api)) as talk:
            return await talk.ask()
