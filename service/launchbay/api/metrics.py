"""Prometheus metrics. None of them says anything about a key or a request's content."""

import functools
from collections.abc import Iterator

from prometheus_client import (
    CONTENT_TYPE_LATEST,
    REGISTRY,
    Counter,
    Histogram,
    disable_created_metrics,
    generate_latest,
)
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from launchbay.api.exchange import Answer, Exchange
from launchbay.api.service import Service

_BUCKETS = (0.0005, 0.001, 0.0025, 0.01, 0.05, 0.25, 1, 5, 30, 120)
disable_created_metrics()
_requests = Counter("launchbay_requests", "Requests answered, by route and error code.", ["route", "code"])
_durations = Histogram("launchbay_request_seconds", "Time to answer a request.", ["route"], buckets=_BUCKETS)


@functools.cache
def _series(route: str, code: str) -> tuple[Counter, Histogram]:
    return _requests.labels(route, code), _durations.labels(route)


def count_request(route: str, code: str, seconds: float) -> None:
    counter, histogram = _series(route, code)
    counter.inc()
    histogram.observe(seconds)


class ServiceCollector(Collector):
    def __init__(self, service: Service) -> None:
        self._service = service

    def collect(self) -> Iterator[Metric]:
        service = self._service
        lanes = service.fleet.lanes.values()
        queued = service.compiler.queued + sum(len(lane.queue) for lane in lanes)
        staged = service.staging.budget.used + service.staging.idle_bytes
        yield GaugeMetricFamily("launchbay_queue_length", "Compiles and launches that wait for their turn.", queued)
        yield GaugeMetricFamily("launchbay_requests_in_progress", "Requests admitted.", service.admitted.total())
        yield GaugeMetricFamily("launchbay_staging_bytes", "Shared memory held for arrays.", staged)
        reserved = GaugeMetricFamily("launchbay_reserved_bytes", "Memory that requests hold.", labels=["use"])
        reserved.add_metric(["arrays"], service.staging.budget.used)
        reserved.add_metric(["bodies"], service.bodies.used)
        yield reserved
        for family, name, meaning, value in (
            (GaugeMetricFamily, "ready", "1 if the device can launch.", lambda lane: lane.ready),
            (GaugeMetricFamily, "workers", "Workers that serve a key.", lambda lane: len(lane.crew.workers)),
            (GaugeMetricFamily, "spares", "Warm spare workers.", lambda lane: len(lane.crew.spares)),
            (GaugeMetricFamily, "free_bytes", "Free device memory.", lambda lane: lane.crew.info.free_memory_bytes),
            (CounterMetricFamily, "worker_starts", "Workers started.", lambda lane: lane.crew.started),
            (CounterMetricFamily, "busy_seconds", "Time granted to jobs.", lambda lane: lane.busy_seconds),
        ):
            metric = family(f"launchbay_device_{name}", meaning, labels=["device"])
            for lane in lanes:
                metric.add_metric([lane.id], float(value(lane)))
            yield metric


async def metrics(exchange: Exchange) -> Answer:
    """Metrics in Prometheus's text format."""
    return Answer(CONTENT_TYPE_LATEST, [generate_latest(REGISTRY)])
