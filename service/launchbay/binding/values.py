"""Encodes a value as the bytes of a parameter or module variable of a known type."""

import numpy as np

from launchbay.binding import plan
from launchbay.binding.numbers import Unfit, convert, decode_base64, exact_array, scalar_bytes
from launchbay.binding.records import check_records, fit_record, with_fields, with_members
from launchbay.binding.table import ArrayTable
from launchbay.protocol import signatures as types
from launchbay.protocol import values as kinds
from launchbay.protocol.dtypes import COMPONENTS, INTEGERS, SIZES
from launchbay.protocol.errors import Unsupported
from launchbay.protocol.model import validate
from launchbay.protocol.results import DeviceInfo, Notice
from launchbay.protocol.values import VALUE, InlineArray, NamedArray, Value
from launchbay.protocol.wording import brief, suggest

_POINTER_BYTES = 8
_TENSOR_MAP_BYTES = 128
_MOST_LISTED = 4096
_TYPED_EXAMPLE = '{"dtype": "int32", "value": 3}'


def _stated(value: kinds.ScalarValue, kind: types.Type) -> bytes:
    assert value.dtype is not None
    if SIZES[value.dtype] != kind.size:
        raise Unfit(f"is {value.dtype}, of {SIZES[value.dtype]} bytes, but {kind.spelling} has {kind.size}.")
    return scalar_bytes(value.value, value.dtype)


def _scalar(value: Value, kind: types.Scalar) -> bytes:
    if isinstance(value, kinds.ListArray) and kind.dtype in COMPONENTS:
        return scalar_bytes(value.data, kind.dtype)
    if not isinstance(value, kinds.ScalarValue):
        raise Unfit(f"is an array or struct, but the parameter is one {kind.spelling}. Send a number.")
    if value.dtype is not None and not value.weak:
        stated = _stated(value, kind)
        if value.reinterpret:
            return stated
        if value.dtype != kind.dtype and not (value.dtype in INTEGERS and kind.dtype in INTEGERS):
            raise Unfit(
                f"is {value.dtype}, but the parameter is {kind.spelling}. Send a bare number, which is converted."
            )
    return scalar_bytes(value.value, kind.dtype)


def _loose_scalar(value: kinds.ScalarValue, kind: types.Integer | types.Untyped) -> bytes:
    if value.dtype is not None and not (value.weak and isinstance(kind, types.Integer)):
        return _stated(value, kind)
    if isinstance(kind, types.Untyped) or kind.size > 8:
        raise Unfit(
            f"is a bare number, but the code does not say if it is an integer or a float. Write {_TYPED_EXAMPLE}."
        )
    signed = (type(value.value) is int and value.value < 0) or bool((exact_array(value.value) < 0).any())
    return scalar_bytes(value.value, f"{'int' if signed else 'uint'}{kind.size * 8}")


def encode_number(value: kinds.ScalarValue, kind: types.Scalar | types.Integer | types.Untyped) -> bytes:
    return _scalar(value, kind) if isinstance(kind, types.Scalar) else _loose_scalar(value, kind)


def _untyped_list(value: Value, kind: types.Type) -> bytes:
    raw = convert(value.data, value.dtype).tobytes() if isinstance(value, kinds.ListArray) and value.dtype else b""
    if len(raw) != kind.size:
        raise Unfit(
            f"is an array or struct, but the parameter has {kind.size} bytes and is passed by value. "
            f'Write {_TYPED_EXAMPLE}, a "dtype" with "data" of that size, or {{"bytes": base64}}.'
        )
    return raw


def points_to_struct(kind: types.Pointer) -> bool:
    return kind.dtype is None and not kind.spelling.removeprefix("const ").startswith("void*")


