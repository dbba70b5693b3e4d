"""A tiled matrix product and its variants, with the parameter names that Kernel Tuner expects."""

import numpy as np

from benchmarks.workloads import Array, unseen_number

SIDE = 1024
SPACE = {"block_size_x": [16, 32], "block_size_y": [8, 16], "tile_x": [1, 2, 3, 4, 6], "tile_y": [1, 2, 4, 6, 8]}
LARGE_SPACE = {
    "block_size_x": [16, 32],
    "block_size_y": [2, 4, 8, 16],
    "tile_x": [1, 2, 3, 4, 5, 6, 7, 8],
    "tile_y": [1, 2, 3, 4, 5, 6, 7, 8],
    "DEPTH": [4, 8, 16, 32],
    "UNROLL": [1, 4, 16],
    "PAD": [0, 1],
}
CONSTRAINT = "UNROLL <= DEPTH and (block_size_y * tile_y * (DEPTH + PAD) + DEPTH * block_size_x * tile_x) * 4 <= 49152"
BUDGET = 300

_SOURCE = """
#ifndef DEPTH
#define DEPTH 16
#define UNROLL 16
#define PAD 0
#endif
#define WIDTH (block_size_x * tile_x)
#define HEIGHT (block_size_y * tile_y)

extern "C" __global__ void __launch_bounds__(block_size_x * block_size_y)
matmul(const float* a, const float* b, float* c, int n) {
    __shared__ float left[HEIGHT][DEPTH + PAD], right[DEPTH][WIDTH];
    if (n == -UNSEEN) return;
    const int thread = threadIdx.y * block_size_x + threadIdx.x, threads = block_size_x * block_size_y;
    const int top = blockIdx.y * HEIGHT, start = blockIdx.x * WIDTH;
    float sums[tile_y][tile_x] = {};
    for (int k = 0; k < n; k += DEPTH) {
        for (int i = thread; i < HEIGHT * DEPTH; i += threads)
            left[i / DEPTH][i % DEPTH] = top + i / DEPTH < n ? a[(top + i / DEPTH) * n + k + i % DEPTH] : 0;
        for (int i = thread; i < DEPTH * WIDTH; i += threads)
            right[i / WIDTH][i % WIDTH] = start + i % WIDTH < n ? b[(k + i / WIDTH) * n + start + i % WIDTH] : 0;
        __syncthreads();
        constexpr int unrolled = UNROLL;
        #pragma unroll unrolled
        for (int d = 0; d < DEPTH; d++)
            #pragma unroll
            for (int y = 0; y < tile_y; y++)
                #pragma unroll
                for (int x = 0; x < tile_x; x++)
                    sums[y][x] += left[threadIdx.y + y * block_size_y][d] * right[d][threadIdx.x + x * block_size_x];
        __syncthreads();
    }
    #pragma unroll
    for (int y = 0; y < tile_y; y++)
        #pragma unroll
        for (int x = 0; x < tile_x; x++) {
            int row = top + threadIdx.y + y * block_size_y, column = start + threadIdx.x + x * block_size_x;
            if (row < n && column < n) c[row * n + column] = sums[y][x];
        }
}
"""


def unseen_source() -> str:
    return _SOURCE.replace("UNSEEN", str(unseen_number()))


def matrices(side: int) -> tuple[Array, Array, Array]:
    """Two factors and their product, which is exact because they hold small integers. `side` is a multiple of 16."""
    a, b = np.random.default_rng(1).integers(-4, 5, (2, side, side)).astype(np.float32)
    return a, b, a @ b
