"""Searching a space of settings."""

import itertools
import math

import numpy as np
import pytest

from launchbay import Client, InvalidRequest, Sweep, Tuning, random, zeros
from launchbay.client.search.proposals import Proposer
from launchbay.client.search.space import Space, formula
from launchbay.protocol.results import Benchmark, Variant, rank

SCALE = """__global__ void scale(const float* x, float* y, int n) {
    for (int i = (blockIdx.x * blockDim.x + threadIdx.x) * ITEMS, end = min(i + ITEMS, n); i < end; i++) y[i] = FACTOR * x[i];
}"""


def test_names_become_geometry_arguments_or_macros():
    lists = {"variants": [{"options": ["-O3"]}], "block": [64, 256], "TILE": ["4", "8"], "stride": [1]}
    space = Space(lists, "TILE * block < 2048", {"grid": formula("n / block, cdiv(9, TILE)")}, ["stride"], {"n": 512})
    assert [space.variant(point) for point in space.points[1:]] == [
        {"options": ["-O3"], "block": block, "defines": {"TILE": tile}, "args": {"stride": 1}, "grid": grid}
        for block, tile, grid in ((64, "8", [8, 2]), (256, "4", [2, 3]))
    ]


@pytest.mark.parametrize(
    ("lists", "where", "cause"),
    [
        ({"TILE": [1]}, "TILES > 0", 'Did you mean "TILE"?'),
        ({"TILE": [1]}, "TILE >", "not a formula"),
        ({"TILE": [0]}, "1 / TILE", "division by zero"),
        ({"TILE": [1]}, "1 << TILE - 2", "negative shift"),
        ({"TILE": [1]}, "max(each * TILES for each in (1, 2))", 'Did you mean "TILE"?'),
        ({"TILE": [1]}, "TILE > 1", "is empty"),
        ({"TILE": [1, 2]}, ["TILE > 1", lambda s: s["TILE"] < 2], "is empty"),
        ({"TILE": []}, None, "is empty"),
        ({"TILE": 8}, None, 'a list for "TILE"'),
        ({"defines": {"TILE": [8]}}, None, 'a list for "defines"'),
        ({"variants": [8]}, None, "must be a dict"),
    ],
)
def test_a_bad_space_names_its_cause(lists, where, cause):
    with pytest.raises(InvalidRequest) as refusal:
        Space(lists, where)
    assert cause in refusal.value.detail


@pytest.mark.parametrize(("grid", "wrong"), [("4 / TILE", "0.5"), ("2, 4 // TILE", "[2, 0]")])
def test_a_geometry_that_cannot_be_names_its_settings(grid, wrong):
    space = Space({"TILE": [8]}, None, {"shared_bytes": formula("0"), "grid": formula(grid)})
    with pytest.raises(InvalidRequest) as refusal:
        space.variant(space.points[0])
    assert f"grid comes to {wrong} for TILE=8" in refusal.value.detail


def test_options_are_a_field():
    assert Space({"options": [[], ["-O1"]]}).variant((1,)) == {"options": ["-O1"]}


def test_a_formula_may_call_methods_and_loop():
    where = "kernel.startswith('fast') and max(side * A for side in block) < 64"
    assert Space({"kernel": ["slow", "fast2"], "A": [2, 4]}, where, constants={"block": [16, 8]}).points == [(1, 0)]


def test_a_formula_sees_true_and_false():
    assert Space({"FAST": ["true", "false"]}, "not FAST").points == [(1,)]


def test_a_geometry_that_fails_late_costs_only_its_variant(gpu_server):
    calls = itertools.count()
    source = "__global__ void k(int* x) { *x = A * 0 + 1; }"
    with Client(gpu_server.url) as gpu:
        tuning = gpu.tune(
            source=source,
            args=[[0]],
            expect={"x": [1]},
            space={"A": range(40)},
            budget=10,
            threads=lambda _: int(next(calls) != 5),
        )
    assert [variant.status for variant in tuning.variants] == ["ok"] * 9 + ["invalid_request"]
    assert "threads comes to 0" in tuning.variants[-1].error["detail"]


