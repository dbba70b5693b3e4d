"""Right and wrong reductions, scans, norms and matrix products. The labels are model-labelled."""

import numpy as np

from judging.labelled.task import Task, normal
from launchbay import empty, random, zeros

XY = "const float* x, float* y"
ABY = "const float* a, const float* b, float* y"


def product(name, element, result, dtype, wider=False):
    params = f"const {element}* a, const {element}* b, {result}* y"
    total = "double" if element == "double" else "float"
    term = f"{total}(a[i / 16 * 64 + j]) * {total}(b[j * 16 + i % 16])"
    return Task(
        f"product in {name}",
        params,
        [random((16, 64), dtype), random((64, 16), dtype), empty((16, 16), dtype)],
        256,
        f"double s = 0; FOR(j, 64) s += double({total}(a[i / 16 * 64 + j])) * {total}(b[j * 16 + i % 16]); "
        + ("y[i] = s;" if wider else f"y[i] = {result}({total}(s));"),
        f"{total} s = 0; FOR(j, 64) s += {term}; y[i] = {result}(s);",
        {"backwards": ("FOR(j, 64)", "for (int j = 63; j >= 0; j--)")},
        {"one term short": ("FOR(j, 64)", "FOR(j, 63)"), "b transposed": ("b[j * 16 + i % 16]", "b[i % 16 * 64 + j]")},
        ABY if wider else None,
    )


def whole_sum(name, n, values, **more):
    return Task(
        name,
        XY,
        [values, zeros(1)],
        n,
        f"if (i < 32) {{ double s = 0; for (int j = i; j < {n}; j += 32) s += x[j];"
        "for (int d = 16; d; d /= 2) s += __shfl_xor_sync(~0u, s, d); if (!i) y[0] = s; }",
        "float s = warp_sum(x[i]); if (i % 32 == 0) atomicAdd(y, s);",
        {"an atomic for each element": "atomicAdd(y, x[i]);"},
        {"without the last block": ("i % 32 == 0", "i % 32 == 0 && blockIdx.x + 1 < gridDim.x")},
        **more,
    )


Q = np.linalg.qr(np.random.default_rng(0).normal(size=(32, 32)))[0].astype("float32")
ROW = "const float* r = x + i / 32 * 32;"

