"""CuTe and CUTLASS are headers of the server's."""

from pathlib import Path

import pytest

from launchbay.compiler.source.headers import libraries

pytestmark = pytest.mark.skipif("cute" not in libraries.toolkit_headers(), reason="needs program: nvidia-cutlass")

TRANSPOSE = """#include <cute/tensor.hpp>
#include <cutlass/util/host_tensor.h>
#include <iostream>
using namespace cute;
template <class Tensor> CUTE_HOST_DEVICE auto at(Tensor tensor, int index) { return tensor(index); }
__global__ void transpose(const half_t* in, float* out) {
    auto source = make_tensor(in, make_shape(_2{}, _3{}), LayoutRight{});
    out[threadIdx.x] = SCALE * float(at(source, threadIdx.x));
}
int main() { std::cout << make_layout(3); }"""


def test_a_kernel_and_an_edit_to_it(server):
    for scale in (1, 2):
        request = {"source": TRANSPOSE.replace("SCALE", str(scale)), "args": {"in": [1, 2, 3, 4, 5, 6], "out": [0] * 6}}
        assert server.output("out", threads=6, **request) == [scale * value for value in (1, 4, 2, 5, 3, 6)]


def test_its_constants_are_not_state(node):
    built = node.artifact(source="#include <cutlass/half.h>\n__global__ void k(cutlass::half_t* x) { *x += *x; }")
    assert (built.stateful, built.variables, built.log) == (False, (), "")


def test_a_version_that_is_sent_is_used_in_its_place(node):
    source = "#include <cute/tensor.hpp>\nstatic_assert(cute::own == 7);\n__global__ void k() {}"
    assert node.artifact(source=source, headers={"cute/tensor.hpp": "namespace cute { const int own = 7; }"}).kernels


@pytest.mark.parametrize("compiler", ["nvrtc", "nvcc"])
def test_a_product_on_tensor_cores(gpu_server, compiler):
    source = (Path(__file__).parents[2] / "benchmarks/cute_gemm.cu").read_text()
    plain = """#include <cuda_fp16.h>
    __global__ void plain(const half* a, const half* b, float* c, int m, int n, int k) {
        float sum = 0;
        for (int i = 0; i < k; i++) sum += float(a[blockIdx.x * k + i]) * float(b[threadIdx.x * k + i]);
        c[blockIdx.x * n + threadIdx.x] = 2 * sum;
    }"""
    factor = {"shape": [256, 64], "random": {"distribution": "normal"}}
    reply = gpu_server.launch(
        source=source,
        defines={"TENSOR_CORES": 1, "SCALE": 2},
        compiler=compiler,
        grid=[2, 2],
        block=128,
        args={"a": factor, "b": factor, "c": {"shape": [256, 256], "empty": True}, "m": 256, "n": 256, "k": 64},
        reference={"source": plain, "grid": 256, "block": 256},
        outputs=[],
    )
    assert reply["verification"]["passed"]
