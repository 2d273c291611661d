"""A sandbox as tools and checks see it, on any backend."""

import asyncio
import contextlib
import itertools
import json
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from types import NoneType
from typing import Any, Literal, get_args

from tackroom.core.backend import SandboxBackend, SandboxSpec
from tackroom.core.egress import EgressListener
from tackroom.core.errors import SandboxError
from tackroom.core.grants import Enforcement, Resources, Service
from tackroom.core.sandbox import (
    CommandResult,
    Match,
    Output,
    SandboxRefusal,
    SearchResult,
    ServiceNotice,
    Skipped,
    SkipReason,
)
from tackroom.runtime.blocking import off_loop
from tackroom.runtime.sandbox import default_limits, limits, mounts
from tackroom.runtime.sandbox.attach import attach
from tackroom.runtime.sandbox.pipe import Pipe, PipeReply, PipeRequest, printable
from tackroom.runtime.sandbox.services import Services
from tackroom.runtime.supervisor.output import MAX_KEEP, MAX_SAVED
from tackroom.runtime.supervisor.wire import MAX_PAYLOAD

Breach = Literal["memory", "processes"]

_POLL_SECONDS = 0.25
# A backend may have to ask a daemon. A command that succeeded waits only this long for the answer.
_QUICK_POLL_SECONDS = 0.003
_KINDS: tuple[Breach, ...] = ("processes", "memory")

SEARCH_SECONDS = 20.0
MAX_MATCHES = 2000
_MAX_PATH = 4096
# A program that was refused a process gets this long to say so and exit by itself.
_EXIT_GRACE_SECONDS = 2.0
_OUTPUT_CAP = Enforcement("output", f"{MAX_SAVED >> 20} MiB of each command", "supervisor")


class LimitBreaches:
    """Detects that a sandbox has hit its limit on memory or processes.

    A rise in a counter is attributed to the first command that polls it.
    """

    def __init__(self, pipe: Pipe) -> None:
        self._pipe = pipe
        self._seen = dict.fromkeys(_KINDS, 0)
        self._lock = asyncio.Lock()
        self._quick_poll: asyncio.Task[Breach | None] | None = None

    async def during(self, request: PipeRequest, seconds: float) -> Breach | None:
        """Wait for the reply, or for a breach. A shell that is refused a process would try again for many seconds."""
        loop = asyncio.get_running_loop()
        pause = _POLL_SECONDS
        deadline = loop.time() + seconds
        while loop.time() < deadline and not (await asyncio.wait([request.reply], timeout=pause))[0]:
            began = loop.time()
            if breach := await self.poll():
                return breach
            pause = max(_POLL_SECONDS, 10 * (loop.time() - began))
        return None

    async def after(self, *, succeeded: bool) -> Breach | None:
        """The limit that a command which has ended hit, if any."""
        if not succeeded:
            return await self.poll()
        if self._quick_poll and not self._quick_poll.done():
            return None
        quick_poll = asyncio.create_task(self.poll())
        self._quick_poll = quick_poll
        await asyncio.wait([quick_poll], timeout=_QUICK_POLL_SECONDS)
        return quick_poll.result() if quick_poll.done() else None

    async def poll(self) -> Breach | None:
        risen = []
        async with self._lock:
            # The next request finds out that the sandbox has ended.
            with contextlib.suppress(SandboxError, OSError):
                counts = await self._pipe.connection.breaches() if self._pipe.alive else {}
                risen = [kind for kind in _KINDS if counts.get(kind, 0) > self._seen[kind]]
                self._seen |= {kind: counts[kind] for kind in risen}
        return risen[0] if risen else None


