"""Drawing a page. Whatever a template prints is escaped, has its control characters spelled out, and is never cut.

The timeline alone shortens long texts. Its macros are the export's, and run in the export's environment.
"""

import secrets
from dataclasses import dataclass
from functools import cache
from typing import Any
from urllib.parse import unquote, urlencode

from jinja2 import Environment
from markupsafe import Markup, escape
from starlette.responses import HTMLResponse, Response

from tackroom.control import admin
from tackroom.record.page import notes, rendering
from tackroom.runtime.blocking import off_loop
from tackroom.server.console import assets, wording
from tackroom.server.console.browser import NOTICE_COOKIE, BrowserRequest
from tackroom.server.console.fields import version_of
from tackroom.server.console.submissions import take_secret
from tackroom.server.context import caller_of
from tackroom.server.problems import Problem

# What a person wrote, and would have to write again. A secret's value is never sent back.
_WRITTEN = ("task", "input", "text", "reason", "message", "arguments")


@dataclass
class RefusedForm:
    """The form that was just refused, if any. Where its page no longer has it, the top of the page tells."""

    browser: BrowserRequest
    told: bool = False
    kept: bool = False

    def is_of(self, form: str) -> bool:
        return self.browser.problem is not None and self.browser.form.get("form") == form

    def refills(self, form: str) -> bool:
        """Whether the form is drawn as it was sent. A stale one shows the present values, so that it cannot win."""
        return self.is_of(form) and not self.browser.is_stale

    def tell(self) -> str:
        """The message, once on a page."""
        message = self.browser.problem.message if self.browser.problem and not self.told else ""
        self.told = True
        return message

    def typed(self, form: str, name: str, otherwise: str = "") -> Markup:
        """What was typed. It goes back into a field, so nothing in it is spelled out."""
        if self.refills(form) or (self.is_of(form) and not otherwise):
            self.kept = True
            return escape(self.browser.form.get(name, ""))
        return escape(otherwise)

    @property
    def written(self) -> list[Markup]:
        return [escape(text) for name in _WRITTEN if (text := self.browser.form.get(name, "")).strip()]


def address(path: str, **query: object) -> str:
    given = {name: value for name, value in query.items() if value not in (None, "")}
    return f"{path}?{urlencode(given)}" if given else path


@cache
def _templates() -> Environment:
    environment = rendering.environment_of(__package__, "templates")
    environment.filters |= wording.FILTERS | {"check_note": notes.of_check, "proof_notes": notes.of_proof}
    draw = rendering.templates().get_template("timeline.html").module
    environment.globals |= {"draw": draw, "asset": assets.address_of, "address": address}
    environment.globals |= {"version_of": version_of, "nonce": lambda: secrets.token_hex(12)}
    return environment


def bare_page(problem: Problem) -> Response:
    """The page for a request that the guard refused. It may be another site's, so it has nothing of the caller's."""
    style, policy = rendering.stylesheet("style.css")
    text = _templates().get_template("turned_away.html").render(message=problem.message, style=style)
    headers = problem.headers | {"Content-Security-Policy": f"{policy}; frame-ancestors 'none'"}
    return HTMLResponse(text, problem.status, headers)


async def fragment(browser: BrowserRequest, template: str, /, **values: Any) -> Response:
    shared = {"browser": browser, "me": caller_of(browser.request), "refusal": RefusedForm(browser)}
    text = await off_loop(lambda: _templates().get_template(template).render(shared | values))
    return HTMLResponse(text, browser.problem.status if browser.problem else 200)


async def page(browser: BrowserRequest, template: str, /, **values: Any) -> Response:
    caller = caller_of(browser.request)
    notice = unquote(browser.request.cookies.get(NOTICE_COOKIE, ""))
    status = await admin.status(browser.plane, caller) if caller else None
    secret = await take_secret(browser, browser.query["shown"]) if caller and "shown" in browser.query else None
    response = await fragment(browser, template, server=status, notice=notice, secret=secret, **values)
    if notice:
        browser.set_cookie(response, NOTICE_COOKIE, "", 0)
    return response
