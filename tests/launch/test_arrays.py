"""Every dtype and every kind of content."""

import hashlib

import ml_dtypes
import numpy as np
import pytest

from launchbay.protocol.dtypes import COMPONENTS, DTYPES, FLOATS, INTEGERS
from samples import UNTOUCHED, add, made, one, packed

NARROW = ["float16", "bfloat16", "float8_e4m3fn", "float8_e5m2"]


@pytest.mark.parametrize("dtype", DTYPES)
def test_data_and_fill_of_every_dtype_come_back(server, dtype):
    data = [[1, 0], [0, 1]] if dtype not in COMPONENTS else [[[1, 2], [3, 4]], [[5, 6], [7, 8]]]
    assert server.output("x", source=UNTOUCHED, threads=1, args=[{"dtype": dtype, "data": data}]) == data
    fill = [1, -2] if dtype in COMPONENTS else 1
    assert (
        server.output("x", source=UNTOUCHED, threads=1, args=[{"dtype": dtype, "shape": 3, "fill": fill}]) == [fill] * 3
    )


@pytest.mark.parametrize("dtype", sorted(INTEGERS))
def test_integers_are_exact_to_their_limits(server, dtype):
    low, high = int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)
    assert made(server, dtype=dtype, data=[low, high, 1.0, high - 1]).tolist() == [low, high, 1, high - 1]
    assert made(server, dtype=dtype, shape=3, range={"start": high, "step": -1}).tolist() == [high, high - 1, high - 2]
    for unfit in (low - 1, high + 1, 0.5, "nan", "inf"):
        server.refused("argument_mismatch", source=UNTOUCHED, threads=1, args=[{"dtype": dtype, "data": [0, unfit]}])


def test_a_value_that_does_not_fit_is_named(server):
    detail = server.refused("argument_mismatch", **one("", "unsigned char* x", args=[[[1, 2], [257, 4]]]))["detail"]
    assert "257 at index [1, 0]" in detail and "uint8" in detail and "0 to 255" in detail


@pytest.mark.parametrize("dtype", sorted(FLOATS))
def test_only_overflow_does_not_fit_a_float(server, dtype):
    largest = float(ml_dtypes.finfo(DTYPES[dtype]).max)
    assert made(server, dtype=dtype, data=[largest, 1e-320]).astype(float)[0] == largest
    if dtype != "float64":
        server.refused("argument_mismatch", source=UNTOUCHED, threads=1, args=[{"dtype": dtype, "data": [largest * 2]}])


def test_narrow_floats_round_once(server):
    just_above_a_tie = 1 + 2**-8 + 2**-40
    assert float(made(server, dtype="bfloat16", data=[just_above_a_tie])[0]) == 1 + 2**-7
    assert float(made(server, dtype="bfloat16", shape=1, range={"start": just_above_a_tie})[0]) == 1 + 2**-7


@pytest.mark.parametrize("dtype", NARROW)
def test_the_device_rounds_as_numpy_does(server, dtype):
    tiny = float(ml_dtypes.finfo(DTYPES[dtype]).smallest_subnormal)
    for start, step in [(-500 * tiny / 4, tiny / 4), (-400, 0.8125)]:
        expected = (start + step * np.arange(1000)).astype(np.float32).astype(DTYPES[dtype])
        assert (
            made(server, dtype=dtype, shape=1000, range={"start": start, "step": step}).tobytes() == expected.tobytes()
        )


def test_non_finite_values_are_words_in_replies(server):
    data = [["nan", 1.5], ["-inf", "inf"]]
    for dtype in ("float16", "float32", "float64"):
        assert server.output("x", source=UNTOUCHED, threads=1, args=[{"dtype": dtype, "data": data}]) == data
    server.refused("argument_mismatch", source=UNTOUCHED, threads=1, args=[{"dtype": "float8_e4m3fn", "data": ["inf"]}])


@pytest.mark.parametrize("shape", [[], [0], [2, 0, 3], [70_001], [3, 40_000], [300, 2, 101]])
def test_lists_are_nested_by_shape(server, shape):
    expected = np.arange(int(np.prod(shape)), dtype="int32").reshape(shape).tolist()
    array = {"dtype": "int32", "shape": shape, "range": {}}
    assert server.output("x", source=UNTOUCHED, threads=1, args=[array]) == expected


def test_long_lists_give_what_short_ones_do(server):
    values = np.random.default_rng(0).integers(-(2**63), 2**63, (200, 300))
    np.testing.assert_array_equal(made(server, dtype="int64", data=values.tolist()), values)
    floats = np.random.default_rng(0).standard_normal(60_000)
    np.testing.assert_array_equal(made(server, dtype="float32", data=floats.tolist()), floats.astype("float32"))


@pytest.mark.parametrize(
    ("array", "cause"),
    [
        ([[1, 2], [3]], "ragged"),
        ([1, None], "null"),
        ([1, "2"], "where a number belongs"),
        ({"data": [1, 2, 3], "shape": [2, 2]}, "shape [2, 2]"),
        ({"data": [[1, 2, 3], [4, 5, 6]], "shape": [3, 2]}, "shape [2, 3]"),
        ({"base64": "AAA"}, "base64"),
        ({"base64": "AAAA"}, "3 bytes"),
        ({}, '"shape"'),
        ({"shape": [1], "range": {"start": "nan"}}, "finite"),
        ({"shape": [1], "random": {"low": 1, "high": 1}}, "no value"),
        ({"shape": [1], "random": {"distribution": "permutation"}}, "integer"),
        ({"array": "y"}, "does not have"),
        ({"dtype": "float64", "data": [1]}, "reinterpret"),
    ],
)
def test_an_unfit_array_is_explained(cpu_server, array, cause):
    problem = cpu_server.refused("argument_mismatch", **one("", args=[array]))
    assert cause in problem["detail"] and (problem["argument"], problem["signature"]) == ("x", "k(float* x)")


