// Right kernels that are ordered by block barriers, or that need no order.
#include "common.cuh"

KERNEL(reverse) {
    __shared__ float s[128];
    s[T] = x[I];
    __syncthreads();
    y[I] = s[127 - T];
}

KERNEL(own_element) {
    for (int k = 0; k < 8; k++) dynamic[k * 128 + T] = x[k * 256 + I];
    y[I] = dynamic[(int)x[I] % 8 * 128 + T];
}

KERNEL(broadcast) {
    __shared__ float s;
    if (T == 77) s = x[I];
    __syncthreads();
    y[I] = s;
}

KERNEL(tiles) {
    __shared__ float s[128];
    float sum = 0;
    for (int tile = 0; tile < 4; tile++) {
        s[T] = x[tile * 256 + I];
        __syncthreads();
        for (int k = 0; k < 128; k++) sum += s[k];
        __syncthreads();
    }
    y[I] = sum;
}

KERNEL(two_buffers) {
    __shared__ float s[128][2];
    s[T][0] = x[I];
    for (int turn = 0; turn < 6; turn++) {
        __syncthreads();
        s[T][~turn & 1] = s[(T + 37) % 128][turn & 1] + s[T][turn & 1];
    }
    y[I] = s[T][0];
}

KERNEL(tree_reduction) {
    __shared__ float s[128];
    s[T] = x[I];
    __syncthreads();
    for (int d = 64; d; d /= 2) {
        if (T < d) s[T] += s[T + d];
        __syncthreads();
    }
    y[I] = s[0];
}

KERNEL(interleaved_reduction) {
    dynamic[T] = x[I];
    for (int d = 1; d < blockDim.x; d *= 2) {
        __syncthreads();
        if (T % (2 * d) == 0) dynamic[T] += dynamic[T + d];
    }
    if (T == 0) y[I] = dynamic[0];
}

KERNEL(scan) {
    __shared__ float s[128];
    s[T] = x[I];
    for (int d = 1; d < 128; d *= 2) {
        __syncthreads();
        float left = T >= d ? s[T - d] : 0;
        __syncthreads();
        s[T] += left;
    }
    y[I] = s[T];
}

KERNEL(bitonic_sort) {
    __shared__ float s[128];
    s[T] = x[I];
    for (int k = 2; k <= 128; k *= 2)
        for (int j = k / 2; j; j /= 2) {
            __syncthreads();
            if ((T ^ j) > T && (s[T] > s[T ^ j]) == !(T & k)) {
                float v = s[T];
                s[T] = s[T ^ j];
                s[T ^ j] = v;
            }
        }
    __syncthreads();
    y[I] = s[T];
}

KERNEL(padded_transpose) {
    __shared__ float s[8][17];
    s[T / 16][T % 16] = x[I];
    __syncthreads();
    y[I] = s[T % 8][T / 8];
}

KERNEL(stencil_with_halo) {
    __shared__ float s[130];
    s[T + 1] = x[I + 1];
    if (T < 2) s[T * 129] = x[blockIdx.x * 128 + T * 129];
    __syncthreads();
    y[I] = s[T] + s[T + 1] + s[T + 2];
}

KERNEL(blocks_take_different_turns) {
    __shared__ float s[128];
    float v = x[I];
    for (int turn = 0; turn < 1 + 3 * blockIdx.x; turn++) {
        s[T] = v;
        __syncthreads();
        v += s[127 - T];
        __syncthreads();
    }
    s[T] = v;
    __syncthreads();
    y[I] = s[T ^ 64];
}

KERNEL(blocks_take_different_barriers) {
    if (blockIdx.x) {
        dynamic[T] = x[I];
        __syncthreads();
        y[I] = dynamic[T ^ 64];
    } else {
        dynamic[127 - T] = x[I + 256];
        if (__syncthreads_or(x[I] > 9)) y[I] = -dynamic[T];
    }
}

KERNEL(warps_that_end_early) {
    __shared__ float s[128];
    s[T] = x[I];
    __syncthreads();
    if (T >= 64) return;
    s[T] += s[T + 64];
    __syncthreads();
    y[I] = s[63 - T];
}

KERNEL(counting_barrier) {
    __shared__ float s[128];
    s[T] = x[I];
    int count = __syncthreads_count(x[I] > 2000);
    y[I] = s[count % 128];
}

KERNEL(neighbouring_bytes) {
    __shared__ __align__(4) unsigned char s[128];
    s[T] = (int)x[I];
    __syncthreads();
    y[I] = ((unsigned*)s)[LANE] >> 8;
}

KERNEL(vectors_then_halves) {
    ((float4*)dynamic)[T] = ((const float4*)x)[I];
    __syncthreads();
    float v = dynamic[511 - T];
    __syncthreads();
    ((half*)dynamic)[T] = v;
    __syncthreads();
    y[I] = __high2float(((half2*)dynamic)[T / 2]) + dynamic[256 + T];
}

