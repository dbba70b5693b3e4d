"""A pipeline of two tiny kernels, repeated to 10,000 launches. The peer is one ready-made CUDA graph of them all."""

import itertools
from collections.abc import Iterator
from functools import partial

from benchmarks.bench import DRIVER, Bench
from benchmarks.peers.graph import PASSES, SOURCE
from benchmarks.rows import Reading, Row
from benchmarks.timing import Attempt, Attempts, ensure, latency
from launchbay import Result


def run(bench: Bench) -> Iterator[Row]:
    bench.need_gpu()
    steps = [{"kernel": kernel} for kernel in ("up", "down")]
    launch = partial(bench.client.launch, source=SOURCE, threads=1, steps=steps)

    def check(passes: int, result: Result) -> None:
        ensure(result["x"][0] == passes, f"{passes} passes gave {result['x']}")

    def attempts() -> Attempts:
        for passes in itertools.count(PASSES):  # a new count each time, so that the graph is made anew
            yield Attempt(partial(launch, arrays={"x": [0]}, repeat=passes), partial(check, passes))

    # The peer goes first: right after a tuning, the same process's tiny kernels run up to a fifth slower.
    peer = bench.read(DRIVER, lambda: Reading(bench.ask(DRIVER, "benchmarks.peers.graph", {})))
    ours = latency(itertools.islice(attempts(), 30), bench.scale.seconds)
    timed = launch(arrays={"x": [0]}, repeat=PASSES, expect={"x": [PASSES]}, benchmark=True, strict=True).benchmark
    assert timed
    yield Row(f"{2 * PASSES:,} steps, the round trip", "ms", ours, {DRIVER: peer}).beat(DRIVER, 1 / 1.3)
    reading = Reading(timed.median_us / 1000, timed.samples)
    yield Row("The same, as `benchmark` reports it", "ms", reading, {DRIVER: peer}).beat(DRIVER, 1 / 1.3)
