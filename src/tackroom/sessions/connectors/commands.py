"""The commands on connectors outside a session: list their tools, accept changes, and log in."""

from collections.abc import Callable, Sequence
from contextlib import AsyncExitStack
from dataclasses import replace
from pathlib import Path
from typing import Literal

from tackroom.config import connector_pins
from tackroom.config.load import configure, find_manifest
from tackroom.config.overrides import Overrides
from tackroom.core.config.agent import AgentConfig
from tackroom.core.connectors import Connector
from tackroom.core.errors import UsageError, did_you_mean
from tackroom.core.frozen import frozen
from tackroom.core.tool import Intent
from tackroom.core.util.ids import new_session_id
from tackroom.harness.connectors.tools import ConnectorTool, catalogue_of, difference
from tackroom.manifest.connectors import connectors_from_program
from tackroom.runtime.git.project import Project
from tackroom.runtime.mcp.logins import StoredLogin
from tackroom.sessions.connectors.lint import check_restrictions
from tackroom.sessions.connectors.warnings import connectors_in
from tackroom.steps.authorise import decide_call

ConnectorAndAgent = tuple[Connector, AgentConfig]


@frozen
class ConnectorSummary:
    """One connector, as the list of them shows it."""

    name: str
    command: tuple[str, ...]
    url: str | None
    agents: list[str]
    # How many tools are pinned, or None before the first use.
    pinned: int | None
    # The tools that were last seen changed or new.
    differing: list[str]
    logged_in: bool


@frozen
class ToolReport:
    """One of a server's tools, as the list of them shows it."""

    name: str
    model_name: str
    state: Literal["pinned", "changed", "new"]
    # The policy's decision on a call that no rule on arguments matches.
    decision: str
    idempotent: bool
    description: str
    parameters: object


@frozen
class ServerInspection:
    """What starting one server and listing its tools has found."""

    name: str
    error: str | None = None
    revision: str = ""
    tools: tuple[ToolReport, ...] = ()
    notes: tuple[str, ...] = ()


@frozen
class ToolChange:
    """A tool whose definition differs from its pin."""

    tool: str
    state: Literal["changed", "new"]
    diff: list[str]


def summaries(home: Path, project: Project, overrides: Overrides) -> list[ConnectorSummary]:
    if (manifest := find_manifest(project, overrides.manifest)) is None:
        return []
    found = []
    for name, (connector, _) in connectors_in(manifest).items():
        agents = [agent for agent, keys in manifest.agents.items() if name in keys.harness.connectors]
        pins = connector_pins.pins_of(home, str(project.root), connector)
        count = len(pins.pinned) if pins else None
        differing = pins.differing if pins else []
        logged_in = bool(connector.oauth and StoredLogin(home, connector.url).read().get("tokens"))
        found.append(
            ConnectorSummary(
                name=name,
                command=connector.command,
                url=connector.url or None,
                agents=agents,
                pinned=count,
                differing=differing,
                logged_in=logged_in,
            )
        )
    return found


def trusted_connectors(home: Path, project: Project, overrides: Overrides, name: str | None) -> list[ConnectorAndAgent]:
    """The named connector, or all that some agent uses. Only those were shown to the user, so only those may run."""
    manifest = find_manifest(project, overrides.manifest)
    known = connectors_in(manifest)
    if name is not None and name not in known:
        raise UsageError(f"There is no connector called '{name}'. {did_you_mean(name, known)}")
    if manifest and overrides.agent:
        agent = manifest.config(manifest.choose(overrides.agent))
        known = {key: (each, agent if each in agent.connectors else None) for key, (each, _) in known.items()}
    used = [(each, agent) for each, agent in known.values() if agent and name in (None, each.name)]
    if name is not None and not used:
        who = f"The agent '{overrides.agent}' does not use" if overrides.agent else "No agent uses"
        raise UsageError(f"{who} the connector {name}. Add it to `harness.connectors`.")
    if used:
        # This raises unless the manifest is trusted.
        configure(home, project, replace(overrides, agent=used[0][1].name, model=""), lambda _: None)
    return used


