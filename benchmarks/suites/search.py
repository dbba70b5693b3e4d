"""The same matrix product, searched within a constraint and a budget. Neither side's imports are timed."""

from collections.abc import Iterator
from functools import partial
from importlib import import_module

from benchmarks import matmul
from benchmarks.bench import Bench
from benchmarks.rows import Reading, Row
from benchmarks.suites.tune import Contest

# The first finds the best variant most surely. The second is quicker, since it counts repeats against its budget.
_STRATEGIES = {"bayes_opt": "Bayesian optimisation", "genetic_algorithm": "genetic algorithm"}
_BEST = "the best of all"


def run(bench: Bench) -> Iterator[Row]:
    contest = Contest(bench)
    search = partial(contest.tune, space=matmul.LARGE_SPACE, where=matmul.CONSTRAINT)
    import_module("sklearn.ensemble")
    tuning, seconds = search(budget=matmul.BUDGET)
    for name, rival in zip(_STRATEGIES.values(), contest.ask_kernel_tuner(*_STRATEGIES), strict=True):
        yield from contest.rows(tuning, seconds, rival, 10, f", beside its {name}")

    best, note = Reading(problem="needs --whole-space"), ""
    if bench.scale.whole_space:
        everything, spent = search(budget=tuning.space_size)
        best = contest.time_winner(everything)
        note = f"Trying all took {spent.value:.0f} s, and found {everything.variants[0].settings['defines']}."
    work = f"The winner after {len(tuning.variants)}, beside the best of all {tuning.space_size:,}"
    yield Row(work, "us", contest.time_winner(tuning), {_BEST: best}, note=note).beat(_BEST, 1 / 1.03)
