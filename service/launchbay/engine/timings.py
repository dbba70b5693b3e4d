"""Turns a worker's samples into a reply's `benchmark`."""

import statistics

import numpy as np

from launchbay.protocol.requests import BenchmarkSettings
from launchbay.protocol.results import Benchmark, DeviceInfo
from launchbay.worker.messages import Done


def summarise(done: Done, settings: BenchmarkSettings | None, device: DeviceInfo) -> Benchmark | None:
    if done.timings is None or settings is None:
        return None
    samples = done.timings.samples_us
    median = statistics.median(samples)
    figures = [round(us, 3) for us in (median, min(samples), statistics.fmean(samples), float(np.std(samples, ddof=1)))]
    result = Benchmark(
        figures[0], figures[1], figures[2], figures[3], len(samples), settings.cache, done.timings.occupancy
    )
    if settings.flops and device.peak_float32_flops:
        result.flops_per_second = settings.flops / median * 1e6
        result.share_of_peak_flops = round(result.flops_per_second / device.peak_float32_flops, 4)
    if settings.bytes and device.peak_bytes_per_second:
        result.bytes_per_second = settings.bytes / median * 1e6
        result.share_of_peak_bandwidth = round(result.bytes_per_second / device.peak_bytes_per_second, 4)
    if done.reference_timings is not None:
        result.reference_us = round(statistics.median(done.reference_timings.samples_us), 3)
        result.speedup = round(result.reference_us / median, 4)
    return result
