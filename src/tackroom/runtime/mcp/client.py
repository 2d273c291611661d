"""The MCP client of one server, over any transport: starting it, listing and calling its tools, and restarting it.

The SDK's contexts must be left by the task that entered them, and a broken transport cancels that task. So each
connection lives in a task of its own, and a server's death can cancel nothing of a session's.
"""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from contextlib import AbstractAsyncContextManager
from typing import Any, Protocol

import mcp_types as types
from mcp import Client
from mcp.shared._per_request_error import PerRequestError
from mcp.shared.exceptions import MCPError, SessionNotFoundError
from mcp_types.version import MODERN_PROTOCOL_VERSIONS
from pydantic import ValidationError

from tackroom.core import VERSION
from tackroom.core.connectors import Answer, Connector, ConnectorError, ServerSessionLost, ToolDefinition, ToolListing
from tackroom.core.errors import TackroomError
from tackroom.core.tool import OutcomeUnknown
from tackroom.core.util.units import format_duration

MAX_MESSAGE = 64 << 20
MAX_TOOLS = 5000
KEY_META = "tackroom/operationKey"
_MAX_NAME = 256
_ERROR_CHARACTERS = 4000
_CLOSE_SECONDS = 3.0


class NotCarriedOut(PerRequestError):
    """The request never reached the server, or was rejected before the server acted on it."""


class Unanswered(PerRequestError):
    """The request got no answer, and may have reached the server."""


class McpTransport(Protocol):
    """The way to one MCP server: stdio or HTTP."""

    def open(self, on_end: Callable[[], None]) -> AbstractAsyncContextManager[Any]:
        """The SDK's pair of streams. `on_end` is called if the server goes."""

    def scrub(self, text: str) -> str: ...

    def diagnostics(self) -> str:
        """What is known of why it failed, such as its stderr."""


class _Connection:
    """One connection to a server, which lives in a task of its own."""

    def __init__(self, transport: McpTransport) -> None:
        self.stale = True
        self.listed: list[Any] = []
        self.closing = asyncio.Event()
        self.client: asyncio.Future[Client] = asyncio.get_running_loop().create_future()
        self._transport = transport
        self.task = asyncio.create_task(self._run())

    @property
    def alive(self) -> bool:
        return not self.task.done() and not self.closing.is_set()

    async def _run(self) -> BaseException | None:
        try:
            async with Client(
                self._transport.open(self.closing.set),
                client_info=types.Implementation(name="tackroom", version=VERSION),
                message_handler=self._on_message,
                middleware=[self._filter_tool_list],
                validate_tool_results=False,
                cache=None,
            ) as client:
                self.client.set_result(client)
                await self.closing.wait()
        except Exception as error:
            return _innermost(error)
        return None

    async def opened(self) -> Client:
        either: list[asyncio.Future[Any]] = [self.client, self.task]
        await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        if not self.client.done():
            raise self.task.result() or ConnectorError("it ended")
        return self.client.result()

    async def close(self) -> None:
        self.closing.set()
        try:
            if self.client.done():
                await asyncio.wait([self.task], timeout=_CLOSE_SECONDS)
        finally:
            self.task.cancel()
            await asyncio.wait([self.task])

    async def _on_message(self, message: object) -> None:
        self.stale |= isinstance(message, types.ToolListChangedNotification)

    async def _filter_tool_list(self, message: Any, send: Callable[[Any], Awaitable[dict[str, Any]]]) -> dict[str, Any]:
        """Keep a `tools/list` result as it came, and hand the SDK a reduced one.

        The SDK refuses a whole list for one odd tool. It gets only what it needs: the current revision's headers.
        """
        result = await send(message)
        if message.method != "tools/list" or not isinstance(result.get("tools"), list):
            return result
        self.listed = result["tools"]
        plain = [
            {"name": tool["name"], "inputSchema": {**tool["inputSchema"], "type": "object"}}
            for tool in self.listed
            if _is_modern(self.client.result()) and _is_named(tool) and isinstance(tool.get("inputSchema"), dict)
        ]
        return {**result, "tools": plain}


