"""Role-based access control. Nothing is allowed that no grant allows.

A grant gives a principal a role in a scope. Scopes nest: `*`, then a project such as `shop`, then one of its parts:
`shop/agent/coder`, `shop/connector/tickets` or `shop/secret/TRACKER_TOKEN`.
"""

import re
from collections.abc import Sequence
from typing import Literal

from tackroom.control.errors import Forbidden
from tackroom.core.config.agent import AgentConfig
from tackroom.core.frozen import frozen

Role = Literal["viewer", "operator", "approver", "merger", "admin"]
Part = Literal["agent", "connector", "secret"]

EVERYTHING = "*"
PROJECT_NAME = r"[a-z0-9][a-z0-9_-]{0,62}"
_PART_NAME = r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,127}"
SCOPE = re.compile(rf"\*|{PROJECT_NAME}(/(agent|connector|secret)/{_PART_NAME})?")
PRINCIPAL = re.compile(rf"(person|group|service):[^\sA-Z]{{1,200}}|agent:{PROJECT_NAME}/{_PART_NAME}")
AGENT_ROLES: tuple[Role, ...] = ("viewer", "operator", "merger")
# A secret with this `env` is no stored one. It is the session's own token for this server.
OWN_TOKEN = "TACKROOM_TOKEN"


def scope_of(project: str, part: Part, name: str) -> str:
    return f"{project}/{part}/{name}"


def project_of(scope: str) -> str:
    return "" if scope == EVERYTHING else scope.partition("/")[0]


def secrets_of(config: AgentConfig) -> dict[str, str]:
    """The name of the stored secret behind each of an agent's own."""
    sources = (*config.secrets, *(secret for connector in config.connectors for secret in connector.secrets))
    return {source.name: source.env for source in sources if source.env}


def scopes_used(project: str, config: AgentConfig) -> list[str]:
    """The scopes that somebody must be an operator of, to start this agent. Its subagents have no more than it has."""
    return [
        scope_of(project, "agent", config.name),
        *(scope_of(project, "connector", connector.name) for connector in config.connectors),
        *(scope_of(project, "secret", name) for name in secrets_of(config).values() if name != OWN_TOKEN),
    ]


@frozen
class Caller:
    """A principal with its groups' grants. An agent calls from a `session`, and is held to who is `behind` that."""

    id: str
    groups: tuple[str, ...] = ()
    grants: frozenset[tuple[Role, str]] = frozenset()
    session: str | None = None
    behind: "Caller | None" = None
    # The id of the token or the sign-in that it calls with.
    token: str | None = None

    @property
    def is_agent(self) -> bool:
        return self.id.startswith("agent:")

    @property
    def behind_id(self) -> str | None:
        return self.behind.id if self.behind else None

    @property
    def responsible(self) -> str:
        """Whose rights and budget a session that this caller starts has."""
        return self.behind_id or self.id

    def may(self, role: Role, scope: str) -> bool:
        """Whether it has the role there. Every role includes the viewer's, and an admin has them all."""
        if self.is_agent and not (role in AGENT_ROLES and self.behind and self.behind.may(role, scope)):
            return False
        covering = (EVERYTHING, project_of(scope), scope)
        return any(at in covering and (held in (role, "admin") or role == "viewer") for held, at in self.grants)

    def require(self, role: Role, scope: str, session: str = "") -> None:
        if not self.may(role, scope):
            lacking = self.behind.id if self.behind and not self.behind.may(role, scope) else self.id
            where = "the whole server" if scope == EVERYTHING else scope
            raise Forbidden(
                f"{lacking} lacks the role {role} on {where}. Ask an admin for it.", project_of(scope), session
            )

    def require_any(self, roles: Sequence[Role], scope: str, session: str = "") -> None:
        """Require one of the roles. A refusal names the first."""
        if not any(self.may(role, scope) for role in roles):
            self.require(roles[0], scope, session)

    def require_no_agent(self, action: str, project: str = "", session: str = "") -> None:
        if self.is_agent:
            raise Forbidden(f"An agent cannot {action}. A person must.", project, session)

    @property
    def visible(self) -> set[str]:
        """The scopes that it may view, each with all that is in it."""
        held = self.grants | (self.behind.grants if self.behind else frozenset())
        return {scope for _, scope in held if self.may("viewer", scope)}

    def sees(self, project: str) -> bool:
        return any(scope == EVERYTHING or project_of(scope) == project for scope in self.visible)
