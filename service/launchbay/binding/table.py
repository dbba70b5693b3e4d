"""The arrays of one run, by name."""

from collections import Counter
from collections.abc import Mapping
from math import prod
from typing import Any

from msgspec.structs import replace

from launchbay.binding import plan
from launchbay.binding.inputs import Inputs, Shape
from launchbay.binding.numbers import Unfit
from launchbay.protocol.dtypes import COMPONENTS, FLOATS, SIZES
from launchbay.protocol.errors import InvalidRequest
from launchbay.protocol.requests import MAX_ARRAYS
from launchbay.protocol.values import InlineArray, NamedArray, RecordLayout, TensorView, Typed, Value
from launchbay.protocol.wording import brief, suggest

_COMPLEX = {component: dtype for dtype, component in COMPONENTS.items()}


def _converted(array: plan.Array, dtype: str) -> plan.Array:
    """A reference's copy, for a pointer to `dtype`. Only floats are converted, and complex ones stay complex."""
    if array.dtype in COMPONENTS:
        dtype = _COMPLEX.get(COMPONENTS.get(dtype, dtype), array.dtype)
    elif dtype not in FLOATS or array.dtype not in FLOATS:
        return array
    if dtype == array.dtype:
        return array
    size = array.size // SIZES[array.dtype] * SIZES[dtype]
    source = array.source if isinstance(array.source, plan.Empty | None) else plan.Converted(array)
    return plan.Array(array.name, dtype, array.shape, size, source)


def _check_stated(use: Typed, array: plan.Array) -> None:
    if use.dtype not in (None, array.dtype) and not use.reinterpret:
        raise Unfit(f'says {use.dtype}, but "{array.name}" is {array.dtype}. State the dtype in its entry of "arrays".')


