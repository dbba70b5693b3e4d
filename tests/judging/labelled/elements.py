"""Right and wrong masks, transforms, stencils, optimiser steps and sparse outputs. The labels are model-labelled."""

import numpy as np

from judging.labelled.task import Task, normal
from launchbay import empty, random, zeros

XY = "const float* x, float* y"
SCORE = "FOR(d, 8) s += q[i / 64 * 8 + d] * k[i % 64 * 8 + d];"
QKY = "const float* q, const float* k, float* y"


def window(name, masked, dtype="float"):
    """Fewer than one score in ten is inside the window."""
    outside = f"abs(i / 64 - i % 64) > 2 ? {masked} : s"
    return Task(
        f"scores in a window, {name}",
        QKY,
        [random((64, 8)), random((64, 8)), empty((64, 64))],
        4096,
        f"double s = 0; {SCORE} y[i] = {outside};",
        f"float s = 0; {SCORE} y[i] = {outside};",
        {},
        {"scaled a little": (": s;", ": s * 1.001f;"), "a window too wide": ("> 2", "> 3")},
    )


def transform(name, signal):
    """A radix-2 transform of 256 points, against the sum that defines it."""
    return Task(
        f"FFT of {name}",
        "const float* tone, const float* x, float2* y",
        [*signal, empty(256, "complex64")],
        256,
        "double re = 0, im = 0, c, s, u = 1, v = 0; sincospi(-i / 128., &s, &c); FOR(j, 256) { double t = tone[j] + x[j];"
        "re += t * u; im += t * v; double w = u * c - v * s; v = u * s + v * c; u = w; } y[i] = {float(re), float(im)};",
        "__shared__ float2 t[256]; t[__brev(i) >> 24] = {tone[i] + x[i], 0}; for (int h = 1; h < 256; h *= 2) { __syncthreads();"
        "float2 a = t[i & ~h], b = t[i | h]; float c, s; sincospif(-float(i % (2 * h)) / h, &s, &c); __syncthreads();"
        "t[i] = {a.x + b.x * c - b.y * s, a.y + b.x * s + b.y * c}; } y[i] = t[i];",
        {},
        {"the inverse": ("sincospif(-", "sincospif("), "a short pi": ("sincospif(-", "sincosf(-3.1415f * ")},
    )


TONE = np.cos(2 * np.pi * 17 * np.arange(256) / 256 + 0.3).astype("float32")
WAVES = np.outer(*[np.sin(2 * np.pi * np.arange(64) / 256 + 2.5)] * 2).astype("float32")
AROUND = "int r = i / 64, c = i % 64; if (!r || !c || r == 63 || c == 63) return;"
ADAM = "float* w, float* m, float* v, const float* g"

