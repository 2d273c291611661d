"""Getting a page as a client of the proxy, so that the same rules, secrets and record apply as to any program."""

import asyncio
import socket
from email.message import Message
from urllib.parse import quote, urljoin, urlsplit

import h11

from tackroom.core.egress import Fetched
from tackroom.core.util.tasks import cancel_and_wait
from tackroom.runtime.egress.proxy import Proxy
from tackroom.runtime.egress.streams import SocketStream
from tackroom.runtime.egress.wire import Peer, header

MAX_BYTES = 2 * 2**20
MAX_REDIRECTS = 5
SECONDS = 60


async def fetch(proxy: Proxy, url: str, call: str) -> Fetched:
    async with asyncio.timeout(SECONDS):
        for _ in range(MAX_REDIRECTS + 1):
            reply, body = await _get(proxy, url, call)
            location = header(reply.headers, b"location")
            if reply.status_code // 100 != 3 or location is None:
                break
            url = urljoin(url, location.decode(errors="replace"))
    described = Message()
    described["content-type"] = (header(reply.headers, b"content-type") or b"").decode(errors="replace")
    text = body[:MAX_BYTES].decode(described.get_content_charset("utf-8"), errors="replace")
    return Fetched(url, reply.status_code, described.get_content_type(), text, complete=len(body) <= MAX_BYTES)


async def _get(proxy: Proxy, url: str, call: str) -> tuple[h11.Response, bytes]:
    address = urlsplit(url)
    place = address.netloc.encode("idna").decode()
    target = quote(address._replace(netloc=place, fragment="").geturl(), safe="%/:?&=+,;@!$'()*[]~")
    ours, theirs = [SocketStream(*await asyncio.open_connection(sock=end)) for end in socket.socketpair()]
    serving = asyncio.ensure_future(proxy.serve(theirs, call=call))
    serving.add_done_callback(lambda _: theirs.close())
    client = Peer(ours, h11.CLIENT)
    body = bytearray()
    try:
        headers = {
            "host": place,
            "user-agent": "tackroom",
            "accept": "*/*",
            "accept-encoding": "identity",
            "connection": "close",
        }
        await client.send(h11.Request(method="GET", target=target, headers=[*headers.items()]), h11.EndOfMessage())
        reply = await client.receive()
        if not isinstance(reply, h11.Response):
            raise ConnectionResetError("there was no reply")
        async for data in client.body():
            body += data
            if len(body) > MAX_BYTES:
                break
        return reply, bytes(body)
    finally:
        ours.close()
        await cancel_and_wait(serving)
