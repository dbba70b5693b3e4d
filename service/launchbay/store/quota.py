"""Each key's quota of stored arrays, held across nodes without listing its files for every write."""

import contextlib
import fcntl
import os
import struct
from collections.abc import Iterator
from pathlib import Path

from launchbay.protocol.errors import StorageFull
from launchbay.store.files import entries, is_id, remove_abandoned, seal, sync_folder, unseal

MAX_BUFFERS = 100_000
_LEDGER = "usage"
_TOTALS = struct.Struct("<QQ")


class Quota:
    """A key's ledger only ever grows, so no crash or deletion makes it too low. It is counted again when it says no."""

    def __init__(self, limit: int, temporary: Path, header_bytes: int) -> None:
        self.limit = limit
        self._temporary = temporary
        self._header_bytes = header_bytes
        self._counted: set[str] = set()  # a ledger is not synced, so one from before this process is not trusted

    @contextlib.contextmanager
    def reserve(self, owner: str, folder: str, size: int) -> Iterator[None]:
        """Raises StorageFull, or holds the key's lock while the caller makes a temporary file of the full size."""
        fd = os.open(f"{folder}/{_LEDGER}", os.O_RDWR | os.O_CREAT, 0o600)
        try:
            fcntl.flock(fd, fcntl.LOCK_EX)
            totals = unseal(_LEDGER, os.read(fd, 64)) if owner in self._counted else None
            used, count = _TOTALS.unpack(totals) if totals else (self.limit, MAX_BUFFERS)
            if used + size > self.limit or count >= MAX_BUFFERS:
                used, count = self._count(owner, folder)
            self._check(used, count, size)
            os.pwrite(fd, seal(_LEDGER, _TOTALS.pack(used + size, count + 1)), 0)
            if owner not in self._counted:
                sync_folder(os.path.dirname(folder))  # the key's folder may be new
                self._counted.add(owner)
            yield
        finally:
            os.close(fd)

    def _count(self, owner: str, folder: str) -> tuple[int, int]:
        remove_abandoned(self._temporary)
        # Uploads first: one that is committed meanwhile is then seen twice, under one inode, and never missed.
        files = [status for entry, status in entries(self._temporary) if entry.name.startswith(f"{owner}-")]
        files += [status for entry, status in entries(folder) if is_id(entry.name)]
        sizes = {status.st_ino: max(0, status.st_size - self._header_bytes) for status in files}
        return sum(sizes.values()), len(sizes)

    def _check(self, used: int, count: int, size: int) -> None:
        mend = "Delete some with DELETE /buffers/{id}"
        if used + size > self.limit:
            raise StorageFull(
                f"this key's buffers hold {used:,} bytes, and {size:,} more would pass its quota of {self.limit:,}. "
                f"{mend}, or raise LAUNCHBAY_STORAGE_BYTES.",
                limit=self.limit,
            )
        if count >= MAX_BUFFERS:
            raise StorageFull(f"this key has {count:,} buffers, which is the limit. {mend}.", limit=MAX_BUFFERS)
