"""Right and wrong kernels whose results cancel or underflow, or are a single number. The labels are model-labelled."""

import numpy as np

from judging.labelled.task import Task, normal
from launchbay import empty, zeros

XY = "const float* x, float* y"
ABY = "const float* a, const float* b, float* y"
DATA = np.random.default_rng(0).normal(size=(32, 64))
CENTRED = (DATA - DATA.mean(1, keepdims=True)).astype("float32")
UNEVEN = CENTRED * np.tile([[1e4], [1e-4]], (16, 1)).astype("float32")
ROW_SUM = "float s = 0; FOR(j, 64) s += x[i * 64 + j]; y[i] = s;"
PLACES = np.arange(16, dtype="float32") * np.float32(0.01) + np.float32(0.3)
SADDLE = PLACES[:, None] ** 2 - PLACES**2
AROUND = "int r = i / 16, c = i % 16; if (!r || !c || r == 15 || c == 15) return;"


def row_sums(name, x, y):
    return Task(
        f"row sums of {name}",
        XY,
        [x, y],
        32,
        ROW_SUM.replace("float s", "double s"),
        ROW_SUM,
        {"backwards": ("+ j]", "+ 63 - j]")},
        {
            "zeros": "y[i] = 0;",
            "another row": ("x[i * 64", "x[(i ^ 2) * 64"),
            "twice": ("= s;", "= 2 * s;"),
            "one term short": ("j, 64", "j, 63"),
        },
    )


def pulse():
    """It is cut off long before it has fallen to float32's smallest values."""
    x = np.exp(-(((np.arange(64) - 32) / 8) ** 2)).astype("float32")
    turn = "sincospi{0}(-(i * j % 64) / 32.{0}, &s, &c); re += x[j] * c; im += x[j] * s;"
    return Task(
        "spectrum of a pulse that is cut early",
        "const float* x, float2* y",
        [x, empty(64, "complex64")],
        64,
        f"double re = 0, im = 0, c, s; FOR(j, 64) {{ {turn.format('')} }} y[i] = {{float(re), float(im)}};",
        f"float re = 0, im = 0, c, s; FOR(j, 64) {{ {turn.format('f')} }} y[i] = {{re, im}};",
        {},
        {
            "without its tails": ("FOR(j, 64)", "FOR(j, 64) if (x[j] > 1e-3f)"),
            "a little large": ("{re,", "{1.0002f * re,"),
        },
    )


def lone(name, term, result, y, wrong):
    return Task(
        name,
        f"const float* a, const float* b, {result}* y",
        [normal(2048), normal(2048), y],
        32,
        f"FOR(j, 64) {{ double p = a[i * 64 + j], q = b[i * 64 + j]; {term} }}",
        f"FOR(j, 64) {{ float p = a[j * 32 + i], q = b[j * 32 + i]; {term} }}",
        {},
        wrong,
    )


TASKS = [
    row_sums("centred data", CENTRED, empty(32)),
    row_sums("centred data, into zeros", CENTRED, zeros(32)),
    row_sums("centred rows of two sizes", UNEVEN, empty(32)),
    Task(
        "a small multiple of the row sums of centred data",
        XY,
        [CENTRED, empty(32)],
        32,
        ROW_SUM.replace("float s", "double s").replace("= s;", "= s * 1e-6;"),
        ROW_SUM.replace("= s;", "= s * 1e-6f;"),
        {},
        {"one term short": ("j, 64", "j, 63")},
    ),
    Task(
        "sums of rows that the kernel centres",
        XY,
        [normal((32, 24), 1, 3), empty(32)],
        32,
        "float m = 0, s = 0; FOR(j, 24) m += x[i * 24 + j]; FOR(j, 24) s += x[i * 24 + j] - m / 24; y[i] = s;",
        "float m = 0, s = 0; FOR(j, 24) m += x[i * 24 + 23 - j] / 24; FOR(j, 24) s += x[i * 24 + j] - m; y[i] = s;",
        {},
        {"a mean that is a little small": ("/ 24", "/ 24.001f")},
    ),
    Task(
        "Laplacian of a harmonic field, over a small spacing",
        XY,
        [SADDLE, zeros((16, 16))],
        256,
        f"{AROUND} y[i] = (0. + x[i - 1] + x[i + 1] + x[i - 16] + x[i + 16] - 4. * x[i]) * 1e4;",
        f"{AROUND} y[i] = (x[i - 1] + x[i + 1] + x[i - 16] + x[i + 16] - 4 * x[i]) * 1e4f;",
        {},
        {"nothing": "", "forgets the spacing": (" * 1e4f", ""), "the opposite": ("* 1e4f", "* -1e4f")},
    ),
    pulse(),
    lone(
        "a complex dot product",
        "atomicAdd(&y->x, float(p * p * q - q)); atomicAdd(&y->y, float(p * q * q));",
        "float2",
        zeros(1, "complex64"),
        {"a little large": ("float(p * q * q)", "float(1.002f * p * q * q)")},
    ),
    lone(
        "a sum of large terms of both signs",
        "atomicAdd(y, float(100 * sin(p) * q));",
        "float",
        zeros(1),
        {"one term short": ("FOR(j, 64)", "FOR(j, 64 - !i)")},
    ),
    lone(
        "a mean of the terms above a threshold",
        "if (p > .3f) atomicAdd(y, float(q / 2048));",
        "float",
        zeros(1),
        {"another threshold": (".3f", ".31f")},
    ),
    Task(
        "a comparison with many ties",
        ABY,
        [np.tile(np.float32([0.1, 0.2, 0.3]), 64), np.repeat(np.float32([0.1, 0.2, 0.3]), 64), empty(192)],
        192,
        "y[i] = a[i] > b[i] ? 1e-7 * a[i] : 0;",
        "y[i] = b[i] < a[i] ? 1e-7f * a[i] : 0;",
        {},
        {"takes ties": (" < ", " <= ")},
    ),
    Task(
        "products that underflow",
        XY,
        [normal((256, 192)), empty(256)],
        256,
        "double p = 1; FOR(j, 192) p *= x[i * 192 + j]; y[i] = p;",
        "float p = 1; FOR(j, 192) p *= x[i * 192 + j]; y[i] = p;",
        {"backwards": ("+ j]", "+ 191 - j]")},
        {"zeros": "y[i] = 0;", "one factor short": ("FOR(j, 192)", "FOR(j, 191)")},
    ),
]  # fmt: skip