def test_reinterpreting_passes_the_bytes(server):
    bits = {"dtype": "uint32", "data": [0x3F800000], "reinterpret": True}
    assert server.output("x", **one("x[0] *= 2;", args=[bits])) == [0x40000000]


def test_random_distributions(server):
    def draw(dtype, **random):
        return made(server, dtype=dtype, shape=40_000, random={"seed": 1} | random).astype(float)

    uniform = draw("float32")
    assert uniform.min() >= -1 and uniform.max() < 1 and uniform.std() == pytest.approx(3**-0.5, rel=0.02)
    normal = draw("float64", distribution="normal", mean=3, std=2)
    assert (normal.mean(), normal.std()) == pytest.approx((3, 2), rel=0.02)
    assert np.mean(np.abs(normal - 3) > 4) == pytest.approx(0.0455, rel=0.1)
    assert set(draw("int8", low=-3, high=4)) == set(range(-3, 4))
    assert set(draw("bool")) == {0, 1}
    order = draw("int32", distribution="permutation")
    assert sorted(order) == list(range(40_000)) and abs(np.corrcoef(order, range(40_000))[0, 1]) < 0.03


@pytest.mark.parametrize("dtype", NARROW)
def test_rounding_never_reaches_the_exclusive_end(server, dtype):
    values = made(server, dtype=dtype, shape=20_000, random={"seed": 2, "low": 0.3, "high": 1}).astype(float)
    assert values.min() >= 0.3 and values.max() < 1


def test_a_seed_gives_the_same_values_on_every_device_and_in_every_release(server):
    digest = hashlib.sha256()
    for dtype, random in [
        *((dtype, {}) for dtype in sorted(FLOATS)),
        *((dtype, {"distribution": "normal"}) for dtype in ("bfloat16", "float32", "float64", "complex64")),
        ("uint64", {"low": 0, "high": 2**64}),
        ("int16", {"distribution": "permutation"}),
    ]:
        digest.update(made(server, dtype=dtype, shape=5000, random={"seed": 7} | random).tobytes())
    assert digest.hexdigest()[:16] == "83033465fe2319dc"


def test_fresh_seeds_are_reported_and_repeat_the_launch(server):
    noise = {"shape": [3], "random": {}}
    first = server.launch(**add(args={"a": noise, "b": noise}))
    seeded = {name: {"shape": [3], "random": {"seed": seed}} for name, seed in first["seeds"].items()}
    assert server.launch(**add(args=seeded))["outputs"] == first["outputs"] and not first["warnings"]
    assert server.launch(**add(args={"a": noise, "b": noise}))["seeds"] != first["seeds"]
    twins = server.launch(**add(args={"a": seeded["a"], "b": seeded["a"]}))
    assert [warning["code"] for warning in twins["warnings"]] == ["same_seed"]


def test_parameters_share_a_named_array_with_offsets(server):
    args = {"a": {"array": "x"}, "b": {"array": "x", "offset": 2}, "n": 2}
    arrays = {"x": [1, 2, 30, 40], "c": {"shape": [2]}}
    assert server.launch(**add() | {"args": args, "arrays": arrays})["outputs"] == {
        "c": {"dtype": "float32", "shape": [2], "data": [31, 42]}
    }
    server.refused("argument_mismatch", **add(args={"b": {"array": "x", "offset": 5}}, arrays={"x": [1, 2, 3, 4]}))
    assert "rename" in server.refused("argument_mismatch", **add(arrays={"a": [1]}))["detail"]


def test_large_default_outputs_are_left_out_only_when_verifying(server):
    ones = {"shape": [300_000], "fill": 1}
    request = add(
        threads=300_000, args={"a": ones, "b": ones, "c": {"shape": [300_000]}, "n": 300_000}, encoding="base64"
    )
    assert server.launch(**request)["outputs"]["c"] == packed(np.full(300_000, 2, "float32")) | {"shape": [300_000]}
    reply = server.launch(**request, expect={"c": {"fill": 2}})
    assert reply["verification"]["passed"] and (reply["outputs"], reply["omitted"]) == ({}, ["c"])


def test_arrays_larger_than_the_device_are_refused(server):
    server.refused("out_of_memory", **one("", args=[{"shape": [1 << 40]}], outputs=[]))
    assert server.output("c", **add()) == [5, 7, 9]


def test_a_dtype_beside_a_name_must_be_that_of_the_array(cpu_server):
    request = {"source": UNTOUCHED, "threads": 1, "arrays": {"t": {"dtype": "float32", "data": [1]}}}
    assert cpu_server.output("t", **request, args=[{"array": "t", "dtype": "float32"}]) == [1]
    cpu_server.refused("argument_mismatch", **request, args=[{"array": "t", "dtype": "int32"}])


def test_an_empty_complex_list(cpu_server):
    assert made(cpu_server, dtype="complex64", data=[]).shape == (0,)
