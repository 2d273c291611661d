"""One request of a guest, through a relay, as the gateway forwards it."""

import json

from tackroom.models.wire.guest_request import GuestRequest
from tackroom.models.wire.relay import GuestRelay


class Heard:
    def __init__(self):
        self.content_type = None
        self.chunks = []

    def head(self, status, headers):
        self.content_type = headers["content-type"]

    def data(self, chunk):
        self.chunks.append(chunk)


async def relayed(model, body, keys, providers=None, headers=None):
    """The reply as it is metered, and the content type and the bytes that the guest gets."""
    relay = GuestRelay(model, providers or {}, {}, keys)
    request = GuestRequest(relay.formats[0], "/", json.dumps(body).encode())
    heard = Heard()
    try:
        reply = await relay.forward(request, 100, headers or {}, heard, lambda _: None)
    finally:
        await relay.close()
    return reply, heard.content_type, b"".join(map(relay.without_key, heard.chunks))
