"""Searching sessions, on SQLite and on PostgreSQL."""

import json
from datetime import UTC, date, datetime

import pytest

from tackroom.core.errors import UsageError
from tackroom.journal.search import SessionFilter
from tackroom.sessions.queries import list_results
from tackroom.testing import ScriptedModel, reply, say
from tests.support.command import warm
from tests.support.sessions import on_store, scripted

TEXTS = {
    "invoice": ("Fix the Invoices of March", "Rounded in billing/total_due.py."),
    "french": ("Répare la façade", "C'est réglé, à l'ÉTÉ. Straße"),
    "japanese": ("請求書の合計を直してください", "東京の税率でした"),
    "other": ("March on, and fix it", "The total was due 100% NEAR x\0y"),
}
FOUND = {
    "invoice": {"invoice"},
    "INVOICES fix": {"invoice"},
    "invoice rounded": {"invoice"},
    "fix march": {"invoice", "other"},
    '"fix the"': {"invoice"},
    "“fix it”": {"other"},
    '"fix the': {"invoice", "other"},
    "total_due.py": {"invoice"},
    "voice": set(),
    "repare facade ete": {"french"},
    "re\u0301gle\u0301 STRASSE": {"french"},
    "請求書": {"japanese"},
    "京東": set(),
    "100% NEAR* -x 'y' & !": {"other"},
}


@pytest.fixture
def store(new_store):
    return new_store()


async def found(store, **wanted):
    results = await list_results(store, project=None, limit=50, before=None, wanted=SessionFilter(**wanted))
    return [each.session for each in results]


async def test_words_are_found_as_people_type_them(store):
    names = {}
    for name, (task, answer) in TEXTS.items():
        names[(await on_store(store, ScriptedModel([say(answer)])).arun(task)).session] = name
    assert {text: {names[each] for each in await found(store, text=text)} for text in FOUND} == FOUND
    assert [await found(store, text=session) for session in names] == [[session] for session in names]


async def test_the_index_follows_a_session_until_it_is_pruned(store):
    agent = on_store(store, ScriptedModel([say("Apples."), reply(text="No pears.", stop="refusal")]))
    session = (await agent.arun("Fruit")).session
    today = datetime.now(UTC).date()
    assert await found(store, text="apples", verdict="unchecked", status="finished", until=today) == [session]
    assert await found(store, text="more") == await found(store, until=date(2020, 1, 1)) == []

    await agent.aresume(session, "More " + "word " * 100_000)
    assert await found(store, text="apples more pears", status="failed", since=date(2020, 1, 1)) == [session]
    assert await found(store, verdict="unchecked") == []

    await store.drop([session])
    await store.drop_unused_blobs()
    assert await found(store, text="apples") == await store.database.fetch("SELECT * FROM searchable") == []


async def test_a_damaged_journal_stops_no_search(store):
    damaged, whole = [(await on_store(store, ScriptedModel([say("Ok.")])).arun("Fruit")).session for _ in range(2)]
    await store.database.write(lambda it: it.execute("UPDATE events SET body = '{' WHERE session = ?", (damaged,)))
    assert await found(store, text="fruit") == [whole]


@pytest.mark.parametrize(("text", "words"), [("?!", "no letter or digit"), ("a " * 101, "over 100 words")])
async def test_a_search_that_cannot_be_made_says_why(store, text, words):
    with pytest.raises(UsageError, match=words):
        await found(store, text=text)


def test_the_command_searches_the_local_store(tmp_path):
    sessions = [scripted(say("Done."), name=name)[0].run("Send the invoice").session for name in ("clerk", "coder")]
    listed = warm(tmp_path, "sessions", "--search", "invoice", "--agent", "clerk", "--status", "finished", "--json")
    assert [each["session"] for each in json.loads(listed.out)] == sessions[:1]
    assert warm(tmp_path, "sessions", "--search", "zebra").out == "No session fits.\n"
    assert "Only a server" in warm(tmp_path, "sessions", "--person", "ana", code=2).err
