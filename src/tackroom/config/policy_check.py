"""A dry run of a policy: what it would decide of one call, with no session."""

from collections.abc import Mapping
from typing import Any, Literal
from urllib.parse import urlsplit

from tackroom.config.connector_pins import pins_of
from tackroom.core.config.agent import AgentConfig
from tackroom.core.egress import NetRequest
from tackroom.core.errors import UsageError, did_you_mean
from tackroom.core.tool import Intent, InvalidArguments
from tackroom.core.util.home import tackroom_home
from tackroom.core.util.network import canonical_host, usual_port
from tackroom.harness.tools import BUILT_IN
from tackroom.policy.decide import Decision
from tackroom.policy.net import NetPolicy
from tackroom.runtime.git.project import Project
from tackroom.steps.authorise import decide_call


async def check_call(config: AgentConfig, project: Project, tool: str, arguments: Mapping[str, Any]) -> Decision:
    if tool == "net" or (tool == "fetch" and tool in config.tools):
        return NetPolicy(config.policy).decide(_net_request(arguments))
    if tool in config.functions:
        return decide_call(config, tool, arguments=arguments, intent=Intent(), root=str(project.root), links={})
    if any(tool.startswith(f"{connector.name}.") for connector in config.connectors):
        return _check_connector_call(config, project, tool, arguments)
    if tool not in BUILT_IN:
        known = [*BUILT_IN, *(f"{connector.name}.{tool.rpartition('.')[2]}" for connector in config.connectors)]
        raise UsageError(f"There is no tool called '{tool}'. {did_you_mean(tool, known)}")
    if tool not in config.tools:
        return Decision("deny", f"the agent has no tool called '{tool}'", "harness.tools")
    # Only a command or a path bears on the decision, so a person need not type a file's content.
    filler = {"write": {"content": ""}, "edit": {"old": "", "new": ""}}.get(tool, {})
    try:
        valid = BUILT_IN[tool].validate({**filler, **arguments})
    except InvalidArguments as error:
        raise UsageError(f"The arguments do not fit {tool}: {error}.") from None
    intent = await BUILT_IN[tool].intent(valid)
    links = {path: str((project.root / path).resolve()) for path in (intent.reads, intent.writes) if path}
    return decide_call(config, tool, arguments=valid, intent=intent, root=str(project.root), links=links)


def _check_connector_call(config: AgentConfig, project: Project, tool: str, arguments: Mapping[str, Any]) -> Decision:
    """Decide a connector's call without starting its server, by the tools that were last seen, if any."""
    name, _, served = tool.partition(".")
    connector = next(connector for connector in config.connectors if connector.name == name)
    if not connector.offers(served):
        return Decision("deny", f"the agent has no tool called '{tool}'", f"connectors.{name}.tools")
    pins = pins_of(tackroom_home(), str(project.root), connector)
    if pins and served not in pins.seen:
        hint = did_you_mean(tool, [f"{name}.{each}" for each in pins.seen])[:500]
        raise UsageError(f"When it last ran, {name} had no tool called '{served}'. {hint}")
    intent = Intent(foreign=True, asks=bool(pins and served in pins.differing))
    return decide_call(config, tool, arguments=arguments, intent=intent, root=str(project.root), links={})


def _net_request(arguments: Mapping[str, Any]) -> NetRequest:
    try:
        address = urlsplit(str(arguments.get("url") or f"https://{arguments['host']}"))
        scheme: Literal["http", "https"] = "http" if address.scheme == "http" else "https"
        port = int(arguments.get("port") or address.port or usual_port(scheme))
        method = str(arguments.get("method", "GET")).upper()
        return NetRequest(
            host=canonical_host(address.hostname or ""),
            port=port,
            method=method,
            scheme=scheme,
            target=address.path or "/",
        )
    except (KeyError, TypeError, ValueError):
        raise UsageError('Give the request as \'{"method": "GET", "url": "https://example.com/path"}\'.') from None
