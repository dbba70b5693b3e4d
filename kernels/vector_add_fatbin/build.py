"""Builds ../vector_add/add.cu into a fatbin, with no nvcc: python build.py add.fatbin

It holds machine code for two generations of GPU, and PTX for newer ones and for the CPU device.
"""

import sys
from pathlib import Path

from cuda.bindings import nvfatbin, nvrtc

SOURCE = Path(__file__).resolve().parent.parent / "vector_add" / "add.cu"


def checked(returned: tuple) -> object:
    status, *values = returned
    if status != nvrtc.nvrtcResult.NVRTC_SUCCESS:
        raise RuntimeError(f"NVRTC failed with {status.name}")
    return values[0] if values else None


def compile_for(capability: str) -> tuple[bytes, bytes]:
    """The cubin and the PTX."""
    program = checked(nvrtc.nvrtcCreateProgram(SOURCE.read_bytes(), SOURCE.name.encode(), 0, [], []))
    checked(nvrtc.nvrtcCompileProgram(program, 1, [f"-arch=sm_{capability}".encode()]))
    cubin = bytes(checked(nvrtc.nvrtcGetCUBINSize(program)))
    checked(nvrtc.nvrtcGetCUBIN(program, cubin))
    ptx = bytes(checked(nvrtc.nvrtcGetPTXSize(program)))
    checked(nvrtc.nvrtcGetPTX(program, ptx))
    checked(nvrtc.nvrtcDestroyProgram(program))
    return cubin, ptx


def build() -> bytearray:
    fatbin = nvfatbin.create([], 0)
    for capability in ("80", "90"):
        cubin, ptx = compile_for(capability)
        nvfatbin.add_cubin(fatbin, cubin, len(cubin), capability, "add")
        nvfatbin.add_ptx(fatbin, ptx, len(ptx), capability, "add", "")
    content = bytearray(nvfatbin.size(fatbin))
    nvfatbin.get(fatbin, content)
    nvfatbin.destroy(fatbin)
    return content


if __name__ == "__main__":
    Path(sys.argv[1] if len(sys.argv) > 1 else "add.fatbin").write_bytes(build())
