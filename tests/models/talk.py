"""A conversation with a backend, kept as the loop keeps it."""

import json
from dataclasses import replace

from tackroom.core.config.model_settings import as_settings
from tackroom.core.messages import AssistantMessage, ToolCall, ToolMessage, UserMessage
from tackroom.core.model import Model, ModelRequest, Prompt
from tackroom.core.tool import ToolSpec
from tackroom.models import open_model
from tackroom.sessions.assembly.models import converse_for
from tackroom.testing import RawReply, StrictServer

APIS = ["chat", "responses", "anthropic"]
SHELL = ToolSpec(
    "shell",
    "Run a command.",
    {"type": "object", "properties": {"command": {"type": "string"}}, "required": ["command"]},
)
PROMPT = Prompt("You are an agent.", "Keep it short.", (SHELL,))


class Talk:
    def __init__(self, model, messages=None, *, providers=None, environ=None, prompt=PROMPT, output=None):
        self.backend = open_model(model, providers or {}, environ or {}, converse=converse_for(model.name))
        self.messages = [UserMessage("Begin.")] if messages is None else list(messages)
        self.prompt = prompt
        self.settings = as_settings(model.settings)
        self.output = output
        self.shown = []
        self.thoughts = []

    async def __aenter__(self):
        return self

    async def __aexit__(self, *exception):
        await self.backend.close()

    async def ask(self, max_output=1000):
        """The reply, less the sealed ids of its calls. `reply` has those too."""
        step = 1 + sum(isinstance(message, AssistantMessage) for message in self.messages)
        self.request = ModelRequest(
            self.prompt,
            tuple(self.messages),
            max_output,
            "session1",
            step,
            on_thought=self.thoughts.append,
            settings=self.settings,
            output=self.output,
        )
        self.reply = await self.backend.ask(self.request, self.shown.append)
        parts = (part for part in self.reply.parts if not getattr(part, "origin", "").endswith("#call-ids"))
        return replace(self.reply, parts=tuple(parts))

    async def step(self, result="ok", max_output=1000):
        """Ask, add the reply to the history, and answer its calls or else say something."""
        reply = await self.ask(max_output)
        message = AssistantMessage(
            tuple(
                replace(part, id=f"call{len(self.messages):03}{index:02}") if isinstance(part, ToolCall) else part
                for index, part in enumerate(self.reply.parts)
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


def served(server, name, **more):
    """The model of this `PROVIDER:NAME`, at the strict server."""
    provider = name.partition(":")[0]
    return Model(name, server.url if provider in ("anthropic", "azure") else f"{server.url}/v1", server.key, **more)
