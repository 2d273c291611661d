"""Servers on loopback that record what each vendor's real SDK sends, and answer as that SDK's source expects.

A process that they are asked to start really runs, in a bubblewrap that stands in for the machine. It has no network.
"""

import asyncio
import base64
import contextlib
import json
import os
import signal
import struct
from dataclasses import dataclass
from typing import ClassVar

from aiohttp import web

KEY = "dummy-key-0123"
_NOW = "2026-01-01T00:00:00Z"


@dataclass(frozen=True)
class Seen:
    deed: str
    headers: dict
    body: object


class Process:
    """`log` holds (stream, bytes), and ends with None."""

    def __init__(self, child):
        self.child = child
        self.log = []
        self._grown = asyncio.Condition()
        self.ended = asyncio.create_task(self._record())

    async def _record(self):
        async def copy(name):
            # An odd size, so that lines are cut anywhere.
            while data := await getattr(self.child, name).read(50_001):
                await self._add((name, data))

        await asyncio.gather(copy("stdout"), copy("stderr"), self.child.wait())
        await self._add(None)

    async def _add(self, entry):
        async with self._grown:
            self.log.append(entry)
            self._grown.notify_all()

    async def entry(self, number):
        async with self._grown:
            await self._grown.wait_for(lambda: len(self.log) > number)
        return self.log[number]

    async def write(self, encoded):
        self.child.stdin.write(base64.b64decode(encoded))
        with contextlib.suppress(ConnectionError):
            await self.child.stdin.drain()

    async def kill(self):
        # The whole group: bubblewrap's own child outlives a parent that is killed as it starts, and keeps the pipes.
        if not self.ended.done():
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.child.pid, signal.SIGKILL)
        await self.ended


class Service:
    """`refusing` maps a deed to the status that it gets. A deed in `held` waits for its event."""

    def __init__(self, folder):
        self.folder = folder
        self.seen = []
        self.refusing = {}
        self.held = {}
        self.offline = True
        self.memory_mib, self.cpus = 1024, 2
        self.path = "/usr/bin:/bin"
        self.processes = []

    def sent(self, deed):
        return [each.body for each in self.seen if each.deed == deed]

    @contextlib.asynccontextmanager
    async def serving(self):
        application = web.Application()
        for deed, (method, path) in self.routes.items():
            application.router.add_route(method, path, self._handler(deed))
        runner = web.AppRunner(application, handler_cancellation=True, shutdown_timeout=1)
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        self.url = f"http://127.0.0.1:{runner.addresses[0][1]}"
        try:
            yield self
        finally:
            await self.end_processes()
            await runner.cleanup()

    def _handler(self, deed):
        async def handle(request):
            raw = await request.read()
            body = json.loads(raw[5:] if "connect+" in request.content_type else raw) if raw else None
            self.seen.append(Seen(deed, dict(request.headers), body))
            if deed in self.held:
                await self.held[deed].wait()
            if status := self.refusing.get(deed):
                return web.json_response({"code": status, "message": f"not for {KEY}"}, status=status)
            answer = await getattr(self, deed)(request, body)
            return web.json_response(answer) if isinstance(answer, dict | list) else answer

        return handle

    async def spawn(self, argv):
        (self.folder / "sandbox").mkdir(parents=True, exist_ok=True)
        child = await asyncio.create_subprocess_exec(
            *("bwrap", "--die-with-parent", "--unshare-net", "--unshare-pid", "--cap-add", "ALL"),
            *(word for top in ("/usr", "/bin", "/lib", "/lib64", "/etc") for word in ("--ro-bind-try", top, top)),
            *("--dev", "/dev", "--proc", "/proc", "--perms", "1777", "--tmpfs", "/tmp"),
            *("--bind", self.folder / "sandbox", "/sandbox", "--setenv", "PATH", self.path),
            *("/bin/sh", "-c", 'MACHINES_NETWORK=$(/bin/readlink /proc/self/ns/net) exec "$@"', "machine", *argv),
            env={"PATH": "/usr/bin:/bin", "FROM_IMAGE": "kept", f"{self.name.upper()}_TOKEN": "the vendor's"},
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.PIPE,
            start_new_session=True,
        )
        self.processes.append(Process(child))
        return len(self.processes)

    def process(self, number):
        return self.processes[int(number) - 1]

    async def end_processes(self):
        for process in self.processes:
            await process.kill()


