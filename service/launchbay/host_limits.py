"""How much of the machine this process may use."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path


def _cgroups(controller: str, root: Path) -> Iterator[Path]:
    """This process's groups and all above them: systemd and Slurm set limits far below the top."""
    try:
        lines = (root / "proc/self/cgroup").read_text().splitlines()
    except OSError:  # there are none, or the process is confined
        return
    for line in lines:
        _, controllers, group = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            for folder in (Path(group), *Path(group).parents):
                yield root / "sys/fs/cgroup" / controllers / folder.relative_to("/")


def _words(folder: Path, *names: str) -> list[str]:
    """Of those of these files that exist. A group has either the files of cgroup v1, or those of v2."""
    return [word for name in names if (folder / name).exists() for word in (folder / name).read_text().split()]


def cgroup_memory_limits(root: Path = Path("/")) -> Iterator[int]:
    for folder in _cgroups("memory", root):
        with contextlib.suppress(OSError, ValueError):  # no such file, or "max"
            (limit,) = map(int, _words(folder, "memory.max", "memory.limit_in_bytes"))
            yield limit


def cgroup_core_limits(root: Path = Path("/")) -> Iterator[float]:
    for folder in _cgroups("cpu", root):
        with contextlib.suppress(OSError, ValueError):
            quota, period = map(int, _words(folder, "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us"))
            if quota > 0:
                yield quota / period


def memory_bytes() -> int:
    return min([os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), *cgroup_memory_limits()])


def cores() -> float:
    return min([len(os.sched_getaffinity(0)), *cgroup_core_limits()])
