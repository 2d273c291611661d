"""Secrets. The sandbox holds a placeholder for each, and the value is only here and on the wire to its hosts."""

import asyncio
import base64
import binascii
import os
import signal
import subprocess
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from urllib.parse import quote

from tackroom.core.egress import NetRequest, SecretSource
from tackroom.core.errors import UsageError
from tackroom.core.hosts import HostPattern, is_loopback
from tackroom.core.ids import digest
from tackroom.runtime.egress.scrub import Scrubber

SHORTEST, LONGEST = 4, 16_384
COMMAND_SECONDS = 60
_RENEWAL_PAUSE = 10

Headers = list[tuple[bytes, bytes]]


def placeholder(name: str) -> str:
    """It is no secret and never changes, so a cached file or an old message that holds one stays right."""
    return f"tackroom_{name}_{digest(name)[:12]}"


def with_placeholders(text: str, sources: Sequence[SecretSource]) -> str:
    """A setting, with each ${NAME} of these secrets as that secret's placeholder."""
    for source in sources:
        text = text.replace(f"${{{source.name}}}", placeholder(source.name))
    return text


class Vault:
    def __init__(self, sources: Sequence[SecretSource], variables: Mapping[str, str] = os.environ) -> None:
        self._sources, self._variables = sources, variables
        self._hosts = {source.name: [HostPattern.parse(host) for host in source.hosts] for source in sources}
        self._values: dict[str, tuple[str, float]] = {}
        self._refused: dict[str, float] = {}
        self._turn = asyncio.Lock()
        self.scrubber = Scrubber()

    @property
    def environment(self) -> dict[str, str]:
        return {source.name: placeholder(source.name) for source in self._sources}

    async def load(self) -> None:
        for source in self._sources:
            await self._value(source)

    def serves(self, host: str, port: int) -> bool:
        return any(pattern.matches(host, port) for patterns in self._hosts.values() for pattern in patterns)

    def held(self, request: NetRequest, headers: Headers) -> tuple[str, ...]:
        """The secrets whose placeholders this request holds."""
        shown = b"\n".join([request.target.encode(), *(_opened(value)[1] for _, value in headers)])
        return tuple(name for name in self._hosts if placeholder(name).encode() in shown)

    def wanted(self, request: NetRequest, headers: Headers) -> tuple[str, ...]:
        """Those of them which may go where it is going."""
        held = self.held(request, headers)
        return tuple(name for name in held if any(_is_safe_for(pattern, request) for pattern in self._hosts[name]))

    async def fill(self, names: tuple[str, ...], target: bytes, headers: Headers) -> tuple[bytes, Headers]:
        """A body is never filled in, or an agent could have a server store the value and show it in some other form."""
        for source in (source for source in self._sources if source.name in names):
            mark, value = placeholder(source.name).encode(), await self._value(source)
            target = target.replace(mark, quote(value, safe="").encode())
            headers = [(name, _filled(text, mark, value.encode())) for name, text in headers]
        return target, headers

    def expire(self, names: tuple[str, ...]) -> None:
        """The server refused these, so fetch them anew. An agent must not be able to run a command at will."""
        for name in names:
            if time.time() > self._refused.get(name, 0) + _RENEWAL_PAUSE:
                self._refused[name] = time.time()
                self._values.pop(name, None)

    async def _value(self, source: SecretSource) -> str:
        async with self._turn:
            value, expires = self._values.get(source.name, ("", 0))
            if time.time() >= expires:
                value = _checked(source, await _fetch(source, self._variables))
                self.scrubber.learn(value, placeholder(source.name))
                self._values[source.name] = (value, time.time() + source.ttl)
            return value


def _is_safe_for(pattern: HostPattern, request: NetRequest) -> bool:
    """In the clear, a secret goes only to a port of this machine that it names."""
    private = request.scheme == "https" or (is_loopback(request.host) and pattern.exact and pattern.port is not None)
    return private and pattern.matches(request.host, request.port)


def _opened(value: bytes) -> tuple[bool, bytes]:
    """git and pip send a token inside Basic authentication, which is base64."""
    scheme, _, credentials = value.partition(b" ")
    with suppress(binascii.Error):
        if scheme.lower() == b"basic":
            return True, base64.b64decode(credentials)
    return False, value


def _filled(header: bytes, mark: bytes, value: bytes) -> bytes:
    basic, text = _opened(header)
    if mark not in text:
        return header
    return b"Basic " + base64.b64encode(text.replace(mark, value)) if basic else text.replace(mark, value)


async def _fetch(source: SecretSource, variables: Mapping[str, str]) -> bytes:
    if source.env is not None:
        if source.env not in variables:
            raise UsageError(f"The secret {source.name} comes from ${source.env}, which is not set. Set it.")
        return os.fsencode(variables[source.env])
    if source.file is not None:
        try:
            # Opening a FIFO would hold up every session until something wrote to it.
            with open(os.open(source.file, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
                return file.read(LONGEST + 1) or b""
        except OSError as error:
            raise UsageError(f"The secret {source.name} comes from {source.file}: {error.strerror}.") from None
    if not os.path.isdir(source.folder):
        raise UsageError(f"The command of the secret {source.name} runs in {source.folder}, which is gone.")
    # Its output is taken once it has exited, since a helper that it leaves running may hold the pipe for good.
    with subprocess.Popen(
        source.command or "",
        shell=True,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        cwd=source.folder,
        start_new_session=True,
    ) as process:
        assert process.stdout
        os.set_blocking(process.stdout.fileno(), False)
        output, deadline = b"", time.monotonic() + COMMAND_SECONDS
        try:
            while True:
                code = process.poll()
                output += process.stdout.read(LONGEST + 1) or b""
                if code == 0 or len(output) > LONGEST:
                    return output
                if code is not None or time.monotonic() > deadline:
                    break
                await asyncio.sleep(0.01)
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
    problem = f"took over {COMMAND_SECONDS} seconds" if code is None else f"ended with exit code {code}"
    # What it printed may hold the secret, so none of it is shown.
    raise UsageError(f"The command of the secret {source.name} {problem}. Run it yourself to see why: {source.command}")


def _checked(source: SecretSource, data: bytes) -> str:
    value = data.decode("utf-8-sig", errors="replace").strip()
    if len(data) > LONGEST or len(value) < SHORTEST or not value.isprintable() or "\ufffd" in value:
        raise UsageError(
            f"The secret {source.name} must be one line of {SHORTEST} to {LONGEST:,} characters of UTF-8, since it is "
            "sent in a header. Check that its source gives the token alone."
        )
    return value
