"""The headers that a launcher is compiled after, in place of the C library's, the runtime's and PyTorch's."""

import re
from pathlib import Path
from typing import NamedTuple

from launchbay.compiler.source.headers import libraries
from launchbay.compiler.source.headers.standins import FOLDER, PREFIX
from launchbay.compiler.source.parsing.parsed_source import ParsedSource
from launchbay.launchers.messages import HOST_MATH

HEADERS = {
    f"{FOLDER}launcher_{path.name}": path.read_text() for path in (Path(__file__).parent / "include").glob("*.h")
}
_BASE, _RUNTIME, _STANDARD, _DRIVER, _TENSOR = (
    f"{FOLDER}launcher_{name}.h" for name in ("base", "runtime", "standard", "driver", "tensor")
)
# The compiler calls these two by name, and the types of streams and events are the same as its own.
_SHARED = {"cudaGetParameterBufferV2", "cudaLaunchDeviceV2", "cudaStream_t", "cudaEvent_t"}
_RUNTIME_NAMES = set(re.findall(r"\bcuda[A-Z]\w+", HEADERS[_RUNTIME] + HEADERS[_DRIVER]))
_BUILT_IN = {
    "clock",
    "clock64",
    "memcpy",
    "memmove",
    "memset",
    "calloc",
    *re.findall(r"int (__builtin_\w+)", HEADERS[_BASE]),
}
_STANDARD_NAMES = {name for line in re.findall(r"// Provides: (.*)", HEADERS[_STANDARD]) for name in line.split()}
_DRIVER_NAMES = {"cuTensorMapEncodeTiled", "cudaGetDriverEntryPoint", "cudaGetDriverEntryPointByVersion", "cuInit"}
_MAY_FAIL = {"cudaFree", "cudaFreeAsync", "cudaFreeHost"}
_MAY_FAIL |= {"cudaSetDevice", "cudaGetDeviceProperties", "cudaDeviceGetAttribute"}
_NAMESPACES = {"torch", "at", "c10"}
# These need the types that kernels share with launchers, whose header is slow to compile.
_KERNEL_TYPES = re.compile(
    r"\w*(?:[aA]ccessor|PtrTraits|_AND|REDUCED_FLOATING)\w*|Half|BFloat16|(?:acc|opmath)_type|ceil_div"
)


class Prelude(NamedTuple):
    headers: list[str]  # the toolkit's
    lines: list[str]
    supplied: set[str]  # the words that the kernels' stand-in headers need not define
    wanted: set[str]  # and further ones that they must


def prelude(parsed: ParsedSource, mentioned: set[str]) -> Prelude:
    """Only the parts that the `mentioned` words call for."""
    both = mentioned & {"sincos", "sincosf"} - parsed.kernel_names
    mentioned = mentioned | ({"sin", "cos"} if both else set())
    maths = {name: count for name, count in HOST_MATH.items() if not mentioned.isdisjoint((name, f"{name}f"))}
    maths = {name: count for name, count in maths.items() if name not in parsed.kernel_names}
    renamed = (_RUNTIME_NAMES - _SHARED) | _BUILT_IN | {name + suffix for name in maths for suffix in ("", "f")}
    renamed |= {"sincos", "sincosf"} if both else set()
    renamed -= parsed.macros.words.keys()
    lines = [f"#undef {name}\n#define {name} {PREFIX}{name}" for name in sorted(renamed)]
    lines += [] if mentioned.isdisjoint(_MAY_FAIL) else ["#define __LAUNCHBAY_MAY_FAIL"]
    lines += [f"#include <{_BASE}>", f"#include <{_RUNTIME}>"]
    lines += [f"__LAUNCHBAY_HOST_MATH_{count}({name}, {name}f)" for name, count in maths.items()]
    lines += ["__LAUNCHBAY_HOST_SINCOS"] if both else []
    if "helper_cuda.h" in parsed.unsent:
        lines.append("#define checkCudaErrors(call) ::__launchbay::require_success(cudaError_t(call))")
        lines.append("#define getLastCudaError(message) checkCudaErrors(cudaGetLastError())")
    wanted, headers = set(), []
    if not mentioned.isdisjoint(_DRIVER_NAMES):
        lines.append(f"#include <{_DRIVER}>")
        headers.append("cuda.h")
    uses_torch = any(name.startswith(libraries.TORCH) for name in parsed.unsent)
    if "std" in mentioned and not mentioned.isdisjoint(("tuple", "pair", "array")):
        lines.append("#define __LAUNCHBAY_TUPLES")
        headers += ["cuda/std/tuple", "cuda/std/array"]
    if uses_torch or "std" in mentioned:
        lines.append(f"#include <{_STANDARD}>")
    supplied = renamed | _SHARED | _STANDARD_NAMES
    if uses_torch:
        if any(map(_KERNEL_TYPES.fullmatch, mentioned)):
            lines.append("#define __LAUNCHBAY_ACCESSORS")
            wanted.add("c10")
        else:
            supplied |= _NAMESPACES
        lines.append(f"#include <{_TENSOR}>")
    return Prelude(headers, lines, supplied, wanted)
