"""Opening an agent's MCP servers as a capability of its session."""

import asyncio
from collections.abc import Iterator, Sequence
from contextlib import AsyncExitStack

from tackroom.config.connector_pins import Definitions, pins_of
from tackroom.core.config.agent import AgentConfig
from tackroom.core.connectors import Connector
from tackroom.core.errors import StoreError, TackroomError
from tackroom.harness.base import Capability
from tackroom.harness.connectors.capability import Connectors
from tackroom.harness.connectors.tools import Catalogue, catalogue_of
from tackroom.policy.wildcards import wildcard_match
from tackroom.runtime.mcp.client import McpClient
from tackroom.sessions.assembly.capabilities import CapabilityContext
from tackroom.sessions.connectors.lint import check_restrictions
from tackroom.sessions.connectors.servers import ServerLocation, open_server
from tackroom.sessions.connectors.warnings import warnings_about

_NAMED_IN_A_NOTE = 8


async def open_connectors(context: CapabilityContext) -> Capability:
    config = context.config
    on_note = context.on_note
    location = ServerLocation(
        home=context.home,
        owner=context.session,
        project=context.project,
        base=context.base,
        on_note=context.on_note,
        journal=context.journal,
        variables=context.variables,
        early_events=context.early_events,
    )
    clients = await open_servers(location, [(connector, config) for connector in config.connectors], context.stack)
    catalogues = []
    taken = {*config.functions}
    for connector, client in zip(config.connectors, clients, strict=True):
        if isinstance(client, McpClient):
            pinned = pinned_tools(location, connector)
            check_restrictions(connector, config, client.listing, pinned)
            catalogues.append(catalogue_of(connector, client, pinned, taken))
            for warning in tool_warnings(catalogues[-1], client, config, pinned):
                on_note(warning)
        elif connector.optional and not isinstance(client, StoreError):
            on_note(f"{client}\nIt is optional, so the session goes on without it.")
        else:
            raise client
    denials = [rule.tool for rule in config.policy.all_rules if rule.decision == "deny" and rule.pattern is None]
    return Connectors(catalogues, lambda name: any(wildcard_match(name, pattern) for pattern in denials))


async def open_servers(
    location: ServerLocation, wanted: Sequence[tuple[Connector, AgentConfig]], stack: AsyncExitStack
) -> list[McpClient | TackroomError]:
    """Open the servers concurrently, since each may take seconds to start. One that fails gives its error."""

    async def attempt(connector: Connector, agent: AgentConfig, own: AsyncExitStack) -> McpClient | TackroomError:
        try:
            return await open_server(location, connector, agent, own)
        except TackroomError as error:
            await own.aclose()
            return error

    stacks = [await stack.enter_async_context(AsyncExitStack()) for _ in wanted]
    async with asyncio.TaskGroup() as group:
        tasks = [group.create_task(attempt(*pair, own)) for pair, own in zip(wanted, stacks, strict=True)]
    return [task.result() for task in tasks]


def pinned_tools(location: ServerLocation, connector: Connector) -> Definitions:
    pins = pins_of(location.home, location.project, connector)
    return pins.pinned if pins else {}


def tool_warnings(found: Catalogue, client: McpClient, agent: AgentConfig, pinned: Definitions) -> Iterator[str]:
    """What a person should know of a server's tools before a model uses them."""
    connector = found.connector
    name = found.connector.name
    for tool, why in found.left_out.items():
        yield f"The tool {name}.{tool} is left out: {why}."
    if differing := [tool.name for tool in found.tools if tool.pinned != tool.served]:
        listed = ", ".join(differing[:_NAMED_IN_A_NOTE])
        if len(differing) > _NAMED_IN_A_NOTE:
            listed += " and more"
        yield (
            f"Changed or new since {name} was trusted: {listed}. The model is not shown that, and each call asks. "
            f"To see it and accept it: tackroom connectors accept {name}"
        )
    yield from warnings_about(connector, agent, client.listing, pinned)
