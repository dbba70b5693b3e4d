"""A `forward` submission that the server has never seen: compiled, verified against a reference and timed."""

import secrets
from collections.abc import Iterator
from functools import partial

from benchmarks.bench import LAUNCHBAY, LOAD_INLINE, Bench
from benchmarks.rows import RATE, Reading, Row
from benchmarks.timing import Attempt, Attempts, ensure, latency, rate
from benchmarks.workloads import connect
from launchbay import Result, random

_ELEMENTS = 1 << 20
_SOURCE = """#include <torch/extension.h>

__global__ void NAME(const float* x, float* y, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] = 2 * x[i] + 1;
}

torch::Tensor forward(torch::Tensor x) {
    TORCH_CHECK(x.is_cuda() && x.is_contiguous(), "x must be a contiguous CUDA tensor");
    auto y = torch::empty_like(x);
    const int n = x.numel(), threads = 256;
    NAME<<<(n + threads - 1) / threads, threads>>>(x.data_ptr<float>(), y.data_ptr<float>(), n);
    return y;
}
"""
_REFERENCE = {"source": _SOURCE.replace("2 * x[i]", "x[i] + x[i]"), "entry": "forward"}


def _new_source() -> str:
    return _SOURCE.replace("NAME", f"kernel_{secrets.token_hex(8)}")


def _check(timed: bool, result: Result) -> None:
    ensure(result.verification and result.verification.passed, f"got {result.verification}")
    ensure(bool(result.benchmark) == timed and len(result.launches) == 1, "the launcher was not run and timed")


def _submissions(url: str, elements: int, timed: bool) -> Attempts:
    with connect(url) as client:
        fields = {"entry": "forward", "args": [random(elements)], "reference": _REFERENCE, "outputs": []}
        while True:
            launch = partial(client.launch, source=_new_source(), benchmark=timed, **fields)
            yield Attempt(launch, partial(_check, timed))


def _load_inline(bench: Bench) -> Reading:
    answer = bench.ask(LOAD_INLINE, "benchmarks.peers.extension", {"source": _new_source(), "elements": _ELEMENTS})
    ensure(answer["right"], "the extension's result is wrong")
    return Reading(answer["milliseconds"])


def run(bench: Bench) -> Iterator[Row]:
    bench.settle()
    clients, seconds = bench.scale.clients, 2 * bench.scale.seconds
    timed = bench.device.backend == "cuda"
    workload = partial(_submissions, bench.server.url, _ELEMENTS if timed else 1024, timed)
    one = bench.read(LAUNCHBAY, latency, workload(), seconds)
    many = bench.read(LAUNCHBAY, rate, [workload] * clients, seconds)
    peers = {LOAD_INLINE: bench.read(LOAD_INLINE, _load_inline, bench)}
    yield Row("Score a new forward submission", "ms", one, peers).beat(LOAD_INLINE, 250).reach(250)
    yield Row(f"The same from {clients} clients", RATE, many).reach(55)
