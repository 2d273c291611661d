import asyncio
import hashlib
import sqlite3
import stat
import time
from contextlib import closing
from dataclasses import replace
from datetime import datetime
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tackroom import Limits, SessionBusy, StoreError
from tackroom.core.children import Lineage
from tackroom.core.config.agent import AgentConfig
from tackroom.core.messages import ToolCall
from tackroom.core.model import Prompt, Usage
from tackroom.journal import codec, log
from tackroom.journal import events as e
from tackroom.journal.log import Journal
from tackroom.journal.storage import ledger
from tackroom.journal.storage.ledger import OverBudget
from tackroom.journal.storage.store import Store


def started(root=None, **settings):
    return e.Started(AgentConfig("scripted:x", **settings), Prompt(""), "", root and Lineage((root,), "call00001", "a"))


def in_file(home, statement):
    with closing(sqlite3.connect(home / "journal/journal.sqlite")) as connection, connection:
        return connection.execute(statement).fetchall()


@pytest.fixture
async def journal(new_store):
    return await Journal.create(new_store(), "s1", started(), e.UserSaid("Go"))


async def test_each_hash_covers_the_one_before(home, journal):
    await journal.append(e.UserSaid("More"))
    previous = "s1"
    for body, stored in journal.store.database.query("SELECT body, hash FROM events ORDER BY seq"):
        previous = hashlib.sha256(f"{previous}\n{body}".encode()).hexdigest()
        assert stored.hex() == previous
    assert (journal.head.seq, journal.head.hash) == (3, previous)
    assert stat.S_IMODE(home.stat().st_mode) == 0o700


@settings(derandomize=True, max_examples=200)
@given(st.text(st.characters(exclude_categories=())), st.sampled_from([1, 3000]))
def test_any_text_is_stored_and_only_lone_surrogates_change(text, times):
    row = codec.encode(e.UserSaid(text * times), 1, 0.0, "s1")
    assert codec.decode(row, "s1", "s1").event.text == (text * times).encode(errors="replace").decode()
    assert set(codec.blob_names(row.body)) == set(row.blobs)


async def test_a_large_value_is_stored_once(journal):
    for _ in range(3):
        await journal.append(e.UserSaid("x" * 100_000))
    assert journal.store.database.query("SELECT COUNT(*), SUM(LENGTH(content)) FROM blobs") == [(1, 100_000)]
    assert journal.store.database.query("SELECT MAX(LENGTH(body)) FROM events WHERE seq > 1")[0][0] < 300
    assert (await Journal.open(journal.store, "s1")).state == journal.state


async def test_a_writer_takes_in_what_another_appended_first(new_store, journal):
    other = await Journal.open(new_store(), "s1")
    await other.append(e.UserSaid("theirs"))
    assert not await journal.append(e.UserSaid("never"), only_after=journal.head)
    await journal.append(e.UserSaid("ours"))
    assert [message.text for message in journal.state.conversation.messages] == ["Go", "theirs", "ours"]


@pytest.mark.parametrize(
    ("damage", "complaint"),
    [
        ("UPDATE events SET body = REPLACE(body, 'Go', 'No')", "Event 2 of session s1 does not match its hash"),
        ("DELETE FROM events WHERE seq = 2", "Event 3 of session s1 does not match its hash"),
        ("UPDATE blobs SET content = 'y'", "Event 3 of session s1 names a blob that is missing or damaged"),
    ],
)
async def test_a_changed_journal_is_refused_at_the_event(journal, damage, complaint):
    await journal.append(e.UserSaid("x" * 100_000))
    journal.store.database.query(damage)
    with pytest.raises(StoreError, match=complaint):
        await Journal.open(journal.store, "s1")


def test_an_event_of_a_newer_version_is_refused():
    body = codec.encode(e.UserSaid("Go"), 1, 0.0, "s1").body.replace('"v":1', '"v":2')
    with pytest.raises(StoreError, match="newer tackroom"):
        codec.decode(codec.Row(1, body, hashlib.sha256(f"s1\n{body}".encode()).hexdigest(), {}), "s1", "s1")


