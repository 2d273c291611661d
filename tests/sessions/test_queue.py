"""The job queue, on both databases. The journal is written as a worker would write it."""

from contextlib import closing
from dataclasses import replace

import pytest

from tackroom import UsageError
from tackroom.config.overrides import Overrides
from tackroom.core.config.agent import AgentConfig, Served
from tackroom.core.model import Prompt
from tackroom.journal import events as e
from tackroom.journal.log import Journal
from tackroom.journal.storage.index import JobWithdrawn, KeyTaken
from tackroom.journal.storage.ledger import OverBudget
from tackroom.sessions.cancelling import cancel
from tackroom.sessions.opening import open_store
from tackroom.sessions.pruning import prune
from tackroom.sessions.storage.queue import Hold, Job, JobQueue, QueueEntry, SessionStart

CONFIG = AgentConfig("scripted:x")
NOTHING = QueueEntry("s1")


@pytest.fixture
def store(new_store):
    return new_store()


@pytest.fixture
def queue(store):
    return JobQueue(store.database)


def start(session="s1", key=None, pool="default"):
    return Job(session=session, pool=pool, start=SessionStart(CONFIG, key=key), message=e.UserSaid("Go\0"))


def resume():
    return Job(session="s1", pool="default", overrides=Overrides(steps=5, checks=("true",)), budget_accounts=("a",))


async def begin(store, job=None, config=CONFIG):
    key = job and job.start.key
    return await Journal.create(store, "s1", e.Started(config, Prompt(""), "", key=key, order=job and job.id))


async def test_a_job_goes_with_its_event_and_only_once(store, queue):
    job = await queue.submit(start())
    assert (await queue.get("s1")).job == job
    journal = await begin(store, job)
    assert await queue.get("s1") == NOTHING

    job = await queue.submit(resume())
    await store.ledger.open_account("s1", 0)
    with pytest.raises(OverBudget):
        await journal.append(e.Resumed(order=job.id), e.RequestStarted("m", 1, 1.0))
    assert (await queue.get("s1")).job == job
    await journal.append(e.Resumed(order=job.id))
    assert not await queue.finish(job)
    with pytest.raises(JobWithdrawn):
        await journal.append(e.Resumed(order=job.id))


@pytest.mark.parametrize("meanwhile", ["withdrawn", "held", "replaced"])
async def test_a_job_that_a_worker_has_read_is_not_carried_out_once_it_is(store, queue, meanwhile):
    job = await queue.submit(start())
    match meanwhile:
        case "withdrawn":
            await queue.withdraw("s1")
        case "held":
            await queue.hold("s1", Hold("cancelled", by="ada"))
        case "replaced":
            await queue.submit(start(pool="other"))
    before = await queue.get("s1")
    with pytest.raises(JobWithdrawn):
        await begin(store, job)
    assert (await store.read("s1"), await queue.get("s1")) == ([], before)


async def test_a_key_has_one_job_until_that_is_refused_or_has_begun(store, queue):
    first = await queue.submit(start("s0", key="k"))
    assert await queue.submit(start(key="k")) == first
    await queue.refuse(first, UsageError("It needs a key \udcff."))
    refused = await queue.get("s0")
    assert (refused.job, type(refused.error), str(refused.error)) == (None, UsageError, "It needs a key ?.")
    await begin(store, await queue.submit(start(key="k")))
    with pytest.raises(KeyTaken):
        await queue.submit(start("s2", key="k"))
    assert (await queue.get("s2")).job is None


async def test_a_cancel_outranks_other_holds_and_outlasts_a_change_of_rights_and_its_job(store, queue):
    await begin(store)
    job = await queue.submit(resume())
    for hold in (Hold("paused", "no role"), cancelled := Hold("cancelled", by="ada"), Hold("failed", "late")):
        await queue.hold("s1", hold)
    await queue.release_paused()
    assert await queue.finish(job)
    entry = await queue.get("s1")
    assert (entry.job, entry.hold, await store.index.is_unfinished("s1")) == (None, cancelled, False)
    await queue.release("s1")
    assert (await queue.get("s1"), await store.index.is_unfinished("s1")) == (NOTHING, True)


async def test_a_lost_right_queues_a_resume_with_its_event_but_never_after_a_cancel(store, queue):
    journal = await begin(store, config=replace(CONFIG, served=Served("shop", "person:ada")))
    await journal.append(e.UserSaid("Go"), e.Halted("revoked", "no role"))
    job = (await queue.get("s1")).job
    assert job == Job(session="s1", pool="default", id=job.id)

    await journal.append(e.Halted("cancel", "by nobody", by="person:bob"))
    await journal.append(e.Halted("revoked", "no role"))
    assert await queue.get("s1") == NOTHING
    await cancel(store, "s1", "person:eve")
    await journal.append(e.Halted("revoked", "no role"))
    assert (journal.state.status, await queue.get("s1")) == ("cancelled", NOTHING)
    actors = store.database.query("SELECT actor FROM audit WHERE action = 'session.cancelled' ORDER BY seq")
    assert actors == [("person:bob",), ("person:eve",)]


async def test_pruning_keeps_a_session_that_is_queued_and_drops_a_refused_job_with_its_session(store, queue):
    journal = await begin(store)
    await journal.append(e.UserSaid("Go"), e.Stopped("failed"))
    job = await queue.submit(resume())
    assert (await prune(store, older_than=0, max_size=None, dry_run=False)).kept == {"s1": "it is queued to resume"}
    await queue.refuse(job, UsageError("No."))
    assert (await prune(store, older_than=0, max_size=None, dry_run=False)).removed == ["s1"]
    assert await queue.get("s1") == NOTHING


async def test_a_start_that_cannot_run_does_not_stay_ahead_of_later_sessions(store, queue):
    await queue.refuse(await queue.submit(start("refused")), UsageError("No."))
    await begin(store)
    await queue.submit(start("waiting"))
    pages = [None]
    while page := await store.index.newest(project="", before=pages[-1], limit=1, with_queued=True):
        pages += page
    assert pages[1:] == ["waiting", "s1", "refused"]


async def test_a_servers_queued_session_is_not_among_those_of_a_program_with_no_project(store, queue):
    await queue.submit(start())
    sql = "INSERT INTO served (id, project, agent, starter, request, created) VALUES ('s1', 'shop', 'a', 'ada', '', 0)"
    await store.database.write(lambda transaction: transaction.execute(sql))
    assert await store.index.newest(project=None, before=None, limit=9, with_queued=True) == ["s1"]
    assert await store.index.newest(project="", before=None, limit=9, with_queued=True) == []


async def test_on_postgresql_whatever_lets_a_session_run_leaves_a_wake(postgres, home):
    with closing(open_store(home, postgres.new_database())) as store:
        queue = JobQueue(store.database)

        async def wakes(change):
            await change
            return bool(await store.database.fetch("DELETE FROM wakes RETURNING session"))

        paused = Hold("paused", "no role")
        assert not await wakes(queue.hold("s1", paused))
        assert await wakes(queue.release_paused())
        assert await wakes(queue.submit(job := start()))
        assert not await wakes(queue.hold("s1", paused))
        assert await wakes(queue.release("s1"))
        assert not await wakes(queue.refuse(job, UsageError("No.")))
        assert not await wakes(queue.hold("s1", paused))
        assert await wakes(queue.withdraw("s1"))
