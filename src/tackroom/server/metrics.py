"""What Prometheus reads."""

from collections.abc import Iterator, Mapping

from prometheus_client import CollectorRegistry, Histogram, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from tackroom.control.reporting.metrics import ServerMetrics


class Metrics(Collector):
    """A server's Prometheus collector. `measured` and `streams` are set just before each scrape."""

    def __init__(self) -> None:
        self.measured = ServerMetrics()
        self.streams = 0
        self.registry = CollectorRegistry()
        labels = ("method", "route", "status")
        self.requests = Histogram("tackroom_request_seconds", "Until an answer began.", labels, registry=self.registry)
        ProcessCollector(registry=self.registry)
        self.registry.register(self)

    def collect(self) -> Iterator[Metric]:
        measured = self.measured
        yield _by_project("sessions_running", "Sessions that are running.", measured.running)
        yield _by_project("sessions_queued", "Sessions that wait for room.", measured.queued)
        yield _by_project("sessions_waiting", "Sessions that wait for a person.", measured.waiting)
        yield _by_project("cost_usd", "Spent and reserved, in all.", measured.spent)
        yield GaugeMetricFamily("tackroom_streams_open", "Watchers.", self.streams)
        yield GaugeMetricFamily("tackroom_notices_unsent", "Messages that no webhook has taken yet.", measured.unsent)
        yield GaugeMetricFamily("tackroom_stopped", "1 while everything is stopped.", measured.stopped)
        yield GaugeMetricFamily(
            "tackroom_policy_broken", "1 while the policy file has an error.", measured.policy_broken
        )
        yield CounterMetricFamily("tackroom_audit_entries", "The length of the audit log.", measured.audited)


def _by_project(name: str, meaning: str, values: Mapping[str, float]) -> Metric:
    family = GaugeMetricFamily(f"tackroom_{name}", meaning, labels=["project"])
    for project, value in values.items():
        family.add_metric([project], value)
    return family
