// Right kernels that are ordered within warps, or by atomics, named barriers, mbarriers and copy groups.
#include <cub/block/block_radix_sort.cuh>
#include <cub/block/block_reduce.cuh>
#include <cub/block/block_scan.cuh>
#include <cuda/barrier>
#include <cuda/pipeline>

#include "common.cuh"

KERNEL(warp_exchange) {
    __shared__ float s[128];
    float v = x[I];
    for (int d = 1; d < 32; d *= 2) {
        s[T] = v;
        __syncwarp();
        v += s[T ^ d];
        __syncwarp();
    }
    y[I] = v;
}

KERNEL(last_warp_reduces) {
    __shared__ float s[128];
    s[T] = x[I];
    __syncthreads();
    if (T >= 32) return;
    float v = s[T] + s[T + 32] + s[T + 64] + s[T + 96];
    for (int d = 16; d; d /= 2) {
        s[T] = v;
        __syncwarp();
        v += s[T + d];
        __syncwarp();
    }
    if (T == 0) y[I] = v;
}

KERNEL(volatile_last_warp) {
    __shared__ float s[128];
    s[T] = x[I];
    __syncthreads();
    if (T < 64) s[T] += s[T + 64];
    __syncthreads();
    volatile float* v = s;
    if (T < 32)
        for (int d = 32; d; d /= 2) v[T] += v[T + d];
    if (T == 0) y[I] = s[0];
}

KERNEL(halves_of_a_warp) {
    __shared__ float s[128];
    s[T] = x[I];
    __syncwarp(LANE < 16 ? 0xffff : 0xffff0000);
    y[I] = s[T ^ 15];
}

KERNEL(syncwarp_in_both_branches) {
    __shared__ float s[128];
    if (T % 2) {
        s[T] = x[I];
        __syncwarp();
        y[I] = s[T - 1];
    } else {
        s[T] = -x[I + 256];
        __syncwarp();
        y[I + 256] = s[T + 1];
    }
}

KERNEL(shuffles_between_read_and_write) {
    __shared__ float s[32];
    float v = warp_sum(x[I]);
    if (LANE == 0) s[WARP] = v;
    __syncthreads();
    if (WARP == 0) {
        v = warp_sum(s[LANE % 4]);
        if (LANE == 0) s[0] = v;
    }
    __syncthreads();
    y[I] = s[0];
}

KERNEL(tiles_of_eight) {
    __shared__ float s[128];
    auto tile = cg::tiled_partition<8>(cg::this_thread_block());
    s[T] = x[I];
    tile.sync();
    y[I] = s[T ^ 7];
}

KERNEL(tiles_of_two_warps) {
    __shared__ float s[128];
    auto tile = cg::tiled_partition<64>(cg::this_thread_block());
    s[T] = x[I];
    tile.sync();
    y[I] = cg::reduce(tile, s[T ^ 63], cg::plus<float>());
}

KERNEL(histogram) {
    __shared__ int bins[16];
    if (T < 16) bins[T] = 0;
    __syncthreads();
    for (int k = 0; k < 4; k++) atomicAdd(&bins[(int)x[k * 256 + I] % 16], 1);
    __syncthreads();
    y[I] = bins[T % 16];
}

KERNEL(compaction) {
    __shared__ int count;
    if (T == 0) count = 0;
    __syncthreads();
    if (x[I] > 2000) dynamic[atomicAdd(&count, 1)] = x[I];
    __syncthreads();
    for (int k = 0; k < count; k++) y[I] += dynamic[k];
}

KERNEL(maximum_by_compare_and_swap) {
    __shared__ int best;
    if (T == 0) best = 0;
    __syncthreads();
    for (int k = 0; k < 2; k++) {
        int old = best, assumed;
        do {
            assumed = old;
            old = atomicCAS(&best, assumed, __float_as_int(fmaxf(x[k * 256 + I], __int_as_float(assumed))));
        } while (old != assumed);
    }
    __syncthreads();
    y[I] = __int_as_float(best);
}

KERNEL(atomics_on_halves) {
    __shared__ half s[4];
    if (T < 4) s[T] = 0;
    __syncthreads();
    atomicAdd(s + T % 4, half(1));
    __syncthreads();
    y[I] = s[WARP];
}

KERNEL(test_before_an_atomic) {
    __shared__ int best[4];
    if (T < 4) best[T] = 0;
    __syncthreads();
    int v = x[I];
    if (v > best[v % 4]) atomicMax(&best[v % 4], v);
    __syncthreads();
    y[I] = best[WARP];
}

KERNEL(spin_lock) {
    __shared__ int lock;
    __shared__ float total;
    if (T == 0) lock = 0, total = 0;
    __syncthreads();
    if (LANE == 0) {
        while (atomicCAS(&lock, 0, 1)) {}
        __threadfence_block();
        total += x[I];
        __threadfence_block();
        atomicExch(&lock, 0);
    }
    __syncthreads();
    y[I] = total;
}

KERNEL(flag_after_a_fence) {
    __shared__ volatile int ready;
    __shared__ float value;
    if (T == 0) ready = 0;
    __syncthreads();
    if (T == 127) {
        value = x[I];
        __threadfence_block();
        ready = 1;
    }
    if (WARP == 0) {
        while (!ready) {}
        __threadfence_block();
        y[I] = value;
    }
}