class McpClient:
    """The `ConnectorServer` for an MCP server. `on_listing` gets each list of tools before anything uses it."""

    def __init__(
        self, connector: Connector, transport: McpTransport, on_listing: Callable[[ToolListing], None] = lambda _: None
    ) -> None:
        self._connector = connector
        self._transport = transport
        self._on_listing = on_listing
        self._connection: _Connection | None = None
        self._lock = asyncio.Lock()
        self.listing = ToolListing()
        self.revision = ""

    async def ready(self) -> None:
        async with self._lock:
            if self._connection and not self._connection.alive:
                await self.close()
            if self._connection is None:
                self._connection = _Connection(self._transport)
            connection = self._connection
            if not connection.stale:
                return
            try:
                async with asyncio.timeout(self._connector.start_timeout):
                    client = await connection.opened()
                    connection.stale = False
                    listing = await self._list(client, connection)
            except asyncio.CancelledError:
                connection.stale = True
                raise
            except Exception as error:
                await self.close()
                raise ConnectorError(self._start_failure(error)) from None
            self.listing = listing
            self.revision = client.protocol_version
            self._on_listing(listing)

    async def close(self) -> None:
        if connection := self._connection:
            self._connection = None
            await connection.close()

    async def call(self, tool: str, arguments: Mapping[str, Any], key: str) -> Answer:
        connection = self._connection
        seconds = self._connector.timeout
        name = self._connector.name
        if connection is None or not connection.alive or not connection.client.done():
            raise ServerSessionLost(f"The connector {name} has gone.")
        meta: Any = {KEY_META: key}
        try:
            async with asyncio.timeout(seconds):
                result = await connection.client.result().call_tool(tool, dict(arguments), meta=meta)
        except TimeoutError:
            raise OutcomeUnknown(f"The connector {name} gave no answer in {format_duration(seconds)}.") from None
        except SessionNotFoundError:
            connection.closing.set()
            raise ServerSessionLost(f"The connector {name} has ended its session.") from None
        except NotCarriedOut as error:
            raise ConnectorError(
                self._scrubbed_message(f"The connector {name} did not take the call: {error}")
            ) from None
        except Exception as error:
            if _is_server_error(error):
                if self._connector.url and "session" in str(error).lower():
                    # Many servers that have forgotten a session say so in a message, and not by the status for it.
                    connection.closing.set()
                raise ConnectorError(
                    self._scrubbed_message(f"The connector {name} answered with an error: {error}")
                ) from None
            lost = f"The connector {name} gave no result: {_describe(error)}."
            raise OutcomeUnknown(self._scrubbed_message(lost, self._transport.diagnostics())) from None
        plain = result.model_dump(mode="json", by_alias=True, exclude_none=True)
        scrubbed: Answer = _scrubbed(plain, self._transport.scrub)
        return scrubbed

    async def _list(self, client: Client, connection: _Connection) -> ToolListing:
        tools = dict[str, ToolDefinition]()
        unusable = dict[str, str]()
        cursor = None
        count = 0
        while True:
            try:
                page = await client.list_tools(cursor=cursor)
            except MCPError as error:
                if error.code == types.METHOD_NOT_FOUND and not client.server_capabilities.tools:
                    return ToolListing()
                raise
            kept = {tool.name for tool in page.tools}
            for tool in _scrubbed(connection.listed, self._transport.scrub):
                count += 1
                if not _is_named(tool):
                    unusable[f"#{count}"] = f"it needs a printable name of up to {_MAX_NAME} characters"
                elif tool["name"] in tools or tool["name"] in unusable:
                    tools.pop(tool["name"], None)
                    unusable[tool["name"]] = "two tools have that name"
                elif _requires_a_task(tool):
                    unusable[tool["name"]] = "it runs only as an MCP task"
                elif _is_modern(client) and isinstance(tool.get("inputSchema"), dict) and tool["name"] not in kept:
                    unusable[tool["name"]] = "its schema has an invalid x-mcp-header"
                else:
                    tools[tool["name"]] = ToolDefinition(str(tool.get("description") or ""), tool.get("inputSchema"))
            # An empty page counts as a tool, so that a server cannot send pages without end.
            if not connection.listed:
                count += 1
            if count > MAX_TOOLS:
                raise ConnectorError(f"it lists over {MAX_TOOLS:,} tools")
            cursor = page.next_cursor
            if not cursor:
                return ToolListing(tools, unusable)

    def _start_failure(self, error: Exception) -> str:
        connector = self._connector
        problem = _describe(error)
        if isinstance(error, TimeoutError):
            waited = format_duration(connector.start_timeout)
            problem = f"it gave no answer in {waited}. If it needs longer, raise its `start_timeout`"
        failed = "cannot be used" if connector.url else "did not start"
        ending = "" if isinstance(error, NotCarriedOut | TackroomError) else "."
        return self._scrubbed_message(
            f"The connector {connector.name} {failed}: {problem}{ending}", self._transport.diagnostics()
        )

    def _scrubbed_message(self, *lines: str) -> str:
        return "\n".join(self._transport.scrub(line)[:_ERROR_CHARACTERS] for line in lines if line)


def _is_server_error(error: Exception) -> bool:
    """Whether the server sent this error. The SDK reports a reply that it could not read in the same way."""
    return type(error) is MCPError and error.code != types.PARSE_ERROR and not error.message.startswith("SSE stream")


def _is_modern(client: Client) -> bool:
    return client.protocol_version in MODERN_PROTOCOL_VERSIONS


def _is_named(tool: Any) -> bool:
    name = tool.get("name") if isinstance(tool, dict) else None
    return isinstance(name, str) and 0 < len(name) <= _MAX_NAME and name.isprintable()


def _requires_a_task(tool: Mapping[str, Any]) -> bool:
    execution = tool.get("execution")
    return isinstance(execution, dict) and execution.get("taskSupport") == "required"


def _innermost(error: BaseException) -> BaseException:
    return _innermost(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error


def _describe(error: BaseException) -> str:
    if isinstance(error, ValidationError):
        first = error.errors()[0]
        return f"its reply is not valid MCP ({'.'.join(map(str, first['loc']))}: {first['msg']})"
    if isinstance(error, MCPError) and error.message == "Connection closed":
        return "it ended"
    return str(error) or type(error).__name__


def _scrubbed(value: Any, scrub: Callable[[str], str]) -> Any:
    if isinstance(value, dict):
        return {scrub(key): _scrubbed(item, scrub) for key, item in value.items()}
    if isinstance(value, list):
        return [_scrubbed(item, scrub) for item in value]
    return scrub(value) if isinstance(value, str) else value
