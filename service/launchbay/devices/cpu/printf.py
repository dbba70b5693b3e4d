"""Formats device printf. As in CUDA, the arguments lie in one buffer, and the host's C library formats each."""

import ctypes
import re
import struct
from collections.abc import Callable
from typing import Any, Protocol

from launchbay.devices.cpu.ptx.syntax import align_up

_CONVERSION = re.compile(rb"%([-+ #0]*+)(\*|\d{0,7}+)(?:\.(\*|\d{0,7}+))?+(hh|h|ll|l|z|j|t)?+([diouxXcspfFeEgGaA%])")
_MAX_ARGUMENTS = 32
_MAX_WIDTH = 1 << 20
_snprintf = ctypes.CDLL(None).snprintf


class ReadableMemory(Protocol):
    def read(self, address: int, size: int) -> bytes: ...

    def string(self, address: int, limit: int = ...) -> bytes: ...


class _Arguments:
    def __init__(self, address: int, memory: ReadableMemory) -> None:
        self._address, self._memory = address, memory
        self.count = 0

    def take(self, code: str) -> Any:
        size = struct.calcsize(code)
        start = align_up(self._address, size)
        self._address = start + size
        self.count += 1
        return struct.unpack(code, self._memory.read(start, size))[0]

    def number(self, field: bytes) -> int:
        """A width or a precision."""
        return max(-_MAX_WIDTH, min(int(self.take("i") if field == b"*" else field or 0), _MAX_WIDTH))


def render(format: bytes, address: int, memory: ReadableMemory, write: Callable[[bytes], None]) -> int:
    """Write the text, and return how many arguments it used."""
    arguments = _Arguments(address, memory)

    def convert(match: re.Match[bytes]) -> bytes:
        flags, width_field, precision_field, length, kind = match.groups()
        if kind == b"%":
            return b"%"
        if arguments.count >= _MAX_ARGUMENTS:
            return match[0]
        width = arguments.number(width_field)
        precision = -1 if precision_field is None else arguments.number(precision_field)
        value: object
        if kind == b"s":
            pointer = arguments.take("Q")
            value = memory.string(pointer, precision if precision >= 0 else _MAX_WIDTH) if pointer else b"(null)"
        elif kind in b"fFeEgGaA":
            value = ctypes.c_double(arguments.take("d"))
        elif kind == b"p" or (length and b"h" not in length and kind != b"c"):
            value = ctypes.c_int64(arguments.take("q"))
        else:
            value = ctypes.c_int(arguments.take("i"))
        # Only a specification that was matched above, with arguments of its types, reaches the C library.
        size_prefix = length if length and kind in b"diouxX" else b""
        return _format(b"%" + flags + b"*.*" + size_prefix + kind, width, precision, value)

    write(_CONVERSION.sub(convert, format))
    return arguments.count


def _format(specification: bytes, *values: object) -> bytes:
    size = _snprintf(None, ctypes.c_size_t(0), specification, *values) + 1
    buffer = ctypes.create_string_buffer(size)
    _snprintf(buffer, ctypes.c_size_t(size), specification, *values)
    return buffer.raw[:-1]
