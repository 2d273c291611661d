"""Principals, their groups and their grants."""

import os
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

from tackroom.control.auth.rights import EVERYTHING, Caller, Role, project_of
from tackroom.control.db.base import Repository, exists
from tackroom.control.db.projects import require_project
from tackroom.control.errors import Conflict, NotFound
from tackroom.core.frozen import frozen
from tackroom.journal.storage import audit
from tackroom.journal.storage.database import Database, Transaction, placeholders

ENABLED = "NOT IN (SELECT id FROM principals WHERE disabled = 1)"
# A row of `switches` has this and a person as its name, and the time of their last sign-in through the provider.
LAST_OIDC_SIGN_IN = "oidc sign-in of "
_AN_ADMIN = (
    "SELECT 1 FROM grants LEFT JOIN members ON team = principal "
    f"WHERE role = 'admin' AND scope = '*' AND principal {ENABLED} AND COALESCE(member, principal) {ENABLED} "
    "AND (member IS NOT NULL OR principal NOT LIKE 'group:%')"
)


@frozen
class Principal:
    """A person, group, service account or agent. An admin sets `groups`, and the SSO provider `oidc_groups`."""

    id: str
    disabled: bool
    groups: list[str]
    oidc_groups: list[str]


@frozen
class Grant:
    """A principal's role in a scope. Its admins get a `warning` if it has no effect, as after a typing mistake."""

    id: str
    principal: str
    role: Role
    scope: str
    warning: str | None = None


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
            with _keeping_an_admin(transaction):
                sql = "UPDATE principals SET disabled = COALESCE(?, disabled) WHERE id = ?"
                transaction.execute(sql, (disabled, name))
                if groups is not None:
                    transaction.execute("DELETE FROM members WHERE member = ? AND from_oidc = 0", (name,))
                    sql = "INSERT INTO members VALUES (?, ?, 0) ON CONFLICT (member, team) DO UPDATE SET from_oidc = 0"
                    transaction.executemany(sql, [(name, group) for group in groups])
            if disabled:
                transaction.execute("DELETE FROM tokens WHERE principal = ?", (name,))
            audit.write(transaction, actor, "principal.saved", principal=name, disabled=disabled, groups=groups)

        await self._transact(save)

    async def remove(self, actor: str, name: str) -> None:
        """Remove a principal, with its roles, its memberships, its tokens and its tie to the SSO provider."""

        def remove(transaction: Transaction) -> None:
            with _keeping_an_admin(transaction):
                if not transaction.execute("DELETE FROM principals WHERE id = ?", (name,)).rowcount:
                    raise NotFound(f"This server does not know {name}.")
                sql = "DELETE FROM grants WHERE principal = ? RETURNING role, scope"
                roles = sorted(transaction.execute(sql, (name,)).fetchall())
                sql = "DELETE FROM members WHERE member = ? OR team = ? RETURNING member, team"
                memberships = sorted(transaction.execute(sql, (name, name)).fetchall())
            transaction.execute("DELETE FROM tokens WHERE principal = ? OR behind = ?", (name, name))
            transaction.execute("DELETE FROM switches WHERE name = ?", (LAST_OIDC_SIGN_IN + name,))
            sql = "INSERT INTO removals VALUES (?, ?) ON CONFLICT (principal) DO UPDATE SET removed = excluded.removed"
            transaction.execute(sql, (name, time.time()))
            # A project's auditors read only its own entries.
            for role, scope in roles:
                audit.write(
                    transaction, actor, "role.revoked", project_of(scope), principal=name, role=role, scope=scope
                )
            groups = [group for member, group in memberships if member == name]
            members = [member for member, group in memberships if group == name]
            audit.write(transaction, actor, "principal.removed", principal=name, groups=groups, members=members)

        await self._transact(remove)

    async def has_lost_starter(self, session: str) -> bool:
        """Whether the principal that started a session was removed since, whoever has its name now."""
        sql = "SELECT 1 FROM served JOIN removals ON principal = starter WHERE id = ? AND created <= removed"
        return bool(await self._database.fetch(sql, (session,)))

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
            with _keeping_an_admin(transaction):
                is_deleted = transaction.execute("DELETE FROM grants WHERE id = ?", (grant.id,)).rowcount
            if is_deleted:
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


@contextmanager
def _keeping_an_admin(transaction: Transaction) -> Iterator[None]:
    """Refuse a change that leaves the server with no admin, as two who remove each other at once would."""
    had_one = exists(transaction, _AN_ADMIN)
    yield
    if had_one and not exists(transaction, _AN_ADMIN):
        raise Conflict("That would leave the server with no admin, so nothing was done. Make another admin first.")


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
