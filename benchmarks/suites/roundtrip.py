"""A float32 vector add, with both inputs sent and the output returned. Each request has another length."""

import time
from collections.abc import Iterator
from functools import partial

from benchmarks.bench import HAND_BUILT, KCORAL, LAUNCHBAY, RPYC, Bench
from benchmarks.rows import Reading, Row
from benchmarks.timing import Attempts, latency
from benchmarks.workloads import SMALL, additions

SERVERS = (HAND_BUILT, RPYC, KCORAL)
_ROUNDS = 7
_PAUSES_SECONDS = 0.01, 0.05  # the service polls through the first, and sleeps in the second
_TARGETS: dict[int, dict[str, float]] = {
    1024: {HAND_BUILT: 1.5, KCORAL: 25},
    50_000: {HAND_BUILT: 2, RPYC: 1},
    1 << 20: {HAND_BUILT: 3.5, KCORAL: 10},
    1 << 24: {HAND_BUILT: 6.5, KCORAL: 10},
}


def _after_pauses(attempts: Attempts, seconds: float) -> Attempts:
    for attempt in attempts:
        time.sleep(seconds)
        yield attempt


def _measure(bench: Bench, name: str, size: int, pause: float = 0) -> Reading:
    attempts, seconds = additions(bench.connector(name), size), bench.scale.seconds / 5
    if pause:
        return latency(_after_pauses(attempts, pause), seconds)
    return latency(attempts, seconds, warmups=min(20, max(1, (1 << 22) // size)))


def run(bench: Bench) -> Iterator[Row]:
    bench.settle()
    for size in bench.scale.add_sizes:
        measures = {name: partial(_measure, bench, name, size) for name in (LAUNCHBAY, *SERVERS)}
        readings = bench.in_rounds(measures, _ROUNDS if size < 1 << 24 else 1)
        row = Row(f"Vector add, {size:,} elements", "ms", readings.pop(LAUNCHBAY), readings)
        for peer, factor in _TARGETS[size].items():
            row.beat(peer, factor)
        yield row
    for pause in _PAUSES_SECONDS:
        measures = {name: partial(_measure, bench, name, SMALL, pause) for name in (LAUNCHBAY, HAND_BUILT, RPYC)}
        readings = bench.in_rounds(measures, _ROUNDS)
        work = f"Vector add, {SMALL:,} elements, after a pause of {1000 * pause:g} ms"
        yield Row(work, "ms", readings.pop(LAUNCHBAY), readings)
