"""The state of one recording: which array each tensor lies in, and the steps so far.

The function sees meta tensors, which have shapes, strides and storages but no values. Each storage is one array.
"""

import contextlib
import os
import sys
import zlib
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import count
from math import prod
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils._python_dispatch import _disable_current_modes
from torch.utils._pytree import tree_leaves, tree_map_only

from launchbay.client.arrays import Array, dtype_name
from launchbay.protocol.dtypes import SIZES
from launchbay.protocol.errors import Unsupported
from launchbay.protocol.results import DeviceInfo
from launchbay.recording.host_memory import Snapshot, contents, is_shared, joint_storages, storage_values
from launchbay.recording.packing import pack

# How a recording reaches the server: ("record", fields) for what a launcher returns, ("tune", fields) for a ranking.
Ask = Callable[[str, dict[str, Any]], dict[str, Any]]

META = torch.device("meta")
MAX_ARRAYS, MAX_STEPS = 512, 1024  # as in protocol.requests, which needs the server's packages
_FIRST_ADDRESS, _ADDRESS_SPAN = 0x5A5A << 48, 1 << 38  # what data_ptr() gives: far from any size, seed or real address
_LIBRARIES = ("torch", "triton", "launchbay", "contextlib")
_PACKED_FROM = MAX_ARRAYS * 7 // 8  # which leaves room for a problem's inputs, and for copies of outputs
_NOT_SENT = ("line", "writes", "lasting")  # of a step's fields
OTHER_THREAD = "another thread has run an operator on one of the function's tensors. Run it in the function's own."
_SHARES_MEMORY = (
    "this tensor shares its memory with another that may have been written, and the two are sent apart. "
    "Pass copies, or pass one tensor and make the views of it in the function."
)


@dataclass(eq=False)
class RecordedArray:
    name: str
    dtype: str
    shape: list[int]
    content: Any  # the API's value or a NumPy array. None for an operator's or a launcher's result.
    address: int
    storage: torch.UntypedStorage  # held so that no other storage gets its identity
    values: torch.Tensor | None = None  # flat, while the client knows them
    used: bool = False
    written: bool = False  # by the function itself
    declared: bool = True  # not so a launcher's result, which its step makes, or an array that the launch has already
    reusable: bool = True  # its memory may later hold another tensor
    stale: str | None = None  # why it may not be used: it stands for the same memory as one that has been written
    watched: Snapshot | None = None  # of the caller's memory that it stands for, if NumPy can reach that


@dataclass
class ArrayUse:
    """Stands in a step until its array has its final name. `fields` go beside that name."""

    array: RecordedArray
    fields: dict[str, Any] | None


class _HostCopy(NamedTuple):
    source: RecordedArray
    copy: RecordedArray
    step: dict[str, Any]


def calling_line() -> tuple[str, int]:
    frame = sys._getframe(1)
    while frame.f_back and str(frame.f_globals.get("__name__")).partition(".")[0] in _LIBRARIES:
        frame = frame.f_back
    return frame.f_code.co_filename, frame.f_lineno


def unsupported(what: str) -> Unsupported:
    file, line = calling_line()
    return Unsupported(f"{os.path.basename(file)} line {line}: {what}", file=file, line=line)


def needs_values(what: str) -> Unsupported:
    return unsupported(
        f"{what} needs a tensor's values, which exist only on the server, after the function has been recorded. "
        "Keep the choice on the device, as with torch.where or a mask, or return the tensor and look at it afterwards."
    )


@contextlib.contextmanager
def unrecorded() -> Iterator[None]:
    """Tensors are what they really are, and what is done to them is no step."""
    with torch._C.DisableTorchFunction(), _disable_current_modes():
        yield


def storage_key(tensor: torch.Tensor) -> int:
    return int(tensor.untyped_storage()._cdata)


def is_whole(tensor: torch.Tensor) -> bool:
    return bool(tensor.is_contiguous() and tensor.nbytes == tensor.untyped_storage().nbytes())


