"""Device memory as a launcher sees it.

Each array and module variable has a range of addresses of its own, drawn afresh for each request, so that no number of
the source's or the request's can be counted on to be in one. So a pointer can be told in any bytes that the launcher
hands over, and read back as an array and an offset.
"""

import secrets
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import count
from typing import Protocol

import numpy as np

from launchbay.binding import plan
from launchbay.protocol.dtypes import SIZES
from launchbay.protocol.errors import LauncherFailed, OutOfBounds, OutOfMemory, Unsupported
from launchbay.protocol.requests import MAX_ARRAYS
from launchbay.protocol.results import DeviceInfo
from launchbay.protocol.signatures import VariableSignature

MAX_ALLOCATIONS = 256
# As floats these addresses are all above 1e14, and as doubles above 1e115.
_LOWEST, _CHOICES, _ALIGNMENT, _SPACING = 0x58 << 56, 1 << 37, 1 << 21, 1 << 44
_NEAR = 1 << 24  # how far outside its array a pointer may be, among bytes that could be anything
_MAX_RANGES = 1 << 14
_TENSOR_MAP_BYTES = 128


class Executor(Protocol):
    """Where a launcher's device work goes: into a recording, or straight to a device."""

    def allocate(self, array: plan.Array) -> int:
        """The new array's place in the run."""

    def run(self, work: plan.Work) -> None: ...

    def read(self, start: plan.Address | plan.VariableAddress, size: int) -> bytes: ...


@dataclass
class AddressRange:
    name: str
    dtype: str
    size: int
    target: int | plan.VariableAddress | plan.TiledMap  # an int is an array's place in the run
    base: int = 0  # a tensor map's
    freeable: bool = False
    freed: bool = False
    managed: bool = False


