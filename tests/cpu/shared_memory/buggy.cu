// A name starts with the kind of mistake. The error must give the lines that are marked "here".
#include "common.cuh"

KERNEL(race_reverse) {
    __shared__ float s[128];
    s[T] = x[I];  // here
    y[I] = s[127 - T];  // here
}

KERNEL(race_dynamic) {
    dynamic[T] = x[I];  // here
    y[I] = dynamic[(T + 32) % 128];  // here
}

KERNEL(race_broadcast) {
    __shared__ float s;
    if (T == 0) s = x[I];  // here
    y[I] = s;  // here
}

KERNEL(race_broadcast_by_a_whole_warp) {
    __shared__ float s;
    float sum = warp_sum(x[I]);
    if (WARP == 0) s = sum;  // here
    y[I] = s;  // here
}

KERNEL(race_tile_reused) {
    __shared__ float s[128];
    float sum = 0;
    for (int tile = 0; tile < 4; tile++) {
        s[T] = x[tile * 256 + I];  // here
        __syncthreads();
        for (int k = 0; k < 128; k++) sum += s[k];  // here
    }
    y[I] = sum;
}

KERNEL(race_reduction) {
    __shared__ float s[128];
    s[T] = x[I];
    __syncthreads();
    for (int d = 64; d; d /= 2)
        if (T < d) s[T] += s[T + d];  // here
    y[I] = s[T];
}

KERNEL(race_volatile_across_warps) {
    __shared__ volatile float s[128];
    s[T] = x[I];  // here
    y[I] = s[(T + 64) % 128];  // here
}

KERNEL(race_scan_in_place) {
    __shared__ float s[128];
    s[T] = x[I];
    for (int d = 1; d < 128; d *= 2) {
        __syncthreads();
        if (T >= d) s[T] += s[T - d];  // here
    }
    y[I] = s[T];
}

KERNEL(race_transpose) {
    __shared__ float s[8][17];
    s[T / 16][T % 16] = x[I];  // here
    y[I] = s[T % 8][T / 8];  // here
}

KERNEL(race_different_values) {
    __shared__ float s;
    s = x[I];  // here
    __syncthreads();
    y[I] = s;
}

KERNEL(race_histogram_without_atomics) {
    __shared__ int bins[16];
    if (T < 16) bins[T] = 0;
    __syncthreads();
    bins[(int)x[I] % 16]++;  // here
    __syncthreads();
    y[I] = bins[T % 16];
}

KERNEL(race_cleared_while_counting) {
    __shared__ int bins[16];
    if (T < 16) bins[T] = 0;  // here
    atomicAdd(&bins[(int)x[I] % 16], 1);  // here
    __syncthreads();
    y[I] = bins[T % 16];
}

KERNEL(race_read_while_counting) {
    __shared__ int bins[16];
    if (T < 16) bins[T] = 0;
    __syncthreads();
    atomicAdd(&bins[(int)x[I] % 16], 1);  // here
    y[I] = bins[T % 16];  // here
}

KERNEL(race_syncwarp_across_warps) {
    __shared__ float s[128];
    s[T] = x[I];  // here
    __syncwarp();
    y[I] = s[T ^ 32];  // here
}

KERNEL(race_within_a_warp) {
    __shared__ float s[128];
    s[T] = x[I];  // here
    y[I] = s[T ^ 1];  // here
}

KERNEL(race_half_of_a_warp_synchronized) {
    __shared__ float s[128];
    s[T] = x[I];  // here
    if (LANE < 16) {
        __syncwarp(0xffff);
        y[I] = s[T + 16];  // here
    }
    __syncthreads();
}

KERNEL(race_partial_sums_reused) {
    __shared__ float s[4];
    float v = x[I];
    for (int turn = 0; turn < 2; turn++) {
        v = warp_sum(v);
        if (LANE == 0) s[WARP] = v;  // here
        __syncthreads();
        v = s[LANE % 4];  // here
    }
    y[I] = v;
}

KERNEL(race_byte_of_a_word) {
    __shared__ unsigned words[32];
    ((unsigned char*)words)[T] = (int)x[I];  // here
    y[I] = words[31 - LANE] & 0xffffff;  // here
}

