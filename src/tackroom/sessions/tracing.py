"""Sending a session's trace to an OpenTelemetry collector, where the standard variables name one."""

import os
from contextlib import AbstractAsyncContextManager, nullcontext

from tackroom.journal.log import Journal

_ENDPOINTS = ("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "OTEL_EXPORTER_OTLP_ENDPOINT")


def traced(journal: Journal) -> AbstractAsyncContextManager[None]:
    """Around each stretch of driving a session, a child's too."""
    if not any(os.environ.get(name, "").strip() for name in _ENDPOINTS):
        return nullcontext()
    from tackroom.record.trace.following import following

    return following(journal)
