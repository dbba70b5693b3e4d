// Scales a vector to length 1. The host function chooses the launches, and the service replays them.
#include <cuda_runtime.h>

__global__ void sum_squares(const float* x, float* total, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    float own = i < n ? x[i] * x[i] : 0;
    for (int lanes = 16; lanes > 0; lanes /= 2) own += __shfl_down_sync(~0u, own, lanes);
    if (threadIdx.x % 32 == 0) atomicAdd(total, own);
}

__global__ void scale(const float* x, const float* total, float* y, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] = x[i] / sqrtf(*total);
}

void normalize(const float* x, float* y, int n) {
    int blocks = (n + 255) / 256;
    float* total;
    cudaMalloc(&total, sizeof(float));
    cudaMemset(total, 0, sizeof(float));
    sum_squares<<<blocks, 256>>>(x, total, n);
    scale<<<blocks, 256>>>(x, total, y, n);
    cudaFree(total);
}
