"""The `sitecustomize` of a server on the stand-in driver, which the CUDA runtime inside CuPy cannot use."""

import sys

if "launchbay.devices.cuda" in sys.orig_argv:
    import cupy
    from cuda.bindings import driver

    class Memory:
        def __init__(self, size):
            self.ptr = int(driver.cuMemAlloc(size)[1])

    class MemoryPool:
        malloc = Memory

        def __init__(self, allocator=None):
            pass

        def free_bytes(self):
            return 1 << 40

        def free_all_blocks(self):
            pass

    cupy.cuda.Memory, cupy.cuda.MemoryPool = Memory, MemoryPool
    cupy.cuda.runtime.runtimeGetVersion = lambda: driver.CUDA_VERSION
