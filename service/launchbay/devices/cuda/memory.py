"""Device memory: a pool for what comes and goes, and mappings of their own for what must be protected."""

import weakref
from typing import Any

import cupy
from cuda.bindings import driver

from launchbay.devices.base import Access
from launchbay.devices.cuda.status import call
from launchbay.protocol.errors import OutOfMemory

_FLAGS = driver.CUmemAccess_flags
_USUAL_GRANULE = 2 << 20
_ACCESS = {
    "none": _FLAGS.CU_MEM_ACCESS_FLAGS_PROT_NONE,
    "read": _FLAGS.CU_MEM_ACCESS_FLAGS_PROT_READ,
    "write": _FLAGS.CU_MEM_ACCESS_FLAGS_PROT_READWRITE,
}


class _Pages(cupy.cuda.Memory):  # type: ignore[misc]
    """A class of Python's own, for which weak references work."""


class Memory:
    def __init__(self, ordinal: int, *, pooled: bool) -> None:
        self._extents: dict[int, int] = {}
        self._pool = cupy.cuda.MemoryPool(self._take_pages)
        self._allocate = self._from_pool if pooled else cupy.cuda.Memory
        self._blocks: dict[int, Any] = {}
        self._mappings: dict[int, tuple[int, Any]] = {}
        self._properties = driver.CUmemAllocationProp()
        self._properties.type = driver.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
        self._descriptor = driver.CUmemAccessDesc()
        for location in (self._properties.location, self._descriptor.location):
            location.type = driver.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
            location.id = ordinal
        minimum = driver.CUmemAllocationGranularity_flags.CU_MEM_ALLOC_GRANULARITY_MINIMUM
        granule = driver.cuMemGetAllocationGranularity(self._properties, minimum)
        self.protects: bool = granule[0] != driver.CUresult.CUDA_ERROR_NOT_SUPPORTED  # a fractional vGPU does not
        self._granule = call(granule) if self.protects else _USUAL_GRANULE

    def _take_pages(self, size: int) -> Any:
        """The pool takes whole pages, so that all that lies around an array is known, and can be cleared."""
        size += -size % self._granule
        pages = _Pages(size)
        self._extents[pages.ptr] = size
        weakref.finalize(pages, self._extents.pop, pages.ptr)
        return cupy.cuda.MemoryPointer(pages, 0)

    def _from_pool(self, size: int) -> Any:
        if self._pool.free_bytes() < size < self._granule:
            self._pool.malloc(self._granule)  # and free it at once, for small blocks to share
        return self._pool.malloc(size)

    def extents(self) -> list[tuple[int, int]]:
        return list(self._extents.items())

    def allocate(self, size: int, protectable: bool) -> int:
        try:
            in_pages = size + -size % self._granule or self._granule
            if protectable and self.protects:
                return self._map(in_pages)
            block = cupy.cuda.Memory(in_pages) if protectable else self._allocate(max(size, 1))
        except (MemoryError, OutOfMemory, cupy.cuda.runtime.CUDARuntimeError):
            free = call(driver.cuMemGetInfo()[:2])
            raise OutOfMemory(f"{size} bytes of device memory are needed, and {free} are free.") from None
        address: int = block.ptr
        self._blocks[address] = block
        return address

    def _map(self, size: int) -> int:
        handle = call(driver.cuMemCreate(size, self._properties, 0))
        address = int(call(driver.cuMemAddressReserve(size, 0, 0, 0)))
        call(driver.cuMemMap(address, size, 0, handle, 0))
        self._mappings[address] = size, handle
        self._set_access(address, "write")
        return address

    def _set_access(self, address: int, access: Access) -> None:
        self._descriptor.flags = _ACCESS[access]
        call(driver.cuMemSetAccess(address, self._mappings[address][0], [self._descriptor], 1))

    def protect(self, address: int, access: Access) -> None:
        call(driver.cuCtxSynchronize())  # page tables change at once, not in stream order
        if self.protects:
            self._set_access(address, access)

    def free(self, address: int) -> None:
        if self._blocks.pop(address, None) is None:
            size, handle = self._mappings.pop(address)
            call(driver.cuCtxSynchronize())
            call(driver.cuMemUnmap(address, size))
            call(driver.cuMemRelease(handle))
            call(driver.cuMemAddressFree(address, size))

    def trim(self) -> None:
        self._pool.free_all_blocks()
