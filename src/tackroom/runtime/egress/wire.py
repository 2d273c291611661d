"""HTTP/1.1 on a stream. h11 does all the parsing, and refuses what is ambiguous."""

from collections.abc import AsyncIterator, Iterable

import h11

from tackroom.core.egress import Stream

MAX_HEAD = 64 * 1024
# They concern one connection, and are not passed on.
_HOP_BY_HOP = {b"connection", b"keep-alive", b"proxy-authorization", b"proxy-connection", b"te", b"trailer", b"upgrade"}

Headers = list[tuple[bytes, bytes]]


class Peer:
    """The other end of an HTTP/1.1 connection. `role` is our own."""

    def __init__(self, stream: Stream, role: type[h11.CLIENT] | type[h11.SERVER]) -> None:
        self.stream = stream
        self.http = h11.Connection(role, max_incomplete_event_size=MAX_HEAD)

    async def receive(self) -> h11.Event:
        while (event := self.http.next_event()) is h11.NEED_DATA:
            self.http.receive_data(await self.stream.read())
        # After a request to switch protocols, nothing more is HTTP until it has been answered.
        return event if isinstance(event, h11.Event) else h11.ConnectionClosed()

    async def body(self) -> AsyncIterator[bytes]:
        """Yield the body of the message whose head was just received."""
        while True:
            event = await self.receive()
            if not isinstance(event, h11.Data):
                return
            yield bytes(event.data)

    async def send(self, *events: h11.Event) -> None:
        if data := b"".join(self.http.send(event) or b"" for event in events):
            await self.stream.write(data)

    def next_exchange(self) -> bool:
        reusable = self.http.our_state is h11.DONE and self.http.their_state is h11.DONE
        if reusable:
            self.http.start_next_cycle()
        return reusable

    async def fail(self, status: int, text: str) -> None:
        """Answer in the server's place, unless an answer has begun. Many clients show only the status line."""
        if self.http.our_state in (h11.IDLE, h11.SEND_RESPONSE):
            body = f"{text}\n".encode(errors="replace")
            reason = "".join(c if " " <= c <= "~" else "?" for c in text[:400]).strip()
            headers = [("content-type", "text/plain"), ("content-length", str(len(body))), ("connection", "close")]
            await self.send(h11.Response(status_code=status, headers=headers, reason=reason))
            try:
                await self.send(h11.Data(data=body), h11.EndOfMessage())
            except h11.LocalProtocolError:
                # The answer to a HEAD request has no body.
                return


def header(headers: Iterable[tuple[bytes, bytes]], name: bytes) -> bytes | None:
    values = [value for key, value in headers if key.lower() == name]
    return b", ".join(values) if values else None


def without(headers: Iterable[tuple[bytes, bytes]], *names: bytes) -> Headers:
    return [(key, value) for key, value in headers if key.lower() not in names]


def end_to_end(headers: Headers) -> Headers:
    """The headers that a proxy passes on.

    A body that has two framings is read by its chunks, so the other must not travel on with it.
    """
    doubled = [b"content-length"] if header(headers, b"transfer-encoding") else []
    return without(headers, *_HOP_BY_HOP, *doubled)
