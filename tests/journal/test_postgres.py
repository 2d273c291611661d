import asyncio
import contextvars
import subprocess
import sys
from contextlib import closing, nullcontext

import pytest

from tackroom import SessionBusy, StoreError
from tackroom.core.backend import held_epochs
from tackroom.core.config.agent import AgentConfig
from tackroom.core.model import Prompt
from tackroom.journal import events as e
from tackroom.journal.log import Journal
from tackroom.journal.storage.epochs import DriverReplaced, as_scheduled
from tackroom.sessions.opening import open_store
from tackroom.sessions.storage.queue import Job, JobQueue
from tests.support.command import tackroom
from tests.support.engines import sql

STARTED = e.Started(AgentConfig("scripted:x"), Prompt(""), "")


@pytest.fixture
def stores(postgres, home):
    url = postgres.new_database()
    with closing(open_store(home, url)) as one, closing(open_store(home, url)) as other:
        yield one, other


def elsewhere(work):
    """As a task that holds no session does it."""
    return asyncio.create_task(work, context=contextvars.Context())


async def take(store, *, scheduled):
    with as_scheduled() if scheduled else nullcontext():
        async with store.locks.hold("s1"):
            pass


async def test_a_driver_that_was_replaced_can_append_nothing_but_others_can(stores):
    one, other = stores
    with as_scheduled():
        async with one.locks.hold("s1"):
            journal = await Journal.create(one, "s1", STARTED)
            with pytest.raises(SessionBusy):
                await elsewhere(take(other, scheduled=False))
            await elsewhere(take(other, scheduled=True))
            with pytest.raises(DriverReplaced):
                await journal.append(e.UserSaid("from the old driver"))
            await elsewhere(journal.append(e.UserSaid("from a person")))
    assert [message.text for message in (await Journal.open(other, "s1")).state.conversation.messages] == [
        "from a person"
    ]


async def test_a_parent_that_was_replaced_cannot_take_its_child_from_its_successor(stores):
    one, other = stores
    with as_scheduled():
        async with one.locks.hold("s1"):
            assert held_epochs.get() == (("s1", 1),)
            await elsewhere(take(other, scheduled=True))
            with pytest.raises(DriverReplaced):
                async with one.locks.hold("child"):
                    pass
    assert await other.database.fetch("SELECT session, epoch FROM drivers") == [("s1", 2)]


async def test_an_upgrade_waits_for_all_who_use_the_database_and_fences_whoever_it_missed(postgres, home):
    url = postgres.new_database()
    with closing(open_store(home, url)) as running:
        journal = await Journal.create(running, "s1", STARTED)
        async with running.locks.hold("s1"):
            sql(url, "DELETE FROM migrations WHERE version = (SELECT MAX(version) FROM migrations)")
            with pytest.raises(StoreError, match=r"still use .*: 1, from 127\.0\.0\.1\. Stop each"):
                open_store(home, url, upgrade=True)
        sql(url, "INSERT INTO migrations VALUES (99)")
        for write in (journal.append(e.UserSaid("late")), take(running, scheduled=True)):
            with pytest.raises(StoreError, match="was upgraded while this tackroom ran"):
                await write


async def test_a_worker_takes_nothing_from_a_living_program_and_all_from_a_dead_one(stores):
    one, other = stores
    async with one.locks.hold("s1"):
        with pytest.raises(SessionBusy):
            await elsewhere(take(other, scheduled=True))
        one.database.presence.close()
        while await other.locks.is_held("s1"):
            await asyncio.sleep(0.05)
        await elsewhere(take(other, scheduled=False))


async def test_a_watcher_is_woken_by_an_append_elsewhere(stores):
    one, other = stores
    journal = await Journal.create(one, "s1", STARTED)
    other.database.poll_seconds = 3600
    with other.watching("s1") as news:
        await news()
        waiting = asyncio.ensure_future(news())
        await Journal.create(one, "s2", STARTED)
        assert not (await asyncio.wait([waiting], timeout=0.1))[0]
        await journal.append(e.UserSaid("Hello"))
        await waiting


def test_processes_that_find_it_empty_at_once_all_get_it_set_up(postgres, home):
    url = postgres.new_database()
    opening = (
        "import sys, tackroom.journal.storage.postgres as it; print(flush=True); input(); "
        "it.Postgres(sys.argv[1]).close()"
    )
    processes = [
        subprocess.Popen([sys.executable, "-c", opening, url], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        for _ in range(4)
    ]
    for process in processes:
        process.stdout.readline()
    for process in processes:
        process.stdin.write(b"\n")
        process.stdin.close()
    assert [process.wait() for process in processes] == [0] * 4


def test_a_database_of_another_format_or_program_is_refused_and_an_old_one_is_upgraded(postgres, home, tmp_path):
    foreign, newer, old = (postgres.new_database() for _ in range(3))
    sql(foreign, "CREATE TABLE customers (id int)")
    for url in (newer, old):
        open_store(home, url).close()
    sql(newer, "INSERT INTO migrations VALUES (99)")
    sql(old, BEFORE_THE_FLEET)
    for url, said in (
        (foreign, "is not a tackroom journal"),
        (newer, "has format 99"),
        (old, "tackroom store upgrade"),
    ):
        with pytest.raises(StoreError, match=said):
            open_store(home, url)
    assert (
        tackroom(tmp_path, "store", "upgrade", "--json", env={"TACKROOM_DATABASE_URL": old}, code=0).json["format"] >= 4
    )
    open_store(home, old).close()


BEFORE_THE_FLEET = """
DROP TABLE removals, firings; ALTER TABLE schedules DROP COLUMN schedule;
ALTER TABLE tokens DROP COLUMN began, DROP COLUMN from_oidc, DROP COLUMN used, DROP COLUMN device, DROP COLUMN ends;
DROP TABLE drivers, packs, jobs, delegations, wakes, memories, memory_operations, collections;
DROP TABLE forges, forge_work, forge_requests, deliveries, contexts, deltas;
DROP TABLE submissions, searchable; ALTER TABLE sessions DROP COLUMN unindexed;
ALTER TABLE ledger DROP COLUMN estimated_nano_usd;
DROP TABLE viewed_files;
DROP FUNCTION announce_delta, announce_event, announce_job, leave_wake, require_format CASCADE;
ALTER TABLE sessions DROP COLUMN pool; ALTER TABLE events DROP COLUMN blob_names;
ALTER TABLE served ADD COLUMN todo text, ADD COLUMN held text; CREATE INDEX served_to_do ON served (number);
DELETE FROM switches WHERE name = 'control'; DELETE FROM migrations WHERE version >= 3
"""


async def test_a_job_is_queued_once_though_its_connection_was_cut(postgres, home):
    url = postgres.new_database()
    with closing(open_store(home, url)) as store:
        queue = JobQueue(store.database)
        assert (await queue.get("s1")).job is None
        others = "datname = current_database() AND pid <> pg_backend_pid()"
        assert sql(url, f"SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE {others}")
        job = Job(session="s1", pool="default")
        assert await queue.submit(job) is job
        assert (await queue.get("s1")).job == job
