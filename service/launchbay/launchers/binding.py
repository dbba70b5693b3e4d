"""Binds a step whose `entry` names a launcher: its arguments go in, and its device work and results come out.

Binding waits for nothing. Where it lacks a recording it raises NeedsRecording, and is begun again once that is made.
"""

from collections.abc import Callable, Hashable
from math import prod
from typing import Any, NamedTuple

import msgspec
import numpy as np
from msgspec.structs import replace

from launchbay.binding import plan
from launchbay.binding.calls import BoundCall, Call
from launchbay.binding.numbers import Unfit
from launchbay.binding.table import ArrayTable
from launchbay.binding.values import ParameterEncoder
from launchbay.compiler import mangling
from launchbay.launchers.messages import (
    Argument,
    BuiltLauncher,
    LiveCall,
    Record,
    Recording,
    TensorValue,
)
from launchbay.launchers.views import Tensor, copy_between, strides_in_order
from launchbay.protocol import signatures as types
from launchbay.protocol.dtypes import SIZES
from launchbay.protocol.errors import InvalidRequest, Unsupported
from launchbay.protocol.model import validate
from launchbay.protocol.requests import MAX_ARGUMENTS
from launchbay.protocol.results import DeviceInfo, ReturnedTensor
from launchbay.protocol.signatures import Artifact, KernelSignature
from launchbay.protocol.values import VALUE, InlineArray, ListArray, NamedArray, Value
from launchbay.protocol.wording import brief

_HOST_DATA_ALIGNMENT = 128  # a tensor map's


class NeedsRecording(Exception):
    def __init__(self, job: Record, keep: Callable[[Recording], None], origin: plan.Origin) -> None:
        self.job, self.keep, self.origin = job, keep, origin


class _LatestCall(NamedTuple):
    """The next call of its module starts with the host variables that this one has left."""

    launcher: "BindableLauncher"
    number: int | None
    recording: Recording


def _unqualified(spelling: str) -> list[str]:
    return [word for word in spelling.replace("*", " * ").split() if word not in ("const", "__restrict__")]


class BindableLauncher:
    """A launcher together with the module that has its kernels, for one request."""

    def __init__(self, built: BuiltLauncher, artifact: Artifact, device: DeviceInfo, origin: plan.Origin) -> None:
        self.signature = built.entry.function
        self._built = built
        self._artifact = artifact
        self._device = device
        self._origin = origin
        self._recordings: dict[Hashable, Recording] = {}
        self._followed: set[int | None] = set()  # its steps that read device memory, where another comes after
        found = ((symbol, self._kernel(symbol)) for symbol in built.kernels)
        self._kernels = {symbol: kernel for symbol, kernel in found if kernel is not None}

    def _kernel(self, symbol: str) -> KernelSignature | None:
        """The two builds spell a symbol alike, unless it is in an unnamed namespace."""
        wanted = self._artifact.instances.get(self._built.instances.get(symbol, ""), symbol)
        if same := [each for each in self._artifact.kernels if each.symbol == wanted]:
            return same[0]
        alike = [each for each in self._artifact.kernels if each.name == mangling.name_of(symbol)]
        if len(alike) > 1:
            alike = [one for one in alike if mangling.parameter_types(one.symbol) == mangling.parameter_types(symbol)]
        return alike[0] if len(alike) == 1 else None

    def _with_target(self, kind: types.Pointer) -> types.Pointer:
        """Only the device build describes structs, so a kernel's pointer to the same type gives the layout."""
        words = _unqualified(kind.spelling)
        for each in (param.type for kernel in self._kernels.values() for param in kernel.params):
            if isinstance(each, types.Pointer) and each.target and _unqualified(each.spelling) == words:
                return types.Pointer(kind.spelling, kind.size, None, kind.const, each.target)
        return kind

    def encode(self, call: Call, table: ArrayTable, value: Value | None, kind: types.Type, name: str) -> list[Argument]:
        match kind:
            case types.OptionalType():
                return [_count(0)] if value is None else [_count(1), *self.encode(call, table, value, kind.inner, name)]
            case types.ListType():
                items = _items(value, kind, name)
                encoded = (self.encode(call, table, item, kind.element, place) for place, item in items.items())
                return [_count(len(items)), *(argument for each in encoded for argument in each)]
            case types.TensorType() if value is None:
                return [_count(0)]  # the handle of an undefined tensor
            case types.TensorType():
                if not isinstance(value, InlineArray | NamedArray):
                    raise Unfit('is a tensor, which takes an array, such as [1, 2] or {"shape": [2]}.', "shape")
                view = table.tensor(value, name, call.number)
                start = plan.Address(view.array, view.offset * SIZES[view.dtype])
                return [TensorValue(view.shape, plan.Strided(start, view.dtype, view.strides))]
            case types.Handle():
                raise Unsupported(f'"{name}" of {self.signature.name} is a {kind.spelling}, which cannot be sent.')
            case types.Pointer(dtype=None, target=None):
                kind = self._with_target(kind)
        plain = ParameterEncoder(table, self._device, call.number).encode(value, kind, name)
        if isinstance(plain, plan.TensorMapPlan):
            raise Unsupported(f'"{name}" is a tensor map. A launcher makes its own, with cuTensorMapEncodeTiled.')
        return [plain]

    def bind(self, call: Call, table: ArrayTable, encoded: list[list[Any]]) -> BoundCall:
        """`encoded` has what `encode` gave for each parameter."""
        assert call.module is not None
        arguments = tuple(argument for each in encoded for argument in each)
        arrays = tuple((array.name, array.dtype, array.size) for array in table.arrays)
        variables = self._artifact.variables
        job = Record(self._built, self._kernels, variables, self._device, call.number, call.module, arrays, arguments)
        latest: dict[int, _LatestCall] = table.latest_calls
        repeats = call.step.repeat > 1 or call.loop_start is not None
        job = replace(job, repeats=repeats, followed=repeats or call.number in self._followed)
        if earlier := latest.get(call.module):
            in_loop = call.loop_start is not None and (earlier.number or 0) >= call.loop_start
            job = replace(job, state=earlier.recording.state, after_another=in_loop)
            if earlier.recording.read_back_at:  # this call has no recording yet, so that one is bound again
                earlier.launcher._followed.add(earlier.number)
        key = call.number, call.module, arrays, arguments, job.state, job.repeats, job.after_another, job.followed
        if key not in self._recordings:
            raise NeedsRecording(job, lambda made: self._recordings.update({key: made}), self._origin)
        latest[call.module] = _LatestCall(self, call.number, self._recordings[key])
        return _CallBinder(call, table, job, self._recordings[key], encoded).bind()


