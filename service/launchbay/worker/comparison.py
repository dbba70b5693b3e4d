"""Measures arrays on the device: how one differs from another, how large its values are, and its digest."""

import math
import secrets
import struct
from collections.abc import Callable, Sequence
from math import prod
from typing import Any, NamedTuple

import numpy as np

from launchbay.binding import plan
from launchbay.protocol.dtypes import COMPONENTS, DTYPES, FLOATS, SIZES
from launchbay.protocol.results import Comparison, Mismatch, Number
from launchbay.worker.resources import Resources
from launchbay.worker.tolerance import Limits, Scale, Sum, Totals, scale_of, tidy
from launchbay.worker.tools import FORMATS, Span, lanes

_STRATA = 4096
LISTED = 10
_LIMITS = struct.Struct("<6dQ")
_TOTALS = struct.Struct("<4Q9dQ")
_SUMS = struct.Struct("<8d")
_SAMPLE_BYTES = 8 * _STRATA
_MOST_THREADS = 1 << 17  # of kernels whose every warp ends with atomics


class Operand(NamedTuple):
    array: plan.Array
    address: int
    in_records: bool = False  # it is a copy of one field, so it started as bytes do

    def packed(self) -> bytes:
        dtype = self.array.dtype
        unwritten = b""
        ordinary = self.in_records and dtype.startswith(("float16", "float8"))  # bytes of 0xA5 are a likely value
        if isinstance(self.array.source, plan.Empty) and not ordinary:
            unwritten = (plan.unwritten_pattern("uint8" if self.in_records else dtype) * 8)[
                : SIZES[dtype] // lanes(dtype)
            ]
        return self.address.to_bytes(8, "little") + FORMATS[dtype] + unwritten.ljust(8, b"\0")


class Operands(NamedTuple):
    got: Operand
    expected: Operand
    before: int  # the address of what `got` started with, or 0 for zeros
    responses: int = 0  # the address of a float64 for each element, which `Limits.per_response` makes an allowance of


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


