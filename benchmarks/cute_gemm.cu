// c = SCALE * a * transpose(b) with CuTe, with or without TENSOR_CORES. Launch (m / 128, n / 128) blocks of 128 threads.
#include <cute/tensor.hpp>

using namespace cute;

__global__ void __launch_bounds__(128) gemm_tn(const half_t* a, const half_t* b, float* c, int m, int n, int k) {
    auto tile = Shape<_128, _128, _32>{};
    auto place = make_coord(blockIdx.x, blockIdx.y, _);
    auto rows = [](auto* data, int height, int width) {
        return make_tensor(make_gmem_ptr(data), make_shape(height, width), make_stride(width, _1{}));
    };
    Tensor global_a = local_tile(rows(a, m, k), tile, place, Step<_1, X, _1>{});
    Tensor global_b = local_tile(rows(b, n, k), tile, place, Step<X, _1, _1>{});
    Tensor global_c = local_tile(rows(c, m, n), tile, place, Step<_1, _1, X>{});

#if TENSOR_CORES
    using Staged = decltype(composition(Swizzle<2, 3, 3>{}, Layout<Shape<_128, _32>, Stride<_32, _1>>{}));
    __shared__ __align__(16) half_t memory_a[cosize_v<Staged>], memory_b[cosize_v<Staged>];
    Tensor shared_a = make_tensor(make_smem_ptr(memory_a), Staged{});
    Tensor shared_b = make_tensor(make_smem_ptr(memory_b), Staged{});

    auto loader = make_tiled_copy(Copy_Atom<SM80_CP_ASYNC_CACHEALWAYS<uint128_t>, half_t>{},
                                  Layout<Shape<_32, _4>, Stride<_4, _1>>{}, Layout<Shape<_1, _8>>{});
    auto own_loads = loader.get_slice(threadIdx.x);
    auto multiplier = make_tiled_mma(SM80_16x8x16_F32F16F16F32_TN{}, Layout<Shape<_2, _2>>{});
    auto own = multiplier.get_slice(threadIdx.x);
    Tensor part_a = own.partition_fragment_A(shared_a);
    Tensor part_b = own.partition_fragment_B(shared_b);
    Tensor sums = own.partition_fragment_C(global_c);
    clear(sums);

    for (int step = 0; step < size<2>(global_a); ++step) {
        copy(loader, own_loads.partition_S(global_a(_, _, step)), own_loads.partition_D(shared_a));
        copy(loader, own_loads.partition_S(global_b(_, _, step)), own_loads.partition_D(shared_b));
        cp_async_fence();
        cp_async_wait<0>();
        __syncthreads();
        copy(own.partition_A(shared_a), part_a);
        copy(own.partition_B(shared_b), part_b);
        gemm(multiplier, part_a, part_b, sums);
        __syncthreads();
    }
    axpby(float(SCALE), sums, 0.0f, own.partition_C(global_c));
#else
    using Staged = Layout<Shape<_128, _32>>;
    __shared__ half_t memory_a[cosize_v<Staged>], memory_b[cosize_v<Staged>];
    Tensor shared_a = make_tensor(make_smem_ptr(memory_a), Staged{});
    Tensor shared_b = make_tensor(make_smem_ptr(memory_b), Staged{});

    auto loaders = Layout<Shape<_4, _32>, Stride<_32, _1>>{};
    auto threads = Layout<Shape<_8, _16>>{};
    Tensor own_c = local_partition(global_c, threads, threadIdx.x);
    Tensor sums = make_tensor<float>(shape(own_c));
    clear(sums);

    for (int step = 0; step < size<2>(global_a); ++step) {
        auto own = [&](auto whole) { return local_partition(whole, loaders, threadIdx.x); };
        copy(own(global_a(_, _, step)), own(shared_a));
        copy(own(global_b(_, _, step)), own(shared_b));
        __syncthreads();
        gemm(local_partition(shared_a, threads, threadIdx.x, Step<_1, X>{}),
             local_partition(shared_b, threads, threadIdx.x, Step<X, _1>{}), sums);
        __syncthreads();
    }
    axpby(float(SCALE), sums, 0.0f, own_c);
#endif
}
