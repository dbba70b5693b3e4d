"""Kernels that use the corners of C++, the number types and the toolkit, through the server and against NumPy."""

import math
from fractions import Fraction
from statistics import NormalDist

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from cpu.cpu_kit import GROUPS, ID, kernel
from launchbay import zeros

pytestmark = pytest.mark.filterwarnings("ignore:compiler. Stack size")
BUILDS = pytest.mark.parametrize("options", [[], ["-G"]], ids=["optimised", "debug"])


@BUILDS
def test_quicksort_of_a_local_array(served, rng, options):
    source = kernel("short* x", ID + """
        short v[23];
        memcpy(v, x + i * 23, sizeof v); sort(v, v + 22); memcpy(x + i * 23, v, sizeof v);""",
        """__device__ void sort(short* low, short* high) {
            if (low >= high) return;
            short* split = low;
            for (short* p = low; p < high; p++) if (*p < *high) std::swap(*p, *split++);
            std::swap(*split, *high); sort(low, split - 1); sort(split + 1, high);
        }""")  # fmt: skip
    x = rng.integers(-999, 999, (40, 23), "i2")
    assert_array_equal(served(source, x, block=40, options=options)["x"], np.sort(x))


@BUILDS
def test_expression_trees_with_virtual_bases(served, options):
    source = kernel("long long* y", ID + "Node* n = grow(t % 5, t); y[t] = n->value(); delete n;", """
        struct Node { __device__ virtual long long value() = 0; __device__ virtual ~Node() {} };
        struct Tag { signed char sign = -1; __device__ virtual int tag() { return sign; } };
        struct Leaf : Tag, virtual Node {
            int v; __device__ Leaf(int v) : v(v) {} __device__ long long value() { return v * tag(); } };
        struct Sum : virtual Node {
            Node *a, *b; __device__ Sum(Node* a, Node* b) : a(a), b(b) {} __device__ ~Sum() { delete a; delete b; }
            __device__ long long value() { return a->value() + 2 * b->value(); } };
        __device__ Node* grow(int d, int v) {
            return d ? (Node*)new Sum(grow(d - 1, v), grow(d - 1, v)) : new Leaf(v); }""")  # fmt: skip
    t = np.arange(35)
    assert_array_equal(served(source, zeros(35), block=35, options=options)["y"], -t * 3 ** (t % 5))


