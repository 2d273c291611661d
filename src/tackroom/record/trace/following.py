"""Tracing a session as it is driven, starting after the last event whose spans the collector took."""

import logging
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import cache

from tackroom.core.util.extras import install_command
from tackroom.journal import events as e
from tackroom.journal.log import Journal
from tackroom.journal.state.session import State
from tackroom.record.trace.sending import ExportCheckpoint, SpanExporter
from tackroom.record.trace.spans import Span, SpanBuilder

_WITH_CONTENT = ("true", "span_only", "span_and_event")
# By session: the last event that this process has queued for export, which the checkpoint on disk may not show yet.
_last_queued: dict[str, tuple[int, ExportCheckpoint]] = {}
_MAX_SESSIONS_REMEMBERED = 10_000


def _setting(*names: str) -> str:
    return next(filter(None, (os.environ.get(name, "").strip() for name in names)), "")


def sender() -> SpanExporter | None:
    """Return this process's exporter, or None if the OTEL_ environment variables turn tracing off or are wrong."""
    exporters = [name.strip() for name in (_setting("OTEL_TRACES_EXPORTER").lower() or "otlp").split(",")]
    if _setting("OTEL_SDK_DISABLED").lower() == "true" or "otlp" not in exporters:
        return None
    base = _setting("OTEL_EXPORTER_OTLP_ENDPOINT").removesuffix("/")
    endpoint = _setting("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT") or f"{base}/v1/traces"
    protocol = _setting("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL", "OTEL_EXPORTER_OTLP_PROTOCOL").lower()
    return _sender(endpoint, protocol or "http/protobuf", os.getpid())


@cache
def _sender(endpoint: str, protocol: str, process: int) -> SpanExporter | None:
    """Create an exporter. There is one for each process, since a thread does not survive a fork."""
    if protocol != "http/protobuf":
        problem = f"tackroom does not speak {protocol}. Set OTEL_EXPORTER_OTLP_TRACES_PROTOCOL to http/protobuf."
    elif not endpoint.lower().startswith(("http://", "https://")):
        problem = "OTEL_EXPORTER_OTLP_ENDPOINT must start with http:// or https://."
    else:
        try:
            return SpanExporter(endpoint)
        except ImportError:
            problem = f"install what sends them, with: {install_command('otel')}"
        except Exception as error:
            # No mistake in an environment variable may stop a session.
            problem = f"an OTEL_ environment variable is wrong: {error}"
    logging.getLogger("tackroom").warning("Traces are not sent: %s", problem)
    return None


@asynccontextmanager
async def following(journal: Journal) -> AsyncIterator[None]:
    """Export the spans of a journal's events for as long as the block lasts, if tracing is on."""
    exporter = sender()
    if exporter is None:
        yield
        return
    store = journal.store
    session = journal.state.id
    spans = SpanBuilder(_setting("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT").lower() in _WITH_CONTENT)
    last_queued, checkpoint = _last_queued.pop(session, (0, None))
    if checkpoint is None or checkpoint.lost:
        last_queued = 0
        checkpoint = ExportCheckpoint(store.home / "work/traces" / session)
    last_queued = max(last_queued, checkpoint.read())
    unsent = list[tuple[list[Span], int]]()

    def catch_up(entry: e.Entry, state: State) -> None:
        if isinstance(entry.event, e.Forked):
            unsent.clear()
        ended = spans.ended_by(entry, state)
        if ended and entry.seq > last_queued:
            unsent.append((ended, entry.seq))

    rows = await store.read(session)
    # The session's own tasks may have appended during the read.
    while len(rows) < journal.head.seq:
        more = await store.read(session, len(rows))
        if not more:
            break
        rows += more
    Journal.of(store, session, rows[: journal.head.seq], catch_up)
    for ended, seq in unsent:
        exporter.send(ended, seq, checkpoint)
    watcher = journal.listener

    def listen(entry: e.Entry, state: State) -> None:
        if ended := spans.ended_by(entry, state):
            exporter.send(ended, entry.seq, checkpoint)
        if watcher:
            watcher(entry, state)

    journal.listener = listen
    try:
        yield
    finally:
        journal.listener = watcher
        _last_queued[session] = (journal.head.seq, checkpoint)
        if len(_last_queued) > _MAX_SESSIONS_REMEMBERED:
            _last_queued.pop(next(iter(_last_queued)), None)
