"""Whole programs, their headers and their files as people save them."""

import re

import pytest

KERNEL = "__global__ void k(int* out) { *out = 1; }\n"
PROGRAMS = {
    "pytorch": """#include <torch/extension.h>
        #include <ATen/cuda/CUDAContext.h>
        #define CHECK(x) TORCH_CHECK(x.is_cuda(), #x " must be on the GPU")
        #define BIND(name) torch::Tensor name##_cuda(torch::Tensor x) { k<<<1, 1>>>(x.data_ptr<int>()); return x; }
        KERNEL
        torch::Tensor k(torch::Tensor x) { CHECK(x); return x; }
        BIND(first)
        BIND(second)
        PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) { m.def("first", &first_cuda); }
        TORCH_LIBRARY(ops, m) { m.def("k", k); }""",
    "host classes": """#include <chrono>
        #include <iostream>
        using namespace std;
        using namespace std::chrono;
        using std::cout;
        class Timer { steady_clock::time_point start; public: Timer() : start{steady_clock::now()} {} void show(); };
        void Timer::show() try { cout << "}"; } catch (...) {}
        template <class T> void run(T* x) {}
        template void run<int>(int*);
        Timer timer; dim3 block(16, 16); float *a, *b; const char* names[] = {"a", "b"};
        auto lambda = [](int n) { return n; };
        KERNEL""",
    "shared class": """#include <iostream>
        struct V {
            float x; static int count;
            V() = default;
            V(const std::vector<float>& v) : x(v[0]) {}
            __host__ __device__ V(float x) : x{x} {}
            __host__ void show() const { std::cout << x; }
            friend std::ostream& operator<<(std::ostream& to, V v) { return to << v.x; }
            __device__ V operator+(V other) const { return x + other.x; }
        } host_value;
        int V::count = 0;
        __global__ void k(float* out) { *out = (V(1) + V(2)).x; }""",
    "split by #if": """#ifdef __cplusplus
        extern "C" {
        #endif
        #if 0
        what's { left of an idea
        #endif
        int main() {
        #ifdef FAST
            for (int i = 0; i < 2; i++) {
        #else
            while (true) {
        #endif
        #pragma omp parallel for
                for (;;) {}
            }
        }
        KERNEL
        #ifdef __cplusplus
        }
        #endif""",
    "kernel and launcher in one macro": """#define MAKE(name) \\
            __global__ void name(int* out) { *out = 1; } \\
            void launch_##name(int* out) { \\
                name<<<1, 1>>>(out); \\
            }
        MAKE(k)""",
    "wrapper macro of a function's own name": """#include <cublas_v2.h>
        void check(cublasStatus_t status, int line) {}
        #define check(status) { check(status, __LINE__); }
        void CUDART_CB done(void* data);
        KERNEL""",
    "spaces from macros": """#define HD __host__ __device__ __forceinline__
        #define ENTRY extern "C" __global__ __launch_bounds__(128)
        HD int one() { return 1; }
        ENTRY void k(int* out) { *out = one(); }""",
    "host variables from a macro": """typedef char Byte;
        #define LOAD(name) Function name = (Function)load((const Byte*)#name)
        namespace gl { LOAD(glFlush); }
        KERNEL""",
    "local class": "__global__ void k(int* out) { struct L { int get() { return 1; } }; *out = L().get(); }",
    "definition without its space": "__device__ int f();\nint f() { return 1; }\n__global__ void k(int* x) { *x = f(); }",
    "own integer types": "typedef unsigned long long uint64_t;\n__global__ void k(uint64_t* out, uint8_t, uint) {}",
    "types for another compiler": "#ifdef _MSC_VER\ntypedef int int32_t;\n#endif\n__global__ void k(int32_t* out) {}",
    "standard names": """#include <bits/stdc++.h>
        __global__ void k(float* x, std::size_t n, std::uint8_t m) {
            register int i = 0;
            std::swap(x[0], x[1]);
            std::conditional_t<std::is_same_v<int, int>, float, void> y = std::clamp(x[i], 0.f, std::max({1.f, x[2]}));
            *x = std::exp(y) + INFINITY + NAN + M_SQRT2 + FLT_EPSILON + UINT32_MAX + std::isinf(y) + offsetof(int2, y);
            assert(n);
            printf("%" PRIu64, n);
        }""",
    "libcu++ for std": "__global__ void k(int* x) { std::array<int, 2> a{1, 2}; *x = a[std::is_integral_v<int>]; }",
    "half through a host library": "#include <cublas_v2.h>\n__global__ void k(half* x, __nv_bfloat16, cuComplex) {}",
    "GNU spellings": """struct S { __extension__ union { __uint32_t bits; float value; }; };
        __global__ void k(S* s) { __asm__ __volatile__("" ::: "memory"); s->value = __builtin_inff(); }""",
    "extern template from a macro": """#include <string>
        enum Kind { SMALL, LARGE };
        template <Kind> void run(const std::string&);
        #define INSTANCE(kind) template void run<kind>(const std::string&)
        extern INSTANCE(SMALL);
        __global__ void k(int* out) { *out = SMALL; }""",
    "half with no header": "__global__ void k(half* x) {}",
    "random numbers": "#include <curand_kernel.h>\n__global__ void k(curandState* s) { curand_init(1, 0, 0, s); }",
}


