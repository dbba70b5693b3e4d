"""One run of NVRTC: text in, PTX and cubin out."""

import contextlib
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import msgspec
from cuda.bindings import nvrtc

from launchbay.processes.forkserver import die_with_parent
from launchbay.protocol.code import SOURCE_FILE

DEBUG = "--device-debug"
# These change every later build in the same process: one slows its code, and one assumes that pointers never alias.
_LASTING = frozenset((DEBUG, "--restrict"))


class NvrtcInput(NamedTuple):
    source: str
    headers: Mapping[str, str]
    flags: Sequence[str]
    expressions: Sequence[str] = ()  # names of functions and variables whose symbols are wanted


class CompilerOutput(NamedTuple):
    """`image` is empty if the compile failed."""

    log: str
    ptx: str = ""
    image: bytes = b""
    symbols: Mapping[str, str] = {}  # by expression


def run(job: NvrtcInput) -> CompilerOutput:
    return _run(job) if _LASTING.isdisjoint(job.flags) else _run_in_child(job)


def _run_in_child(job: NvrtcInput) -> CompilerOutput:
    reading, writing = os.pipe()
    if not (child := os.fork()):
        try:
            die_with_parent()
            with open(writing, "wb") as pipe:
                pipe.write(msgspec.msgpack.encode(_run(job)))
            os._exit(0)
        finally:
            os._exit(1)
    os.close(writing)
    with open(reading, "rb") as answer:
        content = answer.read()
    if os.waitpid(child, 0)[1]:
        raise ChildProcessError
    return msgspec.msgpack.decode(content, type=CompilerOutput)


def _run(job: NvrtcInput) -> CompilerOutput:
    names, texts = _encoded(list(job.headers)), _encoded(list(job.headers.values()))
    source = job.source.encode(errors="replace")
    status, program = nvrtc.nvrtcCreateProgram(source, SOURCE_FILE.encode(), len(names), texts, names)
    if status:
        return CompilerOutput(f"nvrtc: error: {status.name}")
    try:
        expressions = dict(zip(job.expressions, _encoded(job.expressions), strict=True))
        for expression in expressions.values():
            nvrtc.nvrtcAddNameExpression(program, expression)
        with contextlib.chdir("/"):  # the working folder ends up in the line information
            (status,) = nvrtc.nvrtcCompileProgram(program, len(job.flags), _encoded(job.flags))
        log = _text(_read(program, nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog))
        if status:
            return CompilerOutput(log or f"nvrtc: error: {status.name}")
        ptx = _text(_read(program, nvrtc.nvrtcGetPTXSize, nvrtc.nvrtcGetPTX))
        image = _read(program, nvrtc.nvrtcGetCUBINSize, nvrtc.nvrtcGetCUBIN)
        lowered = {name: nvrtc.nvrtcGetLoweredName(program, encoded)[1] for name, encoded in expressions.items()}
        return CompilerOutput(log, ptx, image, {name: _text(symbol) for name, symbol in lowered.items() if symbol})
    finally:
        nvrtc.nvrtcDestroyProgram(program)


def _read(program: object, size: Callable[..., Any], fill: Callable[..., Any]) -> bytes:
    buffer = bytearray(size(program)[1])
    if buffer:
        fill(program, buffer)
    return bytes(buffer)


def _encoded(texts: Sequence[str]) -> list[bytes]:
    return [text.encode(errors="replace") for text in texts]


def _text(data: bytes) -> str:
    return data.rstrip(b"\0").decode(errors="replace")
