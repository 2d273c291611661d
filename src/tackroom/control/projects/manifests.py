"""A project's manifest as a server uses it: its agents, its triggers, and the grants that they need."""

import json
import posixpath
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import field

from tackroom.config.load import declared_config, find_manifest, with_files
from tackroom.config.overrides import Overrides
from tackroom.config.trust import forge_grant, grants_of, is_project_content, owner_of
from tackroom.control.policy.confinement import not_servable, require_confined
from tackroom.core.config.agent import CLAUDE_SETTINGS, AgentConfig
from tackroom.core.errors import TackroomError, UsageError, did_you_mean
from tackroom.core.frozen import frozen
from tackroom.manifest import FILE_NAME
from tackroom.manifest.events import TriggerKeys
from tackroom.manifest.forge import ForgeKeys
from tackroom.manifest.load import Manifest
from tackroom.runtime.git.project import Project


@frozen
class ProjectManifest:
    """A manifest at one commit. `problems` says by agent why it cannot be served, and `problem` why none can.

    `grants` are the sentences that an admin may trust. `instructions` are the files that each agent is told.
    """

    commit: str
    agents: dict[str, AgentConfig] = field(default_factory=dict)
    problems: dict[str, str] = field(default_factory=dict)
    problem: str | None = None
    default: str | None = None
    triggers: dict[str, TriggerKeys] = field(default_factory=dict)
    grants: tuple[str, ...] = ()
    instructions: dict[str, list[str]] = field(default_factory=dict)
    forge: ForgeKeys | None = None
    # Those of `grants` that the server needs, to work on the forge.
    forge_grants: tuple[str, ...] = ()

    @property
    def has_pull_requests(self) -> bool:
        """Whether changes become pull requests. It needs no trust, since it only takes a way to merge away."""
        return bool(self.forge and self.forge.service and self.forge.pull_requests)

    def agent(self, name: str | None) -> AgentConfig:
        if problem := self.problem or self.problems.get(name or self.default or ""):
            raise UsageError(problem)
        if (name := name or self.default) is None:
            raise UsageError("This project has several agents. Name one, or set default_agent in its manifest.")
        if name not in self.agents:
            raise UsageError(f"There is no agent called '{name}'. {did_you_mean(name, self.agents)}")
        return self.agents[name]

    def grants_for(self, config: AgentConfig) -> tuple[str, ...]:
        """The grants that an agent needs. Only its own, so that a new agent which waits for trust stops no other."""
        owners = [f"agent {name}" for name in (config.name, *config.team)]
        owners += [f"provider {model.partition(':')[0]}" for model in models_of(config)]
        return tuple(grant for grant in self.grants if owner_of(grant) in owners)


def models_of(config: AgentConfig) -> list[str]:
    models = [model for agent in (config, *config.team.values()) for model in (agent.model, *agent.fallback) if model]
    return models + [attempt.model for attempt in config.attempts]


def steering_among(paths: Iterable[str], agents: Sequence[AgentConfig], manifest: ProjectManifest) -> set[str]:
    """The paths that say what an agent is told, how it is judged, or what runs with its secrets.

    A file counts if a command names it. What that file goes on to read is for the contract's `protect` to guard.
    """
    commands = [word for agent in agents for connector in agent.connectors for word in connector.command]
    for agent in agents:
        steps = (*agent.grants.setup, *(step for connector in agent.connectors for step in connector.grants.setup))
        commands += [*agent.contract.checks, *(hook.name for hook in agent.hooks), *(step.run for step in steps)]
    named = {posixpath.normpath(word) for command in commands for word in re.findall(r"[\w./@+-]+", command)}
    named |= {FILE_NAME, CLAUDE_SETTINGS, *(path for paths in manifest.instructions.values() for path in paths)}
    directories = tuple(f"{posixpath.normpath(directory)}/" for agent in agents for directory in agent.skills)
    return {
        path
        for path in paths
        if path in named or path.startswith(directories) or posixpath.basename(path) in ("AGENTS.md", "CLAUDE.md")
    }