@pytest.mark.parametrize("case", PROGRAMS)
def test_host_code_is_ignored(build, case):
    artifact = build(PROGRAMS[case].replace("KERNEL", KERNEL))
    assert [kernel.name for kernel in artifact.kernels] == ["k"]
    assert not artifact.variables


@pytest.mark.parametrize("case", PROGRAMS)
def test_lines_are_kept(refusal, case):
    source = PROGRAMS[case].replace("KERNEL", KERNEL) + "\n__global__ void last() { missing(); }"
    errors = [(one["file"], one["line"]) for one in refusal(source).diagnostics if "missing" in one["message"]]
    assert errors == [("kernel.cu", source.count("\n") + 1)]


def test_pytorch_types(build):
    source = """#include <torch/extension.h>
    template <class T> __global__ void k(torch::PackedTensorAccessor32<T, 2, torch::RestrictPtrTraits> a, T* sum) {
        at::acc_type<T, true> total = 0;
        CUDA_KERNEL_LOOP(i, a.size(0)) total += a[i][0] * a[i][1] + 1;
        gpuAtomicAdd(sum, T(WARP_SHFL_DOWN(total, 1)));
    }"""
    accessor, total = build(source, ["k<at::Half>"]).kernels[0].params
    assert [(one.name, one.offset) for one in accessor.type.members] == [("data_", 0), ("sizes_", 8), ("strides_", 16)]
    assert total.type.dtype == accessor.type.members[0].type.dtype == "float16"


@pytest.mark.parametrize("saved", [lambda text: "\ufeff" + text, lambda text: text + "\0", lambda text: text + "\x1a"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_files_as_saved(build, refusal, saved, newline):
    source = "// Gr\ufffd\ufffde\n#define ONE \\ \n 1\nint main() {\n}\n__global__ void k(int* out) { *out = ONE; }"
    assert build(saved(source.replace("\n", newline))).image == build(source).image
    assert "line 6" in refusal(saved(source.replace("= ONE", "= TWO").replace("\n", newline))).detail


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        (KERNEL.encode("utf-16").decode(errors="replace"), "UTF-16"),
        (KERNEL.encode("utf-16-be").decode(errors="replace"), "UTF-16"),
        (f"\n\0{KERNEL}", "line 2: the text has a NUL"),
        (KERNEL.replace("= 1", "=\u00a01"), "U+00A0 NO-BREAK SPACE"),
        (KERNEL.replace("1", "\u22121"), "U+2212 MINUS SIGN"),
        (f"```cuda\n{KERNEL}```", "Markdown fence"),
        ("__global__ void k(flaot* x) {}", 'line 1: identifier "flaot" is undefined'),
        ("__global__ void k() { struct L { void f() {} };\ntypo(); }", 'line 2: identifier "typo"'),
        ("this is not C++", "line 1"),
        (f"void f() {{\n{KERNEL}", "line"),
        (f"struct S {{}}\n{KERNEL}", "line"),
        ("__global__ void k() { k<<<1, 1>>>(); }", '"steps"'),
        ("texture<float> t;\n__global__ void k(float* x) { *x = t.x; }", "texture and surface references"),
        ("__global__ void k(int n) { alloca(n); }", "array of a fixed size"),
        ("__global__ void k() { int a[TILE]; }", '"defines"'),
        ("struct S {\nstd::vector<int> v; };\n__global__ void k(S s) {}", "std::vector is a host type"),
        ("const int* table;\n__global__ void k(int* x) { *x = *table; }", "line 1: this is a host variable"),
        ("__global__ void k(int2* x) { *x = {.x = 1, .y = 2}; }", "-std=c++20"),
        ("__device__ int unused() { return typo; }", "typo"),
        ("struct S {\nflaot x; };\n__global__ void k(S s) {}", 'line 2: identifier "flaot"'),
        ("__device__ int f();\n__global__ void k(int* x) { *x = f(); }", "never defined"),
    ],
)
def test_the_cause_is_named(refusal, source, cause):
    assert cause in refusal(source).detail


def test_headers_are_found_as_files_would_be(build, stored):
    headers = {
        "lib/a.cuh": '#pragma once\n#include "b.cuh"\n#include "../c.h"\n#include <iostream>\nvoid show() { std::cout; }',
        "lib/b.cuh": "#ifndef B\n#define B\nconst int b = 1;\n#endif",
        "b.cuh": "#error the wrong one",
        "c.h": "const int c = 20;",
        "d.h": "const int d = 300;",
        "e.h": "const int e = 4000;",
        "table.inc": "50000,",
        "unused.h": "\0",
    }
    source = """#include "./lib/a.cuh"
    #include <lib\\a.cuh>
    #if __has_include("deep/d.h")
    #include "deep/d.h"
    #endif
    constexpr int table[] = {
    #include "table.inc"
    };
    int host_table[] = {
    #include "table.inc"
    };
    const int first = table[0];
    __global__ void k(int* out) { *out = b + c + d + first; }"""
    assert stored(build(source, headers=headers).ptx) == 50321
    computed = '#define NAME "e.h"\n#include NAME\n__global__ void k(int* out) { *out = e; }'
    assert stored(build(computed, headers={"e.h": headers["e.h"] + " int main() {}"}).ptx) == 4000


