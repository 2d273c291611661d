"""The server's process: its socket, its log and its signals."""

import asyncio
import json
import logging
import socket
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any
from urllib.parse import urlsplit

import uvicorn
from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.responses import Response

from tackroom.control.auth import tokens
from tackroom.control.background import Deployment, running
from tackroom.control.plane import ControlPlane, log
from tackroom.control.scheduling.scheduler import drain
from tackroom.core import VERSION
from tackroom.core.config.notify import is_webhook_address
from tackroom.core.errors import TackroomError, UsageError
from tackroom.core.util.home import current_user
from tackroom.core.util.network import authority
from tackroom.core.util.signals import on_signals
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

# Generated clients name their types after the schemas, so these keep the names that they were released with.
_SCHEMA_NAMES = {
    "ChainStatus": "Chain",
    "InboxItem": "Item",
    "Paged_InboxItem_": "Paged_Item_",
    "Paged[InboxItem]": "Paged[Item]",
    "Resumption": "WithLimits",
    "ServedChange": "Change",
    "ServerStatus": "Status",
}
_REFERENCE = "#/components/schemas/"


class _App(FastAPI):
    def openapi(self) -> dict[str, Any]:
        if self.openapi_schema is None:
            text = json.dumps(super().openapi())
            for name, public in _SCHEMA_NAMES.items():
                text = text.replace(f'"{name}"', f'"{public}"')
                text = text.replace(f'"{_REFERENCE}{name}"', f'"{_REFERENCE}{public}"')
            self.openapi_schema = json.loads(text)
        return self.openapi_schema


def routes() -> FastAPI:
    app = _App(title="tackroom", version=VERSION, docs_url=None, redoc_url=None, redirect_slashes=False)
    app.include_router(api.router)
    app.include_router(public_routes.router)
    app.include_router(console.router, include_in_schema=False)
    for kind in (TackroomError, Problem, RequestValidationError, HTTPException):
        app.add_exception_handler(kind, _answer)
    app.add_exception_handler(console.Repeated, console.repeat_answer)
    return app


async def _answer(request: Request, error: Exception) -> Response:
    problem = await reported(request, error)
    if request.url.path.startswith(NO_PAGES):
        response: Response = problem.response()
    else:
        response = await console.problem_page(request, problem)
    if isinstance(error, HTTPException):
        response.headers.update(error.headers or {})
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
    store: Store, settings: ServerSettings, deployment: Deployment, on_ready: Callable[[str, str | None], None]
) -> None:
    """Serve until a signal comes. `on_ready` gets the address, and on a first start the admin's link."""
    _log_as_json()
    allow_many_files()
    loop = asyncio.get_running_loop()
    # Every session's git work has a thread, so that a request never waits behind them.
    loop.set_default_executor(ThreadPoolExecutor(settings.concurrency + 16))
    with _listening(settings) as listener:
        url = public_url(settings, listener.getsockname()[1])
        plane = ControlPlane(store, url)
        context = ServerContext(plane, settings, Metrics(), RateLimiter(settings.rate), StreamLimiter(settings.streams))
        config = uvicorn.Config(
            Guard(routes(), context),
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
            # A second signal cuts the drain short.
            if leave.is_set():
                for task in plane.runs.tasks:
                    task.cancel()
            leave.set()

        on_signals("SIGTERM SIGINT", lambda _: on_signal())
        async with running(plane, deployment, settings.policy, settings.oidc_max_age):
            await plane.db.settings.save_url(url)
            on_ready(url, await tokens.admin_link(plane, current_user(), again=False))
            answering = asyncio.create_task(server.serve([listener]))
            answering.add_done_callback(lambda _: leave.set())
            await leave.wait()
            log.info("draining", extra={"facts": {"sessions": len(plane.runs.tasks)}})
            await drain(plane, settings.drain_seconds)
            server.should_exit = True
            await answering


async def new_admin_link(store: Store, settings: ServerSettings, on_ready: Callable[[str, str | None], None]) -> None:
    """Make a link for the admin, also beside a running server. Whoever can write the store is its admin already."""
    plane = ControlPlane(store, public_url(settings, settings.port))
    if plane.url == public_url(ServerSettings(), ServerSettings().port) and settings.url is None:
        # No flag has said where the server is.
        plane.url = await plane.db.settings.url() or plane.url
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
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(_JsonLines())
    logging.basicConfig(handlers=[handler], force=True)
    log.setLevel(logging.INFO)
