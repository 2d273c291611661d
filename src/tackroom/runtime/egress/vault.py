"""Secrets. The sandbox holds a placeholder for each, and the value is only here and on the wire to its hosts."""

import asyncio
import base64
import binascii
import os
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from urllib.parse import quote

from tackroom.core.egress import NetRequest, SecretSource
from tackroom.core.util.ids import digest
from tackroom.core.util.network import HostPattern, is_loopback
from tackroom.runtime.egress.scrub import Scrubber
from tackroom.runtime.egress.secret_sources import value_of

_RENEWAL_PAUSE = 10

Headers = list[tuple[bytes, bytes]]


def placeholder(name: str) -> str:
    """The text that stands for a secret in a sandbox.

    It is no secret and never changes, so a cached file or an old message that holds one stays right.
    """
    return f"tackroom_{name}_{digest(name)[:12]}"


def with_placeholders(text: str, sources: Sequence[SecretSource]) -> str:
    """A setting, with each ${NAME} of these secrets as that secret's placeholder."""
    for source in sources:
        text = text.replace(f"${{{source.name}}}", placeholder(source.name))
    return text


class Vault:
    """Holds a session's secrets, and puts them into requests in place of their placeholders."""

    def __init__(self, sources: Sequence[SecretSource], variables: Mapping[str, str] = os.environ) -> None:
        self._sources = sources
        self._variables = variables
        self._hosts = {source.name: [HostPattern.parse(host) for host in source.hosts] for source in sources}
        self._values: dict[str, tuple[str, float]] = {}
        self._refused: dict[str, float] = {}
        self._lock = asyncio.Lock()
        self.scrubber = Scrubber()

    @property
    def environment(self) -> dict[str, str]:
        return {source.name: placeholder(source.name) for source in self._sources}

    async def load(self) -> None:
        for source in self._sources:
            await self._value(source)

    def serves(self, host: str, port: int) -> bool:
        return any(pattern.matches(host, port) for patterns in self._hosts.values() for pattern in patterns)

    def found_in(self, request: NetRequest, headers: Headers) -> tuple[str, ...]:
        """The secrets whose placeholders this request holds."""
        shown = b"\n".join([request.target.encode(), *(_decode_basic_auth(value)[1] for _, value in headers)])
        return tuple(name for name in self._hosts if placeholder(name).encode() in shown)

    def allowed_in(self, request: NetRequest, headers: Headers) -> tuple[str, ...]:
        """The secrets whose placeholders this request holds, and which may go where it is going."""
        found = self.found_in(request, headers)
        return tuple(name for name in found if any(_is_safe_for(pattern, request) for pattern in self._hosts[name]))

    async def fill(self, names: tuple[str, ...], target: bytes, headers: Headers) -> tuple[bytes, Headers]:
        """Put these secrets' values into a request's target and headers.

        A body is never filled in, or an agent could have a server store the value and show it in some other form.
        """
        for source in (source for source in self._sources if source.name in names):
            mark = placeholder(source.name).encode()
            value = await self._value(source)
            target = target.replace(mark, quote(value, safe="").encode())
            headers = [(name, _filled(text, mark, value.encode())) for name, text in headers]
        return target, headers

    def expire(self, names: tuple[str, ...]) -> None:
        """Forget secrets that the server refused, so that they are fetched anew.

        This is rate-limited, since an agent must not be able to run a secret's command at will.
        """
        for name in names:
            if time.time() > self._refused.get(name, 0) + _RENEWAL_PAUSE:
                self._refused[name] = time.time()
                self._values.pop(name, None)

    async def _value(self, source: SecretSource) -> str:
        async with self._lock:
            value, expires = self._values.get(source.name, ("", 0))
            if time.time() >= expires:
                value = await value_of(source, self._variables)
                self.scrubber.learn(value, placeholder(source.name))
                self._values[source.name] = (value, time.time() + source.ttl)
            return value


def _is_safe_for(pattern: HostPattern, request: NetRequest) -> bool:
    """Whether a secret may go in this request. In the clear, it goes only to a port of this machine that it names."""
    private = request.scheme == "https" or (is_loopback(request.host) and pattern.exact and pattern.port is not None)
    return private and pattern.matches(request.host, request.port)


def _decode_basic_auth(value: bytes) -> tuple[bool, bytes]:
    """Whether a header is Basic authentication, and its decoded text. git and pip send a token that way."""
    scheme, _, credentials = value.partition(b" ")
    with suppress(binascii.Error):
        if scheme.lower() == b"basic":
            return True, base64.b64decode(credentials)
    return False, value


def _filled(header: bytes, mark: bytes, value: bytes) -> bytes:
    basic, text = _decode_basic_auth(header)
    if mark not in text:
        return header
    filled = text.replace(mark, value)
    return b"Basic " + base64.b64encode(filled) if basic else filled
