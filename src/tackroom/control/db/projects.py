"""Projects, and what is trusted of their manifests."""

import json
from collections.abc import Sequence

from tackroom.control.db.base import Repository, exists
from tackroom.control.errors import Conflict, NotFound
from tackroom.core.frozen import frozen
from tackroom.journal.storage import audit
from tackroom.journal.storage.database import Transaction

_SELECT = "SELECT name, source, branch, trusted FROM projects WHERE removed = 0"


@frozen
class ProjectRow:
    """A project as it is stored. `trusted` has the grants of its manifest that an admin has trusted."""

    name: str
    source: str
    branch: str
    trusted: tuple[str, ...]


class ProjectRepository(Repository):
    """A project that was removed keeps its row, so that its name is never used again. No query gives it."""

    async def all(self) -> list[ProjectRow]:
        return [_project_of(*row) for row in await self._database.fetch(f"{_SELECT} ORDER BY name")]

    async def get(self, name: str) -> ProjectRow | None:
        found = await self._database.fetch(f"{_SELECT} AND name = ?", (name,))
        return _project_of(*found[0]) if found else None

    async def save(self, actor: str, name: str, source: str, branch: str) -> None:
        """Add a project, or change its source. A new source is untrusted."""

        def save(transaction: Transaction) -> None:
            if exists(transaction, "SELECT 1 FROM projects WHERE name = ? AND removed = 1", name):
                raise Conflict(
                    f"A removed project was called {name}, and its sessions and audit log entries still are. "
                    "Choose another name."
                )
            transaction.execute(
                "INSERT INTO projects (name, source, branch) VALUES (?, ?, ?) "
                "ON CONFLICT (name) DO UPDATE SET source = excluded.source, branch = excluded.branch, "
                "trusted = CASE WHEN projects.source = excluded.source THEN projects.trusted ELSE '[]' END",
                (name, source, branch),
            )
            audit.write(transaction, actor, "project.saved", name, source=source, branch=branch)

        await self._transact(save)

    async def remove(self, actor: str, name: str) -> None:
        """Remove a project, with its secrets, grants, waiting deliveries and triggers' firings."""

        def remove(transaction: Transaction) -> None:
            require_project(transaction, name)
            transaction.execute("UPDATE projects SET removed = 1 WHERE name = ?", (name,))
            for table in ("secrets", "deliveries", "forge_work", "schedules", "firings"):
                transaction.execute(f"DELETE FROM {table} WHERE project = ?", (name,))
            # `0` is the character after `/`, so the range holds every part of the project.
            sql = "DELETE FROM grants WHERE scope = ? OR (scope > ? AND scope < ?)"
            transaction.execute(sql, (name, f"{name}/", f"{name}0"))
            audit.write(transaction, actor, "project.removed", name)

        await self._transact(remove)

    async def trust(self, actor: str, project: ProjectRow, grants: Sequence[str]) -> None:
        """Replace what is trusted, if the project is still as the caller read it when they judged the grants."""

        def save(transaction: Transaction) -> None:
            found = transaction.execute(f"{_SELECT} AND name = ?", (project.name,)).fetchall()
            if [_project_of(*row) for row in found] != [project]:
                raise Conflict(f"Somebody has just changed the project {project.name}. Look at it again.")
            trusted = json.dumps(list(dict.fromkeys(grants)))
            transaction.execute("UPDATE projects SET trusted = ? WHERE name = ?", (trusted, project.name))
            added = sorted({*grants} - {*project.trusted})
            removed = sorted({*project.trusted} - {*grants})
            audit.write(transaction, actor, "project.trusted", project.name, added=added, removed=removed)

        await self._transact(save)

    async def open_sessions(self, project: str) -> list[str]:
        """The sessions that are queued, active, waiting or paused, or whose change is under review."""
        rows = await self._database.fetch(
            "SELECT served.id FROM served LEFT JOIN sessions ON sessions.id = served.id "
            "LEFT JOIN jobs ON jobs.session = served.id WHERE served.project = ? AND pruned = 0 AND (under_review = 1 "
            "OR COALESCE(hold, status, 'ready') IN ('ready', 'running', 'waiting', 'paused') "
            "OR (hold IS NULL AND jobs.id IS NOT NULL)) ORDER BY served.number",
            (project,),
        )
        return [session for (session,) in rows]


def no_such_project(name: str) -> NotFound:
    return NotFound(f"There is no project called '{name}'.")


def require_project(transaction: Transaction, name: str) -> None:
    """Nothing may be added to a project that has just been removed."""
    if not exists(transaction, f"{_SELECT} AND name = ?", name):
        raise no_such_project(name)


def _project_of(name: str, source: str, branch: str, trusted: str) -> ProjectRow:
    return ProjectRow(name, source, branch, tuple(json.loads(trusted)))