class ArrayTable:
    """Only the entries of `named` that something uses become arrays."""

    def __init__(self, inputs: Inputs, named: Mapping[str, Value], *, reference: bool) -> None:
        self.inputs = inputs
        self.named = named
        self.arrays: list[plan.Array] = []
        self.indices: dict[str, int] = {}
        self.writable: set[int] = set()
        self.latest_calls: dict[int, Any] = {}  # of launchers, by module
        self.pointers: Counter[int] = Counter()  # how many point to each array
        self._views: dict[int, TensorView] = {}  # of the arrays that state one
        self._reference = reference

    def add(self, array: plan.Array, *, named: bool = True) -> int:
        """An array that is not `named` is one that no field of the request can refer to."""
        if len(self.arrays) == MAX_ARRAYS:
            raise InvalidRequest(f"a launch has at most {MAX_ARRAYS} arrays.")
        if named:
            self.indices[array.name] = len(self.arrays)
        self.arrays.append(array)
        return len(self.arrays) - 1

    def entry(self, name: str, dtype: str | None = None, use: NamedArray | None = None) -> int:
        """The array of this name, which is made on its first `use` if it is an entry of `arrays`."""
        if name in self.indices:
            return self.indices[name]
        if name not in self.named:
            known = suggest(name, [*self.indices, *self.named])
            raise Unfit(f"names the array {brief(name)}, which the launch does not have. {known}")
        return self._make(self.named[name], name, dtype, use or NamedArray.whole(name))

    def reinterprets(self, value: InlineArray | NamedArray) -> bool:
        """Whether the value, or the entry that it names, asks for its bytes to be taken as they are."""
        entry = self.named.get(value.array) if isinstance(value, NamedArray) else None
        return value.reinterpret or (isinstance(entry, Typed) and entry.reinterpret)

    def record_of(self, value: InlineArray | NamedArray) -> RecordLayout | None:
        """The layout of the value's records, or of those in the entry that it names, unless it is to be ignored."""
        entry = self.named.get(value.array) if isinstance(value, NamedArray) else value
        layout = self.inputs.record_of(entry)
        return None if layout is None or self.reinterprets(value) else layout

    def content(
        self, value: Value, name: str, dtype: str | None, shape: Shape | None, *, sealed: bool = False
    ) -> plan.Array:
        """A copy that no parameter points to, of an inline array or of an entry as it is before the launch."""
        if not isinstance(value, NamedArray):
            return self.inputs.resolve(value, name, dtype, shape, sealed=sealed)
        if value.array not in self.named:
            raise Unfit(f'names {brief(value.array)}, which is not in "arrays". {suggest(value.array, self.named)}')
        if value.offset or value.strides is not None:
            raise Unfit('has an "offset", which only a pointer takes. Name a whole entry of "arrays".')
        array = self.inputs.resolve(self.named[value.array], value.array, value.dtype or dtype, shape, sealed=sealed)
        _check_stated(value, array)
        return replace(array, name=name)

    def _make(self, value: Value | InlineArray, name: str, dtype: str | None, use: InlineArray | NamedArray) -> int:
        array = self.inputs.resolve(value, name, use.dtype or dtype, settle=self._reference)
        if self._reference and dtype is not None and not self.reinterprets(use):
            array = _converted(array, dtype)
        if isinstance(value, InlineArray) and value.view:
            self._views[len(self.arrays)] = value.view
        return self.add(array)

    def _inline(self, value: InlineArray, name: str, dtype: str | None, step: int | None) -> int:
        taken = name in self.indices or (name in self.named and not self._reference)
        if taken and step is None:
            raise Unfit(
                f'is given inline, but "arrays", "globals" or an uploaded part has the name "{name}" too. '
                f'Write {{"array": "{name}"}} to pass that one, or rename it.'
            )
        return self._make(value, f"steps[{step}].{name}" if taken else name, dtype, value)

    def view(self, value: NamedArray, written: bool) -> plan.View:
        """The tensor that a value names: the whole array, or with `strides` a view whose dtype may differ."""
        index = self.entry(value.array, None, value)
        array = self.arrays[index]
        if value.shape is None or value.strides is None:
            own = self._views.get(index)
            _check_stated(value, array)
            if value.offset:
                raise Unfit('has an "offset", which needs "shape" and "strides" here.')
            shape, strides = array.shape, tuple(prod(array.shape[axis + 1 :]) for axis in range(len(array.shape)))
            shape, strides = (tuple(own.shape), tuple(own.strides)) if own else (shape, strides)
        else:
            shape, strides = tuple(value.shape), tuple(value.strides)
        dtype = value.dtype or array.dtype
        last = value.offset + sum((length - 1) * stride for length, stride in zip(shape, strides, strict=True))
        if prod(filter(None, shape)) > 1 << 48 or (0 not in shape and (last + 1) * SIZES[dtype] > array.size):
            raise Unfit(f'reaches element {last} of "{array.name}", which has {array.size // SIZES[dtype]}.')
        if written:
            self.writable.add(index)
        return plan.View(index, dtype, shape, strides, value.offset)

    def tensor(self, value: InlineArray | NamedArray, name: str, step: int | None) -> plan.View:
        """What to pass for a launcher's tensor. As in PyTorch, its dtype is float32 unless something says otherwise."""
        entry = self.named.get(value.array) if isinstance(value, NamedArray) else value
        if value.dtype is None and entry is not None:
            self.inputs.settle(entry, "float32")
        if isinstance(value, InlineArray):
            value = NamedArray.whole(self.arrays[self._inline(value, name, None, step)].name)
        return self.view(value, False)

    def point(
        self, value: InlineArray | NamedArray, name: str, dtype: str | None, const: bool, step: int | None
    ) -> plan.Address:
        """What to pass for a pointer to `dtype`."""
        if isinstance(value, InlineArray):
            index, skipped = self._inline(value, name, dtype, step), 0
        elif value.strides is not None:
            raise Unfit('has "strides", but a pointer takes only an "offset".')
        else:
            index, skipped = self.entry(value.array, dtype, value), value.offset
            if not self._reference:  # whose copy may have been converted
                _check_stated(value, self.arrays[index])
        array = self.arrays[index]
        if (
            dtype is not None
            and dtype not in (array.dtype, COMPONENTS.get(array.dtype))
            and not self.reinterprets(value)
        ):
            raise Unfit(
                f"is a{'n' * array.dtype.startswith('i')} {array.dtype} array, but the parameter points to {dtype}. "
                f'Send {dtype}, or set "reinterpret": true to pass the bytes as they are.',
                "reinterpret",
            )
        offset = skipped * SIZES[array.dtype]
        if offset > array.size:
            raise Unfit(f'has "offset" {skipped}, but "{array.name}" has {array.size // SIZES[array.dtype]} elements.')
        self.pointers[index] += 1
        if not const:
            self.writable.add(index)
        return plan.Address(index, offset)
