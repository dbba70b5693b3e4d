"""Each key's folder for precompiled headers and nvcc's files, in this node's temporary space."""

import contextlib
import fcntl
import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

_PREFIX = "launchbay-compiler-"
_YOUNG_SECONDS = 5  # a folder this new may not have been locked yet


class Scratch:
    """The folder stays locked while it is in use, which tells it from one that a killed service left behind."""

    def __init__(self, within: Path | None = None) -> None:
        self.path = tempfile.mkdtemp(prefix=_PREFIX, dir=within)
        self._lock = _lock(self.path)

    def remove(self) -> None:
        shutil.rmtree(self.path, ignore_errors=True)
        os.close(self._lock)


@contextlib.contextmanager
def temporary_folder(within: Path) -> Iterator[Path]:
    """A folder for one build. One that a killed build left behind goes when the next begins."""
    remove_abandoned(within)
    folder = Scratch(within)
    try:
        yield Path(folder.path).resolve()
    finally:
        folder.remove()


def remove_abandoned(within: Path | None = None) -> None:
    for folder in Path(within or tempfile.gettempdir()).glob(f"{_PREFIX}*"):
        with contextlib.suppress(OSError):
            status = folder.lstat()
            if status.st_uid == os.geteuid() and time.time() - status.st_mtime > _YOUNG_SECONDS:
                os.close(_lock(folder))
                shutil.rmtree(folder)


def _lock(folder: str | Path) -> int:
    fd = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError:
        os.close(fd)
        raise
    return fd
