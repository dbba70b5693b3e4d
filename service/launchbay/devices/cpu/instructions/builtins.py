"""The functions that the driver provides to kernels: printf, assert, malloc and free."""

from collections.abc import Callable

import numpy as np

from launchbay.devices.cpu.checks.bounds import OFFSET_MASK
from launchbay.devices.cpu.printf import render
from launchbay.devices.cpu.ptx.syntax import Array
from launchbay.devices.cpu.state import Group, Violation


class ThreadMemory:
    """Generic memory as one thread sees it."""

    def __init__(self, group: Group, member: int) -> None:
        self._group, self._member = group, member

    def bytes_from(self, address: int) -> Array:
        """The bytes from an address to the end of what it is in."""
        batch = self._group.batch
        region = batch.grid.addresses.at_or_below(address)
        thread = int(self._group.threads[self._member])
        data = region.data[:0] if region.access == "none" else region.data
        if region.space == "local":
            data = batch.local[thread, : self._group.frame.top]
        elif region.space == "shared":
            data = batch.shared[thread // batch.shape.block_size * batch.shared_stride :][: batch.grid.shared_bytes]
            return data[address & OFFSET_MASK :]
        return data[min(address - region.start, data.size) :]

    def _illegal(self, address: int) -> Violation:
        return Violation(f"printf or assert read the illegal address {address:#x}", self._member)

    def read(self, address: int, size: int) -> bytes:
        data = self.bytes_from(address)[:size]
        if data.size < size:
            raise self._illegal(address)
        return data.tobytes()

    def string(self, address: int, limit: int = 1 << 20) -> bytes:
        data = self.bytes_from(address)
        for size in (min(256, limit), limit):
            text, end, _ = data[:size].tobytes().partition(b"\0")
            if end or len(text) == limit:
                return text
        raise self._illegal(address + data.size)


def _print(group: Group, formats: Array, arguments: Array) -> Array:
    grid = group.batch.grid
    counts = np.zeros(group.size, np.int64)
    for member, (format, address) in enumerate(zip(formats.tolist(), arguments.tolist(), strict=True)):
        memory = ThreadMemory(group, member)
        if not format:
            counts[member] = -1
        elif grid.output_left:
            counts[member] = render(memory.string(format), address, memory, grid.print)
    return counts


def _fail_assertion(group: Group, message: Array, file: Array, line: Array, function: Array, _: Array) -> Array:
    memory = ThreadMemory(group, 0)
    condition, name, inside = (
        memory.string(text.item(0)).decode(errors="replace") for text in (message, file, function)
    )
    raise Violation(f"{name}:{line.item(0) & 0xFFFFFFFF}: {inside}: Assertion `{condition}` failed")


def _allocate(group: Group, sizes: Array) -> Array:
    heap = group.batch.grid.heap
    return np.array([heap.allocate(size) for size in sizes.tolist()], np.uint64)


def _allocate_aligned(group: Group, sizes: Array, alignments: Array) -> Array:
    heap = group.batch.grid.heap
    return np.array(list(map(heap.allocate, sizes.tolist(), alignments.tolist())), np.uint64)


def _free(group: Group, addresses: Array) -> Array:
    for member, address in enumerate(addresses.tolist()):
        if address and not group.batch.grid.heap.free(address):
            raise Violation(f"free of {address:#x}, which malloc did not return or which is free already", member)
    return addresses


# How many arguments each takes. They arrive as 64 bits for each thread.
HEAP_BUILTINS: dict[str, tuple[int, Callable[..., Array]]] = {
    "malloc": (1, _allocate),
    "__cuda_syscall_aligned_malloc": (2, _allocate_aligned),
    "free": (1, _free),
}
BUILTINS: dict[str, tuple[int, Callable[..., Array]]] = {
    "vprintf": (2, _print),
    "__assertfail": (5, _fail_assertion),
    **HEAP_BUILTINS,
}
