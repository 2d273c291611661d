"""Admission control: whether a session may run now. It is asked at each start and resume, and when a right changes."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from tackroom.config.connector_grants import own_config
from tackroom.control.auth.rights import OWN_TOKEN, scopes_used, secrets_of
from tackroom.control.db.projects import ProjectRow
from tackroom.control.errors import Blocked
from tackroom.control.live import ActiveRun
from tackroom.control.plane import ControlPlane
from tackroom.control.policy.organisation import Organisation
from tackroom.control.projects.manifests import models_of
from tackroom.core.config.agent import AgentConfig, Served
from tackroom.core.errors import UsageError
from tackroom.core.model import Model
from tackroom.models.endpoint import formats_of, resolve
from tackroom.models.wire.formats.fields import NETWORK_FIELDS, other_models


def served_of(config: AgentConfig) -> Served:
    assert config.served
    return config.served


async def admit(plane: ControlPlane, config: AgentConfig, session: str = "") -> dict[str, str]:
    """Check that a session with these settings may run, and give its project's secrets. Raises `Forbidden`."""
    served = served_of(config)

    def blocked(why: str) -> Blocked:
        return Blocked(why, served.project, session)

    if why := await plane.db.settings.stop_reason():
        raise blocked(why)
    project = await require_project(plane, served.project, session)
    if session and await plane.db.principals.has_lost_starter(session):
        raise blocked(f"{served.starter}, who started this session, was removed, so it cannot go on. Start a new one.")
    starter = await plane.db.principals.caller(served.starter)
    for scope in scopes_used(served.project, config):
        starter.require("operator", scope, session)
    if lacking := "".join(f"\n  {grant}" for grant in served.trusted if grant not in project.trusted):
        raise blocked(f"An admin of {served.project} must first trust its manifest to:{lacking}")
    try:
        require_allowed(plane.organisation, config)
        variables = await plane.db.secrets.values(served.project)
    except UsageError as error:
        raise blocked(str(error)) from None
    if problem := next(missing_keys(config, variables), None):
        raise blocked(problem)
    return variables


async def admit_run(plane: ControlPlane, run: ActiveRun | None, config: AgentConfig, session: str) -> None:
    """As `admit`. If this process is running the session, that also gets the secrets as they are now."""
    if run is None:
        await admit(plane, config, session)
        return
    async with run.variables_lock:
        secrets = await admit(plane, config, session)
        # The token that was issued to this run is never replaced by a stored secret.
        run.variables |= {name: value for name, value in secrets.items() if name != OWN_TOKEN}


async def require_project(plane: ControlPlane, name: str, session: str) -> ProjectRow:
    """A session's project. Raises `Blocked` if it was removed."""
    project = await plane.db.projects.get(name)
    if project is None:
        raise Blocked(f"The project {name} was removed.", name, session)
    return project


def require_allowed(organisation: Organisation, config: AgentConfig) -> None:
    keys = organisation.keys
    label = organisation.label
    models = models_of(config)
    reachable = [*models, *_models_in_extra_bodies(config)]
    if model := next((model for model in reachable if not organisation.allows_model(model)), None):
        raise UsageError(
            f"The model {model} is not allowed by {label}, which lists: {', '.join(keys.models) or 'none'}."
        )
    for part in (config, *(own_config(connector, config) for connector in config.connectors if not connector.url)):
        if part.sandbox not in keys.sandboxes:
            allowed = ", ".join(keys.sandboxes) or "none at all"
            raise UsageError(f"The sandbox {part.sandbox} is not allowed by {label}, which lists: {allowed}.")
    if organisation.policy.rules or organisation.policy.network != "allow":
        providers = filter(None, (config.providers.get(model.partition(":")[0]) for model in models))
        urls = [*(each.base_url for each in providers), *(each.url for each in config.connectors)]
        urls += [webhook.url or "" for webhook in config.notify]
        if url := next((url for url in urls if url and not organisation.allows_address(url)), None):
            raise UsageError(f"{url} is not allowed by {label}. It needs an `allow` rule for that host there.")
        bodies = (agent.settings.extra_body for agent in (config, *config.team.values()))
        if field := next((name for body in bodies for name in NETWORK_FIELDS if body.get(name)), None):
            raise UsageError(
                f"With `{field}` in `extra_body`, the provider could reach hosts that {label} does not allow. "
                "Leave it out."
            )


def _models_in_extra_bodies(config: AgentConfig) -> Iterator[str]:
    for agent in (config, *config.team.values()):
        for name in other_models(agent.settings.extra_body):
            yield f"{agent.extra_body_for}:{name}"


def _header_secrets(config: AgentConfig) -> set[str]:
    providers = filter(None, (config.providers.get(model.partition(":")[0]) for model in models_of(config)))
    return {header.env for provider in providers for header in provider.headers if header.env}


def missing_secret(project: str, name: str) -> str:
    return f"The project {project} has no secret {name}. One of its admins can store it."


def missing_keys(config: AgentConfig, variables: Mapping[str, str]) -> Iterator[str]:
    """A sentence for each secret and each model's key that the agent needs, and that its project lacks."""
    project = served_of(config).project
    present = replace(config, connectors=tuple(each.with_secrets_in(variables) for each in config.connectors))
    needed = ({*secrets_of(present).values()} - {OWN_TOKEN}) | _header_secrets(config)
    for name in sorted(needed - variables.keys()):
        yield missing_secret(project, name)
    for model in (model for model in models_of(config) if formats_of(model, config.providers)):
        try:
            resolve(Model(model), config.providers, variables)
        except UsageError as error:
            yield f"{error} On a server, that is a secret which an admin stores for {project}."


async def open_budget_accounts(plane: ControlPlane, served: Served) -> tuple[str, ...]:
    """Set the budgets of a session's project and starter to the policy's, and give their accounts."""
    organisation = plane.organisation
    budgets = [*organisation.budgets(f"project:{served.project}"), *organisation.budgets(served.starter)]
    await plane.store.ledger.set_budgets([(budget.account, budget.usd, budget.renews) for budget in budgets])
    return tuple(budget.account for budget in budgets)