async def inspect_servers(
    home: Path, project: Project, wanted: Sequence[ConnectorAndAgent], on_note: Callable[[str], None]
) -> list[ServerInspection]:
    """Start each server, list its tools and end it. Tools that were never pinned are pinned now."""
    from tackroom.sessions.connectors.opening import open_servers, pinned_tools, tool_warnings
    from tackroom.sessions.connectors.servers import ServerLocation

    location = ServerLocation(
        home=home, owner=f"alone-{new_session_id()}", project=str(project.root), base=None, on_note=on_note
    )
    found = []
    async with AsyncExitStack() as stack:
        for (connector, agent), client in zip(wanted, await open_servers(location, wanted, stack), strict=True):
            if isinstance(client, Exception):
                found.append(ServerInspection(connector.name, str(client)))
                continue
            pinned = pinned_tools(location, connector)
            listed = catalogue_of(connector, client, pinned, {*agent.functions})
            tools = tuple(_report(tool, agent, project) for tool in listed.tools)
            notes = tuple(tool_warnings(listed, client, agent, pinned))
            # The tools are listed in spite of a wrong rule, since the list is what a person corrects it by.
            problem = None
            try:
                check_restrictions(connector, agent, client.listing, pinned)
            except UsageError as error:
                problem = str(error)
            found.append(
                ServerInspection(name=connector.name, error=problem, revision=client.revision, tools=tools, notes=notes)
            )
    return found


def _report(tool: ConnectorTool, agent: AgentConfig, project: Project) -> ToolReport:
    differs = tool.pinned != tool.served
    spec = tool.spec
    decision = decide_call(
        agent, tool=tool.name, arguments={}, intent=Intent(foreign=True, asks=differs), root=str(project.root), links={}
    ).decision
    state: Literal["pinned", "changed", "new"] = "pinned"
    if differs:
        state = "changed" if tool.pinned else "new"
    repeats = tool.effect == "idempotent"
    return ToolReport(
        name=tool.name,
        model_name=tool.alias,
        state=state,
        decision=decision,
        idempotent=repeats,
        description=spec.description,
        parameters=spec.parameters,
    )


async def unaccepted(
    home: Path, project: Project, overrides: Overrides, name: str, *, afresh: bool
) -> list[connector_pins.Pins]:
    """The pins of this name whose servers were last seen to differ. The server is asked again if `afresh`, or none."""
    root = str(project.root)
    manifest = find_manifest(project, overrides.manifest)
    if manifest is None or name not in manifest.keys.connectors:
        programs = [*connector_pins.pins_named(home, root, name), *connector_pins.pins_named(home, "", name)]
        if not programs:
            hint = did_you_mean(name, manifest.keys.connectors if manifest else ())
            raise UsageError(f"There is no connector called '{name}'. {hint}")
        return [each for each in programs if each.differing]
    used = trusted_connectors(home, project, overrides, name)
    pins = connector_pins.pins_of(home, root, used[0][0])
    if afresh or not (pins and pins.differing):
        if error := (await inspect_servers(home, project, used, lambda _: None))[0].error:
            raise UsageError(error)
        pins = connector_pins.pins_of(home, root, used[0][0])
    return [pins] if pins and pins.differing else []


def changes_in(pins: connector_pins.Pins) -> list[ToolChange]:
    return [
        ToolChange(
            f"{pins.connector}.{name}",
            "changed" if name in pins.pinned else "new",
            difference(pins.pinned.get(name), pins.seen[name]),
        )
        for name in pins.differing
    ]


def accept(home: Path, shown: connector_pins.Pins) -> None:
    """Pin exactly what the person was shown, whatever the server gives by now."""
    connector_pins.save(home, replace(shown, pinned=shown.seen))


def with_login(home: Path, project: Project, overrides: Overrides, name: str, *, trusted: bool = True) -> Connector:
    """The connector to log in to or out of. `name` may be a URL, for a Python program's connector."""
    if "://" in name:
        return connectors_from_program({"server": {"url": name}}, {})[0]
    manifest = find_manifest(project, overrides.manifest)
    known = connectors_in(manifest)
    if name in known and not trusted:
        connector = known[name][0]
    else:
        connector = trusted_connectors(home, project, overrides, name)[0][0]
    if connector.oauth is None or connector.oauth.grant != "authorization_code":
        way = "runs a command" if connector.command else "signs in by its secrets"
        raise UsageError(f"The connector {name} {way}, and has no login.")
    return connector


async def log_in(home: Path, connector: Connector, show: Callable[[str], None]) -> bool:
    from tackroom.runtime.mcp import browser

    return await browser.log_in(connector, StoredLogin(home, connector.url), show)


def log_out(home: Path, connector: Connector) -> bool:
    return StoredLogin(home, connector.url).forget()
