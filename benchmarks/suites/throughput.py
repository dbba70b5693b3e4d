"""Vector adds of 1,024 elements from many client processes, each with one request in flight."""

from collections.abc import Iterator
from functools import partial

from benchmarks.bench import HAND_BUILT, KCORAL, LAUNCHBAY, RPYC, Bench
from benchmarks.rows import RATE, Reading, Row
from benchmarks.timing import rate
from benchmarks.workloads import additions

SERVERS = (HAND_BUILT, RPYC, KCORAL)


def _measure(bench: Bench, name: str) -> Reading:
    return rate([partial(additions, bench.connector(name))] * bench.scale.clients, bench.scale.seconds)


def run(bench: Bench) -> Iterator[Row]:
    bench.settle()
    readings = {name: bench.read(name, _measure, bench, name) for name in (LAUNCHBAY, *SERVERS)}
    work = f"Small launches from {bench.scale.clients} clients"
    yield Row(work, RATE, readings.pop(LAUNCHBAY), readings).beat(KCORAL, 30)
