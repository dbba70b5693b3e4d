"""Variants of a tiled float32 matrix product, none compiled before, each verified and then timed with a warm cache."""

import itertools
import time
from collections.abc import Iterator
from typing import Any

from benchmarks import matmul
from benchmarks.bench import KERNEL_TUNER, LAUNCHBAY, Bench
from benchmarks.rows import Reading, Row
from benchmarks.timing import ensure
from benchmarks.workloads import blocks, ensure_equal
from launchbay import zeros


def _variant(defines: dict[str, int], side: int) -> dict[str, Any]:
    block = [defines[f"block_size_{axis}"] for axis in "xy"]
    grid = [blocks(side, defines[f"block_size_{axis}"] * defines[f"tile_{axis}"]) for axis in "xy"]
    return {"defines": defines, "block": block, "grid": grid}


def run(bench: Bench) -> Iterator[Row]:
    bench.need_gpu()
    side = matmul.SIDE
    a, b, product = matmul.matrices(side)
    launch: dict[str, Any] = {
        "source": matmul.unseen_source(),
        "args": [a, b, zeros(a.shape), side],
        "benchmark": {"cache": "warm"},
    }
    combinations = itertools.product(*matmul.SPACE.values())
    variants = [_variant(dict(zip(matmul.SPACE, values, strict=True)), side) for values in combinations]

    began = time.perf_counter()
    tuning = bench.client.tune(**launch, expect={"c": product}, variants=variants)
    ours = Reading(time.perf_counter() - began)
    rejected = [variant for variant in tuning.variants if variant.status != "ok"]
    ensure(not rejected and len(tuning.variants) == len(variants), f"right variants were rejected: {rejected[:1]}")
    assert tuning.best

    def time_winner(defines: dict[str, int]) -> Reading:
        result = bench.client.launch(**launch, **_variant(defines, side), outputs=["c"])
        ensure_equal(result["c"], product)
        assert result.benchmark
        return Reading(result.benchmark.median_us, result.benchmark.samples)

    our_best = tuning.best.settings["defines"]
    setup, winners = "", f"Launchbay chose {our_best}."
    try:
        answer = bench.ask(KERNEL_TUNER, "benchmarks.peers.tuner", {"side": side})
        theirs, their_winner = Reading(answer["seconds"]), time_winner(answer["best"])
        setup = f"Kernel Tuner's quicker back end was {answer['back_end']}."
        winners += f" Kernel Tuner chose {answer['best']}."
    except Exception as error:
        theirs = their_winner = bench.explain(KERNEL_TUNER, error)
    work = f"Tune {len(variants)} variants, {side:,} x {side:,}"
    yield Row(work, "s", ours, {KERNEL_TUNER: theirs}, note=setup).beat(KERNEL_TUNER, 4)

    our_winner = bench.read(LAUNCHBAY, time_winner, our_best)
    row = Row("The winners, both timed by Launchbay", "us", our_winner, {KERNEL_TUNER: their_winner}, note=winners)
    ratio = row.ratio(KERNEL_TUNER)
    yield row.require("within 3%", None if ratio is None else abs(ratio - 1) <= 0.03)
