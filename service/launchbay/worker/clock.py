"""Times launches on the GPU's own clock, without the cost of launching."""

import statistics
import time
from collections.abc import Callable, Iterable

from launchbay.devices.base import Access, Gpu
from launchbay.protocol.results import CacheState
from launchbay.worker.host import HostMemory
from launchbay.worker.tools import Tools

_CALIBRATION_SAMPLES = 9
_CALIBRATION_SECONDS = 0.25  # for which one calibration may serve
_GATED_LAUNCHES = 256  # the driver's queue is not much longer, and a full one would block behind the gate
_GATE_CYCLES = 200_000_000
# Against CUPTI, a kernel between two events adds its own duration and this much, on H100 and H200 cards alike.
_DISPATCH_US = 0.97
_SHORTEST_KERNEL_US = 0.3


class _Sweep:
    """Memory that is written or read to push all else out of the L2 cache."""

    def __init__(self, gpu: Gpu, tools: Tools, size: int) -> None:
        self._gpu = gpu
        self._access: Access = "write"
        self.address = gpu.allocate(size, protectable=True)
        self.write = tools.prepare("write_all", size // 16, self.address, size // 16)
        self.read = tools.prepare("read_all", size // 16, self.address, size // 16, 1 << 32)

    def allow(self, access: Access) -> None:
        if access != self._access:
            if access == "read":
                self.write()
            self._gpu.synchronize()
            self._gpu.protect(self.address, access)
            self._access = access


class Clock:
    def __init__(self, gpu: Gpu, tools: Tools, flag: HostMemory, l2_bytes: int) -> None:
        self._gpu = gpu
        self._tools = tools
        self._flag = flag.bytes
        self._close_gate = tools.prepare("gate", 1, gpu.reach(flag.address), _GATE_CYCLES)
        self._sweep_bytes = 2 * l2_bytes
        self._sweep: _Sweep | None = None
        self._overhead_us = 0.0
        self._calibrated = -_CALIBRATION_SECONDS

    def set_cache(self, cache: CacheState) -> None:
        """Before a run. A kernel can keep nothing in the swept memory, which is either overwritten or read-only."""
        if self._sweep is None and cache != "warm":
            self._sweep = _Sweep(self._gpu, self._tools, self._sweep_bytes)
        if self._sweep is not None:
            self._sweep.allow("write" if cache == "cold" else "read")
            if cache != "warm":
                (self._sweep.write if cache == "cold" else self._sweep.read)()

    def trim(self) -> None:
        if self._sweep is not None:
            self._gpu.free(self._sweep.address)
            self._sweep = None

    def time(self, starts: Iterable[Callable[[], None]]) -> None:
        """Launches wait behind a spinning kernel, so that the clock never sees the host hand them over."""
        self._flag[:4] = bytes(4)
        self._close_gate()
        try:
            self._gpu.start_clock()
            for count, start in enumerate(starts):
                start()
                if count == _GATED_LAUNCHES:
                    self._flag[0] = 1
            self._gpu.stop_clock()
        finally:
            self._flag[0] = 1
        self._gpu.synchronize()  # commands that reach the GPU while the clock runs can add to its reading

    def reading_us(self) -> float:
        """Of the last `time`."""
        return max(self._gpu.elapsed_us() - self._overhead_us, 0.01)

    def _typical_us(self, starts: list[Callable[[], None]]) -> float:
        readings = []
        for _ in range(_CALIBRATION_SAMPLES):
            self.time(starts)
            readings.append(self._gpu.elapsed_us())
        return statistics.median(readings)

    def calibrate(self, *, reuse: bool) -> None:
        """Find what the clock adds to a kernel's duration. On any card, an empty kernel bounds it."""
        if not reuse or time.monotonic() > self._calibrated + _CALIBRATION_SECONDS:
            empty_kernel = self._typical_us([self._tools.prepare("nothing", 1)])
            self._overhead_us = min(self._typical_us([]) + _DISPATCH_US, empty_kernel - _SHORTEST_KERNEL_US)
            self._calibrated = time.monotonic()
