"""Prometheus metrics. None of them says anything about a key or a request's content."""

import functools
from collections.abc import Iterator

from prometheus_client import Counter, Histogram, disable_created_metrics
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from launchbay.api.access import Access
from launchbay.engine.engine import Engine
from launchbay.scheduler.budget import MemoryBudget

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
    def __init__(self, engine: Engine, access: Access, bodies: MemoryBudget) -> None:
        self._engine = engine
        self._access = access
        self._bodies = bodies

    def collect(self) -> Iterator[Metric]:
        devices, staging = self._engine.scheduler.devices.values(), self._engine.scheduler.staging
        queued = self._engine.compiler.queued + sum(device.waiting for device in devices)
        staged, admitted = staging.budget.used + staging.idle_bytes, self._access.in_progress.total()
        yield GaugeMetricFamily("launchbay_queue_length", "Compiles and launches that wait for their turn.", queued)
        yield GaugeMetricFamily("launchbay_requests_in_progress", "Requests admitted.", admitted)
        yield GaugeMetricFamily("launchbay_staging_bytes", "Shared memory held for arrays.", staged)
        reserved = GaugeMetricFamily("launchbay_reserved_bytes", "Memory that requests hold.", labels=["use"])
        reserved.add_metric(["arrays"], staging.budget.used)
        reserved.add_metric(["bodies"], self._bodies.used)
        yield reserved
        for family, name, meaning, value in (
            (GaugeMetricFamily, "ready", "1 if the device can launch.", lambda each: each.ready),
            (GaugeMetricFamily, "workers", "Workers that serve a key.", lambda each: len(each.pool.workers)),
            (GaugeMetricFamily, "spares", "Warm spare workers.", lambda each: len(each.pool.spares)),
            (GaugeMetricFamily, "free_bytes", "Free device memory.", lambda each: each.pool.info.free_memory_bytes),
            (CounterMetricFamily, "worker_starts", "Workers started.", lambda each: each.pool.started),
            (CounterMetricFamily, "busy_seconds", "Time granted to jobs.", lambda each: each.busy_seconds),
        ):
            metric = family(f"launchbay_device_{name}", meaning, labels=["device"])
            for device in devices:
                metric.add_metric([device.id], float(value(device)))
            yield metric
