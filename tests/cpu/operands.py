"""Seeded operands for each PTX type: every pair of edge values, and then random ones."""

import zlib
from functools import cache

import ml_dtypes
import numpy as np

from launchbay.devices.cpu.ptx.syntax import DTYPES

EDGES = 32
COUNT = EDGES * EDGES + 512
FLOATS = {"f16": np.float16, "bf16": ml_dtypes.bfloat16, "f32": np.float32, "f64": np.float64}


def size_of(type):
    return DTYPES[type].itemsize


def as_floats(bits, type):
    """With a column for each half of a pair."""
    with np.errstate(invalid="ignore"):
        values = bits.astype(f"u{size_of(type)}").view(FLOATS[type.removesuffix("x2")])
        return values.astype(np.float64).reshape(len(bits), -1)


def _bits(values, type):
    with np.errstate(over="ignore"):
        return np.asarray(values, np.float64).astype(FLOATS[type]).view(f"u{size_of(type)}").astype(np.uint64)


def _float_edges(type):
    info = ml_dtypes.finfo(FLOATS[type])
    tiny, normal, eps, top = (float(x) for x in (info.smallest_subnormal, info.smallest_normal, info.eps, info.max))
    signed = [0, tiny, normal, 0.5, 1, 1.5, top, np.inf, 2.0**31 if top > 1e9 else 128]
    others = [
        normal - tiny,
        1 + eps,
        1 - eps / 2,
        eps / 2,
        2.5,
        3,
        255.5,
        top / 2,
        2.0**63 if top > 1e9 else 2048,
        -0.3,
    ]
    infinity, quiet, sign = int(_bits([np.inf], type)[0]), 1 << (info.nmant - 1), 1 << (8 * size_of(type) - 1)
    nans = np.array([infinity | quiet, infinity | quiet | sign | 5, infinity | 1, sign - 1], np.uint64)
    return np.concatenate([_bits([*signed, *np.negative(signed), *others], type), nans])


def _random_floats(rng, type, count):
    info = ml_dtypes.finfo(FLOATS[type])
    exponents = rng.choice(
        [0, 0, 1, 3, 7, 15, 16, 31, 32, 63, -14, -24, max(info.minexp, -126), info.minexp // 2], count
    )
    ordinary = _bits(rng.uniform(-2, 2, count) * 2.0**exponents, type)
    # Few significant bits make exact results and ties.
    short = ordinary & (~np.uint64(0) << rng.integers(0, info.nmant, count, np.uint64))
    anything = rng.integers(0, 1 << 8 * size_of(type), count, np.uint64)
    return np.choose(rng.integers(0, 3, count), [ordinary, short, anything])


def _integer_edges(bits):
    top = 1 << bits
    values = [0, 1, 2, 3, 7, 8, 15, 16, 24, 31, 32, 33, 63, 64, 127, 128, 255, 256, 260, 0x7FFF, 0x8000, 0x1000001]
    values += [top // 2 - 1, top // 2, top // 2 + 1, -1, -2, -32, -129, top // 3, 0x80000080, 2**53 + 1]
    return np.array([value % top for value in values], np.uint64)


def _column(rng, type, position):
    if type in ("f16x2", "bf16x2"):
        low, high = (_column(rng, type[:-2], position) for _ in range(2))
        return low | np.roll(high, 3 * EDGES + 5) << np.uint64(16)
    if type == "pred":
        return rng.integers(0, 2, COUNT, np.uint64)
    count, bits = COUNT - EDGES * EDGES, 8 * size_of(type)
    if type in FLOATS:
        edges, random = _float_edges(type), _random_floats(rng, type, count)
    else:
        shifts = rng.integers(0, bits, count, np.uint64) * rng.integers(0, 2, count, np.uint64)
        edges, random = _integer_edges(bits), rng.integers(0, 1 << bits, count, np.uint64) >> shifts
    paired = [edges.repeat(EDGES), np.tile(edges, EDGES), rng.choice(edges, EDGES * EDGES)]
    return np.concatenate([paired[min(position, 2)], random])


@cache
def operands_for(types):
    """A row of 64-bit patterns for each operand."""
    rng = np.random.default_rng(zlib.crc32(" ".join(types).encode()))
    rows = np.array([_column(rng, type, position) for position, type in enumerate(types)])
    if len(types) == 3 and len(set(types)) == 1 and types[0] in FLOATS:
        # A product less its own rounded value tells a fused operation from one that is not.
        with np.errstate(all="ignore"):
            a, b = (as_floats(row[-128:], types[0])[:, 0] for row in rows[:2])
            rows[2, -128:] = _bits(np.nan_to_num(-a * b), types[0])
    return rows