TASKS = [
    window("masked with -1e9", "-1e9f"),
    window("masked with -infinity", "-INFINITY"),
    window("with -10000 added", "s - 1e4f"),
    Task(
        "small scores beside a mask that is an input",
        "const float* x, const float* mask, float* y",
        [random(4096), np.where(np.arange(4096) % 16, -1e9, 0).astype("float32"), empty(4096)],
        4096,
        "y[i] = x[i] * 1e-3 + mask[i];",
        "y[i] = x[i] / 1000 + mask[i];",
        {},
        {"only the mask": "y[i] = mask[i];", "divides by 1024": ("1000", "1024")},
    ),
    Task(
        "causal attention",
        "const float* q, const float* k, const float* v, float* y",
        [normal((32, 8)), normal((32, 8)), normal((32, 8)), empty((32, 8))],
        256,
        "double t = 0, o = 0; FOR(j, i / 8 + 1) { double s = 0; FOR(d, 8) s += double(q[i / 8 * 8 + d]) * k[j * 8 + d];"
        "s = exp(s / sqrt(8.)); t += s; o += s * v[j * 8 + i % 8]; } y[i] = o / t;",
        "float m = -INFINITY, t = 0, o = 0; FOR(j, i / 8 + 1) { float s = 0; FOR(d, 8) s += q[i / 8 * 8 + d] * k[j * 8 + d];"
        "s *= rsqrtf(8); float n = fmaxf(m, s), f = __expf(m - n), p = __expf(s - n); t = t * f + p; o = o * f + p * v[j * 8 + i % 8]; m = n; } y[i] = o / t;",
        {"no running maximum": ("fmaxf(m, s)", "0")},
        {"sees one ahead": ("i / 8 + 1)", "min(i / 8 + 2, 32))"), "does not rescale": ("o = o * f", "o = o"), "divides by d": ("rsqrtf(8)", ".125f")},
    ),
    transform("noise", [zeros(256), random(256)]),
    transform("one tone", [TONE, random(256, low=-1e-9, high=1e-9)]),
    transform("a tone in noise", [TONE, normal(256, 0.01)]),
    Task(
        "GELU",
        XY,
        [normal(4096, 3), empty(4096)],
        4096,
        "double v = x[i]; y[i] = .5 * v * erfc(-v * .7071067811865476);",
        "y[i] = .5f * x[i] * (1 + erff(x[i] * .70710678f));",
        {"by the distribution function": "y[i] = x[i] * normcdff(x[i]);"},
        {"the tanh form": ("erff(x[i] * .70710678f)", "tanhf(.79788456f * (x[i] + .044715f * x[i] * x[i] * x[i]))"), "ReLU": "y[i] = fmaxf(x[i], 0);"},
    ),
    Task(
        "exponential",
        XY,
        [normal(4096, 3), empty(4096)],
        4096,
        "y[i] = exp(double(x[i]));",
        "y[i] = __expf(x[i]);",
        {"in base 2": ("__expf(x[i])", "exp2f(x[i] * 1.44269504f)")},
        {"clamps the small ones": ("x[i])", "fmaxf(x[i], -6))")},
    ),
    Task(
        "subnormal squares",
        XY,
        [random(1024, low=1e-22, high=1e-20), empty(1024, "float32")],
        1024,
        "y[i] = x[i] * x[i];",
        "y[i] = x[i] * x[i];",
        {"by a power": "y[i] = powf(x[i], 2);"},
        {"flushes them": "y[i] = 0;", "twice as much": ("x[i] *", "2 * x[i] *")},
        "const float* x, double* y",
    ),
    Task(
        "rounding to float8",
        "const float* x, __nv_fp8_e4m3* y",
        [normal(4096, 200), empty(4096, "float8_e4m3fn")],
        4096,
        "y[i] = x[i];",
        "y[i] = __nv_fp8_e4m3(x[i]);",
        {},
        {"truncates": ("(x[i])", "(__uint_as_float(__float_as_uint(x[i]) & 0xfff00000))"), "clamps at 240": ("(x[i])", "(fminf(x[i], 240))")},
        XY,
    ),
    Task(
        "Laplacian of a smooth field",
        "const float* x, const float* h, float* y",
        [WAVES, random(1, low=0.5, high=1), zeros((64, 64))],
        4096,
        f"{AROUND} y[i] = h[0] * (0. + x[i - 1] + x[i + 1] + x[i - 64] + x[i + 64] - 4. * x[i]);",
        f"{AROUND} y[i] = h[0] * (x[i - 1] + x[i + 1] + x[i - 64] + x[i + 64] - 4 * x[i]);",
        {"by differences": ("x[i - 1] + x[i + 1] + x[i - 64] + x[i + 64] - 4 * x[i]", "(x[i - 1] - x[i]) + (x[i + 1] - x[i]) + (x[i - 64] - x[i]) + (x[i + 64] - x[i])")},
        {"a row short": ("r == 63", "r >= 62"), "a neighbour twice": ("x[i + 64]", "x[i - 64]"), "too strong": ("h[0]", "1.01f * h[0]")},
    ),
    Task(
        "a step of heat",
        XY,
        [random((64, 64), low=290, high=310), zeros((64, 64))],
        4096,
        f"{AROUND} y[i] = x[i] + .01 * (0. + x[i - 1] + x[i + 1] + x[i - 64] + x[i + 64] - 4. * x[i]);",
        f"{AROUND} y[i] = .96f * x[i] + .01f * (x[i - 1] + x[i + 1] + x[i - 64] + x[i + 64]);",
        {},
        {"copies": f"{AROUND} y[i] = x[i];", "a diagonal neighbour": ("x[i + 64]", "x[i + 63]")},
    ),
    *(
        Task(
            f"gradient descent in {name}",
            f"{name}* w, const {name}* g",
            [random(4096), random(4096)],
            4096,
            f"w[i] = float(double(float(w[i])) - {rate} * float(g[i]));",
            f"w[i] = fmaf(-{rate}f, float(g[i]), float(w[i]));",
            {},
            {"nothing": "", "ascends": ("(-", "("), "skips the last block": ("w[i] =", "if (i < 3840) w[i] ="), "half the rate": ("f,", "f / 2,")},
        )
        for name, rate in (("float", "5e-6"), ("half", "1e-3"), ("__nv_bfloat16", "1e-2"))
    ),
    Task(
        "AdamW",
        ADAM,
        [normal(2048), normal(2048, 0.1), random(2048, low=1e-3, high=1e-2), normal(2048, 0.1)],
        2048,
        "double a = .9 * m[i] + .1 * g[i], b = .999 * v[i] + .001 * g[i] * g[i]; m[i] = a; v[i] = b;"
        "w[i] -= 1e-3 * (a / .65 / (sqrt(b / .6) + 1e-8) + .01 * w[i]);",
        "m[i] = .9f * m[i] + .1f * g[i]; v[i] = .999f * v[i] + .001f * g[i] * g[i]; w[i] *= 1 - 1e-5f;"
        "w[i] -= 1e-3f / .65f * m[i] / (sqrtf(v[i] / .6f) + 1e-8f);",
        {"interpolates": (".9f * m[i] + .1f * g[i]", "m[i] + .1f * (g[i] - m[i])")},
        {"no decay": ("w[i] *= 1 - 1e-5f;", ""), "no bias correction": (" / .6f", ""), "a large epsilon": ("1e-8f", "1e-3f"), "v stays": ("v[i] = .999f * v[i] + .001f * g[i] * g[i];", "")},
    ),
    Task(
        "a threshold that few pass",
        XY,
        [normal(8192), zeros(8192)],
        8192,
        "if (x[i] > 2.8f) y[i] = log(double(x[i]));",
        "if (x[i] > 2.8f) y[i] = __logf(x[i]);",
        {"writes the zeros": "y[i] = x[i] > 2.8f ? logf(x[i]) : 0;"},
        {"nothing": "", "leaks": "y[i] = x[i] > 2.8f ? logf(x[i]) : 1e-3f * x[i];"},
    ),
    Task(
        "scatter and add",
        "const float* x, const int* bin, float* y",
        [random(1024), random(1024, low=0, high=64), zeros(4096)],
        1024,
        "if (i < 64) { double s = 0; FOR(j, 1024) if (bin[j] == i) s += x[j]; y[61 * i] = s; }",
        "atomicAdd(y + 61 * bin[i], x[i]);",
        {},
        {"overwrites": "y[61 * bin[i]] = x[i];", "loses one": ("atomicAdd", "if (i) atomicAdd")},
    ),
    Task(
        "ReLU",
        XY,
        [random(1024), empty(1024)],
        1024,
        "y[i] = x[i] > 0 ? x[i] : 0;",
        "y[i] = fmaxf(x[i], 0);",
        {"by its magnitude": "y[i] = (x[i] + fabsf(x[i])) / 2;"},
        {"adds": ("=", "+="), "leaves the zeros out": ("y[i] =", "if (x[i] > 0) y[i] =")},
    ),
]  # fmt: skip