class Recorder:
    """A tensor that existed before the function was called counts as being on the device, and is uploaded."""

    active: "Recorder | None" = None

    def __init__(self, device: DeviceInfo, ask: Ask | None) -> None:
        self.device = device
        self.ask = ask
        self.preparing = False  # inputs and weights are being made, which is not timed
        self.steps: list[dict[str, Any]] = []
        self.prepared_steps = 0  # how many of them were made while preparing
        self.host_storages: dict[int, torch.UntypedStorage] = {}  # made by the function, on the CPU
        self.stand_ins: dict[int, tuple[torch.Tensor, torch.Tensor]] = {}  # by id: a real tensor and its meta one
        self.gave_addresses = False
        self.keeps_state = False  # an extension has changed a host variable, so any of its calls may keep a tensor
        self.untimeable: Unsupported | None = None  # why the steps take another time than the function would
        self._twins: list[tuple[RecordedArray, RecordedArray, str]] = []  # a write to the first makes the second stale
        self._seen_by_numpy: set[RecordedArray] = set()  # of tensors that the function made on the CPU
        self._offsets: dict[int, int] = {}  # in bytes, of the storages that are parts of one array
        self._needless_copies: list[_HostCopy] = []  # neither side has been written so far
        self._versions: list[tuple[torch.Tensor, int]] = []  # of uploaded tensors, to which this thread never writes
        self._seed: int | None = None
        self._draws: Counter[str] = Counter()
        self._arrays: list[RecordedArray] = []
        self._by_storage: dict[int, RecordedArray] = {}
        self._numbers: dict[str, Iterator[int]] = defaultdict(count)

    def new_name(self, kind: str) -> str:
        return f"{kind}.{next(self._numbers[kind])}"

    def restart(self, kind: str = "earlier") -> None:
        """Number random draws from 0 again. The draws so far are renamed after `kind`."""
        self._seed, self._draws = zlib.crc32(kind.encode()), Counter()
        self._numbers.pop("random", None)
        for array in self._arrays:
            if array.name.startswith("random."):
                array.name = self.new_name(kind)

    def end_preparation(self) -> None:
        self.preparing, self.untimeable, self._seed = False, None, None
        self.prepared_steps = len(self.steps)
        self.host_storages.clear()

    def set_seed(self, seed: int) -> None:
        if not self.preparing:
            self._seed, self._draws = int(seed), Counter()

    def next_seed(self, operator: str) -> int | None:
        """None leaves it to the server, until the function has set a seed."""
        self._draws[operator] += 1
        return None if self._seed is None else zlib.crc32(f"{self._seed} {operator} {self._draws[operator]}".encode())

    def add(self, tensor: torch.Tensor, content: Any, kind: str = "temporary") -> RecordedArray:
        """Make a new meta tensor's storage an array."""
        storage = tensor.untyped_storage()
        shape = list(tensor.shape) if is_whole(tensor) else [storage.nbytes() // tensor.itemsize]
        address = _FIRST_ADDRESS + len(self._arrays) * _ADDRESS_SPAN
        array = RecordedArray(self.new_name(kind), dtype_name(tensor.dtype), shape, content, address, storage)
        self._arrays.append(array)
        self._by_storage[storage_key(tensor)] = array
        return array

    def knows(self, tensor: torch.Tensor) -> bool:
        return storage_key(tensor) in self._by_storage

    def array_of(self, tensor: torch.Tensor) -> RecordedArray:
        if not self.knows(tensor):
            raise unsupported("this tensor was kept from an earlier call, and has no values. Make it in each call.")
        return self._by_storage[storage_key(tensor)]

    def is_on_host(self, tensor: torch.Tensor) -> bool:
        return not tensor.is_meta and id(tensor) not in self.stand_ins and storage_key(tensor) in self.host_storages

    def on_device(self, tensor: torch.Tensor) -> torch.Tensor:
        """The meta tensor for a real one, with the same strides, and sharing its storage with the same others."""
        if tensor.is_meta:
            return tensor
        if id(tensor) not in self.stand_ins:
            if tensor.layout != torch.strided:
                raise unsupported(f"a {tensor.layout} tensor cannot be sent. Send its dense parts.")
            real = tensor.resolve_conj().resolve_neg()
            if not self.knows(real):
                self._upload(real)
            offset = real.storage_offset() + self._offsets.get(storage_key(real), 0) // real.itemsize
            layout = offset, real.shape, real.stride()
            meta = torch.empty(0, dtype=real.dtype, device=META).set_(self.array_of(real).storage, *layout)
            self.stand_ins[id(tensor)] = tensor, meta.requires_grad_(tensor.requires_grad)
            if not tensor.is_inference():
                self._versions.append((tensor, tensor._version))
            if tensor.is_leaf and tensor.grad is not None:
                meta.grad = self.on_device(tensor.grad)
        return self.stand_ins[id(tensor)][1]

    def _upload(self, tensor: torch.Tensor) -> None:
        made_here = self.host_storages.pop(storage_key(tensor), None) is not None
        values = storage_values(tensor)
        whole = tensor if is_whole(tensor) else values
        array = self.add(torch.empty_like(whole, device=META), contents(whole), "tensor")
        array.values = values
        self._by_storage[storage_key(tensor)] = array
        if is_shared(tensor):
            self.watch(array, array.content)
            self._seen_by_numpy |= {array} if made_here else set()

    def upload_together(self, tensors: Iterable[torch.Tensor]) -> None:
        """Tensors that lie in the same memory become views of one array, although their storages differ."""
        for joint, group in joint_storages(tensors):
            array = self.array_of(self.on_device(joint))
            for tensor in group:
                self._by_storage[storage_key(tensor)] = array
                self._offsets[storage_key(tensor)] = tensor.untyped_storage().data_ptr() - joint.data_ptr()

    def watch(self, array: RecordedArray, memory: Array) -> None:
        array.watched = Snapshot(memory)
        for other in self._arrays:
            if other is not array and other.watched and np.may_share_memory(other.watched.memory, memory):
                self.note_twins(other, array, _SHARES_MEMORY)
                array.stale = _SHARES_MEMORY if other.written else array.stale

    def stop_watching(self) -> None:
        with unrecorded():
            if any(tensor._version != version for tensor, version in self._versions):
                raise unsupported(OTHER_THREAD)
        for array in self._arrays:
            _check_unchanged(array)
            array.watched = None

    def note_twins(self, one: RecordedArray, other: RecordedArray, complaint: str) -> None:
        """Two arrays that are one memory to the function."""
        self._twins += [(one, other, complaint), (other, one, complaint)]

    def copy_to_device(self, tensor: torch.Tensor) -> torch.Tensor:
        if self.gave_addresses and tensor.itemsize == 8 and not tensor.is_floating_point() and not tensor.is_complex():
            spans = (tensor.view(torch.int64) - _FIRST_ADDRESS) // _ADDRESS_SPAN
            if ((spans >= 0) & (spans < len(self._arrays))).any():
                raise unsupported("a tensor of addresses from data_ptr() cannot be sent. Pass tensors or offsets.")
        return self.on_device(tensor.clone())

    def note_host_copy(self, source: torch.Tensor, copy: torch.Tensor) -> None:
        """The last step has made `copy` for a move to the CPU."""
        original, made = self.array_of(source), self.array_of(copy)
        if is_whole(source) and made.dtype == original.dtype:
            made.values = original.values
            self._needless_copies.append(_HostCopy(original, made, self.steps[-1]))
        elif original.values is not None and original.values.dtype == source.dtype:
            made.values = self.values_of(source, "cpu()").clone().as_strided([copy.numel()], [1])

    def drop_needless_copies(self) -> None:
        """So that a function which ends with `.cpu()` is not timed with a copy, and needs no operator."""
        for source, copy, step in reversed(self._needless_copies):
            self.steps = [each for each in self.steps if each is not step]
            for use in _uses_in(self.steps):
                if use.array is copy:
                    use.array = source
            self._by_storage = {key: source if array is copy else array for key, array in self._by_storage.items()}

    def values_of(self, tensor: torch.Tensor, what: str) -> torch.Tensor:
        """A real tensor, where nothing can have changed what was uploaded."""
        if not tensor.is_meta:
            return tensor
        self._check_fresh(self.array_of(tensor))
        values = self.array_of(tensor).values
        if values is None or values.dtype != tensor.dtype:
            raise needs_values(what)
        return values.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())

    def address_of(self, tensor: torch.Tensor) -> int:
        self.gave_addresses = True
        return self.array_of(tensor).address + int(tensor.storage_offset() * tensor.itemsize)

    def address_of_storage(self, storage: torch.UntypedStorage) -> int:
        with unrecorded():
            return self.address_of(torch.empty(0, dtype=torch.uint8, device=META).set_(storage))

    def pointer(self, address: int) -> ArrayUse | None:
        """None if the number is no address in an array."""
        index, offset = divmod(address - _FIRST_ADDRESS, _ADDRESS_SPAN)
        if not 0 <= index < len(self._arrays):
            return None
        array = self._arrays[index]
        self._check_fresh(array)
        if offset % SIZES[array.dtype]:
            raise unsupported(f"a pointer to the middle of a {array.dtype} element cannot be passed.")
        return ArrayUse(array, {"offset": offset // SIZES[array.dtype]})

    def _check_fresh(self, array: RecordedArray) -> None:
        if array.stale:
            raise unsupported(array.stale)

    def view(self, tensor: torch.Tensor) -> ArrayUse:
        self._check_fresh(self.array_of(tensor))
        layout = {"shape": list(tensor.shape), "strides": list(tensor.stride()), "offset": tensor.storage_offset()}
        return ArrayUse(self.array_of(tensor), {"dtype": dtype_name(tensor.dtype), **layout})

    def add_step(self, step: dict[str, Any], written: list[RecordedArray]) -> None:
        if self._seen_by_numpy.intersection(written):
            raise unsupported(
                "the device writes to a CPU tensor whose memory NumPy has, and NumPy would keep the old values. "
                "Return the tensor and look at it afterwards."
            )
        for use in _uses_in(step):
            use.array.used = True
            _check_unchanged(use.array, use.fields if "op" in step else None)  # a kernel may read beyond its view
        for array in written:
            array.values, array.written = None, array.written or not self.preparing
        for one, other, complaint in self._twins:
            other.stale = complaint if one in written else other.stale
        if written:
            self._needless_copies = [each for each in self._needless_copies if not {*each[:2]}.intersection(written)]
        self.steps.append(step | {"line": "{} line {}".format(*calling_line()), "writes": written})


def _check_unchanged(array: RecordedArray, view: dict[str, Any] | None = None) -> None:
    """An array is sent once, so every step must find in it what it held at first."""
    if array.watched and array.watched.differs(view if array.watched.memory is array.content else None):
        raise unsupported(
            "the function has changed, through NumPy, the memory of a tensor that is on the device. "
            "Change the tensor itself, or give each step a copy."
        )


def _uses_in(value: Any) -> list[ArrayUse]:
    return [leaf for leaf in tree_leaves(value) if isinstance(leaf, ArrayUse)]


def arrays_in(value: Any) -> list[RecordedArray]:
    return [use.array for use in _uses_in(value)]


def finish(steps: list[dict[str, Any]], kept: Any = ()) -> tuple[dict[str, Any], list[dict[str, Any]], Any]:
    """The request's arrays and steps, and `kept`, with names in place of each ArrayUse.

    As in PyTorch, an operator's result takes the memory of one that nothing needs any more.
    """
    last_use = {array: index for index, step in enumerate([*steps, kept]) for array in arrays_in(step)}
    homes = {array: array for array in arrays_in(kept)}
    free: dict[tuple[str, int], list[RecordedArray]] = defaultdict(list)
    for index, step in enumerate(steps):
        arrays = dict.fromkeys(arrays_in(step))
        reusable = {array: free[array.dtype, prod(array.shape)] for array in arrays if _is_temporary(array)}
        for array in arrays:
            if array not in homes:
                homes[array] = reusable[array].pop() if reusable.get(array) else array
        for array, others in reusable.items():
            if last_use[array] == index:
                others.append(homes[array])

    def named(use: ArrayUse) -> Any:
        name = homes[use.array].name
        return name if use.fields is None else {"array": name, **use.fields}

    steps = [{field: value for field, value in step.items() if field not in _NOT_SENT} for step in steps]
    declared = {array.name: _declaration(array) for array in homes.values() if array.declared}
    named_steps = tree_map_only(ArrayUse, named, steps)
    if len(declared) >= _PACKED_FROM:
        apart = arrays_in([kept, *(step.get("results") if "op" in step else step for step in steps)])
        pack(declared, named_steps, declared.keys() - {array.name for array in apart})
    for what, needed, most in ("steps", len(steps), MAX_STEPS), ("arrays", len(declared), MAX_ARRAYS):
        if needed > most:
            raise Unsupported(
                f"the function needs {needed:,} {what}, and a launch has at most {most:,}. Call it in parts."
            )
    return declared, named_steps, tree_map_only(ArrayUse, named, kept)


def _is_temporary(array: RecordedArray) -> bool:
    return array.content is None and array.declared and array.reusable


def _declaration(array: RecordedArray) -> Any:
    if isinstance(array.content, dict | None):
        return (array.content or {}) | {"dtype": array.dtype, "shape": array.shape}
    return array.content
