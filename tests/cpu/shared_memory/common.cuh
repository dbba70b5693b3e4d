// Every kernel runs as 2 blocks of 128 threads with 4,096 bytes of dynamic shared memory.
// x holds 4,096 different whole numbers, and y has room for as many.
#include <cooperative_groups.h>
#include <cooperative_groups/memcpy_async.h>
#include <cooperative_groups/reduce.h>
#include <cuda_fp16.h>
#include <cuda_pipeline.h>
#include <mma.h>

namespace cg = cooperative_groups;
namespace wmma = nvcuda::wmma;

#define KERNEL(name) extern "C" __global__ void name(const float* x, float* y)
#define T ((int)threadIdx.x)
#define I ((int)(blockIdx.x * 128 + threadIdx.x))
#define LANE (T % 32)
#define WARP (T / 32)
#define ALL 0xffffffffu

extern __shared__ __align__(16) float dynamic[];

__device__ inline float warp_sum(float v) {
    for (int d = 16; d; d /= 2) v += __shfl_xor_sync(ALL, v, d);
    return v;
}
