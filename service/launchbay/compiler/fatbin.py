"""Reads the entries of a fatbin."""

import struct
from typing import NamedTuple

import cramjam

from launchbay.compiler.cubin import bad_binary

MAGIC = b"\x50\xed\x55\xba"
MAX_ENTRY_BYTES = 128 << 20

_HEADER = struct.Struct("<4s2xHQ")
_ENTRY = struct.Struct("<H2xIQI8xI8xQ8xQ")
_PTX, _CUBIN = 1, 2
_LZ4, _ZSTD, _ARCH_SPECIFIC, _FAMILY_SPECIFIC = 0x2000, 0x8000, 0x100000, 0x200000


class Entry(NamedTuple):
    is_ptx: bool
    arch: str
    stored: memoryview
    compression: int
    size: int

    def content(self) -> bytes:
        if not self.compression:
            return bytes(self.stored)
        if self.size > MAX_ENTRY_BYTES:
            raise bad_binary(f"has an entry that unpacks to {self.size:,} bytes, and the limit is {MAX_ENTRY_BYTES:,}")
        content = bytearray(self.size)
        try:
            if self.compression == _ZSTD:
                size = cramjam.zstd.decompress_into(self.stored, content)
            else:
                size = cramjam.lz4.decompress_block_into(self.stored, content, self.size)
        except (cramjam.DecompressionError, OSError):
            size = -1
        if size != self.size:
            raise bad_binary(f"is a fatbin whose entry for {self.arch} cannot be decompressed")
        return bytes(content)


def entries(binary: bytes) -> list[Entry]:
    """The cubins and PTX texts, still compressed. Raises CompileError if the container is malformed."""
    malformed = bad_binary("is a fatbin that is cut short or malformed")
    if len(binary) < _HEADER.size:
        raise malformed
    _, position, length = _HEADER.unpack_from(binary)
    end = position + length
    if position < _HEADER.size or end > len(binary):
        raise malformed
    if binary.startswith(MAGIC, end):
        raise bad_binary("holds several fatbins, one after another, and a module is only one")
    found = []
    while position < end:
        if position + _ENTRY.size > end:
            raise malformed
        kind, header_bytes, padded, packed, number, flags, size = _ENTRY.unpack_from(binary, position)
        start = position + header_bytes
        position = start + padded
        if header_bytes < _ENTRY.size or position > end or packed > padded:
            raise malformed
        if kind in (_PTX, _CUBIN):
            compression = flags & (_LZ4 | _ZSTD)
            suffix = "a" if flags & _ARCH_SPECIFIC else "f" if flags & _FAMILY_SPECIFIC else ""
            stored = memoryview(binary)[start : start + packed if compression else position]
            found.append(Entry(kind == _PTX, f"sm_{number}{suffix}", stored, compression, size))
    return found
