"""Compiles and launches kernels straight through the Device interface."""

from dataclasses import dataclass
from functools import cache

import numpy as np
from cuda.bindings import nvrtc

from launchbay.compiler import toolkit
from launchbay.devices.base import Launch
from launchbay.devices.cpu import CpuDevice

HEADER = ".version 8.3\n.target sm_80\n.address_size 64\n"
GAP = 1024
ID = "int t = threadIdx.x, i = blockIdx.x * blockDim.x + t;"
GROUPS = """#include <cooperative_groups.h>
#include <cooperative_groups/reduce.h>
#include <cooperative_groups/scan.h>
#include <cooperative_groups/memcpy_async.h>
namespace cg = cooperative_groups;"""


@cache
def compile_source(source, *options):
    _, program = nvrtc.nvrtcCreateProgram(source.encode(), b"kernel.cu", 0, [], [])
    includes = [f"-I{folder}" for folder in toolkit.include_dirs()]
    flags = [flag.encode() for flag in ("-arch=compute_80", "-std=c++17", "-lineinfo", *includes, *options)]
    (status,) = nvrtc.nvrtcCompileProgram(program, len(flags), flags)
    log = bytearray(nvrtc.nvrtcGetProgramLogSize(program)[1])
    nvrtc.nvrtcGetProgramLog(program, log)
    assert not status, log.decode()
    ptx = bytearray(nvrtc.nvrtcGetPTXSize(program)[1])
    nvrtc.nvrtcGetPTX(program, ptx)
    nvrtc.nvrtcDestroyProgram(program)
    return ptx.decode().rstrip("\0")


def three(size):
    return (*np.atleast_1d(size).tolist(), 1, 1)[:3]


@dataclass
class Call:
    """An argument is an array for a pointer, an int for an int, a float for a float, or a NumPy scalar."""

    args: list
    grid: int | tuple = 1
    block: int | tuple = 1
    shared_bytes: int = 0
    cooperative: bool = False
    kernel: str = "k"

    def on(self, device, image):
        """Launch, and return the arguments as they are afterwards."""
        args = [np.array(arg, order="C") if isinstance(arg, np.ndarray) else arg for arg in self.args]
        arrays = [arg for arg in args if isinstance(arg, np.ndarray)]
        offsets = np.cumsum([GAP] + [array.nbytes // GAP * GAP + 2 * GAP for array in arrays]).tolist()
        module, base = device.load(image), device.allocate(offsets[-1])
        extents = [(base + offset, array.nbytes) for offset, array in zip(offsets, arrays, strict=False)]
        self.addresses = [address for address, _ in extents]
        pointers = iter(self.addresses)
        params = [_scalar(np.uint64(next(pointers)) if isinstance(arg, np.ndarray) else arg) for arg in args]
        launch = Launch(three(self.grid), three(self.block), params, self.shared_bytes, None, self.cooperative, extents)
        try:
            for address, array in zip(self.addresses, arrays, strict=True):
                device.copy_in(address, array.ctypes.data, array.nbytes)
            module.prepare(self.kernel, launch)()
            for address, array in zip(self.addresses, arrays, strict=True):
                device.copy_out(array.ctypes.data, address, array.nbytes)
            device.synchronize()
        finally:
            device.free(base)
            module.unload()
        return args

    def on_cpu(self, ptx):
        return self.on(CpuDevice("cpu"), ptx.encode())


def _scalar(value):
    return {int: np.int32, float: np.float32}.get(type(value), np.asarray)(value).tobytes()


def run(source, *args, options=(), **geometry):
    """Run the kernel `k` of CUDA C++ on the CPU device."""
    return Call(list(args), **geometry).on_cpu(compile_source(source, *options))


def kernel(params, body, before=""):
    return f'{before}\nextern "C" __global__ void k({params}) {{ {body} }}'
