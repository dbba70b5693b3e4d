// Kernels that do little but one kind of arithmetic. Each thread does ROUNDS * CHAINS independent steps.
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <mma.h>

using namespace nvcuda;
constexpr int CHAINS = 8;

template <class T>
__global__ void multiply_add(T* x, int rounds) {
    T own = x[threadIdx.x], sums[CHAINS];
    for (int chain = 0; chain < CHAINS; chain++) sums[chain] = x[threadIdx.x + chain];
#pragma unroll 16
    for (int round = 0; round < rounds; round++)
        for (T& sum : sums) sum = sum * own + own;
    for (int chain = 1; chain < CHAINS; chain++) sums[0] += sums[chain];
    x[threadIdx.x] = sums[0];
}

template <class In, class Element, class Sum, int M, int K>
__device__ void multiply_tiles(const In* x, Sum* y, int rounds) {
    wmma::fragment<wmma::matrix_a, M, M, K, Element, wmma::row_major> a;
    wmma::fragment<wmma::matrix_b, M, M, K, Element, wmma::col_major> b;
    wmma::fragment<wmma::accumulator, M, M, K, Sum> sums[CHAINS];
    wmma::load_matrix_sync(a, x, 16);
    wmma::load_matrix_sync(b, x, 16);
    for (int chain = 0; chain < CHAINS; chain++) wmma::fill_fragment(sums[chain], Sum(chain));
    for (int round = 0; round < rounds; round++)
        for (auto& sum : sums) wmma::mma_sync(sum, a, b, sum);
    for (int chain = 0; chain < CHAINS; chain++)
        wmma::store_matrix_sync(y + 256 * chain, sums[chain], 16, wmma::mem_row_major);
}

#define TENSOR(name, In, Element, Sum, M, K) \
    __global__ void name(const In* x, Sum* y, int rounds) { multiply_tiles<In, Element, Sum, M, K>(x, y, rounds); }

TENSOR(tensor_float16, half, half, float, 16, 16)
TENSOR(tensor_bfloat16, nv_bfloat16, nv_bfloat16, float, 16, 16)
TENSOR(tensor_tf32, float, wmma::precision::tf32, float, 16, 8)
TENSOR(tensor_int8, signed char, signed char, int, 16, 16)
TENSOR(tensor_float64, double, double, double, 8, 4)

// Hopper's own tensor-core instruction, on a tile of 64 by 64 by 16. Only it can reach that GPU's peak.
#define EIGHT(at) "+f"(d[at]), "+f"(d[at + 1]), "+f"(d[at + 2]), "+f"(d[at + 3]), \
                  "+f"(d[at + 4]), "+f"(d[at + 5]), "+f"(d[at + 6]), "+f"(d[at + 7])

__global__ void warp_group(float* y, int rounds) {
    __shared__ __align__(1024) unsigned tile[2048];
    for (int i = threadIdx.x; i < 2048; i += blockDim.x) tile[i] = 0;
    __syncthreads();
    unsigned long long b = (__cvta_generic_to_shared(tile) & 0x3FFFF) >> 4 | 8ull << 16 | 16ull << 32;
    unsigned a = tile[threadIdx.x];
    float d[32] = {};
    for (int round = 0; round < rounds; round++) {
        asm volatile("wgmma.fence.sync.aligned;");
#pragma unroll
        for (int chain = 0; chain < CHAINS; chain++)
            asm volatile(
                "wgmma.mma_async.sync.aligned.m64n64k16.f32.f16.f16 "
                "{%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15,"
                "%16,%17,%18,%19,%20,%21,%22,%23,%24,%25,%26,%27,%28,%29,%30,%31}, {%32,%32,%32,%32}, %33, 1, 1, 1, 0;"
                : EIGHT(0), EIGHT(8), EIGHT(16), EIGHT(24) : "r"(a), "l"(b));
        asm volatile("wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;");
    }
    for (int i = 0; i < 32; i++) y[32 * threadIdx.x + i] = d[i];
}

// These mix kinds, as real kernels do.
__global__ void stored_as_half(const half* x, half* y) { y[threadIdx.x] = 3 * float(x[threadIdx.x]) + 1; }
__global__ void double_division(double* x) { x[threadIdx.x] = x[0] / x[1]; }
__global__ void float_sine(float* x) { x[threadIdx.x] = sinf(x[threadIdx.x]); }
__global__ void integers(int* x) { x[threadIdx.x] = x[0] / x[1] + 7; }

__global__ void double_at_the_end(float* x, int n) {
    float sum = 0;
#pragma unroll 1
    for (int i = 0; i < n; i++) sum += x[i] * x[i];
    x[threadIdx.x] = exp(double(sum));
}
