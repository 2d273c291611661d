"""Following a journal as it is driven, from where the collector last heard of it."""

import logging
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import cache

from tackroom.core.util.extras import install_command
from tackroom.journal import events as e
from tackroom.journal.log import Journal
from tackroom.journal.state.session import State
from tackroom.record.trace.sending import Bookmark, Sender
from tackroom.record.trace.spans import Span, Spans

_WITH_CONTENT = ("true", "span_only", "span_and_event")
# By session: the last event that this process has handed over, which the bookmark on disk may not show yet.
_handed: dict[str, tuple[int, Bookmark]] = {}
_MOST_REMEMBERED = 10_000


def _setting(*names: str) -> str:
    return next(filter(None, (os.environ.get(name, "").strip() for name in names)), "")


def sender() -> Sender | None:
    exporters = [name.strip() for name in (_setting("OTEL_TRACES_EXPORTER").lower() or "otlp").split(",")]
    if _setting("OTEL_SDK_DISABLED").lower() == "true" or "otlp" not in exporters:
        return None
    base = _setting("OTEL_EXPORTER_OTLP_ENDPOINT").removesuffix("/")
    endpoint = _setting("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT") or f"{base}/v1/traces"
    protocol = _setting("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL", "OTEL_EXPORTER_OTLP_PROTOCOL").lower()
    return _sender(endpoint, protocol or "http/protobuf", os.getpid())


@cache
def _sender(endpoint: str, protocol: str, process: int) -> Sender | None:
    """One for each process, since a thread does not survive a fork."""
    if protocol != "http/protobuf":
        problem = f"tackroom does not speak {protocol}. Set OTEL_EXPORTER_OTLP_TRACES_PROTOCOL to http/protobuf."
    elif not endpoint.lower().startswith(("http://", "https://")):
        problem = "OTEL_EXPORTER_OTLP_ENDPOINT must start with http:// or https://."
    else:
        try:
            return Sender(endpoint)
        except ImportError:
            problem = f"install what sends them, with: {install_command('otel')}"
        except Exception as error:
            # No mistake in a variable may stop a session.
            problem = f"an OTEL_ variable is wrong: {error}"
    logging.getLogger("tackroom").warning("Traces are not sent: %s", problem)
    return None


@asynccontextmanager
async def following(journal: Journal) -> AsyncIterator[None]:
    if (to := sender()) is None:
        yield
        return
    store = journal.store
    session = journal.state.id
    spans = Spans(_setting("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT").lower() in _WITH_CONTENT)
    handed, bookmark = _handed.pop(session, (0, None))
    if bookmark is None or bookmark.lost:
        handed = 0
        bookmark = Bookmark(store.home / "work/traces" / session)
    handed = max(handed, bookmark.read())
    unsent = list[tuple[list[Span], int]]()

    def recall(entry: e.Entry, state: State) -> None:
        if isinstance(entry.event, e.Forked):
            unsent.clear()
        if (ended := spans.ended_by(entry, state)) and entry.seq > handed:
            unsent.append((ended, entry.seq))

    rows = await store.read(session)
    # The session's own tasks may have appended during the read.
    while len(rows) < journal.head.seq and (more := await store.read(session, len(rows))):
        rows += more
    Journal.of(store, session, rows[: journal.head.seq], recall)
    for ended, seq in unsent:
        to.send(ended, seq, bookmark)
    watcher = journal.listener

    def listen(entry: e.Entry, state: State) -> None:
        if ended := spans.ended_by(entry, state):
            to.send(ended, entry.seq, bookmark)
        if watcher:
            watcher(entry, state)

    journal.listener = listen
    try:
        yield
    finally:
        journal.listener, _handed[session] = watcher, (journal.head.seq, bookmark)
        if len(_handed) > _MOST_REMEMBERED:
            _handed.pop(next(iter(_handed)), None)
