"""The CUDA runtime and the C++ library, as a launcher has them."""

import math

import numpy as np
import pytest

from launchbay import empty, random, zeros
from launchers.kit import ARGS, failure, solve


def test_parameters_of_every_kind_reach_the_kernel(gpu):
    source = """#include <cuda_fp16.h>
    struct View { const float* data; char step; double by; };
    enum class Mode { A, B };
    template <Mode M> static __global__ void k(bool b, char c, View v, short s, half h, float4 f, unsigned long long address, double* y) {
        y[0] = b; y[1] = c; y[2] = v.data[v.step] * v.by; y[3] = s; y[4] = (float)h; y[5] = f.w; y[6] = *(float*)address; y[7] = (int)M;
    }
    void solve(const float* x, double* y, Mode mode, cudaStream_t stream) {
        auto kernel = mode == Mode::B ? k<Mode::B> : k<Mode::A>;
        kernel<<<1, 1, 0, stream>>>(true, -3, View{x - 1, 2, 0.5}, -7, __float2half(1.5f), make_float4(0, 0, 0, 9), (unsigned long long)(x + 2), y);
    }"""
    assert gpu.launch(source=source, args=[[2, 4, 8], empty(8), 1, None])["y"].tolist() == [1, -3, 2, -7, 1.5, 9, 8, 1]


def test_memsets_copies_and_symbols(gpu):
    source = """#include <vector>
    __constant__ int weights[4];
    static __device__ int total;
    __global__ void k(int** table, int* y) { total += weights[1] + weights[2]; y[0] = *table[1]; }
    void solve(int* y) {
        cudaStream_t stream; cudaEvent_t event; cudaStreamCreate(&stream); cudaEventCreate(&event);
        std::vector<int> host{10, 20, 30, 40};
        int *scratch, **table, *where;
        cudaMalloc((void**)&scratch, 16); cudaMallocAsync(&table, 16, stream);
        cudaMemcpyAsync(scratch, host.data(), 16, cudaMemcpyHostToDevice, stream);
        int* pointers[] = {scratch, scratch + 3};
        cudaMemcpy(table, pointers, sizeof pointers, cudaMemcpyHostToDevice);
        cudaMemcpyToSymbol(weights, host.data(), 8, 4);
        cudaMemset(y + 1, 0xff, 4);
        cudaEventRecord(event, stream); cudaStreamWaitEvent(0, event);
        k<<<1, 1>>>(table, y);
        cudaGetSymbolAddress((void**)&where, total);
        cudaMemcpy(y + 2, where, 4, cudaMemcpyDeviceToDevice);
        cudaMemcpy2D(y + 3, 4, scratch, 8, 4, 2, cudaMemcpyDeviceToDevice);
        cudaFree(scratch);
    }"""
    for _ in range(2):
        assert gpu.launch(source=source, args=[empty(5)])["y"].tolist() == [40, -1, 30, 10, 30]


def test_scratch_memory_starts_unwritten_and_has_guard_bands(gpu):
    unwritten = solve("float* t; cudaMalloc(&t, 16); cudaMemcpy(y, t, 16, cudaMemcpyDeviceToDevice);")
    assert np.isnan(gpu.launch(source=unwritten, entry="solve", args=ARGS)["y"]).all()
    for read in ("", "float f; cudaMemcpy(&f, x, 4, cudaMemcpyDeviceToHost);"):
        error = failure(
            gpu,
            "out_of_bounds",
            source=solve(f"float* t; cudaMalloc(&t, 8); {read} relu<<<1, n>>>(x, t, n);"),
            args=ARGS,
        )
        assert (error.argument, error.index) == ("*cudaMalloc at line 3", 2)


