"""The supervisor's loop: requests in, replies out, until the host closes the pipe."""

from __future__ import annotations

import contextlib
import errno
import json
import os
import select
import signal
import time

from . import files, processes, wire
from .link import HostPipe
from .output import Archive, Capture
from .processes import Child, PendingRequest

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from .disk import DiskLimit
    from .logs import Log
    from .streams import StreamEnd, Streams

MAX_JOBS = 32
_CHUNK = 1 << 16


class Supervisor:
    """The single-threaded event loop that serves the host's requests."""

    def __init__(self) -> None:
        self._link = HostPipe()
        self._streams: Streams | None = None
        self._disk: DiskLimit | None = None
        self._woken, waker = os.pipe()
        os.set_blocking(waker, False)
        signal.set_wakeup_fd(waker, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        # As process 1 we get no signal from inside that we do not handle.
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        self._link.watch(self._woken, select.POLLIN)
        self._running: dict[int, Child] = {}
        self._sources: dict[int, Child] = {}
        self._jobs: dict[str, Child] = {}
        self._logs: dict[str, Log] = {}
        self._waits: dict[int, PendingRequest] = {}

    def serve(self) -> None:
        try:
            while True:
                for descriptor, events in self._wait():
                    if descriptor == self._link.source:
                        for frame in self._link.frames():
                            self._take(*frame)
                    elif descriptor == self._woken:
                        os.read(self._woken, _CHUNK)
                        self._reap()
                    elif descriptor in self._sources:
                        self._collect(self._sources[descriptor])
                    elif self._streams:
                        self._streams.serve(descriptor, events)
                if self._disk and time.monotonic() >= self._disk.deadline(bool(self._running)):
                    self._enforce_disk_limit(self._disk, [])
                self._answer_waits()
        except (EOFError, ConnectionError):
            pass
        finally:
            # The end of process 1 ends its namespace. Anywhere else the work is ours.
            if os.getpid() != 1:
                for pid in self._running:
                    processes.end_tree(pid)
                processes.end_tree(os.getpid())

    def _wait(self) -> list[tuple[int, int]]:
        deadlines = [wait.deadline for wait in self._waits.values()]
        if self._disk:
            deadlines.append(self._disk.deadline(bool(self._running)))
        if self._streams:
            deadlines += self._streams.expire()
        self._link.flush()
        if self._streams:
            self._streams.watch()
        if not deadlines:
            return self._link.poll.poll()
        seconds = max(0, min(min(deadlines) - time.monotonic(), 3600))
        return self._link.poll.poll(seconds * 1000)

    def _reply(self, number: int, fields: dict[str, Any], payload: bytes = b"") -> None:
        self._link.send(wire.encode(number, fields, payload))

    def _take(self, number: int, word: int, body: bytes) -> None:
        if number & wire.STREAM:
            self._open_streams().take(number, word, body)
            return
        request = json.loads(body[:word])
        payload = body[word:]
        try:
            answer = self._handle(number, request, payload)
        except (OSError, ValueError) as error:
            code = errno.errorcode.get(getattr(error, "errno", None) or errno.EINVAL, "EIO")
            reason = getattr(error, "strerror", None) or str(error)
            message = f"{request['path']}: {reason}" if "path" in request else reason
            self._reply(number, {"error": code, "message": message})
        else:
            if answer is not None:
                self._reply(number, {}, answer)

    def _handle(self, number: int, request: dict[str, Any], payload: bytes) -> bytes | None:
        """Carry out a request. Returns the reply's payload, or None where the reply comes later or never."""
        op = request["op"]
        if self._disk and op in ("run", "start", "attach"):
            self._disk.before_command()
        if op == "hello":
            self._configure(request)
        elif op == "read":
            return files.read(os.path.join(self._root, request["path"]), request["limit"])
        elif op == "sweep":
            processes.end_orphans(self._running)
        elif op == "write":
            if self._disk:
                self._disk.admit(len(payload))
            files.write(os.path.join(self._root, request["path"]), payload)
        elif op == "list":
            return files.entries(os.path.join(self._root, request["path"]))
        elif op == "start":
            self._start_job(request, payload)
        elif op == "jobs":
            return json.dumps({name: job.status for name, job in self._jobs.items()}).encode()
        elif op == "tail":
            return self._tail(request["job"], request["size"])
        elif op == "connect":
            self._open_streams().connect(request["port"], request.get("stream"))
        elif op == "resize":
            self._open_streams().resize(request["stream"], request["size"])
        elif op == "cancel":
            if number in self._waits:
                self._waits[number].child.stop()
            return None
        else:
            self._waits[number] = PendingRequest(self._child_for(request, payload), request)
            return None
        return b""

    def _configure(self, request: dict[str, Any]) -> None:
        self._root: str = request["root"]
        if request["socket_for_mount"] is not None:
            files.send_directory(self._root, request["socket_for_mount"])
        self._ignore: str = request["ignore"]
        self._environment: dict[str, str] = request["environment"]
        self._archive = Archive(os.path.join(self._environment.get("TMPDIR", "/tmp"), "tackroom"))
        places = [os.path.join(directory, "bash") for directory in ("/bin", *self._environment["PATH"].split(":"))]
        self._bash = next((place for place in places if os.access(place, os.X_OK)), "")
        if not self._bash:
            raise OSError(errno.ENOENT, "There is no bash in it. Install bash")
        self._launcher = processes.Launcher(self._root, self._environment, request, self._running)
        if request["disk"]:
            from .disk import DiskLimit

            self._disk = DiskLimit(request["disk"], self._archive.sizes)
        for port in request["ports"]:
            self._open_streams().listen(port)

    def _open_streams(self) -> Streams:
        if self._streams is None:
            from .streams import Streams

            self._streams = Streams(self._link)
        return self._streams

    def _start_job(self, request: dict[str, Any], command: bytes) -> None:
        name = request["job"]
        if name in self._jobs:
            # What an earlier start of a service left running would hold its port.
            self._jobs.pop(name).stop()
        self._make_room_for_a_job()
        if "log" in request and name not in self._logs:
            from .logs import Log

            self._logs[name] = Log(request["log"])
        self._jobs[name] = self._shell(command)
        if name in self._logs:
            self._logs[name].recent.clear()
            self._jobs[name].log = self._logs[name]

    def _tail(self, name: str, size: int) -> bytes:
        if name in self._jobs:
            self._drain(self._jobs[name])
        return bytes(self._logs[name].recent[-size:]) if name in self._logs else b""

    def _make_room_for_a_job(self) -> None:
        if len(self._jobs) >= MAX_JOBS:
            oldest = next((name for name, job in self._jobs.items() if job.ended and not job.log), None)
            if oldest is None:
                raise OSError(errno.EAGAIN, f"{MAX_JOBS} jobs are running, which is the limit. Stop one first")
            self._jobs.pop(oldest).capture = None

    def _child_for(self, request: dict[str, Any], payload: bytes) -> Child:
        if request["op"] == "run":
            return self._shell(payload)
        if request["op"] == "attach" and "terminal" in request:
            return self._attach_to_terminal(json.loads(payload), request["streams"], request["terminal"])
        if request["op"] == "attach":
            return self._attach(json.loads(payload), request["streams"])
        if request["op"] == "search":
            from .search import search

            return self._watch(*self._launcher.capture(lambda: self._search(search, request)))
        job = self._jobs.get(request["job"])
        if job is None:
            known = f"The jobs are: {', '.join(self._jobs)}" if self._jobs else "Jobs end when their sandbox does"
            raise OSError(errno.ESRCH, f"There is no job {request['job']}. {known}")
        if request["op"] == "stop":
            job.stop()
        return job

    def _search(self, search: Callable[..., None], request: dict[str, Any]) -> None:
        # Nothing is executed here, so nothing else would close the pipe and the streams.
        processes.close_other_descriptors()
        os.chdir(self._root)
        asked = (request["pattern"], request["path"] or ".", request["glob"], request["limit"])
        search(*asked, self._ignore, self._environment, first_only=request.get("first_only", False))

    def _shell(self, command: bytes) -> Child:
        if b"\0" in command:
            raise ValueError("A command cannot hold a NUL character")
        return self._watch(*self._launcher.shell(self._bash, command))

    def _attach(self, argv: list[str], numbers: list[int]) -> Child:
        channels, ends = zip(*(self._open_streams().pipe(n, reading=n != numbers[0]) for n in numbers))  # noqa: B905
        try:
            pid = self._launcher.program(self._bash, argv, ends)
        finally:
            for end in ends:
                os.close(end)
        return self._attached(pid, channels)

    def _attach_to_terminal(self, argv: list[str], numbers: list[int], size: list[int]) -> Child:
        from .terminals import take_control

        channels, end = self._open_streams().terminal(numbers[0], numbers[1], size)
        try:
            pid = self._launcher.program(self._bash, argv, (end, end, end), take_control)
        finally:
            os.close(end)
        return self._attached(pid, channels)

    def _attached(self, pid: int, channels: tuple[StreamEnd, ...]) -> Child:
        child = Child(pid, None)
        self._running[pid] = child
        child.channels = channels
        return child

    def _watch(self, pid: int, source: int) -> Child:
        child = Child(pid, source)
        self._running[pid] = child
        self._sources[source] = child
        self._link.watch(source, select.POLLIN)
        return child

    def _enforce_disk_limit(self, disk: DiskLimit, ended: list[Child]) -> None:
        """Stop every command if the disk limit is passed, since nothing tells which process wrote."""
        if disk.overflows(bool(self._running or ended)):
            for child in (*ended, *self._running.values()):
                child.filled_disk = True
                child.stop()
            processes.end_orphans(self._running)

    def _collect(self, child: Child) -> bool:
        """Take some output, if there is any. What outlives its command is still read, so that it never blocks."""
        if child.source is None:
            return False
        try:
            data = os.read(child.source, _CHUNK)
        except BlockingIOError:
            return False
        if not data:
            self._link.watch(child.source, 0)
            os.close(child.source)
            del self._sources[child.source]
            child.source = None
            return False
        for keeper in (child.capture, child.log):
            if keeper is not None:
                keeper.add(data)
        return True

    def _drain(self, child: Child) -> None:
        # A pipe holds at most 1 MiB. Reading on would never end while a process that was left behind prints.
        for _ in range((1 << 20) // _CHUNK):
            if not self._collect(child):
                break

    def _reap(self) -> None:
        ended = []
        with contextlib.suppress(ChildProcessError):
            while True:
                pid, status = os.waitpid(-1, os.WNOHANG)
                if pid == 0:
                    break
                if pid in self._running:
                    ended.append(self._running.pop(pid))
                    ended[-1].end(status)
        if self._disk and ended:
            self._enforce_disk_limit(self._disk, ended)
            for child in ended:
                child.filled_disk |= child.exit_code == 128 + signal.SIGXFSZ

    def _answer_waits(self) -> None:
        for number, wait in list(self._waits.items()):
            child = wait.child
            due = time.monotonic() >= wait.deadline
            if child.ended or (due and wait.op == "poll"):
                del self._waits[number]
                self._reply(number, *self._result(wait))
            elif due:
                wait.deadline = float("inf")
                if not child.stopped:
                    child.timed_out = True
                    child.stop()

    def _result(self, wait: PendingRequest) -> tuple[dict[str, Any], bytes]:
        child = wait.child
        self._drain(child)
        capture = child.capture or Capture()
        child.capture = Capture() if wait.op in ("poll", "stop") else None
        ending = {"exit_code": child.exit_code, "timed_out": child.timed_out, "filled_disk": child.filled_disk}
        if wait.op == "search":
            return ending, bytes(capture.start)
        fields, payload = capture.report(wait.keep, self._archive)
        return {**ending, **fields}, payload


def main() -> None:
    processes.protect_self()
    Supervisor().serve()
    os._exit(0)
