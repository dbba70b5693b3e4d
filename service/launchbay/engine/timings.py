"""Turns a worker's samples into a reply's `benchmark`."""

import math
import statistics

import numpy as np

from launchbay.binding.binder import PreparedLaunch
from launchbay.engine.peaks import add_flops_peak
from launchbay.protocol.results import Benchmark
from launchbay.worker.messages import Done

_CLOCK_STEP_US = 0.032


def _median_bounds(samples: list[float]) -> tuple[float, float]:
    """Two of the samples between which the true median lies with 95% confidence, whatever their distribution."""
    ordered = sorted(samples)
    outside = max(0, math.floor((len(ordered) - 1 - 1.96 * math.sqrt(len(ordered))) / 2))
    least = ordered[outside]
    return max(least - _CLOCK_STEP_US / 2, least / 2), ordered[-1 - outside] + _CLOCK_STEP_US / 2


def summarise(done: Done, launch: PreparedLaunch) -> Benchmark | None:
    settings, device = launch.request.benchmark, launch.device
    if done.timings is None or settings is None:
        return None
    samples = done.timings.samples_us
    median = statistics.median(samples)
    deviation = float(np.std(samples, ddof=1)) if len(samples) > 1 else 0.0
    figures = [round(us, 3) for us in (median, min(samples), statistics.fmean(samples), deviation)]
    result = Benchmark(
        figures[0], figures[1], figures[2], figures[3], len(samples), settings.cache, done.timings.occupancy
    )
    if done.timings.operator_us is not None:
        result.operator_us = round(min(done.timings.operator_us, median), 3)
    if settings.flops:
        result.flops_per_second = settings.flops / median * 1e6
        add_flops_peak(result, launch.arithmetic, device)
    if settings.bytes and device.peak_bytes_per_second:
        result.bytes_per_second = settings.bytes / median * 1e6
        result.peak_bytes_per_second = device.peak_bytes_per_second
        result.share_of_peak_bandwidth = round(result.bytes_per_second / device.peak_bytes_per_second, 4)
    if done.reference_timings is not None:
        result.reference_us = round(statistics.median(done.reference_timings.samples_us), 3)
        result.speedup = round(result.reference_us / median, 4)
        (least, most), (their_least, their_most) = map(_median_bounds, (samples, done.reference_timings.samples_us))
        result.speedup_interval = round(their_least / most, 4), round(their_most / least, 4)
    return result
