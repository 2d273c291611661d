"""One request from a browser: who sent it, what they typed, and whether it came from a page of ours."""

import hmac
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Annotated
from urllib.parse import quote

from fastapi import Depends, Request
from starlette.datastructures import ImmutableMultiDict
from starlette.responses import RedirectResponse, Response

from tackroom.control.auth.rights import Caller
from tackroom.control.errors import Forbidden
from tackroom.control.plane import ControlPlane
from tackroom.control.projects import registry
from tackroom.server.console.fields import ALL, Fields, fields_in
from tackroom.server.context import COOKIE, caller_of, context_of
from tackroom.server.problems import Problem

NOTICE_COOKIE = f"{COOKIE}_notice"
_NOTICE_SECONDS = 30


@dataclass
class BrowserRequest:
    """A request to the console.

    A route that takes a form first sets `form_page`, which is drawn again if the form is refused. That page then has
    the `problem`, beside the form that was sent and with all that was typed in it.
    """

    request: Request
    cookie: str
    form: Fields = field(default_factory=ImmutableMultiDict)
    form_page: Callable[[], Awaitable[Response]] | None = None
    problem: Problem | None = None

    @property
    def plane(self) -> ControlPlane:
        return context_of(self.request).plane

    @property
    def caller(self) -> Caller:
        if (caller := caller_of(self.request)) is None:
            raise Problem("unauthenticated", "You are not signed in, or your sign-in has run out. Nothing was done.")
        return caller

    async def visible_projects(self) -> list[registry.Project]:
        return (await registry.listed(self.plane, self.caller, ALL, None)).items

    @property
    def query(self) -> Fields:
        return self.request.query_params

    @property
    def csrf_token(self) -> str:
        return hmac.digest(self.plane.keys.derived("console forms"), self.cookie.encode(), "sha256").hex()

    def set_cookie(self, response: Response, name: str, value: str, seconds: int) -> None:
        """Set a cookie, or with no seconds delete it."""
        secure = self.plane.url.startswith("https:")
        response.set_cookie(name, value, max_age=seconds, httponly=True, samesite="lax", secure=secure)

    def redirect(self, path: str, notice: str = "") -> Response:
        response = RedirectResponse(path, 303)
        if notice:
            self.set_cookie(response, NOTICE_COOKIE, quote(notice, safe=""), _NOTICE_SECONDS)
        return response


async def browser_of(request: Request) -> BrowserRequest:
    if not hasattr(request.state, "browser"):
        request.state.browser = BrowserRequest(request, request.cookies.get(COOKIE, ""))
    browser: BrowserRequest = request.state.browser
    return browser


Browser = Annotated[BrowserRequest, Depends(browser_of)]


async def require_own_form(browser: Browser) -> None:
    """Read the form, and check its CSRF token. No form is read elsewhere, so no route can have an unchecked one."""
    if browser.request.method == "GET":
        return
    browser.form = fields_in(await browser.request.body())
    if browser.cookie and hmac.compare_digest(browser.form.get("csrf", "").encode(), browser.csrf_token.encode()):
        return
    if caller_of(browser.request) is None:
        raise Problem("unauthenticated", "Your sign-in has run out, or this browser keeps no cookies. Sign in again.")
    raise Forbidden(
        "This form is from an earlier sign-in, or from another site. Open its page again, and send it anew."
    )


async def require_signed_in(browser: Browser) -> Caller:
    return browser.caller
