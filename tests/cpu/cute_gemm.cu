// C = A * transpose(B) for sm_80, with swizzled tiles, three stages of cp.async, ldmatrix and mma.
#include <cute/tensor.hpp>

using namespace cute;

extern "C" __global__ void k(const half_t* a, const half_t* b, float* c) {
    constexpr int stages = 3, steps = 5;
    auto operand = make_layout(Shape<_128, Int<32 * steps>>{}, LayoutRight{});
    auto tile = Shape<_64, _32>{};
    Tensor ga = local_tile(make_tensor(make_gmem_ptr(a), operand), tile, make_coord(blockIdx.x, _));
    Tensor gb = local_tile(make_tensor(make_gmem_ptr(b), operand), tile, make_coord(blockIdx.y, _));
    Tensor whole = make_tensor(make_gmem_ptr(c), Shape<_128, _128>{}, LayoutRight{});
    Tensor gc = local_tile(whole, Shape<_64, _64>{}, make_coord(blockIdx.x, blockIdx.y));

    auto atom = composition(Swizzle<2, 3, 3>{}, Layout<Shape<_8, _32>, Stride<_32, _1>>{});
    auto staged = tile_to_shape(atom, Shape<_64, _32, Int<stages>>{});
    __shared__ __align__(16) half_t left[64 * 32 * stages], right[64 * 32 * stages];
    Tensor sa = make_tensor(make_smem_ptr(left), staged), sb = make_tensor(make_smem_ptr(right), staged);

    auto fetch = make_tiled_copy(
        Copy_Atom<SM80_CP_ASYNC_CACHEGLOBAL<uint128_t>, half_t>{},
        Layout<Shape<_32, _4>, Stride<_4, _1>>{},
        Layout<Shape<_1, _8>>{});
    auto mma = make_tiled_mma(SM80_16x8x16_F32F16F16F32_TN{}, Layout<Shape<_2, _2>>{}, Tile<_32, _32, _16>{});
    auto load_a = make_tiled_copy_A(Copy_Atom<SM75_U32x4_LDSM_N, half_t>{}, mma);
    auto load_b = make_tiled_copy_B(Copy_Atom<SM75_U32x4_LDSM_N, half_t>{}, mma);
    auto fetcher = fetch.get_slice(threadIdx.x);
    auto multiplier = mma.get_slice(threadIdx.x);
    auto loader_a = load_a.get_slice(threadIdx.x);
    auto loader_b = load_b.get_slice(threadIdx.x);

    Tensor out = multiplier.partition_C(gc);
    Tensor ra = multiplier.partition_fragment_A(sa(_, _, 0));
    Tensor rb = multiplier.partition_fragment_B(sb(_, _, 0));
    Tensor sum = multiplier.make_fragment_C(out);
    clear(sum);
    for (int step = 1 - stages; step < steps; step++) {
        cp_async_wait<stages - 2>();
        __syncthreads();
        if (int next = step + stages - 1; next < steps) {
            copy(fetch, fetcher.partition_S(ga(_, _, next)), fetcher.partition_D(sa)(_, _, _, next % stages));
            copy(fetch, fetcher.partition_S(gb(_, _, next)), fetcher.partition_D(sb)(_, _, _, next % stages));
        }
        cp_async_fence();
        if (step < 0) continue;
        copy(load_a, loader_a.partition_S(sa)(_, _, _, step % stages), loader_a.retile_D(ra));
        copy(load_b, loader_b.partition_S(sb)(_, _, _, step % stages), loader_b.retile_D(rb));
        gemm(mma, ra, rb, sum);
    }
    copy(sum, out);
}
