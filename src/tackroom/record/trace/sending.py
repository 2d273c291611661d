"""Exporting spans to a collector from one background thread.

No session ever waits for it, and a process that ends waits only briefly.
"""

import atexit
import logging
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from tackroom.core import VERSION
from tackroom.core.frozen import frozen
from tackroom.record.trace import names
from tackroom.record.trace.spans import Span

MAX_QUEUED = 50_000
BATCH = 200
GATHER_SECONDS = 0.5
# How long an ending process waits: for a collector that has been answering, and from its first request for any other.
LAST_WAIT = 3.0
SILENCE = 1.0
_log = logging.getLogger("tackroom")
_Export = Callable[[list[Span]], bool]


@dataclass
class ExportCheckpoint:
    """A file with the last event whose spans the collector has taken. Once any are `lost`, it stays before them."""

    file: Path
    lost: bool = False

    def read(self) -> int:
        try:
            return int(self.file.read_text())
        except (OSError, ValueError):
            return 0

    def move(self, seq: int) -> None:
        # Without it, spans are only sent again.
        with suppress(OSError):
            self.file.parent.mkdir(parents=True, exist_ok=True)
            draft = self.file.with_suffix(".new")
            draft.write_text(str(seq))
            draft.replace(self.file)


@frozen
class _QueuedSpans:
    """The spans that one event ended, waiting to be exported."""

    spans: list[Span]
    seq: int
    checkpoint: ExportCheckpoint


class SpanExporter:
    """A queue of spans, and the thread that exports them in batches."""

    def __init__(self, endpoint: str) -> None:
        # Made here, since the SDK starts threads of its own, which it cannot do once the process is ending.
        self._export = _exporter(endpoint)
        self._waiting: deque[_QueuedSpans] = deque()
        self._changed = threading.Condition()
        self._flushing = False
        self._is_responsive = False
        self._warned = False
        self._silent_since: float | None = None
        threading.Thread(target=self._run, name="tackroom-traces", daemon=True).start()
        atexit.register(self.finish)

    def send(self, spans: list[Span], seq: int, checkpoint: ExportCheckpoint) -> None:
        with self._changed:
            if len(self._waiting) >= MAX_QUEUED:
                checkpoint.lost = True
            else:
                self._waiting.append(_QueuedSpans(spans, seq, checkpoint))
                if len(self._waiting) in (1, BATCH):
                    self._changed.notify_all()

    def finish(self) -> None:
        """Flush the queue, waiting only briefly for a collector that does not answer."""
        deadline = time.monotonic() + LAST_WAIT
        with self._changed:
            self._flushing = True
            self._changed.notify_all()
            while self._waiting:
                limit = deadline
                if not self._is_responsive and self._silent_since is not None:
                    limit = min(deadline, self._silent_since + SILENCE)
                left = limit - time.monotonic()
                if left <= 0:
                    self._warn("the collector does not answer. Check OTEL_EXPORTER_OTLP_ENDPOINT.")
                    break
                self._changed.wait(left)
            self._flushing = False

    def _run(self) -> None:
        # An empty request finds a dead collector out while the session works, and not when the process ends.
        self._attempt([])
        while True:
            self._deliver()

    def _deliver(self) -> None:
        with self._changed:
            self._changed.wait_for(lambda: self._waiting)
            self._changed.wait_for(lambda: self._flushing or len(self._waiting) >= BATCH, GATHER_SECONDS)
            batch = [self._waiting[index] for index in range(min(BATCH, len(self._waiting)))]
        taken = self._attempt([span for queued in batch for span in queued.spans])
        if not taken:
            self._warn("the collector did not take them. Check OTEL_EXPORTER_OTLP_ENDPOINT and its headers.")
        for queued in {id(queued.checkpoint): queued for queued in batch}.values():
            queued.checkpoint.lost |= not taken
            if not queued.checkpoint.lost:
                queued.checkpoint.move(queued.seq)
        with self._changed:
            for _ in batch:
                self._waiting.popleft()
            self._changed.notify_all()

    def _attempt(self, spans: list[Span]) -> bool:
        with self._changed:
            began = time.monotonic()
            self._silent_since = self._silent_since or began
            self._changed.notify_all()
        try:
            taken = self._export(spans)
        except Exception as error:
            taken = False
            self._warn(str(error))
        with self._changed:
            # A prompt refusal is an answer too.
            self._is_responsive = taken or time.monotonic() - began < SILENCE / 2
            if self._is_responsive:
                self._silent_since = None
        return taken

    def _warn(self, why: str) -> None:
        if not self._warned:
            self._warned = True
            _log.warning("Traces were not sent: %s", why)


def _exporter(endpoint: str) -> _Export:
    """Return the function that exports spans with the OpenTelemetry SDK.

    The SDK reads the other standard environment variables: headers, certificates, compression, the resource and the
    sampler.
    """
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    from opentelemetry.sdk.resources import SERVICE_NAME, Resource
    from opentelemetry.sdk.trace import ReadableSpan, TracerProvider
    from opentelemetry.sdk.trace.export import SpanExportResult
    from opentelemetry.sdk.trace.sampling import Decision
    from opentelemetry.sdk.util.instrumentation import InstrumentationScope
    from opentelemetry.trace import SpanContext, SpanKind, Status, StatusCode, TraceFlags

    # It reports each retry, which with no handler anywhere would land in the middle of the session's output.
    logging.getLogger(OTLPSpanExporter.__module__).addHandler(logging.NullHandler())
    resource = Resource.create()
    if str(resource.attributes[SERVICE_NAME]).startswith("unknown_service"):
        resource = resource.merge(Resource({SERVICE_NAME: "tackroom"}))
    exporter = OTLPSpanExporter(endpoint)
    sampler = TracerProvider(shutdown_on_exit=False).sampler
    scope = InstrumentationScope("tackroom", VERSION)
    flags = TraceFlags(TraceFlags.SAMPLED)
    sampled = Decision.RECORD_AND_SAMPLE

    def readable(span: Span) -> ReadableSpan:
        return ReadableSpan(
            name=span.name,
            context=SpanContext(span.trace, span.id, False, flags),
            parent=SpanContext(span.trace, span.parent, False, flags) if span.parent else None,
            resource=resource,
            attributes=span.attributes,
            kind=SpanKind.CLIENT if span.remote else SpanKind.INTERNAL,
            status=Status(StatusCode.ERROR if names.ERROR in span.attributes else StatusCode.UNSET),
            start_time=round(span.start * 1000) * 10**6,
            end_time=round(span.end * 1000) * 10**6,
            instrumentation_scope=scope,
        )

    def export(spans: list[Span]) -> bool:
        kept = [readable(s) for s in spans if sampler.should_sample(None, s.trace, s.name).decision is sampled]
        return bool(spans and not kept) or exporter.export(kept) is SpanExportResult.SUCCESS

    return export
