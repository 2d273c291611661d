"""Servers on loopback for a sandbox to reach: a company's API, package indexes, a git host and a company's proxy."""

import base64
import gzip
import hashlib
import io
import json
import os
import socket
import ssl
import subprocess
import tarfile
import threading
import zipfile
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

from tackroom.runtime.egress.certificates import CertificateAuthority

# It stands for a company's private authority.
COMPANY = CertificateAuthority()


def trust_company(folder):
    (folder / "company.pem").write_bytes(COMPANY.pem)
    os.environ["TACKROOM_CA_BUNDLE"] = str(folder / "company.pem")


@dataclass
class Seen:
    method: str
    path: str
    headers: dict
    body: bytes


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def log_message(self, *_):
        pass

    def setup(self):
        self.server.connections += 1
        if self.server.tls:
            self.request = self.server.tls.wrap_socket(self.request, server_side=True)
        super().setup()

    def body(self):
        if "chunked" not in self.headers.get("transfer-encoding", ""):
            return self.rfile.read(int(self.headers.get("content-length", 0)))
        chunks = []
        while size := int(self.rfile.readline(), 16):
            chunks.append(self.rfile.read(size + 2)[:-2])
        self.rfile.readline()
        return b"".join(chunks)

    def answer(self):
        seen = Seen(self.command, self.path, {name.lower(): value for name, value in self.headers.items()}, self.body())
        self.server.seen.append(seen)
        if (reply := self.server.respond(seen, self)) is None:
            self.close_connection = True
            return
        status, headers, body = reply
        self.send_response(status)
        framing = {"content-length": len(body)} if isinstance(body, bytes) else {"transfer-encoding": "chunked"}
        for name, value in (headers | framing).items():
            self.send_header(name, value)
        self.end_headers()
        if isinstance(body, bytes):
            self.wfile.write(body if self.command != "HEAD" else b"")
            return
        for chunk in body:
            self.wfile.write(b"%x\r\n%s\r\n" % (len(chunk), chunk))
        self.wfile.write(b"0\r\n\r\n")

    do_GET = do_HEAD = do_POST = do_PUT = do_PATCH = do_DELETE = do_CONNECT = answer


class Server(ThreadingHTTPServer):
    def handle_error(self, *_):
        pass


@contextmanager
def serving(respond=lambda seen, _: (200, {}, b"hello\n"), *, tls=None):
    """`tls` is the name that its certificate is for."""
    server = Server(("127.0.0.1", 0), Handler)
    server.respond, server.seen, server.connections, server.tls = respond, [], 0, tls and COMPANY.context_for(tls)
    server.place = f"localhost:{server.server_port}"
    server.url = f"{'https' if tls else 'http'}://{server.place}"
    threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
    try:
        yield server
    finally:
        server.shutdown()
        server.server_close()


def echo(seen, _):
    """It gives back the Authorization header in each way that a careless server might."""
    value = seen.headers.get("authorization", "none").encode()
    path, _, query = seen.path.partition("?")
    return {
        "/gzip": (200, {"content-encoding": "gzip"}, gzip.compress(value)),
        "/brotli": (200, {"content-encoding": "br"}, value),
        "/chunks": (200, {}, [value[index : index + 3] for index in range(0, len(value), 3)]),
        "/base64": (200, {}, base64.b64encode(b"x" + value)),
        "/redirect": (302, {"location": query}, b""),
        "/expired": (401, {}, b""),
    }.get(path, (200, {"x-seen": value.decode()}, value + b"\n"))


def _wheel():
    with zipfile.ZipFile(data := io.BytesIO(), "w") as wheel:
        wheel.writestr("greeting.py", "TEXT = 'hello from pip'\n")
        wheel.writestr("greeting-1.0.dist-info/METADATA", "Metadata-Version: 2.1\nName: greeting\nVersion: 1.0\n")
        wheel.writestr("greeting-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr("greeting-1.0.dist-info/RECORD", "")
    return data.getvalue()


def _tarball():
    files = {
        "package.json": b'{"name": "greeting", "version": "1.0.0"}',
        "index.js": b"exports.text = 'hello from npm'",
    }
    with tarfile.open(fileobj=(data := io.BytesIO()), mode="w:gz") as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(f"package/{name}")
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return data.getvalue()


WHEEL, TARBALL = _wheel(), _tarball()


def packages(seen, handler):
    """An index for pip under /simple, and a registry for npm under /npm. Each has one package, `greeting`."""
    wheel = "/files/greeting-1.0-py3-none-any.whl"
    dist = {"tarball": f"{handler.server.url}/npm/greeting.tgz", "shasum": hashlib.sha1(TARBALL).hexdigest()}
    version = {"name": "greeting", "version": "1.0.0", "dist": dist}
    listing = {"name": "greeting", "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": version}}
    return {
        "/simple/greeting/": (200, {"content-type": "text/html"}, f'<a href="{wheel}">{wheel[7:]}</a>'.encode()),
        wheel: (200, {}, WHEEL),
        "/npm/greeting": (200, {"content-type": "application/json"}, json.dumps(listing).encode()),
        "/npm/greeting.tgz": (200, {}, TARBALL),
    }.get(seen.path, (404, {}, b""))


def git_host(folder, token):
    """git's own http-backend, for those who send the token."""

    def respond(seen, _):
        if seen.headers.get("authorization") != f"Basic {base64.b64encode(f'bot:{token}'.encode()).decode()}":
            return 401, {"www-authenticate": 'Basic realm="git"'}, b""
        address = urlsplit(seen.path)
        environment = {
            "GIT_PROJECT_ROOT": str(folder),
            "GIT_HTTP_EXPORT_ALL": "1",
            "REMOTE_USER": "bot",
            "REQUEST_METHOD": seen.method,
            "PATH_INFO": address.path,
            "QUERY_STRING": address.query,
            "CONTENT_TYPE": seen.headers.get("content-type", ""),
            "HTTP_CONTENT_ENCODING": seen.headers.get("content-encoding", ""),
        }
        done = subprocess.run(
            ["git", "http-backend"], input=seen.body, env=os.environ | environment, capture_output=True
        )
        head, _, body = done.stdout.partition(b"\r\n\r\n")
        headers = dict(line.split(": ", 1) for line in head.decode().splitlines())
        return int(headers.pop("Status", "200")[:3]), headers, body

    return respond


def company_proxy(behind):
    """It wants a password. Every name leads to the one server `behind` it, so no name is ever resolved."""

    def pump(source, sink):
        with suppress(OSError, ssl.SSLError):
            while data := source.recv(65536):
                sink.sendall(data)
            sink.shutdown(socket.SHUT_WR)

    def respond(seen, handler):
        if seen.headers.get("proxy-authorization") != f"Basic {base64.b64encode(b'me:p@ss').decode()}":
            return 407, {}, b""
        if seen.method != "CONNECT":
            return 200, {}, f"plain {seen.path}\n".encode()
        handler.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
        with socket.create_connection(behind.server_address) as onward:
            threading.Thread(target=pump, args=(handler.request, onward), daemon=True).start()
            pump(onward, handler.request)
        return None

    return respond
