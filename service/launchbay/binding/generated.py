"""Checks the `range` and `random` contents against their dtype. The device makes their values."""

import numpy as np

from launchbay.binding import plan
from launchbay.binding.numbers import FLOAT_MAX, INTEGER_RANGES, Unfit, exact_array, scalar
from launchbay.protocol.dtypes import COMPONENTS, DTYPES
from launchbay.protocol.values import Random, Range

_WRAP = 1 << 64


def _finite(value: object, field: str) -> float:
    number = exact_array(value)
    if number.ndim or not np.isfinite(number):
        raise Unfit(f'needs one finite number as "{field}".')
    return float(number)


def _whole(value: object, field: str, dtype: str) -> int:
    if not _finite(value, field).is_integer():
        raise Unfit(f'is {dtype}, so "{field}" must be a whole number, not {value}.')
    return int(exact_array(value))


def bind_range(spec: Range, dtype: str, count: int) -> plan.Range:
    if dtype in COMPONENTS:
        raise Unfit(f'is {dtype}, but a "range" is real. Send the values as "data".')
    start: float
    step: float
    if dtype in INTEGER_RANGES:
        start, step = _whole(spec.start, "start", dtype), _whole(spec.step, "step", dtype)
        bound = plan.Range(start % _WRAP, step % _WRAP)
    else:
        start, step = _finite(spec.start, "start"), _finite(spec.step, "step")
        bound = plan.Range(start, step)
    for end in (start, start + step * max(count - 1, 0)):
        _finite(end, "range")
        scalar(end, dtype)
    return bound


def _neighbour(value: float, dtype: str, *, above: bool) -> float:
    """The nearest value of the dtype that is at least `value` if `above`, and else less than it."""
    nearest = scalar(value, dtype)
    if (float(nearest) >= value) != above:
        nearest = np.nextafter(nearest, np.array(FLOAT_MAX[dtype] * (1 if above else -1), DTYPES[dtype]))
    return float(nearest)


def _uniform_integers(spec: Random, dtype: str, seed: int) -> plan.Random:
    if dtype == "bool" and spec.low is None and spec.high is None:
        return plan.Random("uniform", seed, 0, 2)
    if spec.low is None or spec.high is None:
        raise Unfit(f'is {dtype}, so "random" needs "low" and "high" (exclusive).')
    low, high = _whole(spec.low, "low", dtype), _whole(spec.high, "high", dtype)
    if low >= high:
        raise Unfit(f'has "low" {low} and "high" {high}, but "high" is exclusive and must be the greater.')
    scalar(low, dtype)
    scalar(high - 1, dtype)
    return plan.Random("uniform", seed, low % _WRAP, (high - low) % _WRAP)


def _uniform_floats(spec: Random, dtype: str, seed: int) -> plan.Random:
    low = -1.0 if spec.low is None else _finite(spec.low, "low")
    high = 1.0 if spec.high is None else _finite(spec.high, "high")
    bounds = _neighbour(low, dtype, above=True), _neighbour(high, dtype, above=False)
    if not low <= bounds[0] <= bounds[1] < high:
        raise Unfit(f'has "low" {low} and "high" {high} (exclusive), between which {dtype} has no value.')
    return plan.Random("uniform", seed, low, _finite(high - low, "high - low"), bounds)


def bind_random(spec: Random, dtype: str, count: int, seed: int) -> plan.Random:
    """A complex array's real and imaginary parts are drawn alike."""
    if spec.distribution == "permutation":
        if dtype not in INTEGER_RANGES:
            raise Unfit(f'is {dtype}, but a "permutation" needs an integer dtype.')
        scalar(max(count - 1, 0), dtype)
        return plan.Random("permutation", seed)
    dtype = COMPONENTS.get(dtype, dtype)
    if spec.distribution == "uniform":
        return (_uniform_integers if dtype in INTEGER_RANGES else _uniform_floats)(spec, dtype, seed)
    if dtype in INTEGER_RANGES:
        raise Unfit(f'is {dtype}, but the "normal" distribution needs a float dtype.')
    largest = FLOAT_MAX[dtype]
    if abs(spec.mean) + 6 * spec.std > largest:
        raise Unfit(f'has a "mean" and "std" whose values would overflow {dtype} (largest value {largest:g}).')
    return plan.Random("normal", seed, float(spec.mean), float(spec.std), (-largest, largest))
