"""Files that appear whole or not at all, and that tell when they have been damaged."""

import contextlib
import fcntl
import os
import re
import secrets
from collections.abc import Iterator
from pathlib import Path
from typing import Self

from blake3 import blake3

CHECKSUM_BYTES = 16
is_id = re.compile(r"[0-9a-f]{32}").fullmatch
_is_owner = re.compile(r"[0-9a-f]{1,128}").fullmatch


def owner_folder(root: Path, owner: str) -> str:
    if not _is_owner(owner):
        raise ValueError("an owner is a lower-case hexadecimal id")
    return f"{root}/{owner}"


def seal(name: str, content: bytes) -> bytes:
    """`content` behind a checksum, which covers `name` too, so that it does not pass for another file's."""
    return _checksum(name, content) + content


def unseal(name: str, sealed: bytes) -> bytes | None:
    """The content that was sealed under `name`, or None if it is damaged."""
    content = sealed[CHECKSUM_BYTES:]
    return content if sealed[:CHECKSUM_BYTES] == _checksum(name, content) else None


def _checksum(name: str, content: bytes) -> bytes:
    return blake3(name.encode() + b"\0").update(content).digest(CHECKSUM_BYTES)


def sync_folder(folder: str | Path) -> None:
    fd = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        os.fsync(fd)
    finally:
        os.close(fd)


def make_folder(folder: str | Path) -> None:
    with contextlib.suppress(FileExistsError):
        os.mkdir(folder, 0o700)


def entries(folder: str | Path) -> Iterator[tuple[os.DirEntry[str], os.stat_result]]:
    """What a folder holds, less whatever another node removes meanwhile."""
    with contextlib.suppress(FileNotFoundError, NotADirectoryError), os.scandir(folder) as listing:
        for entry in listing:
            with contextlib.suppress(FileNotFoundError):
                yield entry, entry.stat(follow_symlinks=False)


class TemporaryFile:
    """A file that its writer keeps locked, which tells it from one that a dead process left behind."""

    def __init__(self, folder: Path, prefix: str = "") -> None:
        self._renamed = False
        while True:
            self.path = f"{folder}/{prefix}{secrets.token_hex(12)}"
            self.fd = os.open(self.path, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600)
            try:
                fcntl.flock(self.fd, fcntl.LOCK_EX)
            except OSError:
                self.close()
                raise
            if os.path.exists(self.path):
                return
            self.close()  # another node took it for abandoned before it was locked

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def write(self, data: bytes | memoryview, offset: int = 0) -> None:
        view = memoryview(data)
        while view:
            written = os.pwrite(self.fd, view, offset)
            view, offset = view[written:], offset + written

    def rename(self, path: str) -> None:
        os.replace(self.path, path)
        self._renamed = True

    def close(self) -> None:
        """Remove the file, unless it has been renamed."""
        if self.fd >= 0:
            if not self._renamed:
                with contextlib.suppress(OSError):
                    os.unlink(self.path)
            fd, self.fd = self.fd, -1
            os.close(fd)


def remove_abandoned(folder: Path) -> None:
    """Remove the temporary files whose writers have died."""
    for entry, _ in entries(folder):
        with contextlib.suppress(OSError), open(entry.path, "r+b", buffering=0) as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            os.unlink(entry.path)