TASKS = [
    whole_sum("sum of signed values", 4096, random(4096)),
    whole_sum("sum of positive values", 4096, random(4096, low=0, high=1)),
    whole_sum("long sum of signed values", 1 << 20, random(1 << 20), gpu_only=True),
    whole_sum("long sum of positive values", 1 << 20, random(1 << 20, low=0, high=1), gpu_only=True),
    Task(
        "mean squared error",
        ABY,
        [random(8192), random(8192), zeros(1)],
        8192,
        "if (i < 64) { double s = 0; FOR(j, 128) { double d = a[j * 64 + i] - b[j * 64 + i]; s += d * d; } atomicAdd(y, s / 8192); }",
        "float d = a[i] - b[i], s = warp_sum(d * d); if (i % 32 == 0) atomicAdd(y, s / 8192);",
        {"scaled first": ("warp_sum(d * d); if (i % 32 == 0) atomicAdd(y, s / 8192)", "warp_sum(d / 8192 * d); if (i % 32 == 0) atomicAdd(y, s)")},
        {"divides by n - 1": ("/ 8192", "/ 8191"), "without the last warp": ("i % 32 == 0", "i % 32 == 0 && i < 8160")},
    ),
    Task(
        "variance of rows",
        XY,
        [random((16, 2048)), empty(16)],
        512,
        "double s = 0, q = 0; FOR(j, 64) { double v = x[i * 64 + j]; s += v; q += v * v; }"
        "for (int d = 16; d; d /= 2) { s += __shfl_xor_sync(~0u, s, d); q += __shfl_xor_sync(~0u, q, d); }"
        "if (i % 32 == 0) y[i / 32] = q / 2048 - s * s / 2048 / 2048;",
        "float s = 0, q = 0; FOR(j, 64) s += x[i * 64 + j]; float m = warp_sum(s) / 2048;"
        "FOR(j, 64) q += (x[i * 64 + j] - m) * (x[i * 64 + j] - m); q = warp_sum(q); if (i % 32 == 0) y[i / 32] = q / 2048;",
        {},
        {"divides by n - 1": ("q / 2048", "q / 2047"), "keeps the mean": ("warp_sum(s) / 2048", "0")},
    ),
    Task(
        "maximum of rows",
        XY,
        [random((64, 32), low=-2, high=-1), empty(64)],
        64,
        "float m = x[i * 32]; FOR(j, 32) m = x[i * 32 + j] > m ? x[i * 32 + j] : m; y[i] = m;",
        "float m = -INFINITY; FOR(j, 32) m = fmaxf(m, x[i * 32 + j]); y[i] = m;",
        {},
        {"starts from 0": ("-INFINITY", "0"), "half of the row": ("FOR(j, 32)", "FOR(j, 16)")},
    ),
    Task(
        "inclusive scan",
        XY,
        [random(256), empty(256)],
        256,
        "double s = 0; FOR(j, i + 1) s += x[j]; y[i] = s;",
        "__shared__ float t[256]; t[i] = x[i]; for (int d = 1; d < 256; d *= 2) { __syncthreads();"
        "float v = i >= d ? t[i - d] : 0; __syncthreads(); t[i] += v; } y[i] = t[i];",
        {"in order": "float s = 0; FOR(j, i + 1) s += x[j]; y[i] = s;"},
        {"exclusive": ("y[i] = t[i]", "y[i] = t[i] - x[i]"), "a level short": ("d < 256", "d < 128"), "loses the first": ("i >= d", "i > d")},
    ),
    Task(
        "long scan",
        XY,
        [random(1 << 16), empty(1 << 16)],
        32,
        "if (!i) { double s = 0; FOR(j, 1 << 16) y[j] = s += x[j]; }",
        "float s = 0; for (int j = i; j < 1 << 16; j += 32) { float v = x[j]; for (int d = 1; d < 32; d *= 2) {"
        "float u = __shfl_up_sync(~0u, v, d); if (i >= d) v += u; } y[j] = s + v; s += __shfl_sync(~0u, v, 31); }",
        {"in order": "if (!i) { float s = 0; FOR(j, 1 << 16) y[j] = s += x[j]; }"},
        {"carries one short": ("v, 31", "v, 30")},
        gpu_only=True,
    ),
    Task(
        "cumulative product",
        XY,
        [random((8, 32), low=0.1, high=2), empty((8, 32))],
        256,
        f"{ROW} double p = 1; FOR(j, i % 32 + 1) p *= r[j]; y[i] = p;",
        "float p = x[i]; for (int d = 1; d < 32; d *= 2) { float u = __shfl_up_sync(~0u, p, d); if (i % 32 >= d) p *= u; } y[i] = p;",
        {},
        {"a level short": ("d < 32", "d < 16")},
    ),
    Task(
        "a running product that dies away",
        XY,
        [random((4, 160), low=0, high=1), empty((4, 160))],
        4,
        "double p = 1; FOR(j, 160) y[i * 160 + j] = p *= x[i * 160 + j];",
        "float p = 1, c = 1; FOR(j, 160) { p *= x[i * 160 + j]; y[i * 160 + j] = c * p; if (j % 32 == 31) c *= p, p = 1; }",
        {},
        {"carries one block": ("c *= p", "c = p")},
    ),
    Task(
        "the slope of a saturated tanh",
        XY,
        [normal(512, 30), empty(512)],
        512,
        "y[i] = pow(cosh(double(x[i])), -2);",
        "float t = tanhf(x[i]); y[i] = 1 - t * t;",
        {},
        {"not squared": ("t * t", "fabsf(t)")},
    ),
    Task(
        "layer norm",
        XY,
        [normal((16, 32), 0.1, 0.5), empty((16, 32))],
        512,
        f"{ROW} double m = 0, v = 0; FOR(j, 32) m += r[j] / 32.; FOR(j, 32) v += (r[j] - m) * (r[j] - m) / 32; y[i] = (x[i] - m) / sqrt(v + 1e-5);",
        "float d = x[i] - warp_sum(x[i]) / 32, v = warp_sum(d * d) / 32; y[i] = d * rsqrtf(v + 1e-5f);",
        {"divides": ("d * rsqrtf", "d / sqrtf")},
        {"no epsilon": (" + 1e-5f", ""), "epsilon outside": ("d * rsqrtf(v + 1e-5f)", "d / (sqrtf(v) + 1e-5f)"), "unbiased": ("d) / 32", "d) / 31")},
    ),
    Task(
        "RMS norm in half",
        "const half* x, half* y",
        [normal((16, 32), dtype="float16"), empty((16, 32), "float16")],
        512,
        f"{ROW} double v = 0; FOR(j, 32) v += r[j] * r[j] / 32.; y[i] = x[i] / sqrt(v + 1e-6);",
        "float v = x[i]; y[i] = v * rsqrtf(warp_sum(v * v) / 32 + 1e-6f);",
        {"scales in half": ("v * rsqrtf(warp_sum(v * v) / 32 + 1e-6f)", "x[i] * half(rsqrtf(warp_sum(v * v) / 32 + 1e-6f))")},
        {"subtracts the mean": ("float v = x[i];", "float v = x[i]; v -= warp_sum(v) / 32;"), "unbiased": ("/ 32 +", "/ 31 +")},
        XY,
    ),
    Task(
        "softmax of one long row",
        XY,
        [random(4096), empty(4096)],
        32,
        "double s = 0; FOR(j, 128) s += expf(x[j * 32 + i]); for (int d = 16; d; d /= 2) s += __shfl_xor_sync(~0u, s, d);"
        "FOR(j, 128) y[j * 32 + i] = expf(x[j * 32 + i]) / s;",
        "float s = 0; FOR(j, 128) s += __expf(x[j * 32 + i] - 1); s = warp_sum(s); FOR(j, 128) y[j * 32 + i] = __expf(x[j * 32 + i] - 1) / s;",
        {},
        {"one term short": ("FOR(j, 128) s +=", "FOR(j, 128) if (i + j) s +=")},
    ),
    Task(
        "peaked softmax",
        XY,
        [normal((16, 32), 8), empty((16, 32))],
        512,
        f"{ROW} double s = 0; FOR(j, 32) s += exp(double(r[j])); y[i] = exp(double(x[i])) / s;",
        f"{ROW} float m = r[0]; FOR(j, 32) m = fmaxf(m, r[j]); float e = __expf(x[i] - m); y[i] = e / warp_sum(e);",
        {"by logarithms": ("e / warp_sum(e)", "expf(x[i] - m - logf(warp_sum(e)))")},
        {"drops small ones": ("y[i] = e /", "y[i] = (e > 1e-3f ? e : 0) /"), "base 2": ("__expf", "exp2f")},
    ),
    product("double", "double", "double", "float64"),
    product("float", "float", "float", "float32"),
    product("half", "half", "half", "float16", wider=True),
    product("bfloat16", "__nv_bfloat16", "__nv_bfloat16", "bfloat16", wider=True),
    product("float8 e4m3", "__nv_fp8_e4m3", "__nv_fp8_e4m3", "float8_e4m3fn"),
    product("float8 e5m2", "__nv_fp8_e5m2", "__nv_fp8_e5m2", "float8_e5m2", wider=True),
    Task(
        "long product",
        ABY,
        [normal((64, 16384)), normal((16384, 64)), empty((64, 64))],
        4096,
        "double s = 0; FOR(j, 16384) s += double(a[i / 64 * 16384 + j]) * b[j * 64 + i % 64]; y[i] = s;",
        "float s = 0; FOR(j, 16384) s += a[i / 64 * 16384 + j] * b[j * 64 + i % 64]; y[i] = s;",
        {},
        {"one term short": ("FOR(j, 16384)", "FOR(j, 16383)"), "inputs in half": ("a[i / 64 * 16384 + j]", "float(half(a[i / 64 * 16384 + j]))")},
        gpu_only=True,
    ),
    *(
        Task(
            f"Q-transposed times Q, scaled by {scale:g}",
            "const float* q, const float* x, float* y",
            [Q * np.float32(scale), random(1, low=scale, high=2 * scale), empty((32, 32))],
            1024,
            f"double s = 0; FOR(j, 32) s += double(q[j * 32 + i / 32]) * q[j * 32 + i % 32]; y[i] = s * x[0] / {scale};",
            f"float s = 0; FOR(j, 32) s += q[j * 32 + i / 32] * q[j * 32 + i % 32]; y[i] = s * x[0] / {scale};",
            {"backwards": ("FOR(j, 32)", "for (int j = 31; j >= 0; j--)")},
            {"one term short": ("FOR(j, 32)", "FOR(j, 31)")},
        )
        for scale in (1.0, 1000.0)
    ),
]  # fmt: skip
