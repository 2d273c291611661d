"""What every request passes before a route sees it, and what every answer gets. A guard that errs lets nothing by."""

import asyncio
import time
from contextlib import suppress
from urllib.parse import urlsplit

from pydantic_core import from_json
from starlette.datastructures import MutableHeaders
from starlette.requests import ClientDisconnect, Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from tackroom.control.errors import Forbidden, Unauthenticated
from tackroom.control.plane import log
from tackroom.control.reporting import audit
from tackroom.core.errors import StoreError
from tackroom.core.util.network import LOOPBACK_NAMES
from tackroom.core.util.text import decode_text
from tackroom.server.console.pages import bare_page
from tackroom.server.context import COOKIE, Credential, ServerContext, caller_of, context_of, require_caller
from tackroom.server.problems import Problem, problem_of
from tackroom.server.settings import ANONYMOUS_BODY_BYTES, BODY_BYTES, BODY_SECONDS

HEALTH = ("/healthz", "/readyz")
# Under these an error is JSON, whoever asks.
NO_PAGES = ("/v1/", "/hooks/", "/metrics", "/sign-in/token", *HEALTH)
_READING = ("GET", "HEAD")
_METHODS = (*_READING, "POST", "PUT", "PATCH", "DELETE", "OPTIONS")
# A stranger's refusal counts as this many more requests, since it takes room in the audit log for good.
_REFUSAL_WEIGHT = 25
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cache-Control": "no-store",
}


class Guard:
    """The ASGI middleware that checks a request's host, origin, caller, rate and size."""

    def __init__(self, app: ASGIApp, context: ServerContext) -> None:
        self._app = app
        self._context = context
        self._own = urlsplit(context.plane.url)
        self._hosts = {*LOOPBACK_NAMES, self._own.hostname, *(host.lower() for host in context.settings.hosts)}
        self._headers = dict(_HEADERS)
        if self._own.scheme == "https":
            self._headers["Strict-Transport-Security"] = "max-age=31536000"

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return
        request = Request(scope, receive)
        began = time.monotonic()
        answered = False
        request.state.context = self._context
        request.state.caller = None

        async def answer(message: Message) -> None:
            nonlocal answered
            if message["type"] == "http.response.start":
                answered = True
                headers = MutableHeaders(scope=message)
                for name, value in self._headers.items():
                    headers.setdefault(name, value)
                self._record(request, message["status"], time.monotonic() - began)
            await send(message)

        try:
            unread = [{"type": "http.request", "body": await self._admit(request)}]

            async def replay() -> Message:
                return unread.pop() if unread else await receive()

            await self._app(scope, replay, answer)
        except ClientDisconnect:
            pass
        except Exception as error:
            problem = await reported(request, error)
            if not answered:
                response = bare_page(problem) if _wants_a_page(request) else problem.response()
                await response(scope, receive, answer)

    async def _admit(self, request: Request) -> bytes:
        """Check the request, and give its body."""
        path = request.scope["path"]
        if path in HEALTH:
            # A probe knows the server by an address alone, and learns nothing of it.
            return b""
        self._require_own_origin(request)
        is_api = path.startswith("/v1/")
        try:
            await self._identify(request, is_api)
        finally:
            self._context.rates.take(_sender(request))
        if is_api:
            await require_caller(request)
        body = await _body(request, BODY_BYTES if caller_of(request) else ANONYMOUS_BODY_BYTES)
        if body and (is_api or path == "/sign-in/token"):
            _require_json(request, body)
        return body

    def _require_own_origin(self, request: Request) -> None:
        """A page elsewhere can have a browser call this server, also under a name that the page's owner controls."""
        host = request.headers.get("host", "").lower()
        name = None
        with suppress(ValueError):
            name = urlsplit(f"//{host}").hostname
        if name is None or name not in self._hosts or "@" in host:
            raise Problem("invalid", "This server does not answer to that Host. Name it with --url or --allow-host.")
        own = (None, f"{self._own.scheme}://{self._own.netloc}", f"http://{host}", f"https://{host}")
        if request.method not in _READING and request.headers.get("origin") not in own:
            raise Problem("forbidden", "This request came from another site's page.")

    async def _identify(self, request: Request, is_api: bool) -> None:
        """A cookie only reads from the API. What changes something comes with a header, or through a console's form."""
        scheme, _, secret = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() == "bearer" and (is_api or request.scope["path"] == "/metrics"):
            credential = Credential(secret.strip(), in_cookie=False)
            request.state.credential = credential
            request.state.caller = await credential.caller(self._context.plane)
        elif (cookie := request.cookies.get(COOKIE)) and (not is_api or request.method in _READING):
            credential = Credential(cookie, in_cookie=True)
            request.state.credential = credential
            # A browser's sign-in runs out in time, which is no refusal.
            with suppress(Unauthenticated):
                request.state.caller = await credential.caller(self._context.plane, renew=_is_by_a_person(request))

    def _record(self, request: Request, status: int, seconds: float) -> None:
        """Measure and log a request. The query is left out, since a sign-in link's holds a token."""
        route = getattr(request.scope.get("route"), "name", "none")
        method = request.method if request.method in _METHODS else "other"
        self._context.metrics.requests.labels(method, route, status).observe(seconds)
        if request.scope["path"] not in HEALTH:
            facts = {
                "method": method,
                "path": request.scope["path"][:200],
                "status": status,
                "ms": round(seconds * 1000),
            }
            log.info("request", extra={"facts": facts | {"caller": _sender(request)}})