def test_a_launcher_decides_by_what_it_reads_back_in_every_trial(gpu):
    source = """__global__ void halve(int* x, int* again) { *x /= 2; *again = *x > 10; }
    int solve(int* x) {
        int *flag, again = 1, turns = 0;
        cudaMalloc(&flag, 4);
        for (; again; turns++) { halve<<<1, 1>>>(x, flag); cudaMemcpy(&again, flag, 4, cudaMemcpyDeviceToHost); }
        printf("%d turns", turns);
        return turns;
    }"""
    result = gpu.launch(source=source, args=[[1000]])
    assert (result["x"][0], result["result"], result.stdout, len(result.launches)) == (7, 7, "7 turns", 7)
    reference = {"source": "__global__ void k(int* x) { do *x /= 2; while (*x > 10); }", "threads": 1}
    launch = {"args": [random(1, low=100, high=100000)], "reference": reference, "trials": 5}
    assert gpu.launch(source=source, **launch).verification.passed


def test_a_long_run_of_launches_keeps_its_order(gpu):
    source = """__global__ void mix(unsigned* y, unsigned i) { y[0] = y[0] * 31 + y[1] + i; }
    void solve(unsigned* y) {
        for (unsigned i = 0; i < 300; i++) { if (i == 100) cudaMemset(y + 1, 1, 4); mix<<<1, 1>>>(y, i); }
    }"""
    expected = 0
    for i in range(300):
        expected = (expected * 31 + 0x01010101 * (i >= 100) + i) % 2**32
    assert gpu.launch(source=source, args=[zeros(2)])["y"][0] == expected


def test_host_arithmetic_is_the_hosts(cpu):
    source = """#include <cmath>
    #include <algorithm>
    __global__ void put(double* y, double v) { *y = v; }
    __host__ __device__ int side() {
    #ifdef __CUDA_ARCH__
        return 1;
    #else
        return 2;
    #endif
    }
    static int calls = 5;
    __host__ void solve(double* y, float tiny, float third, int n) {
        double values[] = {tiny * 0.5f, third * 3.0f - 1.0f, std::ceil(log2f(n)), pow(10, n / 4), std::exp(third), (double)side(), (double)std::min(n, ++calls), 1.0 * __builtin_clz(n)};
        for (int i = 0; i < 8; i++) [&] { put<<<1, 1>>>(y + i, values[i]); }();
    }"""
    got = cpu.launch(source=source, options=["--use_fast_math"], args=[empty(8), 2.0**-126, 1 / 3, 8])["y"]
    assert got.tolist() == [2.0**-127, 0, 3, 100, np.float32(math.exp(np.float32(1 / 3))), 2, 6, 28]


def test_variables_are_initialized_once_and_in_order(cpu):
    before = """#include <vector>
    int made = 0;
    int next() { return ++made; }
    namespace { static const int first = next(); }
    namespace config { std::vector<int> sizes(2, next()); }
    struct Counter { Counter() { made += 10; } };
    Counter unused;
    std::vector<int> only_for_main[2] = {{1}, {2}};
    int cached() {
        static int value = next();
        static std::vector<int> seen;
        seen.push_back(0);
        return 100 * seen.size() + value;
    }
    """
    body = 'cached(); printf("%d %d %d", first, config::sizes[1], cached()); relu << <1, n>> > (x, y, n);'
    assert cpu.launch(source=solve(body, before), args=ARGS).stdout == "1 2 213"
    failure(
        cpu, "unsupported", source=solve(GO, "int made; struct Counter { Counter() { made++; } } unused;\n"), args=ARGS
    )


def test_a_launcher_is_repeated_only_if_its_next_call_does_the_same(cpu):
    workspace = "static float* t; if (!t) cudaMalloc(&t, 16); relu<<<1, n>>>(x, t, n); relu<<<1, n>>>(t, y, n);"
    steps = [{"entry": "solve", "args": ARGS, "repeat": 2}]
    assert cpu.launch(source=solve(workspace), steps=steps)["y"].tolist() == [0, 2, 0, 4]
    counter = "static int calls; relu<<<1, n>>>(x, y, ++calls);"
    error = failure(cpu, "unsupported", source=solve(counter), steps=steps)
    assert 'changes "calls"' in error.detail and error.line == 2


