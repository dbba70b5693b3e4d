"""A server's processes, found by the names that they give themselves."""

import contextlib
import os
from pathlib import Path

import psutil

from launchbay.worker.messages import STATUS


def named(processes, *names):
    """Those that are alive and have one of the names, oldest first."""
    found = {}
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            if process.name() in names and process.status() not in (psutil.STATUS_ZOMBIE, psutil.STATUS_DEAD):
                found[process] = process.create_time(), process.pid
    return sorted(found, key=found.get)


def running_kernel(worker):
    """Whether the worker has published a deadline, which it does while a kernel runs."""
    with contextlib.suppress(FileNotFoundError, ProcessLookupError, PermissionError):  # it has just ended
        for path in Path(f"/proc/{worker.pid}/fd").iterdir():
            if os.readlink(path).startswith("/memfd:status"):
                *_, deadline = STATUS.unpack_from(path.read_bytes())
                return deadline > 0
    return False


def holds(process, needle, rights="rw"):
    """Whether any writable page of one of the test's own processes has these bytes. "rw-p" leaves out shared pages."""
    with open(f"/proc/{process.pid}/mem", "rb", buffering=0) as memory:
        for line in Path(f"/proc/{process.pid}/maps").read_text().splitlines():
            span, granted = line.split()[:2]
            start, end = (int(address, 16) for address in span.split("-"))
            with contextlib.suppress(OSError):
                if granted.startswith(rights) and needle in os.pread(memory.fileno(), end - start, start):
                    return True
    return False


@contextlib.contextmanager
def stopped(process):
    """All that happens meanwhile reaches the process at once, when it goes on."""
    process.suspend()
    try:
        while process.status() != psutil.STATUS_STOPPED:
            os.sched_yield()
        yield
    finally:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.resume()