class RunningSandbox:
    """The `SandboxHandle` for every backend. It starts on first use, and again on the first use after it has ended.

    `ignore` holds patterns that `search` skips, beside those of .gitignore files. `prepare` runs before each start,
    while no process of the sandbox lives. A change to `spec` holds from the next start. `services` are made ready
    before each command.
    """

    def __init__(
        self,
        backend: SandboxBackend,
        spec: SandboxSpec,
        *,
        ignore: str = "",
        egress: EgressListener | None = None,
        prepare: Callable[[], Awaitable[None]] | None = None,
        search_seconds: float = SEARCH_SECONDS,
    ) -> None:
        self._backend = backend
        self.spec = spec
        self._ignore = ignore
        self._egress = egress
        self.enforced: tuple[Enforcement, ...] = ()
        self._prepare = prepare
        self._search_seconds = search_seconds
        self._pipe: Pipe | None = None
        self.services: tuple[Service, ...] = ()
        self._running_services: Services | None = None
        self._breaches: LimitBreaches | None = None
        self._lock = asyncio.Lock()
        self._earlier_seconds = 0.0
        self._jobs = itertools.count(1)

    @property
    def root(self) -> str:
        return self._backend.root(self.spec)

    @property
    def seconds(self) -> float:
        return self._earlier_seconds + (self._pipe.seconds if self._pipe else 0)

    async def start(self) -> Pipe:
        async with self._lock:
            if self._pipe is None or not self._pipe.alive:
                await self._close_pipe()
                await self._open()
            assert self._pipe
            return self._pipe

    async def start_services(self) -> tuple[ServiceNotice, ...]:
        """Start the services that are not running, and say what was wrong with any."""
        pipe = await self.start()
        if not self.services:
            return ()
        self._running_services = self._running_services or Services(pipe, self.services)
        return await self._running_services.ensure_ready()

    async def _open(self) -> None:
        self._running_services = None
        resources = self.spec.grants.resources
        limits.require_sensible(resources)
        _require_variables(self.spec.grants.env)
        if self.spec.grants.mounts:
            await off_loop(lambda: mounts.check_sources(self.spec))
        if self._prepare:
            await self._prepare()
        self._pipe = await Pipe.open(self._backend, self.spec, self._ignore, self._egress)
        enforced = self._pipe.connection.enforced
        counted = any(each.name in ("memory", "processes") for each in enforced)
        self._breaches = LimitBreaches(self._pipe) if counted else None
        self.enforced = (*enforced, *_disk_limit(resources), _OUTPUT_CAP)
        if self.spec.overlay:
            await off_loop(self.spec.overlay.finish_mounting)

    async def close(self) -> None:
        async with self._lock:
            await self._close_pipe()

    async def _close_pipe(self) -> None:
        if self._pipe:
            await self._pipe.close()
            self._earlier_seconds += self._pipe.seconds
            self._pipe = None

    async def pull(self, *, everything: bool = False) -> None:
        """Bring the host's copy of the files up to date. A container that has died has taken its writes with it."""
        if self._pipe and self._pipe.alive:
            await self._pipe.connection.pull(everything=everything)
        elif self._pipe and not self._backend.shows_host:
            await self.close()
            raise SandboxError("The sandbox ended before its files could be fetched.")

    async def attach(self, argv: Sequence[str], *, stdin: int, stdout: int, stderr: int, terminal: bool = False) -> int:
        """Run a program with no shell on these descriptors of the host's, and give its exit code.

        With `terminal`, `stdin` and `stdout` are a person's terminal, and the program gets one too.
        """
        await self.start_services()
        stdio = (stdin, stdout) if terminal else (stdin, stdout, stderr)
        return await attach(await self.start(), argv, stdio, terminal=terminal)

    async def run(self, command: str, *, timeout: float, keep: int) -> CommandResult:
        script = _require_within_payload(command.encode(errors="replace"))
        try:
            notices = await self.start_services()
            pipe = await self.start()
        except asyncio.CancelledError:
            return CommandResult(None, Output(""))
        return replace(await self._run(pipe, script, timeout, keep), services=notices)

    async def _run(self, pipe: Pipe, script: bytes, timeout: float, keep: int) -> CommandResult:
        request = pipe.reserve(MAX_KEEP)
        breach = None
        try:
            await pipe.send(request, {"op": "run", "seconds": timeout, "keep": max(keep, 0)}, script)
            while self._breaches:
                found = await self._breaches.during(request, timeout)
                if not found:
                    break
                breach = found
                if breach == "processes":
                    if not (await asyncio.wait([request.reply], timeout=_EXIT_GRACE_SECONDS))[0]:
                        await pipe.send(request, {"op": "cancel"})
                    break
            return await self._result_with_limit(pipe, await pipe.answer(request, timeout), breach)
        except asyncio.CancelledError:
            await pipe.send(request, {"op": "cancel"})
            return await _result(pipe, await pipe.answer(request))

    async def _result_with_limit(self, pipe: Pipe, reply: PipeReply, breach: Breach | None = None) -> CommandResult:
        result = await _result(pipe, reply)
        if self._breaches:
            breach = await self._breaches.after(succeeded=result.exit_code == 0 and not breach) or breach
        if breach == "processes":
            # Otherwise what it left running would keep every later command at the limit.
            await pipe.answer(await pipe.ask({"op": "sweep"}))
        return replace(result, limit=result.limit or breach) if breach else result

    async def start_job(self, command: str) -> str:
        await self.start_services()
        job = str(next(self._jobs))
        await self._call({"op": "start", "job": job}, _require_within_payload(command.encode(errors="replace")))
        return job

    async def poll_job(self, job: str, *, wait: float, keep: int) -> CommandResult:
        fields = {"op": "poll", "job": job, "seconds": wait, "keep": max(keep, 0)}
        return await self._result_with_limit(*await self._call(fields, limit=MAX_KEEP))

    async def stop_job(self, job: str, *, keep: int) -> CommandResult:
        return await self._result_with_limit(
            *await self._call({"op": "stop", "job": job, "keep": max(keep, 0)}, limit=MAX_KEEP)
        )

    async def read(self, path: str, *, limit: int) -> bytes:
        limit = max(0, min(limit, MAX_PAYLOAD))
        _, reply = await self._call({"op": "read", "path": path, "limit": limit}, limit=limit)
        return reply.payload

    async def write(self, path: str, data: bytes) -> None:
        await self._call({"op": "write", "path": path}, _require_within_payload(data))

    async def list(self, path: str) -> tuple[str, ...]:
        _, reply = await self._call({"op": "list", "path": path}, limit=MAX_SAVED)
        return tuple(reply.payload.decode(errors="replace").split("\0")[:-1])

    async def search(
        self, pattern: str, *, path: str, glob: str | None, limit: int, first_only: bool = False
    ) -> SearchResult:
        limit = max(0, min(limit, MAX_MATCHES))
        seconds = self._search_seconds
        fields = {"op": "search", "pattern": pattern, "path": path, "glob": glob, "limit": limit, "seconds": seconds}
        _, reply = await self._call({**fields, "first_only": first_only}, limit=MAX_SAVED)
        matches = _matches(reply.payload, limit + 1)
        complete = reply.fields.get("exit_code") == 0
        if not matches and reply.fields.get("timed_out"):
            advice = "Simplify the pattern, or narrow the path"
            raise SandboxRefusal("ETIMEDOUT", f"The search was stopped after {seconds:g} seconds. {advice}")
        if not matches and not complete:
            raise SandboxRefusal("EIO", f"The search failed. {reply.payload[:500].decode(errors='replace')}".strip())
        truncated = len(matches) > limit or not complete
        return SearchResult(matches[:limit], truncated, _skipped(reply.payload))

    async def _call(self, fields: dict[str, Any], payload: bytes = b"", *, limit: int = 0) -> tuple[Pipe, PipeReply]:
        if len(fields.get("path", "")) > _MAX_PATH:
            raise SandboxRefusal("ENAMETOOLONG", f"A path may have {_MAX_PATH:,} characters at most")
        pipe = await self.start()
        return pipe, await pipe.answer(await pipe.ask(fields, payload, limit=limit), fields.get("seconds", 0))


