"""Asking what a policy would decide, and what a change to a manifest newly grants, with no session."""

import math
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any, Literal
from urllib.parse import urlsplit

from tackroom.core.config import AgentConfig
from tackroom.core.egress import NetRequest
from tackroom.core.errors import UsageError, did_you_mean
from tackroom.core.frozen import frozen
from tackroom.core.hosts import canonical_host
from tackroom.core.tool import Intent, InvalidArguments
from tackroom.core.units import format_duration, format_usd
from tackroom.harness.tools import BUILT_IN
from tackroom.manifest import FILE_NAME
from tackroom.manifest.load import Manifest, parse_manifest
from tackroom.policy.decide import Decision
from tackroom.policy.net import NetPolicy
from tackroom.runtime.git import Git
from tackroom.runtime.project import Project
from tackroom.sessions.configure import find_manifest
from tackroom.sessions.connectors.pins import pins_of
from tackroom.sessions.home import tackroom_home
from tackroom.sessions.trust import UNASKED, grants_of
from tackroom.steps.authorise import decide_call

_EMPTY = b"version: 1"
_LOOSEST_LAST = ("deny", "ask", "allow")


@frozen
class PolicyDiff:
    granted: list[str]
    narrowed: list[str]


async def check_call(config: AgentConfig, project: Project, tool: str, arguments: Mapping[str, Any]) -> Decision:
    if tool in ("net", "fetch") and (tool == "net" or tool in config.tools):
        return NetPolicy(config.policy).decide(_net_request(arguments))
    if tool in config.functions:
        return decide_call(config, tool, arguments, Intent(), str(project.root), {})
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
    return decide_call(config, tool, valid, intent, str(project.root), links)


def _check_connector_call(config: AgentConfig, project: Project, tool: str, arguments: Mapping[str, Any]) -> Decision:
    """No server is started. It goes by the tools that were last seen, where there are any."""
    name, _, served = tool.partition(".")
    connector = next(connector for connector in config.connectors if connector.name == name)
    if not connector.offers(served):
        return Decision("deny", f"the agent has no tool called '{tool}'", f"connectors.{name}.tools")
    pins = pins_of(tackroom_home(), str(project.root), connector)
    if pins and served not in pins.seen:
        hint = did_you_mean(tool, [f"{name}.{each}" for each in pins.seen])[:500]
        raise UsageError(f"When it last ran, {name} had no tool called '{served}'. {hint}")
    intent = Intent(foreign=True, asks=bool(pins and served in pins.differing))
    return decide_call(config, tool, arguments, intent, str(project.root), {})


def _net_request(arguments: Mapping[str, Any]) -> NetRequest:
    try:
        address = urlsplit(str(arguments.get("url") or f"https://{arguments['host']}"))
        scheme: Literal["http", "https"] = "http" if address.scheme == "http" else "https"
        port = int(arguments.get("port") or address.port or (80 if scheme == "http" else 443))
        method = str(arguments.get("method", "GET")).upper()
        return NetRequest(canonical_host(address.hostname or ""), port, method, scheme, address.path or "/")
    except (KeyError, TypeError, ValueError):
        raise UsageError('Give the request as \'{"method": "GET", "url": "https://example.com/path"}\'.') from None


def diff_policy(project: Project, chosen: Path | None, revision: str) -> PolicyDiff:
    now = find_manifest(project, chosen) or parse_manifest(_EMPTY, project.root / FILE_NAME, FILE_NAME)
    git = Git.users(project.root)
    if not project.is_repository or revision.startswith("-") or git.commit(revision) is None:
        raise UsageError(f"'{revision}' is not a commit of {project.root}. Name one, such as HEAD or main.")
    if not now.path.resolve().is_relative_to(project.root):
        raise UsageError(f"{now.label} is outside the repository, so it has no earlier version there.")
    name = f"{revision}:{now.path.resolve().relative_to(project.root).as_posix()}"
    shown = git.attempt("cat-file", "blob", name)
    before = parse_manifest(shown.stdout if shown.returncode == 0 else _EMPTY, now.path, name)
    return PolicyDiff(_loosened(project, before, now), _loosened(project, now, before, undone=True))


def _loosened(project: Project, before: Manifest, after: Manifest, *, undone: bool = False) -> list[str]:
    """What `after` permits and `before` did not. A new agent is measured against one with no settings."""
    known = grants_of(before, project.root)
    found = [grant for grant in grants_of(after, project.root) if grant not in known and f": {UNASKED} " not in grant]
    bare = parse_manifest(_EMPTY, after.path, "").config("default")
    for name in after.agents:
        # One agent that takes the place of another is the same agent, renamed.
        renamed = len(before.agents) == len(after.agents) == 1
        earlier = next(iter(before.agents)) if renamed else name if name in before.agents else None
        if earlier or not undone:
            old = before.config(earlier) if earlier else bare
            found += [f"agent {name}: {line}" for line in _loosened_for(old, after.config(name))]
    return found


def _loosened_for(old: AgentConfig, new: AgentConfig) -> list[str]:
    was, now = ({(rule.decision, rule.text) for rule in config.policy.rules} for config in (old, new))
    # What a `net` rule opens is among the grants that need trust, and is listed with those.
    allowed = {rule.text for rule in new.policy.rules if rule.decision == "allow" and rule.tool != "net"}
    lines = [f"allow {text}" for text in sorted(allowed) if ("allow", text) not in was]
    lines += [
        f"go without the rule: {decision} {text}"
        for decision, text in sorted(was - now)
        if decision != "allow" and ("deny", text) not in now
    ]
    defaults = [config.policy.default or "allow" for config in (old, new)]
    if _LOOSEST_LAST.index(defaults[1]) > _LOOSEST_LAST.index(defaults[0]):
        lines.append(f"default to {defaults[1]} rather than {defaults[0]}")
    if (old.policy.network, new.policy.network) == ("deny", "ask"):
        lines.append("ask about hosts that no rule names, rather than be denied them")
    for limit, was_set in asdict(old.grants.resources).items():
        if was_set is not None and (getattr(new.grants.resources, limit) or math.inf) > was_set:
            lines.append(f"use more {limit}")
    lines += [f"use the tool {tool}" for tool in new.tools if tool not in old.tools]
    lines += [f"go without the check: {check}" for check in old.contract.checks if check not in new.contract.checks]
    lines += [f"change {glob}" for glob in old.contract.protect if glob not in new.contract.protect]
    if old.limits.budget is not None and (new.limits.budget is None or new.limits.budget > old.limits.budget):
        amount = "any amount" if new.limits.budget is None else format_usd(new.limits.budget)
        lines.append(f"spend {amount} rather than {format_usd(old.limits.budget)}")
    if new.limits.steps > old.limits.steps:
        lines.append(f"take {new.limits.steps} steps rather than {old.limits.steps}")
    if new.limits.seconds > old.limits.seconds:
        lines.append(
            f"work for {format_duration(new.limits.seconds)} rather than {format_duration(old.limits.seconds)}"
        )
    if new.policy.approval_expiry > old.policy.approval_expiry:
        lines.append(f"keep approvals valid for {format_duration(new.policy.approval_expiry)}")
    if (old.policy.on_unknown, new.policy.on_unknown) == ("wait", "continue"):
        lines.append("go on after a call whose outcome is unknown")
    return lines
