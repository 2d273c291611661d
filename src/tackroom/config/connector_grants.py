"""The settings of a connector's own sandbox, which has no agent."""

import os
import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from tackroom.core.config.agent import NO_SANDBOX, AgentConfig, PolicyConfig
from tackroom.core.config.rules import Rule
from tackroom.core.connectors import Connector
from tackroom.core.grants import Mount
from tackroom.policy.wildcards import wildcard_match


def own_config(connector: Connector, agent: AgentConfig) -> AgentConfig:
    """The settings of a connector's sandbox. It has none of the agent's grants, and all of its denials."""
    source = f"the connector {connector.name}"
    denials = [rule for rule in agent.policy.all_rules if rule.decision == "deny" and rule.tool in ("net", "read")]
    opened = [Rule("allow", f"net({host})", source) for host in connector.net]
    sandbox = connector.sandbox
    grants = connector.grants
    if sandbox is None:
        sandbox = agent.sandbox if agent.sandbox not in (None, NO_SANDBOX) else "bwrap"
        grants = replace(grants, image=agent.grants.image, oci_runtime=agent.grants.oci_runtime)
    policy = PolicyConfig((*denials, *opened), network_source=source, above=agent.policy.of_organisation)
    return AgentConfig("", connector.name, sandbox=sandbox, policy=policy, grants=grants, secrets=connector.secrets)


def is_about(rule: Rule, connector: Connector) -> bool:
    """Whether the rule could match some tool of this connector."""
    start, star, _ = rule.tool.partition("*")
    prefix = f"{connector.name}."
    return start.startswith(prefix) or bool(star and wildcard_match(prefix, f"{start}*"))


def with_programs_files(connector: Connector, project: str) -> Connector:
    """Mount the interpreter and the script that a Python program's command names, so that its server sees them."""
    if connector.folder is None or not connector.command:
        return connector
    command = list(connector.command)
    wanted = list[Path]()
    if Path(command[0]).parent == Path(sys.executable).parent:
        wanted += [Path(sys.base_prefix), Path(sys.prefix)]
    for place, word in enumerate(command):
        named = os.path.isabs(word) or (not project and (place > 0 or "/" in word))
        path = os.path.normpath(os.path.join(connector.folder, word))
        if named and os.path.isfile(path):
            command[place] = path
            wanted.append(Path(path))
    mounts = (*connector.grants.mounts, *_missing_mounts(wanted, connector, project))
    return replace(connector, command=tuple(command), grants=replace(connector.grants, mounts=mounts))


def _missing_mounts(wanted: list[Path], connector: Connector, project: str) -> Iterator[Mount]:
    mounted = [*filter(None, ("/usr", "/bin", project)), *(mount.target for mount in connector.grants.mounts)]
    for path in wanted:
        if not any(path.is_relative_to(directory) for directory in mounted):
            mounted.append(str(path))
            yield Mount(os.path.realpath(path), str(path))