@pytest.mark.parametrize(
    ("spoil", "complaint"),
    [
        (lambda home, path: in_file(home, "INSERT INTO migrations VALUES (99)"), "has format 99"),
        (lambda home, path: in_file(home, "DROP TABLE migrations"), "is not a tackroom journal"),
        (lambda home, path: path.write_bytes(b"not a database" * 100), "damaged"),
        (lambda home, path: path.write_bytes(path.read_bytes()[:5000]), "damaged"),
    ],
)
def test_a_damaged_or_newer_store_is_refused_by_name_and_left_as_it_is(home, spoil, complaint):
    Store(home).close()
    spoil(home, path := home / "journal/journal.sqlite")
    before = path.read_bytes()
    with pytest.raises(StoreError, match=complaint) as refusal:
        Store(home)
    assert str(path) in str(refusal.value)
    assert path.read_bytes() == before


async def test_one_driver_holds_a_session(new_store, journal):
    locks = new_store().locks
    async with journal.store.locks.hold("s1"):
        assert await locks.is_held("s1")
        with pytest.raises(SessionBusy):
            await locks.hold("s1").__aenter__()
    assert not await locks.is_held("s1")


async def test_a_tree_of_sessions_reserves_from_one_budget(new_store):
    store = new_store()
    await Journal.create(store, "root", started(limits=Limits(budget=1)))
    tree = [await Journal.create(store, f"s{n}", started("root")) for n in range(8)]
    reserving = (each.append(e.RequestStarted("m", 100, 0.3)) for each in tree)
    outcomes = await asyncio.gather(*reserving, return_exceptions=True)
    assert sorted(type(outcome).__name__ for outcome in outcomes) == [OverBudget.__name__] * 5 + ["bool"] * 3
    tree.sort(key=lambda each: -each.head.seq)
    assert [each.head.seq for each in tree] == [2] * 3 + [1] * 5

    await tree[0].append(e.Replied((), "end", Usage(10, 5), 0.05))
    assert await store.ledger.left(tree[7].state) == 0.35
    assert await tree[7].append(e.RequestStarted("m", 100, 0.35))


async def test_a_call_cannot_start_unless_it_was_just_allowed(journal):
    await journal.append(e.RequestStarted("m", 1, 0))
    await journal.append(e.Replied((ToolCall("pay", "{}", "call00001"),), "end", Usage(), 0))
    for before in ((), (e.CallDecided("call00001", "ask", "pay", "here"),)):
        with pytest.raises(AssertionError, match="was not allowed"):
            await journal.append(*before, e.CallStarted("call00001", "unknown"))


async def test_text_with_any_character_is_stored_and_looked_up(journal):
    text = "a\0%s?\\ \U0001f600" * 3000
    await journal.append(e.UserSaid(text))
    assert (await Journal.open(journal.store, "s1")).state.conversation.latest_request == text
    assert await journal.store.index.sessions_named("\0%") == []


async def test_a_budget_that_renews_forgets_the_day_before_and_its_late_settlements(new_store, monkeypatch):
    store, clock = new_store(), SimpleNamespace(time=lambda: now, strftime=time.strftime, gmtime=time.gmtime)
    for module in (log, ledger):
        monkeypatch.setattr(module, "time", clock)
    with store.database.transaction() as transaction:
        for renews, usd in (("day", 1), ("month", 2)):
            ledger.set_budget(transaction, renews, usd, renews)
    now = datetime.fromisoformat("2026-03-09T23:59:59Z").timestamp()
    late, early = [await Journal.create(store, name, replace(started(), purses=("day", "month"))) for name in "ab"]
    await late.append(e.RequestStarted("m", 100, 0.9))
    with pytest.raises(OverBudget):
        await early.append(e.RequestStarted("m", 100, 0.8))
    now += 2
    await early.append(e.RequestStarted("m", 100, 0.8))
    await late.append(e.Replied((), "end", Usage(), 0.1))
    assert [await store.ledger.spent_from(account) for account in ("day", "month")] == [0.8, 0.9]
    now += 30 * 86_400
    assert await store.ledger.left_in(["month"]) == 2
