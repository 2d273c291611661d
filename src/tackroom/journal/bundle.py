"""A session's journal and its children's as one file of JSON Lines. docs/reference/record-format.md specifies it."""

import hashlib
import json
from collections.abc import Iterator, Mapping, Sequence

from tackroom.journal.codec import Row
from tackroom.journal.storage.store import Store

FORMAT = 1
Chains = Mapping[str, Sequence[Row]]


async def chains_of(store: Store, session: str, through: str | None = None) -> dict[str, list[Row]]:
    """The hash chains of a session and its children, by session.

    With `through`, a hash: only what that event vouches for, so each child as far as its parent last saw it.
    """
    rows = await store.read(session)
    rows = rows[: next((row.seq for row in rows if row.hash == through), None)]
    children = dict[str, str]()
    heads = dict[str, str]()
    for row in rows:
        if row.is_a("delegated"):
            data = json.loads(row.body)["data"]
            children[data["call"]] = data["child"]
        elif row.is_a("child_stopped"):
            data = json.loads(row.body)["data"]
            heads[children[data["call"]]] = data["report"]["head"]
    chains = {session: rows} if rows else {}
    for child in children.values():
        if not through or heads.get(child):
            chains |= await chains_of(store, child, heads[child] if through else None)
    return chains


def lines_of(chains: Chains, *, content: bool = True) -> Iterator[bytes]:
    """The lines of the file. The last is a digest of all before it, so that truncation or reformatting is detected."""
    whole = hashlib.sha256()
    for text in _lines(chains, content):
        line = f"{text}\n".encode()
        whole.update(line)
        yield line
    yield end_line(whole.hexdigest())


def end_line(digest: str) -> bytes:
    return b'{"end":"%b"}\n' % digest.encode()


def _lines(chains: Chains, content: bool) -> Iterator[str]:
    yield f'{{"tackroom_record":{FORMAT}}}'
    written: set[str] = set()
    for session, rows in chains.items():
        yield f'{{"session":"{session}"}}'
        for row in rows:
            for name, text in row.blobs.items() if content else ():
                if name not in written:
                    written.add(name)
                    yield f'{{"blob":"{name}","text":{json.dumps(text, ensure_ascii=False)}}}'
            yield f'{{"hash":"{row.hash}",{row.body[1:]}'