class E2b(Service):
    name = "e2b"
    routes: ClassVar = {
        "list": ("GET", "/v2/sandboxes"),
        "create": ("POST", "/v2/sandboxes"),
        "describe": ("GET", "/sandboxes/sbx1"),
        "renew": ("POST", "/sandboxes/sbx1/timeout"),
        "delete": ("DELETE", "/sandboxes/sbx1"),
        "start": ("POST", "/process.Process/Start"),
        "write": ("POST", "/process.Process/SendInput"),
        "kill": ("POST", "/process.Process/SendSignal"),
    }
    _made: ClassVar = {"templateID": "base", "sandboxID": "sbx1", "clientID": "c", "envdVersion": "0.6.0"}

    @property
    def variables(self):
        return {"E2B_API_KEY": KEY, "E2B_API_URL": self.url, "E2B_SANDBOX_URL": self.url}

    async def list(self, request, body):
        return []

    async def create(self, request, body):
        return web.json_response(self._made | {"envdAccessToken": "token"}, status=201)

    async def describe(self, request, body):
        size = {"cpuCount": self.cpus, "memoryMB": self.memory_mib, "diskSizeMB": 1024}
        life = {"startedAt": _NOW, "endAt": _NOW, "state": "running", "pausedRetentionSeconds": None, "expiresAt": None}
        return self._made | size | life | {"allowInternetAccess": False if self.offline else None}

    async def renew(self, request, body):
        return web.Response(status=204)

    async def delete(self, request, body):
        await self.end_processes()
        return web.Response(status=204)

    async def start(self, request, body):
        async def say(message, flags=0):
            text = json.dumps(message).encode()
            await response.write(struct.pack("!BI", flags, len(text)) + text)

        pid = await self.spawn([body["process"]["cmd"], *body["process"]["args"]])
        response = web.StreamResponse(headers={"Content-Type": "application/connect+json"})
        await response.prepare(request)
        await say({"event": {"start": {"pid": pid}}})
        process, number = self.process(pid), 0
        while entry := await process.entry(number):
            await say({"event": {"data": {entry[0]: base64.b64encode(entry[1]).decode()}}})
            number += 1
        await say({"event": {"end": {"exitCode": process.child.returncode, "exited": True}}})
        await say({}, flags=2)
        return response

    async def write(self, request, body):
        await self.process(body["process"]["pid"]).write(body["input"]["stdin"])
        return {}

    async def kill(self, request, body):
        await self.process(body["process"]["pid"]).kill()
        return {}


class Daytona(Service):
    """Each stream of a log is cut after `events_in_a_stream`. With `dropping`, it says that some of the log is lost."""

    name = "daytona"
    routes: ClassVar = {
        "list": ("GET", "/sandboxes/search"),
        "create": ("POST", "/sandboxes"),
        "describe": ("GET", "/sandboxes/sbx1"),
        "wait": ("GET", "/sandboxes/batch-wait"),
        "policy": ("GET", "/sandboxes/sbx1/network-policy"),
        "renew": ("PATCH", "/sandboxes/sbx1/lifecycle-policy"),
        "delete": ("DELETE", "/sandboxes/sbx1"),
        "start": ("POST", "/toolbox/sbx1/processes"),
        "logs": ("GET", "/toolbox/sbx1/processes/{id}/logs"),
        "write": ("POST", "/toolbox/sbx1/processes/{id}/stdin"),
        "kill": ("POST", "/toolbox/sbx1/processes/{id}/signal"),
    }
    status = "running"
    events_in_a_stream = 5
    dropping = False

    @property
    def variables(self):
        return {"DAYTONA_API_KEY": KEY, "DAYTONA_V2_API_URL": self.url}

    async def list(self, request, body):
        return {"sandboxes": []}

    async def create(self, request, body):
        return await self.describe(request, body) | {"access_token": "token"}

    async def describe(self, request, body):
        names = {"id": "sbx1", "name": "one", "class": "linux", "region_id": "eu", "status": self.status}
        least = {"cpu": 0.5, "memory_mib": 128, "disk_mib": 1024, "port_map": []}
        most = {"cores_max": self.cpus / 2, "memory_max_mib": self.memory_mib}
        return names | least | most | {"toolbox_proxy_url": f"{self.url}/toolbox"}

    async def wait(self, request, body):
        return {"sandboxes": [await self.describe(request, body)]}

    async def policy(self, request, body):
        desired = {"version": 1, "block_all": True, "allow_cidrs": []}
        outcome = {"applied": desired, "status": "applied"} if self.offline else {"status": "failed"}
        return web.json_response({"desired": desired, "desired_revision": 1, **outcome}, headers={"ETag": '"1"'})

    async def renew(self, request, body):
        return {"id": "sbx1", "lifecycle_policy": {"wake_on_request": False}}

    async def delete(self, request, body):
        await self.end_processes()
        self.status = "deleted"
        return {}

    async def start(self, request, body):
        number = await self.spawn([body["shell"], "-c", body["shellCommand"]])
        kept = {"keepLogs": "on_exit_ttl", "truncatedHead": False, "stdin": "open"}
        return {"id": str(number), "createdAt": _NOW, "cwd": "/", "kind": "exec", "state": "running", **kept}

    async def logs(self, request, body):
        async def say(event, **fields):
            await response.write(f"event: {event}\ndata: {json.dumps(fields)}\n\n".encode())

        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(request)
        process, first = self.process(request.match_info["id"]), int(request.query.get("cursor", 0))
        if self.dropping:
            await say("warning", cursor="0", message="evicted", firstAvailableCursor="1")
        for number in range(first, first + self.events_in_a_stream):
            if not (entry := await process.entry(number)):
                await say("eof", cursor=str(number + 1))
                break
            await say("log", cursor=str(number + 1), channel=entry[0], data=entry[1].decode(), timestamp=0)
        return response

    async def write(self, request, body):
        await self.process(request.match_info["id"]).write(body["data"])
        return web.Response(status=204)

    async def kill(self, request, body):
        await self.process(request.match_info["id"]).kill()
        return web.Response(status=204)
