"""A candidate that nvcc would not build, for want of a declaration, is not right."""

import shutil
import subprocess

import pytest

from launchbay import CompileError
from launchbay.scoring.declarations import check_includes
from scoring.scoring_kit import needs_torch, scores, statuses, write
from scoring.test_preparation import FIXED, PROBLEM, candidate

LARGEST = "__global__ void k(float* y) { *y = -FLT_MAX; }"
MODULE = "PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) {}"
PLAIN = [
    (LARGEST, "cfloat"),
    (f"#include <math.h>\n#include <limits>\n{LARGEST}", "cfloat"),
    ("__global__ void k(float* y) { *y = CUDART_INF_F; }", "math_constants.h"),
    ("__global__ void k(__half* y) {}", "cuda_fp16.h"),
    (f"#include <float.h>\n{LARGEST}", None),
    (f"#include <cooperative_groups.h>\n{LARGEST}", None),
    (f"#ifndef FLT_MAX\n#define FLT_MAX 3e38f\n#endif\n{LARGEST}", None),
    (f"constexpr float FLT_MAX = 3e38f;\n{LARGEST}", None),
    (f'#if 0\n{LARGEST}\n#endif\n#define LOW \\\n -FLT_MAX\nauto name = "FLT_MAX"; // FLT_MAX', None),
]


def missing_header(source, implicit=()):
    try:
        return check_includes(source, implicit)
    except CompileError as error:
        return error.detail.partition("<")[2].removesuffix(">.")


@pytest.mark.parametrize(("source", "header"), PLAIN)
def test_the_toolkits_names(source, header):
    assert missing_header(source) == header


@pytest.mark.skipif(not shutil.which("nvcc"), reason="needs program: nvcc")
@pytest.mark.parametrize(("source", "header"), PLAIN[1:4])
def test_nvcc_needs_the_header_that_is_named(tmp_path, source, header):
    def builds(text):
        path = write(tmp_path, {"k.cu": text}) / "k.cu"
        return not subprocess.run(["nvcc", "-ptx", path], cwd=tmp_path, capture_output=True).returncode

    assert not builds(source) and builds(f"#include <{header}>\n{source}")


@needs_torch
@pytest.mark.parametrize(
    ("included", "code", "header"),
    [
        ("torch/extension.h", "auto s = at::cuda::getCurrentCUDAStream();", "c10/cuda/CUDAStream.h"),
        ("ATen/cuda/CUDAContext.h", "const at::cuda::OptionalCUDAGuard guard(x.device());", "c10/cuda/CUDAGuard.h"),
        ("c10/cuda/CUDAGuard.h", "AT_CUDA_CHECK(cudaGetLastError());", "ATen/cuda/Exceptions.h"),
        ("c10/cuda/CUDAGuard.h", "at::cuda::getCurrentCUDAStream(); C10_CUDA_KERNEL_LAUNCH_CHECK();", None),
        ("torch/extension.h", "float low = -FLT_MAX; __half h;", None),
        ("torch/extension.h", "void gpuAtomicAdd(float*, float); gpuAtomicAdd(0, 1);", None),
        ("ATen/of_another_version.h", "at::cuda::getCurrentCUDAStream();", None),
    ],
)
def test_pytorchs_names(included, code, header):
    assert missing_header(f"#include <{included}>\nvoid f() {{ {code} }}", ["torch/types.h"]) == header


@needs_torch
def test_such_a_candidate_is_a_compile_error(cpu_server, tmp_path):
    streamed = FIXED.replace("<<<1, 8>>>", "<<<1, 8, 0, at::cuda::getCurrentCUDAStream()>>>")
    candidates = {
        "missing.py": candidate(streamed),
        "included.py": candidate(streamed.replace("const float host", "#include <ATen/cuda/CUDAContext.h>\nint host")),
        "twice.py": candidate(FIXED.replace("void set(double); ", "void set(double); " + MODULE)),
        "unbound.py": candidate(FIXED.replace("void set(double); ", "")),
    }
    write(tmp_path, {"problem.py": PROBLEM} | {f"attempts/{name}": text for name, text in candidates.items()})
    found = scores(cpu_server, tmp_path / "problem.py", tmp_path / "attempts")
    assert statuses(found) == dict.fromkeys(candidates, "compile_error") | {"included.py": "ok"}, found
    assert "CUDAStream.h" in found["missing.py"]["feedback"] and "cpp_sources" in found["unbound.py"]["feedback"]