def _mask_bytes(count: int) -> int:
    return -(-count // 32) * 4


class Digests:
    """Shows whether arrays have the same bytes at two moments. Each moment has a word on the device for each array."""

    def __init__(self, resources: Resources, arrays: Sequence[Operand], address: int, moments: int) -> None:
        self._moments = moments
        self.address, self.size = address, 8 * len(arrays)
        self._device = resources.device
        self._resources = resources
        self._arrays = arrays
        self._key = secrets.randbits(64) | 1
        self._starts: dict[int, list[Callable[[], None]]] = {}

    def take(self, moment: int) -> None:
        """Each moment once, in order from 0."""
        first = self.address + moment * self.size
        if moment not in self._starts:  # a guard band follows each array, so its last word is whole
            spans = [
                Span(each.address, each.array.size + -each.array.size % 8, first + 8 * place)
                for place, each in enumerate(self._arrays)
            ]
            self._starts[moment] = self._resources.tools.over_spans("digest", spans, 8, _MOST_THREADS, self._key)
        if self.size and not moment:
            self._device.zero(self.address, self._moments * self.size)
        for start in self._starts[moment]:
            start()


class Comparer:
    """`digest_words` are set aside beside the totals, so that one copy brings back both."""

    def __init__(self, resources: Resources, most_elements: int, digest_words: int) -> None:
        self._device = resources.device
        self._tools = resources.tools
        self._scratch = resources.scratch
        self._results_size = _TOTALS.size + 8 * digest_words
        self._totals = self._device.allocate(self._results_size + max(_SAMPLE_BYTES, _mask_bytes(most_elements)))
        self.digests_address = self._totals + _TOTALS.size
        self._work = self._totals + self._results_size
        self._digests: bytes | None = None
        self._last: tuple[Operands, Limits, Callable[[], None]] | None = None

    def close(self) -> None:
        self._device.free(self._totals)

    def _read(self, address: int, size: int) -> bytes:
        """Kernels can reach the scratch memory, so nothing is left in it."""
        self._device.copy_out(self._scratch.address, address, size)
        self._device.synchronize()
        data = self._scratch.bytes[:size]
        self._scratch.bytes[:size] = bytes(size)
        return data

    def digests(self, digests: Digests, moment: int) -> list[int]:
        """As `take` left them. Call `forget_digests` after that, and before this."""
        if self._digests is None:
            self._digests = self._read(self._totals, self._results_size)[_TOTALS.size :]
        start = digests.address - self.digests_address + moment * digests.size
        return list(memoryview(self._digests)[start : start + digests.size].cast("Q"))

    def forget_digests(self) -> None:
        self._digests = None

    def scale(self, operand: Operand) -> Scale:
        dtype, count = operand.array.dtype, prod(operand.array.shape)
        strata = min(count, _STRATA)
        self._tools.call("sample", strata, operand.address, count, FORMATS[dtype], lanes(dtype), self._work, strata)
        sample = self._read(self._work, 8 * strata)
        self._device.zero(self._work, 8 * strata)
        return scale_of(np.frombuffer(sample), count)

    def sums(self, first: Operand, second: Operand) -> list[Sum]:
        """Of each of two real arrays of one length, of their products and of their differences."""
        count = prod(first.array.shape)
        params = first.address, FORMATS[first.array.dtype], second.address, FORMATS[second.array.dtype]
        self._device.zero(self._work, _SUMS.size)
        self._tools.call("add_terms", min(count, _MOST_THREADS), count, *params, self._work)
        sums = _SUMS.unpack(self._read(self._work, _SUMS.size))
        self._device.zero(self._work, _SUMS.size)
        return [Sum(count, total, math.sqrt(squares)) for total, squares in zip(sums[::2], sums[1::2], strict=True)]

    def compare(self, operands: Operands, limits: Limits) -> Totals:
        if self._last is None or self._last[:2] != (operands, limits):
            got, expected, before, responses = operands
            count = prod(got.array.shape)
            params = count, lanes(got.array.dtype), got.packed(), expected.packed(), before, responses
            threads, packed = min(count, _MOST_THREADS), _LIMITS.pack(*limits[:7])
            start = self._tools.prepare("compare", threads, *params, packed, self._work, self._totals)
            self._last = operands, limits, start
        self._device.zero(self._totals, _TOTALS.size)
        self._last[2]()
        results = self._read(self._totals, self._results_size)
        self._digests = results[_TOTALS.size :]
        return Totals(*_TOTALS.unpack_from(results))

    def _first_wrong(self, count: int, wanted: int) -> list[int]:
        found: list[int] = []
        size = _mask_bytes(count)
        for start in range(0, size, self._scratch.size):
            words = np.frombuffer(self._read(self._work + start, min(self._scratch.size, size - start)), np.uint32)
            for word in np.flatnonzero(words)[:wanted].tolist():
                found += [8 * start + 32 * word + bit for bit in range(32) if words[word] >> bit & 1]
            if len(found) >= wanted:
                break
        return found[:wanted]

    def _element(self, operand: Operand, index: int) -> Any:
        dtype = operand.array.dtype
        data = self._read(operand.address + index * SIZES[dtype], SIZES[dtype])
        return _shown(np.frombuffer(data, DTYPES[dtype])[0], dtype)

    def report(self, operands: Operands, limits: Limits, totals: Totals) -> Comparison:
        """Straight after the comparison that gave these totals."""
        shape = operands.got.array.shape
        wrong = self._first_wrong(prod(shape), min(totals.mismatches, LISTED)) if totals.mismatches else []
        first = [
            Mismatch(
                [int(each) for each in np.unravel_index(index, shape)],
                self._element(operands.got, index),
                self._element(operands.expected, index),
            )
            for index in wrong
        ]
        errors = _number(totals.max_abs_error), _number(totals.max_rel_error)
        atol = max(limits.atol, tidy(totals.largest_allowance))
        return Comparison(not totals.mismatches, totals.mismatches, *errors, limits.rtol, atol, first)
