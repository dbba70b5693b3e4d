"""Variants of a tiled float32 matrix product, none compiled before, each verified and then timed with a warm cache."""

import time
from collections.abc import Iterator
from typing import Any, NamedTuple

from benchmarks import matmul
from benchmarks.bench import KERNEL_TUNER, LAUNCHBAY, Bench
from benchmarks.rows import Reading, Row
from benchmarks.timing import ensure
from benchmarks.workloads import blocks, ensure_equal
from launchbay import Tuning, zeros


def _block(settings: dict[str, int]) -> list[int]:
    return [settings[f"block_size_{axis}"] for axis in "xy"]


def _grid(settings: dict[str, int]) -> list[int]:
    return [blocks(matmul.SIDE, settings[f"block_size_{axis}"] * settings[f"tile_{axis}"]) for axis in "xy"]


class Rival(NamedTuple):
    seconds: Reading
    winner: Reading
    note: str


class Contest:
    def __init__(self, bench: Bench) -> None:
        bench.need_gpu()
        self._bench = bench
        a, b, self._product = matmul.matrices(matmul.SIDE)
        self._launch: dict[str, Any] = {"args": [a, b, zeros(a.shape), matmul.SIDE], "benchmark": {"cache": "warm"}}

    def tune(self, **search: Any) -> tuple[Tuning, Reading]:
        search |= self._launch | {"source": matmul.unseen_source(), "expect": {"c": self._product}}
        began = time.perf_counter()
        tuning = self._bench.client.tune(**search, block=_block, grid=_grid)
        seconds = time.perf_counter() - began
        rejected = [variant for variant in tuning.variants if variant.status != "ok"]
        ensure(not rejected, f"right variants were rejected: {rejected[:1]}")
        return tuning, Reading(seconds)

    def time_again(self, defines: dict[str, int]) -> Reading:
        fields = self._launch | {"source": matmul.unseen_source(), "defines": defines, "outputs": ["c"]}
        result = self._bench.client.launch(**fields, block=_block(defines), grid=_grid(defines))
        ensure_equal(result["c"], self._product)
        assert result.benchmark
        return Reading(result.benchmark.median_us, result.benchmark.samples)

    def time_winner(self, tuning: Tuning) -> Reading:
        return self._bench.read(LAUNCHBAY, self.time_again, tuning.variants[0].settings["defines"])

    def ask_kernel_tuner(self, *strategies: str) -> list[Rival]:
        question = {"side": matmul.SIDE, "strategies": strategies}
        note = "Kernel Tuner's quicker back end, {back_end}, made {runs} runs of {tried} variants, and chose {best}."
        try:
            return [
                Rival(Reading(answer["seconds"]), self.time_again(answer["best"]), note.format(**answer))
                for answer in self._bench.ask(KERNEL_TUNER, "benchmarks.peers.tuner", question)
            ]
        except Exception as error:
            failure = self._bench.explain(KERNEL_TUNER, error)
            return [Rival(failure, failure, "")] * max(1, len(strategies))

    def rows(self, tuning: Tuning, seconds: Reading, rival: Rival, factor: float, beside: str = "") -> Iterator[Row]:
        tried = f"{len(tuning.variants)} of {tuning.space_size:,}"
        work = f"Tune {tried} variants{beside}"
        yield Row(work, "s", seconds, {KERNEL_TUNER: rival.seconds}, note=rival.note).beat(KERNEL_TUNER, factor)
        work, note = (
            f"The winners after {tried}{beside}, both timed by Launchbay",
            f"Launchbay chose {tuning.variants[0].settings['defines']}.",
        )
        yield Row(work, "us", self.time_winner(tuning), {KERNEL_TUNER: rival.winner}, note=note).beat(
            KERNEL_TUNER, 0.97
        )


def run(bench: Bench) -> Iterator[Row]:
    contest = Contest(bench)
    tuning, seconds = contest.tune(space=matmul.SPACE)
    yield from contest.rows(tuning, seconds, contest.ask_kernel_tuner()[0], 4)
