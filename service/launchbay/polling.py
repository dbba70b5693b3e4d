"""Waking a sleeping core can take longer than a small launch, so a process stays awake while messages come quickly."""

import os
import select
import socket
import time
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop

_AWAKE_SECONDS = 0.002
_QUICK_SECONDS = 0.003


def has_spare_cores() -> bool:
    return hasattr(os, "sched_getaffinity") and len(os.sched_getaffinity(0)) >= 8


class SocketPoller:
    """For a process that would otherwise block on this socket."""

    def __init__(self, sock: socket.socket) -> None:
        self._poll = select.poll()
        self._poll.register(sock, select.POLLIN)
        self._quick = False

    def wait(self) -> None:
        """Returns once there is something to read, or it is clear that nothing comes quickly."""
        started = time.monotonic()
        while self._quick and not self._poll.poll(0) and time.monotonic() - started < _AWAKE_SECONDS:
            os.sched_yield()
        self._quick = bool(self._poll.poll(1000 * _QUICK_SECONDS)) and time.monotonic() - started < _QUICK_SECONDS


class LoopPoller:
    """For the event loop, which does not sleep while it has a callback to run."""

    def __init__(self, loop: "AbstractEventLoop") -> None:
        self._loop = loop
        self._last_event = 0.0
        self._awake = False

    def note_event(self) -> None:
        now = time.monotonic()
        if not self._awake and now - self._last_event < _QUICK_SECONDS:
            self._awake = True
            self._loop.call_soon(self._turn)
        self._last_event = now

    def _turn(self) -> None:
        self._awake = time.monotonic() - self._last_event < _AWAKE_SECONDS
        if self._awake:
            os.sched_yield()
            self._loop.call_soon(self._turn)
