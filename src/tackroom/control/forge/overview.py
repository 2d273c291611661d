"""What the console and the API show of a project's forge."""

from tackroom.control.db.projects import ProjectRow
from tackroom.control.forge.served import trusted_keys, why_idle
from tackroom.control.plane import ControlPlane
from tackroom.control.projects.manifests import ProjectManifest
from tackroom.core.frozen import frozen

_PROBLEMS_SHOWN = 20


@frozen
class ProjectForge:
    """The forge that a server works on for a project. `problems` says what is held up there, and why."""

    url: str
    service: str
    label: str
    pull_requests: bool
    is_trusted: bool
    # Where the forge's webhook is sent. None: the server only polls.
    webhook_url: str | None
    problems: dict[str, str]


async def forge_overview(plane: ControlPlane, project: ProjectRow, manifest: ProjectManifest) -> ProjectForge | None:
    keys = manifest.forge
    if keys is None or keys.service is None:
        return None
    return ProjectForge(
        url=keys.config().url,
        service=keys.service,
        label=keys.label,
        pull_requests=keys.pull_requests,
        is_trusted=trusted_keys(project, manifest) is not None,
        webhook_url=keys.webhook and f"{plane.url}/hooks/{project.name}",
        problems=await plane.db.forges.problems(project.name, _PROBLEMS_SHOWN),
    )


async def problem_of_change(plane: ControlPlane, name: str, session: str) -> str | None:
    """Why an open change's pull request is not up to date, if it is not."""
    project = await plane.db.projects.get(name)
    manifest = plane.clones.of(project).manifest if project else None
    if project and manifest and (why := why_idle(project, manifest)):
        return why
    return await plane.db.forges.problem_of(name, session)