def trigger_grant(name: str, trigger: TriggerKeys, agent: str | None) -> str:
    cause = f"at {trigger.cron} ({trigger.timezone})" if trigger.cron else f"on a webhook signed with {trigger.webhook}"
    cause += f" for {', '.join(trigger.events)}" if trigger.events else ""
    told = f"the task {json.dumps(trigger.task, ensure_ascii=False)}"
    who = f"the agent {trigger.agent or agent} as service:{trigger.service.lower()}"
    return f"trigger {name}: start {who}, {cause}, with {told}"


def trusted_triggers(grants: Iterable[str]) -> list[str]:
    """The names of the triggers that these grants are about. See `trigger_grant`."""
    return sorted({found[1] for grant in grants if (found := re.match(r"trigger (\S+): ", grant))})


def webhook_secrets(grants: Iterable[str], trigger: str) -> list[str]:
    """The names of the secrets that these grants let a trigger's webhook be signed with. See `trigger_grant`."""
    sentence = re.compile(rf"trigger {re.escape(trigger)}: start the agent \S+ as \S+, on a webhook signed with (\w+)")
    return [found[1] for found in map(sentence.match, grants) if found]


def _forge_grants(forge: ForgeKeys | None, default: str | None) -> tuple[str, ...]:
    if forge is None:
        return ()
    grants = [forge_grant(forge.config())]
    if forge.service:
        who = f"the agent {forge.agent or default} as service:{forge.service.lower()}"
        called = f"@{forge.mention}" if forge.mention else "its account"
        cause = f"add the label {json.dumps(forge.label, ensure_ascii=False)} or mention {called}"
        grants.append(f"forge: start {who}, and post its answers, when people with write access there {cause}")
    if forge.service and forge.pull_requests:
        rounds = f"for up to {forge.rounds} rounds of feedback each"
        grants.append(
            f"forge: push every change as a pull request, and go on as service:{forge.service.lower()} {rounds}"
        )
    return tuple(grants)


def read_manifest(project: Project, commit: str) -> ProjectManifest:
    try:
        manifest = find_manifest(project, None)
        if manifest is None:
            return ProjectManifest(commit, {"default": declared_config(project, None, Overrides())}, default="default")
        return _served_manifest(project, manifest, commit)
    # pathlib raises the last two for a `~name` that it does not know, and for a NUL.
    except (TackroomError, RuntimeError, ValueError) as error:
        return ProjectManifest(commit, problem=str(error))


def _served_manifest(project: Project, manifest: Manifest, commit: str) -> ProjectManifest:
    agents = {}
    problems = {}
    root = project.root
    files: dict[str, list[str]] = {name: [] for name in manifest.agents}
    for name in manifest.agents:
        config = declared_config(project, manifest, Overrides(agent=name))
        try:
            for member in (name, *config.team):
                if (path := manifest.instructions_path(member)) and not is_project_content(path, root):
                    raise not_servable("an instructions_file outside the repository", "Commit the file.")
                files[name] += [str(path.relative_to(root))] if path else []
            require_confined(config, root)
            agents[name] = with_files(config, manifest)
        except UsageError as error:
            problems[name] = f"{manifest.where('agents', name)}: {error}"
    default = manifest.keys.default_agent or (next(iter(manifest.agents)) if len(manifest.agents) == 1 else None)
    triggers = manifest.keys.triggers
    grants = [grant for grant in grants_of(manifest, root) if owner_of(grant).removeprefix("agent ") not in problems]
    grants += [*_prices(manifest), *(trigger_grant(name, trigger, default) for name, trigger in triggers.items())]
    forge_grants = _forge_grants(manifest.keys.forge, default)
    return ProjectManifest(
        commit,
        forge=manifest.keys.forge,
        forge_grants=forge_grants,
        agents=agents,
        problems=problems,
        default=default,
        triggers=triggers,
        grants=tuple(dict.fromkeys((*grants, *forge_grants))),
        instructions=files,
    )


def _prices(manifest: Manifest) -> Iterator[str]:
    """A grant for each price. A budget holds at that price, so whoever could lower it could spend without bound."""
    for name, provider in manifest.keys.providers.items():
        if provider.price:
            rates = ", ".join(f"{kind} {usd:g}" for kind, usd in provider.price if usd is not None)
            yield f"provider {name}: count its cost in USD per million tokens as {rates}"
