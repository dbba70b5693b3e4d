"""The maths library and the narrow float types."""

import math

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from cpu.cpu_kit import kernel


def like_python(names, arguments):
    def reference(name):
        return lambda x, y: getattr(math, name)(*({"x": x, "y": y}[letter] for letter in arguments))

    return {f"{name}({', '.join(arguments)})": reference(name) for name in names.split()}


# For x in (0.05, 0.95) and y in (1, 9).
FUNCTIONS = {
    **like_python("sin cos tan atan sinh cosh asinh acosh exp exp2 log log2 log10 cbrt sqrt", "y"),
    **like_python("asin acos atanh tanh expm1 log1p erf erfc lgamma", "x"),
    **like_python("pow atan2 hypot fmod remainder", "yx"),
    "tgamma(y)": lambda x, y: math.gamma(y),
    "exp10(y)": lambda x, y: 10**y,
    "rsqrt(y)": lambda x, y: y**-0.5,
    "sinpi(x)": lambda x, y: math.sin(math.pi * x),
    "sin(y * (1 << 30) * (1 << 30))": lambda x, y: math.sin(y * 2**60),
    "erf(erfinv(x))": lambda x, y: x,
    "normcdf(-x)": lambda x, y: math.erfc(x / math.sqrt(2)) / 2,
    "norm3d(x, y, x)": lambda x, y: math.hypot(x, y, x),
    "round(y) + floor(-y) + ldexp(x, ilogb(y))": lambda x, y: round(y) + math.floor(-y) + x * 2 ** int(math.log2(y)),
    "j1(y) * y0(y) - j0(y) * y1(y)": lambda x, y: 2 / (math.pi * y),
}


@pytest.mark.parametrize(("type", "dtype"), [("float", "f4"), ("double", "f8")])
def test_maths_library(launch, rng, type, dtype):
    lines = "".join(f"out[{row} * 64 + t] = {call};" for row, call in enumerate(FUNCTIONS))
    params = f"{type}* out, const {type}* first, const {type}* second"
    source = kernel(params, f"int t = threadIdx.x; {type} x = first[t], y = second[t]; {lines}")
    x, y = rng.uniform(0.05, 0.95, 64).astype(dtype), rng.uniform(1, 9, 64).astype(dtype)
    got = launch(source, np.zeros((len(FUNCTIONS), 64), dtype), x, y, block=64, ulps=8, scale=0.25)[0]
    eps = np.finfo(dtype).eps
    for row, (call, function) in zip(got, FUNCTIONS.items(), strict=True):
        expected = list(map(function, x.tolist(), y.tolist()))
        assert_allclose(row, expected, rtol=12 * eps, atol=4 * eps, err_msg=call)


def test_special_values_in_the_maths_library(launch):
    source = kernel("double* out, const double* in", """
        double x = in[threadIdx.x], results[] = {exp(x), log(x), pow(x, 3.0), expf(x), logf(x), powf(x, 3), sqrtf(x)};
        for (int row = 0; row < 7; row++) out[row * 8 + threadIdx.x] = results[row];""")  # fmt: skip
    x = np.array([0, -0.0, np.inf, -np.inf, np.nan, -1, 1000, 2.0**-140])
    with np.errstate(all="ignore"):
        narrow = x.astype("f4")
        expected = [np.exp(x), np.log(x), x**3, np.exp(narrow), np.log(narrow), narrow**3, np.sqrt(narrow)]
    assert_allclose(launch(source, np.zeros((7, 8)), x, block=8, ulps=2**31)[0], expected, rtol=3e-7)


@pytest.mark.parametrize(
    ("header", "type", "dtype"), [("fp16", "__half", np.float16), ("bf16", "__nv_bfloat16", ml_dtypes.bfloat16)]
)
def test_narrow_floats(launch, rng, header, type, dtype):
    source = kernel(f"{type}2* out, const {type}2* x, {type}* count", f"""
        int t = threadIdx.x;
        {type}2 a = x[t], b = x[t + 64];
        out[t] = __hfma2(a, b, __lowhigh2highlow(a));
        out[t + 64] = __hmax2(__habs2(a), -b);
        out[t + 128] = a * b - a;
        out[t + 192] = {{a.x < b.x ? a.y : {type}(t), {type}(float(a.x) / float(b.y))}};
        atomicAdd(count + t % 2, {type}(1));""", f"#include <cuda_{header}.h>")  # fmt: skip
    x = rng.normal(size=(2, 64, 2)).astype(dtype)
    got, _, count = launch(source, np.zeros((4, 64, 2), dtype), x, np.zeros(2, dtype), block=64)
    a, b = x.astype("f8")
    last = np.stack([np.where(a[:, 0] < b[:, 0], a[:, 1], np.arange(64)), a[:, 0] / b[:, 1]], 1)
    expected = np.array([a * b + a[:, ::-1], np.maximum(abs(a), -b), a * b - a, last])
    eps = float(ml_dtypes.finfo(dtype).eps)
    assert_allclose(got.astype("f8"), expected, rtol=eps, atol=2 * eps)
    assert count.tolist() == [32, 32]


def test_eight_bit_floats(launch, rng):
    body = "x[threadIdx.x] = float(__nv_fp8_e4m3(x[threadIdx.x]));"
    x = rng.normal(0, 30, 200).astype("f4")
    got = launch(kernel("float* x", body, "#include <cuda_fp8.h>"), x, block=200)[0]
    assert_array_equal(got, x.astype(ml_dtypes.float8_e4m3fn).astype("f4"))


def test_interval_arithmetic(launch, rng):
    source = kernel("double2* out, const double* x", """
        double v = x[threadIdx.x];
        out[threadIdx.x].x = __dsqrt_rd(__ddiv_rd(__dmul_rd(v, v), 3));
        out[threadIdx.x].y = __dsqrt_ru(__ddiv_ru(__dmul_ru(v, v), 3));""")  # fmt: skip
    x = rng.random(100)
    low, high = launch(source, np.zeros((100, 2)), x, block=100)[0].T
    assert ((low < high) & (low <= np.sqrt(x * x / 3)) & (np.sqrt(x * x / 3) <= high) & (high - low < 1e-15)).all()


@pytest.mark.parametrize(("options", "fused"), [((), True), (("-G",), False), (("-fmad=false",), False)])
def test_product_is_fused_into_a_difference_as_on_the_gpu(launch, options, fused):
    x = np.array([1 + 2**-12, 1 + 2**-12, 1 + 2**-11], "f4")
    assert launch(kernel("float* x", "x[0] = x[0] * x[1] - x[2];"), x, options=options)[0][0] == fused * 2**-24