def _count(count: int) -> bytes:
    return count.to_bytes(8, "little")


def _items(value: Value | None, kind: types.ListType, name: str) -> dict[str, Value | None]:
    items = value.data if isinstance(value, ListArray) else None
    items = items.tolist() if isinstance(items, np.ndarray) else items
    if not isinstance(items, list) or len(items) > MAX_ARGUMENTS:
        raise Unfit(f"must be a list of at most {MAX_ARGUMENTS} values, because it is a {kind.spelling}.")
    places = (f"{name}[{index}]" for index in range(len(items)))
    return {
        place: None if item is None else validate(VALUE, item, place) for place, item in zip(places, items, strict=True)
    }


def _array_of(argument: object) -> int | None:
    start = argument.elements.start if isinstance(argument, TensorValue) else argument
    return start.array if isinstance(start, plan.Address) else None


def _own_strides(result: TensorValue) -> tuple[int, ...] | None:
    tensor = Tensor(0, result.elements.dtype, result.shape, result.elements.strides)
    return None if tensor.has_order() else tensor.strides


def _is_own_layout(view: Any, result: TensorValue) -> bool:
    given = tuple(view.shape or ()), tuple(view.strides or ()), view.offset, view.dtype or result.elements.dtype
    return given == (result.shape, _own_strides(result), 0, result.elements.dtype)


def _span(result: TensorValue) -> int:
    """In elements, with the gaps between them."""
    return Tensor(0, "uint8", result.shape, result.elements.strides).span


def _copy_result(place: TensorValue, result: TensorValue) -> plan.Copy:
    """One that keeps its layout keeps what is in its gaps too."""
    if place.elements.strides != result.elements.strides:
        return copy_between(place.elements, result.elements, result.shape)
    return copy_between(replace(place.elements, strides=(1,)), replace(result.elements, strides=(1,)), (_span(result),))


