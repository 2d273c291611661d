"""The tools of an MCP server: their names, their definitions and their results."""

import base64
import difflib
import json
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import field
from typing import Any

from tackroom.core.connectors import Connector, ConnectorError, ConnectorServer, ServerSessionLost, ToolDefinition
from tackroom.core.frozen import frozen
from tackroom.core.messages import Image
from tackroom.core.tool import CallContext, Effect, Intent, OutcomeUnknown, Preview, Tool, ToolResult, ToolSpec
from tackroom.core.util.ids import digest
from tackroom.harness.connectors.schemas import check_arguments, for_model, schema_problem
from tackroom.harness.images import image_of

MAX_IMAGES = 8
MAX_DESCRIPTION = 4000
_MAX_NAME_LENGTH = 64
_DIGEST_LENGTH = 8


def name_for_model(connector: str, tool: str) -> str:
    """Return the name that a model calls a connector's tool by.

    It depends on these two alone, so that no tool's name changes when another comes or goes.
    """
    joined = f"{connector}__{tool}"
    if (
        re.fullmatch(r"[A-Za-z][\w-]*", joined, re.ASCII)
        and len(joined) <= _MAX_NAME_LENGTH
        and joined.index("__") == len(connector)
    ):
        return joined
    legal = re.sub(r"[^A-Za-z0-9_-]", "_", joined if joined[0].isalpha() else f"_{joined}")
    suffix = digest(f"{connector}.{tool}")[:_DIGEST_LENGTH]
    return f"{legal[: _MAX_NAME_LENGTH - _DIGEST_LENGTH - 1]}_{suffix}"


def result_of(result: Mapping[str, Any]) -> ToolResult:
    """Convert the result of an MCP call."""
    images: list[Image] = []
    blocks = result.get("content", ())
    lines = [_block_text(block, images) for block in blocks]
    # A server that gives structured content should give the same as text, so it counts only where there is none.
    if "structuredContent" in result and not any(block["type"] == "text" for block in blocks):
        lines.append(json.dumps(result["structuredContent"], ensure_ascii=False))
    return ToolResult("\n".join(lines) or "[No content]", failed=bool(result.get("isError")), images=tuple(images))


def _block_text(block: Mapping[str, Any], images: list[Image]) -> str:
    """Return a content block as text. An image is appended to `images`."""
    match block:
        case {"type": "text", "text": str(text)}:
            return text
        case {"type": "image", "data": str(data)}:
            return _image(data, images)
        case {"type": "resource", "resource": {"uri": uri, "text": str(text)}}:
            return f"[{uri}]\n{text}"
        case {"type": "resource", "resource": {"blob": str(data), "mimeType": str(kind)}} if kind.startswith("image/"):
            return _image(data, images)
        case {"type": "resource", "resource": {"uri": uri}}:
            return f"[{uri} is binary, and is left out]"
        case {"type": "resource_link", "uri": uri}:
            return f"[Link: {' '.join(filter(None, (uri, block.get('name'), block.get('description'))))}]"
    return f"[Content of the type {block['type']} is left out]"


def _image(data: str, images: list[Image]) -> str:
    if len(images) >= MAX_IMAGES:
        return f"[An image is left out: a result may have {MAX_IMAGES}]"
    try:
        images.append(image_of(base64.b64decode(data)))
    except ValueError as error:
        return f"[An image is left out: {error}]"
    return f"[Image {len(images)}]"


def difference(before: ToolDefinition | None, after: ToolDefinition | None) -> list[str]:
    """Return the lines of a diff between two definitions of a tool."""

    def lines(each: ToolDefinition | None) -> list[str]:
        if each is None:
            return []
        schema = json.dumps(each.schema, indent=1, sort_keys=True, ensure_ascii=False)
        return [*each.description.split("\n"), *schema.split("\n")]

    found = list(difflib.unified_diff(lines(before), lines(after), lineterm="", n=1))[2:]
    return [line for line in found if not line.startswith("@@")]


