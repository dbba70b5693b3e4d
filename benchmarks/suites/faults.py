"""A compiled kernel writes to an illegal address, and a vector add follows at once."""

import time
from collections.abc import Iterator
from functools import partial

import numpy as np

from benchmarks.bench import DRIVER, KCORAL, LAUNCHBAY, Bench
from benchmarks.rows import Reading, Row
from benchmarks.workloads import SMALL, additions, must_fault

SERVERS = (KCORAL,)


def _measure(bench: Bench, name: str, faults: int) -> tuple[Reading, Reading]:
    answers, next_launches = [], []
    try:
        caller = bench.connector(name)()
        sound = additions(lambda: caller)
        x = np.ones(SMALL, np.float32)
        for _ in range(faults):
            time.sleep(bench.scale.seconds / 2)
            next(sound).milliseconds()
            following = next(sound)
            answers.append(must_fault(partial(caller.launch, "fault", x, x)).milliseconds())
            next_launches.append(following.milliseconds())
    except Exception as error:
        failure = bench.explain(name, error)
        return failure, failure
    return Reading.median(answers), Reading.median(next_launches)


def _driver_alone(bench: Bench) -> Reading:
    return Reading.median([bench.ask(DRIVER, "benchmarks.peers.driver", {}) for _ in range(5)])


def run(bench: Bench) -> Iterator[Row]:
    bench.settle()
    answer, next_launch = _measure(bench, LAUNCHBAY, bench.scale.faults)
    # KCoral takes seconds to replace a worker, so it gets few enough faults to have warm ones left.
    their_answer, their_next_launch = _measure(bench, KCORAL, 3)
    floor = bench.read(DRIVER, _driver_alone, bench)
    yield Row("A fault answered", "ms", answer, {KCORAL: their_answer, DRIVER: floor}).beat(KCORAL, 10)
    yield Row("The launch after a fault", "ms", next_launch, {KCORAL: their_next_launch}).reach(5)
