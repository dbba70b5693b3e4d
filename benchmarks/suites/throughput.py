"""Vector adds of about 1,024 elements, each of another length: from many client processes, and through `map`."""

import itertools
import time
from collections.abc import Iterator
from functools import partial

from benchmarks.bench import HAND_BUILT, KCORAL, LAUNCHBAY, RPYC, Bench
from benchmarks.peers import handbuilt
from benchmarks.relay import delayed
from benchmarks.rows import RATE, Reading, Row
from benchmarks.servers import HOST
from benchmarks.timing import WrongResult, rate
from benchmarks.workloads import ADD, SMALL, Connect, additions, connect, differing_inputs, ensure_equal
from launchbay import Result, zeros

SERVERS = (HAND_BUILT, RPYC, KCORAL)
_DELAY_SECONDS = 0.03


def _from_clients(bench: Bench, open_caller: Connect, clients: int) -> Reading:
    return rate([partial(additions, open_caller)] * clients, bench.scale.seconds)


def _mapped(url: str, seconds: float) -> Reading:
    with connect(url) as client:
        add = client.compile(source=ADD)["add"]
        sent, kept = itertools.tee(differing_inputs(SMALL))
        began = time.monotonic()
        inputs = itertools.takewhile(lambda _: time.monotonic() < began + seconds, sent)
        results = list(
            client.map({"kernel": add, "threads": a.size, "args": [a, b, zeros(a.size), a.size]} for a, b, _ in inputs)
        )
        elapsed = time.monotonic() - began
    for result, (_, _, total) in zip(results, kept, strict=False):
        if not isinstance(result, Result):
            raise WrongResult(f"a launch failed: {result}")
        ensure_equal(result["c"], total)
    return Reading(len(results) / elapsed, len(results))


def run(bench: Bench) -> Iterator[Row]:
    bench.settle()
    clients, seconds = bench.scale.clients, 2 * bench.scale.seconds

    def crowd(name: str, count: int) -> Reading:
        return bench.read(name, lambda: _from_clients(bench, bench.connector(name), count))

    readings = {name: crowd(name, clients) for name in (LAUNCHBAY, *SERVERS)}
    yield Row(f"Small launches from {clients} clients", RATE, readings.pop(LAUNCHBAY), readings).beat(HAND_BUILT, 2)

    peers = {HAND_BUILT: readings[HAND_BUILT], RPYC: crowd(RPYC, 1)}
    note = f"The hand-built server has {clients} clients, and RPyC one."
    row = Row(
        "Small launches through map, from one client",
        RATE,
        bench.read(LAUNCHBAY, _mapped, bench.server.url, seconds),
        peers,
        note=note,
    )
    yield row.beat(HAND_BUILT, 4).beat(RPYC, 4)

    def slow_peer() -> Reading:
        with delayed(bench.peer(HAND_BUILT).port, _DELAY_SECONDS) as port:
            return _from_clients(bench, partial(handbuilt.Caller, port), clients)

    with delayed(bench.server.port, _DELAY_SECONDS) as port:
        ours = bench.read(LAUNCHBAY, _mapped, f"http://{HOST}:{port}", 2 * seconds)
    work = f"The same, with {1000 * _DELAY_SECONDS:g} ms added to each round trip"
    yield Row(work, RATE, ours, {HAND_BUILT: bench.read(HAND_BUILT, slow_peer)})
