"""Host code prints what nvcc 13.0's build with GCC 12 prints, or is refused at its line."""

import platform

import pytest

from launchbay import empty
from launchers.kit import ARGS, failure, solve

HEADERS = "#include <algorithm>\n#include <cmath>\n#include <iostream>\n#include <vector>\n#include <helper_cuda.h>\n"
COUNTED = "int made; struct Counter { Counter() { made += 10; } }; int next() { return ++made; }"
RANDOM = "struct Rng { unsigned s = 1; unsigned next() { s = s * 31 + 7; return s; } };"


def launch(before, body):
    """`before` is on line 6, and the body on line 9. n is 4."""
    return {"source": solve(body, f"{HEADERS}{before}\n"), "entry": "solve", "args": ARGS}


@pytest.mark.parametrize(
    ("before", "body", "printed"),
    [
        (f"{COUNTED} const Counter c; static const bool added = next();", "std::cout << made;", "11"),
        ("int made; static const bool added = [] { made = 4; return true; }();", "std::cout << made;", "4"),
        (
            f"#include <map>\n{COUNTED}\nstd::map<int, int (*)()> table = {{{{1, next}}, {{2, [] {{ return next(); }}}}}};",
            "std::cout << made;",
            "0",
        ),
        ("struct H { static inline int count = 3; };", "std::cout << (H::count += n);", "7"),
        (
            "struct Cache { int hits, cap, *self; Cache() : cap(4) { self = &hits; grow(); } void grow() { cap += hits + 1; } };"
            "Cache cache; Cache& local() { static Cache c; return c; }",
            '*cache.self += n; *local().self += 2; printf("%d %d %d %d", cache.hits, cache.cap, local().hits, local().cap);',
            "4 5 2 5",
        ),
        (
            "int made; struct Slot { int id; Slot() : id(made += 1) {} };",
            "std::vector<Slot> v(3); v.resize(5); std::vector<int> none; std::reverse(none.begin(), none.end());"
            "std::cout << v[0].id << v[2].id << v[4].id;",
            "135",
        ),
        ("", 'int length = printf("abc%d", n * 100); std::cout << length << (void*)0;', "abc40060"),
        (
            "const double PI = 3.14159265358979323846L;",
            'double s, c; sincos((n + 3) * 0.37, &s, &c); printf("%.17g %.17g %g %ld", c, acosh((n + 3) * 1.1), PI, 0x1eL);',
            "-0.85169098148656563 2.730124024967334 3.14159 30",
        ),
        (
            "__host__ __device__ int bits(int n) {\n#ifdef __CUDA_ARCH__\nreturn __popc(n);\n#else\nreturn 2;\n#endif\n}",
            "const int warpSize = 32; std::cout << bits(n) * warpSize;",
            "64",
        ),
        (
            f"{RANDOM} int i; int step(int& s, int by) {{ return s += by; }}"
            "int cached() { static int c = 0; if (!c) c = 80; return c; }"
            "int power(int n) { int p = 1, k = 0; for (int i = 0; p < n; i++) p *= 2, k++; n--; return p; }",
            'Rng a, b; int s = 1; printf("%u %u %d ", a.next(), b.next(), step(s, n));'
            'printf("%d %d %d %d %d", cached(), cached(), power(n), power(5), n);'
            'for (int j = 0, k = 0; j < 1; j++, k += j) printf(" %d %d", j, n++);',
            "38 38 5 80 80 4 8 4 0 4",
        ),
        (
            "#include <tuple>",
            'std::tuple<char, short, int> t{1, 2, n}; char b[8]; memcpy(b, &t, 8); printf("%d%d%d %zu", b[0], b[4], b[6], sizeof t);',
            "421 8",
        ),
        (
            "#include <mutex>\n#include <optional>\nstd::mutex m; std::once_flag once;",
            "std::lock_guard<std::mutex> lock(m); std::vector<int> v{1}; std::optional<int> o = n, none;"
            "for (int i = 0; i < 2; i++) std::call_once(once, [&] { v.insert(v.end(), {n, 2}); });"
            "std::sort(v.begin(), v.end(), [](int a, int b) { return a > b; }); for (int e : v) std::cout << e;"
            "std::cout << (o == 4) << (o != 4) << (none == 0);",
            "421100",
        ),
    ],
)
def test_it_prints_what_the_host_does(cpu, before, body, printed):
    assert cpu.launch(**launch(before, body)).stdout == printed


