"""Numbers and lists from JSON, converted to a dtype with nothing lost but a float's rounding."""

import binascii
import struct
from itertools import chain
from typing import Any

import ml_dtypes
import numpy as np
import pybase64

from launchbay.protocol.dtypes import COMPONENTS, DTYPES, FLOATS, INTEGERS
from launchbay.protocol.errors import InvalidRequest
from launchbay.protocol.safetensors import MAX_RANK
from launchbay.protocol.wording import brief

Values = np.ndarray[Any, Any]
INTEGER_RANGES = {name: (int(np.iinfo(name).min), int(np.iinfo(name).max)) for name in INTEGERS} | {"bool": (0, 1)}
FLOAT_MAX = {name: float(ml_dtypes.finfo(DTYPES[name]).max) for name in FLOATS}
_NON_FINITE = {"nan": np.nan, "inf": np.inf, "-inf": -np.inf}
_PACK = {"float32": struct.Struct("<f").pack, "float64": struct.Struct("<d").pack}


class Unfit(Exception):
    """A value does not suit its use. The message goes on from the value's name: "has 257, which ...".

    `fields` are the fields of a request that the message names.
    """

    def __init__(self, message: str, *fields: str) -> None:
        super().__init__(message)
        self.fields = fields

    def of_field(self, path: str, **extra: Any) -> InvalidRequest:
        return InvalidRequest(f'"{path}" {self}', fields=[path, *self.fields], **extra)


def decode_base64(text: object) -> bytes | Values:
    """Bytes that were decoded on the way in (from a file part or a large body) pass through."""
    if isinstance(text, bytes) or (isinstance(text, np.ndarray) and text.dtype == np.uint8):
        return text
    if not isinstance(text, str):
        raise Unfit(f"has {brief(text)} where base64 text belongs.")
    try:
        return pybase64.b64decode(text.replace("\n", "").replace("\r", ""), validate=True)
    except (binascii.Error, ValueError) as error:
        raise Unfit(f"is not valid base64: {error}.") from None


def _number(item: object) -> int | float:
    if isinstance(item, int) and abs(item) > FLOAT_MAX["float64"]:
        raise Unfit("has an integer too large for any dtype.")
    if isinstance(item, int | float):
        return item
    if isinstance(item, str) and item in _NON_FINITE:
        return _NON_FINITE[item]
    shown = "null" if item is None else brief(item)
    raise Unfit(f'has {shown} where a number belongs. Non-finite values are "nan", "inf" and "-inf".')


def _doubles(items: list[Any]) -> Values:
    """Twice as quick as NumPy at this, and refuses all that is not a number."""
    return np.frombuffer(struct.Struct(f"{len(items)}d").pack(*items))


def exact_array(data: object) -> Values:
    """A number or nested list as an array of a type that holds every value exactly."""
    if isinstance(data, np.ndarray):
        return data
    shape: list[int] = []
    items: list[Any] = [data]
    while items and type(items[0]) is list and set(map(type, items)) == {list}:
        lengths = set(map(len, items))
        if len(lengths) > 1:
            raise Unfit(f"is ragged: lists at depth {len(shape)} have from {min(lengths)} to {max(lengths)} items.")
        if len(shape) == MAX_RANK:
            raise Unfit(f"has more than {MAX_RANK} dimensions.")
        shape.append(lengths.pop())
        items = items[0] if len(items) == 1 else list(chain.from_iterable(items))
    try:
        values = _doubles(items)
    except struct.error:
        items = [_number(item) for item in items]
        values = _doubles(items)
    if (np.abs(values) >= 2**53).any() and int in set(map(type, items)):
        values = np.array(items, np.longdouble)
    return values.reshape(shape)


def _refuse(values: Values, unfit: Values, dtype: str, limits: str) -> Unfit:
    position = int(np.argmax(unfit))
    value = values.flat[position]
    shown = int(value) if abs(value) < 1e20 and value == np.floor(value) else float(value)
    where = f" at index {[int(i) for i in np.unravel_index(position, values.shape)]}" if values.ndim else ""
    return Unfit(f"has {shown}{where}, which does not fit {dtype} ({limits}).")


def _round_to_odd(values: Values) -> Values:
    """float32 values that a second rounding, to a narrower type, takes where one direct rounding would."""
    narrow = np.atleast_1d(values.astype(np.float32))
    inexact = np.isfinite(narrow) & (narrow != values)
    bits = narrow.view(np.uint32)
    bits -= inexact & (np.abs(narrow) > np.abs(values))
    bits |= inexact
    return narrow.reshape(values.shape)


def convert(data: object, dtype: str) -> Values:
    """Complex values are [real, imaginary] pairs."""
    values = exact_array(data)
    if dtype in COMPONENTS:
        if values.shape[-1:] == (0,):
            values = values.reshape(*values.shape, 2)
        if values.shape[-1:] != (2,):
            raise Unfit(f"is {dtype}, whose values are written as [real, imaginary] pairs.")
        return convert(values, COMPONENTS[dtype]).view(DTYPES[dtype])[..., 0]
    with np.errstate(all="ignore"):
        if dtype in FLOATS:
            narrow = DTYPES[dtype].itemsize < 4
            converted = (_round_to_odd(values) if narrow else values).astype(DTYPES[dtype])
            finite = np.isfinite(converted)
            if not finite.all():
                unfit = ~finite & ~np.isnan(values) & (np.isfinite(values) | np.isnan(converted))
                if unfit.any():
                    raise _refuse(values, unfit, dtype, f"largest value {FLOAT_MAX[dtype]:g}")
            return converted
        low, high = INTEGER_RANGES[dtype]
        unfit = ~((values >= float(low)) & (values < float(high + 1)) & (values == np.floor(values)))
        if unfit.any():
            raise _refuse(values, unfit, dtype, f"whole numbers from {low} to {high}")
        return values.astype(DTYPES[dtype])


def scalar(value: object, dtype: str) -> Values:
    """One value, as an array of no dimensions."""
    if dtype in COMPONENTS and not isinstance(value, list):
        value = [value, 0]
    converted = convert(value, dtype)
    if converted.ndim:
        raise Unfit(f"has a list where one {dtype} value belongs.")
    return converted


def scalar_bytes(value: object, dtype: str) -> bytes:
    if type(value) is int and dtype in INTEGERS:
        low, high = INTEGER_RANGES[dtype]
        if low <= value <= high:
            return value.to_bytes(DTYPES[dtype].itemsize, "little", signed=low < 0)
    elif type(value) is float and dtype in _PACK and abs(value) <= FLOAT_MAX[dtype]:
        return _PACK[dtype](value)
    return scalar(value, dtype).tobytes()
