"""The module cache on disk: a folder of checksummed files for each module. Every call blocks."""

import contextlib
import heapq
import os
import shutil
import threading
from pathlib import Path
from typing import NamedTuple

from launchbay.store.files import (
    TemporaryFile,
    entries,
    is_id,
    make_folder,
    owner_folder,
    remove_abandoned,
    seal,
    unseal,
)

_CODE = "code"
_BLOCK_BYTES = 4096
_SLACK = 0.1  # the share of the limit that a trim frees, and that a node may write before it counts again


class _Module(NamedTuple):
    used_at: int
    size: int
    folder: str


class ModuleStore:
    """A module exists while its code does. Its artifacts are named by the caller, with ids."""

    def __init__(self, root: Path, temporary: Path, limit: int) -> None:
        self._root = root
        self._temporary = temporary
        self._limit = limit
        self._allowance = 0.0  # bytes that may be written before the next trim
        self._trimming = threading.Lock()

    def has(self, owner: str, module: str) -> bool:
        return os.path.exists(f"{self._folder(owner, module)}/{_CODE}")

    def load_code(self, owner: str, module: str) -> bytes | None:
        """None if it is missing or damaged."""
        return self._read(owner, module, _CODE)

    def load_artifact(self, owner: str, module: str, name: str) -> bytes | None:
        """None if it is missing or damaged."""
        return self._read(owner, module, name)

    def save_code(self, owner: str, module: str, code: bytes) -> None:
        """Raises OSError if it cannot be written."""
        if self.load_code(owner, module) != code:
            make_folder(owner_folder(self._root, owner))
            make_folder(self._folder(owner, module))
            self._allowance -= _BLOCK_BYTES
            self._write(owner, module, _CODE, code)

    def save_artifact(self, owner: str, module: str, name: str, artifact: bytes) -> None:
        """Raises OSError if it cannot be written, and FileNotFoundError if the module has gone."""
        self._write(owner, module, name, artifact)

    def touch(self, owner: str, module: str) -> None:
        """Note that the module has just been used."""
        with contextlib.suppress(OSError):
            os.utime(self._folder(owner, module))

    def delete(self, owner: str, module: str) -> bool:
        """Whether there was such a module."""
        return _remove(self._folder(owner, module))

    @property
    def needs_trim(self) -> bool:
        return self._allowance < 0 and not self._trimming.locked()

    def trim(self) -> None:
        """Bring the cache within its limit. The key that holds most loses its least recently used module first."""
        with self._trimming:
            while self._allowance < 0:
                self._allowance = 0  # what is written meanwhile is taken off the next allowance
                remove_abandoned(self._temporary)
                used = self._evict([_modules_in(entry.path) for entry, _ in entries(self._root)])
                self._allowance += min(self._limit - used, self._limit * _SLACK)

    def _evict(self, by_owner: list[list[_Module]]) -> int:
        largest = [(-sum(module.size for module in modules), modules) for modules in by_owner]
        heapq.heapify(largest)
        used = -sum(size for size, _ in largest)
        goal = used if used <= self._limit else self._limit * (1 - _SLACK)
        while used > goal:
            size, modules = heapq.heappop(largest)
            module = modules.pop()
            with contextlib.suppress(OSError):
                _remove(module.folder)
            used -= module.size
            heapq.heappush(largest, (size + module.size, modules))
        return used

    def _folder(self, owner: str, module: str) -> str:
        if not is_id(module):
            raise ValueError("not a module id")
        return f"{owner_folder(self._root, owner)}/{module}"

    def _read(self, owner: str, module: str, name: str) -> bytes | None:
        try:
            with open(f"{self._folder(owner, module)}/{name}", "rb", buffering=0) as file:
                sealed = file.readall()
        except OSError:
            return None
        return unseal(f"{owner}/{module}/{name}", sealed)

    def _write(self, owner: str, module: str, name: str, content: bytes) -> None:
        # No fsync: a file that a power cut tears fails its checksum, and is then a cache miss.
        sealed = seal(f"{owner}/{module}/{name}", content)
        self._allowance -= _on_disk(len(sealed))
        with TemporaryFile(self._temporary) as file:
            file.write(sealed)
            file.rename(f"{self._folder(owner, module)}/{name}")


def _on_disk(size: int) -> int:
    return size + -size % _BLOCK_BYTES


def _modules_in(folder: str) -> list[_Module]:
    """One key's modules, the least recently used last."""
    modules = []
    for entry, status in entries(folder):
        size = _BLOCK_BYTES + sum(_on_disk(file.st_size) for _, file in entries(entry.path))
        modules.append(_Module(status.st_mtime_ns, size, entry.path))
    return sorted(modules, reverse=True)


def _remove(folder: str) -> bool:
    try:
        os.unlink(f"{folder}/{_CODE}")
    except FileNotFoundError:
        return False
    finally:
        shutil.rmtree(folder, ignore_errors=True)
    return True
