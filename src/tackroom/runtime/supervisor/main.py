"""The supervisor's loop: requests in, replies out, until the host closes the pipe."""

from __future__ import annotations

import contextlib
import errno
import json
import os
import select
import signal
import time

from . import files, processes, search, wire
from .output import Archive, Capture

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

MAX_JOBS = 32
_CHUNK = 1 << 16


class Child:
    """A shell or a search. `source` is None once its output has ended, and `capture` once nobody will ask for it."""

    def __init__(self, pid: int, source: int) -> None:
        self.pid = pid
        self.source: int | None = source
        self.capture: Capture | None = Capture()
        self.ended = False
        self.exit_code: int | None = None
        self.stopped = False
        self.timed_out = False


class Wait:
    """A request that is answered when its child ends. At the deadline a poll is answered, and any other is stopped."""

    def __init__(self, child: Child, request: dict[str, Any]) -> None:
        self.child = child
        self.op: str = request["op"]
        self.keep: int = request.get("keep", 0)
        self.deadline: float = time.monotonic() + request.get("seconds", 0)


class Supervisor:
    def __init__(self) -> None:
        # Commands inherit 0, 1 and 2, so the pipe moves to descriptors that close on exec.
        self._in, self._out = os.dup(0), os.dup(1)
        nothing = os.open(os.devnull, os.O_RDWR)
        os.dup2(nothing, 0)
        os.dup2(nothing, 1)
        os.close(nothing)
        self._woken, waker = os.pipe()
        os.set_blocking(waker, False)
        signal.set_wakeup_fd(waker, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        # As process 1 we get no signal from inside that we do not handle.
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        self._poll = select.poll()
        self._poll.register(self._in, select.POLLIN)
        self._poll.register(self._woken, select.POLLIN)
        self._running: dict[int, Child] = {}
        self._sources: dict[int, Child] = {}
        self._jobs: dict[str, Child] = {}
        self._waits: dict[int, Wait] = {}

    def serve(self) -> None:
        try:
            while True:
                for descriptor, _ in self._poll.poll(self._patience()):
                    if descriptor == self._in:
                        self._take_request()
                    elif descriptor == self._woken:
                        os.read(self._woken, _CHUNK)
                        self._reap()
                    elif descriptor in self._sources:
                        self._collect(self._sources[descriptor])
                self._answer_waits()
        except (EOFError, ConnectionError):
            pass
        finally:
            # The end of process 1 ends its namespace. Anywhere else the work is ours.
            if os.getpid() != 1:
                for pid in self._running:
                    processes.end_tree(pid)
                processes.end_tree(os.getpid())

    def _patience(self) -> float | None:
        deadlines = [wait.deadline for wait in self._waits.values()]
        return max(0, min(min(deadlines) - time.monotonic(), 3600)) * 1000 if deadlines else None

    def _receive(self, size: int) -> bytes:
        data = bytearray()
        while len(data) < size:
            more = os.read(self._in, min(size - len(data), 1 << 20))
            if not more:
                raise EOFError
            data += more
        return bytes(data)

    def _reply(self, number: int, fields: dict[str, Any], payload: bytes = b"") -> None:
        rest = memoryview(wire.encode(number, fields, payload))
        while rest:
            rest = rest[os.write(self._out, rest) :]

    def _take_request(self) -> None:
        number, fields_size, payload_size = wire.HEADER.unpack(self._receive(wire.HEADER.size))
        request = json.loads(self._receive(fields_size))
        payload = self._receive(payload_size)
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
        """The reply's payload, or None where the reply comes later or never."""
        op = request["op"]
        if op == "hello":
            self._configure(request)
        elif op == "read":
            return files.read(os.path.join(self._root, request["path"]), request["limit"])
        elif op == "write":
            files.write(os.path.join(self._root, request["path"]), payload)
        elif op == "list":
            return files.entries(os.path.join(self._root, request["path"]))
        elif op == "start":
            self._make_room_for_a_job()
            self._jobs[request["job"]] = self._shell(payload)
        elif op == "cancel":
            if number in self._waits:
                self._stop(self._waits[number].child)
            return None
        else:
            self._waits[number] = Wait(self._child_for(request, payload), request)
            return None
        return b""

    def _configure(self, request: dict[str, Any]) -> None:
        self._root: str = request["root"]
        self._ignore: str = request["ignore"]
        self._environment: dict[str, str] = request["environment"]
        self._archive = Archive(os.path.join(self._environment.get("TMPDIR", "/tmp"), "tackroom"))
        places = [os.path.join(folder, "bash") for folder in ("/bin", *self._environment["PATH"].split(":"))]
        self._bash = next((place for place in places if os.access(place, os.X_OK)), "")
        if not self._bash:
            raise OSError(errno.ENOENT, "There is no bash in it. Install bash")

    def _make_room_for_a_job(self) -> None:
        if len(self._jobs) >= MAX_JOBS:
            oldest = next((name for name, job in self._jobs.items() if job.ended), None)
            if oldest is None:
                raise OSError(errno.EAGAIN, f"{MAX_JOBS} jobs are running, which is the limit. Stop one first")
            self._jobs.pop(oldest).capture = None

    def _child_for(self, request: dict[str, Any], payload: bytes) -> Child:
        if request["op"] == "run":
            return self._shell(payload)
        if request["op"] == "search":
            return self._watch(*processes.fork(lambda: self._search(request), [self._in, self._out]))
        job = self._jobs.get(request["job"])
        if job is None:
            known = f"The jobs are: {', '.join(self._jobs)}" if self._jobs else "Jobs end when their sandbox does"
            raise OSError(errno.ESRCH, f"There is no job {request['job']}. {known}")
        if request["op"] == "stop":
            self._stop(job)
        return job

    def _search(self, request: dict[str, Any]) -> None:
        os.chdir(self._root)
        asked = (request["pattern"], request["path"] or ".", request["glob"], request["limit"])
        search.search(*asked, self._ignore, self._environment)

    def _shell(self, command: bytes) -> Child:
        if b"\0" in command:
            raise ValueError("A command cannot hold a NUL character")
        return self._watch(*processes.shell(self._bash, command, self._root, self._environment))

    def _watch(self, pid: int, source: int) -> Child:
        child = self._running[pid] = self._sources[source] = Child(pid, source)
        self._poll.register(source, select.POLLIN)
        return child

    def _stop(self, child: Child) -> None:
        if child.ended:
            processes.end_session(child.pid)
        else:
            child.stopped = True
            processes.end_tree(child.pid)

    def _collect(self, child: Child) -> bool:
        """Take some output, if there is any. What outlives its command is still read, so that it never blocks."""
        if child.source is None:
            return False
        try:
            data = os.read(child.source, _CHUNK)
        except BlockingIOError:
            return False
        if not data:
            self._poll.unregister(child.source)
            os.close(child.source)
            del self._sources[child.source]
            child.source = None
        elif child.capture is not None:
            child.capture.add(data)
        return bool(data)

    def _reap(self) -> None:
        with contextlib.suppress(ChildProcessError):
            while True:
                pid, status = os.waitpid(-1, os.WNOHANG)
                if pid == 0:
                    return
                child = self._running.pop(pid, None)
                if child is not None:
                    child.ended = True
                    if not child.stopped:
                        killed = os.WIFSIGNALED(status)
                        child.exit_code = 128 + os.WTERMSIG(status) if killed else os.WEXITSTATUS(status)

    def _answer_waits(self) -> None:
        for number, wait in list(self._waits.items()):
            child, due = wait.child, time.monotonic() >= wait.deadline
            if child.ended or (due and wait.op == "poll"):
                del self._waits[number]
                self._reply(number, *self._result(wait))
            elif due:
                wait.deadline = float("inf")
                if not child.stopped:
                    child.timed_out = True
                    self._stop(child)

    def _result(self, wait: Wait) -> tuple[dict[str, Any], bytes]:
        child = wait.child
        # A pipe holds at most 1 MiB. Reading on would never end while a process that was left behind prints.
        for _ in range((1 << 20) // _CHUNK):
            if not self._collect(child):
                break
        capture = child.capture or Capture()
        child.capture = Capture() if wait.op in ("poll", "stop") else None
        ending = {"exit_code": child.exit_code, "timed_out": child.timed_out}
        if wait.op == "search":
            return ending, bytes(capture.start)
        fields, payload = capture.report(wait.keep, self._archive)
        return {**ending, **fields}, payload


def main() -> None:
    processes.protect_self()
    Supervisor().serve()
    os._exit(0)
