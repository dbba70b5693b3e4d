"""Records a GPU server's replies for the views' tests: `python tests/playground/record.py FILE`, with LAUNCHBAY_URL."""

import json
import os
import sys
from pathlib import Path

import httpx

GEMM = """#include <mma.h>
using namespace nvcuda::wmma;

__global__ void gemm(const half* a, const half* b, float* c, int n) {
    int row = 16 * (blockIdx.y * blockDim.y + threadIdx.y), column = 16 * blockIdx.x;
    fragment<matrix_a, 16, 16, 16, half, row_major> left;
    fragment<matrix_b, 16, 16, 16, half, row_major> right;
    fragment<accumulator, 16, 16, 16, float> sum;
    fill_fragment(sum, 0);
    for (int k = 0; k < n; k += 16) {
        load_matrix_sync(left, a + row * n + k, n);
        load_matrix_sync(right, b + k * n + column, n);
        mma_sync(sum, left, right, sum);
    }
    store_matrix_sync(c + row * n + column, sum, n, mem_row_major);
}"""
PLAIN = """__global__ void plain(const half* a, const half* b, float* c, int n) {
    int column = blockIdx.x * blockDim.x + threadIdx.x, row = blockIdx.y * blockDim.y + threadIdx.y;
    double sum = 0;
    for (int k = 0; k < n; k++) sum += double(float(a[row * n + k])) * float(b[k * n + column]);
    c[row * n + column] = sum;
}"""
SHIFT = """__global__ void shift(float* x) {
    x[threadIdx.x] = x[threadIdx.x + 1];
}"""
RACE = """__global__ void reverse(float* x) {
    __shared__ volatile float tile[64];
    tile[threadIdx.x] = x[threadIdx.x];
    x[threadIdx.x] = tile[63 - threadIdx.x];
}"""
N = 1024
MATRIX = {"shape": [N, N], "random": {}}
PRODUCT = {
    "source": GEMM,
    "grid": [N // 16, N // 64],
    "block": [32, 4],
    "args": {"a": MATRIX, "b": MATRIX, "c": {"shape": [N, N]}, "n": N},
    "outputs": [],
}
SMALL = {"threads": 64, "args": {"x": {"shape": [64], "range": {}}}}
REQUESTS = {
    "benchmark": PRODUCT
    | {
        "reference": {"source": f"#include <cuda_fp16.h>\n{PLAIN}", "threads": [N, N]},
        "tolerance": {"atol": 0.01},
        "benchmark": {"flops": 2 * N**3, "bytes": 8 * N**2},
    },
    "memory": SMALL | {"source": SHIFT, "sanitize": "memory"},
    "race": SMALL | {"source": RACE, "sanitize": "race"},
    "profile": PRODUCT | {"profile": True},
}

if __name__ == "__main__":
    with httpx.Client(base_url=os.environ["LAUNCHBAY_URL"], timeout=120) as http:
        recorded = {"devices": http.get("/devices").json()}
        for name, request in REQUESTS.items():
            recorded[name] = http.post("/launch", json=request).json()
            Path(sys.argv[1]).write_text(json.dumps(recorded, indent=1) + "\n")
