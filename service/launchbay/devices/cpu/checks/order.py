"""Which accesses of a block's threads are ordered by what they did to synchronize.

Time advances with each synchronization. Where this is not exact it takes more to be ordered than is, so it can miss
a race but never invents one: a signal counts for the whole warp that sends or receives it, and two lanes are ordered
once each has met some of its warp.
"""

from collections import defaultdict

import numpy as np

from launchbay.devices.cpu.checks.stamps import IN_FLIGHT, rank_of, time_of, warp_of
from launchbay.devices.cpu.ptx.syntax import Array
from launchbay.devices.cpu.shape import BatchShape


class ThreadOrder:
    def __init__(self, shape: BatchShape, alive: Array) -> None:
        self.now = 1
        self._shape, self._alive = shape, alive
        self._barrier_times = np.zeros(shape.count, np.int64)
        self._all_met = 0  # when every warp last met at once
        self._meeting_times = np.zeros(shape.threads.size, np.int64)
        # For each warp and each channel, up to what time it has heard of the accesses of each warp of its block.
        warps = shape.warps_per_block
        self._heard = np.zeros((shape.count * warps, warps), np.int64)
        self._channels: dict[object, Array] = defaultdict(lambda: np.zeros((shape.count, warps), np.int64))

    def pass_barrier(self, blocks: Array | slice) -> None:
        self.now += 1
        self._barrier_times[blocks] = self.now

    def meet_in_warps(self, threads: Array) -> None:
        self.now += 1
        if threads.size == self._meeting_times.size:
            self._all_met = self.now
        else:
            self._meeting_times[threads] = self.now

    def send(self, channel: object, threads: Array) -> None:
        """What the threads have done so far comes before what follows a `receive` on the channel."""
        self.now += 1
        warps = self._warps(threads)
        blocks, own = np.divmod(warps, self._shape.warps_per_block)
        np.maximum.at(self._channels[channel], blocks, self._heard[warps])
        self._channels[channel][blocks, own] = self.now

    def receive(self, channel: object, threads: Array) -> None:
        warps = self._warps(threads)
        sent = self._channels[channel][warps // self._shape.warps_per_block]
        self._heard[warps] = np.maximum(self._heard[warps], sent)

    def precedes(self, stamps: Array, threads: Array) -> Array:
        """Whether each earlier access comes before what the thread of the same block does now."""
        shape, times = self._shape, time_of(stamps)
        blocks = threads // shape.block_size
        earlier, warps = blocks * shape.block_size + rank_of(stamps), shape.warps[threads]
        ordered: Array = (earlier == threads) & (times != IN_FLIGHT)
        ordered |= times < np.maximum(self._barrier_times[blocks], self._heard[warps, warp_of(stamps)])
        met = (times < self._meeting_times[threads]) & ((times < self._meeting_times[earlier]) | ~self._alive[earlier])
        ordered |= (shape.warps[earlier] == warps) & (met | (times < self._all_met))
        return ordered

    def _warps(self, threads: Array) -> Array:
        return np.flatnonzero(np.bincount(self._shape.warps[threads]))
