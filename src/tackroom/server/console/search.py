"""Lists of sessions, and the search among them."""

import re
import unicodedata
from datetime import date
from typing import Any

from fastapi import APIRouter, Response
from markupsafe import Markup

from tackroom.control.db.sessions import Only
from tackroom.control.paging import Paged
from tackroom.control.sessions import commands
from tackroom.core.checks import Acceptance
from tackroom.core.errors import UsageError
from tackroom.core.util.text import visible
from tackroom.journal.search import SessionFilter, StatusFilter, phrases_of
from tackroom.server.api.bodies import Body, Word
from tackroom.server.console.browser import Browser, BrowserRequest
from tackroom.server.console.fields import PAGE_SIZE, read
from tackroom.server.console.pages import page
from tackroom.server.console.wording import headline
from tackroom.server.problems import problem_of
from tackroom.sessions.result import Result

router = APIRouter()
_SEARCHED_CHARACTERS = 20_000
_CONTEXT_CHARACTERS = 70
# Latin, Greek and Cyrillic letters.
_MAY_HAVE_ACCENT = re.compile("[\u00c0-\u04ff\u1e00-\u1fff]")


class Filter(Body):
    """The query of a list of sessions."""

    q: str = ""
    project: Word | None = None
    agent: Word | None = None
    person: Word | None = None
    status: StatusFilter | None = None
    verdict: Acceptance | None = None
    since: date | None = None
    until: date | None = None
    only: Only | None = None
    before: Word | None = None

    @property
    def terms(self) -> dict[str, Any]:
        """What a link to another page or tab of the same list must repeat."""
        return self.model_dump(exclude={"before"}, exclude_defaults=True)

    @property
    def wanted(self) -> SessionFilter:
        return SessionFilter(
            text=self.q,
            status=self.status,
            verdict=self.verdict,
            person=self.person and self.person.strip(),
            agent=self.agent and self.agent.strip(),
            since=self.since,
            until=self.until,
        )


async def listing(browser: BrowserRequest, template: str, otherwise: Only | None = None) -> Response:
    """A search that is refused comes back as it was typed, with the reason."""
    asked = read(Filter, browser.query)
    found = Paged[Result[Any]]([])
    try:
        found = await commands.listed(
            browser.plane,
            browser.caller,
            PAGE_SIZE,
            asked.before,
            project=asked.project,
            wanted=asked.wanted,
            only=asked.only or otherwise,
        )
    except UsageError as error:
        browser.problem = problem_of(error)
    excerpts = {each.session: _excerpt(each, asked.q) for each in found.items}
    projects = [each.name for each in await browser.visible_projects()]
    return await page(browser, template, found=found, asked=asked, excerpts=excerpts, projects=projects)


@router.get("/sessions")
async def list_sessions(browser: Browser) -> Response:
    return await listing(browser, "sessions.html")


def _without_accents(text: str) -> str:
    """Each character stays in its place."""
    return _MAY_HAVE_ACCENT.sub(lambda found: unicodedata.normalize("NFD", found[0])[0], text)


def _excerpt(result: Result[Any], query: str) -> Markup | None:
    """The place where a word of the search stands, if the session's title does not show it."""
    title = headline(result.task)
    for words in phrases_of(query):
        pattern = re.compile(r"[\W_]*".join(map(re.escape, words)), re.IGNORECASE)
        if pattern.search(_without_accents(title)):
            continue
        for text in (result.task, result.answer or "", result.error or ""):
            if match := pattern.search(_without_accents(text[:_SEARCHED_CHARACTERS])):
                before = text[: match.start()]
                found = text[match.start() : match.end()]
                after = text[match.end() :]
                if len(before) > _CONTEXT_CHARACTERS:
                    before = f"…{before[-_CONTEXT_CHARACTERS:]}"
                if len(after) > _CONTEXT_CHARACTERS:
                    after = f"{after[:_CONTEXT_CHARACTERS]}…"
                return Markup("{}<b>{}</b>{}").format(*map(visible, (before, found, after)))
    return None
