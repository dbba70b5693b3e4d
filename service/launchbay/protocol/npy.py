"""NumPy's .npy files, read without pickles and without a copy."""

import io
from math import prod
from tokenize import TokenError
from typing import Any, NamedTuple

import numpy as np
from numpy.lib import format as npy_format

from launchbay.protocol.dtypes import DTYPES, NAMES
from launchbay.protocol.errors import InvalidRequest
from launchbay.protocol.safetensors import MAX_RANK

MEDIA_TYPE = "application/x-npy"
MAGIC = npy_format.MAGIC_PREFIX
MAX_HEADER_BYTES = 4096
RECORDS = "records"  # in place of the name of a structured dtype

# The format has no name for these types, so their files hold bit patterns.
BIT_PATTERNS = {"bfloat16": "uint16", "float8_e4m3fn": "uint8", "float8_e5m2": "uint8"}

_KINDS = {
    "O": "Python objects",
    "S": "strings",
    "U": "strings",
    "M": "dates",
    "m": "durations",
    "V": "records with no fields",
}
_MAX_ELEMENTS = 1 << 48


class NpyHeader(NamedTuple):
    """`stored` has the file's byte order, `dtype` is the API's name for it, and the elements start at `offset`."""

    stored: np.dtype[Any]
    dtype: str
    shape: tuple[int, ...]
    fortran_order: bool
    offset: int

    @property
    def nbytes(self) -> int:
        return prod(self.shape) * self.stored.itemsize


def read_header(first_bytes: bytes | bytearray | memoryview) -> NpyHeader:
    """The header of a file, given its first MAX_HEADER_BYTES bytes or all of it."""
    start = bytes(first_bytes[:MAX_HEADER_BYTES])
    if start.startswith(b"PK"):
        raise InvalidRequest("this is a .npz or zip archive, not a .npy file. Save each array with numpy.save.")
    if not start.startswith(MAGIC):
        raise InvalidRequest(f"this is not a .npy file: it starts with {start[:8]!r}. Save the array with numpy.save.")
    # NumPy writes float8_e5m2 as "<f1", which it cannot read back.
    file = io.BytesIO(start.replace(b"'<f1'", b"'|u1'", 1))
    try:
        major, _ = npy_format.read_magic(file)
        if major not in (1, 2, 3):
            raise ValueError(f"version {major} of the format is not known")
        read = npy_format.read_array_header_1_0 if major == 1 else npy_format.read_array_header_2_0
        shape, fortran_order, stored = read(file)
    except (ValueError, TypeError, LookupError, SyntaxError, TokenError, RecursionError, MemoryError) as error:
        raise InvalidRequest(f"the .npy header is cut short or malformed: {str(error)[:200]}") from None
    valid = len(shape) <= MAX_RANK and all(type(length) is int and length >= 0 for length in shape)
    if not valid or prod(filter(None, shape)) > _MAX_ELEMENTS:
        raise InvalidRequest(f"the .npy shape {shape} is negative or past {MAX_RANK} axes and 2^48 elements.")
    if stored.str in ("|V1", "|V2") and stored.fields is None and stored.subdtype is None:
        stored = np.dtype(f"<u{stored.itemsize}")
    return NpyHeader(stored, _name(stored), shape, fortran_order, file.tell())


def _name(stored: np.dtype[Any]) -> str:
    if stored.names and stored.itemsize and not stored.hasobject:
        return RECORDS
    name = NAMES.get(stored.newbyteorder("<"))
    if name is None:
        held = _KINDS.get(stored.kind, f"{stored.name} values")
        raise InvalidRequest(
            f"the .npy file holds {held} (dtype {stored}). Save numbers of one of these types: {', '.join(DTYPES)}."
        )
    return name


def decode(data: bytes | bytearray | memoryview) -> np.ndarray[Any, Any]:
    """A whole file as a little-endian array in C order, which views `data` if it is laid out so."""
    header = read_header(data)
    present = len(data) - header.offset
    if present != header.nbytes:
        cause = "is cut short" if present < header.nbytes else "has more after its first array"
        raise InvalidRequest(
            f"the .npy file {cause}: {header.dtype} of shape {list(header.shape)} takes {header.nbytes} bytes, "
            f"and {present} follow the header."
        )
    flat = np.frombuffer(data, header.stored, prod(header.shape), header.offset)
    array = flat.reshape(header.shape, order="F" if header.fortran_order else "C")
    return array.astype(DTYPES.get(header.dtype, header.stored.newbyteorder("<")), order="C", copy=False)


def encode_header(dtype: str, shape: tuple[int, ...]) -> bytes:
    """What precedes the elements of a little-endian array in C order."""
    description = DTYPES[BIT_PATTERNS.get(dtype, dtype)].str
    file = io.BytesIO()
    npy_format.write_array_header_1_0(file, {"descr": description, "fortran_order": False, "shape": tuple(shape)})
    return file.getvalue()
