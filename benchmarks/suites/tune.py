"""Variants of a tiled float32 matrix product, none compiled before, each verified and then timed with a warm cache."""

import time
from collections.abc import Iterator
from typing import Any

from benchmarks import matmul
from benchmarks.bench import KERNEL_TUNER, LAUNCHBAY, Bench
from benchmarks.rows import Reading, Row
from benchmarks.timing import ensure
from benchmarks.workloads import blocks, ensure_equal
from launchbay import zeros


def _block(settings: dict[str, int]) -> list[int]:
    return [settings[f"block_size_{axis}"] for axis in "xy"]


def _grid(settings: dict[str, int]) -> list[int]:
    return [blocks(matmul.SIDE, settings[f"block_size_{axis}"] * settings[f"tile_{axis}"]) for axis in "xy"]


def contest(bench: Bench, factor: float, **search: Any) -> Iterator[Row]:
    bench.need_gpu()
    side, large = matmul.SIDE, "budget" in search
    a, b, product = matmul.matrices(side)
    launch: dict[str, Any] = {
        "source": matmul.unseen_source(),
        "args": [a, b, zeros(a.shape), side],
        "benchmark": {"cache": "warm"},
    }
    began = time.perf_counter()
    tuning = bench.client.tune(**launch, **search, block=_block, grid=_grid, expect={"c": product})
    ours = Reading(time.perf_counter() - began)
    rejected = [variant for variant in tuning.variants if variant.status != "ok"]
    ensure(not rejected, f"right variants were rejected: {rejected[:1]}")
    assert tuning.best

    def time_winner(defines: dict[str, int]) -> Reading:
        result = bench.client.launch(
            **launch, defines=defines, block=_block(defines), grid=_grid(defines), outputs=["c"]
        )
        ensure_equal(result["c"], product)
        assert result.benchmark
        return Reading(result.benchmark.median_us, result.benchmark.samples)

    our_best = tuning.best.settings["defines"]
    setup, winners = "", f"Launchbay chose {our_best}."
    try:
        answer = bench.ask(KERNEL_TUNER, "benchmarks.peers.tuner", {"side": side, "large": large})
        theirs, their_winner = Reading(answer["seconds"]), time_winner(answer["best"])
        setup = f"Kernel Tuner tried {answer['tried']}, with its quicker back end, {answer['back_end']}."
        winners += f" Kernel Tuner chose {answer['best']}."
    except Exception as error:
        theirs = their_winner = bench.explain(KERNEL_TUNER, error)
    work = f"Tune {len(tuning.variants)} of {tuning.space_size:,} variants, {side:,} x {side:,}"
    yield Row(work, "s", ours, {KERNEL_TUNER: theirs}, note=setup).beat(KERNEL_TUNER, factor)

    our_winner = bench.read(LAUNCHBAY, time_winner, our_best)
    row = Row("The winners, both timed by Launchbay", "us", our_winner, {KERNEL_TUNER: their_winner}, note=winners)
    yield row.beat(KERNEL_TUNER, 0.97)


def run(bench: Bench) -> Iterator[Row]:
    return contest(bench, 4, space=matmul.SPACE)
