"""Connections from inside a real sandbox to an egress listener on the host."""

import asyncio
import shlex
import socket

import pytest

from tackroom.core.egress import EGRESS_DIRECTORY
from tackroom.core.errors import SandboxError
from tackroom.core.grants import Grants
from tackroom.runtime.supervisor import wire
from tests.runtime.helpers import FakeListener, echo, sh, step, until

CONNECT = "import hashlib, os, socket, threading\nconnect = lambda: socket.create_connection(('127.0.0.1', 8000))\n"


def client(code):
    return f"python3 -c {shlex.quote(CONNECT + code)}"


async def test_much_data_crosses_both_ways_at_once_and_each_end_sees_the_other_finish(workspaces, repository):
    workspace = await workspaces.create(repository, egress=FakeListener(echo))
    code = """
peer, data = connect(), os.urandom(20 << 20)
threading.Thread(target=lambda: (peer.sendall(data), peer.shutdown(socket.SHUT_WR))).start()
print(peer.makefile("rb").read() == data + b"bye")
"""
    assert await sh(workspace, client(code)) == "True\n"


async def test_the_listener_and_the_grants_reach_the_session_and_its_checks(workspaces, repository):
    egress = FakeListener(echo, environment={"A": "listener"}, files={"ca.pem": b"made up\n"})
    grants = Grants(env={"A": "grant", "PAGER": "grant"})
    workspace = await workspaces.create(repository, egress=egress, grants=grants)
    ask = client("peer = connect(); peer.shutdown(socket.SHUT_WR); print(peer.recv(9))")
    command, expected = f"echo $A $PAGER; cat {EGRESS_DIRECTORY}/ca.pem; {ask}", "listener grant\nmade up\nb'bye'\n"
    async with workspace.fresh(await step(workspace, "touch new")) as fresh:
        assert [await sh(workspace, command), await sh(fresh, command)] == [expected, expected]


async def test_a_stuck_connection_holds_up_its_sender_and_nothing_else(workspaces, repository):
    written, ended = [], []

    async def flood(port, stream):
        try:
            for _ in range(1000):
                await stream.write(bytes(1 << 20))
                written.append(1)
        finally:
            ended.append(port)

    workspace = await workspaces.create(repository, egress=FakeListener(flood))
    job = await workspace.sandbox.start_job(client("peer = connect(); peer.sendall(bytes(100 << 20))"))
    await until(lambda: written)
    await workspace.sandbox.write("large", bytes(8 << 20))
    assert await workspace.sandbox.read("large", limit=8 << 20) == bytes(8 << 20)
    assert (await workspace.sandbox.poll_job(job, wait=0.3, keep=100)).exit_code is None
    assert (len(written) < 50, ended) == (True, [])
    await workspace.sandbox.stop_job(job, keep=100)
    await until(lambda: ended)


async def test_a_reply_arrives_whole_though_the_request_was_never_read(workspaces, repository):
    async def refuse(port, stream):
        await stream.write(bytes(400_000))
        raise RuntimeError("a fault of the listener's")

    workspace = await workspaces.create(repository, egress=FakeListener(refuse))
    code = "peer = connect(); peer.sendall(bytes(2 << 20)); print(len(peer.makefile('rb').read()))"
    assert await sh(workspace, client(code)) == "400000\n"


async def test_connections_past_the_cap_wait_their_turn(workspaces, repository):
    seen, release = [], asyncio.Event()

    async def hold(port, stream):
        seen.append(port)
        await release.wait()
        await stream.write(b"x")

    workspace = await workspaces.create(repository, egress=FakeListener(hold))
    code = "peers = [connect() for _ in range(300)]\nprint(sum(len((p.recv(1), p.close())[0]) for p in peers))"
    command = asyncio.create_task(sh(workspace, client(code)))
    await until(lambda: len(seen) >= wire.MAX_CONNECTIONS)
    assert (await sh(workspace, "sleep 0.2; echo alive"), len(seen)) == ("alive\n", wire.MAX_CONNECTIONS)
    release.set()
    assert await command == "300\n"


async def test_the_end_of_the_sandbox_cancels_its_connections(workspaces, repository):
    events = []

    async def wait(port, stream):
        events.append("opened")
        try:
            await asyncio.Event().wait()
        finally:
            events.append("cancelled")

    workspace = await workspaces.create(repository, egress=FakeListener(wait))
    await workspace.sandbox.start_job(client("connect().recv(1)"))
    await until(lambda: events)
    await workspace.close()
    assert events == ["opened", "cancelled"]


async def test_a_port_that_cannot_be_bound_is_named(workspaces, repository):
    workspace = await workspaces.create(repository, egress=FakeListener(echo, ports=(8000, 70000)))
    with pytest.raises(SandboxError, match="cannot listen on port 70000"):
        await workspace.start()


async def test_no_sandbox_means_no_listener(workspaces, repository):
    workspace = await workspaces.create(repository, backend="none", egress=FakeListener(echo))
    with pytest.raises(SandboxError, match="cannot enforce network rules"):
        await workspace.start()


async def test_a_port_below_1024_works_and_opens_nothing_else(workspaces, repository):
    workspace = await workspaces.create(repository, egress=FakeListener(echo, ports=(80,)))
    with socket.create_server(("127.0.0.1", 0)) as server:
        outside = f"{{ : < /dev/tcp/127.0.0.1/{server.getsockname()[1]}; }} 2>/dev/null || echo shut"
        command = f"exec 3<> /dev/tcp/127.0.0.1/80; echo hi >&3; head -1 <&3; {outside}; grep CapEff /proc/$$/status"
        assert await sh(workspace, command) == "hi\nshut\nCapEff:\t0000000000000000\n"
