"""Finds names that a candidate uses and nvcc would not know. The server supplies those without their #include.

Only what is certain counts: a use outside any macro or #if, where no included header may declare the name.
"""

import importlib.util
import re
from collections.abc import Iterable
from functools import cache
from pathlib import Path

from launchbay.protocol.errors import CompileError
from launchbay.recording.cpp_text import without_comments, without_comments_and_literals

_CUDA = r"(?:at|c10)::cuda::"
# By the header that declares them. What leads to one is read from this machine's PyTorch.
_TORCH_NAMES = {
    "c10/cuda/CUDAStream.h": rf"{_CUDA}(?:get(?:Current|Default))?CUDAStream",
    "c10/cuda/CUDAGuard.h": rf"{_CUDA}(?:Optional)?CUDA(?:Stream)?Guard",
    "c10/cuda/CUDAException.h": r"C10_CUDA_(?:KERNEL_LAUNCH_)?CHECK",
    "ATen/cuda/CUDAContextLight.h": r"at::cuda::getCurrentDeviceProperties",
    "ATen/cuda/Exceptions.h": r"AT_CUDA_CHECK",
    "ATen/cuda/Atomic.cuh": r"gpuAtomicAdd(?:NoReturn)?",
    "ATen/cuda/DeviceUtils.cuh": r"WARP_SHFL(?:_DOWN|_XOR)?",
    "ATen/cuda/detail/KernelUtils.h": r"CUDA_KERNEL_LOOP",
    "ATen/AccumulateType.h": r"at::acc_type",
    "ATen/OpMathType.h": r"at::opmath_type",
    "ATen/ceil_div.h": r"at::ceil_div",
}
_TORCH = re.compile(r"(?:torch|ATen|c10)/.*")
# The names, and a pattern for the other headers that bring them.
_TOOLKIT_NAMES = {
    "cfloat": (r"(?:FLT|DBL)_(?:MAX|MIN|EPSILON)", rf"float\.h|{_TORCH.pattern}"),
    "math_constants.h": (r"CUDART_(?:INF|NAN|PI)(?:_F)?", ""),
    "cuda_fp16.h": (r"__half2?|__float2half(?:_rn)?|__half2float", rf"cuda_bf16\.h|mma\.h|{_TORCH.pattern}"),
    "cuda_bf16.h": (r"__nv_bfloat162?", rf"cuda_fp16\.h|mma\.h|{_TORCH.pattern}"),
}
# Any header but these and PyTorch's may bring any of the toolkit's names.
_PLAIN = re.compile(
    r"(?:cuda|cuda_runtime(?:_api)?|cuda_fp16|cuda_bf16|mma|device_launch_parameters|math_constants)\.h"
    r"|c?(?:assert|float|limits|math|stddef|stdint|stdio|stdlib|string)(?:\.h)?"
    r"|algorithm|iostream|numeric|type_traits|utility|vector"
)
_INCLUDE = re.compile(r'#[ \t]*include[ \t]*[<"]?([^>"\s]+)')
_DIRECTIVE = re.compile(r"\s*#\s*(\w*)")


def check_includes(source: str, implicit: Iterable[str] = ()) -> None:
    """Raises CompileError. `implicit` are the headers that the build puts first."""
    source = source.replace("\\\n", "")
    headers = {*implicit, *_INCLUDE.findall(without_comments(source))}
    code = _certain_code(source)
    for header, names in _TORCH_NAMES.items():
        if (name := _first_use(names, code, source)) and not _may_lead_to(headers, header):
            raise _missing(name, header)
    if all(_PLAIN.fullmatch(each) or _TORCH.fullmatch(each) for each in headers):
        for header, (names, others) in _TOOLKIT_NAMES.items():
            brought = header in headers or any(re.fullmatch(others, each) for each in headers)
            if not brought and (name := _first_use(names, code, source)):
                raise _missing(name, header)


def check_bound(functions: Iterable[str], host: str, device: str) -> None:
    """load_inline binds `functions` at the end of `cpp_sources`, which it compiles apart from `cuda_sources`."""
    if re.search(r"PYBIND11_MODULE\s*\(\s*TORCH_EXTENSION_NAME", _certain_code(f"{host}\n{device}")):
        raise CompileError("error: the module is defined twice. Give load_inline a PYBIND11_MODULE or functions.")
    code = without_comments_and_literals(host)
    if "##" not in code and not re.search(r'#\s*include\s*"', host):
        for name in functions:
            if name not in re.findall(r"\w+", code):
                raise CompileError(f'error: "{name}" is in load_inline\'s functions. Declare it in cpp_sources.')


def _missing(name: str, header: str) -> CompileError:
    return CompileError(f'error: "{name}" is not declared, so nvcc would not build this. Add #include <{header}>.')


def _certain_code(source: str) -> str:
    lines, depth = [], 0
    for line in without_comments_and_literals(source).splitlines():
        if directive := _DIRECTIVE.match(line):
            depth += directive[1].startswith("if") - (directive[1] == "endif")
        elif not depth:
            lines.append(line)
    return "\n".join(lines)


def _first_use(names: str, code: str, source: str) -> str | None:
    """Of a name that the source does not seem to define for itself."""
    for name in dict.fromkeys(re.findall(rf"(?<![\w:.>])(?:{names})\b", code)):
        own = rf"(?:define|using|struct)\s+{name}\b|(?<!\belse)(?<!\breturn)(?<=[\w>])[ \t]+{name}\s*[(=;]"
        if not re.search(own, source):
            return str(name)
    return None


def _may_lead_to(headers: set[str], wanted: str) -> bool:
    """It follows every #include, whatever #if it is in."""
    seen, pending = set(headers), sorted(headers)
    if any(_included_by(each) is None for each in (wanted, *filter(_TORCH.fullmatch, headers))):
        return True  # another version's, or no PyTorch at all
    for header in pending:
        if wanted in seen:
            break
        found = set(_included_by(header) or ()) - seen
        seen |= found
        pending += found
    return wanted in seen


@cache
def _included_by(header: str) -> list[str] | None:
    """None if it is not one of PyTorch's."""
    if header.startswith("ATen/ops/"):
        return []  # thousands, which declare only operators
    spec = importlib.util.find_spec("torch")
    if spec is None or spec.origin is None or not _TORCH.fullmatch(header) or ".." in header:
        return None
    for folder in ("include", "include/torch/csrc/api/include"):
        if (path := Path(spec.origin).parent / folder / header).is_file():
            return _INCLUDE.findall(path.read_text(encoding="utf-8", errors="replace"))
    return None
