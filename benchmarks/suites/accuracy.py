"""`median_us` beside CUPTI's duration of the same cubin in the same cache state: the median of five requests."""

import contextlib
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from functools import partial

from benchmarks.bench import CUPTI, LAUNCHBAY, Bench
from benchmarks.rows import Reading, Row
from benchmarks.timing import crowd, ensure
from benchmarks.workloads import LaunchbayCaller, additions, blocks, connect
from launchbay import Module, Result, arange, zeros

_REPEATS = 5
_SAMPLING_SECONDS = 0.1  # a fifth of the default, to keep the suite short
_KEYS = ("judge", "other")
_CACHES = ("warm", "cold", "clean")

# Each doubles x. The compiler cannot know that `one` is 1.
_SOURCE = """
#define KERNEL(name) extern "C" __global__ void name(const float* x, float* y, int n, int rounds, float one)
#define INDEX (blockIdx.x * blockDim.x + threadIdx.x)

KERNEL(spin) {
    for (long long start = clock64(); clock64() - start < rounds;) {}
    if (INDEX < n) y[INDEX] = 2.0f * INDEX;
}

KERNEL(stream) {
    if (INDEX < n) y[INDEX] = 2 * x[INDEX];
}

KERNEL(chain) {
    if (INDEX >= n) return;
    float value = x[INDEX];
    for (int round = 0; round < rounds; round++) value *= one;
    y[INDEX] = 2 * value;
}
"""


@dataclass(frozen=True)
class Case:
    title: str
    kernel: str
    n: int
    rounds: int = 0
    block: int = 256

    @property
    def grid(self) -> int:
        return blocks(self.n, self.block)


_CASES = (
    Case("Spin 100 cycles", "spin", 32, 100, 32),
    Case("Spin 10,000 cycles", "spin", 32, 10_000, 32),
    Case("Spin 200,000 cycles", "spin", 32, 200_000, 32),
    Case("Spin 19 million cycles", "spin", 32, 19_000_000, 32),
    Case("Stream 256 KiB", "stream", 1 << 16),
    Case("Stream 8 MiB", "stream", 1 << 21),
    Case("Stream 256 MiB", "stream", 1 << 26, block=512),
    Case("131,072 blocks of one warp", "stream", 1 << 22, block=32),
    Case("2,000 multiplications a thread", "chain", 1 << 18, 2000),
    Case("100,000 multiplications a thread", "chain", 1 << 18, 100_000),
)


def _launchbay(module: Module[Result], case: Case, cache: str) -> Reading:
    medians = []
    for _ in range(_REPEATS):
        result = module[case.kernel](
            *(arange(case.n), zeros(case.n), case.n, case.rounds, 1),
            grid=case.grid,
            block=case.block,
            expect={"y": arange(case.n, step=2)},
            benchmark={"cache": cache, "seconds": _SAMPLING_SECONDS},
        )
        ensure(result.verification and result.verification.passed, f"verification: {result.verification}")
        assert result.benchmark
        medians.append(result.benchmark.median_us)
    return Reading.median(medians)


def _cupti(bench: Bench, cubin: bytes, trials: list[tuple[Case, str]]) -> list[Reading]:
    path = bench.scratch / "accuracy.cubin"
    path.write_bytes(cubin)
    launches = [asdict(case) | {"grid": case.grid, "cache": cache} for case, cache in trials]
    try:
        durations = bench.ask(CUPTI, "benchmarks.peers.profiler", {"cubin": str(path), "launches": launches})
    except Exception as error:
        return [bench.explain(CUPTI, error)] * len(trials)
    return [Reading.median(each) for each in durations]


def _row(work: str, ours: Reading, theirs: Reading) -> Row:
    agrees = repeats = None
    if ours.value is not None and theirs.value is not None:
        agrees = abs(ours.value - theirs.value) <= max(0.3, 0.07 * theirs.value)
    if ours.value is not None and ours.low is not None and ours.high is not None:
        repeats = ours.high - ours.low <= max(0.1, 0.02 * ours.value)
    row = Row(work, "us", ours, {CUPTI: theirs}).require("within 0.3 us or 7%", agrees)
    return row.require(f"repeats ({ours.low} to {ours.high}) within 0.1 us or 2%", repeats)


def run(bench: Bench) -> Iterator[Row]:
    bench.need_gpu()
    server = bench.start_launchbay(keys=",".join(_KEYS))
    client = connect(server.url, _KEYS[0])
    module = client.compile(source=_SOURCE)
    trials = [(case, cache) for case in _CASES for cache in _CACHES]
    durations = _cupti(bench, client.cubin(module), trials)
    bench.settle()
    others = [partial(additions, partial(LaunchbayCaller, server.url, key)) for key in _KEYS * 2]
    for condition, company in (("alone", contextlib.nullcontext()), ("beside 4 clients on 2 keys", crowd(others, 60))):
        with company:
            for (case, cache), theirs in zip(trials, durations, strict=True):
                ours = bench.read(LAUNCHBAY, _launchbay, module, case, cache)
                yield _row(f"{case.title}, {cache}, {condition}", ours, theirs)
    server.stop()
