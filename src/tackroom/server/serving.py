"""The server's process: its socket, its log and its signals."""

import asyncio
import json
import logging
import signal
import socket
import sys
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from urllib.parse import urlsplit

import uvicorn
from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.responses import Response

from tackroom.control.auth import tokens
from tackroom.control.auth.keys import ServerKeys
from tackroom.control.background import running
from tackroom.control.plane import ControlPlane, log
from tackroom.control.scheduling.scheduler import drain
from tackroom.core import VERSION
from tackroom.core.config.notify import is_webhook_address
from tackroom.core.errors import TackroomError, UsageError
from tackroom.core.util.home import current_user
from tackroom.core.util.network import authority
from tackroom.journal.storage.store import Store
from tackroom.runtime.open_file_limit import allow_many_files
from tackroom.server import api, console, public_routes
from tackroom.server.context import ServerContext
from tackroom.server.guard import NO_PAGES, Guard, reported
from tackroom.server.limits import RateLimiter, StreamLimiter
from tackroom.server.metrics import Metrics
from tackroom.server.problems import Problem
from tackroom.server.settings import ServerSettings
from tackroom.sessions.result import timestamp


def routes() -> FastAPI:
    app = FastAPI(title="tackroom", version=VERSION, docs_url=None, redoc_url=None, redirect_slashes=False)
    app.include_router(api.router)
    app.include_router(public_routes.router)
    app.include_router(console.router, include_in_schema=False)
    for kind in (TackroomError, Problem, RequestValidationError, HTTPException):
        app.add_exception_handler(kind, _answer)
    return app


async def _answer(request: Request, error: Exception) -> Response:
    problem = await reported(request, error)
    response = (
        problem.response() if request.url.path.startswith(NO_PAGES) else await console.problem_page(request, problem)
    )
    response.headers.update(error.headers or {} if isinstance(error, HTTPException) else {})
    return response


# For the requests that are still being answered once the sessions have drained.
_CLOSING_SECONDS = 5


class _JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {"at": timestamp(record.created), "level": record.levelname.lower(), "message": record.getMessage()}
        trace = {"trace": self.formatException(record.exc_info)} if record.exc_info else {}
        return json.dumps(line | getattr(record, "facts", {}) | trace)


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Sessions drain first, and meanwhile it must go on answering."""
        yield


async def serve(
    store: Store,
    settings: ServerSettings,
    on_ready: Callable[[str, str | None], None],
    check_workers: Callable[[str], Awaitable[str | None]] | None,
) -> None:
    """`on_ready` gets the address, and on a first start the admin's link. A fleet's server has `check_workers`."""
    _log_as_json()
    allow_many_files()
    with _listening(settings) as listener:
        url = public_url(settings, listener.getsockname()[1])
        plane = ControlPlane(
            store,
            ServerKeys.of(store),
            url,
            concurrency=settings.concurrency,
            check_workers=check_workers,
            in_a_fleet=check_workers is not None,
        )
        site = ServerContext(plane, settings, Metrics(), RateLimiter(settings.rate), StreamLimiter(settings.streams))
        config = uvicorn.Config(
            Guard(routes(), site),
            log_config=None,
            access_log=False,
            server_header=False,
            lifespan="off",
            ws="none",
            timeout_graceful_shutdown=_CLOSING_SECONDS,
        )
        server = _Server(config)
        leave = asyncio.Event()

        def on_signal() -> None:
            for drive in plane.drives.values() if leave.is_set() else ():
                drive.task.cancel()
            leave.set()

        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, on_signal)
        async with running(plane, settings.policy, settings.oidc_max_age):
            on_ready(url, await tokens.admin_link(plane, current_user(), again=False))
            answering = asyncio.create_task(server.serve([listener]))
            answering.add_done_callback(lambda _: leave.set())
            await leave.wait()
            log.info("draining", extra={"facts": {"sessions": len(plane.drives)}})
            await drain(plane, settings.drain_seconds)
            server.should_exit = True
            await answering


async def new_admin_link(store: Store, settings: ServerSettings, on_ready: Callable[[str, str | None], None]) -> None:
    """It works beside a server that is running. Whoever can write the store is its admin already."""
    plane = ControlPlane(store, ServerKeys.of(store), public_url(settings, settings.port))
    on_ready(plane.url, await tokens.admin_link(plane, current_user(), again=True))


def public_url(settings: ServerSettings, port: int) -> str:
    if settings.url is None:
        return f"http://{authority('localhost' if settings.host in ('0.0.0.0', '::') else settings.host, port)}"
    url = settings.url.strip().rstrip("/").lower()
    if not is_webhook_address(url) or any(urlsplit(url)[2:]) or "@" in url:
        raise UsageError(f"--url '{settings.url}' must be an address with no path, such as https://agents.example.com")
    return url


def _listening(settings: ServerSettings) -> socket.socket:
    family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
    try:
        listener = socket.create_server((settings.host, settings.port), family=family, backlog=2048)
    except OSError as error:
        place = authority(settings.host, settings.port)
        raise UsageError(f"Cannot listen on {place}: {error.strerror}. Choose another --host or --port.") from None
    # Connections inherit it. Without it, the second piece of each answer waits for the first to be acknowledged.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _log_as_json() -> None:
    (handler := logging.StreamHandler(sys.stderr)).setFormatter(_JsonLines())
    logging.basicConfig(handlers=[handler], force=True)
    log.setLevel(logging.INFO)
