"""The same matrix product, searched within a constraint and a budget."""

from collections.abc import Iterator

from benchmarks import matmul
from benchmarks.bench import Bench
from benchmarks.rows import Row
from benchmarks.suites.tune import contest


def run(bench: Bench) -> Iterator[Row]:
    return contest(bench, 10, space=matmul.LARGE_SPACE, where=matmul.CONSTRAINT, budget=matmul.BUDGET)
