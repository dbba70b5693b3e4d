"""NumPy's structured arrays as they travel: bytes, beside the layout that says where each field is."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from launchbay.protocol.dtypes import NAMES
from launchbay.protocol.errors import InvalidRequest

MAX_FIELDS = 4096


def layout_of(dtype: np.dtype[Any]) -> dict[str, Any] | None:
    """The field `record` for a structured dtype, or None for any other."""
    if not dtype.names:
        return None
    fields = []
    for field in _fields(dtype.newbyteorder("<"), "", 0):
        fields.append(field)
        if len(fields) > MAX_FIELDS:
            raise InvalidRequest(f"the records have more than {MAX_FIELDS} fields. Send array.view('uint8').")
    return {"size": dtype.itemsize, "fields": fields}


def _fields(dtype: np.dtype[Any], name: str, offset: int) -> Iterator[dict[str, Any]]:
    element = dtype.base
    if not dtype.itemsize:
        return
    count = dtype.itemsize // element.itemsize
    if element.fields:
        for index in range(count):
            prefix = f"{name}[{index}]." if dtype.shape else f"{name}." if name else ""
            for member in element.names or ():
                inner, start = element.fields[member][:2]
                yield from _fields(inner, prefix + member, offset + index * element.itemsize + start)
    elif element in NAMES:
        yield {"name": name, "dtype": NAMES[element], "offset": offset, "count": count}
    elif element.kind in "SV":
        yield {"name": name, "dtype": "uint8", "offset": offset, "count": dtype.itemsize}
    else:
        raise InvalidRequest(f'the records\' field "{name}" is {element}, which a kernel cannot read. Leave it out.')


def as_bytes(records: np.ndarray[Any, Any]) -> np.ndarray[Any, Any]:
    """Little-endian and in C order, as `uint8` with one more axis."""
    little = records.dtype.newbyteorder("<")
    flat = np.ascontiguousarray(records, little).reshape(-1)
    return flat.view(np.uint8).reshape(*records.shape, little.itemsize)
