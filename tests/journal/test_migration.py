"""Migrating a SQLite store that the first release wrote, when all is not well with it."""

import asyncio
import sqlite3
import tarfile
from contextlib import closing
from pathlib import Path

import pytest

from tackroom import StoreError
from tackroom.core.model import Price, Usage
from tackroom.journal.log import Journal
from tackroom.journal.storage.locks import DriverLocks
from tackroom.journal.storage.migrations.format_7 import convert_to_format_7
from tackroom.journal.storage.store import Store
from tackroom.testing import ScriptedModel, reply, say
from tests.support.sessions import on_store, until

RELEASED = Path(__file__).parents[1] / "compatibility/stored/releases/0.1.0/store.tar.xz"


@pytest.fixture
def database(home):
    (home / "journal").mkdir(parents=True, exist_ok=True)
    with tarfile.open(RELEASED) as archive:
        for member in archive:
            if Path(member.name).name.startswith("journal.sqlite"):
                (home / "journal" / Path(member.name).name).write_bytes(archive.extractfile(member).read())
    return home / "journal/journal.sqlite"


def query(database, sql, *parameters):
    with closing(sqlite3.connect(database)) as connection, connection:
        return connection.execute(sql, parameters).fetchall()


@pytest.mark.parametrize("damage", [b"\xff", b'"'])
async def test_a_damaged_event_closes_only_its_own_session_and_keeps_its_blobs(home, database, damage):
    ((session, seq, body),) = query(database, "SELECT session, seq, body FROM events WHERE body LIKE '%]}' LIMIT 1")
    spoiled = damage + body.encode()[1:]
    query(database, "UPDATE events SET body = CAST(? AS TEXT) WHERE session = ? AND seq = ?", spoiled, session, seq)
    blobs = query(database, "SELECT digest FROM blobs")
    with closing(Store(home)) as store:
        others = {each for (each,) in query(database, "SELECT DISTINCT session FROM events")} - {session}
        assert others
        for other in others:
            assert (await Journal.open(store, other)).state.id == other
        await store.drop_unused_blobs()
    assert query(database, "SELECT digest FROM blobs") == blobs


async def test_a_store_is_not_migrated_under_a_running_session(home, database):
    async with DriverLocks(home / "journal/locks").hold("abcd1234"):
        with pytest.raises(StoreError, match=r"an older tackroom is running on it \(abcd1234\)"):
            Store(home)
        assert query(database, "SELECT MAX(version) FROM migrations") == [(3,)]
    with closing(Store(home)) as store:
        assert await store.format() > 3


async def test_the_estimates_of_an_older_ledger_are_those_that_a_new_one_has(new_store):
    store = new_store()
    replies = [reply(say("Counted."), usage=Usage(10, 10)), say("Uncounted."), reply(say("Cut off."), delay=60)]
    model = ScriptedModel(replies, price=Price(3, 15))
    agent = on_store(store, model)
    session = (await agent.arun("Go")).session
    assert [each.estimated_usd for each in await store.ledger.report("session")] == [0]
    await agent.aresume(session, "More")
    running = asyncio.ensure_future(agent.aresume(session, "And more"))
    await until(lambda: len(model.requests) == 3)
    running.cancel()
    await asyncio.wait([running])
    (spend,) = await store.ledger.report("session")
    assert spend.estimated_usd == pytest.approx(spend.cost_usd - Price(3, 15).cost(Usage(10, 10)))

    await store.database.write(lambda transaction: transaction.execute("UPDATE ledger SET estimated_nano_usd = 0"))
    await store.database.write(convert_to_format_7)
    assert await store.ledger.report("session") == [spend]
