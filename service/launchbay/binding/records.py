"""Checks the stated layout of records against the struct that the kernel will read them as."""

from bisect import bisect_right
from collections.abc import Iterator
from itertools import islice
from math import prod
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from launchbay.binding import plan
from launchbay.binding.numbers import Unfit, convert
from launchbay.protocol import signatures as types
from launchbay.protocol.dtypes import COMPONENTS, DTYPES, INTEGERS, SIZES
from launchbay.protocol.npy import BIT_PATTERNS
from launchbay.protocol.records import MAX_FIELDS
from launchbay.protocol.values import RecordLayout

_MOST_SHOWN = 12


class _Numbers(NamedTuple):
    """Adjacent numbers of one dtype in a struct or a record. A dtype of None is bytes of which nothing is known."""

    name: str
    dtype: str | None
    offset: int
    length: int

    @property
    def end(self) -> int:
        return self.offset + self.length * SIZES[self.dtype or "uint8"]


def _numbers(name: str, dtype: str | None, offset: int, length: int) -> _Numbers:
    if dtype in COMPONENTS:
        return _Numbers(name, COMPONENTS[dtype], offset, 2 * length)
    return _Numbers(name, dtype, offset, length)


def _walk(kind: types.Type, name: str = "", offset: int = 0) -> Iterator[_Numbers]:
    prefix = f"{name}." if name else ""
    match kind:
        case types.Scalar():
            yield _numbers(name, kind.dtype, offset, 1)
        case types.Pointer():
            yield _Numbers(name, "uint64", offset, 1)
        case types.Record() if kind.members:
            for member in kind.members:
                yield from _walk(member.type, prefix + member.name, offset + member.offset)
        case types.Repeated():
            element, shape = element_of(kind)
            if not shape:  # a vector type
                for index, axis in enumerate("xyzw"[: kind.count]):
                    yield from _walk(kind.element, prefix + axis, offset + index * kind.element.size)
            elif isinstance(element, types.Scalar):
                yield _numbers(name, element.dtype, offset, prod(shape))
            else:
                for index in range(prod(shape) if element.size else 0):
                    yield from _walk(element, f"{name}[{index}]", offset + index * element.size)
        case _:
            yield _Numbers(name, None, offset, kind.size)


def _members(kind: types.Type) -> list[_Numbers]:
    members = list(islice(_walk(kind), MAX_FIELDS + 1))
    if len(members) > MAX_FIELDS:
        raise Unfit(f"is records, but {kind.spelling} has too many members to check. Send array.view('uint8').")
    return members


def _fields(layout: RecordLayout) -> list[_Numbers]:
    fields = (_numbers(field.name, field.dtype, field.offset, field.count) for field in layout.fields)
    return sorted(fields, key=lambda field: field.offset)


def _reads_as(field: _Numbers, member: _Numbers) -> bool:
    """Whether `char` is signed depends on the platform, so all one-byte integers are alike."""
    dtypes = {field.dtype, member.dtype}
    alike = (
        len(dtypes) == 1 or dtypes <= {"int8", "uint8", "bool"} or field.dtype == BIT_PATTERNS.get(str(member.dtype))
    )
    return alike and (member.offset - field.offset) % SIZES[str(field.dtype)] == 0


def _difference(layout: RecordLayout, kind: types.Type) -> str | None:
    """Fields may have other names than the members, and may fill the struct's padding."""
    fields, members = _fields(layout), [member for member in _members(kind) if member.dtype]
    by_name, starts = {field.name: field for field in fields}, [field.offset for field in fields]
    for member in members:
        wanted = f'the member "{member.name}" is {member.dtype} at byte {member.offset}'
        if (namesake := by_name.get(member.name)) and namesake.offset != member.offset:
            return f'its field "{namesake.name}" is {namesake.dtype} at byte {namesake.offset}, and {wanted}'
        position = member.offset
        while position < member.end:
            index = bisect_right(starts, position) - 1
            if index < 0 or fields[index].end <= position:
                return f"it has no field at byte {position}, and {wanted}"
            if not _reads_as(field := fields[index], member):
                return f'its field "{field.name}" is {field.dtype} at byte {field.offset}, and {wanted}'
            position = field.end
    return None if layout.size == kind.size else f"each record has {layout.size} bytes, and the struct {kind.size}"


def _mismatch(kind: types.Type, difference: str) -> Unfit:
    members = _members(kind)
    shown = [
        f"{each.name}: {each.dtype or 'bytes'}{f'[{each.length}]' * (each.length > 1)} at {each.offset}"
        for each in members[:_MOST_SHOWN]
    ]
    return Unfit(
        f"is not laid out as {kind.spelling}: {difference}. Build the dtype with numpy.dtype(fields, align=True), "
        f"to have {kind.size} bytes with {', '.join(shown)}{', ...' * (len(members) > _MOST_SHOWN)}."
    )


def with_fields(array: plan.Array, layout: RecordLayout) -> plan.Array:
    """The array as one that holds these records, which are then compared field by field."""
    if array.size % layout.size:
        raise Unfit(f"has {array.size} bytes, which is not a whole number of records of {layout.size}.")
    fields = (plan.RecordField(each.name, each.dtype, each.offset, each.count, layout.size) for each in layout.fields)
    return replace(array, fields=tuple(sorted(fields, key=lambda field: field.offset)))


def with_members(array: plan.Array, kind: types.Type) -> plan.Array:
    """The array as one that holds values of this struct. One with too many members stays bytes."""
    members = list(islice(_walk(kind), MAX_FIELDS + 1))
    fields = (plan.RecordField(x.name, x.dtype or "uint8", x.offset, x.length, kind.size) for x in members if x.length)
    return replace(array, fields=tuple(fields)) if len(members) <= MAX_FIELDS else array


def check_records(layout: RecordLayout, kind: types.Type) -> None:
    """An array of records is never converted, so that what the kernel writes to it can be read with the same dtype."""
    if difference := _difference(layout, kind):
        raise _mismatch(kind, difference)


def fit_record(raw: bytes, layout: RecordLayout, kind: types.Type) -> bytes:
    """One record as a value of the struct. Where its layout differs, its fields are converted by name."""
    if len(raw) != layout.size:
        raise Unfit(f'has {len(raw)} bytes, but its "record" has {layout.size}.')
    if not (difference := _difference(layout, kind)):
        return raw
    fields, members = {field.name: field for field in _fields(layout)}, _members(kind)
    lengths = {member.name: member.length for member in members if member.dtype}
    if len(lengths) != len(members) or lengths != {name: field.length for name, field in fields.items()}:
        raise _mismatch(kind, difference)
    fitted = bytearray(kind.size)
    for member in members:
        field = fields[member.name]
        values = np.frombuffer(raw, DTYPES[str(field.dtype)], field.length, field.offset)
        if not _reads_as(field._replace(offset=member.offset), member):
            try:
                values = convert(values.astype(np.longdouble if field.dtype in INTEGERS else float), str(member.dtype))
            except Unfit as error:
                raise Unfit(f'has the field "{field.name}", which {error}') from None
        fitted[member.offset : member.end] = values.tobytes()
    return bytes(fitted)


def element_of(kind: types.Type) -> tuple[types.Type, tuple[int, ...]]:
    """What a C array holds, and its shape. A vector type counts as one element."""
    if not isinstance(kind, types.Repeated) or "[" not in kind.spelling:
        return kind, ()
    element, shape = element_of(kind.element)
    return element, (kind.count, *shape)
