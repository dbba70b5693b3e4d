"""Host memory that the device copies from and to."""

import mmap

import numpy as np


class HostMemory:
    """A mapping of a file, or with `fd` -1 of fresh memory."""

    def __init__(self, fd: int, size: int, *, writable: bool = True, populate: bool = False) -> None:
        flags = mmap.MAP_SHARED | (mmap.MAP_POPULATE if populate else 0)
        self.bytes = mmap.mmap(fd, size, flags, mmap.PROT_READ | (mmap.PROT_WRITE if writable else 0))
        self.address = address_of(self.bytes)
        self.size = size

    def close(self) -> None:
        self.bytes.close()


def address_of(buffer: mmap.mmap | bytes | bytearray) -> int:
    return int(np.frombuffer(buffer, np.uint8).__array_interface__["data"][0])
