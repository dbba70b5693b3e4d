"""An edit to a matrix product in CuTe. Launchbay compiles, launches and verifies it; nvcc only compiles it."""

import subprocess
from collections.abc import Iterator
from functools import partial
from itertools import count
from pathlib import Path

import numpy as np

from benchmarks.bench import LAUNCHBAY, NVCC, Absent, Bench
from benchmarks.rows import Reading, Row
from benchmarks.timing import Attempt, Attempts, ensure, latency
from benchmarks.workloads import Array, ensure_equal
from launchbay import Result, zeros
from launchbay.compiler import programs, toolkit

SOURCE = (Path(__file__).parents[1] / "cute_gemm.cu").read_text()
_SIDE, _TILE = 512, 128


def _edited(tensor_cores: bool, scale: int) -> str:
    return SOURCE.replace("TENSOR_CORES", str(int(tensor_cores))).replace("SCALE", str(scale))


def _check(expected: Array, result: Result) -> None:
    ensure(result.verification and result.verification.passed, f"verification: {result.verification}")
    ensure_equal(result["c"], expected)


def _launches(bench: Bench, tensor_cores: bool) -> Attempts:
    """The product is exact, because the factors hold small integers."""
    a, b = np.random.default_rng(1).integers(-4, 5, (2, _SIDE, _SIDE)).astype(np.float32)
    args = [a.astype(np.float16), b.astype(np.float16), zeros((_SIDE, _SIDE)), _SIDE, _SIDE, _SIDE]
    for scale in count(2):
        expected = scale * (a @ b.T)
        fields = {"grid": [_SIDE // _TILE] * 2, "block": _TILE, "args": args, "expect": {"c": expected}}
        launch = partial(bench.client.launch, source=_edited(tensor_cores, scale), **fields)
        yield Attempt(launch, partial(_check, expected))


def _compilations(bench: Bench, tensor_cores: bool) -> Attempts:
    arch = "sm_" + bench.device.compute_capability.replace(".", "")
    command = [programs.find("nvcc"), "-cubin", f"-arch={arch}", "--expt-relaxed-constexpr", "gemm.cu"]
    command += [f"-I{folder}" for folder in toolkit.library_dirs()]
    for scale in count(2):
        (bench.scratch / "gemm.cu").write_text(_edited(tensor_cores, scale))
        run = partial(subprocess.run, command, cwd=bench.scratch, capture_output=True)
        yield Attempt(run, lambda ended: ensure(not ended.returncode, ended.stderr.decode()))


def _reading(bench: Bench, name: str, tensor_cores: bool) -> Reading:
    bench.need_gpu()
    if not any((folder / "cute").is_dir() for folder in toolkit.library_dirs()):
        raise Absent("needs the cutlass extra")
    if name == LAUNCHBAY:  # only its first build precompiles the headers
        return latency(_launches(bench, tensor_cores), 0, warmups=int(not tensor_cores), fewest=1)
    bench.need(NVCC)
    return latency(_compilations(bench, tensor_cores), 0, warmups=0, fewest=1)


def run(bench: Bench) -> Iterator[Row]:
    bench.settle()
    for work, tensor_cores in (("An edit to a plain CuTe GEMM", False), ("An edit to one on tensor cores", True)):
        ours, theirs = (bench.read(name, _reading, bench, name, tensor_cores) for name in (LAUNCHBAY, NVCC))
        yield Row(work, "ms", ours, {NVCC: theirs}).beat(NVCC, 2)
