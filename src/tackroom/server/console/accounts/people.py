"""Principals, their groups and their roles."""

from functools import partial
from typing import get_args

from fastapi import APIRouter, Response

from tackroom.control.auth import principals, tokens
from tackroom.control.auth.rights import EVERYTHING, Role
from tackroom.control.db.principals import Grant, Principal
from tackroom.control.errors import Conflict
from tackroom.core.frozen import frozen
from tackroom.server.api.people import Invitation, NewGrant, SavedPrincipal
from tackroom.server.console.accounts.devices import qr_code
from tackroom.server.console.browser import Browser, BrowserRequest, ShownOnce
from tackroom.server.console.fields import ALL, PAGE_SIZE, read
from tackroom.server.console.pages import address, page
from tackroom.server.console.wording import from_now
from tackroom.server.context import context_of

router = APIRouter()


@frozen
class Account:
    """A principal, with those of its grants that the caller may see, and for a group its members."""

    principal: Principal
    grants: list[Grant]
    members: list[str]

    @property
    def settings(self) -> object:
        """What the form that edits it shows."""
        return self.principal.disabled, self.principal.groups

    @property
    def belongings(self) -> object:
        """What goes when it is removed."""
        return self.principal, [grant.id for grant in self.grants], self.members


async def _accounts(browser: BrowserRequest) -> dict[str, Account]:
    every = (await principals.principals(browser.plane, browser.caller, ALL, None)).items
    accounts = {each.id: Account(each, [], []) for each in every}
    for each in every:
        for group in accounts.keys() & {*each.groups, *each.oidc_groups}:
            accounts[group].members.append(each.id)
    grants = (await principals.grants(browser.plane, browser.caller, ALL, None)).items
    for grant in sorted(grants, key=lambda it: (it.scope, it.role)):
        if grant.principal in accounts:
            accounts[grant.principal].grants.append(grant)
    return accounts


def _named(browser: BrowserRequest) -> str:
    """The principal that the form names. A name with no kind is a person's."""
    name = read(Invitation, browser.form).principal.strip()
    return principals.principal_named(name if ":" in name else f"person:{name}")


@router.get("/people")
async def list_people(browser: Browser) -> Response:
    caller = browser.caller
    text = browser.query.get("text", "").strip()
    before = browser.query.get("before", "")
    accounts = await _accounts(browser)
    found = [
        account
        for name, account in accounts.items()
        if name > before
        and text.lower() in " ".join([name, *account.principal.groups, *account.principal.oidc_groups]).lower()
    ]
    scopes = ["*", *(each.name for each in await browser.visible_projects())]
    return await page(
        browser,
        "people.html",
        accounts=found[:PAGE_SIZE],
        more=found[PAGE_SIZE - 1].principal.id if len(found) > PAGE_SIZE else None,
        text=text,
        names=list(accounts),
        roles=get_args(Role),
        scopes=[scope for scope in scopes if caller.may("admin", scope)],
        has_sso=context_of(browser.request).settings.oidc is not None,
        qr_code=qr_code,
    )


@router.post("/people")
async def add_principal(browser: Browser) -> Response:
    browser.form_page = partial(list_people, browser)
    browser.caller.require("admin", EVERYTHING)
    name = _named(browser)
    if account := (await _accounts(browser)).get(name):
        if account.principal.disabled:
            raise Conflict(
                f"{name} is here already, and is disabled. Edit the account to make it active with the roles that it "
                "had, or remove it to begin anew."
            )
        raise Conflict(f"{name} is here already.")
    await principals.put_principal(browser.plane, browser.caller, name, None, None)
    return browser.redirect("/people", f"Added {name}.")


@router.post("/people/edit")
async def edit_principal(browser: Browser) -> Response:
    """An empty `groups` takes one out of all. A form without that field leaves them as they are."""
    browser.form_page = partial(list_people, browser)
    browser.caller.require("admin", EVERYTHING)
    groups = browser.form["groups"].replace(",", " ").split() if "groups" in browser.form else None
    given = read(SavedPrincipal, browser.form, id=_named(browser), groups=groups)
    accounts = await _accounts(browser)
    browser.require_unchanged(f"The account {given.id}", accounts[given.id].settings if given.id in accounts else None)
    saved = await principals.put_principal(browser.plane, browser.caller, given.id, given.disabled, given.groups)
    new = "".join(f" {group} is new, and has no role." for group in saved.groups if group not in accounts)
    return browser.redirect("/people", f"Saved {saved.id}.{new}")


@router.post("/people/remove")
async def remove_principal(browser: Browser) -> Response:
    browser.form_page = partial(list_people, browser)
    browser.caller.require("admin", EVERYTHING)
    name = _named(browser)
    account = (await _accounts(browser)).get(name)
    browser.require_unchanged(f"The account {name}", account and account.belongings)
    await principals.remove(browser.plane, browser.caller, name)
    return browser.redirect("/people", f"Removed {name}.")


@router.post("/people/link")
async def invite(browser: Browser) -> Response:
    browser.form_page = partial(list_people, browser)
    link = await tokens.invite(browser.plane, browser.caller, _named(browser))
    assert link.secret
    note = f"It works once, and expires {from_now(link.expires)}."
    return browser.redirect("/people", secret=ShownOnce(f"A sign-in link for {link.principal}", note, link.secret))


@router.post("/grants")
async def grant(browser: Browser) -> Response:
    browser.form_page = partial(list_people, browser)
    given = read(NewGrant, browser.form, principal=_named(browser))
    made = await principals.grant(browser.plane, browser.caller, given.principal, given.role, given.scope)
    if made.warning:
        # A notice fades, so it leads to the grant, which has the warning for as long as that holds.
        return browser.redirect(address("/people", text=made.principal), "Granted, but it has no effect yet.")
    return browser.redirect("/people", f"{made.principal} is now {made.role} on {made.scope}.")


@router.post("/grants/{grant}/revoke")
async def revoke(browser: Browser, grant: str) -> Response:
    browser.form_page = partial(list_people, browser)
    await principals.revoke(browser.plane, browser.caller, grant)
    return browser.redirect("/people", "Revoked.")
