"""The safetensors header. Tensor bytes are left to the caller, who can then move them without a copy."""

from collections.abc import Iterable
from math import prod
from typing import Annotated

import msgspec

from launchbay.protocol.dtypes import SIZES
from launchbay.protocol.errors import InvalidRequest

MEDIA_TYPE = "application/x-safetensors"
SEQUENCE_MEDIA_TYPE = "application/x-safetensors-seq"  # whole files, one after another
PREFIX_BYTES = 8
MAX_RANK = 32
MAX_TENSORS = 4096
_MOST_QUOTES = 16 * MAX_TENSORS

_CODES = {
    "bool": "BOOL",
    "int8": "I8",
    "int16": "I16",
    "int32": "I32",
    "int64": "I64",
    "uint8": "U8",
    "uint16": "U16",
    "uint32": "U32",
    "uint64": "U64",
    "float16": "F16",
    "bfloat16": "BF16",
    "float32": "F32",
    "float64": "F64",
    "float8_e4m3fn": "F8_E4M3",
    "float8_e5m2": "F8_E5M2",
    "complex64": "C64",
}
_DTYPES = {code: dtype for dtype, code in _CODES.items()}
_Count = Annotated[int, msgspec.Meta(ge=0, le=1 << 48)]


class Tensor(msgspec.Struct, frozen=True):
    """`start` and `end` count bytes from the end of the header."""

    name: str
    dtype: str
    shape: tuple[int, ...]
    start: int
    end: int


class _Entry(msgspec.Struct):
    dtype: str
    shape: Annotated[tuple[_Count, ...], msgspec.Meta(max_length=MAX_RANK)]
    data_offsets: tuple[_Count, _Count]


_decode_header = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
_decode_entry = msgspec.json.Decoder(_Entry).decode
_decode_metadata = msgspec.json.Decoder(dict[str, str] | None).decode


def header_length(prefix: bytes | bytearray | memoryview) -> int:
    """The length of the JSON header, from a body's first PREFIX_BYTES bytes."""
    return int.from_bytes(prefix[:PREFIX_BYTES], "little")


def encode_header(tensors: Iterable[tuple[str, str, tuple[int, ...]]], metadata: dict[str, str]) -> bytes:
    """Prefix and header for (name, dtype, shape) tensors whose bytes follow in that order, without gaps.

    The format has no complex128, which is written as F64 with a last axis of 2.
    """
    header: dict[str, object] = {"__metadata__": metadata}
    start = 0
    for name, dtype, shape in tensors:
        if dtype == "complex128":
            dtype, shape = "float64", (*shape, 2)
        end = start + prod(shape) * SIZES[dtype]
        header[name] = _Entry(_CODES[dtype], shape, (start, end))
        start = end
    text = msgspec.json.encode(header)
    text += b" " * (-len(text) % 8)
    return len(text).to_bytes(PREFIX_BYTES, "little") + text


def decode_header(text: bytes | bytearray | memoryview) -> tuple[list[Tensor], dict[str, str]]:
    """The tensors in the order of their bytes, checked to leave no gap, and the metadata."""
    if len(text) > _MOST_QUOTES and (text := bytes(text)).count(b'"') - text.count(b'\\"') > _MOST_QUOTES:
        raise InvalidRequest(f"the safetensors header has more entries than {MAX_TENSORS} tensors need.")
    try:
        raw = _decode_header(text)
        metadata = _decode_metadata(raw.pop("__metadata__", b"null")) or {}
        if len(raw) > MAX_TENSORS:
            raise InvalidRequest(f"the safetensors body has {len(raw)} tensors, and the limit is {MAX_TENSORS}.")
        entries = [(name, _decode_entry(entry)) for name, entry in raw.items()]
    except (ValueError, RecursionError) as error:
        raise InvalidRequest(f"the safetensors header is malformed: {error}") from None
    entries.sort(key=lambda named: named[1].data_offsets)
    tensors = []
    position = 0
    for name, entry in entries:
        dtype = _DTYPES.get(entry.dtype)
        if dtype is None:
            raise InvalidRequest(f'tensor "{name}" has the dtype {entry.dtype}. Use one of {", ".join(_DTYPES)}.')
        end = position + prod(entry.shape) * SIZES[dtype]
        if entry.data_offsets != (position, end):
            raise InvalidRequest(
                f'tensor "{name}" has data_offsets {list(entry.data_offsets)}, but its dtype, its shape and the '
                f"tensors before it put it at [{position}, {end}]."
            )
        tensors.append(Tensor(name, dtype, entry.shape, position, end))
        position = end
    return tensors, metadata


def split(data: memoryview) -> tuple[list[tuple[Tensor, memoryview]], dict[str, str], memoryview]:
    """Of the file that `data` starts with: each tensor with its bytes, the metadata, and whatever follows the file."""
    start = PREFIX_BYTES + header_length(data)
    tensors, metadata = decode_header(data[PREFIX_BYTES:start])
    end = start + (tensors[-1].end if tensors else 0)
    if end > len(data):
        raise InvalidRequest(f"the safetensors header describes {end} bytes, but the body's length is {len(data)}.")
    return [(each, data[start + each.start : start + each.end]) for each in tensors], metadata, data[end:]