KERNEL(race_wrong_named_barrier) {
    __shared__ float s[128];
    s[T] = x[I];  // here
    asm volatile("bar.sync %0, 64;" ::"r"(1 + T / 64) : "memory");
    y[I] = s[T ^ 64];  // here
}

KERNEL(race_copy_not_waited_for) {
    __shared__ float s[128];
    __pipeline_memcpy_async(s + T, x + I, 4);  // here
    __pipeline_commit();
    __syncthreads();
    y[I] = s[127 - T];  // here
    __pipeline_wait_prior(0);
}

KERNEL(race_copy_of_a_later_group) {
    __shared__ float s[2][128];
    __pipeline_memcpy_async(s[0] + T, x + I, 4);
    __pipeline_commit();
    __pipeline_memcpy_async(s[1] + T, x + I + 256, 4);  // here
    __pipeline_commit();
    __pipeline_wait_prior(1);
    y[I] = s[0][T];
    y[I] += s[1][T];  // here
    __pipeline_wait_prior(0);
}

KERNEL(race_copy_waited_for_after_the_barrier) {
    __shared__ float s[128];
    __pipeline_memcpy_async(s + T, x + I, 4);  // here
    __pipeline_commit();
    __syncthreads();
    __pipeline_wait_prior(0);
    y[I] = s[127 - T];  // here
}

KERNEL(race_fragment_loaded_early) {
    __shared__ __align__(32) float s[256];
    wmma::fragment<wmma::accumulator, 16, 16, 16, float> c;
    ((float2*)s)[T] = ((const float2*)x)[I];  // here
    wmma::load_matrix_sync(c, s, 16, wmma::mem_row_major);  // here
    wmma::store_matrix_sync(y + I / 32 * 256, c, 16, wmma::mem_row_major);
}

KERNEL(unwritten_accumulator) {
    __shared__ float s[128];
    s[T] += x[I];  // here
    __syncthreads();
    y[I] = s[127 - T];  // here
}

KERNEL(unwritten_tail_of_a_sum) {
    __shared__ float s[128];
    if (T < 100) s[T] = x[I];
    __syncthreads();
    float sum = warp_sum(s[T]);  // here
    y[I] = sum;  // here
}

KERNEL(unwritten_bins) {
    __shared__ int bins[16];
    atomicAdd(&bins[(int)x[I] % 16], 1);  // here
    __syncthreads();
    y[I] = bins[T % 16];  // here
}

KERNEL(unwritten_partial_maxima) {
    __shared__ float s[32];
    if (LANE == 0) s[WARP] = x[I];
    __syncthreads();
    float v = s[LANE];  // here
    for (int d = 16; d; d /= 2) v = fmaxf(v, __shfl_xor_sync(ALL, v, d));
    y[I] = v;  // here
}

KERNEL(unwritten_padding_times_zero) {
    if (T < 100) dynamic[T] = x[I];
    dynamic[128 + T] = T < 100;
    __syncthreads();
    float product = dynamic[127 - T] * dynamic[255 - T];  // here
    y[I] = product;  // here
}

KERNEL(bounds_into_the_next_array) {
    __shared__ float a[128], b[128];
    b[T] = x[I];
    __syncthreads();
    a[T + 1] = x[I];  // here
    __syncthreads();
    y[I] = a[T | 1] + b[127 - T];
}

KERNEL(bounds_before_an_array) {
    __shared__ float a[128], b[128];
    a[T] = b[T] = x[I];
    __syncthreads();
    y[I] = a[127 - T] + b[T - 1];  // here
}

KERNEL(bounds_static_into_dynamic) {
    __shared__ float s[64];
    dynamic[T] = x[I];
    __syncthreads();
    s[T] = x[I + 256];  // here
    __syncthreads();
    y[I] = s[T / 2] + dynamic[127 - T];
}

KERNEL(bounds_past_dynamic) {
    dynamic[T * 16] = x[I];  // here
    __syncthreads();
    y[I] = dynamic[0];
}
