"""Migrating a SQLite store that the first release wrote, when all is not well with it."""

import sqlite3
import tarfile
from contextlib import closing
from pathlib import Path

import pytest

from tackroom import StoreError
from tackroom.journal.log import Journal
from tackroom.journal.storage.locks import DriverLocks
from tackroom.journal.storage.store import Store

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
