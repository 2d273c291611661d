"""Warnings about connector settings that are valid, and probably not what was meant. Nothing here starts a server."""

from collections.abc import Iterator
from fnmatch import fnmatchcase
from pathlib import Path
from typing import TYPE_CHECKING

from tackroom.config.connector_grants import own_config
from tackroom.config.connector_pins import Definitions, pins_of
from tackroom.core.config.agent import AgentConfig
from tackroom.core.connectors import Connector, ToolListing
from tackroom.core.errors import UsageError
from tackroom.core.util.network import HostPattern
from tackroom.policy.net import NetPolicy
from tackroom.sessions.connectors.lint import check_restrictions, hint, mismatches

if TYPE_CHECKING:
    from tackroom.manifest.load import Manifest
    from tackroom.runtime.git.project import Project


def connectors_in(manifest: "Manifest | None") -> dict[str, tuple[Connector, AgentConfig | None]]:
    """A manifest's connectors by name, each with the first agent that uses it."""
    found: dict[str, tuple[Connector, AgentConfig | None]] = {}
    if manifest is None:
        return found
    for name, keys in manifest.keys.connectors.items():
        user = next((agent for agent, each in manifest.agents.items() if name in each.harness.connectors), None)
        try:
            connector = keys.connector(name, manifest.keys.secrets, manifest.path.parent)
        except UsageError as error:
            raise UsageError(f"{manifest.where('connectors', name)}: {error}") from None
        found[name] = connector, manifest.config(user) if user else None
    return found


def manifest_warnings(home: Path, project: "Project", manifest: "Manifest") -> list[str]:
    """The warnings for a manifest, by the tools that were last seen. Raises for a restriction that fits none."""
    found = [
        f"No agent uses the connector {name}. Add it to an agent's `harness.connectors`."
        for name, (_, agent) in connectors_in(manifest).items()
        if agent is None
    ]
    for agent in map(manifest.config, manifest.agents):
        for connector in agent.connectors:
            if pins := pins_of(home, str(project.root), connector):
                check_restrictions(connector, agent, ToolListing(pins.seen), pins.pinned)
                found += warnings_about(connector, agent, ToolListing(pins.seen), pins.pinned)
            else:
                found += warnings_about(connector, agent, None, {})
    return list(dict.fromkeys(found))


def warnings_about(
    connector: Connector, agent: AgentConfig, listing: ToolListing | None, pinned: Definitions
) -> Iterator[str]:
    name = connector.name
    network = NetPolicy(own_config(connector, agent).policy)
    for_setup = {host for step in connector.grants.setup for host in step.net}
    for secret in connector.secrets if connector.command else ():
        if not any(network.opens(HostPattern.parse(host)) or host in for_setup for host in secret.hosts):
            hosts = ", ".join(secret.hosts)
            yield f"The secret {secret.name} is for {hosts}, which is not in the `net` of the connector {name}."
    if listing is None:
        return
    served = [*listing.tools, *listing.unusable]
    for key, patterns in (("tools", connector.tools), ("idempotent", connector.idempotent)):
        for pattern in patterns:
            if pattern != "*" and not any(fnmatchcase(tool, pattern) for tool in served):
                yield f"The connector {name} has no tool '{pattern}', which its `{key}` names. {hint(pattern, served)}"
    for mismatch in mismatches(connector, agent, listing, pinned):
        if not mismatch.is_error:
            yield f"{mismatch.rule.source}: the rule '{mismatch.rule.text}' matches nothing: {mismatch.problem}"