def test_a_list_of_launchers_is_repeated_only_if_its_next_round_does_the_same(cpu):
    setter = "int count = 1; void widen() { count = 4; }\n"
    source = solve("relu<<<1, count>>>(x, y, n);", setter)
    call, widen = {"entry": "solve", "args": ARGS}, {"entry": "widen"}
    assert cpu.launch(source=source, steps=[widen, call], repeat=2)["y"].tolist() == [0, 2, 0, 4]
    assert cpu.launch(source=source, steps=[widen, {"steps": [call, widen], "repeat": 2}])["y"].tolist() == [0, 2, 0, 4]
    assert 'changes "count"' in failure(cpu, "unsupported", source=source, steps=[call, widen], repeat=2).detail
    counter = solve("static int calls; relu<<<1, n>>>(x, y, ++calls);")
    assert 'changes "calls"' in failure(cpu, "unsupported", source=counter, steps=[call], repeat=2).detail


def test_a_function_that_runs_before_main_is_refused(cpu):
    before = "int threads = 1; __attribute__((constructor)) static void start() { threads = 4; }\n"
    error = failure(cpu, "unsupported", source=solve("relu<<<1, threads>>>(x, y, n);", before), args=ARGS)
    assert "constructor" in error.detail and error.line == 1


def test_the_host_sees_what_it_sees_under_nvcc(cpu):
    before = """#include <iostream>
    #include <nv/target>
    __constant__ int tile = 4;
    __constant__ const int fixed = 5;
    __host__ __device__ int side() { NV_IF_ELSE_TARGET(NV_IS_DEVICE, (return 1;), (return 2;)) }
    __host__ __device__ int newest() { NV_DISPATCH_TARGET(NV_PROVIDES_SM_70, (return 7;), NV_IS_HOST, (return 3;)) }
    """
    body = """int copied; cudaMemcpyFromSymbol(&copied, tile, 4);
    std::cout << tile << copied << fixed << side() << newest() << (unsigned char)65;
    if (n < 0) try { n = 1; } catch (...) {} else std::cout << "else";"""
    assert cpu.launch(source=solve(body, before), entry="solve", args=ARGS).stdout == "04523Aelse"


def test_a_device_function_is_not_the_hosts(cpu):
    error = failure(
        cpu,
        "launcher_failed",
        source=solve("relu<<<one(), 1>>>(x, y, n);", "__device__ int one() { return 1; }\n"),
        args=ARGS,
    )
    assert "__device__ function" in error.detail and error.line == 1


def test_text_and_containers(cpu):
    before = "#include <iostream>\n#include <numeric>\n#include <sstream>\n#include <string>\n#include <vector>\n"
    body = """std::vector<int> v(5, 1); v.insert(v.begin() + 1, 7); v.erase(v.end() - 1); v.push_back(n); std::sort(v.begin(), v.end());
    std::vector<std::vector<int>> nested(2, v); nested.push_back({3});
    std::ostringstream out; out << v.size() << ' ' << v.back() << " " << 0.25f << nested[2][0] << nested[1][4];
    char buffer[8]; snprintf(buffer, sizeof buffer, "%d-%s", std::accumulate(v.begin(), v.end(), 0), "cut here");
    std::cout << out.str() + "|" + std::to_string(n) << "|" << buffer << std::endl;
    fprintf(stderr, "%s", cudaGetErrorString(cudaGetLastError()));"""
    assert cpu.launch(source=solve(body, before), entry="solve", args=ARGS).stdout == "6 7 0.2534|4|15-cut \nno error"


def test_other_ways_to_launch(gpu):
    source = """#include <cooperative_groups.h>
    __global__ void add(int* y, float by) { y[0] += by; }
    __global__ void together(int* y) { atomicAdd(y + 1, 1); cooperative_groups::this_grid().sync(); y[2] = y[1] == gridDim.x * blockDim.x; }
    __global__ void wide(int* y) { extern __shared__ int s[]; s[16383] = 3; y[3] = s[16383]; }
    void solve(int* y) {
        cudaLaunchConfig_t config = {}; config.gridDim = 1; config.blockDim = 1;
        cudaLaunchKernelEx(&config, add, y, 2);
        float by = 5; void* args[] = {&y, &by};
        cudaLaunchKernel((void*)add, 1, 1, args);
        cudaDeviceProp device; cudaGetDeviceProperties(&device, 0);
        int each; cudaOccupancyMaxActiveBlocksPerMultiprocessor(&each, together, 4 * device.warpSize, 0);
        cudaLaunchCooperativeKernel((void*)together, each * device.multiProcessorCount, 4 * device.warpSize, args);
        cudaFuncSetAttribute(wide, cudaFuncAttributeMaxDynamicSharedMemorySize, 65536);
        wide<<<1, 1, 65536>>>(y);
    }"""
    result = gpu.launch(source=source, args=[zeros(4)])
    assert (
        result["y"].tolist() == [7, result.launches[2].grid[0] * 128, 1, 3] and result.launches[3].shared_bytes == 65536
    )


