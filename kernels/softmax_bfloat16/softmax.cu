// Softmax over rows in bfloat16, one warp for each row. The reference gets the same inputs as float.
#include <cuda_bf16.h>

__global__ void softmax(const __nv_bfloat16* x, __nv_bfloat16* y, int columns) {
    x += blockIdx.x * columns;
    y += blockIdx.x * columns;

    float top = -INFINITY;
    for (int i = threadIdx.x; i < columns; i += 32) top = fmaxf(top, float(x[i]));
    for (int lanes = 16; lanes > 0; lanes /= 2) top = fmaxf(top, __shfl_xor_sync(~0u, top, lanes));

    float total = 0;
    for (int i = threadIdx.x; i < columns; i += 32) total += expf(float(x[i]) - top);
    for (int lanes = 16; lanes > 0; lanes /= 2) total += __shfl_xor_sync(~0u, total, lanes);

    for (int i = threadIdx.x; i < columns; i += 32) y[i] = expf(float(x[i]) - top) / total;
}

// The reference: one thread for each row, in double precision.
__global__ void exact(const float* x, float* y, int columns) {
    x += blockIdx.x * columns;
    y += blockIdx.x * columns;
    double total = 0;
    for (int i = 0; i < columns; i++) total += exp(double(x[i]));
    for (int i = 0; i < columns; i++) y[i] = exp(double(x[i])) / total;
}
