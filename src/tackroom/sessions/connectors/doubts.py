"""Settings of connectors that are valid, and probably not what was meant. Nothing here starts a server."""

from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import TYPE_CHECKING

from tackroom.core.config import AgentConfig
from tackroom.core.connectors import Connector, Listing
from tackroom.core.errors import UsageError, did_you_mean
from tackroom.core.hosts import HostPattern
from tackroom.policy.net import NetPolicy
from tackroom.policy.wildcards import wildcard_match
from tackroom.sessions.connectors.grants import own_config
from tackroom.sessions.connectors.pins import pins_of

if TYPE_CHECKING:
    from tackroom.manifest.load import Manifest
    from tackroom.runtime.project import Project


def connectors_in(manifest: "Manifest | None") -> dict[str, tuple[Connector, AgentConfig | None]]:
    """Each with the first agent that uses it."""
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


def manifest_doubts(home: Path, project: "Project", manifest: "Manifest") -> list[str]:
    found = [
        f"No agent uses the connector {name}. Add it to an agent's `harness.connectors`."
        for name, (_, agent) in connectors_in(manifest).items()
        if agent is None
    ]
    for agent in map(manifest.config, manifest.agents):
        for connector in agent.connectors:
            pins = pins_of(home, str(project.root), connector)
            found += doubts_about(connector, agent, Listing(pins.seen) if pins else None)
    return list(dict.fromkeys(found))


def doubts_about(connector: Connector, agent: AgentConfig, listing: Listing | None) -> Iterator[str]:
    name, network = connector.name, NetPolicy(own_config(connector, agent).policy)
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
                yield f"The connector {name} has no tool '{pattern}', which its `{key}` names. {_hint(pattern, served)}"
    yield from _idle_rules(connector, listing, agent)


def _idle_rules(connector: Connector, listing: Listing, agent: AgentConfig) -> Iterator[str]:
    tools = {f"{connector.name}.{name}": each.schema for name, each in listing.tools.items()}
    for rule in (rule for rule in agent.policy.rules if rule.tool.startswith(f"{connector.name}.")):
        schemas = [schema for name, schema in tools.items() if wildcard_match(name, rule.tool)]
        never = f"{rule.source}: the rule '{rule.text}' matches nothing:"
        if not schemas:
            yield f"{never} the server has no such tool. {_hint(rule.tool, list(tools))}"
        known = [each.get("properties") if isinstance(each, dict) else None for each in schemas]
        if schemas and rule.pattern and all(isinstance(each, dict) for each in known):
            arguments = [argument for each in known for argument in each or ()]
            for argument in sorted(rule.named_patterns.keys() - {*arguments}):
                yield f"{never} {rule.tool} has no argument '{argument}'. {_hint(argument, arguments)}"


def _hint(word: str, known: Sequence[str]) -> str:
    hint = did_you_mean(word, known)
    return hint if len(hint) < 300 else "To see what it has: tackroom connectors tools"