async def reported(request: Request, error: Exception) -> Problem:
    """The problem to answer with. A refusal goes into the audit log first, and a bug into the log."""
    context = context_of(request)
    problem = problem_of(error)
    line = f"{request.method} {request.scope['path']}"
    if isinstance(error, Forbidden):
        if caller_of(request) is None:
            context.rates.charge(_sender(request), _REFUSAL_WEIGHT)
        try:
            await audit.record_refusal(context.plane, _sender(request), error, line)
        except StoreError as failure:
            log.error("a refusal is missing from the audit log: %s", failure)
    elif problem.status >= 500 and problem is not error:
        log.error("%s failed", line, exc_info=error)
    without_paths = context.plane.without_own_paths
    cause = problem.cause and without_paths(problem.cause)
    hints = [{name: without_paths(text) for name, text in hint.items()} for hint in problem.hints]
    return Problem(problem.code, without_paths(problem.message), cause, hints)


def _wants_a_page(request: Request) -> bool:
    return "text/html" in request.headers.get("accept", "") and not request.scope["path"].startswith(NO_PAGES)


def _is_by_a_person(request: Request) -> bool:
    """Whether somebody opened a page or sent a form. What a script polls or streams must not keep a sign-in alive."""
    if request.method not in _READING:
        return True
    # A browser sends the mode only over HTTPS and to loopback.
    return _wants_a_page(request) and request.headers.get("sec-fetch-mode", "navigate") == "navigate"


def _sender(request: Request) -> str:
    """Who sent the request, as the rate limit, the log and the audit log name them."""
    caller = caller_of(request)
    return caller.id if caller else f"address:{request.client.host if request.client else 'unknown'}"


async def _body(request: Request, limit: int) -> bytes:
    too_large = Problem("too_large", f"The request is over the limit of {limit >> 20} MiB.")
    body = bytearray()
    if int(request.headers.get("content-length", 0)) > limit:
        raise too_large
    try:
        async with asyncio.timeout(BODY_SECONDS):
            async for piece in request.stream():
                body += piece
                if len(body) > limit:
                    raise too_large
    except TimeoutError:
        raise Problem("too_slow", f"The request took over {BODY_SECONDS} seconds to arrive.") from None
    return bytes(body)


def _require_json(request: Request, body: bytes) -> None:
    """Python's own parser would let in NaN, halves of characters and any depth, none of which can be stored."""
    if request.headers.get("content-type", "").partition(";")[0].strip().lower() != "application/json":
        raise Problem("invalid", "Send the body with `Content-Type: application/json`.")
    try:
        from_json(decode_text(body), allow_inf_nan=False)
    except ValueError as error:
        raise Problem("invalid", f"The body is not JSON in UTF-8: {error}.") from None