def test_a_formula_sees_a_macro_as_its_number():
    space = Space({"A": ["-1", "0.5f", "2.", "3", "half"]}, "A in (-1, 0.5, 2, 'half')")
    assert [space.variant(point)["defines"]["A"] for point in space.points] == ["-1", "0.5f", "2.", "half"]
    spellings = ["0x10", "16u", "020", "0b10000", "+16UL", "1.6e1f", ".16E2"]
    assert len(Space({"A": [*spellings, "1e", "0", "016"]}, "A == 16").points) == len(spellings)


@pytest.mark.parametrize(("search", "cause"), [({"space": [1]}, "by name"), ({"budget": 1e3}, "whole number")])
def test_a_search_of_the_wrong_type_is_refused(gpu, search, cause):
    with pytest.raises(InvalidRequest, match=cause):
        gpu.tune(source=SCALE, **search)


def test_a_vast_space_is_sampled():
    points = Space(dict.fromkeys("ABCDEFGHIJKL", range(10))).points
    assert len(set(points)) == len(points) > 190_000


def test_proposals_find_the_best_of_ten_thousand_in_three_hundred():
    points = Space(dict.fromkeys("ABCD", range(10))).points
    best = (7, 2, 5, 8)

    def time(point):
        return None if point[0] + point[3] > 15 else 1 + math.dist(point, best)

    proposer, times = Proposer(points), {}
    proposer._random = np.random.default_rng(0)
    for _ in range(6):
        times |= {index: time(points[index]) for index in proposer.propose(times, 50)}
    assert len(times) == 300 and points.index(best) in times


def test_a_long_ranking_shows_its_top_rows_and_tells_variants_apart():
    def timed(index):
        return Variant(index, {"source": f"{'/' * 80}{index}"}, "ok", Benchmark(index + 1, 1, 1, 0, 9, "cold", 1))

    failed = [Variant(index, {"block": index}, "mismatch", None) for index in (40, 41)]
    tuning = Tuning(*rank([*failed, *map(timed, range(30))]), [], 1, None, 5000)
    lines = [line.split() for line in repr(tuning).splitlines()]
    assert [line[0] for line in lines[1:-2]] == [*(f"#{index}" for index in range(10)), "block=40"]
    assert " ".join(lines[-2]) == "tried 32 of 5,000: 30 ok, 2 mismatch" and lines[-1][:2] == ["best:", "#0"]
    assert repr(Sweep([({"n": 8}, tuning)])).splitlines()[1].split()[:2] == ["n=8", "#0"]
    assert "NO VARIANT IS CORRECT (mismatch)" in repr(Sweep([({"n": 8}, Tuning(*rank(failed), [], 1))]))


def launch(n):
    fields = {"source": SCALE, "args": {"x": random(n), "y": zeros(n), "n": n}, "benchmark": {"seconds": 0.01}}
    return fields | {"reference": {"threads": n}, "grid": lambda s: -(-s["n"] // (s["block"] * s["ITEMS"]))}


def test_a_search_keeps_to_its_budget_and_its_constraint(timer):
    seen = []
    space = {"ITEMS": range(1, 9), "block": [32, 64, 128, 256], "FACTOR": [2, 3]}
    tuning = timer.tune(**launch(4096), space=space, where="ITEMS != 5", budget=18, on_variant=seen.append)
    assert tuning.space_size == 56 and len({variant.index for variant in tuning.variants}) == 18
    assert sorted(variant.index for variant in seen) == sorted(variant.index for variant in tuning.variants)
    for variant in tuning.variants:
        defines = variant.settings["defines"]
        assert defines["ITEMS"] != 5 and variant.status == ("ok" if defines["FACTOR"] == 2 else "mismatch")


def test_a_sweep_tunes_each_size(timer):
    fields = launch(1 << 16) | {"args": lambda size: launch(size["n"])["args"], "defines": {"FACTOR": 2}}
    fields["reference"] = {"threads": lambda size: size["n"]}
    sweep = timer.sweep({"n": [100, 1 << 16]}, **fields, space={"ITEMS": [1, 4], "block": [64]})
    grids = {size["n"]: sorted(variant.settings["grid"] for variant in tuning.variants) for size, tuning in sweep}
    assert grids == {100: [1, 2], 1 << 16: [256, 1024]} and all(tuning for _, tuning in sweep)
