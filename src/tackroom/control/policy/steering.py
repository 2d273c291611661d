"""Who may tell a session what to do. It acts with its starter's rights, so they must not gain any that way."""

from tackroom.control.auth.directory import all_projects, caller_named, checkout_of
from tackroom.control.auth.rights import AGENT_ROLES, OWN_TOKEN, Caller, Role, scopes_used, secrets_of
from tackroom.control.errors import Blocked, Forbidden
from tackroom.control.plane import ControlPlane
from tackroom.control.policy.admission import admit, open_budget_accounts, served_of
from tackroom.control.scheduling.queue import SessionRow
from tackroom.control.sessions.results import result_for
from tackroom.core.config.agent import AgentConfig, Served


async def require_may_direct(
    plane: ControlPlane, caller: Caller, row: SessionRow, config: AgentConfig, *roles: Role
) -> None:
    """Before a message, a revision or a resume."""
    await require_its_rights(plane, caller, row, config, *roles)
    await admit(plane, config, row.id)

    def blocked(why: str) -> Blocked:
        return Blocked(why, row.project, row.id)

    offer = checkout_of(plane, (await all_projects(plane, row.project))[0]).offer
    if offer and not offer.problem and config.name not in (*offer.agents, *offer.problems):
        raise blocked(f"The agent {config.name} is no longer in the project's manifest. Start a new session.")
    if caller.is_agent and (await result_for(plane, row)).status == "cancelled":
        raise blocked("An agent cannot go on with a session that was cancelled. A person must.")
    budget_accounts = await open_budget_accounts(plane, Served(row.project, caller.answerable))
    if caller.answerable != row.starter and await plane.store.ledger.left_in(budget_accounts) <= 0:
        raise blocked(f"The budget of {caller.answerable} or of {row.project} is used up.")


async def require_its_rights(
    plane: ControlPlane, caller: Caller, row: SessionRow, config: AgentConfig, *roles: Role
) -> None:
    """One of the roles on each of its connectors and secrets, and all that it may do on this server."""
    for scope in scopes_used(row.project, config):
        caller.require_any(roles, scope, row.id)
    await require_its_roles(plane, caller, row, config)


async def require_its_roles(plane: ControlPlane, caller: Caller, row: SessionRow, config: AgentConfig) -> None:
    """A session with a token of this server can use its own roles, and so could whoever tells it what to do."""
    if OWN_TOKEN not in secrets_of(config).values():
        return
    agent = await caller_named(plane, f"agent:{row.project}/{config.name}", served_of(config).starter)
    if any(agent.may(role, scope) and not caller.may(role, scope) for role in AGENT_ROLES for scope in agent.visible):
        # Which roles is not said, since they may be in a project that the caller cannot see.
        why = f"This session has roles on the server that {caller.id} lacks, so it takes no words from them."
        raise Forbidden(why, row.project, row.id)