def test_the_device_is_described_as_the_driver_does(card):
    from cuda.bindings import runtime

    names = "MaxThreadsPerBlock MaxBlockDimZ MaxGridDimY MaxSharedMemoryPerBlock TotalConstantMemory WarpSize MaxRegistersPerBlock MultiProcessorCount L2CacheSize MaxThreadsPerMultiProcessor ComputeCapabilityMajor MaxSharedMemoryPerMultiprocessor MaxRegistersPerMultiprocessor MaxSharedMemoryPerBlockOptin MaxBlocksPerMultiprocessor"
    names = [f"cudaDevAttr{name}" for name in names.split()]
    body = "int v;" + "".join(f'cudaDeviceGetAttribute(&v, {name}, 0); printf("%d ", v);' for name in names)
    got = card.launch(source=solve(body), entry="solve", args=ARGS).stdout.split()
    assert got == [str(runtime.cudaDeviceGetAttribute(getattr(runtime.cudaDeviceAttr, name), 0)[1]) for name in names]


def test_clusters_and_tensor_maps(card):
    source = """#include <cuda.h>
    #include <cudaTypedefs.h>
    __global__ void rank(int* y) { unsigned r; asm("mov.u32 %0, %%cluster_ctarank;" : "=r"(r)); y[blockIdx.x] = r; }
    __global__ void tile(const __grid_constant__ CUtensorMap map) {
        __shared__ __align__(128) float s[2][4];
        for (int i = 0; i < 8; i++) s[i / 4][i % 4] = i + 1;
        asm volatile("fence.proxy.async.shared::cta;");
        asm volatile("cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%0, {4, 1}], [%1];" :: "l"(&map), "r"((unsigned)__cvta_generic_to_shared(s)) : "memory");
        asm volatile("cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;" ::: "memory");
    }
    void solve(int* y, float* z) {
        cudaLaunchAttribute cluster; cluster.id = cudaLaunchAttributeClusterDimension;
        cluster.val.clusterDim.x = 2; cluster.val.clusterDim.y = cluster.val.clusterDim.z = 1;
        cudaLaunchConfig_t config = {4, 1, 0, 0, &cluster, 1};
        cudaLaunchKernelEx(&config, rank, y);
        void* found; cudaDriverEntryPointQueryResult status;
        cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", &found, 12000, cudaEnableDefault, &status);
        CUtensorMap map; cuuint64_t sizes[] = {8, 3}, strides[] = {32}; cuuint32_t box[] = {4, 2}, steps[] = {1, 1};
        ((PFN_cuTensorMapEncodeTiled_v12000)found)(&map, CU_TENSOR_MAP_DATA_TYPE_FLOAT32, 2, z, sizes, strides, box, steps,
            CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_NONE, CU_TENSOR_MAP_L2_PROMOTION_NONE, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
        tile<<<1, 1>>>(map);
    }"""
    result = card.launch(source=source, args=[empty(4), zeros((3, 8))])
    assert result["y"].tolist() == [0, 1, 0, 1]
    assert result["z"][1:, 4:].ravel().tolist() == [1, 2, 3, 4, 5, 6, 7, 8] and result["z"].sum() == 36


GO = "relu<<<1, n>>>(x, y, n);"


