"""Principals, their groups and their roles."""

from functools import partial
from typing import get_args

from fastapi import APIRouter, Response

from tackroom.control.auth import principals, tokens
from tackroom.control.auth.rights import Role
from tackroom.control.db.principals import Grant
from tackroom.server.api.people import Invitation, NewGrant, SavedPrincipal
from tackroom.server.console.browser import Browser, ShownOnce
from tackroom.server.console.fields import ALL, PAGE_SIZE, read
from tackroom.server.console.pages import page
from tackroom.server.console.wording import from_now

router = APIRouter()


@router.get("/people")
async def list_people(browser: Browser) -> Response:
    plane = browser.plane
    caller = browser.caller
    text = browser.query.get("text", "").strip()
    every = (await principals.principals(plane, caller, ALL, browser.query.get("before"))).items
    found = [each for each in every if text.lower() in " ".join([each.id, *each.groups, *each.oidc_groups]).lower()]
    grants = dict[str, list[Grant]]()
    for grant in sorted((await principals.grants(plane, caller, ALL, None)).items, key=lambda it: (it.scope, it.role)):
        grants.setdefault(grant.principal, []).append(grant)
    scopes = ["*", *(each.name for each in await browser.visible_projects())]
    return await page(
        browser,
        "people.html",
        principals=found[:PAGE_SIZE],
        more=found[PAGE_SIZE - 1].id if len(found) > PAGE_SIZE else None,
        text=text,
        grants=grants,
        roles=get_args(Role),
        scopes=[scope for scope in scopes if caller.may("admin", scope)],
    )


@router.post("/people")
async def save_principal(browser: Browser) -> Response:
    """An empty `groups` takes one out of all. A form without that field leaves them as they are."""
    browser.form_page = partial(list_people, browser)
    groups = browser.form["groups"].replace(",", " ").split() if "groups" in browser.form else None
    name = browser.form.get("principal", "").strip()
    given = read(SavedPrincipal, browser.form, id=name if ":" in name else f"person:{name}", groups=groups)
    saved = await principals.put_principal(browser.plane, browser.caller, given.id, given.disabled, given.groups)
    return browser.redirect("/people", f"Saved {saved.id}.")


@router.post("/people/link")
async def invite(browser: Browser) -> Response:
    browser.form_page = partial(list_people, browser)
    person = principals.principal_named(read(Invitation, browser.form).principal)
    link = await tokens.invite(browser.plane, browser.caller, person)
    assert link.secret
    note = f"It works once, and expires {from_now(link.expires)}."
    return browser.redirect("/people", secret=ShownOnce(f"A sign-in link for {link.principal}", note, link.secret))


@router.post("/grants")
async def grant(browser: Browser) -> Response:
    browser.form_page = partial(list_people, browser)
    given = read(NewGrant, browser.form)
    made = await principals.grant(browser.plane, browser.caller, given.principal, given.role, given.scope)
    return browser.redirect("/people", f"{made.principal} is now {made.role} on {made.scope}.")


@router.post("/grants/{grant}/revoke")
async def revoke(browser: Browser, grant: str) -> Response:
    browser.form_page = partial(list_people, browser)
    await principals.revoke(browser.plane, browser.caller, grant)
    return browser.redirect("/people", "Revoked.")
