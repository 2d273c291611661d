"""What a route works with: the server, and who is calling."""

from typing import Annotated

from fastapi import Depends, Request

from tackroom.control.auth.rights import Caller
from tackroom.control.db.tokens import Kind
from tackroom.control.plane import ControlPlane
from tackroom.core.frozen import frozen
from tackroom.server.limits import RateLimiter, StreamLimiter
from tackroom.server.metrics import Metrics
from tackroom.server.problems import Problem
from tackroom.server.settings import ServerSettings

COOKIE = "tackroom"


@frozen
class ServerContext:
    """What all of a server's requests share."""

    plane: ControlPlane
    settings: ServerSettings
    metrics: Metrics
    rates: RateLimiter
    streams: StreamLimiter


@frozen
class Credential:
    """A token from a header, or with `in_cookie` a browser's."""

    secret: str
    in_cookie: bool

    async def caller(self, plane: ControlPlane, *, renew: bool = False) -> Caller:
        """With `renew`, this counts as a use of a browser's sign-in."""
        kinds: list[Kind] = ["browser"] if self.in_cookie else ["api", "agent"]
        return await plane.db.tokens.authenticate(self.secret, kinds, renew=renew)


def context_of(request: Request) -> ServerContext:
    context: ServerContext = request.state.context
    return context


def caller_of(request: Request) -> Caller | None:
    caller: Caller | None = request.state.caller
    return caller


def credential_of(request: Request) -> Credential:
    credential: Credential = request.state.credential
    return credential


# A dependency that is not async would be sent to a thread.
async def _plane(request: Request) -> ControlPlane:
    return context_of(request).plane


async def require_caller(request: Request) -> Caller:
    if (caller := caller_of(request)) is None:
        raise Problem("unauthenticated", "Send a token, as `Authorization: Bearer TOKEN`. The console makes them.")
    return caller


Plane = Annotated[ControlPlane, Depends(_plane)]
CurrentCaller = Annotated[Caller, Depends(require_caller)]
