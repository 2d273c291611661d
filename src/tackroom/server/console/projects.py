"""Projects, with their agents, trust, secrets and triggers."""

from functools import partial

from fastapi import APIRouter, Response

from tackroom.control.errors import Conflict
from tackroom.control.projects import registry, secrets
from tackroom.core.errors import GitError, UsageError
from tackroom.core.util.ids import digest
from tackroom.server.api.bodies import Word
from tackroom.server.api.projects import SecretValue, Source
from tackroom.server.console.fields import ALL, PAGE_SIZE, read
from tackroom.server.console.pages import page
from tackroom.server.console.visits import BrowserRequest, Visiting

router = APIRouter(prefix="/projects")


class NamedSource(Source):
    name: Word


class NamedSecret(SecretValue):
    name: Word


async def agents_of(visit: BrowserRequest, project: registry.Project) -> list[registry.Agent]:
    """Where the source cannot be read there are none, and the project's `problem` says why."""
    try:
        return (await registry.agents(visit.plane, visit.caller, project.name, ALL, None)).items
    except GitError:
        return []


def _sentences(project: registry.Project) -> dict[str, str]:
    """A form names each by its digest, since a browser would not send every character back as it was."""
    return {digest(sentence): sentence for sentence in (*project.untrusted, *project.trusted)}


@router.get("")
async def list_projects(visit: Visiting, before: str | None = None) -> Response:
    return await page(visit, "projects.html", found=await registry.listed(visit.plane, visit.caller, PAGE_SIZE, before))


@router.post("")
async def add_project(visit: Visiting) -> Response:
    visit.form_page = partial(list_projects, visit)
    given = read(NamedSource, visit.form)
    name = given.name.strip()
    # Saving would point the other at this source, with all its secrets.
    if any(each.name == name for each in await visit.visible_projects()):
        raise Conflict(f"There is a project called {name} already. Choose another name.")
    await registry.put(visit.plane, visit.caller, name, given.source, given.branch and given.branch.strip())
    return visit.go_to(f"/projects/{name}", "Added.")


async def _project_page(visit: BrowserRequest, name: str, signing_key: str | None = None) -> Response:
    project = await registry.get(visit.plane, visit.caller, name)
    return await page(
        visit,
        "project.html",
        project=project,
        agents=await agents_of(visit, project),
        sentences=_sentences(project),
        secrets=(await secrets.listed(visit.plane, visit.caller, name, ALL, None)).items,
        signing_key=signing_key,
    )


@router.get("/{project}")
async def show_project(visit: Visiting, project: str) -> Response:
    return await _project_page(visit, project)


@router.post("/{project}/fetch")
async def fetch(visit: Visiting, project: str) -> Response:
    found = await registry.get(visit.plane, visit.caller, project, fetch=True)
    return visit.go_to(f"/projects/{project}", "" if found.problem else "This is the source as it is now.")


@router.post("/{project}/source")
async def move_source(visit: Visiting, project: str) -> Response:
    visit.form_page = partial(show_project, visit, project)
    await registry.get(visit.plane, visit.caller, project)
    given = read(Source, visit.form)
    await registry.put(visit.plane, visit.caller, project, given.source, given.branch and given.branch.strip())
    return visit.go_to(f"/projects/{project}", "Saved.")


@router.post("/{project}/trust")
async def trust(visit: Visiting, project: str) -> Response:
    visit.form_page = partial(show_project, visit, project)
    sentences = _sentences(await registry.get(visit.plane, visit.caller, project))
    ticked = visit.form.getlist("grant")
    if not sentences.keys() >= set(ticked):
        raise Conflict("The manifest has changed since you opened this page. Read what it asks for now.")
    await registry.trust(visit.plane, visit.caller, project, [sentences[each] for each in ticked])
    return visit.go_to(f"/projects/{project}", "Saved what is trusted.")


@router.post("/{project}/secrets")
async def store_secret(visit: Visiting, project: str) -> Response:
    visit.form_page = partial(show_project, visit, project)
    given = read(NamedSecret, visit.form)
    stored = await secrets.put(visit.plane, visit.caller, project, given.name.strip(), given.value)
    return visit.go_to(f"/projects/{project}#secrets", f"Stored {stored.name}.")


@router.post("/{project}/secrets/{secret}/delete")
async def delete_secret(visit: Visiting, project: str, secret: str) -> Response:
    visit.form_page = partial(show_project, visit, project)
    await secrets.delete(visit.plane, visit.caller, project, secret)
    return visit.go_to(f"/projects/{project}#secrets", f"Deleted {secret}.")


@router.post("/{project}/signing-key")
async def show_signing_key(visit: Visiting, project: str) -> Response:
    """A form and no link, since the audit hears of each reading."""
    visit.form_page = partial(show_project, visit, project)
    return await _project_page(visit, project, await secrets.signing_key(visit.plane, visit.caller, project))


@router.post("/{project}/remove")
async def remove_project(visit: Visiting, project: str) -> Response:
    visit.form_page = partial(show_project, visit, project)
    if visit.form.get("name", "").strip() != project:
        raise UsageError("To remove the project, type its name exactly.")
    await registry.remove(visit.plane, visit.caller, project)
    return visit.go_to("/projects", f"Removed {project}.")
