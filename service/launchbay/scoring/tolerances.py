"""A challenge's tolerance, raised where it would reject float32's own rounding.

A fixed `atol` can be below the rounding error of a long sum of large terms. Where such a sum lands near zero, only
adding in the reference's order would pass.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from launchbay.worker.tolerance import scale_of

_FLOAT32_RTOL = 1e-5
_SAMPLE = 4096


def rounding_rtol(stated: dict[str, float]) -> float:
    """The share of an output's typical size that counts as rounding. A challenge that wants exact results gets none."""
    return min(stated["rtol"], _FLOAT32_RTOL)


def typical_size(values: NDArray[Any]) -> float:
    """As the server finds it for an array on the device."""
    magnitudes = np.abs(values[np.isfinite(values) & (values != 0)])
    sample = np.random.default_rng(0).choice(magnitudes, min(magnitudes.size, _SAMPLE), replace=False)
    return scale_of(sample.astype(np.float64), values.size).typical


def raised(stated: dict[str, float], rounding: dict[str, float]) -> dict[str, dict[str, float]]:
    """By array name, from each array's rounding error."""
    return {name: stated | {"atol": max(stated["atol"], error)} for name, error in rounding.items()}
