"""Stored arrays: one file each, named by a hash of dtype, shape and content. Every call blocks."""

import contextlib
import errno
import os
import shutil
import threading
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from math import prod
from pathlib import Path
from typing import Self

import msgspec
from blake3 import blake3

from launchbay.protocol.dtypes import SIZES
from launchbay.protocol.errors import InvalidRequest, StorageFull, TooLarge, Unavailable, UnknownBuffer
from launchbay.protocol.results import BufferInfo, Buffers
from launchbay.protocol.safetensors import MAX_RANK
from launchbay.settings import Settings
from launchbay.store.files import (
    CHECKSUM_BYTES,
    TemporaryFile,
    entries,
    is_id,
    make_folder,
    owner_folder,
    remove_abandoned,
    seal,
    sync_folder,
    unseal,
)
from launchbay.store.quota import Quota

HEADER_BYTES = 4096  # so that the content starts on a page
_CHUNK_BYTES = 1 << 20
_REMEMBERED_FILES = 4096
_SETTLED_SECONDS = 0.05  # a change within one tick of the file system's clock leaves a file's times as they were
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_GONE = (errno.ENOENT, errno.ESTALE)


class _Layout(msgspec.Struct, frozen=True):
    dtype: str
    shape: tuple[int, ...]

    @property
    def size(self) -> int:
        return prod(self.shape) * SIZES[self.dtype]

    def hasher(self) -> blake3:
        return blake3(msgspec.json.encode(self) + b"\n")


_decode_layout = msgspec.json.Decoder(_Layout).decode


class StoredBuffer:
    """An open buffer, whose `size` raw bytes start at `offset` of `fd`. Deleting the buffer does not disturb it."""

    offset = HEADER_BYTES

    def __init__(self, info: BufferInfo, fd: int, size: int) -> None:
        self.info = info
        self.fd = fd
        self.size = size

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        if self.fd >= 0:
            fd, self.fd = self.fd, -1
            os.close(fd)


class BufferWriter:
    """Takes a buffer's bytes in order. Closing it without `commit` leaves nothing."""

    def __init__(self, file: TemporaryFile, folder: str, layout: _Layout, quota: int) -> None:
        self._file = file
        self._folder = folder
        self._layout = layout
        self._quota = quota
        self._written = 0
        self._hasher = layout.hasher()
        self._hashing = ThreadPoolExecutor(1)  # starts its thread at the first large chunk
        self._busy = threading.RLock()  # a cancelled request may close the writer while its thread still writes

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def write(self, chunk: bytes | bytearray | memoryview) -> None:
        """The chunk may be reused as soon as this returns."""
        view = memoryview(chunk)
        if not view.nbytes:
            return
        view = view.cast("B")
        if self._written + len(view) > self._layout.size:
            raise self._wrong_size(f"at least {self._written + len(view):,}")
        with self._working():
            if len(view) < _CHUNK_BYTES:
                self._file.write(view, HEADER_BYTES + self._written)
                self._hasher.update(view)
            else:
                hashed = self._hashing.submit(self._hasher.update, view)
                try:
                    self._file.write(view, HEADER_BYTES + self._written)
                finally:
                    hashed.result()
        self._written += len(view)

    def commit(self) -> BufferInfo:
        """Returns once the buffer is on disk. It replaces any copy of itself, and so mends a damaged one."""
        if self._written != self._layout.size:
            raise self._wrong_size(f"{self._written:,}")
        name = self._hasher.hexdigest(16)
        header = msgspec.json.encode(self._layout).ljust(HEADER_BYTES - CHECKSUM_BYTES)
        with self._working():
            self._file.write(seal(name, header))
            os.fsync(self._file.fd)
            self._file.rename(f"{self._folder}/{name}")
            sync_folder(self._folder)
        self.close()
        return BufferInfo(name, self._layout.dtype, self._layout.shape)

    def close(self) -> None:
        with self._busy:
            self._hashing.shutdown()
            self._file.close()

    @contextlib.contextmanager
    def _working(self) -> Iterator[None]:
        with self._busy, _disk_errors(self._quota):
            try:
                yield
            except OSError:
                self.close()
                raise

    def _wrong_size(self, sent: str) -> InvalidRequest:
        dtype, shape, size = self._layout.dtype, list(self._layout.shape), self._layout.size
        return InvalidRequest(f"a {dtype} array of shape {shape} has {size:,} bytes, but {sent} were sent.")


