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
_PAUSE_SECONDS = 0.01
_TARGETS: dict[int, dict[str, float]] = {
    1024: {HAND_BUILT: 1.5, KCORAL: 25},
    50_000: {HAND_BUILT: 2, RPYC: 1},
    1 << 20: {HAND_BUILT: 3.5, KCORAL: 10},
    1 << 24: {HAND_BUILT: 6.5, KCORAL: 10},
}


def _after_pauses(attempts: Attempts) -> Attempts:
    for attempt in attempts:
        time.sleep(_PAUSE_SECONDS)
        yield attempt


def _measure(bench: Bench, name: str, size: int, *, paused: bool = False) -> Reading:
    attempts, warmups = additions(bench.connector(name), size), min(20, max(1, (1 << 22) // size))
    return latency(_after_pauses(attempts) if paused else attempts, bench.scale.seconds / 5, warmups=warmups)


def run(bench: Bench) -> Iterator[Row]:
    bench.settle()
    for size in bench.scale.add_sizes:
        measures = {name: partial(_measure, bench, name, size) for name in (LAUNCHBAY, *SERVERS)}
        readings = bench.in_rounds(measures, _ROUNDS if size < 1 << 24 else 1)
        row = Row(f"Vector add, {size:,} elements", "ms", readings.pop(LAUNCHBAY), readings)
        for peer, factor in _TARGETS[size].items():
            row.beat(peer, factor)
        yield row
    measures = {name: partial(_measure, bench, name, SMALL, paused=True) for name in (LAUNCHBAY, HAND_BUILT, RPYC)}
    readings = bench.in_rounds(measures, _ROUNDS)
    yield Row(
        f"Vector add, {SMALL:,} elements, after a pause of {1000 * _PAUSE_SECONDS:g} ms",
        "ms",
        readings.pop(LAUNCHBAY),
        readings,
    )
