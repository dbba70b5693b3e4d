"""Times work from one process or many. Every result is checked, and never while the clock runs."""

import itertools
import multiprocessing
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from multiprocessing.synchronize import Barrier, Event
from threading import BrokenBarrierError
from typing import Any

from benchmarks.rows import Reading

_PATIENCE_SECONDS = 40


class WrongResult(Exception):
    pass


def ensure(condition: object, complaint: str) -> None:
    if not condition:
        raise WrongResult(complaint)


@dataclass
class Attempt:
    run: Callable[[], Any]
    check: Callable[[Any], None]

    def milliseconds(self) -> float:
        start = time.perf_counter()
        result = self.run()
        elapsed = time.perf_counter() - start
        self.check(result)
        return elapsed * 1000


Attempts = Iterator[Attempt]
Workload = Callable[[], Attempts]  # picklable, so that each process opens its own connection


def latency(attempts: Attempts, seconds: float, *, warmups: int = 2, fewest: int = 3) -> Reading:
    """The median time of as many attempts as fit."""
    for attempt in itertools.islice(attempts, warmups):
        attempt.milliseconds()
    times = []
    deadline = time.monotonic() + seconds
    for attempt in attempts:
        times.append(attempt.milliseconds())
        if len(times) >= fewest and time.monotonic() > deadline:
            break
    return Reading.median(times)


_start: Barrier
_stop: Event


def _join_crowd(start: Barrier, stop: Event) -> None:
    global _start, _stop
    _start, _stop = start, stop


def _take_part(workload: Workload, seconds: float) -> tuple[int, float, float]:
    attempts = workload()
    next(attempts).milliseconds()
    _start.wait(_PATIENCE_SECONDS)
    finished = []
    began = time.monotonic()
    for attempt in attempts:
        finished.append((attempt.check, attempt.run()))
        if time.monotonic() > began + seconds or (len(finished) % 16 == 0 and _stop.is_set()):
            break
    ended = time.monotonic()
    _start.wait(_PATIENCE_SECONDS + seconds)
    for check, result in finished:
        check(result)
    return len(finished), began, ended


def _report_part(workload: Workload, seconds: float) -> tuple[int, float, float] | None:
    try:
        return _take_part(workload, seconds)
    except BrokenBarrierError:
        return None  # another process has the reason
    except Exception as error:
        _start.abort()
        # Not every library's exceptions survive pickling.
        raise (WrongResult if isinstance(error, WrongResult) else RuntimeError)(repr(error)) from error


@contextmanager
def crowd(workloads: Sequence[Workload], seconds: float) -> Iterator[Callable[[], Reading]]:
    """Runs each workload in a process, until the time or the block is over. Yields a wait for their joint rate."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["benchmarks.workloads"])
    start, stop = context.Barrier(len(workloads) + 1), context.Event()
    with context.Pool(len(workloads), _join_crowd, (start, stop)) as pool:
        pending = pool.starmap_async(_report_part, [(workload, seconds) for workload in workloads], chunksize=1)

        def meet(patience: float) -> None:
            try:
                start.wait(patience)
            except BrokenBarrierError:
                pending.get(_PATIENCE_SECONDS)
                raise

        def joint_rate() -> Reading:
            if not pending.ready():
                meet(seconds + _PATIENCE_SECONDS)
            counts, starts, ends = zip(*filter(None, pending.get(_PATIENCE_SECONDS)), strict=True)
            return Reading(sum(counts) / (max(ends) - min(starts)), sum(counts))

        meet(_PATIENCE_SECONDS)
        yield joint_rate
        stop.set()
        joint_rate()


def rate(workloads: Sequence[Workload], seconds: float) -> Reading:
    with crowd(workloads, seconds) as joint_rate:
        return joint_rate()
