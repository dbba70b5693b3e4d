"""The time to start, and the memory held. Memory is measured on a new server, after every other has stopped."""

import itertools
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np

from benchmarks.bench import KCORAL, LAUNCHBAY, Bench
from benchmarks.machine import used_gpu_bytes
from benchmarks.rows import Reading, Row
from benchmarks.servers import Server
from benchmarks.workloads import LaunchbayCaller, additions, ensure_equal

SERVERS = (KCORAL,)
_GIB = 1 << 30


def _gpu_gib(bench: Bench) -> Reading:
    bench.need_gpu()
    return Reading(used_gpu_bytes(bench.device.id) / _GIB)


def _peak_share(server: Server, caller: LaunchbayCaller, request_bytes: int) -> Reading:
    """The rise in the service's memory during a vector add, as a multiple of its three arrays."""
    a = np.arange(request_bytes // 8, dtype=np.float32)
    idle = server.memory_bytes()
    with ThreadPoolExecutor(1) as thread:
        launch = thread.submit(caller.launch, "add", a, a.copy())
        readings = [server.memory_bytes()]
        while not launch.done():
            readings.append(server.memory_bytes())
    ensure_equal(launch.result(), a + a)
    return Reading((max(readings) - idle) / (3 * a.nbytes), len(readings))


def run(bench: Bench) -> Iterator[Row]:
    theirs = bench.read(KCORAL, lambda: Reading(bench.peer(KCORAL).start_seconds))
    note = "Each server's first start in the run. KCoral's overlaps other suites, and includes its eight workers."
    yield Row("Start to ready", "s", Reading(bench.server.start_seconds), {KCORAL: theirs}, note=note).beat(KCORAL, 10)

    bench.settle()
    bench.stop_servers()
    time.sleep(bench.scale.seconds)  # for the driver to take back their memory
    before = bench.read(LAUNCHBAY, _gpu_gib, bench)
    server = bench.start_launchbay(keys="only")
    yield Row("Start to ready, with its files in the page cache", "s", Reading(server.start_seconds)).reach(3)

    open_caller = partial(LaunchbayCaller, server.url, "only")
    for attempt in itertools.islice(additions(open_caller), 3):
        attempt.milliseconds()
    time.sleep(bench.scale.seconds)  # for the spare worker to start
    held = bench.read(LAUNCHBAY, _gpu_gib, bench)
    if held.value is not None and before.value is not None:
        held.value -= before.value
    yield Row("GPU memory when idle, one key", "GiB", held).reach(1.5)
    yield Row("Host memory when idle, one key", "GiB", Reading(server.memory_bytes() / _GIB))

    size = bench.scale.large_bytes
    peak = bench.read(LAUNCHBAY, _peak_share, server, open_caller(), size)
    note = "The rise in PSS over all the service's processes, against the two inputs and the output."
    yield Row(f"Peak host memory for a {size >> 20:,} MiB request", "x its arrays", peak, note=note).reach(1.25)
