"""The rule by which a float array passes, from what the device has measured. docs/verification.md states it."""

import math
import sys
from collections.abc import Sequence
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

_FEW_ELEMENTS = 8  # fewer say too little about their own scale, since all may have cancelled by chance
_MASK_SHARE = 16  # a magnitude that fills more than one part in this many of a sample is a mask, and counts once
_GAP = 100  # magnitudes this many times larger than all the smaller ones are masks too, unless they vary
_FEWEST_BELOW_GAP = 4
_MOST_ROUNDINGS = 1024
_INPUT_ROUNDINGS = 32
MOST_CANCELLED = 2e-3
_UNDERFLOW_STEPS = 1024  # a product that has lost its digits to underflow seldom grows this much again
_FAR_MORE_UNEVEN = 1000
_NOISE_ROUNDINGS = 8
_ELEMENTS_PER_TIE = 256
_FAR_TOO_LARGE = 16


class Limits(NamedTuple):
    """An element passes within `atol + rtol * |expected|` and this many `spacings` of its dtype.

    With spacings, it must also be within two of them and `change_atol + rtol * |expected - before|`.
    """

    rtol: float
    atol: float
    spacings: float = 0.0
    change_atol: float = math.inf
    unit: float = 1.0  # what values are multiplied by before they are squared
    per_response: float = 0.0  # an element also passes within this many times its measured response
    rounds: bool = False  # the expected value passes when it is rounded to the tested dtype
    spare_atol: float | None = None  # what `atol` must fall to if it excuses more than a few inexact elements
    near_zero: bool = False  # right results may be as far from the expected ones as 0 is
    elements_per_inexact: int = 1000  # so many results allow for one of those few


class Seen(IntEnum):
    WRITTEN = 1  # an expected value that is not as an empty array started
    FINITE = 2
    POSITIVE = 4
    NEGATIVE = 8
    ZERO_FAILS = 16  # an expected value that 0 would not match
    BEYOND_CHANGE = 32  # an element that failed only by `change_atol`


_SIGNS = Seen.POSITIVE | Seen.NEGATIVE


class Totals(NamedTuple):
    """One comparison's outcome."""

    mismatches: int
    ties: int  # passed by more than half a spacing
    inexact: int  # passed by a raised `atol` alone, and are off by more than 1%
    changed: int  # should have changed
    expected_squares: float
    held_squares: float  # of what the elements that should change held before
    wanted_change_squares: float
    made_change_squares: float
    error_squares: float
    max_abs_error: float
    max_rel_error: float
    largest_expected: float
    largest_allowance: float  # that a response gave
    seen: int


class Scale(NamedTuple):
    """How large an array's values are, apart from zeros and masks."""

    count_of_elements: int
    root_mean_square: float
    typical: float  # the same, but at most ten times the 10th percentile
    mask_only: bool

    @property
    def uneven(self) -> bool:
        """Whether a good part of the values is far smaller than the rest, as where each row has a scale of its own."""
        return self.root_mean_square > _GAP * self.typical


class RoundingErrors(NamedTuple):
    """What the inputs' size explains."""

    usual: float  # in a result of a few of them
    worst: float  # in one that adds up its whole share of them, in the worst order


class Sum(NamedTuple):
    """Of terms that are plainly made of the inputs."""

    terms: int
    total: float
    norm: float


