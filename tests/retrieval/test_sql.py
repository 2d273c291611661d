import asyncio

import pytest

from tackroom.retrieval.sql.engine import run_sql

NUMBERS = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n {}) "


class Database:
    def __init__(self):
        self.pages = {}

    async def __call__(self, query, room=16_000, **limits):
        outcome = await run_sql(query, [page for _, page in sorted(self.pages.items())], room, **limits)
        self.pages = {number: page for number, page in (self.pages | outcome.pages).items() if page}
        return outcome


@pytest.fixture
def sql():
    return Database()


async def test_statements_give_rows_and_a_failure_undoes_its_whole_call(sql):
    made = await sql("CREATE TABLE t (a UNIQUE, b); BEGIN; INSERT INTO t VALUES ('x;é', x'00ff'), (2, NULL); COMMIT;")
    assert made.text == "Rows changed: 2."
    failed = await sql("INSERT INTO t VALUES (3, 3); INSERT INTO t VALUES (2, 2)")
    assert failed.failed and failed.text.startswith("Statement 2 failed: UNIQUE")
    assert "COMMIT" in (await sql("BEGIN; DELETE FROM t")).text
    read = await sql("SELECT * FROM t; -- all of it")
    assert (read.text, read.pages) == ('["a","b"]\n["x;é","x\'00ff\'"]\n[2,null]', {})


async def test_only_changed_pages_come_back_and_a_vacuum_gives_pages_up(sql):
    await sql("CREATE TABLE t (a, b);" + NUMBERS.format("LIMIT 20000") + "INSERT INTO t SELECT i, 'row ' || i FROM n")
    assert len(sql.pages) > 80
    assert 1 <= len((await sql("UPDATE t SET b = 'new' WHERE a = 9999")).pages) <= 2
    await sql("DELETE FROM t WHERE a != 9999; VACUUM")
    assert len(sql.pages) == 2 and (await sql("SELECT b FROM t")).text == '["b"]\n["new"]'


async def test_full_text_json_dates_and_triggers_work(sql):
    await sql(
        "CREATE VIRTUAL TABLE f USING fts5(x); CREATE TABLE t (a);"
        "CREATE TRIGGER copy AFTER INSERT ON t BEGIN INSERT INTO f VALUES (new.a ->> 'k'); END"
    )
    found = await sql("""INSERT INTO t VALUES ('{"k": "red fox"}'); SELECT x, date(0, 'unixepoch') d FROM f('fox')""")
    assert found.text == '["x","d"]\n["red fox","1970-01-01"]\nRows changed: 1.'


@pytest.mark.parametrize(
    "query",
    [
        "ATTACH '{}' AS other",
        "ATTACH '' || '{}' AS other",
        "VACUUM INTO '{}'",
        "SELECT load_extension('{}')",
        "SELECT writefile('{}', 'x')",
        "PRAGMA max_page_count = 1000000",
        "PRAGMA temp_store = FILE",
        "PRAGMA page_size = 65536",
    ],
)
async def test_it_reaches_no_file_and_lifts_no_limit(sql, tmp_path, query):
    outcome = await sql(query.format(tmp_path / "file"))
    assert outcome.failed and "Statement 1 failed" in outcome.text and not any(tmp_path.iterdir())


async def test_size_and_memory_are_limited(sql):
    big = await sql("CREATE TABLE t (a);" + NUMBERS.format("") + "INSERT INTO t SELECT zeroblob(1000000) FROM n")
    assert "limit of 32 MiB" in big.text and not sql.pages
    hungry = await sql(NUMBERS.format("") + "SELECT printf('%.*c', 1000000, 'x') || i FROM n ORDER BY 1")
    assert hungry.failed and "512 MiB of memory" in hungry.text


async def test_an_endless_query_is_stopped_while_the_loop_goes_on(sql):
    running, ticks = asyncio.ensure_future(sql(NUMBERS.format("") + "SELECT max(i) FROM n", seconds=0.3)), 0
    while not running.done():
        ticks += 1
        await asyncio.sleep(0.01)
    assert ticks > 2 and running.result().text.startswith("Stopped after 0.3 s")


async def test_rows_past_the_room_are_cut_and_writes_still_finish(sql):
    endless = await sql(NUMBERS.format("") + "SELECT i FROM n", room=100)
    assert not endless.failed and len(endless.text) < 200 and endless.text.endswith("OFFSET.]")
    written = await sql(
        "CREATE TABLE t (a);" + NUMBERS.format("LIMIT 500") + "INSERT INTO t SELECT i FROM n RETURNING a", room=100
    )
    assert written.text.endswith("Rows changed: 500.")
