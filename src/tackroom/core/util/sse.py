"""Server-sent events (SSE): reading them from chunks of bytes, and writing them.

The libraries' readers each need their own HTTP client's response, and drop the field in which llama.cpp reports a
failure. FastAPI's writer comes only with the `server` extra.
"""

from typing import NamedTuple


class ServerSentEvent(NamedTuple):
    """One event that has data. `name` is empty where the stream gives it none."""

    name: str
    data: bytes


def event_bytes(data: str | bytes, name: str | None = None, *, id: int | None = None, newline: bytes = b"\n") -> bytes:
    """One event. Each line of the data gets a field of its own, so no text can pass for another field or event."""
    if isinstance(data, str):
        data = data.encode()
    lines = []
    if name:
        lines.append(b"event: " + b" ".join(name.encode().splitlines()))
    if id is not None:
        lines.append(b"id: %d" % id)
    lines += [b"data: " + line for line in data.splitlines()]
    return newline.join([*lines, b"", b""])


def comment_bytes(text: str = "") -> bytes:
    """A one-line comment, which readers skip. It keeps a quiet connection open."""
    return f": {text}".rstrip().encode() + b"\n\n"


def retry_bytes(milliseconds: int) -> bytes:
    """How long a browser waits before it connects again."""
    return b"retry: %d\n\n" % milliseconds


class EventSplitter:
    """Reads events from chunks that may end anywhere."""

    def __init__(self) -> None:
        self.pending = 0  # Bytes held for an event that is not whole yet.
        self._line: list[bytes] = []
        self._data: list[bytes] = []
        self._name = ""
        self._after_return = False

    def feed(self, chunk: bytes) -> list[ServerSentEvent]:
        """The events that this chunk completes."""
        if self._after_return:
            chunk = chunk.removeprefix(b"\n")
        self._after_return = chunk.endswith(b"\r")
        events = []
        for piece in chunk.splitlines(keepends=True):
            self._line.append(piece)
            self.pending += len(piece)
            if not piece.endswith((b"\n", b"\r")):
                break
            line = b"".join(self._line).rstrip(b"\r\n").removeprefix(b"\xef\xbb\xbf")
            self._line.clear()
            if line.startswith(b"data:"):
                self._data.append(line[5:])
            elif line.startswith(b"event:"):
                self._name = line[6:].decode(errors="replace").strip()
            elif line.startswith(b"error:"):
                # llama.cpp reports a failure in a field of its own.
                self._data.append(b'{"error":' + line[6:] + b"}")
            elif not line:
                if data := b"\n".join(self._data).strip():
                    events.append(ServerSentEvent(self._name, data))
                self._name = ""
                self._data.clear()
                self.pending = 0
        return events

    def flush(self) -> list[ServerSentEvent]:
        """The last event, where the stream ended without a blank line."""
        return self.feed(b"\n\n\n")