@pytest.mark.parametrize(
    ("code", "said", "body"),
    [
        ("launcher_failed", "n > 9", "assert(n > 9);"),
        ("launcher_failed", "exit(3) after printing: too few", 'fprintf(stderr, "too few\\n"); exit(3);'),
        ("launcher_failed", "n is 4", 'throw std::runtime_error("n is " + std::to_string(n));'),
        ("launcher_failed", "division by zero", "relu<<<100 / (n - 4), 1>>>(x, y, n);"),
        ("launcher_failed", "device memory", "y[0] = 1;"),
        ("launcher_failed", "host memory", "float h[4]; relu<<<1, n>>>(x, h, n);"),
        ("launcher_failed", "after cudaFree", "float* t; cudaMalloc(&t, 16); cudaFree(t); relu<<<1, n>>>(x, t, n);"),
        ("launcher_failed", "1,000,000 instructions", "while (true) cudaFree(0);"),
        ("launcher_failed", "256 times", "float* t; while (true) cudaMalloc(&t, 16);"),
        ("launcher_failed", "8 MiB", "relu<<<1, *(char*)malloc(1L << 40)>>>(x, y, n);"),
        (
            "launcher_failed",
            "between the host and the device",
            "void* h = malloc(1 << 22); float* t; cudaMalloc(&t, 1 << 22); while (true) cudaMemcpy(t, h, 1 << 22, cudaMemcpyHostToDevice);",
        ),
        ("launcher_failed", "no threadIdx", "relu<<<(n + blockDim.x - 1) / blockDim.x, 1>>>(x, y, n);"),
        ("launcher_failed", "its source is device", "float h[4] = {}; cudaMemcpy(y, h, 16, cudaMemcpyDeviceToHost);"),
        ("launcher_failed", "its target is device", "float h[4]; cudaMemcpy(h, x, 16, cudaMemcpyHostToDevice);"),
        ("unsupported", "long_double", "long double wide = n; n = wide / 3;"),
        ("out_of_memory", "allocates", "float* t; cudaMalloc(&t, 1L << 50);"),
        ("out_of_bounds", '"y", which has 16', "cudaMemset(y, 0, 17);"),
        ("invalid_launch", "2048 threads", "relu<<<1, 2048>>>(x, y, n);"),
        ("invalid_launch", "no side may be 0", "relu<<<n / 256, 256>>>(x, y, n);"),
        ("invalid_launch", "cudaFuncSetAttribute", "relu<<<1, 1, 50000>>>(x, y, n);"),
        ("unsupported", "clock", "n += clock();"),
        ("unsupported", "fopen", 'fopen("/dev/null", "r");'),
        ("unsupported", "cudaStreamBeginCapture", "cudaStreamBeginCapture(0, 0);"),
        ("unsupported", "elsewhere", "void elsewhere(int); elsewhere(n);"),
        ("unsupported", "managed memory", "float* t; cudaMallocManaged(&t, 16); t[0] = 1;"),
        ("unsupported", "try block", "try { if (n) throw 1; } catch (int e) { n = e; }"),
        ("compile_error", "blokcs", "relu<<<blokcs, 1>>>(x, y, n);"),
    ],
)
def test_what_goes_wrong_is_named_with_its_line(cpu, code, said, body):
    error = failure(cpu, code, source=solve(f"{body} {GO}", "#include <cassert>\n"), args=ARGS)
    assert said in error.detail and "kernel.cu line 4" in error.detail and error.origin == "kernel"


def test_a_library_call_matters_only_if_it_is_reached(cpu):
    before = "#include <cublas_v2.h>\n#include <thrust/sort.h>\nvoid large() { cublasHandle_t h; cublasCreate(&h); }\nvoid order(float* y) { thrust::sort(y, y + 1); }\n"
    source = solve(f"if (n == 3) large(); if (n == 2) order(y); try {{ {GO} }} catch (...) {{ exit(1); }}", before)
    assert cpu.launch(source=source, args=ARGS)["y"].tolist() == [0, 2, 0, 4]
    for n, call, line in ((3, "cublas", 3), (2, "thrust::sort", 4)):
        error = failure(cpu, "unsupported", source=source, args=[*ARGS[:2], n])
        assert call in error.detail and error.line == line
