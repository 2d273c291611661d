"""A file in the database is rows of numbered parts, so that no value and no reply is larger than one."""

import itertools
from collections.abc import Iterator
from functools import partial
from typing import IO

from tackroom.journal.storage.database import Database

_PART_BYTES = 16 * 2**20


def numbered_parts(file: IO[bytes]) -> Iterator[tuple[int, bytes]]:
    return enumerate(iter(partial(file.read, _PART_BYTES), b""))


def stored_parts(database: Database, sql: str, *key: str) -> Iterator[bytes]:
    """A file's parts. `sql` selects one part's content, by `key` and then its number."""
    for number in itertools.count():
        if not (found := database.query(sql, (*key, number))):
            return
        yield found[0][0]