def scale_of(sample: NDArray[np.float64], count: int) -> Scale:
    magnitudes = np.sort(sample)
    magnitudes = magnitudes[magnitudes.searchsorted(0, "right") :]
    if not (sampled := magnitudes.size):
        return Scale(count, 0.0, 0.0, True)
    run = max(1, sampled // _MASK_SHARE)
    repeated = magnitudes[run:][magnitudes[run:] == magnitudes[:-run]]
    if repeated.size:
        masks = np.unique(repeated)
        magnitudes = np.sort(np.concatenate([magnitudes[~np.isin(magnitudes, masks)], masks]))
    gaps = np.flatnonzero(magnitudes[_FEWEST_BELOW_GAP:] / _GAP > magnitudes[_FEWEST_BELOW_GAP - 1 : -1])
    for gap in gaps[::-1].tolist():
        above = magnitudes[_FEWEST_BELOW_GAP + gap :]
        if above.size >= _FEW_ELEMENTS and above[above.size // 4] < above[-above.size // 4] / 2.01:
            break  # they vary too much to be a mask
        magnitudes = magnitudes[: _FEWEST_BELOW_GAP + gap]
    largest = float(magnitudes[-1])
    relative = magnitudes / largest
    root_mean_square = largest * math.sqrt(float(relative @ relative) / relative.size)
    typical = min(root_mean_square, 10 * float(magnitudes[(magnitudes.size - 1) // 10]))
    return Scale(count, root_mean_square, typical, magnitudes.size < min(_FEWEST_BELOW_GAP, count))


def tidy(tolerance: float) -> float:
    """Four digits, so that the order in which the device added up does not show."""
    return float(f"{min(tolerance, sys.float_info.max / 2):.4g}")


def arithmetic(dtype: str) -> "np.finfo[Any]":
    """The type that results of this dtype are usually worked out in."""
    return np.finfo(np.float64) if dtype in ("float64", "complex128") else np.finfo(np.float32)


def roundoff(dtype: str) -> float:
    return float(arithmetic(dtype).eps) / 2


def first_limits(rtol: float, expected: Scale, spacings: float) -> Limits:
    """From the expected values alone. What passes these needs no look at the inputs."""
    unit = 1 / max(expected.typical, sys.float_info.min) if expected.typical else 1.0
    return Limits(rtol, tidy(rtol * expected.typical), spacings, unit=unit, rounds=spacings > 0)


def sum_roundings(terms: float, sums: int) -> float:
    """How many roundings of its terms' norm the unluckiest of these sums may be off by, in any order."""
    return min(math.sqrt(terms * max(1.0, math.log2(sums))), _MOST_ROUNDINGS)


def with_underflow(dtype: str, limits: Limits, totals: Totals) -> Limits:
    """A product that passes through the subnormal range loses digits there, and how many depends on its order."""
    floor = min(limits.rtol * totals.largest_expected, float(arithmetic(dtype).smallest_normal))
    floor = max(floor, _UNDERFLOW_STEPS * float(arithmetic(dtype).smallest_subnormal))
    if floor <= limits.atol or (not totals.made_change_squares and totals.changed >= _FEW_ELEMENTS):
        return limits
    return limits._replace(atol=tidy(floor), spare_atol=None, near_zero=totals.largest_expected <= 2 * floor)


class Cancellation:
    """How much rounding error the inputs may have left in results that are much smaller than they are."""

    def __init__(self, dtype: str, expected: Scale, inputs: Sequence[Scale], limits: Limits, totals: Totals) -> None:
        self._limits, self._totals, self._roundoff = limits, totals, roundoff(dtype)
        self._count = count = expected.count_of_elements
        inputs = [each for each in inputs if not each.mask_only] or inputs
        sizes = sorted((each.root_mean_square for each in inputs), reverse=True) or [0.0]
        product = sizes[0] * sizes[:2][-1]
        self._input_size = max(sizes[0], product if expected.typical < 1e-4 * product else 0)
        self._input_count = max((each.count_of_elements for each in inputs), default=0)
        self._terms = max(1.0, self._input_count / count)
        self._overall = math.sqrt(totals.expected_squares / count) / limits.unit
        carriers = float(count)
        if not self._overall <= 2 * self._input_size * math.sqrt(self._input_count):  # so its largest are masks
            self._overall = expected.root_mean_square
        elif (peak := totals.largest_expected * limits.unit) and totals.expected_squares:
            carriers = totals.expected_squares / peak / peak  # how many elements at the peak would be as much
        reach = self._input_size * math.sqrt(max(1.0, self._input_count / carriers))
        # Results that are all below the inputs' last digit are either all noise or all real, and only a rerun can tell.
        self._below_inputs = 0 < totals.largest_expected < self._rounded_inputs(1)
        self.scale = max(expected.typical, 0.0 if self._below_inputs else min(self._overall, reach))

    def _rounded_inputs(self, roundings: float, terms: float = 1) -> float:
        return min(roundings, _MOST_ROUNDINGS) * self._roundoff * self._input_size * math.sqrt(terms)

    @property
    def errors(self) -> RoundingErrors:
        worst = self._rounded_inputs(max(_INPUT_ROUNDINGS, sum_roundings(self._terms, self._count)), self._terms)
        return RoundingErrors(self._rounded_inputs(_INPUT_ROUNDINGS), worst)

    def atol(self, sums: Sequence[Sum]) -> float:
        """`sums` are given for a lone result."""
        scale = self.scale
        growth = scale / self._input_size if self._input_size else 0.0
        terms = max(self._terms, min(growth * growth, self._input_count))
        atol = scale * max(self._limits.rtol, self._roundoff * sum_roundings(terms, self._count))
        reduced = self._count < _FEW_ELEMENTS <= self._terms  # the signs of a few sums or means say nothing
        signed = self._totals.seen & _SIGNS == _SIGNS and not reduced and not self._below_inputs
        least = self.errors.usual if signed or not self._overall else 0.0
        known = max(map(self._noise_if_it_is, sums), default=0.0)
        # Any small result is near a sum that is itself only noise, so that says little.
        atol, least = max(atol, known if known * _NOISE_ROUNDINGS < scale else 0.0), max(least, known)
        return tidy(max(atol, min(least, MOST_CANCELLED * self._overall) if self._overall else least))

    def _noise_if_it_is(self, candidate: Sum) -> float:
        """The rounding error of this sum, or of its mean, if the expected value is as large as that. Else 0."""
        roundings = min(max(_INPUT_ROUNDINGS, math.sqrt(candidate.terms)), _MOST_ROUNDINGS)
        noise = roundings * self._roundoff * candidate.norm
        for divisor in (1, candidate.terms):
            if abs(self._totals.largest_expected * divisor - abs(candidate.total)) <= noise < math.inf:
                return noise / divisor
        return 0.0

    def chosen_atol(self) -> float:
        return tidy(self._limits.rtol * self.scale)


def _ends_in_noise(inputs: Sequence[Scale], expected: Scale, totals: Totals) -> bool:
    """Whether the small results stop at rounding errors while an input goes far lower, as in a pulse's spectrum."""
    if not totals.largest_expected or totals.seen & _SIGNS != _SIGNS:
        return False
    floor = expected.typical / totals.largest_expected
    return floor < _NOISE_ROUNDINGS * roundoff("float32") and any(
        each.typical * _FAR_MORE_UNEVEN < floor * each.root_mean_square for each in inputs
    )


def with_inputs_at_their_least(inputs: Sequence[Scale], expected: Scale, totals: Totals) -> list[Scale] | None:
    """Small results may be real, and no rounding noise, where an input has values as small. None if none has."""
    if not any(each.uneven for each in inputs) or _ends_in_noise(inputs, expected, totals):
        return None
    return [each._replace(root_mean_square=each.typical) if each.uneven else each for each in inputs]


def may_excuse_any(expected: Scale) -> bool:
    """Beside a huge value, a few small results are too few to count how many are inexact."""
    return expected.count_of_elements >= _FEW_ELEMENTS or not expected.uneven


def misses_small_results(inputs: Sequence[Scale], expected: Scale, totals: Totals) -> bool:
    """Whether results fall through many magnitudes, as a running product's do, and one is far too large.

    It is not so where the kernel only rounds them to 0, as `1 - tanh(x)^2` does.
    """
    return expected.uneven and totals.max_rel_error > _FAR_TOO_LARGE and not _ends_in_noise(inputs, expected, totals)


def excuses_too_many(count: int, limits: Limits, totals: Totals) -> bool:
    """Among large results, few cancel so far by chance that they are off by 1%."""
    return limits.spare_atol is not None and totals.inexact > 1 + count // limits.elements_per_inexact


def _is_noise(dtype: str, totals: Totals) -> bool:
    """Whether the array should change by no more than rounding, as after a transform and its inverse."""
    return totals.wanted_change_squares < (_NOISE_ROUNDINGS * roundoff(dtype)) ** 2 * totals.held_squares


def change_atol(dtype: str, limits: Limits, totals: Totals) -> float:
    """An array that is updated in place is also held to the size of its update."""
    if not totals.held_squares or _is_noise(dtype, totals):
        return math.inf
    return tidy(math.sqrt(limits.rtol * totals.wanted_change_squares / totals.changed) / limits.unit)


def misses_change(dtype: str, totals: Totals) -> bool:
    """Whether the array as a whole is nearer to what doing nothing, or the opposite, would leave."""
    wanted, made, error = totals.wanted_change_squares, totals.made_change_squares, totals.error_squares
    if not 0 < wanted < math.inf:
        return False
    if _is_noise(dtype, totals):
        return not made or 2 * made + 2 * wanted - error <= wanted / 4
    return error > wanted / 4


def spacings(tested: str, expected: str) -> float:
    """Float8 has so few values that only correct rounding passes, unless the expected ones were rounded too."""
    return 0.5 if tested.startswith("float8") and not expected.startswith("float8") else 1.0


def rounds_badly(dtype: str, count: int, totals: Totals) -> bool:
    """A float8 result may land on the other side of a tie, but only now and then."""
    return dtype.startswith("float8") and totals.ties > count // _ELEMENTS_PER_TIE
