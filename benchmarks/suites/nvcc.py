"""A kernel that the server has never seen, built with `"compiler": "nvcc"` and run. The peer only compiles it."""

import contextlib
import itertools
import shutil
import subprocess
from collections.abc import Iterator
from functools import partial

from benchmarks.bench import LAUNCHBAY, NVCC, Absent, Bench
from benchmarks.features import nvcc_build
from benchmarks.rows import Row
from benchmarks.timing import Attempt, Attempts, ensure, latency
from benchmarks.transports import Transports


def _compilations(bench: Bench) -> Attempts:
    command = ["nvcc", "-cubin", f"-arch=sm_{bench.device.compute_capability.replace('.', '')}", "kernel.cu"]
    while True:
        (bench.scratch / "kernel.cu").write_text(str(nvcc_build(1).code["source"]))
        run = partial(subprocess.run, command, cwd=bench.scratch, capture_output=True)
        yield Attempt(run, lambda ended: ensure(not ended.returncode, ended.stderr.decode()))


def run(bench: Bench) -> Iterator[Row]:
    if shutil.which("nvcc") is None:
        raise Absent("needs nvcc")
    bench.settle()
    peers = {NVCC: bench.read(NVCC, latency, _compilations(bench), 0, warmups=1)}
    with contextlib.ExitStack() as stack:
        transports = Transports(bench.server, bench.scratch, stack).by_name
        transports["Client"](nvcc_build(1)).milliseconds()
        for size, (name, transport) in itertools.product(bench.scale.wide_sizes, transports.items()):
            ours = bench.read(LAUNCHBAY, latency, iter([transport(nvcc_build(size))]), 0, warmups=0, fewest=1)
            yield Row(f"An nvcc build, {size:,} elements, {name}", "ms", ours, peers)
