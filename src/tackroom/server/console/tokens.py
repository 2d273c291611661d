"""A caller's own roles, and tokens."""

from functools import partial

from fastapi import APIRouter, Response

from tackroom.control.auth import principals, tokens
from tackroom.server.api.people import NewToken
from tackroom.server.console.fields import PAGE_SIZE, read
from tackroom.server.console.pages import page
from tackroom.server.console.visits import BrowserRequest, Visiting

router = APIRouter()


async def _account_page(visit: BrowserRequest, made: tokens.Token | None = None) -> Response:
    found = await tokens.listed(visit.plane, visit.caller, PAGE_SIZE, visit.query.get("before"))
    return await page(visit, "account.html", found=found, made=made)


@router.get("/account")
async def show_account(visit: Visiting) -> Response:
    return await _account_page(visit)


@router.post("/tokens")
async def create_token(visit: Visiting) -> Response:
    """The answer is the page itself, so that the secret is in no address and no cookie."""
    visit.form_page = partial(show_account, visit)
    given = read(NewToken, visit.form)
    principal = given.principal and principals.principal_named(given.principal)
    return await _account_page(
        visit, await tokens.create(visit.plane, visit.caller, principal, given.name, given.lasts)
    )


@router.post("/tokens/{token}/revoke")
async def revoke_token(visit: Visiting, token: str) -> Response:
    visit.form_page = partial(show_account, visit)
    await tokens.revoke(visit.plane, visit.caller, token)
    return visit.go_to("/account", "Revoked.")
