"""What Prometheus reads from a worker."""

from collections.abc import Callable

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector, start_http_server

from tackroom.core.errors import UsageError

_STRETCH_BUCKETS = (1, 10, 60, 600, 3600)


class Metrics:
    def __init__(self, driving: Callable[[], float]) -> None:
        self._registry = ours = CollectorRegistry()
        ProcessCollector(registry=ours)
        Gauge("tackroom_worker_sessions", "Sessions that are being driven.", registry=ours).set_function(driving)
        self.stretches = Histogram(
            "tackroom_worker_stretch_seconds", "Until a session waits or ends.", buckets=_STRETCH_BUCKETS, registry=ours
        )
        self.takeovers = Counter("tackroom_worker_takeovers", "Stretches that another attempt left.", registry=ours)
        self.failures = Counter("tackroom_worker_failures", "Stretches that must be tried again.", registry=ours)

    def serve(self, address: str) -> None:
        host, _, port = address.rpartition(":")
        try:
            start_http_server(int(port), host.strip("[]") or "127.0.0.1", self._registry)
        except (OSError, ValueError, OverflowError) as error:
            raise UsageError(f"Cannot serve metrics at {address}: {error}. Give a free HOST:PORT.") from None
