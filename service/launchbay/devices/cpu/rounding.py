"""Correctly rounded arithmetic in every IEEE rounding mode, from NumPy's round-to-nearest.

Results narrower than float64 are computed in float64 rounded to odd, which can be rounded again without harm.
float64 results are rounded to nearest, and then moved by the sign of their exact error.
"""

import math
from fractions import Fraction
from typing import NamedTuple

import ml_dtypes
import numpy as np

from launchbay.devices.cpu.ptx.syntax import Array


class Format(NamedTuple):
    precision: int
    smallest_normal: float
    largest: float
    subnormals: bool = True


F64 = Format(53, 2.0**-1022, float(np.finfo(np.float64).max))
F32 = Format(24, 2.0**-126, float(np.finfo(np.float32).max))
TF32 = Format(11, 2.0**-126, 2.0**127 * (2 - 2.0**-10))
BF16 = Format(8, 2.0**-126, 2.0**127 * (2 - 2.0**-7))
F16 = Format(11, 2.0**-14, 65504.0)
E4M3 = Format(4, 2.0**-6, 448.0)
E5M2 = Format(3, 2.0**-14, 57344.0)

_DTYPES = {F16: np.float16, BF16: ml_dtypes.bfloat16}
_SPLITTER = 2.0**27 + 1
# Between these, the exact product of two float64 values is the sum of two others.
_SAFE_LOW, _SAFE_HIGH = 2.0**-900, 2.0**990


def flush(value: Array, format: Format) -> Array:
    """Subnormals become zeros of their sign."""
    return np.where(np.abs(value) < format.smallest_normal, value * 0, value)


def to_integer(x: Array, mode: str) -> Array:
    return {"rn": np.rint, "rz": np.trunc, "rm": np.floor, "rp": np.ceil}[mode[:2]](x)


def narrow(x: Array, format: Format, mode: str) -> Array:
    """Round to a format of at most 32 bits. The result is float32, which holds them all."""
    if format is F32 and mode == "rn":
        return x.astype(np.float32, copy=False)
    if format in _DTYPES and mode == "rn" and x.itemsize == 4:
        return x.astype(_DTYPES[format]).astype(np.float32)
    x = x.astype(np.float64, copy=False)
    _, exponent = np.frexp(np.maximum(np.abs(x), format.smallest_normal) if format.subnormals else x)
    unit = exponent - format.precision
    # A tiny value must not be scaled down to zero, which would round differently.
    scaled = np.where(np.abs(x) < 2.0**-200, np.sign(x) * 0.25, np.ldexp(x, -unit))
    rounded: Array = np.copysign(np.ldexp(to_integer(scaled, mode), unit), x)
    if not format.subnormals:
        rounded = flush(rounded, format)
    overflows = (np.abs(rounded) > format.largest) & np.isfinite(x)
    if overflows.any():
        to_largest = x > 0 if mode == "rm" else x < 0 if mode == "rp" else mode == "rz"
        rounded = np.where(overflows, np.copysign(np.where(to_largest, format.largest, np.inf), x), rounded)
    return rounded.astype(np.float32)


def two_sum(a: Array, b: Array) -> tuple[Array, Array]:
    """The rounded sum, and exactly what it lacks."""
    total = a + b
    part = total - a
    return total, (a - (total - part)) + (b - part)


def to_odd(rounded: Array, error: Array) -> Array:
    """Of the two neighbours of an inexact value, the one whose last bit is set."""
    bits = rounded.view(np.int64)
    inexact = np.abs(error) > 0
    too_far = inexact & ((bits ^ error.view(np.int64)) < 0)
    return ((bits - too_far) | inexact).view(np.float64)


def redirect(nearest: Array, error: Array, mode: str) -> Array:
    """Turn a float64 that was rounded to nearest into one rounded by `mode`. Only the error's sign counts."""
    if mode == "rn":
        return nearest
    if mode == "rz":
        return np.where(np.sign(error) * np.sign(nearest) < 0, np.nextafter(nearest, 0), nearest)
    direction = np.inf if mode == "rp" else -np.inf
    return np.where(error * direction > 0, np.nextafter(nearest, direction), nearest)


