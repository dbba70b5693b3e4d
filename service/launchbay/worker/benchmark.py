"""Times a run on the GPU's own clock, without the cost of launching."""

import statistics
import time
from collections.abc import Callable, Iterable
from typing import cast

from launchbay.binding import plan
from launchbay.devices.base import Gpu
from launchbay.worker.messages import Timings
from launchbay.worker.resources import Resources
from launchbay.worker.run import DeviceRun, TimeLimit

_FEWEST_SAMPLES = 3
_FEWEST_STEADY_SAMPLES = 15
_MOST_SAMPLES = 2000
_STEADY_SHARE, _STEADY_US = 0.002, 0.01  # the median's standard error at which sampling stops
_ERROR_PER_DEVIATION = 1.2533 * 1.4826  # of a normal sample's median, from its median absolute deviation
_CALIBRATION_SAMPLES = 7
_GATED_LAUNCHES = 256  # the driver's queue is not much longer, and a full one would block behind the gate
_GATE_CYCLES = 200_000_000
# Against CUPTI, a kernel between two events adds its own duration and this much, on H100 and H200 cards alike.
_DISPATCH_US = 0.97
_SHORTEST_KERNEL_US = 0.3


def _steady(samples: list[float]) -> bool:
    if len(samples) < _FEWEST_STEADY_SAMPLES or len(samples) % 5:
        return False
    median = statistics.median(samples)
    deviation = statistics.median(abs(sample - median) for sample in samples)
    return bool(_ERROR_PER_DEVIATION * deviation / len(samples) ** 0.5 <= max(_STEADY_SHARE * median, _STEADY_US))


class Stopwatch:
    def __init__(self, resources: Resources) -> None:
        self._resources = resources
        self._gpu = cast(Gpu, resources.device)
        self._tools = resources.tools
        self._flag = resources.scratch.bytes
        self._close_gate = self._tools.prepare("gate", 1, self._gpu.reach(resources.scratch.address), _GATE_CYCLES)

    def _time(self, starts: Iterable[Callable[[], None]]) -> None:
        """Launches wait behind a spinning kernel, so that the clock never sees the host hand them over."""
        self._flag[:4] = bytes(4)
        self._close_gate()
        self._gpu.start_clock()
        for count, start in enumerate(starts):
            start()
            if count == _GATED_LAUNCHES:
                self._flag[0] = 1
        self._gpu.stop_clock()
        self._flag[0] = 1
        self._gpu.synchronize()

    def _typical_us(self, starts: list[Callable[[], None]]) -> float:
        readings = []
        for _ in range(_CALIBRATION_SAMPLES):
            self._time(starts)
            readings.append(self._gpu.elapsed_us())
        return statistics.median(readings)

    def _overhead_us(self) -> float:
        """What the clock adds to a kernel's duration. On any card, an empty kernel bounds it."""
        empty_kernel = self._typical_us([self._tools.prepare("nothing", 1)])
        return min(self._typical_us([]) + _DISPATCH_US, empty_kernel - _SHORTEST_KERNEL_US)

    def measure(self, run: DeviceRun, settings: plan.Measurement, time_limit: TimeLimit) -> Timings:
        """Leaves the arrays as the last sample left them."""
        overhead = self._overhead_us()
        sweep_bytes = 2 * (self._resources.info.l2_cache_bytes or 0) if settings.cold else 0
        sweep = self._gpu.allocate(sweep_bytes)
        samples: list[float] = []
        give_up = time.monotonic() + settings.seconds
        try:
            while len(samples) < _FEWEST_SAMPLES or (
                time.monotonic() < give_up and len(samples) < _MOST_SAMPLES and not _steady(samples)
            ):
                run.reset()
                if sweep_bytes:
                    self._tools.call("evict", sweep_bytes // 16, sweep, sweep_bytes // 16, 1 << 32)
                time_limit.used = 0
                with time_limit:
                    self._time(run.starts())
                    run.settle()
                samples.append(max(self._gpu.elapsed_us() - overhead, 0.01))
                run.check_bands(time_limit)
                self._resources.printed.output.take()
        finally:
            self._gpu.free(sweep)
        steps = run.steps(repeated=False)
        steps = (step for step in steps if isinstance(step, plan.KernelLaunch))
        occupancy = min(
            (self._gpu.occupancy(run.modules[s.module], s.symbol, run.launches[s.number]) for s in steps), default=0.0
        )
        return Timings(samples, occupancy)
