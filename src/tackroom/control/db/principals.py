"""Principals, their groups and their grants."""

import os
from collections.abc import Iterable, Sequence

from tackroom.control.auth.rights import EVERYTHING, Caller, Role, project_of
from tackroom.control.db.base import Repository
from tackroom.control.db.projects import require_project
from tackroom.core.frozen import frozen
from tackroom.journal.storage import audit
from tackroom.journal.storage.database import Database, Transaction, placeholders

ENABLED = "NOT IN (SELECT id FROM principals WHERE disabled = 1)"


@frozen
class Principal:
    """A person, group, service account or agent. An admin sets `groups`, and the SSO provider `oidc_groups`."""

    id: str
    disabled: bool
    groups: list[str]
    oidc_groups: list[str]


@frozen
class Grant:
    """A principal's role in a scope."""

    id: str
    principal: str
    role: Role
    scope: str


class PrincipalRepository(Repository):
    async def caller(self, principal: str, behind: str | None = None) -> Caller:
        """A principal with the rights that it has now."""
        return await self._database.run(lambda: read_caller(self._database, principal, behind))

    async def get(self, name: str) -> Principal | None:
        found = await self._read(name)
        return found[0] if found else None

    async def all(self) -> list[Principal]:
        return await self._read(None)

    async def _read(self, only: str | None) -> list[Principal]:
        rows = await self._database.fetch(
            "SELECT id, disabled, team, from_oidc FROM principals LEFT JOIN members ON member = id "
            "WHERE id = COALESCE(?, id) ORDER BY team",
            (only,),
        )
        found: dict[str, Principal] = {}
        for name, disabled, group, from_oidc in rows:
            principal = found.setdefault(name, Principal(name, bool(disabled), [], []))
            if from_oidc:
                principal.oidc_groups.append(group)
            elif group:
                principal.groups.append(group)
        return list(found.values())

    async def save(self, actor: str, name: str, *, disabled: bool | None, groups: Sequence[str] | None) -> None:
        """Add a principal, or change it. What is None stays as it is. Disabling one revokes its tokens."""

        def save(transaction: Transaction) -> None:
            add_principals(transaction, [name, *(groups or ())])
            transaction.execute("UPDATE principals SET disabled = COALESCE(?, disabled) WHERE id = ?", (disabled, name))
            if disabled:
                transaction.execute("DELETE FROM tokens WHERE principal = ?", (name,))
            if groups is not None:
                transaction.execute("DELETE FROM members WHERE member = ? AND from_oidc = 0", (name,))
                sql = "INSERT INTO members VALUES (?, ?, 0) ON CONFLICT (member, team) DO UPDATE SET from_oidc = 0"
                transaction.executemany(sql, [(name, group) for group in groups])
            audit.write(transaction, actor, "principal.saved", principal=name, disabled=disabled, groups=groups)

        await self._transact(save)

    async def grants(self) -> list[Grant]:
        return [Grant(*row) for row in await self._database.fetch("SELECT id, principal, role, scope FROM grants")]

    async def get_grant(self, grant_id: str) -> Grant | None:
        found = await self._database.fetch("SELECT id, principal, role, scope FROM grants WHERE id = ?", (grant_id,))
        return Grant(*found[0]) if found else None

    async def grant(self, actor: str, principal: str, role: Role, scope: str) -> tuple[Grant, bool]:
        """Give a role. Gives the grant, and whether it is new."""
        project = project_of(scope)

        def save(transaction: Transaction) -> tuple[Grant, bool]:
            if project:
                require_project(transaction, project)
            sql = "SELECT id FROM grants WHERE principal = ? AND role = ? AND scope = ?"
            if found := transaction.execute(sql, (principal, role, scope)).fetchall():
                return Grant(found[0][0], principal, role, scope), False
            grant = Grant(_new_grant_id(), principal, role, scope)
            add_principals(transaction, [principal])
            transaction.execute("INSERT INTO grants VALUES (?, ?, ?, ?)", (grant.id, principal, role, scope))
            audit.write(transaction, actor, "role.granted", project, principal=principal, role=role, scope=scope)
            return grant, True

        return await self._transact(save)

    async def revoke(self, actor: str, grant: Grant) -> None:
        def delete(transaction: Transaction) -> None:
            if transaction.execute("DELETE FROM grants WHERE id = ?", (grant.id,)).rowcount:
                shown = {"principal": grant.principal, "role": grant.role, "scope": grant.scope}
                audit.write(transaction, actor, "role.revoked", project_of(grant.scope), **shown)

        await self._transact(delete)

    async def restore_admin(self, actor: str, principal: str) -> None:
        """Make a principal an enabled admin of the server, and revoke its sign-in links."""

        def save(transaction: Transaction) -> None:
            sql = "INSERT INTO principals (id) VALUES (?) ON CONFLICT (id) DO UPDATE SET disabled = 0"
            transaction.execute(sql, (principal,))
            sql = "INSERT INTO grants VALUES (?, ?, 'admin', ?) ON CONFLICT DO NOTHING"
            transaction.execute(sql, (_new_grant_id(), principal, EVERYTHING))
            transaction.execute("DELETE FROM tokens WHERE principal = ? AND kind = 'link'", (principal,))
            audit.write(transaction, actor, "role.granted", principal=principal, role="admin", scope=EVERYTHING)

        await self._transact(save)


def read_caller(database: Database, principal: str, behind: str | None) -> Caller:
    """A principal with its groups' grants. One who is disabled has no rights, and a disabled group gives none."""
    if not database.query(f"SELECT 1 WHERE ? {ENABLED}", (principal,)):
        return Caller(principal)
    memberships = database.query(f"SELECT team FROM members WHERE member = ? AND team {ENABLED}", (principal,))
    groups = sorted(group for (group,) in memberships)
    holders = [principal, *groups]
    grants = database.query(f"SELECT role, scope FROM grants WHERE principal IN ({placeholders(holders)})", holders)
    starter = read_caller(database, behind, None) if behind else None
    return Caller(principal, tuple(groups), frozenset(grants), behind=starter)


def add_principals(transaction: Transaction, names: Iterable[str]) -> None:
    transaction.executemany("INSERT INTO principals (id) VALUES (?) ON CONFLICT DO NOTHING", zip(names))


def _new_grant_id() -> str:
    return f"g{os.urandom(6).hex()}"