def test_errors_name_the_header(refusal):
    problem = refusal(f'#include "lib/a.h"\n{KERNEL}', headers={"lib/a.h": "int main() {}\n\n__global__ void j(T) {}"})
    assert problem.detail.startswith("lib/a.h line 3:")


def test_an_error_in_a_library_is_placed_at_its_use(refusal):
    source = "#include <cuda/std/array>\n\n__global__ void k() { cuda::std::array<void, 1> a; }"
    problem = refusal(source)
    assert problem.detail.startswith("kernel.cu line 3:") and "/cuda/std" not in problem.log


def test_a_headers_unused_device_function_may_need_a_missing_library(build, refusal):
    headers = {"util.h": "#include <cublas_v2.h>\n__device__ int op() { return CUBLAS_OP_T; }"}
    assert build(f'#include "util.h"\n{KERNEL}', headers=headers).kernels
    assert "CUBLAS_OP_T" in refusal(f'#include "util.h"\n{KERNEL.replace("1", "op()")}', headers=headers).detail


def test_line_information_is_the_users(build):
    ptx = build(f"#include <cuda_fp16.h>\n#include <torch/extension.h>\n#line 500\nint main() {{\n}}\n{KERNEL}").ptx
    assert set(re.findall(r"\.loc\s+\d+ (\d+)", ptx)) == {"6"} and '"/kernel.cu"' in ptx


def test_hopper_instructions_need_their_architecture(build, refusal):
    source = '__global__ void k() {\n\nasm volatile("wgmma.fence.sync.aligned;"); }'
    assert build(source, arch="sm_90a").kernels
    assert re.match(r'kernel.cu line 3: .*wgmma.fence.*"sm_90a"', refusal(source).detail)


def test_warnings_are_about_device_code(build):
    source = "const int size = 4;\nstatic __global__ void k() {\nint unused;\n}\nint main() { return size; }"
    artifact = build(f"{source}\n__device__ int f() {{ return sizeof size; }}")
    assert [(one.severity, one.line) for one in artifact.diagnostics] == [("warning", 3)]
    assert artifact.log.count("warning") == 1


def test_a_device_variable_may_be_defined_in_another_file(build, refusal):
    source = "extern __constant__ float scale;\n__global__ void k(float* x) { *x *= scale; }"
    assert [variable.name for variable in build(source).variables] == ["scale"]
    assert refusal(source.replace("__constant__", "const"), options=("-w",))


def test_a_header_may_be_named_like_the_main_file(refusal):
    problem = refusal('#include "kernel.cu"', headers={"kernel.cu": "\n__global__ void k(T) {}"})
    assert problem.detail.startswith("./kernel.cu line 2")


def test_an_include_in_a_branch_not_taken_moves_no_line(refusal):
    source = "#ifdef X\n#include <torch/torch.h>\n#include <cub/cub.cuh>\n#endif\n__global__ void k() { cub; }"
    assert "line 5" in refusal(source).detail


@pytest.mark.parametrize(("arch", "instructions"), [("sm_80", 0), ("sm_90", 2)])
def test_dependent_launch_calls_act_where_the_architecture_has_them(build, arch, instructions):
    source = "__global__ void k() { cudaGridDependencySynchronize(); cudaTriggerProgrammaticLaunchCompletion(); }"
    for options in ((), ("-G",)):
        assert build(source, arch=arch, options=options).ptx.count("griddepcontrol") == instructions


def test_cub_has_its_iterators_and_all_its_block_primitives(build):
    source = """#include <cub/cub.cuh>
    __global__ void k(int* x) {
        cub::CacheModifiedInputIterator<cub::LOAD_CG, int> in(x);
        cub::CacheModifiedOutputIterator<cub::STORE_CS, int> out(x);
        out[0] = cub::ArgIndexInputIterator<int*>(x)[2].key + in[1];
        x[1] = sizeof(cub::BlockRunLengthDecode<int, 32, 1, 1>::TempStorage);
    }"""
    ptx = build(source).ptx
    assert "ld.cg" in ptx and "st.cs" in ptx


def test_a_packed_parameter_is_described_as_packed(build):
    source = (
        "typedef struct { char c; int i; } __attribute__((packed)) S;\n__global__ void k(S s, int* x) { *x = s.i; }"
    )
    assert [one.offset for one in build(source).kernels[0].params[0].type.members] == [0, 1]
