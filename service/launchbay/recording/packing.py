"""Fits a model with many hundreds of weights into a launch, whose arrays are limited in number."""

from collections import defaultdict
from collections.abc import Iterator
from math import prod
from typing import Any

import numpy as np

from launchbay.protocol.dtypes import DTYPES, SIZES

_ALIGNMENT = 256  # bytes, as an array of its own has


def _views(value: Any) -> Iterator[dict[str, Any]]:
    if isinstance(value, dict) and "array" in value:
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _views(item)


def pack(arrays: dict[str, Any], steps: list[dict[str, Any]], names: set[str]) -> None:
    """Joins, in place, those of `names` that are uploads or constants. Only operators may use them."""
    groups: dict[tuple[str, str | None], list[str]] = defaultdict(list)
    for name, array in arrays.items():
        if name in names and isinstance(array, np.ndarray):
            groups[array.dtype.name, None].append(name)
        elif name in names and "fill" in array:
            groups[array["dtype"], repr(array["fill"])].append(name)
    places: dict[str, tuple[str, int]] = {}
    for number, ((dtype, fill), group) in enumerate(groups.items()):
        joint, parts = f"packed.{number}", [arrays.pop(name) for name in group]
        step = _ALIGNMENT // SIZES[dtype]
        starts = [0]
        for name, part in zip(group, parts, strict=True):
            places[name] = joint, starts[-1] * SIZES[dtype]
            starts.append(starts[-1] + -(-(part.size if fill is None else prod(part["shape"])) // step) * step)
        if fill is None:
            arrays[joint] = np.zeros(starts[-1], DTYPES[dtype])
            for start, part in zip(starts, parts, strict=False):
                arrays[joint][start : start + part.size] = part.reshape(-1)
        else:
            arrays[joint] = parts[0] | {"shape": [starts[-1]]}
    for view in _views(steps):
        if view["array"] in places:
            view["array"], start = places[view["array"]]
            view["offset"] += start // SIZES[view["dtype"]]
