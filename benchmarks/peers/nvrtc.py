"""Bare NVRTC: source to cubin in a process that has it loaded, with no cache. It loads, runs and verifies nothing."""

from collections.abc import Callable
from functools import partial

from cuda.bindings import nvrtc

from benchmarks.timing import Attempt, Attempts, ensure
from benchmarks.workloads import unseen_number
from launchbay.compiler.toolkit import include_dirs


def _compile(source: bytes, options: list[bytes]) -> bytearray:
    _, program = nvrtc.nvrtcCreateProgram(source, b"kernel.cu", 0, [], [])
    try:
        if nvrtc.nvrtcCompileProgram(program, len(options), options)[0]:
            log = bytearray(nvrtc.nvrtcGetProgramLogSize(program)[1])
            nvrtc.nvrtcGetProgramLog(program, log)
            raise RuntimeError(log.decode(errors="replace"))
        cubin = bytearray(nvrtc.nvrtcGetCUBINSize(program)[1])
        nvrtc.nvrtcGetCUBIN(program, cubin)
        return cubin
    finally:
        nvrtc.nvrtcDestroyProgram(program)


def _check(cubin: bytearray) -> None:
    ensure(cubin.startswith(b"\x7fELF") and b".text." in cubin, "the cubin has no kernel")


def compilations(source_with: Callable[[int], str], arch: str) -> Attempts:
    options = [b"--no-cache", f"-arch={arch}".encode(), *(f"-I{folder}".encode() for folder in include_dirs())]
    while True:
        yield Attempt(partial(_compile, source_with(unseen_number()).encode(), options), _check)
