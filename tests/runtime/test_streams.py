"""The host's frame parser, fed by a supervisor that says anything."""

import asyncio
import random

import pytest

from tackroom.runtime.sandbox.pipe import Pipe
from tackroom.runtime.supervisor import wire
from tackroom.runtime.supervisor.wire import CLOSE, CREDIT, DATA, FINISH, OPEN
from tackroom.runtime.supervisor.wire import encode_stream as frame
from tests.runtime.helpers import FakeListener, echo

OPENED = frame(1, OPEN, 8000)
FULL = frame(1, DATA, 0, bytes(wire.MAX_DATA))


class Recorded:
    """A connection that plays these bytes and then ends."""

    def __init__(self, data, *, deaf=False):
        self.data, self.deaf, self.at, self.largest = data, deaf, 0, 0

    async def receive(self, size):
        await asyncio.sleep(0)
        self.largest, self.at = max(self.largest, size), self.at + size
        if self.at > len(self.data):
            raise EOFError
        return self.data[self.at - size : self.at]

    async def send(self, data):
        if self.deaf:
            await asyncio.Event().wait()

    async def close(self):
        pass


async def never_read(port, stream):
    await asyncio.Event().wait()


async def cause_of_end(connection, egress):
    pipe = Pipe(connection, egress)
    await asyncio.wait_for(pipe.reserve().reply, 60)
    return str(await pipe.abandon("")).split(": ")[1].split(". Its files")[0]


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (OPENED + FULL * 4 + frame(1, FINISH) + frame(1, CLOSE), "its supervisor has gone"),
        (FULL, "it used a connection that is not open"),
        (OPENED + frame(1, CLOSE) + FULL, "it used a connection that is not open"),
        (OPENED + FULL * 5, "it sent more on a connection than it had credit for"),
        (
            OPENED + wire.HEADER.pack(wire.STREAM | 1, DATA << 24, 2**32 - 1),
            "it sent more on a connection than it had credit for",
        ),
        (OPENED + frame(1, DATA), "it sent empty data"),
        (OPENED + frame(1, FINISH) + FULL, "it sent data on a connection that it had finished"),
        (OPENED + frame(1, CREDIT, 1), "it gave credit for data that it was never sent"),
        (OPENED + frame(1, 99), "it sent a malformed frame on a connection"),
        (OPENED + frame(1, FINISH, 0, b"x"), "it sent a malformed frame on a connection"),
        (frame(1, OPEN, 22), "it opened a connection on port 22, which is not granted"),
        (OPENED * 2, "it opened a connection under a number that is not free"),
        (frame(2, OPEN, 8000), "it opened a connection under a number that is not free"),
        (b"".join(frame(n, OPEN, 8000) for n in range(1, 600, 2)), "it opened more than 256 connections"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
async def test_each_breach_of_the_protocol_ends_the_sandbox_with_its_cause(data, cause):
    assert await cause_of_end(Recorded(data), FakeListener(never_read)) == cause


async def test_a_sandbox_with_no_egress_listener_can_open_nothing():
    assert await cause_of_end(Recorded(OPENED), None) == "it opened a connection on port 8000, which is not granted"


async def test_a_supervisor_that_never_reads_gets_no_more_than_a_bounded_queue():
    written = []

    async def flood(port, stream):
        while True:
            await stream.write(bytes(wire.MAX_DATA))
            written.append(port)

    data = OPENED + frame(1, CREDIT, wire.MAX_DATA) * 1000
    cause = await cause_of_end(Recorded(data, deaf=True), FakeListener(flood))
    assert (cause, len(written) < 10) == ("it gave credit for data that it was never sent", True)


def any_frame(chance):
    stream = chance.choice((1, 1, 1, 3, 3, 5))
    if chance.random() < 0.85:
        return frame(stream, DATA, 0, bytes(chance.choice((1, 1000, wire.MAX_DATA))))
    data = bytearray(frame(stream, chance.randint(0, 6), chance.choice((0, 1, 8000, 0xFFFFFF))))
    for _ in range(chance.choice((0, 0, 1, 4))):
        data[chance.randrange(len(data))] = chance.randrange(256)
    return bytes(data)


async def test_any_frames_end_in_a_named_cause_with_bounded_reads_and_no_task_left():
    causes, tasks = set(), asyncio.all_tasks()
    for seed in range(500):
        chance = random.Random(seed)
        opening = b"".join(frame(stream, OPEN, 8000) for stream in (1, 3, 5))
        connection = Recorded(opening + b"".join(any_frame(chance) for _ in range(30)))
        causes.add(await cause_of_end(connection, FakeListener(chance.choice((echo, never_read)))))
        assert connection.largest <= wire.MAX_FIELDS, seed
    await asyncio.sleep(0)
    assert (asyncio.all_tasks() - tasks, len(causes) > 7, "" in causes) == (set(), True, False)
