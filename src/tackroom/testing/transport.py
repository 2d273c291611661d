"""The strict server's HTTP listener. It runs in threads, so a test may block, or have its own event loop."""

import socket
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Event, Thread

from tackroom.core.frozen import frozen


@frozen
class Response:
    """An HTTP response to play."""

    status: int
    # Each is a chunk to send, or seconds to wait.
    steps: Sequence[bytes | float]
    content_type: str
    headers: Mapping[str, str] = field(default_factory=dict)
    # Whether to drop the connection in place of ending the body.
    cut: bool = False


class HttpListener(ThreadingHTTPServer):
    """An HTTP server on 127.0.0.1, which serves from the moment it is made.

    `respond` gets the path, the headers with lower-case names, and the body.
    """

    request_queue_size = 1024

    def __init__(self, respond: Callable[[str, Mapping[str, str], bytes], Response]) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.respond = respond
        self.stopping = Event()
        self.connections: set[socket.socket] = set()
        Thread(target=self.serve_forever, args=(0.02,), name="strict-server", daemon=True).start()

    def stop(self) -> None:
        self.stopping.set()
        self.shutdown()
        self.server_close()
        for connection in list(self.connections):
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)


class _Handler(BaseHTTPRequestHandler):
    """Plays the `Response` for each POST."""

    server: HttpListener
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self) -> None:
        self.server.connections.add(self.connection)
        # Clients are cancelled and killed on purpose.
        with suppress(ConnectionError):
            super().handle()
        self.server.connections.discard(self.connection)

    def do_POST(self) -> None:
        length = int(self.headers.get("Content-Length", 0))
        raw = self.rfile.read(length)
        self.close_connection = True
        if len(raw) < length:
            return
        response = self.server.respond(self.path, {name.lower(): value for name, value in self.headers.items()}, raw)
        self.send_response(response.status)
        headers = {"Content-Type": response.content_type, "Transfer-Encoding": "chunked", **response.headers}
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        for step in filter(None, response.steps):
            if isinstance(step, bytes):
                self.wfile.write(b"%x\r\n%b\r\n" % (len(step), step))
            elif self.server.stopping.wait(step):
                return
        if not response.cut:
            self.wfile.write(b"0\r\n\r\n")
            self.close_connection = self.headers.get("Connection", "").lower() == "close"

    def log_message(self, format: str, *args: object) -> None:
        """Log nothing: requests are recorded."""
