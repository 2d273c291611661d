"""`POST /invocations` and `GET /ping`. An invocation's work belongs to the server, and outlasts its connection."""

import asyncio
import json
import logging
import re
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

from aiohttp import web
from aiohttp.typedefs import Handler
from pydantic_core import to_jsonable_python

from tackroom.agentcore.invocations import Invocation, InvocationNotFound, handle_invocation, invocation_of
from tackroom.api.agent import Agent
from tackroom.api.streaming.events import Ended, StreamEvent
from tackroom.api.streaming.owned import streamed
from tackroom.core.errors import AlreadyAnswered, SessionBusy, TackroomError, UsageError
from tackroom.core.util.network import authority, is_loopback
from tackroom.core.util.signals import on_signals
from tackroom.core.util.sse import comment_bytes, event_bytes
from tackroom.sessions.assembly.spec import RunCallbacks
from tackroom.sessions.result import Result

SESSION_HEADER = "X-Amzn-Bedrock-AgentCore-Runtime-Session-Id"
MAX_BODY_BYTES = 4 * 2**20
_KEEP_ALIVE_SECONDS = 15.0
_LOCAL_ORIGIN = re.compile(r"https?://(localhost|127(\.\d+){3}|\[::1\])(:\d+)?")


class _TooLarge(TackroomError):
    """The body of an invocation is over the limit."""


_STATUSES = {UsageError: 400, InvocationNotFound: 404, SessionBusy: 409, AlreadyAnswered: 409, _TooLarge: 413}

# It ends with `Ended`, or with an error.
_Events = asyncio.Queue[StreamEvent[Any] | Exception]


def application(agent: Agent[Any]) -> web.Application:
    """The aiohttp application that serves an agent.

    It asks for no credentials: on AWS, the service in front of the container does.
    """
    runtime = _Runtime(agent)
    app = web.Application(client_max_size=MAX_BODY_BYTES)
    app.add_routes([web.get("/ping", runtime.ping), web.post("/invocations", runtime.invoke)])
    app.on_shutdown.append(runtime.stop)
    return app


async def serve(
    agent: Agent[Any], host: str = "127.0.0.1", port: int = 8080, on_ready: Callable[[str], None] = lambda _: None
) -> None:
    """Serve an agent until SIGTERM. `on_ready` gets the address."""
    app = application(agent)
    if is_loopback(host):
        app.middlewares.append(_refuse_other_sites)
    runner = web.AppRunner(app, access_log=None)
    ending = asyncio.Event()
    on_signals("SIGTERM", lambda _: ending.set())
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, host, port).start()
        except OSError as error:
            raise UsageError(
                f"Cannot listen on {authority(host, port)}: {error.strerror}. Choose another host or port."
            ) from None
        on_ready(f"http://{authority(host, runner.addresses[0][1])}")
        await ending.wait()
    finally:
        await runner.cleanup()


@web.middleware
async def _refuse_other_sites(request: web.Request, handler: Handler) -> web.StreamResponse:
    """Refuse requests from other sites' pages, which browsers name in Origin.

    A site can point its own name at 127.0.0.1 (DNS rebinding), and its page could then approve calls.
    """
    origin = request.headers.get("Origin")
    if origin is not None and not _LOCAL_ORIGIN.fullmatch(origin):
        error = "This server asks for no credentials, so no other site's page may call it. Call it from a program."
        return web.json_response({"error": error}, status=403)
    return await handler(request)


