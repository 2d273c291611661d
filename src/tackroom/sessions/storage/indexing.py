"""Bringing the search index up to date with the journals."""

import asyncio
from collections.abc import Sequence

from tackroom.core.errors import StoreUnavailable, TackroomError
from tackroom.core.messages import without_attachments
from tackroom.journal import events as e
from tackroom.journal.log import Journal
from tackroom.journal.state.session import State
from tackroom.journal.storage.search import Searchable
from tackroom.journal.storage.store import Store

_AT_A_TIME = 50


async def update_search_index(store: Store) -> None:
    after = 0
    while batch := await store.search.unindexed(after, _AT_A_TIME):
        await store.search.update([(session, mark, await _read(store, session)) for _, session, mark in batch])
        after = batch[-1][0]


async def _read(store: Store, session: str) -> Searchable | None:
    """A session's messages, answers and errors. None: it was pruned or is damaged, which must not stop a search."""
    texts = list[str]()

    def on_entry(entry: e.Entry, state: State) -> None:
        if isinstance(entry.event, e.UserSaid):
            texts.append(without_attachments(entry.event.text))
        elif isinstance(entry.event, e.Stopped):
            texts.append(entry.event.error or state.conversation.answer or "")

    # SQLite is read in place, and a server has other work.
    await asyncio.sleep(0)
    try:
        state = (await Journal.open(store, session, on_entry)).state
    except StoreUnavailable:
        raise
    except TackroomError:
        return None
    checked = state.verdict.checked if state.status == "finished" else None
    return Searchable(session, state.created, checked.verdict if checked else None, _task_then_newest(texts))


def _task_then_newest(texts: Sequence[str]) -> list[str]:
    """The index has only so much room for a session, so the order says what it keeps."""
    return list(dict.fromkeys([*texts[:1], *reversed(texts)]))
