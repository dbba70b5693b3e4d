"""The caller's memory behind a recording's uploads. NumPy can share and change it without PyTorch seeing that."""

from collections.abc import Iterable, Iterator
from math import prod
from typing import Any

import numpy as np
import torch
from numpy.lib.stride_tricks import as_strided

from launchbay.client.arrays import Array, as_numpy, as_torch, dtype_name
from launchbay.protocol.dtypes import DTYPES, SIZES

_WORD = 8  # bytes that are compared at once


class Snapshot:
    """Tells whether some memory still holds what it did. To compare a copy is quicker than a checksum."""

    def __init__(self, memory: Array) -> None:
        self.memory = memory
        self._earlier = _bytes(memory.copy())

    def differs(self, view: dict[str, Any] | None = None) -> bool:
        """With a step's `view` of the memory, a change elsewhere may be missed."""
        both = _bytes(self.memory), self._earlier
        if view and prod(view["shape"]) * SIZES[view["dtype"]] * _WORD < self.memory.nbytes:
            now, earlier = (_viewed_bytes(each, view) for each in both)
            return now != earlier
        end = self.memory.nbytes // _WORD * _WORD
        (words, rest), (earlier_words, earlier_rest) = ((each[:end].view("uint64"), each[end:]) for each in both)
        return not (np.array_equal(words, earlier_words) and np.array_equal(rest, earlier_rest))


def _bytes(memory: Array) -> Array:
    return np.ascontiguousarray(memory).reshape(-1).view("uint8")


def _viewed_bytes(memory: Array, view: dict[str, Any]) -> bytes:
    size = SIZES[view["dtype"]]
    if 0 in view["shape"]:
        return b""
    strides = [stride * size for stride in view["strides"]]
    return np.ndarray(view["shape"], f"V{size}", memory, view["offset"] * size, strides).tobytes()


def is_shared(tensor: torch.Tensor) -> bool:
    """PyTorch fixes the size of a storage whose memory NumPy has seen."""
    return not tensor.untyped_storage().resizable()


def contents(tensor: torch.Tensor) -> Array:
    """A contiguous tensor's own memory, taken so that the tensor does not count as shared afterwards."""
    if not tensor.is_cpu or not tensor.numel():
        return as_numpy(tensor.to("cpu", copy=True))
    memory = np.from_dlpack(tensor.detach().as_strided([tensor.numel()], [1]).view(torch.uint8))
    return memory.view(DTYPES[dtype_name(tensor.dtype)]).reshape(tensor.shape)


def storage_values(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.new_empty(0).set_(tensor.untyped_storage())


def _extent(tensor: torch.Tensor) -> tuple[int, int]:
    storage = tensor.untyped_storage()
    return storage.data_ptr(), storage.data_ptr() + storage.nbytes()


def _overlapping(tensors: Iterable[torch.Tensor]) -> list[list[torch.Tensor]]:
    groups: list[list[torch.Tensor]] = []
    reached = 0
    for tensor in sorted(tensors, key=_extent):
        start, end = _extent(tensor)
        if start >= reached:
            groups.append([])
        groups[-1].append(tensor)
        reached = max(reached, end)
    return groups


def joint_storages(tensors: Iterable[torch.Tensor]) -> Iterator[tuple[torch.Tensor, list[torch.Tensor]]]:
    """Each group of tensors whose different storages overlap, with a flat tensor over all of them."""
    plain = (each for each in tensors if each.is_cpu and each.layout == torch.strided and each.numel())
    for group in _overlapping(plain):
        first, start = group[0], _extent(group[0])[0]
        size = max(_extent(each)[1] for each in group) - start
        aligned = size % first.itemsize == 0 and all((_extent(each)[0] - start) % each.itemsize == 0 for each in group)
        if aligned and len({each.untyped_storage()._cdata for each in group}) > 1:
            values = as_numpy(storage_values(first))
            memory = as_strided(values.view("uint8"), (size,), (1,))
            yield as_torch(memory.view(values.dtype)), group
