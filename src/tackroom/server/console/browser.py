"""One request from a browser: who sent it, what they typed, and whether it came from a page of ours."""

import hmac
import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Annotated
from urllib.parse import quote

from fastapi import Depends, Request
from starlette.datastructures import ImmutableMultiDict
from starlette.responses import RedirectResponse, Response

from tackroom.control.auth.rights import Caller
from tackroom.control.errors import Conflict, Forbidden
from tackroom.control.plane import ControlPlane
from tackroom.control.projects import registry
from tackroom.core.frozen import frozen
from tackroom.server.console.fields import ALL, Fields, fields_in, version_of
from tackroom.server.context import COOKIE, caller_of, context_of
from tackroom.server.problems import Problem

NOTICE_COOKIE = f"{COOKIE}_notice"
_NOTICE_SECONDS = 30
# With a form's nonce after it, a cookie of this name tells the page's script that the form's draft was delivered.
_SENT_COOKIE = f"{COOKIE}_sent_"
_SENT_SECONDS = 86_400
_NONCE = re.compile("[0-9a-f]{24}")
# A browser reads // and /\ as the start of another host.
_REFERRER = re.compile(r"https?://[^/]+(/(?![/\\])[!-~]*)")


@frozen
class ShownOnce:
    """A secret that a form has made. The next page shows it, and no later one."""

    title: str
    note: str
    text: str


@frozen
class Outcome:
    """Where a form that was carried out leads, and what the person is told there."""

    path: str
    notice: str
    secret: ShownOnce | None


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
    # The form was refused because what it showed has changed.
    is_stale: bool = False
    submission_key: str = ""
    outcome: Outcome | None = None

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
    def referring_page(self) -> str:
        """The path and query of the page that sent a form, or else the inbox's."""
        found = _REFERRER.fullmatch(self.request.headers.get("referer", ""))
        return found[1] if found else "/"

    @property
    def csrf_token(self) -> str:
        return hmac.digest(self.plane.keys.derived("console forms"), self.cookie.encode(), "sha256").hex()

    def require_unchanged(self, what: str, now: object) -> None:
        """Refuse a form that was drawn with another `shows` than `now`. `what` begins a sentence."""
        if self.form.get("version") != version_of(now):
            self.is_stale = True
            raise Conflict(f"{what} has changed since your page showed it, so nothing was done. Look at it again.")

    def set_cookie(self, response: Response, name: str, value: str, seconds: int, *, httponly: bool = True) -> None:
        """Set a cookie, or with no seconds delete it."""
        secure = self.plane.url.startswith("https:")
        response.set_cookie(name, value, max_age=seconds, httponly=httponly, samesite="lax", secure=secure)

    def redirect(self, path: str, notice: str = "", secret: ShownOnce | None = None) -> Response:
        """The answer to every form that was carried out, so that a reload sends nothing.

        With a `secret`, the path has no query or fragment. The secret itself is in no address and no cookie.
        """
        if secret:
            path = f"{path}?shown={self.submission_key}"
        self.outcome = Outcome(path, notice, secret)
        response = RedirectResponse(path, 303)
        if notice:
            self.set_cookie(response, NOTICE_COOKIE, quote(notice, safe=""), _NOTICE_SECONDS)
        nonce = self.form.get("nonce", "")
        if "drafted" in self.form and _NONCE.fullmatch(nonce):
            self.set_cookie(response, f"{_SENT_COOKIE}{nonce}", "1", _SENT_SECONDS, httponly=False)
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
