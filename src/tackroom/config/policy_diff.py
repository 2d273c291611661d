"""Diffing a manifest's policy against an earlier commit: what it newly grants, and what it takes back."""

import math
from pathlib import Path

from tackroom.config.load import find_manifest
from tackroom.config.trust import UNASKED, grants_of
from tackroom.core.config.agent import AgentConfig, Limits
from tackroom.core.errors import UsageError
from tackroom.core.frozen import frozen
from tackroom.core.util.units import format_duration, format_usd
from tackroom.manifest import FILE_NAME
from tackroom.manifest.load import Manifest, parse_manifest
from tackroom.runtime.git.command import Git
from tackroom.runtime.git.project import Project

_EMPTY = b"version: 1"
_LOOSEST_LAST = ("deny", "ask", "allow")


@frozen
class PolicyDiff:
    """The permissions that a change grants and takes back, each as a sentence."""

    granted: list[str]
    narrowed: list[str]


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
        earlier = None
        if renamed:
            earlier = next(iter(before.agents))
        elif name in before.agents:
            earlier = name
        if earlier or not undone:
            old = before.config(earlier) if earlier else bare
            found += [f"agent {name}: {line}" for line in _loosened_for(old, after.config(name))]
    return found


def _loosened_for(old: AgentConfig, new: AgentConfig) -> list[str]:
    was = {(rule.decision, rule.text) for rule in old.policy.rules}
    now = {(rule.decision, rule.text) for rule in new.policy.rules}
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
    for limit in ("memory", "processes", "cpus", "disk"):
        was_set = getattr(old.grants.resources, limit)
        if was_set is not None and (getattr(new.grants.resources, limit) or math.inf) > was_set:
            lines.append(f"use more {limit}")
    lines += [f"use the tool {tool}" for tool in new.tools if tool not in old.tools]
    lines += [f"go without the check: {check}" for check in old.contract.checks if check not in new.contract.checks]
    lines += [f"change {glob}" for glob in old.contract.protect if glob not in new.contract.protect]
    lines += [f"weaken the tests {glob}" for glob in new.contract.may_change if glob not in old.contract.may_change]
    lines += [f"no longer count {glob} as tests" for glob in old.contract.tests if glob not in new.contract.tests]
    lines += _raised_limits(old.limits, new.limits)
    if new.policy.approval_expiry > old.policy.approval_expiry:
        lines.append(f"keep approvals valid for {format_duration(new.policy.approval_expiry)}")
    if (old.policy.on_unknown, new.policy.on_unknown) == ("wait", "continue"):
        lines.append("go on after a call whose outcome is unknown")
    return lines


def _raised_limits(old: Limits, new: Limits) -> list[str]:
    lines = []
    if old.budget is not None and (new.budget is None or new.budget > old.budget):
        amount = "any amount" if new.budget is None else format_usd(new.budget)
        lines.append(f"spend {amount} rather than {format_usd(old.budget)}")
    if new.steps > old.steps:
        lines.append(f"take {new.steps} steps rather than {old.steps}")
    if new.seconds > old.seconds:
        lines.append(f"work for {format_duration(new.seconds)} rather than {format_duration(old.seconds)}")
    return lines