def _disk_limit(resources: Resources) -> tuple[Enforcement, ...]:
    if "disk" in resources.lifted:
        return ()
    value = limits.amount("disk", resources.disk) if resources.disk else f"{default_limits.DISK} (default)"
    return (Enforcement("disk", value, "supervisor, polled"),)


def _require_variables(variables: dict[str, str]) -> None:
    for name, value in variables.items():
        if not name or "=" in name or "\0" in name + value:
            raise SandboxError(
                f"The environment variable {name!r} cannot be set. It needs a name without `=`, and no NUL in it."
            )


def _require_within_payload(data: bytes) -> bytes:
    if len(data) > MAX_PAYLOAD:
        raise SandboxRefusal("EFBIG", f"That is {len(data):,} bytes, and the limit is {MAX_PAYLOAD:,}")
    return data


async def _result(pipe: Pipe, reply: PipeReply) -> CommandResult:
    try:
        cut = reply.get("head", int)
        saved = reply.get("saved", str, NoneType)
        output = Output(
            head=reply.payload[:cut].decode(errors="replace"),
            omitted=reply.get("omitted", int),
            tail=reply.payload[cut:].decode(errors="replace"),
            saved=saved and printable(saved, _MAX_PATH),
            saved_bytes=reply.get("saved_bytes", int),
        )
        result = CommandResult(reply.get("exit_code", int, NoneType), output, reply.get("timed_out", bool))
        return replace(result, limit="disk") if reply.get("filled_disk", bool) else result
    except ValueError:
        raise await pipe.abandon("it sent a malformed reply") from None


def _matches(payload: bytes, limit: int) -> tuple[Match, ...]:
    """Parse a search's matches. One that was killed may leave half a line, so lines that make no sense are skipped."""
    matches = []
    for line in payload.split(b"\n", limit)[:limit]:
        try:
            value = json.loads(line)
        except (ValueError, RecursionError):
            continue
        match value:
            case [str(path), int(number), str(text)]:
                matches.append(Match(printable(path, _MAX_PATH), number, printable(text, 1000)))
            case {"error": str(code), "message": str(message)}:
                raise SandboxRefusal(printable(code, 32), printable(message, 2000))
    return tuple(matches)


def _skipped(payload: bytes) -> tuple[Skipped, ...]:
    """Parse what a search skipped from its last line, which one that was killed does not have."""
    try:
        reasons = dict(json.loads(payload.rstrip().rpartition(b"\n")[2])["skipped"])
    except (ValueError, RecursionError, TypeError, KeyError):
        return ()
    skipped = []
    for reason in get_args(SkipReason):
        match reasons.get(reason):
            case {"count": int(count), "paths": list(paths)}:
                named = tuple(printable(path, _MAX_PATH) for path in paths[:MAX_MATCHES])
                skipped.append(Skipped(reason, count, named))
    return tuple(skipped)
