"""Admission: the only way from a request to a connection. It is decided first, and accounted for after."""

import ssl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import h11

from tackroom.core.egress import Admitted, EgressGate, NetRequest, Refusal, RequestBody, Traffic
from tackroom.core.errors import UsageError
from tackroom.core.util.network import CA_BUNDLE
from tackroom.runtime.egress.streams import ByteCounter
from tackroom.runtime.egress.upstream import ForbiddenAddress, Upstream, UpstreamConnection
from tackroom.runtime.egress.vault import Vault


class ConnectionRefused(Exception):
    """A request is refused or has failed. The client gets this status and message, in the server's place."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class ClientConnection:
    """One connection from the sandbox. It keeps its last connection to a server, for the next request to use."""

    def __init__(self, gate: EgressGate, vault: Vault, upstream: Upstream, call: str | None) -> None:
        self.gate = gate
        self.vault = vault
        self.upstream = upstream
        self.call = call
        self.idle: tuple[tuple[object, ...], UpstreamConnection] | None = None

    @asynccontextmanager
    async def admitted(
        self, request: NetRequest, body: RequestBody, secrets: tuple[str, ...]
    ) -> AsyncIterator["AdmittedConnection"]:
        try:
            verdict = await self.gate.admit(request, body, secrets, self.call)
        except Exception as error:
            verdict = Refusal(request, f"it could not be decided or recorded ({error})", "the proxy")
        if isinstance(verdict, Refusal):
            raise ConnectionRefused(403, str(verdict))
        admitted = AdmittedConnection(self, request, verdict)
        problem = None
        try:
            yield admitted
        except ConnectionRefused as refused:
            problem = str(refused)
            raise
        finally:
            counter = admitted.counter
            await self.gate.closed(verdict, Traffic(counter.sent, counter.received, admitted.status, problem))

    def close(self) -> None:
        if self.idle:
            self.idle[1].socket.close()
            self.idle = None


class AdmittedConnection:
    """One admitted request's way to its server, with the count of its traffic."""

    def __init__(self, connection: ClientConnection, request: NetRequest, admitted: Admitted) -> None:
        self._connection = connection
        self._request = request
        self._admitted = admitted
        self.counter = ByteCounter()
        self.status: int | None = None
        self.reused = False

    async def connect(self) -> UpstreamConnection:
        connection = self._connection
        request = self._request
        named = self._admitted.named
        key = (request.scheme, request.host, request.port, named)
        if connection.idle and connection.idle[0] == key and not connection.idle[1].socket.ended:
            self.reused = True
            return connection.idle[1]
        connection.close()
        try:
            connection.idle = (key, await connection.upstream.open(request, named=named))
        except ForbiddenAddress as error:
            allowing_rules = () if named else (f"net({request.host_pattern})",)
            refusal = Refusal(request, str(error), "the proxy", allowing_rules)
            await connection.gate.refuse(refusal, connection.call)
            raise ConnectionRefused(403, str(refusal)) from None
        except ssl.SSLCertVerificationError as error:
            raise self.failed(f"its certificate is not trusted: {error.verify_message}. Set {CA_BUNDLE}") from None
        except (OSError, ValueError, h11.ProtocolError, UsageError) as error:
            raise self.failed(str(error) or "it timed out") from None
        return connection.idle[1]

    def failed(self, why: str) -> ConnectionRefused:
        """The error for a server that could not be reached, with any secret scrubbed from it."""
        message = f"tackroom could not reach {self._request.host_pattern}: {why.rstrip('.')}."
        return ConnectionRefused(502, self._connection.vault.scrubber.text(message))