class _CallBinder:
    def __init__(
        self, call: Call, table: ArrayTable, job: Record, recording: Recording, encoded: list[list[Argument]]
    ) -> None:
        self._call = call
        self._table = table
        self._job = job
        self._recording = recording
        self._live = recording.read_back_at is not None
        pairs = [(_array_of(one), place) for place, each in enumerate(encoded) for one in each]
        self._positions = {array: place for array, place in reversed(pairs) if array is not None}
        self._tensors = {_array_of(one) for one in job.arguments if isinstance(one, TensorValue)}
        self._unnamed: set[int] = set()  # scratch arrays, which a result may take over
        self._host_data = bytearray()
        self._host_pointers: list[tuple[int, plan.Patch]] = []

    def bind(self) -> BoundCall:
        call, table, recording, job = self._call, self._table, self._recording, self._job
        work = [] if self._live else list(recording.work)
        if not self._live:
            self._unnamed = {table.add(array, named=False) for array in recording.scratch}
        elif job.followed and recording.state:  # what it keeps must outlast the call
            for array in recording.scratch:
                table.add(array, named=False)
        targets = {_array_of(each.target.start) for each in work if isinstance(each, plan.Copy)}
        targets |= {each.tensors[0].array for each in work if isinstance(each, plan.OperatorCall) and not each.results}
        self._tensors &= set(self._positions) if self._live else recording.written
        written = {array for array in self._positions if array in targets | self._tensors}
        table.writable |= written

        names = self._names()
        asked = zip(names, recording.results, call.step.results or names, strict=True)
        places = [name and self._place(name, result, isinstance(how, NamedArray)) for name, result, how in asked]
        copies = [
            _copy_result(place, result)
            for place, result in zip(places, recording.results, strict=True)
            if place and not self._live and prod(result.shape) and place.elements.start != result.elements.start
        ]
        work, untimed = (work + copies, []) if call.number is not None else (work, copies)  # later steps need them
        work_done, untimed_done = tuple(map(self._from_host_data, work)), tuple(map(self._from_host_data, untimed))
        if self._host_data:
            source = plan.Packed(bytes(self._host_data), tuple(self._host_pointers))
            size = len(self._host_data)
            table.add(plan.Array("*copied from the host", "uint8", (size,), size, source), named=False)
        if self._live and (job.followed or call.number is not None):
            job = replace(job, foreseen=replace(recording, work=(), state=recording.state if job.followed else b""))
        live = msgspec.msgpack.encode(LiveCall(job, tuple(place or None for place in places))) if self._live else None
        return BoundCall(
            step=plan.LauncherCall(call.number, job.module, work_done, untimed_done, live),
            launches=[] if self._live else list(recording.launches),
            printed="" if self._live else recording.printed,
            sets_variables=recording.sets_variables or (self._live and bool(job.variables)),
            read_back_at=recording.read_back_at,
            keeps_state=recording.changes_variables or self._live,
            returns=job.launcher.entry.returns,
            results=[name for name in names if name] if job.launcher.entry.returns_tensors else [],
            returned=[self._describe(result) for result in recording.results],
            written=sorted({place for array, place in self._positions.items() if array in table.writable}),
        )

    def _names(self) -> list[str | None]:
        count, given = len(self._recording.results), self._call.step.results
        if given is None:
            several = self._job.launcher.entry.returns == "tensors"
            names = [f"result{index}" if several else "result" for index in range(count)]
            in_step = self._call.number is not None
            return [
                f"steps[{self._call.number}].{name}" if in_step and self._is_taken(name) else name for name in names
            ]
        views = [pair for pair in zip(given, self._recording.results, strict=False) if isinstance(pair[0], NamedArray)]
        if len(given) != count or not all(_is_own_layout(*pair) for pair in views):
            name = self._job.launcher.entry.function.name
            raise InvalidRequest(
                f'{name} returns {count} values, so "results" is a list of {count} new names or nulls. '
                'A view in place of a name needs the result\'s "shape" and its "own_strides".'
            )
        return [name.array if isinstance(name, NamedArray) else name for name in given]

    def _is_taken(self, name: str) -> bool:
        return name in self._table.indices or name in self._table.named

    def _place(self, name: str, result: TensorValue, keeps_layout: bool) -> TensorValue:
        """The array that has a result's name: its own memory, if that is a whole scratch array, laid out as wanted."""
        table, dtype = self._table, result.elements.dtype
        if self._is_taken(name):
            raise InvalidRequest(f'the launcher returns {brief(name)}, but an array has that name. Set "results".')
        shape = (_span(result),) if keeps_layout else result.shape
        strides = result.elements.strides if keeps_layout else strides_in_order(shape)
        array = plan.Array(name, dtype, shape, prod(shape) * SIZES[dtype], plan.Empty())
        index = _array_of(result)
        in_order = keeps_layout or Tensor(0, dtype, result.shape, result.elements.strides).has_order()
        if index in self._unnamed and in_order and table.arrays[index].size == array.size:
            self._unnamed.remove(index)
            table.arrays[index], table.indices[name] = array, index
        else:
            index = table.add(array)
        table.writable.add(index)
        return TensorValue(result.shape, plan.Strided(plan.Address(index), dtype, strides))

    def _from_host_data(self, work: Any) -> Any:
        """Bytes from the host are put on the device before the run, all in one array, and copied from there."""
        if not isinstance(work, plan.Copy) or not isinstance(host := work.source.start, plan.Packed) or work.pattern:
            return work
        self._host_data += bytes(-len(self._host_data) % _HOST_DATA_ALIGNMENT)
        start = plan.Address(len(self._table.arrays), len(self._host_data))
        self._host_pointers += [(start.offset + offset, pointer) for offset, pointer in host.pointers]
        self._host_data += host.data
        return replace(work, source=replace(work.source, start=start))

    def _describe(self, result: TensorValue) -> ReturnedTensor:
        elements, argument = result.elements, self._positions.get(_array_of(result))  # type: ignore[arg-type]
        if argument is None or not isinstance(elements.start, plan.Address):
            return ReturnedTensor(
                elements.dtype, result.shape, strides_in_order(result.shape), 0, own_strides=_own_strides(result)
            )
        offset = elements.start.offset // SIZES[elements.dtype]
        return ReturnedTensor(elements.dtype, result.shape, elements.strides, offset, argument)
