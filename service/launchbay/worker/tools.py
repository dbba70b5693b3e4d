"""Calls the service's own kernels, which are in the folder `kernels`."""

import struct
from collections.abc import Callable, Sequence
from dataclasses import replace
from math import prod
from typing import NamedTuple

import ml_dtypes

from launchbay.binding import plan
from launchbay.devices.base import Launch, LoadedModule
from launchbay.protocol.dtypes import COMPONENTS, DTYPES, FLOATS, SIZES
from launchbay.worker.messages import TOOL_PREFIX

Param = int | float | bytes | bytearray
_MOST_PREPARED_DRAWS = 64
_BLOCK = 256
_MOST_BLOCKS = {"cuda": 4096, "cpu": 128}
_SPANS_PER_LAUNCH = 16
_UNSIGNED, _SIGNED, _FLOAT = range(3)
_pack_double = struct.Struct("<d").pack


def _format(dtype: str) -> bytes:
    if dtype in FLOATS:
        info = ml_dtypes.finfo(DTYPES[dtype])
        return struct.pack("4i", _FLOAT, SIZES[dtype], info.nexp, info.nmant)
    return struct.pack("4i", _SIGNED if dtype.startswith("int") else _UNSIGNED, SIZES[dtype], 0, 0)


FORMATS = {dtype: _format(COMPONENTS.get(dtype, dtype)) for dtype in DTYPES}


def lanes(dtype: str) -> int:
    return 2 if dtype in COMPONENTS else 1


def _param(value: Param) -> bytes | bytearray:
    if isinstance(value, bytes | bytearray):
        return value
    return _pack_double(value) if isinstance(value, float) else value.to_bytes(8, "little")


class Span(NamedTuple):
    address: int
    size: int
    source: int = 0


class Tools:
    def __init__(self, module: LoadedModule, backend: str) -> None:
        self._most_blocks = _MOST_BLOCKS[backend]
        self._module = module
        self._draws: dict[tuple[plan.Array, int], tuple[bytearray, Callable[[], None]]] = {}

    def prepare(self, kernel: str, threads: int, *params: Param, rows: int = 1) -> Callable[[], None]:
        """Integers are passed as 64 bits and floats as doubles. The kernels loop over what the grid does not cover."""
        block = min(_BLOCK, threads + -threads % 32)
        grid = min(-(-threads // block), self._most_blocks), rows, 1
        return self._module.prepare(TOOL_PREFIX + kernel, Launch(grid, (block, 1, 1), list(map(_param, params))))

    def prepare_as(self, kernel: str, geometry: Launch, *params: int) -> Callable[[], None]:
        return self._module.prepare(TOOL_PREFIX + kernel, replace(geometry, params=list(map(_param, params))))

    def over_spans(
        self, kernel: str, spans: Sequence[Span], bytes_per_thread: int, most_threads: int, *params: int
    ) -> list[Callable[[], None]]:
        starts = []
        for first in range(0, len(spans), _SPANS_PER_LAUNCH):
            some = spans[first : first + _SPANS_PER_LAUNCH]
            packed = b"".join(struct.pack("<3Q", *span) for span in some).ljust(24 * _SPANS_PER_LAUNCH, b"\0")
            threads = min(max(1, *(span.size // bytes_per_thread for span in some)), most_threads)
            starts.append(self.prepare(kernel, threads, packed, *params, rows=len(some)))
        return starts

    def call(self, kernel: str, threads: int, *params: Param) -> None:
        self.prepare(kernel, threads, *params)()

    def prepare_over(self, kernel: str, array: plan.Array, address: int, *params: Param) -> Callable[[], None]:
        """For one of the kernels that write every component of an array."""
        count = prod(array.shape) * lanes(array.dtype)
        return self.prepare(kernel, count, address, count, FORMATS[array.dtype], *params)

    def over(self, kernel: str, array: plan.Array, address: int, *params: Param) -> None:
        self.prepare_over(kernel, array, address, *params)()

    def generate(
        self, array: plan.Array, address: int, source: plan.Fill | plan.Range | plan.Random, draw: int
    ) -> None:
        floats = COMPONENTS.get(array.dtype, array.dtype) in FLOATS
        if isinstance(source, plan.Fill):
            size = len(source.element) // lanes(array.dtype)
            halves = source.element[:size], source.element[-size:]
            return self.over("fill", array, address, *(half.ljust(8, b"\0") for half in halves))
        if isinstance(source, plan.Range):
            return self.over("float_range" if floats else "integer_range", array, address, source.start, source.step)
        if (array, address) not in self._draws:
            if len(self._draws) == _MOST_PREPARED_DRAWS:
                self._draws.clear()
            seed = bytearray(8)
            self._draws[array, address] = seed, self._prepare_draw(array, address, source, seed)
        seed, start = self._draws[array, address]
        seed[:] = plan.trial_seed(source.seed, draw).to_bytes(8, "little")
        return start()

    def _prepare_draw(
        self, array: plan.Array, address: int, source: plan.Random, seed: bytearray
    ) -> Callable[[], None]:
        if source.distribution == "permutation":
            half_bits = max(3, -(-(prod(array.shape) - 1).bit_length() // 2))
            return self.prepare_over("permutation", array, address, seed, half_bits)
        if COMPONENTS.get(array.dtype, array.dtype) in FLOATS:
            kernel = f"float_{source.distribution}"
            return self.prepare_over(kernel, array, address, seed, source.base, source.width, *source.bounds)
        return self.prepare_over("integer_uniform", array, address, seed, source.base, source.width)