class DeviceMemory:
    """An array's range has the number of its place in the recorded run. The others' numbers come after all of those."""

    def __init__(
        self, arrays: Sequence[tuple[str, str, int]], module: int, device: DeviceInfo, executor: Executor
    ) -> None:
        self.first = _LOWEST + secrets.randbelow(_CHOICES) * _ALIGNMENT
        self._module = module
        self._device = device
        self._executor = executor
        self._ranges = {index: AddressRange(*array, index) for index, array in enumerate(arrays)}
        self._private: set[int] = set()  # the ranges that this call or an earlier one made, and has not returned
        self._given: set[int] = set()  # those of its arguments and results
        self._array_numbers, self._other_numbers = count(len(arrays)), count(MAX_ARRAYS)
        self.reserved: dict[int, AddressRange] = {}  # the run has arrays for these allocations, which outlast the call
        self._most_allocations = min(MAX_ALLOCATIONS, MAX_ARRAYS - len(arrays) - 16)
        self._scratch: dict[int, AddressRange] = {}
        self.written: set[int] = set()
        self.sets_variables = False

    def take_over(self, first: int, ranges: dict[int, AddressRange]) -> None:
        """What earlier calls have kept."""
        self.first = first
        self._ranges |= {number: replace(each) for number, each in ranges.items()}
        self._private |= ranges.keys()

    def _start(self, number: int) -> int:
        return self.first + number * _SPACING + _SPACING // 2

    def _number(self, address: int) -> int:
        return (address - self.first) // _SPACING

    def _unused(self, numbers: Iterator[int]) -> int:
        if (number := next(each for each in numbers if each not in self._ranges)) >= _MAX_RANGES:
            raise LauncherFailed(f"the launcher makes more than {_MAX_RANGES:,} tensor maps and allocations.")
        return number

    def _add(self, number: int, found: AddressRange) -> int:
        self._ranges[number] = found
        self._private.add(number)
        return self._start(number)

    def address_of(self, address: plan.Address) -> int:
        """Of an argument."""
        self._given.add(address.array)
        return self._start(address.array) + address.offset

    def give_away(self, address: int) -> None:
        self._given.add(self._number(address))

    def private(self, address: int) -> tuple[int, AddressRange] | None:
        """The range of an address and its number, if only the launcher has it."""
        number = self._number(address)
        return (number, self._ranges[number]) if number in self._private and number not in self._given else None

    def find(self, address: int) -> tuple[AddressRange, int] | None:
        """The range that an address is in, and its offset there."""
        number = self._number(address)
        return (self._ranges[number], address - self._start(number)) if number in self._ranges else None

    def allocate(self, name: str, dtype: str, size: int) -> int:
        """Near the limits, freed memory of the same size is handed out again with what it holds."""
        total = size + sum(each.size for each in self._scratch.values())
        if len(self._scratch) >= self._most_allocations // 2 or total > self._device.memory_bytes // 2:
            for number, each in self._scratch.items():
                if each.freed and each.size == size:
                    each.freed = False
                    return self._start(number)
        if len(self._scratch) >= self._most_allocations:
            raise LauncherFailed(f"the launcher allocates device memory more than {self._most_allocations} times.")
        if total > self._device.memory_bytes:
            raise OutOfMemory(
                f"the launcher allocates {total:,} bytes, and the device has {self._device.memory_bytes:,}."
            )
        dtype = dtype if size % SIZES[dtype] == 0 else "uint8"
        index = number = self._unused(self._array_numbers)
        if number not in self.reserved or self.reserved[number].size != size:
            index = self._executor.allocate(plan.Array(name, dtype, (size // SIZES[dtype],), size, plan.Empty()))
        self._scratch[number] = AddressRange(name, dtype, size, index)
        return self._add(number, self._scratch[number])

    def variable(self, variable: VariableSignature) -> int:
        self.sets_variables = True
        target = plan.VariableAddress(self._module, variable.symbol, 0)
        known = next((number for number, each in self._ranges.items() if each.target == target), None)
        if known is not None:
            return self._start(known)
        found = AddressRange(variable.name, "uint8", variable.type.size, target)
        return self._add(self._unused(self._other_numbers), found)

    def tensor_map(self, described: plan.TiledMap, base: int) -> bytes:
        """Bytes that stand for it until they reach the device."""
        found = AddressRange("a tensor map", "uint8", 0, described, base)
        return self._add(self._unused(self._other_numbers), found).to_bytes(_TENSOR_MAP_BYTES, "little")

    def _planned(self, address: int, writes: bool) -> plan.Address | plan.VariableAddress:
        number = self._number(address)
        found, offset = self._ranges[number], address - self._start(number)
        if isinstance(found.target, plan.TiledMap):
            raise LauncherFailed("the launcher uses the bytes of a tensor map as a pointer.")
        if isinstance(found.target, plan.VariableAddress):
            return plan.VariableAddress(self._module, found.target.symbol, offset)
        if number not in self._private and number not in self._given:
            raise Unsupported(
                "the launcher uses memory that it has kept from an earlier step, in which it was an argument or a "
                "result. Pass it again, or keep and return separate copies."
            )
        if writes:
            self.written.add(found.target)
        return plan.Address(found.target, offset)

    def locate(self, address: int, size: int, *, writes: bool) -> plan.Address | plan.VariableAddress:
        """Where these bytes are, all of which must be allocated."""
        if (located := self.find(address)) is None:
            raise LauncherFailed(f"the launcher uses {address:#x} as a device pointer, which it is not.")
        found, offset = located
        if found.freed:
            raise LauncherFailed(f'the launcher uses "{found.name}" after cudaFree.')
        if offset < 0 or offset + size > found.size:
            index = (offset if offset < 0 else max(offset, found.size)) // SIZES[found.dtype]
            raise OutOfBounds(
                f"the launcher {'writes' if writes else 'reads'} {size:,} bytes at offset {offset:,} of "
                f'"{found.name}", which has {found.size:,}.',
                argument=found.name,
                index=index,
            )
        return self._planned(address, writes)

    def pointer(self, address: int, *, writes: bool) -> plan.Packed | None:
        """A kernel's pointer parameter, if it points to device memory."""
        if (located := self.find(address)) is None:
            return None
        if located[0].freed:
            raise LauncherFailed(f'the launcher passes "{located[0].name}" to a kernel after cudaFree.')
        return plan.Packed(bytes(8), ((0, self._planned(address, writes)),))

    def pack(self, data: bytes) -> plan.Packed:
        """The bytes, with the pointers and tensor maps that are among them."""
        words = np.frombuffer(data, np.uint64, len(data) // 8)
        pointers: list[tuple[int, plan.Patch]] = []
        for position in np.flatnonzero(words - np.uint64(self.first) < _MAX_RANGES * _SPACING).tolist():
            if (located := self.find(address := int(words[position]))) is None:
                continue
            found, offset = located
            if isinstance(found.target, plan.TiledMap):
                if not offset and len(data) - 8 * position >= _TENSOR_MAP_BYTES:
                    self._planned(found.base, True)  # an earlier step may have made it
                    pointers.append((8 * position, found.target))
            elif -_NEAR < offset < found.size + _NEAR:
                pointers.append((8 * position, self._planned(address, True)))
        if pointers:  # so that equal launches have equal bytes
            blanked = bytearray(data)
            for start, _ in pointers:
                blanked[start : start + 8] = bytes(8)
            data = bytes(blanked)
        return plan.Packed(data, tuple(pointers))

    def unpack(self, packed: plan.Packed) -> bytes:
        """An argument's bytes, with the launcher's addresses in them."""
        data = bytearray(packed.data)
        for offset, pointer in packed.pointers:
            assert isinstance(pointer, plan.Address)
            data[offset : offset + 8] = self.address_of(pointer).to_bytes(8, "little")
        return bytes(data)
