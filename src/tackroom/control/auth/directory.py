"""Reading who is who, and which projects there are. Nothing here asks whether the reader may."""

import json

from tackroom.control.auth.rights import Caller
from tackroom.control.errors import Hidden, NotFound
from tackroom.control.plane import ControlPlane
from tackroom.control.projects.checkouts import ProjectClone
from tackroom.core.frozen import frozen


@frozen
class ServedProject:
    name: str
    source: str
    branch: str
    trusted: tuple[str, ...]


async def caller_named(plane: ControlPlane, principal: str, behind: str | None = None) -> Caller:
    """One who is disabled has no rights, and a group that is disabled gives none."""
    usable = "NOT IN (SELECT id FROM principals WHERE disabled = 1)"
    if not plane.query(f"SELECT 1 WHERE ? {usable}", (principal,)):
        return Caller(principal)
    groups = [
        team for (team,) in plane.query(f"SELECT team FROM members WHERE member = ? AND team {usable}", (principal,))
    ]
    sql = f"SELECT role, scope FROM grants WHERE principal IN ({', '.join('?' * (len(groups) + 1))})"
    grants = frozenset(plane.query(sql, (principal, *groups)))
    held_to = behind and await caller_named(plane, behind)
    return Caller(principal, tuple(sorted(groups)), grants, behind=held_to or None)


async def all_projects(plane: ControlPlane, name: str | None = None) -> list[ServedProject]:
    sql = "SELECT * FROM projects WHERE removed = 0 AND name = COALESCE(?, name) ORDER BY name"
    return [ServedProject(row[0], row[1], row[2], tuple(json.loads(row[3]))) for row in plane.query(sql, (name,))]


async def project_for(plane: ControlPlane, caller: Caller, name: str) -> ServedProject:
    message = f"There is no project called '{name}'."
    if not (found := await all_projects(plane, name)):
        raise NotFound(message)
    if not caller.sees(name):
        raise Hidden(message, name)
    return found[0]


def checkout_of(plane: ControlPlane, project: ServedProject) -> ProjectClone:
    root = plane.store.home.resolve() / "projects" / project.name
    checkout = plane.checkouts.setdefault(project.name, ProjectClone(root, project.source, project.branch))
    if (checkout.source, checkout.branch) != (project.source, project.branch):
        checkout.source = project.source
        checkout.branch = project.branch
        checkout.offer = None
    return checkout


async def why_stopped(plane: ControlPlane) -> str | None:
    return next((why for (why,) in plane.query("SELECT value FROM switches WHERE name = 'stopped'")), None)
