"""One call of `sql`, as a program that imports nothing of tackroom. Its argument is the directory that holds apsw.

It reads a line of JSON and then the database, a page to a line. It answers with the result and the pages that changed.
Before any SQL runs, the kernel is told to let it open no file, so a gap in the authoriser would still lead nowhere.
"""

import binascii
import json
import math
import resource
import sys
import zlib
from collections.abc import Iterator

if __name__ == "__main__":
    sys.path.append(sys.argv[1])

import apsw

PAGE_BYTES = 4096
MAX_BYTES = 32 * 2**20
MAX_MEMORY = 512 * 2**20
_PRAGMAS = (
    *("table_info", "table_xinfo", "table_list", "index_info", "index_xinfo", "index_list", "foreign_key_list"),
    *("foreign_key_check", "foreign_keys", "defer_foreign_keys", "integrity_check", "quick_check", "user_version"),
    *("data_version", "page_count"),
)
_ASKS_SIZE = ("page_size", None)
_REFUSED = f"This database reaches no file and loads no extension. Its pragmas are: {', '.join(_PRAGMAS)}"


class QueryRefused(Exception):
    """A query failed, or is not allowed. The message is for the model."""


def _authorise(action: int, first: str | None, second: str | None, *_: str | None) -> int:
    # VACUUM attaches a database with no name, which is in memory. Full-text tables ask for the page size.
    if (
        (action == apsw.SQLITE_ATTACH and first != "")
        or (action == apsw.SQLITE_FUNCTION and (second or "").lower().startswith(("load_extension", "sqlite3mc_")))
        or (action == apsw.SQLITE_PRAGMA and (first or "").lower() not in _PRAGMAS and (first, second) != _ASKS_SIZE)
    ):
        raise QueryRefused(_REFUSED)
    return apsw.SQLITE_OK


def _connect(image: bytes) -> apsw.Connection:
    db = apsw.Connection(":memory:")
    if image:
        db.deserialize("main", image)
    db.execute(
        f"PRAGMA page_size = {PAGE_BYTES}; PRAGMA max_page_count = {MAX_BYTES // PAGE_BYTES};"
        "PRAGMA temp_store = MEMORY; PRAGMA foreign_keys = ON"
    ).fetchall()
    db.config(apsw.SQLITE_DBCONFIG_DEFENSIVE, 1)
    db.limit(apsw.SQLITE_LIMIT_LENGTH, MAX_BYTES)
    db.authorizer = _authorise
    return db


def _statements(query: str) -> Iterator[str]:
    """Split a query into its statements."""
    start = 0
    end = 0
    while end := query.find(";", end) + 1:
        if apsw.complete(query[start:end]):
            yield query[start:end]
            start = end
    if query[start:].strip():
        yield query[start:]


def _line(values: object) -> str:
    return json.dumps(values, ensure_ascii=False, separators=(",", ":"), default=lambda blob: f"x'{blob.hex()}'")


def _run(db: apsw.Connection, query: str, room: int) -> str:
    """Run a query, and return its result as text of about `room` bytes at most.

    A statement that gives rows gives a line of column names, and then a line for each row.
    """
    lines: list[str] = []
    changed = 0
    cut = False
    for number, statement in enumerate(_statements(query), start=1):
        total = db.total_changes()
        try:
            cursor = db.execute(statement)
            for at, row in enumerate(cursor):
                wanted = []
                if not cut:
                    if at == 0:
                        wanted.append(_line([name for name, _ in cursor.get_description()]))
                    wanted.append(_line(row))
                for line in wanted:
                    data = line.encode()
                    if len(data) > room:
                        cut = True
                        if at == 0:
                            lines.append(data[:room].decode(errors="ignore"))
                        break
                    lines.append(line)
                    room -= len(data) + 1
                # A statement that writes must run to its end, whether or not its rows are shown.
                if cut and cursor.is_readonly:
                    cursor.close(force=True)
                    break
        except apsw.FullError:
            raise QueryRefused(f"The database would pass its limit of {MAX_BYTES // 2**20} MiB") from None
        except apsw.NoMemError:
            raise MemoryError from None
        except (apsw.Error, QueryRefused, UnicodeError) as error:
            raise QueryRefused(f"Statement {number} failed: {str(error)[:500]}") from None
        if db.total_changes() != total:
            changed += db.changes()
    if db.in_transaction:
        raise QueryRefused("A transaction cannot stay open between calls. End it with COMMIT in the same call")
    if cut:
        lines.append("[Cut here. Select less, or use LIMIT and OFFSET.]")
    if changed:
        lines.append(f"Rows changed: {changed}.")
    if db.execute("SELECT count(*) FROM temp.sqlite_schema").get:
        lines.append("[What is TEMP ends with this call.]")
    return "\n".join(lines) or "Done. No rows."


def _changed_pages(before: bytes, after: bytes) -> Iterator[tuple[int, str | None]]:
    for number, at in enumerate(range(0, max(len(before), len(after)), PAGE_BYTES)):
        page = after[at : at + PAGE_BYTES]
        if page != before[at : at + PAGE_BYTES]:
            yield number, binascii.b2a_base64(zlib.compress(page), newline=False).decode() if page else None


def main() -> None:
    request = json.loads(sys.stdin.buffer.readline())
    # The limit on processor time ends a worker whose parent was killed.
    limits = {resource.RLIMIT_AS: MAX_MEMORY, resource.RLIMIT_CPU: math.ceil(request["seconds"]) + 1}
    for kind, most in (limits | {resource.RLIMIT_NOFILE: 0, resource.RLIMIT_CORE: 0}).items():
        allowed = resource.getrlimit(kind)[1]
        if allowed == resource.RLIM_INFINITY or allowed > most:
            try:
                resource.setrlimit(kind, (most, most))
            except ValueError:
                # macOS refuses so low a limit on address space, so there SQLite counts its own memory.
                if kind != resource.RLIMIT_AS:
                    raise
                apsw.hard_heap_limit(MAX_MEMORY)
    before = b"".join(zlib.decompress(binascii.a2b_base64(line)) for line in sys.stdin.buffer)
    try:
        db = _connect(before)
        text = _run(db, request["query"], request["room"])
        answer = {"text": text, "failed": False, "pages": [*_changed_pages(before, db.serialize("main") or b"")]}
    except (QueryRefused, MemoryError, ValueError) as error:
        cause = f"It needs over {MAX_MEMORY // 2**20} MiB of memory" if isinstance(error, MemoryError) else error
        answer = {"text": f"{cause}. Nothing was changed.", "failed": True, "pages": []}
    sys.stdout.write(json.dumps(answer))


if __name__ == "__main__":
    main()
