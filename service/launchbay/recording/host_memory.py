"""The caller's memory behind a recording's uploads. NumPy can share and change it without PyTorch seeing that."""

from collections.abc import Iterable, Iterator

import numpy as np
import torch
from blake3 import blake3
from numpy.lib.stride_tricks import as_strided

from launchbay.client.arrays import Array, as_numpy, as_torch

SMALL_BYTES = 1 << 18


def checksum(memory: Array) -> bytes:
    return blake3(np.ascontiguousarray(memory).reshape(-1).view("uint8").data).digest()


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
