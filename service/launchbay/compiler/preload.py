"""Importing this loads and exercises the compilers. The fork server does so once, and all its children start warm."""

from cuda.bindings import nvjitlink, nvrtc

from launchbay.compiler import toolkit
from launchbay.compiler.source import build_source
from launchbay.compiler.source.headers import libraries, precompiled, standins
from launchbay.protocol.code import Code

_SOURCE = """#include <cuda_fp16.h>
struct Pair { int first; float second[2]; };
__constant__ Pair pair;
extern "C" __global__ void warm(Pair value, half* out) { *out = value.first + pair.first; }
"""

nvjitlink.version()  # loads it, which a confined process cannot
nvrtc.nvrtcSetPCHHeapSize(precompiled.HEAP_BYTES)
toolkit.fingerprint()
libraries.cub_headers(None)
for own_integers in (False, True):
    standins.headers(for_toolkit=True, own_integers=own_integers)
build_source(Code(source=_SOURCE), f"sm_{toolkit.supported_archs()[-1]}", (), None)
