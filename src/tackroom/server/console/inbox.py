"""What waits for a person, and their answers."""

from functools import partial
from typing import Any

from fastapi import APIRouter, Response

from tackroom.control.auth.rights import scope_of
from tackroom.control.projects import registry, secrets
from tackroom.control.sessions import commands, inbox
from tackroom.core.errors import UsageError
from tackroom.core.frozen import frozen
from tackroom.server.api.sessions import GivenAnswer
from tackroom.server.console.fields import ALL, PAGE_SIZE, json_in, read
from tackroom.server.console.pages import page
from tackroom.server.console.sessions import show_session
from tackroom.server.console.visits import BrowserRequest, Visiting

router = APIRouter()
_CHANGES_SHOWN = 20
_NOTICES = {"approved": "Approved.", "denied": "Denied.", "answered": "Answered."}


@frozen
class FirstSteps:
    """How far a server is set up, for somebody who can see no session yet."""

    project: registry.Project | None
    has_secret: bool


@router.get("/")
async def show_inbox(visit: Visiting, before: str | None = None) -> Response:
    plane = visit.plane
    caller = visit.caller
    waiting = await inbox.listed(plane, caller, PAGE_SIZE, before)
    # A timer ends by itself, so it waits for nobody.
    items = sorted((item for item in waiting.items if item.kind != "timer"), key=lambda item: bool(item.objection))
    changes = await commands.listed(plane, caller, _CHANGES_SHOWN, None, only="review")
    is_new = not items and not (await commands.listed(plane, caller, 1, None)).items
    steps = await _first_steps(visit) if is_new else None
    viewed = {item.root for item in items if caller.may("viewer", scope_of(item.project, "agent", item.agent))}
    models = {root: (await commands.get(plane, caller, root)).model for root in viewed}
    return await page(visit, "inbox.html", items=items, more=waiting.next, models=models, changes=changes, steps=steps)


async def _first_steps(visit: BrowserRequest) -> FirstSteps:
    for project in (await registry.listed(visit.plane, visit.caller, 1, None)).items:
        stored = await secrets.listed(visit.plane, visit.caller, project.name, ALL, None)
        return FirstSteps(project, bool(stored.items))
    return FirstSteps(None, False)


@router.post("/pending/{item}/answer")
async def answer(visit: Visiting, item: str) -> Response:
    """A form on a session's page names the session, and leads back to it."""
    session = visit.form.get("session")
    visit.form_page = partial(show_session, visit, session) if session else partial(show_inbox, visit)
    given = read(GivenAnswer, visit.form, edit=_edit(visit) if "arguments" in visit.form else None)
    result = await inbox.answer(visit.plane, visit.caller, item, given.reply)
    back = f"/sessions/{result.session}#now" if session and result else "/"
    return visit.go_to(back, _NOTICES.get(given.answer, "Settled."))


def _edit(visit: BrowserRequest) -> dict[str, Any]:
    """The person edits all the arguments, so one that they took out must be dropped, and not left as it was."""
    edited = json_in(visit.form, "arguments")
    names = json_in(visit.form, "names")
    if not isinstance(edited, dict) or not isinstance(names, list):
        raise UsageError('The arguments must be one JSON object, such as {"command": "make test"}.')
    return dict.fromkeys(map(str, names)) | edited