@pytest.mark.parametrize(
    ("before", "body", "variable"),
    [
        ("", "relu<<<1, 1>>>(x + n++, y + n, 1);", "n"),
        (COUNTED, 'printf("%d %d", next(), next());', "made"),
        ("int id() { static int c; return c++; } int twice() { return 2 * id(); }", "dim3 g(twice(), id());", "c"),
        ("", "int at = 0; auto take = [&](int k) { at += k; return at; }; dim3 g(take(1), take(n));", "at"),
        (RANDOM, "Rng r; make_uint2(r.next(), r.next());", "r"),
        ("int step(int& s, int by) { return s += by; }", "dim3 g(step(n, 1), n);", "n"),
        ("int step(int* s) { return *s += 2; }", "dim3 g(step(&n), step(&n));", "n"),
    ],
)
def test_arguments_whose_order_matters_are_refused(cpu, before, body, variable):
    error = failure(cpu, "unsupported", **launch(before, body))
    assert f'changes "{variable}"' in error.detail and error.line == 9


@pytest.mark.parametrize(
    ("before", "line"),
    [
        (f"{COUNTED}\nstruct H {{ static inline Counter c; }};", 7),
        (f"{COUNTED} struct H {{ static Counter c; }};\nCounter H::c;", 7),
        (f"{COUNTED}\n#define REGISTER(name) static Counter name##_counter;\nREGISTER(a)", 8),
        ("#include <map>\nint made; struct C { std::map<int, int> m; C() { made = 3; } }; C c;", 7),
    ],
)
def test_a_constructor_that_changes_other_variables_is_never_left_out(cpu, before, line):
    assert failure(cpu, "unsupported", **launch(before, "std::cout << made;")).line == line


@pytest.mark.parametrize(
    ("code", "said", "body"),
    [
        ("launcher_failed", "calls __expf", "std::cout << __expf(n);"),
        ("launcher_failed", "calls atomicAdd", "atomicAdd(&n, 1);"),
        ("launcher_failed", "calls __syncthreads", "__syncthreads();"),
        ("launcher_failed", "warpSize", "std::cout << n * warpSize;"),
        ("launcher_failed", "invalid device ordinal", "checkCudaErrors(cudaSetDevice(1));"),
        ("launcher_failed", "invalid argument", 'cudaFree(&n); getLastCudaError("freeing");'),
        (
            "unsupported",
            "equal elements",
            "int v[17]; for (int i = 0; i < 17; i++) v[i] = i; std::sort(v, v + 17, [](int a, int b) { return a % 2 < b % 2; });",
        ),
        ("unsupported", "long_double", "std::cout << (1.0L + 1e-18 * n > 1);"),
        ("unsupported", "long_double", "auto tiny = 1e-18l; std::cout << (1 + tiny * n > 1);"),
    ],
)
def test_what_a_host_would_not_do_is_refused(cpu, code, said, body):
    error = failure(cpu, code, **launch("", body))
    assert said in error.detail and error.line == 9


@pytest.mark.skipif(platform.machine() != "x86_64", reason="needs an x86 host")
def test_what_does_not_fit_is_as_on_the_host(cpu):
    body = """float v = -1.125f * n; printf("%u %lu %d %ld ", (unsigned)v, (size_t)v, int(v * -1e10f), long(v * -1e30));
    printf("%lu %u %d", size_t(n * 3e18), (1u << 8 * n) - 1, -3 * n >> 8 * n);"""
    printed = "4294967292 18446744073709551612 -2147483648 -9223372036854775808 12000000000000000000 0 -12"
    assert cpu.launch(**launch("", body)).stdout == printed


def test_the_last_error_is_kept_until_it_is_taken(cpu):
    body = """float* t; cudaMalloc(&t, 16); cudaFree(t); std::cout << cudaGetLastError();
    cudaFree(t); cudaFree(0); std::cout << cudaPeekAtLastError() << cudaGetLastError() << cudaGetLastError();
    cudaFreeHost(&n); std::cout << cudaGetLastError() << " ";
    cudaDeviceProp p; std::cout << cudaGetDeviceProperties(&p, 1) << cudaGetErrorName(cudaGetLastError());
    std::cout << " " << cudaGetErrorString(cudaErrorInvalidConfiguration);"""
    assert cpu.launch(**launch("", body)).stdout == "01101 101cudaErrorInvalidDevice invalid configuration argument"


def test_a_number_that_was_once_an_address_stays_a_number(cpu):
    source = """struct Seed { size_t value; };
    __global__ void put(size_t* y, size_t plain, Seed held) { y[0] = plain; y[1] = held.value; }
    void solve(size_t* y, size_t number) {
        printf("%zu", (size_t)y);
        put<<<1, 1>>>(y, number, Seed{number});
        cudaMemcpy(y + 2, &number, 8, cudaMemcpyHostToDevice);
    }"""
    address = int(cpu.launch(source=source, args=[empty(3), 0]).stdout)
    assert cpu.launch(source=source, args=[empty(3), address])["y"].tolist() == [address] * 3
