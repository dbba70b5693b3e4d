"""The vector add through CuPy, for the peers that are built on it."""

import numpy as np

from benchmarks.workloads import ADD, BLOCK, Array, blocks


class Adder:
    def __init__(self) -> None:
        import cupy

        self._cupy = cupy
        self._kernel = cupy.RawModule(code=ADD).get_function("add")

    def __call__(self, a: Array, b: Array) -> Array:
        c = self._cupy.empty(a.size, np.float32)
        self._kernel((blocks(a.size),), (BLOCK,), (self._cupy.asarray(a), self._cupy.asarray(b), c, np.int32(a.size)))
        result: Array = c.get()
        return result