KERNEL(last_warp_to_finish) {
    __shared__ int done;
    __shared__ float s[4];
    if (T == 0) done = 0;
    __syncthreads();
    if (LANE) return;
    s[WARP] = x[I];
    __threadfence_block();
    if (atomicAdd(&done, 1) < 3) return;
    __threadfence_block();
    y[blockIdx.x] = s[0] + s[1] + s[2] + s[3];
}

KERNEL(named_barriers) {
    __shared__ float s[128];
    s[T] = x[I];
    asm volatile("bar.sync %0, 64;" ::"r"(1 + T / 64) : "memory");
    y[I] = s[T ^ 32];
}

KERNEL(producer_and_consumer) {
    __shared__ float s[64];
    for (int turn = 0; turn < 3; turn++)
        if (T < 64) {
            if (turn) asm volatile("bar.sync 2, 128;" ::: "memory");
            s[T] = x[turn * 256 + I];
            asm volatile("bar.arrive 1, 128;" ::: "memory");
        } else {
            asm volatile("bar.sync 1, 128;" ::: "memory");
            y[I] += s[127 - T];
            if (turn < 2) asm volatile("bar.arrive 2, 128;" ::: "memory");
        }
}

#pragma nv_diag_suppress static_var_with_dynamic_init
KERNEL(arrive_and_wait) {
    __shared__ cuda::barrier<cuda::thread_scope_block> barrier;
    if (T == 0) init(&barrier, 128);
    __syncthreads();
    for (int turn = 0; turn < 3; turn++) {
        dynamic[T] = x[turn * 256 + I];
        barrier.arrive_and_wait();
        y[I] += dynamic[127 - T];
        barrier.arrive_and_wait();
    }
}

KERNEL(copy_with_a_barrier) {
    __shared__ cuda::barrier<cuda::thread_scope_block> barrier;
    if (T == 0) init(&barrier, 128);
    __syncthreads();
    cuda::memcpy_async(cg::this_thread_block(), dynamic, x, cuda::aligned_size_t<16>(2048), barrier);
    barrier.arrive_and_wait();
    y[I] = dynamic[511 - T];
}

KERNEL(block_pipeline) {
    __shared__ cuda::pipeline_shared_state<cuda::thread_scope_block, 2> state;
    auto block = cg::this_thread_block();
    auto pipeline = cuda::make_pipeline(block, &state);
    for (int turn = 0, fetched = 0; turn < 5; turn++) {
        for (; fetched < 5 && fetched < turn + 2; fetched++) {
            pipeline.producer_acquire();
            cuda::memcpy_async(block, dynamic + fetched % 2 * 128, x + fetched * 128, 512, pipeline);
            pipeline.producer_commit();
        }
        pipeline.consumer_wait();
        y[I] += dynamic[turn % 2 * 128 + 127 - T];
        pipeline.consumer_release();
    }
}

KERNEL(own_copy) {
    __pipeline_memcpy_async(dynamic + 4 * T, x + 4 * I, 16, 4);
    __pipeline_commit();
    __pipeline_wait_prior(0);
    y[I] = dynamic[4 * T + 2] + dynamic[4 * T + 3];
}

KERNEL(three_stages) {
    __shared__ float s[3][128];
    for (int turn = -2; turn < 8; turn++) {
        __pipeline_wait_prior(1);
        __syncthreads();
        if (turn < 6) __pipeline_memcpy_async(s[(turn + 2) % 3] + T, x + (turn + 2) * 256 + I, 4);
        __pipeline_commit();
        if (turn >= 0) y[I] += s[turn % 3][127 - T];
    }
}

KERNEL(group_copy) {
    auto block = cg::this_thread_block();
    cg::memcpy_async(block, dynamic, x, 1200);
    cg::wait(block);
    y[I] = dynamic[299 - T];
}

KERNEL(fragment_through_a_warps_own_tile) {
    wmma::fragment<wmma::accumulator, 16, 16, 16, float> c;
    wmma::load_matrix_sync(c, x + I / 32 * 256, 16, wmma::mem_row_major);
    wmma::store_matrix_sync(dynamic + WARP * 256, c, 16, wmma::mem_col_major);
    y[I] = dynamic[WARP * 256 + LANE * 7];
}

KERNEL(cub_reduce) {
    using Reduce = cub::BlockReduce<float, 128, cub::BLOCK_REDUCE_RAKING>;
    __shared__ Reduce::TempStorage storage;
    float sum = Reduce(storage).Sum(x[I], 77);
    if (T == 0) y[I] = sum;
}

KERNEL(cub_scan) {
    using Scan = cub::BlockScan<float, 128>;
    __shared__ Scan::TempStorage storage;
    Scan(storage).InclusiveSum(x[I], y[I]);
}

KERNEL(cub_sort) {
    using Sort = cub::BlockRadixSort<int, 128, 2>;
    __shared__ Sort::TempStorage storage;
    int keys[2] = {(int)x[I], (int)x[I + 256]};
    Sort(storage).Sort(keys, 0, 12);
    y[2 * I] = keys[0], y[2 * I + 1] = keys[1];
}
