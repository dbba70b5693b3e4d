"""The milliseconds that one CUDA graph of the whole pipeline takes, through CuPy. Making it is not timed."""

import json
import statistics
import sys
import time
from pathlib import Path

from benchmarks.timing import ensure

PASSES = 5000
SOURCE = """
extern "C" __global__ void up(int* x) { *x += 3; }
extern "C" __global__ void down(int* x) { *x -= 2; }
"""


def _measure() -> float:
    import cupy

    module, x, stream = cupy.RawModule(code=SOURCE), cupy.zeros(1, "int32"), cupy.cuda.Stream(non_blocking=True)
    kernels = [module.get_function(name) for name in ("up", "down")]
    cupy.cuda.runtime.deviceSynchronize()
    with stream:
        stream.begin_capture()
        for kernel in kernels * PASSES:
            kernel((1,), (1,), (x,))
        graph = stream.end_capture()
    times = []
    for _ in range(15):
        began = time.perf_counter()
        graph.launch(stream)
        stream.synchronize()
        times.append(1000 * (time.perf_counter() - began))
    ensure(int(x[0]) == PASSES * len(times), "the graph gave a wrong result")
    return statistics.median(times)


if __name__ == "__main__":
    Path(sys.argv[1]).write_text(json.dumps(_measure()))