class ParameterEncoder:
    def __init__(self, table: ArrayTable, device: DeviceInfo, step: int | None) -> None:
        self._table = table
        self._device = device
        self._step = step

    def encode(self, value: Value | None, kind: types.Type, name: str) -> plan.Parameter:
        """`name` is what an inline array here is called."""
        if isinstance(kind, types.Handle):
            raise Unsupported(
                f'"{name}" is a {kind.spelling}. Texture and surface objects cannot be sent: use a pointer.'
            )
        loose = isinstance(kind, types.Integer | types.Untyped)
        if value is None:
            if isinstance(kind, types.Pointer) or (loose and kind.size == _POINTER_BYTES):
                return bytes(_POINTER_BYTES)
            raise Unfit(f"is null, but {kind.spelling} is not a pointer.")
        if isinstance(value, kinds.RawValue):
            raw = bytes(decode_base64(value.bytes))
            if value.record and not loose:
                return fit_record(raw, value.record, kind)
            if len(raw) != kind.size:
                raise Unfit(f"has {len(raw)} bytes, but {kind.spelling} has {kind.size}.")
            return raw
        if isinstance(value, kinds.TensorMapValue):
            return self._tensor_map(value.tensor_map, kind, name)
        match kind:
            case types.Pointer():
                if not isinstance(value, InlineArray | NamedArray):
                    found = "a number" if isinstance(value, kinds.ScalarValue) else "a struct"
                    mend = 'takes an array, such as [1, 2] or {"shape": [2]}, or null'
                    raise Unfit(f"is {found}, but {kind.spelling} {mend}.", "shape")
                address = self._pointer(value, kind, name)
                if points_to_struct(kind):
                    self._refuse_lost_layout(value, self._table.arrays[address.array], kind)
                return address
            case types.Scalar():
                return _scalar(value, kind)
            case types.Integer() | types.Untyped():
                if isinstance(value, kinds.ScalarValue):
                    return _loose_scalar(value, kind)
                if kind.size == _POINTER_BYTES and isinstance(value, InlineArray | NamedArray):
                    return self._pointer(value, types.Pointer(kind.spelling, kind.size, None, False), name)
                return _untyped_list(value, kind)
            case types.Repeated():
                return self._repeated(value, kind, name)
            case types.Record():
                return self._record(value, kind, name)
        raise Unfit('must be {"tensor_map": {"array": name, "box": [...]}}.')

    def _pointer(self, value: InlineArray | NamedArray, kind: types.Pointer, name: str) -> plan.Address:
        table = self._table
        if kind.dtype is None:
            entry = table.named.get(value.array) if isinstance(value, NamedArray) and not value.offset else value
            if kind.target and isinstance(entry, kinds.ListArray) and entry.dtype is None:
                return self._listed(entry, kind, value.array if isinstance(value, NamedArray) else name)
        if layout := table.record_of(value):
            self._check_pointee(layout, kind, name)
        address = table.point(value, name, kind.dtype, kind.const, self._step)
        if layout:
            table.arrays[address.array] = with_fields(table.arrays[address.array], layout)
            if address.offset % layout.size:
                raise Unfit(f'has "offset" {address.offset}, which counts bytes, and each record has {layout.size}.')
        elif isinstance(kind.target, types.Pointer) and not table.reinterprets(value):
            array = table.arrays[address.array]
            if array.size and array.dtype not in INTEGERS:
                raise Unfit(f"is one {array.dtype} array, but {kind.spelling} takes a list of arrays.")
        return address

    def _refuse_lost_layout(self, value: InlineArray | NamedArray, array: plan.Array, kind: types.Pointer) -> None:
        """Stored records are bytes with one more axis, and nothing else tells them from other bytes."""
        like_records = isinstance(array.source, plan.Stored) and array.dtype == "uint8" and len(array.shape) > 1
        if like_records and not self._table.record_of(value) and not self._table.reinterprets(value):
            raise Unfit(
                f"is stored bytes, and a buffer keeps no layout to check against {kind.spelling}. State its "
                '"record", which in Python may be a NumPy dtype, or set "reinterpret": true to pass them unchecked.',
                "reinterpret",
            )

    def _check_pointee(self, layout: kinds.RecordLayout, kind: types.Pointer, name: str) -> None:
        if kind.target and not isinstance(kind.target, types.Untyped):
            check_records(layout, kind.target)
        elif kind.dtype not in (None, "uint8"):
            raise Unfit(f"is records, but the parameter points to {kind.dtype}. Send a plain array of {kind.dtype}.")
        elif kind.target and kind.target.size != layout.size:
            raise Unfit(f"has records of {layout.size} bytes, but {kind.target.spelling} has {kind.target.size}.")
        elif not kind.target and points_to_struct(kind):
            message = f'the code does not give the members behind {kind.spelling}, so "{name}" was not checked.'
            self._table.inputs.warnings.append(Notice("unchecked_records", message))

    def _listed(self, value: kinds.ListArray, kind: types.Pointer, name: str) -> plan.Address:
        """An array of pointers or structs, written as a list of them."""
        table, target = self._table, kind.target
        assert target is not None
        if not isinstance(value.data, list | np.ndarray) or len(value.data) > _MOST_LISTED:
            raise Unfit(f"must be a list of at most {_MOST_LISTED} values of {target.spelling}.")
        shared = name in table.named and table.named[name] is value
        if shared and f"*{name}" in table.indices:
            return plan.Address(table.indices[f"*{name}"])
        encoded = self.items(value, target, name, len(value.data) * target.size)
        shape = len(value.data), target.size
        if isinstance(encoded, plan.Packed):  # addresses mean nothing to a caller, so it is no output
            return plan.Address(table.add(plan.Array(f"*{name}", "uint8", shape, len(encoded.data), encoded)))
        raw = kinds.Base64Array.model_construct(base64=encoded, dtype="uint8", shape=list(shape))
        if shared and name not in table.indices:
            table.add(table.inputs.resolve(raw, name, None))
        use = NamedArray.whole(name) if shared else raw
        address = table.point(use, name, None, kind.const, self._step)
        table.arrays[address.array] = with_members(table.arrays[address.array], target)
        return address

    def _compose(self, members: list[tuple[Value | None, types.Type, str, int]], size: int) -> plan.Parameter:
        data = bytearray(size)
        pointers: list[tuple[int, plan.Patch]] = []
        for value, kind, name, offset in members:
            try:
                encoded = self.encode(value, kind, name)
            except Unfit as error:
                raise Unfit(f'has the member "{name}", which {error}', *error.fields) from None
            match encoded:
                case bytes():
                    data[offset : offset + len(encoded)] = encoded
                case plan.Address():
                    pointers.append((offset, encoded))
                case plan.Packed():
                    data[offset : offset + len(encoded.data)] = encoded.data
                    pointers += [(offset + inner, address) for inner, address in encoded.pointers]
                case plan.TensorMapPlan():
                    raise Unsupported(f'"{name}" is a tensor map inside a struct. Pass it as a parameter of its own.')
        return plan.Packed(bytes(data), tuple(pointers)) if pointers else bytes(data)

    def _repeated(self, value: Value, kind: types.Repeated, name: str) -> plan.Parameter:
        if (
            not isinstance(value, kinds.ListArray)
            or not isinstance(value.data, list | np.ndarray)
            or len(value.data) != kind.count
        ):
            raise Unfit(f"must be a list of {kind.count} values, because {kind.spelling} is passed by value.")
        element = kind.element
        if isinstance(element, types.Scalar) and value.dtype not in (None, element.dtype):
            raise Unfit(f"says {value.dtype}, but {kind.spelling} holds {element.dtype}.")
        return self.items(value, element, name, kind.size)

    def items(self, value: kinds.ListArray, element: types.Type, name: str, size: int) -> plan.Parameter:
        """The items of a list, one after another."""
        members: list[tuple[Value | None, types.Type, str, int]] = []
        for index, item in enumerate(value.data.tolist() if isinstance(value.data, np.ndarray) else value.data):
            path = f"{name}[{index}]"  # validation of the request did not look inside the list
            members.append((item if item is None else validate(VALUE, item, path), element, path, index * element.size))
        return self._compose(members, size)

    def _record(self, value: Value, kind: types.Record, name: str) -> plan.Parameter:
        names = [member.name for member in kind.members]
        if not isinstance(value, kinds.StructValue):
            raise Unfit(f'must be {{"fields": {{...}}}} with the members of {kind.spelling}: {", ".join(names)}.')
        for field in value.fields:
            if field not in names:
                raise Unfit(f"has the field {brief(field)}, which {kind.spelling} lacks. {suggest(field, names)}")
        if missing := [field for field in names if field not in value.fields]:
            raise Unfit(f"lacks the members {', '.join(missing)} of {kind.spelling}.")
        members = [(value.fields[m.name], m.type, f"{name}.{m.name}", m.offset) for m in kind.members]
        return self._compose(members, kind.size)

    def _tensor_map(self, spec: kinds.TensorMap, kind: types.Type, name: str) -> plan.Parameter:
        by_value = isinstance(kind, types.TensorMapType | types.Untyped) and kind.size == _TENSOR_MAP_BYTES
        if not by_value and not (isinstance(kind, types.Pointer) and kind.dtype is None):
            raise Unfit(f"is a tensor map, but the parameter is {kind.spelling}, not CUtensorMap.")
        if not self._device.clusters:
            raise Unsupported(f"tensor maps need a GPU of compute capability 9.0, and {self._device.id} is not one.")
        index = self._table.entry(spec.array)
        _check_tensor_map(spec, self._table.arrays[index])
        self._table.writable.add(index)
        encoded = plan.TensorMapPlan(index, tuple(spec.box), spec.swizzle)
        if by_value:
            return encoded
        holder = plan.Array(f"{name} (tensor map)", "uint8", (_TENSOR_MAP_BYTES,), _TENSOR_MAP_BYTES, encoded)
        return plan.Address(self._table.add(holder))


def _check_tensor_map(spec: kinds.TensorMap, array: plan.Array) -> None:
    size = SIZES[array.dtype]
    row = spec.box[-1] * size
    if len(spec.box) != len(array.shape) or not array.size or size > 8:
        raise Unfit(f'has the "box" {spec.box}, which does not suit {array.dtype} of shape {list(array.shape)}.')
    if max(spec.box) > 256 or row % 16:
        raise Unfit(f'has the "box" {spec.box}. Each side is at most 256, and the last a multiple of 16 bytes.')
    if len(array.shape) > 1 and array.shape[-1] * size % 16:
        raise Unfit(f"maps rows of {array.shape[-1] * size} bytes, but they must be a multiple of 16. Pad the array.")
    if spec.swizzle and row > spec.swizzle:
        raise Unfit(f'has a "box" whose rows of {row} bytes are wider than its "swizzle" of {spec.swizzle}.')
