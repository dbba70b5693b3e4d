"""Matrix products through shared memory on the CPU device: `python -m benchmarks.cpu_shared_memory`."""

import itertools
import re
import time
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch

from benchmarks.python_kernels import product
from benchmarks.timing import Attempt, ensure, latency
from benchmarks.workloads import ensure_equal
from launchbay import Client
from launchbay.devices.base import Launch
from launchbay.devices.cpu import CpuDevice

_TILED = Path(__file__).parents[1] / "kernels/matmul_tiled/matmul.cu"
_FLOAT_SIDE, _HALF_SIDE, _TILE = 256, 512, 16


def _tiled_milliseconds(ptx: str) -> float:
    """The least processor time of the interpreter alone. The service has no switch for the checks."""
    side, device = _FLOAT_SIDE, CpuDevice("cpu")
    a, b, c = arrays = np.random.default_rng().integers(-9, 9, (3, side, side)).astype(np.float32)
    start = device.allocate(arrays.nbytes)
    device.copy_in(start, arrays.ctypes.data, arrays.nbytes)
    params = [np.uint64(start + index * a.nbytes).tobytes() for index in range(3)] + [np.int32(side).tobytes()] * 3
    (symbol,) = re.findall(r"\.entry (\w*tiled\w*)", ptx)
    run = device.load(ptx.encode()).prepare(
        symbol, Launch((side // _TILE, side // _TILE, 1), (_TILE, _TILE, 1), params)
    )
    times = []
    for _ in range(15):
        before = time.process_time()
        run()
        times.append(time.process_time() - before)
    device.copy_out(arrays.ctypes.data, start, arrays.nbytes)
    ensure_equal(c, a @ b)
    return 1000 * min(times)


def main() -> None:
    with Client.local("cpu") as cpu:
        ptx = cpu.ptx(cpu.compile(source=_TILED.read_text()))
        a, b = torch.randint(-1, 2, (2, _HALF_SIDE, _HALF_SIDE)).half()
        expected = a.float() @ b.float()
        attempt = Attempt(
            lambda: cpu.call(product, a, b), lambda result: ensure(result.value.equal(expected.half()), "wrong product")
        )
        print(f"Triton float16 product, {_HALF_SIDE}: {latency(itertools.repeat(attempt), 5).value:.0f} ms")
    checked = _tiled_milliseconds(ptx)
    with patch("launchbay.devices.cpu.device.Trial", return_value=None):
        unchecked = _tiled_milliseconds(ptx)
    print(f"Tiled float32 product, {_FLOAT_SIDE}: {checked:.0f} ms, and {unchecked:.0f} ms without the checks")


if __name__ == "__main__":
    main()