def _split(a: Array) -> tuple[Array, Array]:
    scaled = a * _SPLITTER
    high = scaled - (scaled - a)
    return high, a - high


def _two_product(a: Array, b: Array) -> tuple[Array, Array]:
    product = a * b
    (a_high, a_low), (b_high, b_low) = _split(a), _split(b)
    return product, a_high * b_high - product + a_high * b_low + a_low * b_high + a_low * b_low


def fused(a: Array, b: Array, c: Array, format: Format, mode: str) -> Array:
    """a * b + c, rounded once."""
    if mode == "rm":  # by symmetry, which also gives an exact zero its sign
        return -fused(-a, b, -c, format, "rp")
    if format is F64:
        return redirect(*_fused_double(a, b, c), mode)
    product = np.multiply(a, b, dtype=np.float64)
    if format is F32 and mode == "rn":
        total = product + c
        result: Array = total.astype(np.float32)
        # Rounding twice only goes wrong from halfway between two results. Subnormals have that point elsewhere.
        halfway = total.view(np.uint64).astype(np.uint32) << 3 == 1 << 31
        tiny = np.abs(result) <= F32.smallest_normal
        if not (halfway.any() or (tiny.any() and total[tiny].any())):
            return result
    return narrow(to_odd(*two_sum(product, c.astype(np.float64))), format, mode)


def _fused_double(a: Array, b: Array, c: Array) -> tuple[Array, Array]:
    """The nearest value and its error, by Boldo and Melquiond's emulation."""
    product, product_error = _two_product(a, b)
    total, total_error = two_sum(c, product)
    rest = to_odd(*two_sum(total_error, product_error))
    result, error = two_sum(total, rest)
    magnitude = np.abs(product)
    usual = (magnitude > _SAFE_LOW) & (magnitude < _SAFE_HIGH) & np.isfinite(error)
    if usual.all():
        return result, error
    a, b, c = np.broadcast_arrays(a, b, c)
    finite = np.isfinite(a) & np.isfinite(b)
    plain = np.where(finite & ~np.isfinite(c), c, total)
    result, error = np.where(usual, result, plain), np.where(usual, error, 0.0)
    for index in np.flatnonzero(~usual & finite & np.isfinite(c) & (a != 0) & (b != 0)):
        result[index], error[index] = _nearest(Fraction(a[index]) * Fraction(b[index]) + Fraction(c[index]))
    return result, error


def _nearest(exact: Fraction) -> tuple[float, int]:
    try:
        nearest = float(exact)
    except OverflowError:
        return (math.inf, -1) if exact > 0 else (-math.inf, 1)
    return nearest, (exact > nearest) - (exact < nearest)


def quotient(a: Array, b: Array, format: Format, mode: str) -> Array:
    if mode == "rn" and format.subnormals:
        return a / b
    if format is not F64:
        return narrow(np.divide(a, b, dtype=np.float64), format, mode)
    nearest = a / b
    (top, top_exponent), (bottom, bottom_exponent) = np.frexp(a), np.frexp(b)
    product, product_error = _two_product(np.ldexp(nearest, bottom_exponent - top_exponent), bottom)
    error = np.where(np.isinf(nearest), -nearest, ((top - product) - product_error) * bottom)
    return redirect(nearest, np.where(np.isfinite(a) & np.isfinite(b) & (b != 0), error, 0.0), mode)


def square_root(a: Array, format: Format, mode: str) -> Array:
    if mode == "rn":
        return np.sqrt(a)
    if format is not F64:
        return narrow(np.sqrt(a, dtype=np.float64), format, mode)
    nearest = np.sqrt(a)
    root, exponent = np.frexp(nearest)
    square, square_error = _two_product(root, root)
    return redirect(nearest, (np.ldexp(a, -2 * exponent) - square) - square_error, mode)
