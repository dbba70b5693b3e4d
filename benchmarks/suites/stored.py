"""A kernel that reads the whole of a large stored array, through a `const` pointer."""

import itertools
from collections.abc import Iterator
from functools import partial

import numpy as np

from benchmarks.bench import LAUNCHBAY, Bench
from benchmarks.rows import Reading, Row
from benchmarks.timing import Attempt, ensure, latency
from benchmarks.workloads import BLOCK, ensure_equal
from launchbay import zeros

_SOURCE = """
__global__ void checksum(const uint4* x, unsigned* total, int n) {
    unsigned sum = 0;
    for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x)
        sum += x[i].x + x[i].y + x[i].z + x[i].w;
    for (int lane = 16; lane; lane /= 2) sum += __shfl_down_sync(~0u, sum, lane);
    if (threadIdx.x % 32 == 0) atomicAdd(total, sum);
}
"""


def run(bench: Bench) -> Iterator[Row]:
    client, size = bench.client, f"{bench.scale.large_bytes >> 20:,} MiB"
    x = np.arange(bench.scale.large_bytes // 4, dtype=np.uint32)
    x *= x
    expected = x.sum(dtype=np.uint32, keepdims=True)
    checksum = client.compile(source=_SOURCE)["checksum"]

    upload = Attempt(partial(client.upload, x), lambda stored: ensure(stored.shape == x.shape, f"stored {stored}"))
    yield Row(f"Store {size}", "ms", Reading(upload.milliseconds()))

    stored = next(buffer for buffer in client.buffers() if buffer.shape == x.shape)
    launch = partial(checksum, stored, zeros(1), x.size // 4, grid=8 * bench.device.multiprocessors, block=BLOCK)
    attempt = Attempt(launch, lambda result: ensure_equal(result["total"], expected))
    yield Row(f"First launch on {size} stored", "ms", Reading(attempt.milliseconds()))

    whole = latency(itertools.repeat(attempt), bench.scale.seconds / 2)
    yield Row(f"Later launches on {size} stored", "ms", whole)

    def beyond_the_kernel() -> Reading:
        bench.need_gpu()
        timed = launch(benchmark={"cache": "warm", "seconds": 0.1})
        attempt.check(timed)
        assert whole.value and timed.benchmark
        return Reading(whole.value - timed.benchmark.median_us / 1000, whole.samples)

    yield Row("The same, beyond the kernel's own time", "ms", bench.read(LAUNCHBAY, beyond_the_kernel)).reach(1)
    client.delete(stored)
