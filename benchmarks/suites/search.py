"""The same matrix product, searched within a constraint and a budget. Neither side's imports are timed."""

from collections.abc import Iterator
from functools import partial
from importlib import import_module

from benchmarks import matmul
from benchmarks.bench import Bench
from benchmarks.rows import Reading, Row
from benchmarks.suites.tune import Contest

_BEST = "the best of all"


def run(bench: Bench) -> Iterator[Row]:
    contest = Contest(bench)
    search = partial(contest.tune, space=matmul.LARGE_SPACE, where=matmul.CONSTRAINT)
    import_module("sklearn.ensemble")
    tuning, seconds = search(budget=matmul.BUDGET)
    rival = contest.ask_kernel_tuner(large=True)
    yield from contest.rows(tuning, seconds, rival, 10)
    # Kernel Tuner spends about half of its budget on variants that it has tried before, and has no need to compile.
    if 0 < rival.tried < matmul.BUDGET:
        yield from contest.rows(*search(budget=rival.tried), rival._replace(note="As many as Kernel Tuner tried."), 10)

    best, note = Reading(problem="needs --whole-space"), ""
    if bench.scale.whole_space:
        everything, spent = search(budget=tuning.space_size)
        best = contest.time_winner(everything)
        note = f"Trying all took {spent.value:.0f} s, and found {everything.variants[0].settings['defines']}."
    work = f"The winner after {len(tuning.variants)}, beside the best of all {tuning.space_size:,}"
    yield Row(work, "us", contest.time_winner(tuning), {_BEST: best}, note=note).beat(_BEST, 1 / 1.03)
