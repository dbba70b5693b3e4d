"""The element types of arrays."""

from typing import Any

import ml_dtypes
import numpy as np

DTYPES: dict[str, np.dtype[Any]] = {
    dtype.name: dtype
    for dtype in map(
        np.dtype,
        [
            *(np.bool, np.int8, np.int16, np.int32, np.int64, np.uint8, np.uint16, np.uint32, np.uint64),
            *(np.float16, ml_dtypes.bfloat16, np.float32, np.float64, ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2),
            *(np.complex64, np.complex128),
        ],
    )
}
NAMES = {dtype: name for name, dtype in DTYPES.items()}  # many times quicker than `dtype.name`
SIZES = {name: dtype.itemsize for name, dtype in DTYPES.items()}
FLOATS = frozenset(name for name in DTYPES if "float" in name)
INTEGERS = frozenset(name for name in DTYPES if "int" in name)
COMPONENTS = {"complex64": "float32", "complex128": "float64"}


def raw_bytes(array: np.ndarray[Any, Any] | memoryview) -> memoryview:
    """The array's elements in C order and little-endian, copied only if it is laid out otherwise."""
    if isinstance(array, memoryview):
        return array
    if array.dtype.isbuiltin == 1 and array.size and array.flags.c_contiguous:
        return array.data.cast("B")
    if array.dtype.byteorder == ">":
        array = array.astype(array.dtype.newbyteorder("<"))
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8).data