class ConnectorTool(Tool):
    """One tool of an MCP server.

    It has two definitions. The model is shown the one that was pinned, and its arguments are checked by that one, so
    nothing of a changed definition reaches it. An approval is bound to the one that the server now gives.
    """

    def __init__(self, connector: Connector, server: ConnectorServer, name: str, pinned: ToolDefinition | None) -> None:
        self.connector = connector
        # None for a tool that is new.
        self.pinned = pinned
        self._server = server
        self._name = name
        self.name = f"{connector.name}.{name}"
        self.alias = name_for_model(connector.name, name)
        self._authorised: ToolDefinition | None = None

    @property
    def served(self) -> ToolDefinition | None:
        return self._server.listing.tools.get(self._name)

    @property
    def spec(self) -> ToolSpec:
        served = self.served or ToolDefinition("", {})
        return ToolSpec(self.name, served.description, served.schema)

    @property
    def shown(self) -> ToolSpec:
        assert self.pinned
        return ToolSpec(self.alias, self.pinned.description[:MAX_DESCRIPTION], for_model(self.pinned.schema))

    @property
    def effect(self) -> Effect:
        """The effect that the user has declared. What a server says of its own tools grants nothing."""
        return "idempotent" if self.connector.may_repeat(self._name) else "outside"

    def validate(self, arguments: Mapping[str, Any]) -> Mapping[str, Any]:
        if self.pinned:
            check_arguments(self.pinned.schema, arguments)
        return arguments

    async def intent(self, arguments: Mapping[str, Any]) -> Intent:
        # If it cannot be reached, running the call will say so.
        with suppress(ConnectorError):
            await self._server.ready()
        self._authorised = self.served
        return Intent(foreign=True, asks=self.served not in (None, self.pinned))

    async def preview(self, arguments: Mapping[str, Any], context: CallContext) -> Preview:
        if self.served in (None, self.pinned):
            return Preview()
        state = "has changed" if self.pinned else "is new"
        return Preview(
            f"This tool {state} since its connector was trusted. To accept that for good: "
            f"tackroom connectors accept {self.connector.name}\n" + "\n".join(difference(self.pinned, self.served))
        )

    async def run(self, arguments: Mapping[str, Any], context: CallContext) -> ToolResult:
        authorised = self._authorised
        try:
            with suppress(ServerSessionLost):
                return await self._call(authorised, arguments, context.key)
            return await self._call(authorised, arguments, context.key)
        except ConnectorError as error:
            return ToolResult(str(error), failed=True)
        except OutcomeUnknown as error:
            if self.effect != "idempotent":
                raise
            return ToolResult(f"{error}\nIt may have taken effect, and is safe to call again.", failed=True)

    async def _call(self, authorised: ToolDefinition | None, arguments: Mapping[str, Any], key: str) -> ToolResult:
        await self._server.ready()
        if self.served is None:
            return ToolResult("The server no longer has this tool. Nothing ran.", failed=True)
        if self.served != authorised:
            return ToolResult("The server has just changed this tool. Nothing ran. Send the call again.", failed=True)
        return result_of(await self._server.call(self._name, arguments, key))


@frozen
class Catalogue:
    """The tools of a server that its connector lets through."""

    connector: Connector
    tools: list[ConnectorTool] = field(default_factory=list)
    # The reason for each tool that cannot be used.
    left_out: dict[str, str] = field(default_factory=dict)


def catalogue_of(
    connector: Connector, server: ConnectorServer, pinned: Mapping[str, ToolDefinition], taken: set[str]
) -> Catalogue:
    """Build a connector's catalogue. `taken` holds the names that the model already has, and gains these tools'."""
    listing = server.listing
    catalogue = Catalogue(connector)
    catalogue.left_out.update({name: why for name, why in listing.unusable.items() if connector.offers(name)})
    for name in sorted(filter(connector.offers, listing.tools)):
        served = listing.tools[name]
        before = pinned.get(name)
        # A tool that was of no use when it was pinned has never been shown, and so is new.
        if before and before != served and schema_problem(before.schema):
            before = None
        tool = ConnectorTool(connector, server, name, before)
        clash = f"another tool is called {tool.alias}" if tool.alias in taken else None
        if problem := schema_problem(served.schema) or clash:
            catalogue.left_out[name] = problem
        else:
            taken.add(tool.alias)
            catalogue.tools.append(tool)
    return catalogue
