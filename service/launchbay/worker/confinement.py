"""What a worker may touch: code and the driver's files, and nothing that holds a key or anyone's data."""

import glob
import os
import sys
from pathlib import Path

from launchbay.processes.sandbox import confine

_SYSTEM = ("/usr", "/lib", "/lib64", "/etc/ld.so.cache", "/sys", "/dev/urandom", "/dev/char")
_PROC = ("/proc/self", "/proc/driver", "/proc/sys", "/proc/cpuinfo", "/proc/meminfo", "/proc/modules", "/proc/devices")
_THREAD_NAMES = "/proc/self/task"  # the driver fails to start if it cannot name its threads


def _readable() -> list[str]:
    libraries = [path for path in os.environ.get("LD_LIBRARY_PATH", "").split(":") if os.path.isabs(path)]
    return [*_SYSTEM, *_PROC, *sys.path, str(Path(sys.base_prefix, "lib")), *libraries]


def _devices() -> list[str]:
    return [*glob.glob("/dev/nvidia*"), "/dev/dxg", "/dev/null"]


def confine_worker() -> None:
    confine(_readable(), [*_devices(), _THREAD_NAMES])


def confine_tool(program: str, folder: str) -> None:
    """For compute-sanitizer or Nsight Compute and the worker under it, whose own folder in /proc does not exist yet."""
    installation = str(Path(program).resolve().parent.parent)
    readable = [*_readable(), sys.prefix, sys.base_prefix, installation, "/opt/nvidia", "/bin", "/etc/passwd"]
    readable += glob.glob("/etc/python3*")
    confine(readable, [*_devices(), folder, "/dev/shm", "/proc"], local_sockets=True)
