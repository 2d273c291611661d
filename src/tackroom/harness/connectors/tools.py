"""One tool of a server.

It has two definitions. The model is shown the one that was pinned, and its arguments are checked by that one, so no
word of a changed definition reaches it. An approval is bound to the one that the server now gives.
"""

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

_LONGEST = 64
_MARK = 8


def name_for_model(connector: str, tool: str) -> str:
    """It depends on these two alone, so that no tool's name changes when another comes or goes."""
    joined = f"{connector}__{tool}"
    if (
        re.fullmatch(r"[A-Za-z][\w-]*", joined, re.ASCII)
        and len(joined) <= _LONGEST
        and joined.index("__") == len(connector)
    ):
        return joined
    legal = re.sub(r"[^A-Za-z0-9_-]", "_", joined if joined[0].isalpha() else f"_{joined}")
    return f"{legal[: _LONGEST - _MARK - 1]}_{digest(f'{connector}.{tool}')[:_MARK]}"


MAX_IMAGES = 8


def result_of(result: Mapping[str, Any]) -> ToolResult:
    images: list[Image] = []
    blocks = result.get("content", ())
    lines = [_worded(block, images) for block in blocks]
    # A server that gives structured content should give the same as text, so it counts only where there is none.
    if "structuredContent" in result and not any(block["type"] == "text" for block in blocks):
        lines.append(json.dumps(result["structuredContent"], ensure_ascii=False))
    return ToolResult("\n".join(lines) or "[No content]", failed=bool(result.get("isError")), images=tuple(images))


def _worded(block: Mapping[str, Any], images: list[Image]) -> str:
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
    from tackroom.harness.images import image_of

    if len(images) >= MAX_IMAGES:
        return f"[An image is left out: a result may have {MAX_IMAGES}]"
    try:
        images.append(image_of(base64.b64decode(data)))
    except ValueError as error:
        return f"[An image is left out: {error}]"
    return f"[Image {len(images)}]"


MAX_DESCRIPTION = 4000


def difference(before: ToolDefinition | None, after: ToolDefinition | None) -> list[str]:
    def lines(each: ToolDefinition | None) -> list[str]:
        schema = json.dumps(each.schema, indent=1, sort_keys=True, ensure_ascii=False) if each else ""
        return [*each.description.split("\n"), *schema.split("\n")] if each else []

    found = list(difflib.unified_diff(lines(before), lines(after), lineterm="", n=1))[2:]
    return [line for line in found if not line.startswith("@@")]


class ServedTool(Tool):
    """`pinned` is None for a tool that is new."""

    def __init__(self, connector: Connector, server: ConnectorServer, name: str, pinned: ToolDefinition | None) -> None:
        self.connector = connector
        self.pinned = pinned
        self._server = server
        self._name = name
        self.name = f"{connector.name}.{name}"
        self.alias = name_for_model(connector.name, name)
        self._judged: ToolDefinition | None = None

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
        """The user's word alone counts. What a server says of its own tools grants nothing."""
        return "idempotent" if self.connector.may_repeat(self._name) else "outside"

    def validate(self, arguments: Mapping[str, Any]) -> Mapping[str, Any]:
        if self.pinned:
            check_arguments(self.pinned.schema, arguments)
        return arguments

    async def intent(self, arguments: Mapping[str, Any]) -> Intent:
        # If it cannot be reached, running the call will say so.
        with suppress(ConnectorError):
            await self._server.ready()
        self._judged = self.served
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
        judged = self._judged
        try:
            with suppress(ServerSessionLost):
                return await self._call(judged, arguments, context.key)
            return await self._call(judged, arguments, context.key)
        except ConnectorError as error:
            return ToolResult(str(error), failed=True)
        except OutcomeUnknown as error:
            if self.effect != "idempotent":
                raise
            return ToolResult(f"{error}\nIt may have taken effect, and is safe to call again.", failed=True)

    async def _call(self, judged: ToolDefinition | None, arguments: Mapping[str, Any], key: str) -> ToolResult:
        await self._server.ready()
        if self.served is None:
            return ToolResult("The server no longer has this tool. Nothing ran.", failed=True)
        if self.served != judged:
            return ToolResult("The server has just changed this tool. Nothing ran. Send the call again.", failed=True)
        return result_of(await self._server.call(self._name, arguments, key))


@frozen
class Catalogue:
    """A server's tools that its connector lets through. `left_out` gives the reason for each that is of no use."""

    connector: Connector
    tools: list[ServedTool] = field(default_factory=list)
    left_out: dict[str, str] = field(default_factory=dict)


def catalogue_of(
    connector: Connector, server: ConnectorServer, pinned: Mapping[str, ToolDefinition], taken: set[str]
) -> Catalogue:
    """`taken` holds the names that the model already has, and gains these tools'."""
    listing = server.listing
    found = Catalogue(connector)
    found.left_out.update({name: why for name, why in listing.unusable.items() if connector.offers(name)})
    for name in sorted(filter(connector.offers, listing.tools)):
        served = listing.tools[name]
        before = pinned.get(name)
        # A tool that was of no use when it was pinned has never been shown, and so is new.
        before = before if before == served or (before and not schema_problem(before.schema)) else None
        tool = ServedTool(connector, server, name, before)
        clash = f"another tool is called {tool.alias}" if tool.alias in taken else None
        if problem := schema_problem(served.schema) or clash:
            found.left_out[name] = problem
        else:
            taken.add(tool.alias)
            found.tools.append(tool)
    return found
