"""Who may tell a session what to do. It acts with its starter's rights, so they must not gain any that way."""

from tackroom.control.auth.rights import AGENT_ROLES, OWN_TOKEN, Caller, Role, scopes_used, secrets_of
from tackroom.control.db.sessions import SessionRow
from tackroom.control.errors import Blocked, Forbidden
from tackroom.control.plane import ControlPlane
from tackroom.control.policy.admission import admit, open_budget_accounts, require_project, served_of
from tackroom.control.sessions.results import result_for
from tackroom.core.config.agent import AgentConfig, Served


async def require_may_steer(
    plane: ControlPlane, caller: Caller, row: SessionRow, config: AgentConfig, *roles: Role
) -> None:
    """Check that the caller may send the session a message, a revision or a resume."""
    await require_session_rights(plane, caller, row, config, *roles)
    await admit(plane, config, row.id)

    def blocked(why: str) -> Blocked:
        return Blocked(why, row.project, row.id)

    manifest = plane.clones.of(await require_project(plane, row.project, row.id)).manifest
    if manifest and not manifest.problem and config.name not in (*manifest.agents, *manifest.problems):
        raise blocked(f"The agent {config.name} is no longer in the project's manifest. Start a new session.")
    if caller.is_agent and (await result_for(plane, row)).status == "cancelled":
        raise blocked("An agent cannot go on with a session that was cancelled. A person must.")
    budget_accounts = await open_budget_accounts(plane, Served(row.project, caller.responsible))
    if caller.responsible != row.starter and await plane.store.ledger.left_in(budget_accounts) <= 0:
        raise blocked(f"The budget of {caller.responsible} or of {row.project} is used up.")


async def require_session_rights(
    plane: ControlPlane, caller: Caller, row: SessionRow, config: AgentConfig, *roles: Role
) -> None:
    """Require one of the roles on each of the session's connectors and secrets, and all of its own roles."""
    for scope in scopes_used(row.project, config):
        caller.require_any(roles, scope, row.id)
    await require_session_roles(plane, caller, row, config)


async def require_session_roles(plane: ControlPlane, caller: Caller, row: SessionRow, config: AgentConfig) -> None:
    await require_agent_roles(plane, caller, config, row.id)


async def require_agent_roles(plane: ControlPlane, caller: Caller, config: AgentConfig, session: str = "") -> None:
    """Require the roles of an agent that has a token of this server: whoever steers it could use them."""
    if OWN_TOKEN not in secrets_of(config).values():
        return
    served = served_of(config)
    agent = await plane.db.principals.caller(f"agent:{served.project}/{config.name}", served.starter)
    if any(agent.may(role, scope) and not caller.may(role, scope) for role in AGENT_ROLES for scope in agent.visible):
        # Which roles is not said, since they may be in a project that the caller cannot see.
        why = f"This session has roles on the server that {caller.id} lacks, so it takes no words from them."
        raise Forbidden(why, served.project, session)
