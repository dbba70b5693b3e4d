"""Tells a slow client from one that has stalled."""

import asyncio
import fcntl
import sys
import termios

SLOWEST_BYTES_PER_SECOND = 8 << 10


def unacknowledged_bytes(transport: asyncio.Transport) -> int:
    """The kernel takes megabytes of a reply at once, so only what the other end has acknowledged shows its pace."""
    fd = transport.get_extra_info("socket").fileno()
    return int.from_bytes(fcntl.ioctl(fd, termios.TIOCOUTQ, bytes(4)), sys.byteorder) if fd >= 0 else 0


class Pace:
    """A deadline, which each byte that the client moves puts off."""

    def __init__(self, now: float, moved: int, patience: float) -> None:
        self._deadline = now + patience
        self._moved = moved
        self._patience = patience

    def is_behind(self, now: float, moved: int, *, reading: bool) -> bool:
        """A reader's system acknowledges in large steps, so it may save up twice as much time as a sender."""
        earned = max(0, moved - self._moved) / SLOWEST_BYTES_PER_SECOND
        self._moved = max(moved, self._moved)
        self._deadline = min(self._deadline + earned, now + self._patience * (2 if reading else 1))
        return now > self._deadline
