"""How long the driver itself takes to report an illegal address, in a process that does nothing else."""

import json
import os
import sys
import time
from pathlib import Path

from benchmarks.workloads import ADD, SMALL


def _milliseconds_to_fault() -> float:
    import cupy

    x = cupy.ones(SMALL, "float32")
    kernel = cupy.RawModule(code=ADD).get_function("fault")
    cupy.cuda.runtime.deviceSynchronize()
    start = time.perf_counter()
    kernel((1,), (1,), (x, x, x, cupy.int32(SMALL)))
    try:
        cupy.cuda.runtime.deviceSynchronize()
    except cupy.cuda.runtime.CUDARuntimeError:
        return 1000 * (time.perf_counter() - start)
    raise AssertionError("the fault went unreported")


if __name__ == "__main__":
    Path(sys.argv[1]).write_text(json.dumps(_milliseconds_to_fault()))
    os._exit(0)  # the context is lost, so nothing in it can be freed
