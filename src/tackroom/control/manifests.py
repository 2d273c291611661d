"""What a project's manifest offers on a server, where it may name nothing of the server's own."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from tackroom.core.config import NO_SANDBOX, AgentConfig
from tackroom.core.errors import TackroomError, UsageError, did_you_mean
from tackroom.manifest import FILE_NAME
from tackroom.manifest.load import Manifest
from tackroom.manifest.triggers import TriggerKeys
from tackroom.models import LOCAL_MODELS, PRESETS
from tackroom.runtime.project import Project
from tackroom.sessions.configure import Flags, declared, find_manifest, with_files
from tackroom.sessions.connector_grants import own_config
from tackroom.sessions.model_names import path_in
from tackroom.sessions.trust import grants_of, is_tracked_ground


@dataclass(frozen=True, slots=True)
class Offer:
    """`problems` says by agent why it cannot be served, and `problem` why none can.

    `grants` are the sentences that an admin may trust. `files` are the manifest and the instructions that it names.
    """

    commit: str
    agents: dict[str, AgentConfig] = field(default_factory=dict)
    problems: dict[str, str] = field(default_factory=dict)
    problem: str | None = None
    default: str | None = None
    triggers: dict[str, TriggerKeys] = field(default_factory=dict)
    grants: tuple[str, ...] = ()
    files: tuple[str, ...] = (FILE_NAME,)

    def agent(self, name: str | None) -> AgentConfig:
        if problem := self.problem or self.problems.get(name or self.default or ""):
            raise UsageError(problem)
        if (name := name or self.default) is None:
            raise UsageError("This project has several agents. Name one, or set default_agent in its manifest.")
        if name not in self.agents:
            raise UsageError(f"There is no agent called '{name}'. {did_you_mean(name, self.agents)}")
        return self.agents[name]

    def grants_for(self, config: AgentConfig) -> tuple[str, ...]:
        """Only its own, so that a new agent which waits for trust stops no other."""
        owners = [f"agent {name}" for name in (config.name, *config.team)]
        owners += [f"provider {model.partition(':')[0]}" for model in models_of(config)]
        return tuple(grant for grant in self.grants if grant.partition(": ")[0] in owners)


def models_of(config: AgentConfig) -> list[str]:
    return [model for agent in (config, *config.team.values()) for model in (agent.model, *agent.fallback) if model]


def trigger_grant(name: str, trigger: TriggerKeys, agent: str | None) -> str:
    cause = f"at {trigger.cron} ({trigger.timezone})" if trigger.cron else f"on a webhook signed with {trigger.webhook}"
    return f"trigger {name}: start the agent {trigger.agent or agent} as service:{trigger.service.lower()}, {cause}"


def read_offer(project: Project, commit: str) -> Offer:
    try:
        manifest = find_manifest(project, None)
        if manifest is None:
            return Offer(commit, {"default": declared(project, None, Flags())}, default="default")
        return _offer_of(project, manifest, commit)
    # pathlib raises the last two for a `~name` that it does not know, and for a NUL.
    except (TackroomError, RuntimeError, ValueError) as error:
        return Offer(commit, problem=str(error))


def _offer_of(project: Project, manifest: Manifest, commit: str) -> Offer:
    agents, problems, root = {}, {}, project.root
    for name in manifest.agents:
        config = declared(project, manifest, Flags(agent=name))
        try:
            for member in (name, *config.team):
                if (path := manifest.instructions_path(member)) and not is_tracked_ground(path, root):
                    raise UsageError(_cannot("an instructions_file outside the repository", "Commit the file."))
            require_confined(config, root)
            agents[name] = with_files(config, manifest)
        except UsageError as error:
            problems[name] = f"{manifest.where('agents', name)}: {error}"
    default = manifest.keys.default_agent or (next(iter(manifest.agents)) if len(manifest.agents) == 1 else None)
    triggers, paths = manifest.keys.triggers, filter(None, map(manifest.instructions_path, manifest.agents))
    grants = [
        grant for grant in grants_of(manifest, root) if grant.partition(": ")[0].removeprefix("agent ") not in problems
    ]
    grants += [*_prices(manifest), *(trigger_grant(name, trigger, default) for name, trigger in triggers.items())]
    files = (FILE_NAME, *(str(path.relative_to(root)) for path in paths if path.is_relative_to(root)))
    return Offer(commit, agents, problems, None, default, triggers, tuple(grants), files)


def _prices(manifest: Manifest) -> Iterator[str]:
    """A budget holds at the listed price, so whoever could lower that could spend without bound."""
    for name, provider in manifest.keys.providers.items():
        if provider.price:
            rates = ", ".join(f"{kind} {usd:g}" for kind, usd in provider.price if usd is not None)
            yield f"provider {name}: count its cost in USD per million tokens as {rates}"


def require_confined(config: AgentConfig, root: Path) -> None:
    for agent in (config, *config.team.values()):
        for what, fix in _reaches_into_the_server(agent, root):
            raise UsageError(_cannot(what, fix))


def _cannot(what: str, fix: str) -> str:
    return f"On a server, an agent cannot have {what}. {fix}"


def _reaches_into_the_server(agent: AgentConfig, root: Path) -> Iterator[tuple[str, str]]:
    for part in (agent, *(own_config(connector, agent) for connector in agent.connectors)):
        if part.sandbox == NO_SANDBOX:
            yield "`sandbox: none`", "Use bwrap or docker."
        if part.grants.mounts:
            yield "mounts", "Commit those files, or fetch them in `setup`."
        for secret in (secret for secret in part.secrets if secret.env is None):
            yield f"the secret {secret.name} from a file or a command", "Store it, and name it with `env`."
    for connector in agent.connectors:
        if connector.oauth and connector.oauth.grant == "authorization_code":
            yield f"a person's login for {connector.name}", "Use client_credentials, or a header with a secret."
    if agent.guest and agent.guest.granted_login:
        yield "a guest's login", "Store a key for its model."
    if agent.functions:
        yield "a Python program's tools", "Give them to it as a connector."
    for model in filter(None, (agent.model, *agent.fallback)):
        provider, path = model.partition(":")[0], path_in(model, root)
        if provider in agent.providers and provider in (*PRESETS, "local", "scripted"):
            yield f"a provider that is named as the built-in {provider} is", "Rename it."
        if provider == "scripted" and not (path and is_tracked_ground(path, root)):
            yield "a script from outside the repository", "Commit the file."
        if provider in ("litellm", "local") and provider not in agent.providers and model not in LOCAL_MODELS:
            yield f"the model {model}, which would use the server's environment", "Name it under `providers`."


def anchored_in(config: AgentConfig, model: str, root: Path) -> AgentConfig:
    """With a model that the caller chose, which is held to what the manifest's own are."""
    require_confined(config := replace(config, model=model), root)
    return replace(config, model=f"scripted:{path_in(model, root)}") if model.startswith("scripted:") else config
