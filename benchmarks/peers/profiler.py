"""Kernel durations from CUPTI's activity records, through PyTorch's profiler, in a process of their own.

As in a Launchbay sample, the arrays are written just before each launch. Twice the L2's size is then written for a
cold cache, or read for a clean one. The launch waits behind a busy kernel, so that the GPU is not idle before it.
"""

import json
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.profiler import ProfilerActivity, profile

from benchmarks.timing import ensure

_SAMPLES = 21
_WAIT_CYCLES = 200_000
_MARGIN_SECONDS = 0.1  # the profiler drops records whose clock puts them outside its window


def _repeat(module: Any, launch: dict[str, Any], sweep: torch.Tensor) -> None:
    kernel = module.get_function(launch["kernel"])
    x, y = torch.empty(2, launch["n"], device="cuda")
    pointers = (np.uint64(x.data_ptr()), np.uint64(y.data_ptr()))
    arguments = (*pointers, np.int32(launch["n"]), np.int32(launch["rounds"]), np.float32(1))
    for _ in range(_SAMPLES):
        torch.arange(launch["n"], dtype=torch.float32, device="cuda", out=x)
        y.zero_()
        if launch["cache"] == "cold":
            sweep.zero_()
        elif launch["cache"] == "clean":
            sweep.sum()
        torch.cuda._sleep(_WAIT_CYCLES)
        kernel((launch["grid"],), (launch["block"],), arguments)
    ensure(torch.equal(y, 2 * x), f"{launch} gave a wrong output")


def _durations(cubin: str, launches: list[dict[str, Any]]) -> list[list[float]]:
    import cupy  # after PyTorch, whose CUDA libraries it then shares

    sweep = torch.zeros(2 * torch.cuda.get_device_properties(0).L2_cache_size // 4, device="cuda")
    module = cupy.RawModule(path=cubin)
    _repeat(module, launches[0], sweep)
    with profile(activities=[ProfilerActivity.CUDA]) as profiler:
        time.sleep(_MARGIN_SECONDS)
        for launch in launches:
            _repeat(module, launch, sweep)
        time.sleep(_MARGIN_SECONDS)
    trace = Path(cubin).with_suffix(".trace.json")
    profiler.export_chrome_trace(str(trace))
    names = {launch["kernel"] for launch in launches}
    events = json.loads(trace.read_text())["traceEvents"]
    records = sorted(
        (each["ts"], each["dur"]) for each in events if each.get("cat") == "kernel" and each["name"] in names
    )
    ensure(
        len(records) == _SAMPLES * len(launches), f"{len(records)} records for {len(launches)} x {_SAMPLES} launches"
    )
    durations = [duration for _, duration in records]
    return [durations[start : start + _SAMPLES] for start in range(0, len(durations), _SAMPLES)]


if __name__ == "__main__":
    file = Path(sys.argv[1])
    file.write_text(json.dumps(_durations(**json.loads(file.read_text()))))
