"""Kernels that no cache has seen. Launchbay compiles, launches and verifies each; NVRTC only compiles it."""

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from benchmarks.bench import LAUNCHBAY, NVRTC, Bench
from benchmarks.peers.nvrtc import compilations
from benchmarks.rows import RATE, Reading, Row
from benchmarks.timing import Attempt, Attempts, ensure, latency, rate
from benchmarks.workloads import BLOCK, SMALL, Array, connect, ensure_equal, must_fault, unseen_number
from launchbay import Result, empty, random, zeros

_FAULT_EVERY = 20
_FAULTS_PER_CLIENT = 2


@dataclass(frozen=True)
class Family:
    """Kernels that multiply by a constant, and sum each `group` of products."""

    body: str
    group: int = 1
    includes: tuple[str, ...] = ()

    def source(self, constant: int) -> str:
        lines = [
            *(f"#include <{header}>" for header in self.includes),
            "__global__ void scale(const unsigned* x, unsigned* y, int n) {",
            "    int i = blockIdx.x * blockDim.x + threadIdx.x;",
            f"    unsigned product = i < n ? x[i] * {constant}u : 0;",
            self.body,
            "}",
        ]
        return "\n".join(lines)


_PLAIN = Family("if (i < n) y[i] = product;")
_FAULTING = Family("if (i == 0) *(volatile unsigned*)(8ull * n) = product;")
_GROUPS = Family(
    """namespace cg = cooperative_groups;
    auto warp = cg::tiled_partition<32>(cg::this_thread_block());
    unsigned sum = cg::reduce(warp, product, cg::plus<unsigned>());
    if (warp.thread_rank() == 0) y[i / 32] = sum;""",
    32,
    ("cooperative_groups.h", "cooperative_groups/reduce.h"),
)
_CUB = Family(
    f"""using Reduce = cub::BlockReduce<unsigned, {BLOCK}>;
    __shared__ Reduce::TempStorage storage;
    unsigned sum = Reduce(storage).Sum(product);
    if (threadIdx.x == 0) y[blockIdx.x] = sum;""",
    BLOCK,
    ("cub/block/block_reduce.cuh",),
)


def _check(expected: Array, result: Result) -> None:
    ensure(result.verification and result.verification.passed, f"verification: {result.verification}")
    ensure_equal(result["y"], expected)


def _launches(url: str, family: Family) -> Attempts:
    client = connect(url)
    x = np.arange(SMALL, dtype=np.uint32)
    while True:
        constant = unseen_number()
        expected = (x * np.uint32(constant)).reshape(-1, family.group).sum(axis=1, dtype=np.uint32)
        fields = {"threads": SMALL, "block": BLOCK, "args": [x, zeros(expected.size), SMALL], "expect": {"y": expected}}
        yield Attempt(partial(client.launch, source=family.source(constant), **fields), partial(_check, expected))


_UPDATE = """
__global__ void update(const float* a, const float* b, float* c, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n && n != -CONSTANT) c[i] = 2 * a[i] + b[i];
}
"""


def _check_timed(result: Result) -> None:
    ensure(result.verification and result.verification.passed, f"verification: {result.verification}")
    ensure(result.benchmark and result.benchmark.speedup, f"benchmark: {result.benchmark}")


def _timed_launches(url: str) -> Attempts:
    client, n = connect(url), 1 << 20
    reference = {"source": _UPDATE.replace("CONSTANT", "1")}
    fields = {"threads": n, "args": [random(n), random(n), empty(n), n], "trials": 5, "benchmark": True, "outputs": []}
    while True:
        source = _UPDATE.replace("CONSTANT", str(unseen_number()))
        yield Attempt(partial(client.launch, source=source, reference=reference, **fields), _check_timed)


def _launches_and_faults(url: str, phase: int) -> Attempts:
    """Ends by itself, to bound the number of faults. The first launch is the warm-up."""
    sound, faulting = _launches(url, _PLAIN), _launches(url, _FAULTING)
    yield next(sound)
    for index in range(_FAULT_EVERY * _FAULTS_PER_CLIENT):
        yield must_fault(next(faulting).run) if index % _FAULT_EVERY == phase else next(sound)


def _bare(bench: Bench, family: Family) -> Callable[[], Attempts]:
    bench.need(NVRTC)
    return partial(compilations, family.source, "sm_" + bench.device.compute_capability.replace(".", ""))


def _one_by_one(bench: Bench, work: str, family: Family) -> Row:
    def bare() -> Reading:
        return latency(_bare(bench, family)(), seconds, warmups=0 if family.includes else 2, fewest=2)

    seconds = bench.scale.seconds
    ours = partial(latency, _launches(bench.server.url, family), seconds)
    readings = bench.in_rounds({LAUNCHBAY: ours, NVRTC: bare}, 1 if family.includes else 3)
    return Row(work, "ms", readings.pop(LAUNCHBAY), readings)


def run(bench: Bench) -> Iterator[Row]:
    bench.settle()
    url, clients, seconds = bench.server.url, bench.scale.clients, bench.scale.seconds
    yield _one_by_one(bench, "A new kernel: compile, launch, verify", _PLAIN).beat(NVRTC, 0.8)

    cores = len(os.sched_getaffinity(0))
    crowds = {
        LAUNCHBAY: lambda: rate([partial(_launches, url, _PLAIN)] * clients, seconds),
        NVRTC: lambda: rate([_bare(bench, _PLAIN)] * cores, seconds),
    }
    ours, bare = bench.in_rounds(crowds, 3).values()
    note = f"NVRTC runs in {cores} processes."
    yield Row(f"New kernels from {clients} clients", RATE, ours, {NVRTC: bare}, note=note).beat(NVRTC, 0.75)

    if bench.device.backend == "cuda":
        timed = bench.read(LAUNCHBAY, rate, [partial(_timed_launches, url)] * clients, 2 * seconds)
        work = f"New kernels from {clients} clients, on 1 Mi elements with a reference, 5 trials and a benchmark"
        share = timed.value / ours.value if timed.value and ours.value else None
        row = Row(work, RATE, timed, note=f"That is {share or 0:.2f} times the untimed rate.")
        yield row.require("0.55 times the untimed rate", None if share is None else share >= 0.55)

    for library, family in (("cooperative groups", _GROUPS), ("CUB", _CUB)):
        yield _one_by_one(bench, f"A new kernel with {library}, headers seen before", family).beat(NVRTC, 3)

    faulting = [partial(_launches_and_faults, url, index * _FAULT_EVERY // clients) for index in range(clients)]
    ours = bench.read(LAUNCHBAY, rate, faulting, 6 * seconds)
    yield Row(f"New kernels from {clients} clients, one in {_FAULT_EVERY} faulting", RATE, ours).reach(80)