class _Runtime:
    """The request handlers, and the invocations that are running."""

    def __init__(self, agent: Agent[Any]) -> None:
        self._binding = agent._binding
        self._working: set[asyncio.Task[None]] = set()
        # When it last became busy or idle. A time that moved with each ping would keep an idle microVM alive.
        self._changed_at = time.time()

    async def ping(self, _: web.Request) -> web.Response:
        status = "HealthyBusy" if self._working else "Healthy"
        return web.json_response({"status": status, "time_of_last_update": int(self._changed_at)})

    async def invoke(self, request: web.Request) -> web.StreamResponse:
        key = request.headers.get(SESSION_HEADER, "")
        try:
            if not key:
                raise UsageError(f"The header {SESSION_HEADER} is missing. It names the session.")
            events = self._begin(key, invocation_of(await request.read()))
        except web.HTTPRequestEntityTooLarge:
            return _error_response(
                _logged(key, _TooLarge(f"The body is over {MAX_BODY_BYTES // 2**20} MiB. Send less."))
            )
        except UsageError as error:
            return _error_response(_logged(key, error))
        if "text/event-stream" in request.headers.get("Accept", ""):
            return await _stream(request, events)
        last = await events.get()
        while not isinstance(last, Ended | Exception):
            last = await events.get()
        return _error_response(last) if isinstance(last, Exception) else web.json_response(last.result.to_json())

    async def stop(self, _: web.Application) -> None:
        for task in self._working:
            task.cancel()
        await asyncio.gather(*self._working, return_exceptions=True)

    def _begin(self, key: str, invocation: Invocation) -> _Events:
        events = _Events()

        async def drive(callbacks: RunCallbacks) -> Result[Any]:
            # A server that stops leaves its sessions interrupted, as a worker does.
            result = await handle_invocation(
                self._binding.service, key, invocation, replace(callbacks, cancel_with_task=False)
            )
            return self._binding.typed(result)

        async def work() -> None:
            try:
                async for event in streamed(drive, self._binding.spec.answer_contract.output):
                    events.put_nowait(event)
            except asyncio.CancelledError:
                stopping = TackroomError('The server is stopping. Later, send {"action": "resume"}.')
                events.put_nowait(_logged(key, stopping))
                raise
            except Exception as error:
                events.put_nowait(_logged(key, error))
            finally:
                self._working.discard(task)
                if not self._working:
                    self._changed_at = time.time()

        if not self._working:
            self._changed_at = time.time()
        task = asyncio.ensure_future(work())
        self._working.add(task)
        return events


def _logged(key: str, error: Exception) -> Exception:
    """Log an error and return it. AgentCore replaces our body, and sends the caller to the log for the cause."""
    log = logging.getLogger("tackroom")
    # As literals, so that a caller's text cannot forge a line of the log.
    if isinstance(error, TackroomError):
        log.warning("an invocation of session %.300r was refused with %d: %.2000r", key, _status(error), str(error))
    else:
        log.error("an invocation of session %.300r failed", key, exc_info=error)
    return error


def _status(error: Exception) -> int:
    return next((status for kind, status in _STATUSES.items() if isinstance(error, kind)), 500)


def _error_response(error: Exception) -> web.Response:
    return web.json_response({"error": _error_message(error)}, status=_status(error))


def _error_message(error: Exception) -> str:
    return str(error) if isinstance(error, TackroomError) else "tackroom failed. The server's log says where."


async def _stream(request: web.Request, events: _Events) -> web.StreamResponse:
    """Send the events as server-sent events. The headers wait for the first, so that a refusal has its own status."""
    event = await _next(events)
    if isinstance(event, Exception):
        return _error_response(event)
    response = web.StreamResponse(headers={"Content-Type": "text/event-stream", "Cache-Control": "no-cache"})
    with suppress(ConnectionError):
        await response.prepare(request)
        await response.write(_frame(event))
        while not isinstance(event, Ended | Exception):
            event = await _next(events)
            await response.write(_frame(event))
    return response


async def _next(events: _Events) -> StreamEvent[Any] | Exception | None:
    with suppress(TimeoutError):
        async with asyncio.timeout(_KEEP_ALIVE_SECONDS):
            return await events.get()
    return None


def _frame(event: StreamEvent[Any] | Exception | None) -> bytes:
    if event is None:
        return comment_bytes("working")
    if isinstance(event, Exception):
        data = {"type": "error", "error": _error_message(event)}
    else:
        fields = to_jsonable_python(event, exclude={"cursor"})
        data = {"type": re.sub(r"\B(?=[A-Z])", "_", type(event).__name__).lower(), **fields}
    return event_bytes(json.dumps(data))