KERNEL(carved_from_dynamic) {
    float* values = dynamic;
    int* order = (int*)(values + 128);
    short* signs = (short*)(order + 128);
    values[T] = x[I], order[T] = T * 5 % 128, signs[T] = T % 2 ? 1 : -1;
    __syncthreads();
    y[I] = values[order[127 - T]] * signs[T ^ 33];
}

KERNEL(static_beside_dynamic) {
    __shared__ char flags[3];
    __shared__ double wide[128];
    if (T < 3) flags[T] = T;
    wide[T] = dynamic[896 + T] = x[I];
    __syncthreads();
    y[I] = flags[T % 3] + wide[127 - T] + dynamic[1023 - T];
}

KERNEL(pointer_to_either_array) {
    __shared__ float a[128], b[128];
    a[T] = x[I], b[T] = x[I + 256];
    __syncthreads();
    const float* from = x[I] > 3000 ? a : x[I] > 1000 ? b : x;
    y[I] = from[127 - T];
}

KERNEL(rows_as_one_array) {
    __shared__ float s[4][32];
    (&s[0][0])[T] = x[I];
    __syncthreads();
    y[I] = s[3 - WARP][LANE];
}

__device__ __noinline__ float exchange(float* s, float v) {
    __syncthreads();
    s[T] = v;
    __syncthreads();
    return s[127 - T];
}

KERNEL(barriers_in_a_function) {
    __shared__ float s[128];
    y[I] = exchange(s, exchange(s, x[I]) + T) + exchange(dynamic, T);
}

KERNEL(one_value_from_many) {
    __shared__ int found;
    if (T == 0) found = 0;
    __syncthreads();
    if (x[I] > 2000) found = 1;
    __syncthreads();
    y[I] = found;
}

KERNEL(one_value_from_two_places) {
    __shared__ volatile float s[32];
    if (WARP == 1) s[LANE] = x[LANE];
    y[I] = 1;
    if (WARP == 2) s[31 - LANE] = x[31 - LANE];
    __syncthreads();
    y[I] += s[LANE];
}

KERNEL(one_value_read_by_its_writers) {
    __shared__ float s[4];
    for (int k = 0; k < 4; k++) s[k] = x[k];
    y[I] = s[(int)x[I] % 4];
}

KERNEL(shortest_paths) {  // row k and column k are stored unchanged while others read them
    __shared__ float s[11][11];
    int row = T / 11, column = T % 11;
    if (T < 121) s[row][column] = row == column ? 0 : x[I];
    for (int k = 0; k < 11; k++) {
        __syncthreads();
        if (T < 121) s[row][column] = fminf(s[row][column], s[row][k] + s[k][column]);
    }
    if (T < 121) y[I] = s[row][column];
}

KERNEL(padding_selected_away) {
    __shared__ volatile float s[128];
    if (T < 100) s[T] = x[I];
    __syncthreads();
    float v = s[127 - T];
    y[I] = warp_sum(127 - T < 100 ? v : 0);
}

KERNEL(padding_computed_and_not_stored) {
    __shared__ float s[128];
    if (T < 100) s[T] = x[I];
    __syncthreads();
    dynamic[T] = sqrtf(s[127 - T]) / 3;
    __syncthreads();
    if (T >= 28) y[I] = dynamic[155 - T];
}

KERNEL(padding_in_a_vector) {
    for (int k = 0; k < 3; k++) dynamic[4 * T + k] = x[k * 256 + I];
    __syncthreads();
    float4 v = ((float4*)dynamic)[127 - T];
    y[I] = v.x + v.y + v.z + (x[I] < 0 ? v.w : 0);
}

KERNEL(padding_masked_by_bits) {
    __shared__ unsigned s[128];
    *(unsigned char*)(s + T) = (int)x[I];
    __syncthreads();
    y[I] = s[127 - T] & (x[I] < 0 ? 0xffff : 0xff);
}

KERNEL(padding_in_unused_lanes) {
    __shared__ float s[32];
    if (LANE == 0) s[WARP] = x[I];
    __syncthreads();
    float v = s[LANE];
    for (int d = 2; d; d /= 2) v += __shfl_down_sync(ALL, v, d);
    if (LANE == 0) y[I] = v;
}

KERNEL(padding_rows_of_a_product) {
    __shared__ __align__(32) half a[256], b[256];
    if (T < 80) a[T] = (int)x[I] % 8;
    b[T] = b[T + 128] = (int)x[I] % 4;
    __syncthreads();
    wmma::fragment<wmma::matrix_a, 16, 16, 16, half, wmma::row_major> left;
    wmma::fragment<wmma::matrix_b, 16, 16, 16, half, wmma::col_major> right;
    wmma::fragment<wmma::accumulator, 16, 16, 16, float> c;
    wmma::fill_fragment(c, 0);
    wmma::load_matrix_sync(left, a, 16);
    wmma::load_matrix_sync(right, b, 16);
    wmma::mma_sync(c, left, right, c);
    wmma::store_matrix_sync(dynamic + WARP * 256, c, 16, wmma::mem_row_major);
    __syncthreads();
    if (T < 80) y[I] = dynamic[T];
}
