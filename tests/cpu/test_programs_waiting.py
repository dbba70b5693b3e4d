"""Kernels whose threads diverge and wait for each other, through the server and against NumPy."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from cpu.cpu_kit import GROUPS, ID, kernel
from launchbay import zeros


def test_rows_of_uneven_length_around_barriers(served, rng):
    source = kernel("int* y, const int* x, const int* lengths", ID + """
        __shared__ int s[96];
        int total = 0;
        for (int base = 0; base < lengths[blockIdx.x]; base += 96) {
            s[t] = base + t < lengths[blockIdx.x] ? x[base + t] : 0;
            __syncthreads();
            for (int j = 0; j <= t; j++) if (s[j] & 1) total += s[j];
            __syncthreads();
        }
        y[i] = total;""")  # fmt: skip
    x, lengths = rng.integers(0, 99, 384, "i4"), np.array([0, 5, 384, 97, 200], "i4")
    odd = np.where(np.arange(384) < lengths[:, None], x * (x & 1), 0)
    y = served(source, zeros((5, 96)), x, lengths, grid=5, block=96)["y"]
    assert_array_equal(y, odd.reshape(5, 4, 96).cumsum(2).sum(1))


def test_sorting_until_no_thread_swaps(served, rng):
    source = kernel("int* x", """
        int t = threadIdx.x, *row = x + blockIdx.x * 50, swapped;
        do {
            swapped = 0;
            for (int j = 2 * t; j < 2 * t + 2; j++) {
                if (j < 49 && row[j] > row[j + 1]) { int v = row[j]; row[j] = row[j + 1]; row[j + 1] = v; swapped = 1; }
                __syncthreads();
            }
        } while (__syncthreads_or(swapped));""")  # fmt: skip
    x = rng.integers(0, 999, (7, 50), "i4")
    x[3].sort()
    assert_array_equal(served(source, x, grid=7, block=25)["x"], np.sort(x))


def test_lanes_drop_out_of_a_loop_of_shuffles(served, rng):
    source = kernel("int* y, const int* turns", ID + """
        unsigned mask = __ballot_sync(~0u, turns[i] > 0);
        for (int j = 0; j < turns[i]; j++) {
            y[i] += __shfl_sync(mask, t, __ffs(mask) - 1) + __reduce_add_sync(mask, 1);
            mask = __ballot_sync(mask, j + 1 < turns[i]);
        }""")  # fmt: skip
    turns = rng.integers(0, 9, (4, 32), "i4")
    going = turns > np.arange(9)[:, None, None]
    gain = going.argmax(2) + np.arange(4) * 32 + going.sum(2)
    assert_array_equal(served(source, zeros((4, 32)), turns, block=128)["y"], (going * gain[..., None]).sum(0))


def test_warps_of_a_block_with_three_odd_sides(served):
    source = kernel("int* y", """
        int t = (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x, lane;
        int b = (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
        asm("mov.u32 %0, %%laneid;" : "=r"(lane));
        unsigned mask = t < 96 ? ~0u : 0x1ff;
        int v = t + b;
        for (int d = 1; d < 32; d *= 2) { int u = __shfl_up_sync(mask, v, d); if (lane >= d) v += u; }
        y[b * 105 + t] = v + 10000 * __syncthreads_count(threadIdx.y == 1);""")  # fmt: skip
    sums = (np.arange(128) + np.arange(12)[:, None]).reshape(12, 4, 32).cumsum(2).reshape(12, 128)
    assert_array_equal(served(source, zeros((12, 105)), grid=(2, 3, 2), block=(7, 5, 3))["y"], sums[:, :105] + 210000)


def test_atomics_combined_by_key(served, rng):
    source = kernel("int* counts, const long long* keys", ID + """
        if (keys[i] < 0) return;
        unsigned peers = __match_any_sync(__activemask(), keys[i]);
        if (t % 32 == __ffs(peers) - 1) atomicAdd(counts + keys[i], __popc(peers));""")  # fmt: skip
    keys = rng.integers(-2, 7, 450)
    assert_array_equal(served(source, zeros(7), keys, grid=9, block=50)["counts"], np.bincount(keys[keys >= 0]))


@pytest.mark.parametrize("tile", ["blockIdx.x", "atomicAdd(ticket, 1)"])
def test_scan_with_decoupled_look_back(served, rng, tile):
    source = kernel("int* x, unsigned long long* state, int* ticket", """
        __shared__ int tile, before; __shared__ cub::BlockScan<int, 128>::TempStorage space;
        int t = threadIdx.x, v, total;
        if (!t) tile = TILE;
        __syncthreads();
        cub::BlockScan<int, 128>(space).InclusiveSum(x[tile * 128 + t], v, total);
        if (t < 32) {
            if (!t) atomicExch(state + tile, 1ull << 32 | total);
            int sum = 0;
            for (int at = tile - 1 - t;; at -= 32) {
                unsigned long long s;
                do s = at < 0 ? 2ull << 32 : ((volatile unsigned long long*)state)[at];
                while (__any_sync(~0u, !s));
                unsigned whole = __ballot_sync(~0u, s >> 32 == 2);
                sum += __reduce_add_sync(~0u, !whole || t < __ffs(whole) ? int(s) : 0);
                if (whole) break;
            }
            if (!t) { atomicExch(state + tile, 2ull << 32 | (sum + total)); before = sum; }
        }
        __syncthreads();
        x[tile * 128 + t] = before + v;""", "#include <cub/cub.cuh>")  # fmt: skip
    x = rng.integers(0, 9, 300 * 128, "i4")
    result = served(source, x, zeros(300), zeros(1), grid=300, block=128, defines={"TILE": tile})
    assert_array_equal(result["x"], x.cumsum())


@pytest.mark.parametrize(
    "wait",
    [
        "while (!atomicAdd(flag, 0));",
        "while (!*flag) __threadfence();",
        "while (!__ldcv(flag)) __nanosleep(20);",
        "for (int n = 0; !*(volatile int*)flag && n < 1 << 30; n++);",
        "while (!*(volatile int*)flag) spins[i]++;",
        "while (!peek(flag));",
        "cuda::atomic_ref<int, cuda::thread_scope_device>(*flag).wait(0);",
    ],
)
def test_each_thread_waits_for_a_later_one(served, wait):
    source = kernel("int* y, int* spins", ID + f"""
        int* flag = y + i + 1;
        if (i < 79) {{ {wait} }}
        atomicExch(y + i, atomicAdd(flag, 0) + 1);""",
        "#include <cuda/atomic>\n__device__ __noinline__ int peek(volatile int* p) { return *p; }")  # fmt: skip
    assert_array_equal(served(source, zeros(81), zeros(80), grid=2, block=40)["y"], np.arange(80, -1, -1))


@pytest.mark.parametrize("load", ["__ldcg(x + j)", "((volatile int*)x)[j]", "peek(x + j)"])
def test_a_warp_comes_together_after_a_loop_that_only_looks_like_waiting(served, rng, load):
    source = kernel("int* y, int* x", ID + f"""
        __shared__ volatile int s[48];
        int sum = 0;
        for (int j = t; j < 100 * t; j += 32) sum += {load};
        y[1 + t] = __popc(__activemask());
        s[t] = sum;
        if (t < 16) for (int d = 16; d; d /= 2) s[t] += s[t + d];
        if (!t) y[0] = s[0];""", "__device__ __noinline__ int peek(int* p) { return *p; }")  # fmt: skip
    x = rng.integers(0, 99, 3200, "i4")
    total = sum(x[t : 100 * t : 32].sum() for t in range(32))
    assert served(source, zeros(33), x, block=32)["y"].tolist() == [total] + [32] * 32


def test_ticket_lock(served):
    source = kernel("int* order, unsigned* lock", ID + """
        unsigned mine = atomicInc(lock, ~0u);
        while (((volatile unsigned*)lock)[1] != mine);
        order[mine] = i;
        __threadfence();
        atomicAdd(lock + 1, 1);""")  # fmt: skip
    assert_array_equal(np.sort(served(source, zeros(400), zeros(2), grid=4, block=100)["order"]), np.arange(400))


def test_lock_held_across_a_barrier(served):
    source = kernel("int* y, int* lock", ID + """
        if (!t) while (atomicCAS(lock, 0, 1));
        __syncthreads();
        ((volatile int*)y)[t] += blockIdx.x;
        __threadfence();
        __syncthreads();
        if (!t) atomicExch(lock, 0);""")  # fmt: skip
    assert_array_equal(served(source, zeros(64), zeros(1), grid=100, block=64)["y"], np.full(64, 4950))


def test_hand_made_grid_barrier(served, rng):
    source = kernel("int* x, int* arrived", ID + """
        for (int turn = 1; turn <= 6; turn += 2) {
            int v = ((volatile int*)x)[(i + 999) % 20480];
            meet(arrived, turn); x[i] = v + 1; meet(arrived, turn + 1);
        }""", """__device__ __noinline__ void meet(int* arrived, int turn) {
            __threadfence(); __syncthreads();
            if (!threadIdx.x) { atomicAdd(arrived, 1); while (atomicAdd(arrived, 0) < turn * gridDim.x); }
            __syncthreads();
        }""")  # fmt: skip
    x = rng.integers(0, 999, 20480, "i4")
    assert_array_equal(served(source, x, zeros(1), grid=80, block=256)["x"], np.roll(x, -2997) + 3)


def test_work_queue_that_grows(served):
    source = kernel("int* depth, volatile int* queue, int* ends", """
        for (int at; (at = atomicAdd(ends, 1)) < 1023;) {
            int node = 1;
            if (at) while (!(node = queue[at]));
            depth[node] = 31 - __clz(node);
            if (node < 512) for (int c = 0; c < 2; c++) queue[atomicAdd(ends + 1, 1) + 1] = 2 * node + c;
        }""")  # fmt: skip
    depth = served(source, zeros(1024), zeros(1024), zeros(2), grid=3, block=33)["depth"]
    assert_array_equal(depth[1:], np.log2(np.arange(1, 1024)).astype(int))


def test_producer_and_consumer_warps_on_named_barriers(served, rng):
    source = kernel("int* y, const int* x", """
        __shared__ int s[2][32];
        int lane = threadIdx.x % 32, sum = 0;
        for (int j = 0; j < 10; j++) {
            int full = 1 + j % 2, empty = 3 + j % 2;
            if (threadIdx.x >= 32) {
                if (j >= 2) BAR("sync", empty);
                s[j % 2][lane] = x[j * 32 + lane];
                BAR("arrive", full);
            } else {
                BAR("sync", full);
                sum = 2 * sum + s[j % 2][31 - lane];
                if (j < 8) BAR("arrive", empty);
            }
        }
        if (threadIdx.x < 32) y[blockIdx.x * 32 + lane] = sum;""",
        '#define BAR(how, n) asm volatile("bar." how " %0, 64;" :: "r"(n) : "memory")')  # fmt: skip
    x = rng.integers(0, 99, (10, 32), "i4")
    assert_array_equal(served(source, zeros((3, 32)), x, grid=3, block=64)["y"], [2 ** np.arange(10) @ np.flip(x)] * 3)


def test_hash_table_with_linear_probing(served, rng):
    source = kernel("unsigned long long* table, const unsigned long long* keys", ID + """
        for (unsigned at = keys[i] * 0x9E3779B97F4A7C15ull >> 54;; at = (at + 1) % 1024) {
            auto old = atomicCAS(table + at, 0, keys[i]);
            if (!old || old == keys[i]) return;
        }""")  # fmt: skip
    keys = rng.integers(1, 900, 3000, "u8") << np.uint64(33)
    table = served(source, zeros(1024), keys, grid=30, block=100)["table"]
    assert_array_equal(np.sort(table[table > 0]), np.unique(keys))


@pytest.mark.filterwarnings("ignore:compiler. Stack size")
def test_barriers_inside_a_recursion(served, rng):
    source = kernel("int* x", "fold(x + blockIdx.x * 128, 64);", """__device__ void fold(int* x, int n) {
        if (!n) return;
        if (threadIdx.x < n) x[threadIdx.x] += x[threadIdx.x + n];
        __syncthreads(); fold(x, n / 2); __syncthreads();
        if (threadIdx.x < n) x[threadIdx.x + n] = x[threadIdx.x];
    }""")  # fmt: skip
    x = rng.integers(0, 99, (5, 128), "i4")
    assert_array_equal(served(source, x, grid=5, block=64, options=["-G"])["x"], x.sum(1, keepdims=True) + 0 * x)


def test_coalesced_and_labelled_groups(served, rng):
    source = kernel("int3* y, const int* x", ID + """
        auto warp = cg::tiled_partition<32>(cg::this_thread_block());
        y[i].x = cg::reduce(cg::labeled_partition(warp, x[i] % 3), x[i], cg::plus<int>());
        auto half = cg::binary_partition(warp, x[i] > 50);
        y[i].y = cg::exclusive_scan(half, x[i]);
        if (x[i] % 2) y[i].z = cg::reduce(cg::coalesced_threads(), float(x[i]), cg::greater<float>());""",
        GROUPS)  # fmt: skip
    x = rng.integers(0, 99, (4, 32, 1), "i4")
    other = x.transpose(0, 2, 1)
    sums = (other * (x % 3 == other % 3)).sum(2)
    before = np.tril(other * ((x > 50) == (other > 50)), -1).sum(2)
    largest = (other * (other % 2) * (x % 2)).max(2)
    y = served(source, zeros((4, 32, 3)), x, grid=2, block=64)["y"]
    assert_array_equal(y, np.stack([sums, before, largest], 2))


def test_tiles_wider_than_a_warp(served, rng):
    source = kernel("double* x", ID + """
        auto tile = cg::tiled_partition<128>(cg::this_thread_block());
        double v = cg::inclusive_scan(tile, x[i]);
        tile.sync();
        x[i] = v + cg::reduce(tile, x[i], cg::plus<double>()) + tile.shfl(v, 70);""", GROUPS)  # fmt: skip
    x = rng.integers(0, 99, (6, 128)).astype("f8")
    sums = x.cumsum(1)
    assert_array_equal(served(source, x, grid=3, block=256)["x"], sums + sums[:, -1:] + sums[:, 70:71])


@pytest.mark.parametrize(
    "copy",
    [
        "cg::memcpy_async(block, s, x, 4 * 250); cg::wait(block);",
        """__shared__ cuda::barrier<cuda::thread_scope_block> bar;
        if (!t) init(&bar, 50);
        block.sync(); cuda::memcpy_async(block, s, x, 4 * 250, bar); bar.arrive_and_wait();""",
        """__shared__ cuda::pipeline_shared_state<cuda::thread_scope_block, 2> state;
        auto pipe = cuda::make_pipeline(block, &state);
        for (int j = 0; j < 250; j += 50) {
            pipe.producer_acquire(); cuda::memcpy_async(block, s + j, x + j, 4 * 50, pipe); pipe.producer_commit();
            pipe.consumer_wait(); pipe.consumer_release();
        }""",
        """for (int j = t; j < 250; j += 50) __pipeline_memcpy_async(s + j, x + j, 4);
        __pipeline_commit(); __pipeline_wait_prior(0); block.sync();""",
    ],
    ids=["groups", "barrier", "pipeline", "primitives"],
)
def test_asynchronous_copies(served, rng, copy):
    source = kernel("int* y, const int* x", ID + f"""
        __shared__ alignas(16) int s[250];
        auto block = cg::this_thread_block();
        x += blockIdx.x * 250;
        {copy}
        y[i] = s[249 - 5 * t];""", f"{GROUPS}\n#include <cuda/pipeline>\n#include <cuda_pipeline.h>")  # fmt: skip
    x = rng.integers(0, 999, (3, 250), "i4")
    assert_array_equal(served(source, zeros((3, 50)), x, grid=3, block=50)["y"], x[:, ::-5])


def test_semaphore_and_latch(served):
    source = kernel("int* y", ID + """
        turn.acquire(); y[0] += t; turn.release();
        done.arrive_and_wait();
        y[1 + i] = y[0];""", """#include <cuda/semaphore>
        #include <cuda/latch>
        __device__ cuda::binary_semaphore<cuda::thread_scope_device> turn(1);
        __device__ cuda::latch<cuda::thread_scope_device> done(80);""")  # fmt: skip
    assert_array_equal(served(source, zeros(81), grid=2, block=40)["y"], np.full(81, 1560))


def test_barrier_with_a_completion_step(served):
    source = kernel("int* y", ID + """
        __shared__ int sum, last;
        auto finish = [&] { last = sum; sum = 0; };
        using Barrier = cuda::barrier<cuda::thread_scope_block, decltype(finish)>;
        __shared__ alignas(Barrier) char space[sizeof(Barrier)];
        if (!t) { sum = 0; new (space) Barrier(blockDim.x, finish); }
        __syncthreads();
        for (int j = 0;; j++) {
            if (j == t % 4) { ((Barrier*)space)->arrive_and_drop(); return; }
            atomicAdd_block(&sum, 1);
            ((Barrier*)space)->arrive_and_wait();
            y[i] += last;
        }""", "#include <cuda/barrier>")  # fmt: skip
    assert_array_equal(served(source, zeros(80), grid=2, block=40)["y"], [0, 30, 50, 60] * 20)


def test_cub_sorts_of_pairs(served, rng):
    source = kernel("float* keys, int* order, float* merged", """
        using Load = cub::BlockLoad<float, 128, 3, cub::BLOCK_LOAD_WARP_TRANSPOSE>;
        using Radix = cub::BlockRadixSort<float, 128, 3, int>;
        using Merge = cub::BlockMergeSort<float, 128, 3>;
        __shared__ union { Load::TempStorage load; Radix::TempStorage radix; Merge::TempStorage merge; } space;
        int t = threadIdx.x, base = blockIdx.x * 280, at[3] = {3 * t, 3 * t + 1, 3 * t + 2};
        float v[3];
        Load(space.load).Load(keys + base, v, 280, -INFINITY); __syncthreads();
        Radix(space.radix).SortDescending(v, at); __syncthreads();
        cub::StoreDirectBlocked(t, order + base, at, 280);
        Merge(space.merge).Sort(v, [](float a, float b) { return fabsf(a) < fabsf(b); });
        cub::StoreDirectBlocked(t, merged + base, v, 280);""",
        "#include <cub/cub.cuh>")  # fmt: skip
    keys = rng.standard_normal((3, 280), "f4")
    result = served(source, keys, zeros((3, 280)), zeros((3, 280)), grid=3, block=128)
    assert_array_equal(result["order"], np.argsort(-keys, stable=True))
    assert_array_equal(abs(result["merged"]), np.sort(abs(keys)))


def test_cub_histogram_and_warps_of_seven(served, rng):
    source = kernel("int* counts, int* sums, const unsigned char* x", """
        using Histogram = cub::BlockHistogram<unsigned char, 16, 2, 40, cub::BLOCK_HISTO_SORT, 4>;
        __shared__ Histogram::TempStorage space; __shared__ cub::WarpScan<int, 7>::TempStorage warps[2];
        int t = threadIdx.y * 16 + threadIdx.x;
        unsigned char v[2] = {x[t], x[t + 64]};
        if (t % 32 < 7) cub::WarpScan<int, 7>(warps[t / 32]).InclusiveSum(v[0], sums[t / 32 * 7 + t % 32]);
        Histogram(space).Histogram(v, counts);""", "#include <cub/cub.cuh>")  # fmt: skip
    x = rng.integers(0, 40, 128, "u1")
    result = served(source, zeros(40), zeros((2, 7)), x, block=(16, 4))
    assert_array_equal(result["counts"], np.bincount(x, minlength=40))
    assert_array_equal(result["sums"], x.reshape(4, 32)[:2, :7].cumsum(1))
