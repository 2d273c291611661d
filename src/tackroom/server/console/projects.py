"""Projects, with their agents, trust, secrets and triggers."""

from functools import partial

from fastapi import APIRouter, Response

from tackroom.control.errors import Conflict
from tackroom.control.projects import registry, secrets
from tackroom.core.errors import GitError, UsageError
from tackroom.core.util.ids import digest
from tackroom.server.api.bodies import Word
from tackroom.server.api.projects import SecretValue, Source
from tackroom.server.console.browser import Browser, BrowserRequest, ShownOnce
from tackroom.server.console.fields import ALL, PAGE_SIZE, read
from tackroom.server.console.pages import page

router = APIRouter(prefix="/projects")


class NamedSource(Source):
    name: Word


class NamedSecret(SecretValue):
    name: Word


async def agents_of(browser: BrowserRequest, project: registry.Project) -> list[registry.Agent]:
    """A project's agents. Where the source cannot be read there are none, and the project's `problem` says why."""
    try:
        return (await registry.agents(browser.plane, browser.caller, project.name, ALL, None)).items
    except GitError:
        return []


def _sentences(project: registry.Project) -> dict[str, str]:
    """A form names each by its digest, since a browser would not send every character back as it was."""
    return {digest(sentence): sentence for sentence in (*project.untrusted, *project.trusted)}


@router.get("")
async def list_projects(browser: Browser, before: str | None = None) -> Response:
    return await page(
        browser, "projects.html", found=await registry.listed(browser.plane, browser.caller, PAGE_SIZE, before)
    )


@router.post("")
async def add_project(browser: Browser) -> Response:
    browser.form_page = partial(list_projects, browser)
    given = read(NamedSource, browser.form)
    name = given.name.strip()
    # Saving would point the other at this source, with all its secrets.
    if any(each.name == name for each in await browser.visible_projects()):
        raise Conflict(f"There is a project called {name} already. Choose another name.")
    await registry.put(browser.plane, browser.caller, name, given.source, given.branch and given.branch.strip())
    return browser.redirect(f"/projects/{name}", "Added.")


@router.get("/{project}")
async def show_project(browser: Browser, project: str) -> Response:
    found = await registry.get(browser.plane, browser.caller, project)
    return await page(
        browser,
        "project.html",
        project=found,
        agents=await agents_of(browser, found),
        sentences=_sentences(found),
        secrets=(await secrets.listed(browser.plane, browser.caller, project, ALL, None)).items,
    )


@router.post("/{project}/fetch")
async def fetch(browser: Browser, project: str) -> Response:
    found = await registry.get(browser.plane, browser.caller, project, fetch=True)
    return browser.redirect(f"/projects/{project}", "" if found.problem else "This is the source as it is now.")


@router.post("/{project}/source")
async def move_source(browser: Browser, project: str) -> Response:
    browser.form_page = partial(show_project, browser, project)
    await registry.get(browser.plane, browser.caller, project)
    given = read(Source, browser.form)
    await registry.put(browser.plane, browser.caller, project, given.source, given.branch and given.branch.strip())
    return browser.redirect(f"/projects/{project}", "Saved.")


@router.post("/{project}/trust")
async def trust(browser: Browser, project: str) -> Response:
    browser.form_page = partial(show_project, browser, project)
    sentences = _sentences(await registry.get(browser.plane, browser.caller, project))
    ticked = browser.form.getlist("grant")
    if not sentences.keys() >= set(ticked):
        raise Conflict("The manifest has changed since you opened this page. Read what it asks for now.")
    await registry.trust(browser.plane, browser.caller, project, [sentences[each] for each in ticked])
    return browser.redirect(f"/projects/{project}", "Saved what is trusted.")


@router.post("/{project}/secrets")
async def store_secret(browser: Browser, project: str) -> Response:
    browser.form_page = partial(show_project, browser, project)
    given = read(NamedSecret, browser.form)
    stored = await secrets.put(browser.plane, browser.caller, project, given.name.strip(), given.value)
    return browser.redirect(f"/projects/{project}#secrets", f"Stored {stored.name}.")


@router.post("/{project}/secrets/{secret}/delete")
async def delete_secret(browser: Browser, project: str, secret: str) -> Response:
    browser.form_page = partial(show_project, browser, project)
    await secrets.delete(browser.plane, browser.caller, project, secret)
    return browser.redirect(f"/projects/{project}#secrets", f"Deleted {secret}.")


@router.post("/{project}/signing-key")
async def show_signing_key(browser: Browser, project: str) -> Response:
    """A form and no link, since the audit log records each reading."""
    browser.form_page = partial(show_project, browser, project)
    key = await secrets.signing_key(browser.plane, browser.caller, project)
    secret = ShownOnce("The signing key", "A receiver checks this project's notices with it.", key)
    return browser.redirect(f"/projects/{project}", secret=secret)


@router.post("/{project}/remove")
async def remove_project(browser: Browser, project: str) -> Response:
    browser.form_page = partial(show_project, browser, project)
    if browser.form.get("name", "").strip() != project:
        raise UsageError("To remove the project, type its name exactly.")
    await registry.remove(browser.plane, browser.caller, project)
    return browser.redirect("/projects", f"Removed {project}.")
