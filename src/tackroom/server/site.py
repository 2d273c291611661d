"""What a route works with: the server, and who is calling."""

from typing import Annotated

from fastapi import Depends, Request

from tackroom.control import tokens
from tackroom.control.plane import Plane
from tackroom.control.rights import Caller
from tackroom.core.frozen import frozen
from tackroom.server.limits import Rates, Streams
from tackroom.server.metrics import Metrics
from tackroom.server.problems import Problem
from tackroom.server.settings import Settings

COOKIE = "tackroom"


@frozen
class Site:
    plane: Plane
    settings: Settings
    metrics: Metrics
    rates: Rates
    streams: Streams


@frozen
class Credential:
    """A token from a header, or with `in_cookie` a browser's."""

    secret: str
    in_cookie: bool

    async def caller(self, plane: Plane) -> Caller:
        kinds: tuple[tokens.Kind, ...] = ("browser",) if self.in_cookie else ("api", "agent")
        return await tokens.authenticate(plane, self.secret, *kinds)


def site_of(request: Request) -> Site:
    site: Site = request.state.site
    return site


def caller_of(request: Request) -> Caller | None:
    caller: Caller | None = request.state.caller
    return caller


def credential_of(request: Request) -> Credential:
    credential: Credential = request.state.credential
    return credential


# A dependency that is not async would be sent to a thread.
async def _plane(request: Request) -> Plane:
    return site_of(request).plane


async def require_caller(request: Request) -> Caller:
    if (caller := caller_of(request)) is None:
        raise Problem("unauthenticated", "Send a token, as `Authorization: Bearer TOKEN`. The console makes them.")
    return caller


ThePlane = Annotated[Plane, Depends(_plane)]
Who = Annotated[Caller, Depends(require_caller)]
