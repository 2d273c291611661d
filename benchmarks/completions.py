"""A scripted chat-completions server on loopback, which tackroom and every peer can talk to."""

import json
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Any
from uuid import uuid4

from aiohttp import web

Message = dict[str, Any]
# From a request's messages to the calls that the model asks for. With none, it says "Done."
Script = Callable[[list[Message]], list[Message]]


def tool_call(id: str, name: str, **arguments: object) -> Message:
    return {"id": id, "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}


def text_of(message: Message) -> str:
    content = message["content"]
    return content if isinstance(content, str) else "".join(part["text"] for part in content)


def reply(calls: list[Message], prompt_tokens: int, *, stream: bool) -> web.Response:
    said = {"tool_calls": [call | {"index": n} for n, call in enumerate(calls)]} if calls else {"content": "Done."}
    choice = {"index": 0, "finish_reason": "tool_calls" if calls else "stop"}
    choice["delta" if stream else "message"] = {"role": "assistant"} | said
    usage = {"prompt_tokens": prompt_tokens, "completion_tokens": 10, "total_tokens": prompt_tokens + 10}
    body = {"id": uuid4().hex, "created": 0, "model": "scripted", "choices": [choice], "usage": usage}
    if stream:
        chunk = json.dumps(body | {"object": "chat.completion.chunk"})
        return web.Response(text=f"data: {chunk}\n\ndata: [DONE]\n\n", content_type="text/event-stream")
    return web.json_response(body | {"object": "chat.completion"})


@asynccontextmanager
async def serving(script: Script) -> AsyncIterator[str]:
    """Gives the base URL."""

    async def complete(request: web.Request) -> web.Response:
        body = await request.json()
        return reply(script(body["messages"]), 150 * len(body["messages"]), stream=body.get("stream", False))

    app = web.Application(client_max_size=2**28)
    app.router.add_post("/v1/chat/completions", complete)
    runner = web.AppRunner(app, access_log=None)
    await runner.setup()
    try:
        # A connection that finds the backlog full is tried again only after a second.
        await web.TCPSite(runner, "127.0.0.1", 0, backlog=2048).start()
        yield f"http://127.0.0.1:{runner.addresses[0][1]}/v1"
    finally:
        await runner.cleanup()
