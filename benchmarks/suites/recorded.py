"""`call` with NumPy arrays sent and the result returned, each time of another length. The peer is the same function on
this machine's own GPU, copies included. Then `launchbay score`, the whole command, on new `load_inline` candidates."""

import asyncio
import itertools
import json
import secrets
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from benchmarks.bench import LAUNCHBAY, PYTORCH, Absent, Bench
from benchmarks.rows import Reading, Row
from benchmarks.timing import Attempt, ensure, latency
from launchbay import AsyncClient

_MOST_CPU_ELEMENTS = 1 << 20
_PROBLEM = """import torch
class Model(torch.nn.Module):
    def forward(self, x): return torch.nn.functional.softsign(x)
def get_inputs(): return [torch.randn(SIZE)]
def get_init_inputs(): return []
"""
_CANDIDATE = '''from torch.utils.cpp_extension import load_inline
source = """__global__ void NAME(const float* x, float* y, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] = x[i] / (1 + fabsf(x[i]));
}
torch::Tensor softsign(torch::Tensor x) {
    auto y = torch::empty_like(x);
    NAME<<<(x.numel() + 255) / 256, 256>>>(x.data_ptr<float>(), y.data_ptr<float>(), x.numel());
    return y;
}"""
extension = load_inline("NAME", "torch::Tensor softsign(torch::Tensor x);", source, functions=["softsign"])
class ModelNew(torch.nn.Module):
    def forward(self, x): return extension.softsign(x)
'''


def _local_calls(bench: Bench, cases: list[tuple[str, int]]) -> list[Reading]:
    try:
        return list(map(Reading, bench.ask(PYTORCH, "benchmarks.python_calls", {"cases": cases})))
    except Exception as error:
        return [bench.explain(PYTORCH, error)] * len(cases)


def _call_rows(bench: Bench) -> Iterator[Row]:
    from benchmarks.python_calls import FUNCTIONS, calls

    cases = list(itertools.product(FUNCTIONS, bench.scale.wide_sizes))
    with asyncio.Runner() as runner:
        client = AsyncClient(bench.server.url)

        def blocking(*args: Any) -> Any:
            return bench.client.call(*args).value

        def asynchronous(*args: Any) -> Any:
            return runner.get_loop().run_until_complete(client.call(*args)).value

        for (name, size), theirs in zip(cases, _local_calls(bench, cases), strict=True):
            for interface, run in {"Client": blocking, "AsyncClient": asynchronous}.items():
                ours = bench.read(LAUNCHBAY, latency, calls(run, name, size), bench.scale.seconds / 5)
                yield Row(f"call, {name}, {size:,} elements, {interface}", "ms", ours, {PYTORCH: theirs})
        runner.run(client.close())


def _check_scores(count: int, ended: subprocess.CompletedProcess[bytes]) -> None:
    statuses = [json.loads(line).get("status") for line in ended.stdout.splitlines()]
    ensure(statuses == ["ok"] * count, f"got {ended.stdout[:300] + ended.stderr[-300:]!r}")


def _score(bench: Bench, count: int, size: int) -> Reading:
    if count * size > _MOST_CPU_ELEMENTS:
        bench.need_gpu()
    folder = Path(tempfile.mkdtemp(dir=bench.scratch))
    (problem := folder / "problem.py").write_text(_PROBLEM.replace("SIZE", str(size)))
    for name in (f"kernel_{secrets.token_hex(8)}" for _ in range(count)):
        (folder / f"{name}.py").write_text(_CANDIDATE.replace("NAME", name))
    command = [sys.executable, "-m", "launchbay", "score", str(problem), str(folder), "--url", bench.server.url]
    run = partial(subprocess.run, [*command, "--json"], capture_output=True, timeout=120)
    return Reading(Attempt(run, partial(_check_scores, count)).milliseconds())


def run(bench: Bench) -> Iterator[Row]:
    if not (find_spec("torch") and find_spec("triton")):
        raise Absent("needs PyTorch and Triton")
    bench.settle()
    yield from _call_rows(bench)
    small, large, many = bench.scale.wide_sizes[0], bench.scale.judged_elements, 4 * bench.scale.clients
    for count, size in ((1, small), (many, small), (many, large)):
        yield Row(f"score, {count} of {size:,} elements", "ms", bench.read(LAUNCHBAY, _score, bench, count, size))
