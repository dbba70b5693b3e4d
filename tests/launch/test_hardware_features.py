"""Tensor cores, clusters, cooperative launches and tensor maps. These need compute capability 9.0."""

import numpy as np
import pytest

from samples import add, packed

TENSOR_CORES = """#include <mma.h>
using namespace nvcuda::wmma;
__global__ void product(const half* a, const half* b, float* c, int n) {
    fragment<matrix_a, 16, 16, 16, half, row_major> x;
    fragment<matrix_b, 16, 16, 16, half, row_major> y;
    fragment<accumulator, 16, 16, 16, float> sum;
    fill_fragment(sum, 0.0f);
    for (int k = 0; k < n; k += 16) {
        load_matrix_sync(x, a + blockIdx.y * 16 * n + k, n);
        load_matrix_sync(y, b + k * n + blockIdx.x * 16, n);
        mma_sync(sum, x, y, sum);
    }
    store_matrix_sync(c + blockIdx.y * 16 * n + blockIdx.x * 16, sum, n, mem_row_major);
}"""
CLUSTER = """#include <cooperative_groups.h>
__global__ void DIMS neighbour(int* out) {
    __shared__ int mine;
    auto cluster = cooperative_groups::this_cluster();
    mine = blockIdx.x;
    cluster.sync();
    out[blockIdx.x] = *cluster.map_shared_rank(&mine, (cluster.block_rank() + 1) % cluster.num_blocks());
    cluster.sync();
}"""
TENSOR_MAP = """#include <cuda.h>
__global__ void tile(PARAMETER, float* out, int x, int y) {
    __shared__ alignas(1024) float box[8 * 32];
    __shared__ alignas(8) unsigned long long arrived;
    unsigned barrier = __cvta_generic_to_shared(&arrived), target = __cvta_generic_to_shared(box), done = 0;
    asm volatile("mbarrier.init.shared::cta.b64 [%0], 1; fence.proxy.async;" :: "r"(barrier));
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], 1024;" :: "r"(barrier));
    asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%2, %3}], [%4];"
                 :: "r"(target), "l"(ADDRESS), "r"(x), "r"(y), "r"(barrier) : "memory");
    for (int tries = 0; !done && tries < 1000; tries++)
        asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], 0; selp.u32 %0, 1, 0, p; }"
                     : "=r"(done) : "r"(barrier) : "memory");
    for (int i = 0; i < 8 * 32; i++) out[i] = box[i];
}"""


def product():
    a, b = np.random.default_rng(0).integers(-8, 8, (2, 64, 64)).astype("float16")
    args = [packed(a), packed(b), {"shape": [64, 64]}, 64]
    expected = a.astype("float32") @ b.astype("float32")
    return {"source": TENSOR_CORES, "grid": [4, 4], "block": 32, "args": args, "expect": {"c": packed(expected)}}


def test_tensor_cores(server):
    assert server.launch(**product())["verification"]["passed"]


@pytest.mark.parametrize(("dims", "fields"), [("", {"cluster": 2}), ("__cluster_dims__(2)", {})])
def test_clusters(gpu_server, dims, fields):
    request = {"source": CLUSTER, "defines": {"DIMS": dims}, "block": 1, "args": [{"shape": 4}], **fields}
    assert gpu_server.output("out", **request, grid=4) == [1, 0, 3, 2]
    assert gpu_server.launch(**request, threads=3)["grid"] == [4, 1, 1]
    gpu_server.refused("invalid_launch", **request, grid=3)


@pytest.mark.parametrize(
    ("parameter", "address"), [("const __grid_constant__ CUtensorMap map", "&map"), ("const CUtensorMap* map", "map")]
)
def test_tensor_maps(gpu_server, parameter, address):
    matrix = np.arange(24 * 96, dtype="float32").reshape(24, 96)
    request = {
        "source": TENSOR_MAP,
        "defines": {"PARAMETER": parameter, "ADDRESS": address},
        "arch": "sm_90a",
        "threads": 1,
        "arrays": {"matrix": packed(matrix)},
        "args": [{"tensor_map": {"array": "matrix", "box": [8, 32]}}, {"shape": [8, 32]}, 32, 16],
    }
    assert gpu_server.output("out", **request) == matrix[16:24, 32:64].tolist()
    request["args"][0]["tensor_map"]["swizzle"] = 128
    swizzled = np.array(gpu_server.output("out", **request))
    assert swizzled[1, :4].tolist() == matrix[17, 36:40].tolist()
    request["args"][0]["tensor_map"]["box"] = [8, 3]
    gpu_server.refused("argument_mismatch", **request)


def test_the_cpu_device_names_what_it_cannot_do(cpu_server):
    for fields in ({"cluster": 1}, {"benchmark": True}, {"sanitize": "sync"}, {"profile": True}):
        assert next(iter(fields)) in cpu_server.refused("unsupported", **add(**fields))["detail"]
