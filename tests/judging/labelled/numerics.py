"""Right and wrong kernels from numerical work. The labels are model-labelled."""

import numpy as np

from judging.labelled.task import Task, normal
from launchbay import empty, random, zeros

XY = "const float* x, float* y"
ABY = "const float* a, const float* b, float* y"
RNG = np.random.default_rng(7)
MATRIX = RNG.normal(size=(32, 32)).astype("float32")
SOLUTION = RNG.normal(size=32).astype("float32")
POINTS = RNG.normal(size=(64, 3)).astype("float32")
CHARGES = RNG.uniform(-1, 1, 64).astype("float32")
ANGLES = np.linspace(0.1, 6, 128)


def task(name, params, args, threads, body, right, wrong):
    """`body` works in `T`, which is double for the reference and float for the kernels."""
    return Task(name, params, args, threads, "using T = double;" + body, "using T = float;" + body, right, wrong)


TASKS = [
    task(
        "residual of a solved system",
        "const float* a, const float* x, const float* b, float* y",
        [MATRIX, SOLUTION, (MATRIX.astype("float64") @ SOLUTION).astype("float32"), empty(32)],
        32,
        "T s = 0; FOR(j, 32) s += T(a[i * 32 + j]) * x[j]; y[i] = b[i] - s;",
        {"starts from b": "float s = b[i]; FOR(j, 32) s -= a[i * 32 + j] * x[j]; y[i] = s;"},
        {"the opposite": ("b[i] - s", "s - b[i]"), "its magnitude": ("b[i] - s", "fabsf(b[i] - s)"), "transposed": ("i * 32 + j", "j * 32 + i")},
    ),
    task(
        "cross products of parallel vectors",
        ABY,
        [POINTS, POINTS * np.float32(1.7), empty((64, 3))],
        192,
        "int p = i / 3 * 3 + (i + 1) % 3, q = i / 3 * 3 + (i + 2) % 3; y[i] = T(a[p]) * b[q] - T(a[q]) * b[p];",
        {},
        {"left-handed": ("y[i] = T(a[p]) * b[q] - T(a[q]) * b[p]", "y[i] = a[q] * b[p] - a[p] * b[q]")},
    ),
    task(
        "net force of pairs",
        "const float* x, const float* q, float* y",
        [POINTS, CHARGES, empty(3)],
        3,
        "T s = 0; FOR(m, 24) FOR(n, 24) { T r = .01f; FOR(d, 3) r += (T(x[m * 3 + d]) - x[n * 3 + d]) * (T(x[m * 3 + d]) - x[n * 3 + d]);"
        "s += T(q[m]) * q[n] * (T(x[m * 3 + i]) - x[n * 3 + i]) / r; } y[i] = s;",
        {},
        {"a body short": ("FOR(n, 24)", "FOR(n, 23)")},
    ),
    task(
        "softmax gradient of a constant",
        XY,
        [normal((8, 32)), empty((8, 32))],
        256,
        "T t = 0, d = 0; FOR(j, 32) t += exp(T(x[i / 32 * 32 + j])); FOR(j, 32) d += exp(T(x[i / 32 * 32 + j])) / t * .7f;"
        "y[i] = exp(T(x[i])) / t * (.7f - d);",
        {},
        {"an epsilon": ("T t = 0", "T t = .01f")},
    ),
    task(
        "distance from the unit circle",
        ABY,
        [np.cos(ANGLES).astype("float32"), np.sin(ANGLES).astype("float32"), empty(128)],
        128,
        "y[i] = sqrt(T(a[i]) * a[i] + T(b[i]) * b[i]) - 1;",
        {"by hypot": "y[i] = hypotf(a[i], b[i]) - 1;"},
        {"no root": ("sqrt", "")},
    ),
    task(
        "variance of offset rows",
        XY,
        [normal((32, 32), 1, 300), empty(32)],
        32,
        "T m = 0, v = 0; FOR(j, 32) m += x[i * 32 + j]; m /= 32; FOR(j, 32) v += (x[i * 32 + j] - m) * (x[i * 32 + j] - m); y[i] = v / 32;",
        {"Welford": "float m = 0, v = 0; FOR(j, 32) { float t = x[i * 32 + j], d = t - m; m += d / (j + 1); v += d * (t - m); } y[i] = v / 32;"},
        {"in one pass": "float m = 0, v = 0; FOR(j, 32) { float t = x[i * 32 + j]; m += t; v += t * t; } y[i] = v / 32 - m * m / 1024;"},
    ),
    task(
        "a lone correlation",
        ABY,
        [normal(128, 1, 2), normal(128, 3, -1), empty(1)],
        1,
        "T p = 0, q = 0, c = 0, u = 0, v = 0; FOR(j, 128) p += a[j] / T(128), q += b[j] / T(128);"
        "FOR(j, 128) c += (a[j] - p) * (b[j] - q), u += (a[j] - p) * (a[j] - p), v += (b[j] - q) * (b[j] - q); y[0] = c / sqrt(u * v);",
        {},
        {"mixes n and n - 1": ("c / sqrt", "c * (128.f / 127) / sqrt")},
    ),
    task(
        "a lone accuracy",
        ABY,
        [random(4096), random(4096), zeros(1)],
        64,
        "T s = 0; FOR(j, 64) s += (a[i * 64 + j] > .1f) == (b[i * 64 + j] > 0); atomicAdd(y, float(s / 4096));",
        {},
        {"counts one twice": ("T s = 0", "T s = !i")},
    ),
    task(
        "a lone log-determinant of a diagonal",
        XY,
        [random(128, low=0.4, high=1.8), empty(1)],
        1,
        "T s = 0; FOR(j, 128) s += log(T(x[j])); y[0] = s;",
        {"by products of eight": "float s = 0; FOR(j, 16) { float p = 1; FOR(k, 8) p *= x[j * 8 + k]; s += logf(p); } y[0] = s;"},
        {"an epsilon": ("T(x[j])", "x[j] + 1e-4f")},
    ),
    task(
        "one frequency of noise",
        "const float* x, float2* y",
        [normal(128), empty(1, "complex64")],
        1,
        "T re = 0, im = 0; FOR(j, 128) { T t = T(37 * j % 128) / 64; re += x[j] * cospi(t); im -= x[j] * sinpi(t); } *y = {float(re), float(im)};",
        {},
        {"a little detuned": ("/ 64;", "/ 64.003f;")},
    ),
    task(
        "naive expm1 of tiny values",
        XY,
        [random(256, low=-1e-5, high=1e-5), empty(256)],
        256,
        "y[i] = expm1(T(x[i]));",
        {},
        {"subtracts 1": ("expm1(T(x[i]))", "expf(x[i]) - 1")},
    ),
    task(
        "likelihoods that underflow",
        XY,
        [normal((128, 16), 3.2), empty(128)],
        128,
        "T p = 1; FOR(j, 16) p *= exp(T(-.5f) * x[i * 16 + j] * x[i * 16 + j]) * .4f; y[i] = p;",
        {"by a sum": "float s = 0; FOR(j, 16) s += x[i * 16 + j] * x[i * 16 + j]; y[i] = expf(-.5f * s) * powf(.4f, 16);"},
        {"clamps": ("y[i] = p", "y[i] = fmaxf(p, 1e-30f)")},
    ),
    task(
        "a phase of large arguments",
        XY,
        [random(256, low=0, high=300), empty(256)],
        256,
        "y[i] = sin(T(x[i]) * 6.2831853f);",
        {},
        {"a short pi": ("6.2831853f", "6.2831f")},
    ),
    task(
        "removing a direction in place",
        "const float* a, float* y",
        [POINTS, POINTS * np.float32(2.3)],
        64,
        "T d = 0, n = 0; FOR(j, 3) d += T(a[i * 3 + j]) * y[i * 3 + j], n += T(a[i * 3 + j]) * a[i * 3 + j];"
        "FOR(j, 3) y[i * 3 + j] -= d / n * a[i * 3 + j];",
        {},
        {"clears it": "FOR(j, 3) y[i * 3 + j] = 0;", "an epsilon": ("n = 0", "n = 1e-3f")},
    ),
    task(
        "a lone skewness of half values",
        "const half* x, float* y",
        [normal(1024, dtype="float16"), zeros(1)],
        32,
        "T s = 0; FOR(j, 32) { T v = float(x[i * 32 + j]); s += v * v * v; } atomicAdd(y, float(s / 1024));",
        {},
        {"divides by 1000": ("s / 1024", "s / 1000")},
    ),
    task(
        "weight decay of gains near 1",
        "const float* m, float* p",
        [normal(512, 0.25), normal(512, 0.02, 1)],
        512,
        "p[i] = p[i] * T(1 - 1e-6) - T(1e-4) * m[i];",
        {},
        {"no decay": ("1 - 1e-6", "1")},
    ),
    task(
        "a few scores in a gated mask",
        "const float* x, const float* gate, float* y",
        [normal(1024), random(1024, low=0.7, high=1), empty(1024)],
        1024,
        "y[i] = (x[i] * T(0.25) + (i % 20 ? T(-1e9) : 0)) * gate[i];",
        {},
        {"twice the scale": ("0.25", "0.5")},
    ),
]  # fmt: skip
