"""The form that starts a session."""

import secrets
from functools import partial

from fastapi import APIRouter, Response

from tackroom.control.projects import registry
from tackroom.control.sessions import starting
from tackroom.server.api.sessions import NewSession
from tackroom.server.console.fields import json_in, read
from tackroom.server.console.pages import page
from tackroom.server.console.projects import agents_of
from tackroom.server.console.visits import Visiting

router = APIRouter()


@router.get("/start")
async def show_start(visit: Visiting, project: str | None = None, agent: str | None = None) -> Response:
    every = await visit.visible_projects()
    name = project or (every[0].name if every else None)
    chosen = await registry.get(visit.plane, visit.caller, name) if name else None
    agents = await agents_of(visit, chosen) if chosen else []
    fittest = max(agents, key=lambda each: (each.name == agent, each.may_start, each.default), default=None)
    # With the key, a form that is sent twice starts one session.
    key = f"console {secrets.token_hex(12)}"
    return await page(visit, "start.html", projects=every, project=chosen, agents=agents, agent=fittest, key=key)


@router.post("/start")
async def start(visit: Visiting) -> Response:
    visit.form_page = partial(show_start, visit, visit.form.get("project"), visit.form.get("agent"))
    asked = read(NewSession, visit.form, input=json_in(visit.form, "input"))
    result, _ = await starting.start(
        visit.plane,
        visit.caller,
        asked.project,
        asked.agent,
        asked.task,
        input=asked.input,
        key=asked.key,
        overrides=asked.overrides,
    )
    return visit.go_to(f"/sessions/{result.session}")
