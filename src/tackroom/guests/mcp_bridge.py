"""The agent's connectors, skills, memory and knowledge, as one MCP server for its guest.

The tools are the built-in harness's own, and run outside the sandbox, so their credentials never come in.
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import httpx2
import mcp_types as types
from aiohttp import web
from mcp.server.lowlevel import Server

from tackroom.core import VERSION
from tackroom.core.util.tasks import cancel_and_wait
from tackroom.guests.calls import GuestCalls, use_of
from tackroom.runtime.egress.internal_server import body_of
from tackroom.steps.run import Run

MAX_BODY = 16 * 2**20


class McpBridge:
    """The MCP server that offers the agent's tools to a guest. It takes calls only while it is `open`."""

    def __init__(self, run: Run, calls: GuestCalls, instructions: str) -> None:
        self._run = run
        self._calls = calls
        self._server: Server[Any] = Server(
            "tackroom",
            version=VERSION,
            instructions=instructions or None,
            on_list_tools=self._list,
            on_call_tool=self._call,
        )
        app = self._server.streamable_http_app(json_response=True, stateless_http=True, max_request_body_size=MAX_BODY)
        self._client = httpx2.AsyncClient(transport=httpx2.ASGITransport(app), trust_env=False, timeout=None)
        self.open = False

    @asynccontextmanager
    async def serving(self) -> AsyncIterator[None]:
        # The SDK's task group must be entered and left by one task, and must not hear of the caller's cancelling.
        ready = asyncio.Event()

        async def serve() -> None:
            async with self._server.session_manager.run(), self._client:
                ready.set()
                await asyncio.Future()

        task = asyncio.create_task(serve())
        try:
            await ready.wait()
            yield
        finally:
            await cancel_and_wait(task)

    async def handle(self, http: web.BaseRequest) -> web.Response:
        if http.method != "POST":
            return web.Response(status=405)
        headers = {k: v for k, v in http.headers.items() if k.lower().startswith(("mcp-", "accept", "content-type"))}
        reply = await self._client.post(
            "http://127.0.0.1:1/mcp", content=await body_of(http, MAX_BODY), headers=headers
        )
        return web.Response(status=reply.status_code, body=reply.content, content_type="application/json")

    async def _list(self, context: Any, params: Any) -> types.ListToolsResult:
        specs = self._run.state.prompt.tools
        return types.ListToolsResult(
            tools=[
                types.Tool(name=each.name, description=each.description, input_schema=each.parameters) for each in specs
            ]
        )

    async def _call(self, context: Any, params: types.CallToolRequestParams) -> types.CallToolResult:
        if not self.open:
            return types.CallToolResult(content=[types.TextContent(text="The guest's turn is over.")], is_error=True)
        use = use_of(params.name[:200], params.arguments or {})
        result = await self._calls.serve(self._run.harness.route(use.tool, use.arguments) or use)
        images = [types.ImageContent(data=image.data, mime_type=image.media_type) for image in result.images]
        return types.CallToolResult(content=[types.TextContent(text=result.text), *images], is_error=result.failed)