@BUILDS
def test_member_pointers_and_tables_of_strings(served, options):
    source = kernel("int* y", ID + """
        int (Pair::*methods[])(char) const = {&Pair::sum, &Pair::gap};
        Pair p{short(-t), 2.5 * t};
        y[t] = (p.*methods[t % 2])(entries[t % 3].name[1]) + entries[t % 3].f(*entries[t % 3].at);""", """
        struct Pair { short a; double b;
            __device__ int sum(char c) const { return a + b + c; } __device__ int gap(char c) const { return a - c; } };
        __device__ int twice(int v) { return 2 * v; } __device__ int minus(int v) { return -v; }
        __device__ int numbers[] = {5, 6, 7};
        struct Entry { const char* name; int (*f)(int); int* at; };
        __constant__ Entry entries[] = {{"ab", twice, numbers + 2}, {"cd", minus, numbers}, {"ef", twice, numbers + 1}};
        """)  # fmt: skip
    t = np.arange(12)
    letter = 98 + t % 3 * 2
    expected = np.where(t % 2, -t - letter, 1.5 * t // 1 + letter) + np.array([14, -5, 12])[t % 3]
    assert_array_equal(served(source, zeros(12), block=12, options=options)["y"], expected)


@BUILDS
def test_unions_bit_fields_and_packed_structs(served, rng, options):
    source = kernel("int4* y, const Packed* x", ID + """
        Word w; w.f = x[i].f;
        y[i] = {w.parts.exponent, w.parts.low, w.bytes[i % 4], x[i].tag};""", """
        union Word { float f; signed char bytes[4]; struct { int low : 5, : 18; unsigned exponent : 8; } parts; };
        struct __attribute__((packed)) Packed { signed char tag; float f; };""")  # fmt: skip
    x = np.zeros(50, [("tag", "i1"), ("f", "f4")])
    x["tag"], x["f"] = rng.integers(-99, 99, 50), rng.standard_normal(50)
    bits, i = x["f"].copy().view("i4"), np.arange(50)
    expected = [bits >> 23 & 255, bits << 27 >> 27, bits.view("i1")[4 * i + i % 4], x["tag"]]
    assert_array_equal(served(source, zeros(200), x, block=50, options=options)["y"], np.ravel(expected, "F"))


@BUILDS
def test_variadic_function(served, options):
    source = kernel("double* y", ID + "y[t] = sum(0) + (t % 2 ? sum(1, t, 0.5) : sum(2, 3, 2.0, -t, 0.25));",
        """#include <cstdarg>
        __device__ __noinline__ double times(int a, double b) { return a * b; }
        __device__ __noinline__ double sum(int pairs, ...) {
            va_list list; va_start(list, pairs);
            double total = 0;
            while (pairs--) { int a = va_arg(list, int); total += times(a, va_arg(list, double)); }
            va_end(list);
            return total;
        }""")  # fmt: skip
    t = np.arange(20)
    assert_array_equal(served(source, zeros(20), block=20, options=options)["y"], np.where(t % 2, t / 2, 6 - t / 4))


def test_aligned_blocks_of_the_heap(served):
    source = kernel("int* y", ID + """
        volatile int* p = (int*)__nv_aligned_device_malloc(40, 16 << t % 8);
        p[9] = t; __syncthreads();
        y[t] = p[9] + size_t(p) % (16 << t % 8);
        free((int*)p); __syncthreads();
        if (!t) y[0] += !malloc(8 << 20);""")  # fmt: skip
    assert_array_equal(served(source, zeros(40), block=40)["y"], np.arange(40))


def test_vector_atomics_and_elections_of_sm_90(served):
    source = kernel("float4* total, float4* seen, int* leaders", ID + """
        asm volatile("griddepcontrol.wait;");
        seen[t] = atomicAdd(total, make_float4(1, 2, t, -1));
        auto tile = cg::tiled_partition<8>(cg::this_thread_block());
        leaders[t] = cg::invoke_one_broadcast(tile, [&] { return t; });""", GROUPS)  # fmt: skip
    result = served(source, zeros(4), zeros((64, 4)), zeros(64), block=64, arch="sm_90")
    assert result["total"].tolist() == [64, 128, 2016, -64]
    assert_array_equal(np.sort(result["seen"][:, 1]), 2 * np.arange(64))
    assert_array_equal(result["leaders"], np.arange(64) // 8 * 8)


def test_gotos_into_a_loop(served):
    source = kernel("int* y", ID + """
        int n = (t + 3) / 4, v = 1;
        if (!t) goto done;
        switch (t % 4) {
            case 0: do { v = v * 3 % 1009;
            case 3: v = v * 3 % 1009;
            case 2: v = v * 3 % 1009;
            case 1: v = v * 3 % 1009; } while (--n);
        }
        done: y[t] = __shfl_xor_sync(~0u, v, 1);""")  # fmt: skip
    assert served(source, zeros(64), block=64)["y"].tolist() == [pow(3, t ^ 1, 1009) for t in range(64)]


@BUILDS
def test_signed_division_in_128_bits(served, rng, options):
    source = kernel("long long* y, double* f, const long long* x", ID + """
        __int128 a = (__int128)x[3 * i] * x[3 * i + 1], b = x[3 * i + 2] >> i;
        y[4 * i] = a / b; y[4 * i + 1] = a % b; y[4 * i + 2] = a >> (2 * i);
        y[4 * i + 3] = __mul64hi(x[3 * i], x[3 * i + 1]); f[i] = a;""")  # fmt: skip
    x = rng.integers(-(2**63), 2**63, (50, 3))
    result = served(source, zeros((50, 4)), zeros(50), x, block=50, options=options)
    for i, (p, q, r) in enumerate(x.tolist()):
        a, b = p * q, r >> i
        quotient = int(Fraction(a, b))
        expected = [quotient, a - quotient * b, a >> 2 * i, a >> 64]
        assert result["y"][i].view("u8").tolist() == [value % 2**64 for value in expected]
        assert result["f"][i] == float(a)


@pytest.mark.parametrize(("pair", "dtype"), [("half2", np.float16), ("__nv_bfloat162", ml_dtypes.bfloat16)])
def test_pairs_of_short_floats(served, rng, pair, dtype):
    source = kernel(f"{pair}* y, {pair}* total, const {pair}* x", ID + """
        auto a = x[i], b = __lowhigh2highlow(__shfl_xor_sync(~0u, a, 1));
        y[i] = __hfma2_relu(a, b, a); y[64 + i] = __hmax2(__habs2(a), -b); y[128 + i] = __hgt2(a, b);
        y[192 + i] = h2floor(a); y[256 + i] = a / b; y[320 + i] = h2exp(a); y[384 + i] = h2rsqrt(__habs2(a));
        atomicAdd(total, __hgt2(a, b)); atomicAdd(&total[1].y, __hgt2(a, b).x);""",
        "#include <cuda_fp16.h>\n#include <cuda_bf16.h>")  # fmt: skip
    x = rng.standard_normal((64, 2)).astype(dtype)
    a = x.astype("f8")
    b = a[np.arange(64) ^ 1, ::-1]
    result = served(source, zeros((7, 64, 2)), zeros(4), x, block=64)
    y = result["y"].astype("f8")
    assert_array_equal(y[:4], np.array([np.maximum(a * b + a, 0), np.maximum(abs(a), -b), a > b, a // 1]).astype(dtype))
    assert_allclose(y[4:], [a / b, np.exp(a), abs(a) ** -0.5], rtol=float(ml_dtypes.finfo(dtype).eps))
    assert result["total"].tolist() == [*(a > b).sum(0), 0, (a > b).sum(0)[0]]


@pytest.mark.parametrize("arch", ["sm_80", "sm_90"])
def test_eight_bit_floats(served, rng, arch):
    source = kernel("float4* y, __nv_fp8_e5m2* z, const float4* x", ID + """
        y[i] = float4(__nv_fp8x4_e4m3(x[i])); z[i] = __nv_fp8_e5m2(x[i].x);""", "#include <cuda_fp8.h>")  # fmt: skip
    x = (rng.standard_normal((200, 4)) * 10 ** rng.uniform(-4, 3, (200, 4))).astype("f4")
    result = served(source, zeros((200, 4)), zeros(200), x, block=200, arch=arch)
    assert_array_equal(result["y"], x.clip(-448, 448).astype(ml_dtypes.float8_e4m3fn).astype("f4"))
    assert_array_equal(result["z"], x[:, 0].astype(ml_dtypes.float8_e5m2))


@pytest.mark.parametrize(("real", "dtype"), [("float", "f4"), ("double", "f8")])
def test_special_values_of_the_maths_library(served, real, dtype):
    source = kernel(f"{real}* y, const {real}* x", ID + f"""
        {real} a = x[blockIdx.x], b = x[t]; y += 8 * i;
        y[0] = pow(a, b); y[1] = fmod(a, b); y[2] = atan2(a, b); y[3] = hypot(a, b);
        y[4] = nextafter(a, b); y[5] = cbrt(a); y[6] = log1p(a); y[7] = tan(a);""")  # fmt: skip
    x = np.array([0, -0.0, 1, -1, 0.5, -2, 3, -7.25, 1e-40, 1e30, -1e22, np.inf, -np.inf, np.nan], dtype)
    a, b = np.meshgrid(x.astype("f8"), x.astype("f8"), indexing="ij")
    with np.errstate(all="ignore"):
        binary = [a**b, np.fmod(a, b), np.arctan2(a, b), np.hypot(a, b), np.nextafter(x[:, None], x)]
        expected = np.stack([*binary, np.cbrt(a), np.log1p(a), np.tan(a)], 2).astype(dtype)
    y = served(source, zeros((14, 14, 8)), x, grid=14, block=14)["y"]
    assert_allclose(y, expected, rtol=4 * np.finfo(dtype).eps, atol=np.finfo(dtype).smallest_subnormal)
    assert_array_equal(np.signbit(y[expected == 0]), np.signbit(expected[expected == 0]))


@pytest.mark.parametrize(("real", "rtol"), [("float", 2e-5), ("double", 1e-12)])
def test_special_functions(served, rng, real, rtol):
    source = kernel(f"{real}* y, const float* x", ID + f"""
        {real} a = x[i]; int q; y += 8 * i;
        y[0] = erfinv(a); y[1] = lgamma(40 * a); y[2] = tgamma(9 * a); y[3] = erfc(8 * a);
        sincospi(4 * a, y + 4, y + 5); y[6] = remquo(1024 * a, {real}(3), &q); y[7] = frexp(a, &q) + q;""")  # fmt: skip
    x = (rng.integers(-500, 500, 100) / 512 + 1 / 1024).astype("f4")
    expected = [
        [
            *(NormalDist().inv_cdf((a + 1) / 2) / 2**0.5, math.lgamma(40 * a), math.gamma(9 * a), math.erfc(8 * a)),
            *(math.sin(4 * a * math.pi), math.cos(4 * a * math.pi), math.remainder(1024 * a, 3), sum(math.frexp(a))),
        ]
        for a in x.tolist()
    ]
    assert_allclose(served(source, zeros((100, 8)), x, block=100)["y"], expected, rtol=rtol)


def test_interval_arithmetic(served, rng):
    source = kernel("double2* y, const double2* x", ID + """
        double a = x[i].x, b = x[i].y; y += 4 * i;
        y[0] = {__dadd_rd(a, b), __dadd_ru(a, b)}; y[1] = {__dmul_rd(a, b), __dmul_ru(a, b)};
        y[2] = {__ddiv_rd(a, b), __ddiv_ru(a, b)}; y[3] = {__fma_rd(a, b, a), __fma_ru(a, b, a)};""")  # fmt: skip
    x = rng.standard_normal((99, 2)) * 10 ** rng.uniform(-160, 150, (99, 2))
    for pair, rows in zip(x.tolist(), served(source, zeros((99, 4, 2)), x, block=99)["y"].tolist(), strict=True):
        a, b = map(Fraction, pair)
        for exact, (low, high) in zip([a + b, a * b, a / b, a * b + a], rows, strict=True):
            assert low <= exact <= high and high == (low if low == exact else math.nextafter(low, math.inf))


def test_philox_gives_its_published_answer(served):
    source = kernel("uint4* y", "curandStatePhilox4_32_10_t s; curand_init(0, 0, 0, &s); *y = curand4(&s);",
        "#include <curand_kernel.h>")  # fmt: skip
    assert served(source, zeros(4), block=1)["y"].tolist() == [0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8]


@pytest.mark.parametrize("state", ["curandState", "curandStateMRG32k3a"])
def test_random_streams_skip_ahead(served, state):
    source = kernel("unsigned* y, float* normal, unsigned* poisson", ID + f"""
        {state} a, b; curand_init(7, i, 0, &a); curand_init(7, i, t % 9, &b);
        for (int j = 0; j < t % 9; j++) curand(&a);
        y[i] = curand(&a) - curand(&b); normal[i] = curand_normal(&a); poisson[i] = curand_poisson(&a, 100);""",
        "#include <curand_kernel.h>")  # fmt: skip
    result = served(source, zeros(1024), zeros(1024), zeros(1024), grid=4, block=256)
    assert not result["y"].any() and np.unique(result["normal"]).size == 1024
    assert_allclose([result["normal"].std(), result["poisson"].mean() / 100, result["poisson"].std() / 10], 1, rtol=0.1)


def test_standard_complex_numbers_and_containers(served, rng):
    source = kernel("double2* z", ID + """
        using C = cuda::std::complex<double>;
        cuda::std::array<C, 3> terms{C(z[i].x, z[i].y)};
        terms[1] = exp(terms[0]) / sqrt(terms[0]); terms[2] = pow(terms[0], C(1, 2));
        cuda::std::optional<C> pick; if (i % 4 < 3) pick = terms[i % 4];
        C v = pick.value_or(log(terms[0])); z[i] = {v.real(), v.imag()};""",
        "#include <cuda/std/complex>\n#include <cuda/std/array>\n#include <cuda/std/optional>")  # fmt: skip
    z = rng.standard_normal(120).view("c16")
    expected = np.choose(np.arange(60) % 4, [z, np.exp(z) / np.sqrt(z), z ** (1 + 2j), np.log(z)])
    assert_allclose(served(source, z, block=60)["z"], expected, rtol=1e-13)


def test_atomic_references_of_every_width(served, rng):
    source = kernel("unsigned char* bytes, short* shorts, double* reals, const int* x", ID + """
        Ref<unsigned char>(bytes[i % 3]).fetch_add(x[i]); Ref<short>(shorts[i % 3]).fetch_min(-x[i]);
        Ref<double>(reals[0]).fetch_sub(x[i], cuda::memory_order_relaxed); Ref<double>(reals[1]).fetch_max(x[i]);""",
        "#include <cuda/atomic>\ntemplate <class T> using Ref = cuda::atomic_ref<T, cuda::thread_scope_device>;",
    )  # fmt: skip
    x = rng.integers(0, 999, (30, 3), "i4")
    result = served(source, zeros(4), zeros(4), zeros(2), x, grid=2, block=45)
    assert_array_equal(result["bytes"][:3], x.sum(0) % 256)
    assert_array_equal(result["shorts"][:3], -x.max(0))
    assert result["reals"].tolist() == [-x.sum(), x.max()]


def test_cache_hints_change_nothing(served):
    source = kernel("int* y, const int* x", ID + """
        cuda::annotated_ptr<const int, cuda::access_property::persisting> kept(x);
        cuda::annotated_ptr<const int, cuda::access_property> mixed(
            x, cuda::access_property(cuda::access_property::streaming{}, 0.5f));
        cuda::apply_access_property(x, 128, cuda::access_property::persisting{});
        asm volatile("prefetch.global.L2 [%0];" :: "l"(x));
        __builtin_assume(__isGlobal(x));
        __stwt(y + i, kept[i] + mixed[i] + __ldlu(x + i) + __ldcs(x + i));""",
        "#include <cuda/annotated_ptr>")  # fmt: skip
    x = np.arange(32, dtype="i4")
    assert_array_equal(served(source, zeros(32), x, block=32)["y"], 4 * x)


def test_printf_formats(served):
    source = kernel("", r"""
        char word[] = "local"; word[0] += threadIdx.x;
        printf("%-6s|%5.2s|%c|%+05d|%#x|%#o|%llu|%hd|%zu|%%|", word, "abc", 'q', -42, 255, 8, ~0ull, -3, sizeof word);
        printf("%8.3f|%e|%g|%G|%a|%lf|%*d|%f\n", 3.14159f, 1e-310, 1e5, 1e-10, 1.5, -0.0, 4, 7, INFINITY);""")  # fmt: skip
    assert served(source, block=1).stdout == (
        "local |   ab|q|-0042|0xff|010|18446744073709551615|-3|6|%|"
        "   3.142|1.000000e-310|100000|1E-10|0x1.8p+0|-0.000000|   7|inf\n"
    )
