"""Collects what kernels print."""

import fcntl
import os
import sys

from launchbay.processes.shared_memory import memory_file

MAX_PRINTED_BYTES = 1 << 20


class Stream:
    """Redirects a file descriptor to memory."""

    def __init__(self, fd: int) -> None:
        memory = memory_file("printed")
        fcntl.fcntl(memory, fcntl.F_SETFL, os.O_APPEND)
        os.dup2(memory, fd)
        os.close(memory)
        self._fd = fd

    def take(self) -> tuple[str, bool]:
        """The text since the last call, and whether its end was cut off."""
        size = os.lseek(self._fd, 0, os.SEEK_END)
        if not size:
            return "", False
        text = os.pread(self._fd, min(size, MAX_PRINTED_BYTES), 0).decode(errors="replace")
        os.ftruncate(self._fd, 0)
        return text, size > MAX_PRINTED_BYTES


class Printed:
    """Device printf arrives on descriptor 1, and a failed assert's message on 2."""

    def __init__(self) -> None:
        sys.stderr = os.fdopen(os.dup(2), "w", buffering=1)  # Python's own messages still go to the log
        self.output = Stream(1)
        self.errors = Stream(2)
