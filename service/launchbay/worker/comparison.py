"""Compares an array on the device with its expected values, there."""

import math
import struct
from math import prod
from typing import Any, NamedTuple

import numpy as np

from launchbay.binding import plan
from launchbay.protocol.dtypes import COMPONENTS, DTYPES, FLOATS, SIZES
from launchbay.protocol.results import Comparison, Mismatch, Number
from launchbay.worker.resources import Resources
from launchbay.worker.tools import FORMATS, lanes

_STRATA = 4096
_LISTED = 10
_TOTALS = struct.Struct("<QddQ")
_WORK_BYTES = 8 * _STRATA


class Operand(NamedTuple):
    array: plan.Array
    address: int


def _number(value: float) -> Number:
    if math.isfinite(value):
        return value
    return "nan" if math.isnan(value) else "inf" if value > 0 else "-inf"


def _shown(value: Any, dtype: str) -> Any:
    """A float is shown with the fewest digits that tell it from its float32 neighbours, unless it is a float64."""
    if dtype in COMPONENTS:
        return [_shown(part, COMPONENTS[dtype]) for part in (value.real, value.imag)]
    if dtype in FLOATS:
        return _number(float(value if dtype == "float64" else str(np.float32(value))))
    return value.item()


class Comparer:
    def __init__(self, resources: Resources) -> None:
        self._device = resources.device
        self._tools = resources.tools
        self._scratch = resources.scratch

    def _read(self, address: int, size: int) -> bytes:
        """Kernels can reach the scratch memory, so nothing is left in it."""
        self._device.copy_out(self._scratch.address, address, size)
        self._device.synchronize()
        data = self._scratch.bytes[:size]
        self._scratch.bytes[:size] = bytes(size)
        return data

    def _scale(self, expected: Operand, work: int) -> float:
        """The root mean square of the finite non-zero magnitudes, capped at ten times their 10th percentile."""
        array = expected.array
        count = prod(array.shape)
        strata = min(count, _STRATA)
        self._tools.call(
            "sample", strata, expected.address, count, FORMATS[array.dtype], lanes(array.dtype), work, strata
        )
        magnitudes = np.sort(np.frombuffer(self._read(work, 8 * strata)))
        magnitudes = magnitudes[magnitudes.searchsorted(0, "right") :]
        if not magnitudes.size:
            return 0.0
        largest = float(magnitudes[-1])
        relative = magnitudes / largest
        root_mean_square = largest * math.sqrt(float(relative @ relative) / relative.size)
        return min(root_mean_square, 10 * float(magnitudes[(magnitudes.size - 1) // 10]))

    def _first_wrong(self, mask: int, count: int, wanted: int) -> list[int]:
        found: list[int] = []
        size = -(-count // 32) * 4
        for start in range(0, size, self._scratch.size):
            words = np.frombuffer(self._read(mask + start, min(self._scratch.size, size - start)), np.uint32)
            for word in np.flatnonzero(words)[:wanted].tolist():
                found += [8 * start + 32 * word + bit for bit in range(32) if words[word] >> bit & 1]
            if len(found) >= wanted:
                break
        return found[:wanted]

    def _element(self, operand: Operand, index: int) -> Any:
        dtype = operand.array.dtype
        data = self._read(operand.address + index * SIZES[dtype], SIZES[dtype])
        return _shown(np.frombuffer(data, DTYPES[dtype])[0], dtype)

    def compare(self, got: Operand, expected: Operand, check: plan.Check) -> tuple[Comparison, bool]:
        """The comparison, and whether an array of zeros would have passed it."""
        array = got.array
        count = prod(array.shape)
        if not count:
            return Comparison(True, 0, 0.0, 0.0, check.rtol, check.atol or 0.0, []), False
        work = self._device.allocate(_WORK_BYTES + -(-count // 32) * 4)
        mask = work + _WORK_BYTES
        try:
            atol = check.atol
            if atol is None:
                atol = min(check.rtol * self._scale(expected, work), np.finfo(float).max) if check.rtol else 0.0
            self._device.zero(work, _WORK_BYTES)
            operands = got.address, count, FORMATS[array.dtype], lanes(array.dtype), expected.address
            limits = float(check.rtol), float(atol)
            self._tools.call("compare", count, *operands, FORMATS[expected.array.dtype], *limits, mask, work)
            mismatches, max_abs, max_rel, zero_would_fail = _TOTALS.unpack(self._read(work, _TOTALS.size))
            first = [
                Mismatch(
                    [int(each) for each in np.unravel_index(index, array.shape)],
                    self._element(got, index),
                    self._element(expected, index),
                )
                for index in (self._first_wrong(mask, count, min(mismatches, _LISTED)) if mismatches else ())
            ]
        finally:
            self._device.free(work)
        return Comparison(
            not mismatches, mismatches, _number(max_abs), _number(max_rel), *limits, first
        ), not zero_would_fail
