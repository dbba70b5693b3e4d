"""Lone results and rounding noise against `expect`. The kernel only copies a result that NumPy has made."""

import numpy as np
import pytest

from samples import one, packed

N = 1 << 14


def passes(server, inputs, got, expected):
    """The result goes in as integers, so that it does not count as an input."""
    got = np.atleast_1d(got).astype("float32")
    params = "".join(f"const float* x{place}, " for place in range(len(inputs))) + "const int* bits, float* y"
    args = [*map(packed, inputs), packed(got.view("int32")), {"shape": [got.size], "empty": True}]
    request = one("y[threadIdx.x] = __int_as_float(bits[threadIdx.x]);", params, args=args, threads=got.size)
    reply = server.launch(**request, block=got.size, expect={"y": packed(np.atleast_1d(expected))}, outputs=[])
    return reply["verification"]["passed"]


def in_chunks(terms):
    """As warps' sums that are added atomically."""
    return np.cumsum(terms.reshape(-1, 32).sum(1))[-1]


TERMS = {
    "mean": lambda a, b: a,
    "squared-error": lambda a, b: (a - b) ** 2,
    "absolute-error": lambda a, b: abs(a - b),
    "small-loss": lambda a, b: (a - b) ** 2 / 1000,
    "log-likelihood": lambda a, b: -np.log1p(np.exp(a * b)),
}


@pytest.mark.parametrize("distribution", ["random", "standard_normal"])
@pytest.mark.parametrize("terms", TERMS)
def test_a_mean_is_not_excused_as_a_sum_that_cancelled(server, terms, distribution):
    a, b = getattr(np.random.default_rng(0), distribution)((2, N), "float32")
    total, expected = in_chunks(TERMS[terms](a, b)), TERMS[terms](a.astype("float64"), b).mean()
    assert passes(server, [a, b], total / N, expected)
    assert not passes(server, [a, b], total / (N - 1), expected)


def test_a_cross_entropy_is_no_sum(server):
    logits = np.random.default_rng(0).standard_normal((2048, 128), "float32")
    losses = np.log(np.exp(logits).sum(1)) - logits[:, 0]
    assert passes(server, [logits], in_chunks(losses) / 2048, losses.mean(dtype="float64"))
    assert not passes(server, [logits], in_chunks(losses) / 2047, losses.mean(dtype="float64"))


def test_a_maximum_is_no_sum(server):
    x = np.random.default_rng(0).standard_normal(4 * N, "float32")
    assert not passes(server, [x], x.max() * 0.9995, x.max())


@pytest.mark.parametrize("divisor", [1, N], ids=["sum", "mean"])
@pytest.mark.parametrize("terms", [lambda a, b: b, np.multiply, np.subtract], ids=["input", "product", "difference"])
def test_a_sum_that_is_near_zero_by_chance_passes(server, terms, divisor):
    a, b = np.random.default_rng(1).standard_normal((2, N), "float32")
    a[:256] = 1
    rest = terms(a.astype("float64"), b).sum() - 0.1
    b[:256] += rest / 256 * (1 if terms is np.subtract else -1)
    expected = terms(a.astype("float64"), b).sum()
    assert expected == pytest.approx(0.1, abs=1e-3)
    assert passes(server, [a, b], (expected + 5e-5) / divisor, expected / divisor)
    assert not passes(server, [a, b], (expected + 5e-3) / divisor, expected / divisor)


def test_a_small_loss_is_not_taken_for_the_sum_of_a_centred_input(server):
    x = np.random.default_rng(2).standard_normal(N // 2, "float32")
    assert not passes(server, [np.concatenate([x, -x])], 1.01e-4, 1e-4)


@pytest.mark.parametrize(("size", "width"), [(64, 4), (256, 4), (256, 16), (512, 30)])
def test_the_spectrum_of_a_pulse_passes(server, size, width):
    places = np.arange(size)
    x = np.exp(-(((places - size / 2) / width) ** 2)).astype("float32")
    turns = np.exp(-2j * np.pi * np.outer(places, places) / size)
    got = np.cumsum(turns.astype("complex64") * x, axis=1)[:, -1].copy().view("float32")
    expected = np.fft.fft(x.astype("float64")).view("float64")
    assert passes(server, [x], got, expected)
    assert not passes(server, [x], got * 1.001, expected)


@pytest.mark.parametrize("huge", [-1e30, 1e9])
@pytest.mark.parametrize("count", [1, 2, 3, 4, 6, 7, 20])
def test_a_huge_value_does_not_excuse_the_rest(server, huge, count):
    x = np.array([huge, *range(7, 7 + count)], "float32")
    got = x.copy()
    got[-1] *= 1.001
    assert not passes(server, [x], got, x)
