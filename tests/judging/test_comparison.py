"""The rule by which elements pass."""

import numpy as np
import pytest

from launchbay.protocol.dtypes import DTYPES
from samples import UNTOUCHED, add, one, packed


def compare(server, got, expected, **fields):
    reply = server.launch(source=UNTOUCHED, threads=1, args=[packed(got)], expect={"x": packed(expected)}, **fields)
    return reply["verification"]["outputs"]["x"]


def test_the_report(server):
    report = server.launch(**add(expect={"c": [5, 7, 9]}))["verification"]["outputs"]["c"]
    assert report.pop("atol") == pytest.approx(7.188e-5, rel=1e-3)
    assert report == {
        "passed": True,
        "mismatches": 0,
        "max_abs_error": 0,
        "max_rel_error": 0,
        "rtol": 1e-5,
        "first": [],
    }


@pytest.mark.parametrize("dtype", [name for name in DTYPES if name != "bool"])
def test_the_device_agrees_with_the_rule_in_numpy(server, dtype):
    random = np.random.default_rng(5)
    wide = "complex128" if "complex" in dtype else "float64"
    size = (3, 1500)
    values = random.uniform(1, 100, size) + (1j * random.uniform(1, 100, size) if "complex" in dtype else 0)
    expected, got = (
        each.astype(DTYPES[dtype]) for each in (values, values * random.normal(1, 0.05, size).clip(0, 1.2))
    )
    error = np.abs(got.astype(wide) - expected.astype(wide))
    wrong = np.argwhere(error > 0.51 + 0.0613 * np.abs(expected.astype(wide)))
    report = compare(server, got, expected, tolerance={"rtol": 0.0613, "atol": 0.51})
    assert report["mismatches"] == len(wrong) > 10
    assert [each["index"] for each in report["first"]] == wrong[:10].tolist()
    assert report["max_abs_error"] == pytest.approx(error.max())
    assert report["max_rel_error"] == pytest.approx((error / np.abs(expected.astype(wide))).max())


@pytest.mark.parametrize("dtype", ["float8_e5m2", "float16", "bfloat16", "float32", "float64"])
def test_non_finite_values_equal_only_themselves(server, dtype):
    values = np.array([np.nan, np.inf, -np.inf, 1], DTYPES[dtype])
    report = compare(server, np.repeat(values, 4), np.tile(values, 4), tolerance={"rtol": 1e300, "atol": 1e300})
    assert (report["mismatches"], report["max_abs_error"]) == (12, "inf")
    assert report["first"][0] == {"index": [1], "got": "nan", "expected": "inf"}


def test_wide_integers_compare_exactly(server):
    big = np.array([2**63 - 1, 2**62], "int64")
    assert compare(server, big, big - [1, 0])["first"] == [{"index": [0], "got": 2**63 - 1, "expected": 2**63 - 2}]
    assert not compare(server, np.array([-1], "int64"), np.array([2**64 - 1], "uint64"))["passed"]
    assert compare(server, np.array([-3], "int8"), np.array([-3], "int64"))["passed"]


def test_a_lone_late_mismatch_is_found(server):
    expected = np.ones(1_200_001, "float32")
    got = expected.copy()
    got[-1] = 1.001
    assert compare(server, got, expected)["first"] == [{"index": [1_200_000], "got": 1.001, "expected": 1}]


@pytest.mark.parametrize("value", [1e-30, 1.0, 1e200])
def test_zeros_never_pass_however_sparse_or_scaled(server, value):
    expected = np.zeros(100_000)
    expected[77_777] = value
    report = compare(server, np.zeros(100_000), expected)
    assert report["mismatches"] == 1 and report["atol"] == pytest.approx(1e-9 * value)


def test_tolerances_by_name(server):
    request = add(expect={"c": [5, 7, 9.5], "a": [1, 2, 3.5]})
    outputs = server.launch(**request, tolerance={"c": {"atol": 0.6}})["verification"]["outputs"]
    assert (outputs["c"]["passed"], outputs["c"]["rtol"], outputs["a"]["passed"]) == (True, 0, False)
    server.refused("invalid_request", **request, tolerance={"d": {"atol": 1}})


@pytest.mark.parametrize(
    "fields",
    [
        {"expect": {"c": [5]}},
        {"expect": {"c": [[5, 7, 9]]}},
        {"expect": {"d": [1]}},
        {"expect": {}},
        {"strict": True},
        {"trials": 2},
    ],
)
def test_a_comparison_that_means_nothing_is_refused(cpu_server, fields):
    cpu_server.refused("invalid_request", **add(**fields))


@pytest.mark.parametrize("dtype", ["float8_e5m2", "float8_e4m3fn", "float16", "bfloat16", "float32"])
def test_correct_rounding_passes_at_every_size(server, dtype):
    random = np.random.default_rng(2)
    exponents = random.uniform(-160, 140, 2000) if "float32" in dtype or "bf" in dtype else random.uniform(-30, 8, 2000)
    expected = random.choice([-1, 1], 2000) * 2**exponents
    with np.errstate(over="ignore"):
        assert compare(server, expected.astype(DTYPES[dtype]), expected)["passed"]


def test_float8_may_fall_on_the_other_side_of_a_tie_only_now_and_then(server):
    expected = np.random.default_rng(3).uniform(1, 100, 1024).astype(DTYPES["float8_e4m3fn"])
    for count, passed in ((2, True), (100, False)):
        got = expected.view("uint8") + (np.arange(1024) < count).astype("uint8")
        args = [packed(got), {"shape": [1024], "dtype": "float8_e4m3fn", "empty": True, "reinterpret": True}]
        request = one("y[threadIdx.x] = x[threadIdx.x];", "const uint8_t* x, uint8_t* y", threads=1024, block=1024)
        reply = server.launch(**request, args=args, expect={"y": packed(expected)}, outputs=[])
        assert reply["verification"]["passed"] == passed


@pytest.mark.parametrize("ulps", [1, 3, 40])
def test_doing_nothing_or_the_opposite_never_passes(server, ulps):
    before = np.random.default_rng(4).uniform(1.1, 1.9, 1000).astype("float32")
    expected = (before.view("int32") + ulps).view("float32")
    source = "__global__ void k(int* x, int by) { x[threadIdx.x] += by; }"
    for by in (ulps, 0, -ulps):
        args = [packed(before) | {"reinterpret": True}, by]
        reply = server.launch(source=source, grid=1, block=1000, args=args, expect={"x": packed(expected)}, outputs=[])
        report = reply["verification"]["outputs"]["x"]
        assert report["passed"] == (by == ulps) == (not report["first"])


def test_a_long_sum_passes_in_the_worst_order_and_fails_without_a_term(server):
    """The kernel only writes the sum that NumPy made, one term after another."""
    for seed in range(8):
        x = np.random.default_rng(seed).uniform(-1, 1, 1 << 18).astype("float32")
        for total, passed in ((np.cumsum(x)[-1], True), (x.sum() - x.max() / 4, False)):
            args = [packed(x), {"shape": [1], "empty": True}, float(total)]
            request = one("y[0] = total;", "const float* x, float* y, float total", args=args)
            reply = server.launch(**request, expect={"y": [x.sum(dtype="float64")]})
            assert reply["verification"]["passed"] == passed