class BufferStore:
    def __init__(self, root: Path, temporary: Path, settings: Settings) -> None:
        self._root = root
        self._temporary = temporary
        self._max_bytes = int(settings.max_buffer_bytes)
        self._quota = Quota(int(settings.storage_bytes), temporary, HEADER_BYTES)
        self._verified: set[tuple[str, int, int, int]] = set()

    def put(self, owner: str, dtype: str, shape: Sequence[int], data: bytes | memoryview) -> BufferInfo:
        with self.writer(owner, dtype, shape) as writer:
            writer.write(data)
            return writer.commit()

    def writer(self, owner: str, dtype: str, shape: Sequence[int]) -> BufferWriter:
        """Reserves the room for a buffer, or raises TooLarge or StorageFull."""
        layout = self._checked_layout(dtype, tuple(shape))
        folder = owner_folder(self._root, owner)
        with _disk_errors(self._quota.limit), contextlib.ExitStack() as on_failure:
            self._check_disk(layout.size)
            make_folder(folder)
            with self._quota.reserve(owner, folder, layout.size):
                file = on_failure.enter_context(TemporaryFile(self._temporary, f"{owner}-"))
                os.ftruncate(file.fd, HEADER_BYTES + layout.size)
            on_failure.pop_all()
        return BufferWriter(file, folder, layout, self._quota.limit)

    def stat(self, owner: str, buffer_id: str) -> BufferInfo:
        """Checks the file's header and length, but not its content."""
        with self._open(owner, buffer_id) as buffer:
            return buffer.info

    def open(self, owner: str, buffer_id: str) -> StoredBuffer:
        """Checks the content against the id too, unless this process has done so since the file last changed."""
        with contextlib.ExitStack() as on_failure:
            buffer = on_failure.enter_context(self._open(owner, buffer_id))
            try:
                self._verify(buffer)
            except OSError as error:
                raise _unreadable(buffer_id, error) from error
            on_failure.pop_all()
        return buffer

    def list(self, owner: str) -> Buffers:
        """Oldest first."""
        files = sorted((status.st_mtime_ns, entry.name) for entry, status in entries(owner_folder(self._root, owner)))
        buffers, used = [], 0
        for _, name in files:
            with contextlib.suppress(UnknownBuffer), self._open(owner, name) as buffer:
                buffers.append(buffer.info)
                used += buffer.size
        return Buffers(buffers, used, self._quota.limit)

    def delete(self, owner: str, buffer_id: str) -> None:
        path = self._path(owner, buffer_id)
        try:
            os.unlink(path)
            sync_folder(os.path.dirname(path))
        except OSError as error:
            raise _unreadable(buffer_id, error) from error

    def _checked_layout(self, dtype: str, shape: tuple[int, ...]) -> _Layout:
        if dtype not in SIZES:
            raise InvalidRequest(f'"dtype" is {dtype[:40]!r}. Use one of {", ".join(SIZES)}.')
        if len(shape) > MAX_RANK or not all(0 <= length < 1 << 63 for length in shape):
            raise InvalidRequest(f'"shape" must have at most {MAX_RANK} lengths, each from 0 to 2**63 - 1.')
        layout = _Layout(dtype, shape)
        if layout.size > self._max_bytes:
            raise TooLarge(
                f"a {dtype} array of shape {list(shape)} has {layout.size:,} bytes, and a buffer may have "
                f"{self._max_bytes:,}. Split it, or raise LAUNCHBAY_MAX_BUFFER_BYTES.",
                limit=self._max_bytes,
            )
        return layout

    def _check_disk(self, size: int) -> None:
        if shutil.disk_usage(self._root).free < size:
            remove_abandoned(self._temporary)
            if shutil.disk_usage(self._root).free < size:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    def _path(self, owner: str, buffer_id: str) -> str:
        if not is_id(buffer_id):
            raise _unknown(buffer_id)
        return f"{owner_folder(self._root, owner)}/{buffer_id}"

    def _open(self, owner: str, buffer_id: str) -> StoredBuffer:
        fd = -1
        try:
            fd = os.open(self._path(owner, buffer_id), os.O_RDONLY)
            header = unseal(buffer_id, os.pread(fd, HEADER_BYTES, 0))
            layout = _decode_layout(header) if header else None
            if layout is None or os.fstat(fd).st_size != HEADER_BYTES + layout.size:
                raise _damaged(buffer_id)
            buffer = StoredBuffer(BufferInfo(buffer_id, layout.dtype, layout.shape), fd, layout.size)
            fd = -1
            return buffer
        except OSError as error:
            raise _unreadable(buffer_id, error) from error
        finally:
            if fd >= 0:
                os.close(fd)

    def _verify(self, buffer: StoredBuffer) -> None:
        status, info = os.fstat(buffer.fd), buffer.info
        version = (info.id, status.st_ino, status.st_mtime_ns, status.st_ctime_ns)
        if version in self._verified:
            return
        settled = time.time() - status.st_ctime > _SETTLED_SECONDS
        hasher = _Layout(info.dtype, info.shape).hasher()
        chunk = memoryview(bytearray(min(buffer.size, _CHUNK_BYTES)))
        position = buffer.offset
        while count := os.preadv(buffer.fd, [chunk], position):
            hasher.update(chunk[:count])
            position += count
        if hasher.hexdigest(16) != info.id:
            raise _damaged(info.id)
        if len(self._verified) >= _REMEMBERED_FILES:
            self._verified.clear()
        if settled:
            self._verified.add(version)


@contextlib.contextmanager
def _disk_errors(quota: int) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno in _NO_ROOM:
            raise StorageFull(
                f"the service's disk has no room for the buffer ({error.strerror}). "
                "Delete some with DELETE /buffers/{id}, or give the data folder more space.",
                limit=quota,
            ) from error
        raise Unavailable(f"the service cannot write to its data folder ({error.strerror}).") from error


def _unknown(buffer_id: str) -> UnknownBuffer:
    return UnknownBuffer(f"there is no buffer {buffer_id[:80]!r}. Store the array with POST /buffers.")


def _damaged(buffer_id: str) -> UnknownBuffer:
    return UnknownBuffer(f"the buffer {buffer_id!r} is damaged on disk. Store the array again with POST /buffers.")


def _unreadable(buffer_id: str, error: OSError) -> UnknownBuffer | Unavailable:
    if error.errno in _GONE:
        return _unknown(buffer_id)
    return Unavailable(f"the service cannot reach the buffer {buffer_id!r} ({error.strerror}).")
