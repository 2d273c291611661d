"""What a browser is shown when its request was not carried out."""

from contextlib import suppress
from pathlib import PurePosixPath
from urllib.parse import quote

from fastapi import Request
from starlette.responses import Response
from starlette.routing import Match

from tackroom.core.errors import TackroomError
from tackroom.server.console.accounts.sign_in import sign_in_page
from tackroom.server.console.browser import browser_of
from tackroom.server.console.pages import address, page
from tackroom.server.console.submissions import Repeated
from tackroom.server.problems import Problem


async def repeat_answer(request: Request, repeated: Exception) -> Response:
    assert isinstance(repeated, Repeated)
    return (await browser_of(request)).redirect(repeated.outcome.path, repeated.outcome.notice)


async def problem_page(request: Request, problem: Problem) -> Response:
    browser = await browser_of(request)
    browser.problem = problem
    if problem.code == "unauthenticated":
        if request.method != "GET" or request.url.path.startswith("/sign-in"):
            return await sign_in_page(browser)
        wanted = b"?".join(filter(None, (request.scope["raw_path"], request.scope["query_string"]))).decode("latin-1")
        return browser.redirect(address("/sign-in", next=None if wanted == "/" else wanted))
    if problem.code == "wrong_method" and request.method == "GET":
        return browser.redirect(_nearest_page(request))
    if browser.form_page:
        # The form's page may be as closed to the caller as its action was.
        with suppress(TackroomError):
            return await browser.form_page()
    return await page(browser, "problem.html")


def _nearest_page(request: Request) -> str:
    """The page above a form's address, which a browser's history or a restored tab may ask for."""
    for parent in PurePosixPath(request.url.path).parents:
        scope = {**request.scope, "path": str(parent)}
        if any(route.matches(scope)[0] is Match.FULL for route in request.app.routes):
            return quote(str(parent))
    return "/"
