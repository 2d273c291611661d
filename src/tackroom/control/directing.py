"""Who may tell a session what to do. It acts with its starter's rights, so they must not gain any that way."""

from tackroom.control.admission import admit, open_purses, served_of
from tackroom.control.directory import all_projects, caller_named, checkout_of
from tackroom.control.errors import Blocked, Refused
from tackroom.control.plane import Plane
from tackroom.control.results import result_for
from tackroom.control.rights import AGENT_ROLES, OWN_TOKEN, Caller, Role, scopes_used, secrets_of
from tackroom.control.roster import Ticket
from tackroom.core.config import AgentConfig, Served


async def require_may_direct(plane: Plane, caller: Caller, ticket: Ticket, config: AgentConfig, *roles: Role) -> None:
    """Before a message, a revision or a resume."""
    await require_its_rights(plane, caller, ticket, config, *roles)
    await admit(plane, config, ticket.id)

    def blocked(why: str) -> Blocked:
        return Blocked(why, ticket.project, ticket.id)

    offer = checkout_of(plane, (await all_projects(plane, ticket.project))[0]).offer
    if offer and not offer.problem and config.name not in (*offer.agents, *offer.problems):
        raise blocked(f"The agent {config.name} is no longer in the project's manifest. Start a new session.")
    if caller.is_agent and (await result_for(plane, ticket)).status == "cancelled":
        raise blocked("An agent cannot go on with a session that was cancelled. A person must.")
    purses = await open_purses(plane, Served(ticket.project, caller.answerable))
    if caller.answerable != ticket.starter and await plane.store.ledger.left_in(purses) <= 0:
        raise blocked(f"The budget of {caller.answerable} or of {ticket.project} is used up.")


async def require_its_rights(plane: Plane, caller: Caller, ticket: Ticket, config: AgentConfig, *roles: Role) -> None:
    """One of the roles on each of its connectors and secrets, and all that it may do on this server."""
    for scope in scopes_used(ticket.project, config):
        caller.require_any(roles, scope, ticket.id)
    await require_its_roles(plane, caller, ticket, config)


async def require_its_roles(plane: Plane, caller: Caller, ticket: Ticket, config: AgentConfig) -> None:
    """A session with a token of this server can use its own roles, and so could whoever tells it what to do."""
    if OWN_TOKEN not in secrets_of(config).values():
        return
    agent = await caller_named(plane, f"agent:{ticket.project}/{config.name}", served_of(config).starter)
    if any(agent.may(role, scope) and not caller.may(role, scope) for role in AGENT_ROLES for scope in agent.visible):
        # Which roles is not said, since they may be in a project that the caller cannot see.
        why = f"This session has roles on the server that {caller.id} lacks, so it takes no words from them."
        raise Refused(why, ticket.project, ticket.id)
