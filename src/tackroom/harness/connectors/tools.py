"""One tool of a server.

It has two definitions. The model is shown the one that was pinned, and its arguments are checked by that one, so no
word of a changed definition reaches it. An approval is bound to the one that the server now gives.
"""

import difflib
import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import field
from typing import Any

from tackroom.core.connectors import Connector, ConnectorError, Definition, Forgotten, Server
from tackroom.core.frozen import frozen
from tackroom.core.tool import CallContext, Effect, Intent, OutcomeUnknown, Preview, Tool, ToolResult, ToolSpec
from tackroom.harness.connectors.names import name_for_model
from tackroom.harness.connectors.results import result_of
from tackroom.harness.connectors.schemas import check_arguments, for_model, schema_problem

MAX_DESCRIPTION = 4000


def difference(before: Definition | None, after: Definition | None) -> list[str]:
    def lines(each: Definition | None) -> list[str]:
        schema = json.dumps(each.schema, indent=1, sort_keys=True, ensure_ascii=False) if each else ""
        return [*each.description.split("\n"), *schema.split("\n")] if each else []

    found = list(difflib.unified_diff(lines(before), lines(after), lineterm="", n=1))[2:]
    return [line for line in found if not line.startswith("@@")]


class ServedTool(Tool):
    """`pinned` is None for a tool that is new."""

    def __init__(self, connector: Connector, server: Server, name: str, pinned: Definition | None) -> None:
        self.connector, self.pinned, self._server, self._name = connector, pinned, server, name
        self.name, self.alias = f"{connector.name}.{name}", name_for_model(connector.name, name)
        self._judged: Definition | None = None

    @property
    def served(self) -> Definition | None:
        return self._server.listing.tools.get(self._name)

    @property
    def spec(self) -> ToolSpec:
        served = self.served or Definition("", {})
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
            with suppress(Forgotten):
                return await self._call(judged, arguments, context.key)
            return await self._call(judged, arguments, context.key)
        except ConnectorError as error:
            return ToolResult(str(error), failed=True)
        except OutcomeUnknown as error:
            if self.effect != "idempotent":
                raise
            return ToolResult(f"{error}\nIt may have taken effect, and is safe to call again.", failed=True)

    async def _call(self, judged: Definition | None, arguments: Mapping[str, Any], key: str) -> ToolResult:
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


def catalogue_of(connector: Connector, server: Server, pinned: Mapping[str, Definition], taken: set[str]) -> Catalogue:
    """`taken` holds the names that the model already has, and gains these tools'."""
    listing, found = server.listing, Catalogue(connector)
    found.left_out.update({name: why for name, why in listing.unusable.items() if connector.offers(name)})
    for name in sorted(filter(connector.offers, listing.tools)):
        served, before = listing.tools[name], pinned.get(name)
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
