"""Principals, their groups and their roles."""

from functools import partial
from typing import get_args

from fastapi import APIRouter, Response

from tackroom.control.auth import principals, tokens
from tackroom.control.auth.rights import Role
from tackroom.server.api.people import Invitation, NewGrant, SavedPrincipal
from tackroom.server.console.fields import ALL, PAGE_SIZE, read
from tackroom.server.console.pages import page
from tackroom.server.console.visits import BrowserRequest, Visiting

router = APIRouter()


async def _people_page(visit: BrowserRequest, link: tokens.Token | None = None) -> Response:
    plane = visit.plane
    caller = visit.caller
    text = visit.query.get("text", "").strip()
    every = (await principals.principals(plane, caller, ALL, visit.query.get("before"))).items
    found = [each for each in every if text.lower() in " ".join([each.id, *each.groups, *each.oidc_groups]).lower()]
    grants = dict[str, list[principals.Grant]]()
    for grant in sorted((await principals.grants(plane, caller, ALL, None)).items, key=lambda it: (it.scope, it.role)):
        grants.setdefault(grant.principal, []).append(grant)
    scopes = ["*", *(each.name for each in await visit.visible_projects())]
    return await page(
        visit,
        "people.html",
        principals=found[:PAGE_SIZE],
        more=found[PAGE_SIZE - 1].id if len(found) > PAGE_SIZE else None,
        text=text,
        grants=grants,
        roles=get_args(Role),
        scopes=[scope for scope in scopes if caller.may("admin", scope)],
        link=link,
    )


@router.get("/people")
async def list_people(visit: Visiting) -> Response:
    return await _people_page(visit)


@router.post("/people")
async def save_principal(visit: Visiting) -> Response:
    """An empty `groups` takes one out of all. A form without that field leaves them as they are."""
    visit.form_page = partial(list_people, visit)
    groups = visit.form["groups"].replace(",", " ").split() if "groups" in visit.form else None
    name = visit.form.get("principal", "").strip()
    given = read(SavedPrincipal, visit.form, id=name if ":" in name else f"person:{name}", groups=groups)
    saved = await principals.put_principal(visit.plane, visit.caller, given.id, given.disabled, given.groups)
    return visit.go_to("/people", f"Saved {saved.id}.")


@router.post("/people/link")
async def invite(visit: Visiting) -> Response:
    visit.form_page = partial(list_people, visit)
    person = principals.principal_named(read(Invitation, visit.form).principal)
    return await _people_page(visit, await tokens.invite(visit.plane, visit.caller, person))


@router.post("/grants")
async def grant(visit: Visiting) -> Response:
    visit.form_page = partial(list_people, visit)
    given = read(NewGrant, visit.form)
    made = await principals.grant(visit.plane, visit.caller, given.principal, given.role, given.scope)
    return visit.go_to("/people", f"{made.principal} is now {made.role} on {made.scope}.")


@router.post("/grants/{grant}/revoke")
async def revoke(visit: Visiting, grant: str) -> Response:
    visit.form_page = partial(list_people, visit)
    await principals.revoke(visit.plane, visit.caller, grant)
    return visit.go_to("/people", "Revoked.")
