"""Server-sent events, from chunks that may end anywhere. Every format names its events in their data."""


class EventSplitter:
    def __init__(self) -> None:
        self.pending = 0  # Bytes held for an event that is not whole yet.
        self._line: list[bytes] = []
        self._data: list[bytes] = []
        self._after_return = False

    def feed(self, chunk: bytes) -> list[bytes]:
        """The data of each event that this chunk completes."""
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
            elif line.startswith(b"error:"):
                # llama.cpp reports a failure in a field of its own.
                self._data.append(b'{"error":' + line[6:] + b"}")
            elif not line:
                if data := b"\n".join(self._data).strip():
                    events.append(data)
                self._data.clear()
                self.pending = 0
        return events

    def flush(self) -> list[bytes]:
        """The last event, where the stream ended without a blank line."""
        return self.feed(b"\n\n\n")
