"""Memory that processes share by passing a file descriptor."""

import ctypes
import os

_libc = ctypes.CDLL(None, use_errno=True)
_CLOSE_ON_EXEC = 1


def memory_file(name: str, size: int = 0) -> int:
    """A new file of zeros that no folder lists. `os.memfd_create` is missing from conda's builds of Python."""
    fd: int = _libc.memfd_create(name.encode(), _CLOSE_ON_EXEC)
    if fd < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    try:
        os.ftruncate(fd, size)
    except OSError:
        os.close(fd)
        raise
    return fd
