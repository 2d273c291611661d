"""Whether a session may run now. It is asked at each start and resume, and again whenever a right changes."""

from collections.abc import Iterator, Mapping

from tackroom.config.connector_grants import own_config
from tackroom.control.auth.directory import all_projects, caller_named, why_stopped
from tackroom.control.auth.rights import OWN_TOKEN, scopes_used, secrets_of
from tackroom.control.errors import Blocked
from tackroom.control.plane import ControlPlane
from tackroom.control.policy.organisation import Budget, Organisation
from tackroom.control.projects.encryption import variables_of
from tackroom.control.projects.manifests import models_of
from tackroom.core.config.agent import AgentConfig, Served
from tackroom.core.errors import UsageError
from tackroom.core.model import Model
from tackroom.journal.storage.ledger import set_budget
from tackroom.models.endpoint import formats_of, resolve
from tackroom.models.wire.formats.fields import NETWORK_FIELDS, other_models


def served_of(config: AgentConfig) -> Served:
    assert config.served
    return config.served


async def admit(plane: ControlPlane, config: AgentConfig, session: str = "") -> dict[str, str]:
    """Gives the project's secrets, or raises `Refused`."""
    served = served_of(config)

    def blocked(why: str) -> Blocked:
        return Blocked(why, served.project, session)

    if why := await why_stopped(plane):
        raise blocked(why)
    if not (found := await all_projects(plane, served.project)):
        raise blocked(f"The project {served.project} was removed.")
    starter = await caller_named(plane, served.starter)
    for scope in scopes_used(served.project, config):
        starter.require("operator", scope, session)
    if lacking := "".join(f"\n  {grant}" for grant in served.trusted if grant not in found[0].trusted):
        raise blocked(f"An admin of {served.project} must first trust its manifest to:{lacking}")
    try:
        _require_allowed(plane.organisation, config)
        _require_keys(config, variables := await variables_of(plane, served.project))
    except UsageError as error:
        raise blocked(str(error)) from None
    return variables


def _require_allowed(organisation: Organisation, config: AgentConfig) -> None:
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


def _require_keys(config: AgentConfig, variables: Mapping[str, str]) -> None:
    project = served_of(config).project
    needed = ({*secrets_of(config).values()} - {OWN_TOKEN}) | _header_secrets(config)
    if missing := needed - variables.keys():
        raise UsageError(f"The project {project} has no secret {min(missing)}. One of its admins can store it.")
    for model in (model for model in models_of(config) if formats_of(model, config.providers)):
        try:
            resolve(Model(model), config.providers, variables)
        except UsageError as error:
            raise UsageError(f"{error} On a server, that is a secret which an admin stores for {project}.") from None


def budgets_of(plane: ControlPlane, served: Served) -> list[Budget]:
    return [*plane.organisation.budgets(f"project:{served.project}"), *plane.organisation.budgets(served.starter)]


async def open_budget_accounts(plane: ControlPlane, served: Served) -> tuple[str, ...]:
    budgets = budgets_of(plane, served)
    with plane.store.database.transaction() as transaction:
        for budget in budgets:
            set_budget(transaction, budget.account, budget.usd, budget.renews)
    return tuple(budget.account for budget in budgets)
