"""The routes that take no token: health, webhooks and the exchange of a link. And metrics, which do."""

from fastapi import APIRouter, Request, Response
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from tackroom.control.auth import tokens
from tackroom.control.db.tokens import Token
from tackroom.control.errors import QueueFull
from tackroom.control.forge import deliveries
from tackroom.control.reporting.metrics import measure
from tackroom.control.scheduling import webhooks
from tackroom.server.api.bodies import ERRORS, Body, Word
from tackroom.server.context import CurrentCaller, Plane, context_of
from tackroom.server.problems import Problem

router = APIRouter(responses=ERRORS)


class Link(Body):
    link: Word


@router.get("/healthz", tags=["operations"])
async def alive() -> dict[str, str]:
    return {"status": "ok"}


@router.get("/readyz", tags=["operations"])
async def ready(plane: Plane) -> dict[str, str]:
    """503 while it drains, or cannot read its store."""
    await plane.db.settings.require_readable()
    if plane.runs.draining:
        raise Problem("unavailable", "The server is shutting down.")
    return {"status": "ok"}


@router.get("/metrics", include_in_schema=False)
async def metrics(request: Request, caller: CurrentCaller) -> Response:
    context = context_of(request)
    context.metrics.measured = await measure(context.plane, caller)
    context.metrics.streams = len(context.streams)
    return Response(generate_latest(context.metrics.registry), media_type=CONTENT_TYPE_LATEST)


@router.post("/sign-in/token", tags=["people"], status_code=201)
async def exchange_link(plane: Plane, body: Link) -> Token:
    """Use up a sign-in link, for an API token. It is for setting up a server with no browser."""
    return await tokens.redeem(plane, body.link)


@router.post("/hooks/{project}", tags=["triggers"], status_code=204)
async def forge_webhook(plane: Plane, request: Request, project: str) -> None:
    """A delivery from the project's forge. It only tells the server where to look."""
    await deliveries.deliver(plane, project, request.headers, await request.body())


@router.post("/hooks/{project}/{trigger}", tags=["triggers"], status_code=202, response_model_exclude_defaults=True)
async def webhook(plane: Plane, request: Request, project: str, trigger: str) -> webhooks.Delivery:
    """Signed as GitHub, GitLab, Gitea, Forgejo or Standard Webhooks do. A repeat starts nothing."""
    try:
        return await webhooks.deliver(plane, project, trigger, request.headers, await request.body())
    except QueueFull as error:
        raise Problem("unavailable", str(error)) from None
