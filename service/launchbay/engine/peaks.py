"""The most operations a second that a device can do in the arithmetic that a launch uses."""

import re
from collections.abc import Iterator

from launchbay.binding.binder import PreparedLaunch
from launchbay.binding.plan import KernelLaunch, LauncherCall, Loop, is_untimed
from launchbay.compiler.arithmetic import TENSOR
from launchbay.compiler.service import Compiler
from launchbay.protocol.results import Benchmark, DeviceInfo


def _tensor(**multiples: float) -> dict[str, float]:
    return {f"{TENSOR} {dtype}": multiple for dtype, multiple in multiples.items()}


# Dense rates by compute capability, as multiples of the float32 peak. Where the cards of one capability differ, as the
# tensor cores of 8.6 and 8.9 do, there is no entry, and so no share.
_DATA_CENTRE = {"float64": 1 / 2, "float16": 2, "bfloat16": 2}
_MULTIPLES: dict[str, dict[str, float]] = {
    "7.0": {"float64": 1 / 2, "float16": 2} | _tensor(float16=8),
    "7.5": {"float64": 1 / 32, "float16": 2},
    "8.0": _DATA_CENTRE | {"float16": 4} | _tensor(float64=1, tf32=8, float16=16, bfloat16=16, int8=32),
    "8.6": {"float64": 1 / 64},
    "8.9": {"float64": 1 / 64},
    "9.0": _DATA_CENTRE | _tensor(float64=1, tf32=8, float16=16, bfloat16=16, int8=32, float8=32),
    "10.0": {"float64": 1 / 2},
    "12.0": {"float64": 1 / 64},
}
_CUT_DOWN = re.compile(r"\b(?:H20|H800)\b")  # these have less of some units than their capability's other cards


def _timed_work(loop: Loop) -> Iterator[KernelLaunch | None]:
    """None stands for work whose code is not known, such as a PyTorch operator's."""
    for step in loop.body:
        if isinstance(step, Loop):
            yield from _timed_work(step)
        elif isinstance(step, LauncherCall):
            yield from (each for each in step.work if isinstance(each, KernelLaunch))
        elif not is_untimed(step):
            yield step if isinstance(step, KernelLaunch) else None


async def arithmetic_of(compiler: Compiler, owner: str, launch: PreparedLaunch) -> frozenset[str]:
    """The main kinds of arithmetic of all the launch's kernels. It is empty where those of any are unknown."""
    kinds: frozenset[str] = frozenset()
    for step in _timed_work(launch.plan.run.program):
        found = await compiler.arithmetic(owner, launch.artifacts[step.module]) if step else {}
        if step is None or step.symbol not in found:
            return frozenset()
        kinds |= found[step.symbol]
    return kinds


def add_flops_peak(timed: Benchmark, kinds: frozenset[str], device: DeviceInfo) -> None:
    """Names the fastest of the kinds, and gives the share of its peak. An unknown peak may be the highest."""
    if not (kinds and timed.flops_per_second and device.peak_float32_flops):
        return
    multiples = {"float32": 1.0} | (
        {} if _CUT_DOWN.search(device.name) else _MULTIPLES.get(device.compute_capability, {})
    )
    timed.arithmetic = max(sorted(kinds), key=lambda kind: (multiples.get(kind, float("inf")), TENSOR in kind))
    peak = multiples.get(timed.arithmetic, 0) * device.peak_float32_flops
    if timed.flops_per_second <= peak:  # a higher rate shows that the kernel does not do the operations as counted
        timed.peak_flops_per_second = peak
        timed.share_of_peak_flops = float(f"{timed.flops_per_second / peak:.4g}")
