"""Waking a sleeping core can take longer than a small launch, so a process stays awake while messages come quickly."""

import asyncio
import os
import select
import socket
import time

_AWAKE_SECONDS = 0.02
_QUICK_SECONDS = 0.025


class SocketPoller:
    """For a process that would otherwise block on this socket."""

    def __init__(self, sock: socket.socket) -> None:
        self._poll = select.poll()
        self._poll.register(sock, select.POLLIN)
        self._quick = False

    def wait(self) -> None:
        """Returns once there is something to read."""
        started = time.monotonic()
        while self._quick and not self._poll.poll(0) and time.monotonic() - started < _AWAKE_SECONDS:
            os.sched_yield()
        self._poll.poll()
        self._quick = time.monotonic() - started < _QUICK_SECONDS


class LoopPoller:
    """For the event loop, which does not sleep while it has a callback to run."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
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
