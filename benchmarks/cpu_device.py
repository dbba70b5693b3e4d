"""Round trips on the CPU device, through the client and the command line: `python -m benchmarks.cpu_device`."""

import itertools
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import psutil

from benchmarks.bench import Bench, Scale
from benchmarks.timing import Attempt, ensure, latency
from benchmarks.workloads import LaunchbayCaller, additions, ensure_equal
from launchbay import zeros

_KERNELS = Path(__file__).parents[1] / "kernels"
_SIDE = 128
_LARGE = 1 << 24
_PRODUCT = """__global__ void product(const float* a, const float* b, float* c, int n) {
    int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y;
    float sum = 0;
    for (int k = 0; k < n; k++) sum += a[y * n + k] * b[k * n + x];
    c[y * n + x] = sum;
}"""


def _product(bench: Bench) -> Attempt:
    a, b = np.random.default_rng().integers(-9, 9, (2, _SIDE, _SIDE)).astype(np.float32)
    launch = partial(bench.client.launch, source=_PRODUCT, threads=a.shape, args=[a, b, zeros(a.shape), _SIDE])
    return Attempt(launch, lambda result: ensure_equal(result["c"], a @ b))


def _command_line(bench: Bench) -> Attempt:
    words = "--threads 1000 a=range:1000 b=range:1000 c=zeros:1000 n=1000 --expect c=range:1000:step=2"
    command = [sys.executable, "-m", "launchbay", "run", str(_KERNELS / "vector_add/add.cu"), *words.split()]
    run = partial(subprocess.run, [*command, "--url", bench.server.url], capture_output=True)
    return Attempt(run, lambda done: ensure(done.returncode == 0, str(done.stderr)))


def _peak_mib() -> float:
    """The most that any process of the service has ever held."""
    statuses = [Path(f"/proc/{child.pid}/status").read_text() for child in psutil.Process().children(recursive=True)]
    return max(int(status.partition("VmHWM:")[2].split()[0]) for status in statuses if "VmHWM" in status) / 1024


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench("cpu", [], Scale(), Path(folder), Path(folder))
        try:
            connect = partial(LaunchbayCaller, bench.server.url)
            for work, attempts in {
                "Vector add, 50,000 elements": additions(connect, 50_000),
                f"Naive {_SIDE} x {_SIDE} matrix product": itertools.repeat(_product(bench)),
                "launchbay run, the whole process": itertools.repeat(_command_line(bench)),
                "Vector add, 16 Mi elements": additions(connect, _LARGE),
            }.items():
                print(f"{work}: {latency(attempts, 2).value:.3g} ms")
            print(f"The worker's peak memory: {_peak_mib():.0f} MiB, for {12 * _LARGE >> 20} MiB of arrays")
        finally:
            bench.stop_servers()


if __name__ == "__main__":
    main()
