"""A kernel verified against a reference kernel on generated inputs, so that no array crosses the network."""

import itertools
from collections.abc import Iterator
from functools import partial

from benchmarks.bench import LAUNCHBAY, Bench
from benchmarks.rows import Row
from benchmarks.timing import Attempt, ensure, latency
from launchbay import Result, random, zeros

_SOURCE = """
__global__ void plain(const float* a, const float* b, float* c, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) c[i] = a[i] + b[i];
}

template <int SKIPPED>
__global__ void backwards(const float* a, const float* b, float* c, int n) {
    int i = n - 1 - int(blockIdx.x * blockDim.x + threadIdx.x);
    if (i >= SKIPPED) c[i] = b[i] + a[i];
}
"""


def _check(mismatches: int, result: Result) -> None:
    found = result.verification
    ensure(found and found.passed == (not mismatches) and found.outputs["c"].mismatches == mismatches, f"got {found}")


def run(bench: Bench) -> Iterator[Row]:
    n = bench.scale.judged_elements
    module = bench.client.compile(source=_SOURCE, kernels=["backwards<0>", "backwards<1>"])
    args = [random(n, low=1, high=2), random(n, low=1, high=2), zeros(n), n]

    def row(work: str, skipped: int) -> Row:
        launch = partial(module[f"backwards<{skipped}>"], *args, threads=n, reference={"kernel": "plain"})
        attempts = itertools.repeat(Attempt(launch, partial(_check, skipped)))
        return Row(work, "ms", bench.read(LAUNCHBAY, latency, attempts, bench.scale.seconds / 2))

    yield row(f"Verify {n:,} generated elements", 0).reach(5)
    yield row("The same with one wrong element", 1)
