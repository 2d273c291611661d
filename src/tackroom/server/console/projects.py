"""Projects, with their agents, trust, secrets and triggers."""

from functools import partial

from fastapi import APIRouter, Response

from tackroom.control.auth.rights import EVERYTHING, scope_of
from tackroom.control.errors import Conflict
from tackroom.control.projects import earlier_trust, registry, secrets
from tackroom.control.scheduling import triggers
from tackroom.core.errors import GitError, UsageError
from tackroom.core.util.ids import digest
from tackroom.server.api.bodies import Word
from tackroom.server.api.projects import SecretValue, Source
from tackroom.server.console.browser import Browser, BrowserRequest, ShownOnce
from tackroom.server.console.fields import ALL, PAGE_SIZE, json_in, read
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
    """What the manifest asks for. A form names each by its digest, since a browser would change some characters."""
    asked = [sentence for sentence in (*project.untrusted, *project.trusted) if sentence not in project.obsolete]
    return {digest(sentence): sentence for sentence in asked}


def _trust_shown(project: registry.Project) -> object:
    return project.source, project.trusted, project.untrusted, project.obsolete


def _source_shown(project: registry.Project) -> object:
    return project.source, project.branch


def _triggers_shown(project: registry.Project) -> dict[str, object]:
    return {each.name: (each.agent, each.service, each.task) for each in project.triggers}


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
        still_needed=await earlier_trust.still_needed(browser.plane, browser.caller, found),
        trust_shown=_trust_shown(found),
        source_shown=_source_shown(found),
        triggers_shown=_triggers_shown(found),
        secrets_shown=await secrets.versions(browser.plane, browser.caller, project),
        secrets=(await secrets.listed(browser.plane, browser.caller, project, ALL, None)).items,
    )


@router.post("/{project}/fetch")
async def fetch(browser: Browser, project: str) -> Response:
    is_fresh = await registry.refresh(browser.plane, browser.caller, project)
    notice = "This is the source as it is now." if is_fresh else "The source has not answered. This is the last fetch."
    return browser.redirect(f"/projects/{project}", notice)


@router.post("/{project}/source")
async def move_source(browser: Browser, project: str) -> Response:
    browser.form_page = partial(show_project, browser, project)
    found = await registry.get(browser.plane, browser.caller, project)
    browser.caller.require("admin", EVERYTHING)
    browser.require_unchanged("The project's source", _source_shown(found))
    given = read(Source, browser.form)
    await registry.put(browser.plane, browser.caller, project, given.source, given.branch and given.branch.strip())
    return browser.redirect(f"/projects/{project}", "Saved.")


@router.post("/{project}/trust")
async def trust(browser: Browser, project: str) -> Response:
    browser.form_page = partial(show_project, browser, project)
    found = await registry.get(browser.plane, browser.caller, project)
    browser.caller.require("admin", project)
    browser.require_unchanged("What is trusted, or what the manifest asks for,", _trust_shown(found))
    sentences = _sentences(found)
    ticked = browser.form.getlist("grant")
    if not sentences.keys() >= set(ticked):
        raise Conflict("The manifest has changed since you opened this page. Read what it asks for now.")
    grants = [sentences[each] for each in ticked]
    if "keep" in browser.form:
        grants += await earlier_trust.still_needed(browser.plane, browser.caller, found)
    await registry.trust(browser.plane, browser.caller, project, grants)
    return browser.redirect(f"/projects/{project}", "Saved what is trusted.")


@router.post("/{project}/triggers/{trigger}/run")
async def run_trigger(browser: Browser, project: str, trigger: str) -> Response:
    browser.form_page = partial(show_project, browser, project)
    # It runs as the source has it now, so that is what the page must have shown.
    await registry.refresh(browser.plane, browser.caller, project)
    found = await registry.get(browser.plane, browser.caller, project)
    browser.caller.require("viewer", project)
    browser.require_unchanged(f"The trigger {trigger}", _triggers_shown(found).get(trigger))
    result = await triggers.run_now(browser.plane, browser.caller, project, trigger, json_in(browser.form, "input"))
    return browser.redirect(f"/sessions/{result.session}", f"Started by the trigger {trigger}.")


@router.post("/{project}/secrets")
async def add_secret(browser: Browser, project: str) -> Response:
    browser.form_page = partial(show_project, browser, project)
    given = read(NamedSecret, browser.form)
    name = given.name.strip()
    if await _secret_version(browser, project, name):
        raise Conflict(f"There is a secret called {name} already. To give it another value, use its Replace button.")
    await secrets.put(browser.plane, browser.caller, project, name, given.value)
    return browser.redirect(f"/projects/{project}#secrets", f"Stored {name}.")


@router.post("/{project}/secrets/{secret}")
async def replace_secret(browser: Browser, project: str, secret: str) -> Response:
    browser.form_page = partial(show_project, browser, project)
    browser.require_unchanged(f"The secret {secret}", await _secret_version(browser, project, secret))
    await secrets.put(browser.plane, browser.caller, project, secret, read(SecretValue, browser.form).value)
    return browser.redirect(f"/projects/{project}#secrets", f"Replaced {secret}.")


async def _secret_version(browser: BrowserRequest, project: str, secret: str) -> float | None:
    """For a caller who may change the secret. None: there is none of that name."""
    versions = await secrets.versions(browser.plane, browser.caller, project)
    browser.caller.require("admin", scope_of(project, "secret", secret))
    return versions.get(secret)


@router.post("/{project}/secrets/{secret}/delete")
async def delete_secret(browser: Browser, project: str, secret: str) -> Response:
    browser.form_page = partial(show_project, browser, project)
    browser.require_unchanged(f"The secret {secret}", await _secret_version(browser, project, secret))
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
    found = await registry.get(browser.plane, browser.caller, project)
    browser.caller.require("admin", EVERYTHING)
    browser.require_unchanged("The project's source", _source_shown(found))
    if browser.form.get("name", "").strip() != project:
        raise UsageError("To remove the project, type its name exactly.")
    await registry.remove(browser.plane, browser.caller, project)
    return browser.redirect("/projects", f"Removed {project}.")
