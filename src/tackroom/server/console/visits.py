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
from tackroom.server.context import COOKIE, caller_of, site_of
from tackroom.server.problems import Problem

NOTICE_COOKIE = f"{COOKIE}_notice"
_NOTICE_SECONDS = 30


@dataclass
class BrowserRequest:
    """A route that takes a form first sets `form_page`, which is drawn again if the form is refused.

    That page then has the `problem`, beside the form that was sent and with all that was typed in it.
    """

    request: Request
    cookie: str
    form: Fields = field(default_factory=ImmutableMultiDict)
    form_page: Callable[[], Awaitable[Response]] | None = None
    problem: Problem | None = None

    @property
    def plane(self) -> ControlPlane:
        return site_of(self.request).plane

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
        """With no seconds, it is taken away."""
        secure = self.plane.url.startswith("https:")
        response.set_cookie(name, value, max_age=seconds, httponly=True, samesite="lax", secure=secure)

    def go_to(self, path: str, notice: str = "") -> Response:
        response = RedirectResponse(path, 303)
        if notice:
            self.set_cookie(response, NOTICE_COOKIE, quote(notice, safe=""), _NOTICE_SECONDS)
        return response


async def visit_of(request: Request) -> BrowserRequest:
    if not hasattr(request.state, "visit"):
        request.state.visit = BrowserRequest(request, request.cookies.get(COOKIE, ""))
    visit: BrowserRequest = request.state.visit
    return visit


Visiting = Annotated[BrowserRequest, Depends(visit_of)]


async def require_own_form(visit: Visiting) -> None:
    """The only place where a form is read, so no route can have one whose token was not checked."""
    if visit.request.method == "GET":
        return
    visit.form = fields_in(await visit.request.body())
    if visit.cookie and hmac.compare_digest(visit.form.get("csrf", "").encode(), visit.csrf_token.encode()):
        return
    if caller_of(visit.request) is None:
        raise Problem("unauthenticated", "Your sign-in has run out, or this browser keeps no cookies. Sign in again.")
    raise Forbidden(
        "This form is from an earlier sign-in, or from another site. Open its page again, and send it anew."
    )


async def require_signed_in(visit: Visiting) -> Caller:
    return visit.caller
