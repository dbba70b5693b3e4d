"""Where PyTorch's tensors lie on a GPU, in place of its own allocator.

An operator allocates its results itself, and many of the `out` forms only copy. So the allocation that will be a result
is given the launch's array. Everything else is borrowed from the device's pool, and zeroed before it goes back.
"""

import ctypes
from collections import Counter, defaultdict

import torch

from launchbay.devices.base import Device
from launchbay.protocol.errors import OutOfMemory

Allocation = tuple[int, int]  # its size, and how many of that size the operator had made before it

_ALLOCATE = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int, ctypes.c_void_p)
_FREE = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int, ctypes.c_void_p)


class ResultAllocator:
    def __init__(self, device: Device) -> None:
        self.failure: OutOfMemory | None = None  # PyTorch cannot be told, and goes on with a null pointer
        self.made: dict[int, Allocation] = {}  # by address, for the operator in hand
        self.lent: set[int] = set()  # the launch's arrays that PyTorch holds
        self._device = device
        self._places: dict[Allocation, int] = {}
        self._counts: Counter[int] = Counter()
        self._idle: dict[int, list[int]] = defaultdict(list)
        self._callbacks = _ALLOCATE(self._allocate), _FREE(self._free)
        addresses = [ctypes.cast(callback, ctypes.c_void_p).value for callback in self._callbacks]
        torch._C._cuda_changeCurrentAllocator(torch._C._cuda_customAllocator(*addresses))

    def begin(self, places: dict[Allocation, int]) -> None:
        self._places, self.made, self.failure = places, {}, None
        self._counts.clear()

    def _allocate(self, size: int, *_: object) -> int:
        if not size:
            return 0
        allocation = size, self._counts[size]
        self._counts[size] += 1
        if address := self._places.get(allocation):
            self.lent.add(address)
        else:
            address = self._idle[size].pop() if self._idle[size] else self._borrow(size)
        self.made[address] = allocation
        return address

    def _borrow(self, size: int) -> int:
        try:
            return self._device.allocate(size)
        except OutOfMemory as error:
            if any(self._idle.values()):
                self._give_back()
                return self._borrow(size)
            self.failure = OutOfMemory(error.detail)
            return 0

    def _free(self, address: int | None, size: int, *_: object) -> None:
        if address in self.lent:
            self.lent.remove(address)
        elif address:
            self._idle[size].append(address)

    def _give_back(self) -> None:
        for size, addresses in self._idle.items():
            while addresses:
                self._device.zero(addresses[-1], size)
                self._device.free(addresses.pop())

    def release(self) -> None:
        """Leave nothing that operators have computed outside the launch's arrays."""
        self.begin({})
        torch._C._cuda_clearCublasWorkspaces()
        self._give_back()
        self._idle.clear()
