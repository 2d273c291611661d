"""The file sync agent: the program that takes files into a container, and reports what has changed in them.

A request is two messages, its fields and then records. So is a reply, in the other order, so that its fields can tell
of a failure halfway. A command may kill this program, and nothing is lost: the host tells the next one what it has.
"""

from __future__ import annotations

import contextlib
import json
import os
import stat
import sys
import time

from . import guard, kernel, records, unpacking

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any

_NO_LIMIT = 1 << 62


def _receive(size: int) -> bytes:
    data = sys.stdin.buffer.read(size)
    if len(data) < size:
        os._exit(0)
    return data


class ChunkedMessage:
    """One message from the host, read across its chunks."""

    def __init__(self) -> None:
        self._chunks = records.chunks(_receive)
        self._unread = bytearray()

    def read(self, size: int) -> bytes:
        while len(self._unread) < size:
            self._unread += next(self._chunks)
        data = bytes(self._unread[:size])
        del self._unread[:size]
        return data

    def drain(self) -> None:
        for _ in self._chunks:
            pass


class FileSyncAgent:
    """Serves the requests of the host's `FileSyncClient`."""

    def __init__(self, clock: str, seccomp: bytes) -> None:
        self._clock = clock
        self._known: dict[bytes, dict[bytes, bytes]] = {}
        self._guards = kernel.guards()
        guard.protect_self(seccomp)

    def serve(self) -> None:
        while True:
            request = json.loads(b"".join(records.chunks(_receive)))
            reply: dict[str, Any] = {}
            for batch in records.batches(self._answer(request, ChunkedMessage(), reply)):
                sys.stdout.buffer.write(batch)
            sys.stdout.buffer.write(records.chunk(json.dumps(reply).encode()) + records.LAST_CHUNK)
            sys.stdout.buffer.flush()

    def _answer(self, request: dict[str, Any], body: ChunkedMessage, reply: dict[str, Any]) -> Iterator[bytes]:
        op = request["op"]
        root = os.fsencode(request.get("root", ""))
        try:
            if op == "put":
                os.makedirs(root, exist_ok=True)
                copy = unpacking.SyncedDirectory(root, _NO_LIMIT)
                copy.apply(body.read)
                if request["follow"]:
                    yield from self._follow(root, copy.stamps)
            elif op == "know":
                self._known[root] = {path: stamp for _, path, stamp, _, _ in records.headers(body.read)}
            elif op == "changes":
                yield from self._changes(root, {os.fsencode(path) for path in request["skip"]}, request["limit"])
            elif op == "breaches":
                reply.update(kernel.breaches())
            else:
                reply.update(self._guards, **kernel.limits(), gvisor=kernel.is_gvisor())
                reply.update(nesting=not guard.user_namespaces_refused(), reaps=guard.can_reap())
        except (OSError, ValueError) as error:
            reply["error"] = str(error)
        body.drain()

    def _now(self) -> int:
        """The time by the file system's own clock."""
        os.utime(self._clock)
        return os.stat(self._clock).st_ctime_ns

    def _follow(self, root: bytes, paths: dict[bytes, bytes]) -> Iterator[bytes]:
        """The stamps of what was just put in. One is sure only once the clock has moved on, so this waits a tick."""
        written = self._now()
        for _ in range(1000):
            now = self._now()
            if now > written:
                break
            time.sleep(0.002)
        known: dict[bytes, bytes] = {}
        self._known[root] = known
        for path in paths:
            known[path] = records.stamp_of(os.lstat(root + b"/" + path), now)
            yield records.record(records.STAMP, path, known[path])

    def _changes(self, root: bytes, skip: set[bytes], limit: int) -> Iterator[bytes]:
        known = self._known.setdefault(root, {})
        now = self._now()
        with contextlib.suppress(FileExistsError):
            os.mkdir(root)
        gone = set(known)
        changed = []
        room = limit
        for path, status in records.scan(root, skip):
            gone.discard(path)
            stamp = records.stamp_of(status, now)
            if stamp == records.UNSURE or stamp != known.get(path):
                changed.append((path, status, stamp))
                room -= status.st_size if stat.S_ISREG(status.st_mode) else 0
                if room < 0:
                    raise ValueError(f"{records.quote_for_error(path)} takes the new files past {limit:,} bytes")
        # Deletions come first, since the host may take two names that differ by case for one.
        skipped = tuple(path + b"/" for path in skip)
        for path in sorted(gone, reverse=True):
            if not (path + b"/").startswith(skipped):
                del known[path]
                yield records.record(records.GONE, path)
        for path, status, stamp in changed:
            known[path] = records.UNSURE
            for piece in records.pack(root, path, status, stamp):
                known[path] = stamp
                yield piece


def main() -> None:
    FileSyncAgent(sys.argv[2], bytes.fromhex(sys.argv[3])).serve()
