import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from tackroom.core.errors import StoreError, UsageError
from tackroom.retrieval.memory.storage import MemoryStore
from tackroom.sessions.assembly.retrieval import memory_of


@pytest.fixture
def store(home, new_store):
    return memory_of(home, new_store().shared)


def test_a_call_that_runs_again_adds_nothing_even_after_its_entry_was_forgotten(store):
    for key in ("s:1", "s:1", "s:2"):
        store.add("Deploys are on Fridays.", "/p", "a", "s", key)
    (memory,) = store.newest()
    store.forget([memory.id[:5].upper()])
    store.add("Deploys are on Fridays.", "/p", "a", "s", "s:1")
    assert store.newest() == []


def test_what_is_edited_or_forgotten_leaves_the_index_and_the_disk(store, home):
    store.add("The zanzibar flag is on.", "/p", "a", "s", "1")
    store.add("Ask quokka about billing.", "/p", "a", "s", "2")
    second, first = store.newest()
    edited = store.edit(first.id, "The madagascar flag is on.\r\n")
    with pytest.raises(UsageError, match="no memory 'nope'"):
        store.forget([first.id, "nope"])
    store.forget([second.id])
    assert store.matching('madagascar" OR (zanzibar quokka', "/p", "a", 9) == [edited] and edited.session == "s"
    if isinstance(store, MemoryStore):
        data = b"".join(path.read_bytes() for path in (home / "memory").iterdir())
        assert b"madagascar" in data and b"zanzibar" not in data and b"quokka" not in data


@pytest.mark.parametrize(
    "query", ["deploying", "parse config", "cafe", "docs.example.com", "東京", "it's & | !deploys:*"]
)
def test_a_memory_is_found_by_its_words(store, query):
    store.add("Deploys call parseConfig: see https://docs.example.com/café in 東京都.", "/p", "a", "s", "1")
    store.add("Something else.", "/p", "a", "s", "2")
    assert [memory.session for memory in store.matching(query, "/p", "a", 9)] == ["s"]
    assert store.matching(query, "/p", "another", 9) == store.matching("?", "/p", "a", 9) == []


def test_writers_that_start_together_all_get_their_turn(store):
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda number: store.add(f"Fact {number}", "/p", "a", "s", str(number)), range(16)))
    newest = store.newest(limit=10)
    assert len(newest) == 10 and len(store.newest(before=newest[-1].id)) == 6


def test_a_newer_or_damaged_store_is_named_and_left_alone(home):
    store = MemoryStore(home)
    store.add("A fact.", "/p", "a", "s", "1")
    path = home / "memory/memory.sqlite"
    with closing(sqlite3.connect(path)) as db:
        db.execute("PRAGMA user_version = 9")
    for content, cause in ((path.read_bytes(), "Upgrade tackroom"), (b"junk" * 999, "is damaged")):
        path.write_bytes(content)
        with pytest.raises(StoreError, match=cause):
            store.add("Another.", "/p", "a", "s", "2")
        assert path.read_bytes() == content
