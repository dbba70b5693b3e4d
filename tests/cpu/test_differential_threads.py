"""Kernels that lean on how threads diverge, wait for each other and call functions."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from cpu.cpu_kit import GROUPS, ID, kernel


def test_reduction_that_relies_on_lockstep(launch, rng):
    source = kernel("int* sums, const int* x", ID + """
        __shared__ volatile int s[128];
        s[t] = x[i];
        __syncthreads();
        if (t < 64) s[t] += s[t + 64];
        __syncthreads();
        if (t < 32) for (int d = 32; d; d /= 2) s[t] += s[t + d];
        if (!t) sums[blockIdx.x] = s[0];""")  # fmt: skip
    x = rng.integers(-99, 99, (9, 128), "i4")
    assert_array_equal(launch(source, np.zeros(9, "i4"), x, grid=9, block=128)[0], x.sum(1))


def test_threads_reconverge_after_a_divergent_loop(launch):
    source = kernel("unsigned* steps, unsigned* masks", ID + """
        for (unsigned n = i + 1; n != 1; steps[i]++) {
            if (n % 2 == 0) { n /= 2; continue; }
            n = 3 * n + 1;
        }
        masks[i] = __activemask();""")  # fmt: skip
    steps, masks = launch(source, np.zeros(48, "u4"), np.zeros(48, "u4"), block=48)
    assert (steps[26], masks.tolist()) == (111, [0xFFFFFFFF] * 32 + [0xFFFF] * 16)


def test_shuffle_from_both_sides_of_a_branch(launch):
    source = kernel("int* x, int* odd", ID + """
        if (t % 2) { x[i] = swap(x[i] * 10); atomicAdd(odd, 1); } else x[i] = -__shfl_xor_sync(~0u, x[i], 1);""",
        "__device__ __noinline__ int swap(int v) { return __shfl_xor_sync(~0u, v, 1); }")  # fmt: skip
    x = np.arange(64, dtype="i4")
    expected = np.where(x % 2, x ^ 1, -10 * (x ^ 1))
    assert_array_equal(launch(source, x, np.zeros(1, "i4"), block=64)[0], expected)


def test_ended_threads_are_not_waited_for(launch):
    source = kernel("int* x, int n", ID + """
        if (i >= n) return;
        x[i] = __popc(__ballot_sync(~0u, 1));
        __syncthreads();
        if (!t) x[i] += x[min(i + 63, n - 1)];""")  # fmt: skip
    assert launch(source, np.zeros(100, "i4"), 100, grid=3, block=64)[0][[0, 1, 64, 99]].tolist() == [64, 32, 36, 4]


def test_compaction_by_ballot(launch, rng):
    source = kernel("int* out, const int* x", ID + """
        unsigned kept = __ballot_sync(~0u, x[i] > 0);
        if (x[i] > 0)
            out[i / 32 * 32 + __popc(kept & (1u << t % 32) - 1)] = __shfl_sync(kept, x[i], t % 32);""")  # fmt: skip
    x = rng.integers(-9, 9, (6, 32), "i4")
    expected = np.take_along_axis(np.maximum(x, 0), np.argsort(x <= 0, kind="stable"), 1)
    assert_array_equal(launch(source, x * 0, x, grid=2, block=96)[0], expected)


@pytest.mark.parametrize(
    "body",
    [
        "while (atomicCAS(lock, 0, 1)); __threadfence(); *sum += i; __threadfence(); atomicExch(lock, 0);",
        "while (atomicExch(lock, 1)); __threadfence(); *sum += i; __threadfence(); *(volatile int*)lock = 0;",
        "for (bool done = false; !done;) if (done = !atomicCAS(lock, 0, 1)) { __threadfence(); *sum += i;"
        " __threadfence(); atomicExch(lock, 0); }",
        "for (int turn = atomicAdd(lock, 1); atomicAdd(lock + 1, 0) != turn;) __nanosleep(20);"
        " __threadfence(); *sum += i; __threadfence(); atomicAdd(lock + 1, 1);",
    ],
    ids=["swap", "exchange", "inside-the-loop", "ticket"],
)
def test_spin_lock(launch, body):
    source = kernel("volatile int* sum, int* lock", ID + body)
    assert launch(source, np.zeros(1, "i4"), np.zeros(2, "i4"), grid=3, block=40)[0] == sum(range(120))


def test_float_maximum_by_compare_and_swap(launch, rng):
    source = kernel("float* top, const float* x", ID + """
        int *place = (int*)top + i % 3, old = *place, assumed;
        do old = atomicCAS(place, assumed = old, __float_as_int(fmaxf(x[i], __int_as_float(old))));
        while (old != assumed);""")  # fmt: skip
    x = rng.normal(size=(1000, 3)).astype("f4")
    assert_array_equal(launch(source, np.zeros(3, "f4"), x, grid=30, block=100)[0], x.max(0))


def test_contended_atomics(launch, rng):
    source = kernel("unsigned* out, double* sums, const unsigned* x, int* tickets", ID + """
        atomicMax(out, x[i]); atomicXor(out + 1, x[i]); atomicInc(out + 2, 76); atomicDec(out + 3, 76);
        atomicAdd(sums + x[i] % 5, x[i] / 4.0);
        tickets[atomicAdd(out + 4, 1)]++;""")  # fmt: skip
    x = rng.integers(0, 2**32, 2000, "u4")
    out, sums, _, tickets = launch(source, np.zeros(5, "u4"), np.zeros(5), x, np.zeros(2000, "i4"), grid=10, block=200)
    assert out.tolist() == [x.max(), np.bitwise_xor.reduce(x), 2000 % 77, -2000 % 77, 2000] and (tickets == 1).all()
    assert_array_equal(sums, np.bincount(x % 5, x / 4))


def test_last_block_adds_up(launch, rng):
    source = kernel("volatile float* partial, const float* x", ID + """
        float v = x[i];
        for (int d = 16; d; d /= 2) v += __shfl_down_sync(~0u, v, d);
        if (t) return;
        partial[1 + blockIdx.x] = v;
        __threadfence();
        if (atomicInc(&finished, ~0u) == gridDim.x - 1) for (int j = 1; j <= gridDim.x; j++) *partial += partial[j];""",
        "__device__ unsigned finished;")  # fmt: skip
    x = rng.random(600 * 32, "f4")
    assert_allclose(launch(source, np.zeros(601, "f4"), x, grid=600, block=32)[0][0], x.sum(), rtol=1e-5)


def test_grid_wide_barrier_across_batches(launch):
    source = kernel("int* x", ID + """
        for (int round = 0; round < 3; round++) {
            int next = x[(i + 1001) % (gridDim.x * 256)];
            cg::this_grid().sync();
            x[i] = next + 1;
            cg::this_grid().sync();
        }""", GROUPS)  # fmt: skip
    x = np.arange(80 * 256, dtype="i4")
    assert_array_equal(launch(source, x, grid=80, block=256, cooperative=True)[0], np.roll(x, -3003) + 3)


def test_tiles_of_cooperative_groups(launch, rng):
    source = kernel("int4* out, const int* x", ID + """
        __shared__ int copy[128];
        auto block = cg::this_thread_block();
        cg::memcpy_async(block, copy, x + i - t, sizeof copy);
        cg::wait(block);
        auto tile = cg::tiled_partition<8>(block);
        out[i].x = cg::reduce(tile, copy[t], cg::plus<int>());
        out[i].y = cg::inclusive_scan(tile, copy[t]);
        out[i].z = cg::reduce(cg::tiled_partition<64>(block), copy[t], cg::greater<int>());
        out[i].w = cg::labeled_partition(cg::tiled_partition<32>(block), x[i] & 3).size();""", GROUPS)  # fmt: skip
    x = rng.integers(0, 999, 256, "i4")
    got, labels = launch(source, np.zeros((256, 4), "i4"), x, grid=2, block=128)[0].T, x.reshape(-1, 32, 1) & 3
    assert_array_equal(got[:2], [x.reshape(-1, 8).sum(1).repeat(8), x.reshape(-1, 8).cumsum(1).ravel()])
    assert_array_equal(got[2:], [x.reshape(-1, 64).max(1).repeat(64), (labels == labels.mT).sum(2).ravel()])


def test_cub_block_primitives(launch, rng):
    source = kernel("int* keys, int* sums, int* totals", ID + """
        using Sort = cub::BlockRadixSort<int, 64, 2>;
        __shared__ Sort::TempStorage sorting;
        __shared__ cub::BlockScan<int, 64>::TempStorage scanning;
        __shared__ cub::BlockReduce<int, 64>::TempStorage reducing;
        int own[2] = {keys[2 * i], keys[2 * i + 1]}, total = cub::BlockReduce<int, 64>(reducing).Sum(own[0], 50);
        if (!t) totals[blockIdx.x] = total;
        cub::BlockScan<int, 64>(scanning).InclusiveSum(own[0], sums[i]);
        Sort(sorting).Sort(own);
        keys[2 * i] = own[0]; keys[2 * i + 1] = own[1];""",
        "".join(f"#include <cub/block/block_{name}.cuh>\n" for name in ("radix_sort", "scan", "reduce")))  # fmt: skip
    x = rng.integers(-(10**6), 10**6, (3, 128), "i4")
    keys, sums, totals = launch(source, x, np.zeros((3, 64), "i4"), np.zeros(3, "i4"), grid=3, block=64)
    assert_array_equal(keys, np.sort(x))
    assert_array_equal(sums, x[:, ::2].cumsum(1))
    assert_array_equal(totals, x[:, :100:2].sum(1))


def test_standard_atomics_and_barrier(launch):
    source = kernel("int* x, int* total", ID + """
        using Barrier = cuda::barrier<cuda::thread_scope_block>;
        __shared__ Barrier barrier;
        __shared__ alignas(16) int copy[96];
        if (!t) init(&barrier, 96);
        __syncthreads();
        cuda::memcpy_async(copy + t, x + i, sizeof(int), barrier);
        for (int round = 0; round < 3; round++) barrier.arrive_and_wait();
        x[i] = copy[95 - t];
        cuda::atomic_ref<int, cuda::thread_scope_device>(*total).fetch_add(x[i]);""",
        "#include <cuda/atomic>\n#include <cuda/barrier>")  # fmt: skip
    x = np.arange(192, dtype="i4").reshape(2, 96)
    got, total = launch(source, x, np.zeros(1, "i4"), grid=2, block=96)
    assert (got == x[:, ::-1]).all() and total == x.sum()


def test_recursion(launch):
    source = kernel("int* x", ID + "x[i] = choose(9, i % 10);", """
        __device__ __noinline__ int choose(int n, int r) {
            return !r || r == n ? 1 : choose(n - 1, r - 1) + choose(n - 1, r);
        }""")  # fmt: skip
    assert launch(source, np.zeros(70, "i4"), grid=2, block=35)[0].tolist() == [math.comb(9, i % 10) for i in range(70)]


@pytest.mark.parametrize("options", [(), ("-G",)], ids=["plain", "debug"])
def test_virtual_calls_function_tables_and_structs(launch, options):
    source = kernel("double* x", ID + """
        Square square; Line line;
        line.slope = i;
        Shape* shapes[] = {&square, &line};
        x[i] = table[i % 3 % 2]({char(i), shapes[i % 2]->at(x[i])}).value;""", """
        struct Shape { __device__ virtual double at(double) = 0; };
        struct Square : Shape { __device__ double at(double x) { return x * x; } };
        struct Line : Shape { int slope; __device__ double at(double x) { return slope * x; } };
        struct Pair { char tag; double value; };
        __device__ Pair plus(Pair p) { return {0, p.value + p.tag}; }
        __device__ Pair minus(Pair p) { return {0, p.value - p.tag}; }
        __device__ Pair (*table[])(Pair) = {plus, minus};""")  # fmt: skip
    i = np.arange(50)
    expected = np.where(i % 2, i * (i / 2), (i / 2) ** 2) + np.where(i % 3 % 2, -i, i)
    assert_array_equal(launch(source, i / 2, block=50, options=options)[0], expected)


def test_one_pointer_into_every_space(launch):
    source = kernel("int* x", ID + """
        __shared__ int tile[40];
        int own = -t;
        tile[t] = 100 + t;
        const int* places[] = {x + t, tile + t, &own, constants + 1, pointer};
        x[t] = read(places[t % 5]);""", """
        __constant__ int constants[] = {6, 7};
        __device__ int variables[] = {8, 9}, *pointer = variables + 1;
        __device__ __noinline__ int read(const int* p) { return *p; }""")  # fmt: skip
    t = np.arange(40, dtype="i4")
    assert_array_equal(launch(source, t, block=40)[0], np.choose(t % 5, [t, 100 + t, -t, 7, 9]))


def test_linked_lists_on_the_heap(launch):
    source = kernel("int* x", ID + """
        Node* head = nullptr;
        for (int j = 0; j < i % 7; j++) head = new Node{j + i, head};
        while (Node* node = head) { x[i] += node->value; head = node->next; delete node; }""",
        "struct Node { int value; Node* next; };")  # fmt: skip
    assert launch(source, np.zeros(60, "i4"), block=60)[0].tolist() == [sum(range(i, i + i % 7)) for i in range(60)]


def test_bytecode_machine(launch, rng):
    steps = ["v + 3", "v * 5", "v ^ 0x55", "v >> 1", "v - i", "~v", "v % 1001", "v << 2"]
    cases = "".join(f"case {number}: v = {step}; break;" for number, step in enumerate(steps))
    body = f"unsigned v = i; for (int j = 0; j < 12; j++) switch (code[12 * i + j]) {{ {cases} }} out[i] = v;"
    code, v = rng.integers(0, 9, (90, 12), "u1"), np.arange(90, dtype="u4")
    i = v
    for column in code.T:
        v = np.choose(column, [v + 3, v * 5, v ^ 0x55, v >> 1, v - i, ~v, v % 1001, v << 2, v])
    assert_array_equal(launch(kernel("unsigned* out, const char* code", ID + body), v * 0, code, block=90)[0], v)
