"""The policy in force, and the switch that stops everything."""

from functools import partial

from fastapi import APIRouter, Response

from tackroom.control import admin
from tackroom.server.api.admin import Stop
from tackroom.server.console.fields import read
from tackroom.server.console.pages import page
from tackroom.server.console.visits import Visiting

router = APIRouter(prefix="/server")


@router.get("")
async def show_server(visit: Visiting) -> Response:
    return await page(visit, "server.html")


@router.post("/stop")
async def stop_everything(visit: Visiting) -> Response:
    visit.form_page = partial(show_server, visit)
    await admin.stop_everything(visit.plane, visit.caller, read(Stop, visit.form).reason)
    return visit.go_to("/server")


@router.post("/resume")
async def go_on(visit: Visiting) -> Response:
    visit.form_page = partial(show_server, visit)
    await admin.go_on(visit.plane, visit.caller)
    return visit.go_to("/server", "Sessions go on.")
