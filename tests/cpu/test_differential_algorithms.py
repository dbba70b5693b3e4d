"""Ordinary kernels give NumPy's results, and the GPU's."""

import hashlib
import zlib

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from cpu.cpu_kit import kernel

ID = "int t = threadIdx.x, i = blockIdx.x * blockDim.x + t;"


def floats(rng, *shape):
    return rng.uniform(-1, 1, shape).astype("f4")


def test_saxpy_with_a_grid_stride(launch, rng):
    source = kernel("float* y, const float* x, float a, int n", ID + """
        for (; i < n; i += gridDim.x * blockDim.x) y[i] = a * x[i] - y[i];""")  # fmt: skip
    x, y = floats(rng, 2, 5003)
    assert_allclose(launch(source, y, x, 1.7, x.size, grid=3, block=100)[0], 1.7 * x - y, atol=3e-7)


def test_tiled_matrix_product(launch, rng):
    source = """extern "C" __global__ void k(float* c, const float* a, const float* b, int n) {
        __shared__ float p[16][16], q[16][17];
        int tx = threadIdx.x, ty = threadIdx.y, x = blockIdx.x * 16 + tx, y = blockIdx.y * 16 + ty;
        float sum = 0;
        for (int at = 0; at < n; at += 16) {
            p[ty][tx] = y < n && at + tx < n ? a[y * n + at + tx] : 0;
            q[ty][tx] = x < n && at + ty < n ? b[(at + ty) * n + x] : 0;
            __syncthreads();
            for (int j = 0; j < 16; j++) sum += p[ty][j] * q[j][tx];
            __syncthreads();
        }
        if (x < n && y < n) c[y * n + x] = sum;
    }"""
    a, b = floats(rng, 2, 50, 50)
    assert_allclose(launch(source, a * 0, a, b, 50, grid=(4, 4), block=(16, 16))[0], a @ b, atol=1e-5)


def test_transpose(launch, rng):
    source = """extern "C" __global__ void k(short* out, const short* in, int rows, int columns) {
        __shared__ short tile[32][33];
        int x = blockIdx.x * 32, y = blockIdx.y * 32, t = threadIdx.x;
        for (int j = threadIdx.y; j < 32; j += 8)
            if (x + t < columns && y + j < rows) tile[j][t] = in[(y + j) * columns + x + t];
        __syncthreads();
        for (int j = threadIdx.y; j < 32; j += 8)
            if (y + t < rows && x + j < columns) out[(x + j) * rows + y + t] = tile[t][j];
    }"""
    a = rng.integers(-999, 999, (70, 45), "i2")
    assert_array_equal(launch(source, a.T * 0, a, 70, 45, grid=(2, 3), block=(32, 8))[0], a.T)


def test_work_efficient_scan(launch, rng):
    source = """extern "C" __global__ void k(int* x) {
        extern __shared__ int s[];
        int t = threadIdx.x, n = 2 * blockDim.x, step = 1;
        x += blockIdx.x * n;
        ((int2*)s)[t] = ((int2*)x)[t];
        for (int d = n / 2; d; d /= 2, step *= 2) {
            __syncthreads();
            if (t < d) s[step * (2 * t + 2) - 1] += s[step * (2 * t + 1) - 1];
        }
        if (!t) s[n - 1] = 0;
        for (int d = 1; d < n; d *= 2) {
            step /= 2;
            __syncthreads();
            int a = step * (2 * t + 1) - 1, b = a + step;
            if (t < d) { int v = s[a]; s[a] = s[b]; s[b] += v; }
        }
        __syncthreads();
        ((int2*)x)[t] = ((int2*)s)[t];
    }"""
    x = rng.integers(-99, 99, (5, 512), "i4")
    assert_array_equal(launch(source, x, grid=5, block=256, shared_bytes=2048)[0], x.cumsum(1) - x)


def test_bitonic_sort(launch, rng):
    source = kernel("float* x", ID + """
        __shared__ float s[256];
        s[t] = x[i];
        for (int size = 2; size <= 256; size *= 2)
            for (int j = size / 2; j; j /= 2) {
                __syncthreads();
                if ((t ^ j) > t && (s[t] > s[t ^ j]) == !(t & size)) { float v = s[t]; s[t] = s[t ^ j]; s[t ^ j] = v; }
            }
        __syncthreads();
        x[i] = s[t];""")  # fmt: skip
    x = floats(rng, 3, 256)
    assert_array_equal(launch(source, x, grid=3, block=256)[0], np.sort(x))


def test_insertion_sort_in_local_memory(launch, rng):
    source = kernel("signed char* x", ID + """
        signed char own[21];
        for (int n = 0; n < 21; n++) {
            int j = n;
            for (; j && own[j - 1] > x[i * 21 + n]; j--) own[j] = own[j - 1];
            own[j] = x[i * 21 + n];
        }
        memcpy(x + i * 21, own, 21);""")  # fmt: skip
    x = rng.integers(-128, 128, (150, 21), "i1")
    assert_array_equal(launch(source, x, grid=3, block=50)[0], np.sort(x))


def test_histogram(launch, rng):
    source = kernel("unsigned* bins, const unsigned char* x, int n", ID + """
        __shared__ unsigned own[256];
        own[t] = 0;
        __syncthreads();
        for (; i < n; i += gridDim.x * 256) atomicAdd(own + x[i], 1);
        __syncthreads();
        atomicAdd(bins + t, own[t]);""")  # fmt: skip
    x = rng.geometric(0.1, 30_000).astype("u1")
    assert_array_equal(launch(source, np.zeros(256, "u4"), x, x.size, grid=40, block=256)[0], np.bincount(x, None, 256))


@pytest.mark.parametrize("options", [(), ("--use_fast_math",), ("-G",)], ids=["plain", "fast", "debug"])
def test_softmax(launch, rng, options):
    source = """extern "C" __global__ void k(float* x, int n) {
        float *row = x + blockIdx.x * n, top = -1e30f, sum = 0;
        for (int j = threadIdx.x; j < n; j += 32) top = fmaxf(top, row[j]);
        for (int d = 16; d; d /= 2) top = fmaxf(top, __shfl_xor_sync(~0u, top, d));
        for (int j = threadIdx.x; j < n; j += 32) sum += row[j] = expf(row[j] - top);
        for (int d = 16; d; d /= 2) sum += __shfl_xor_sync(~0u, sum, d);
        for (int j = threadIdx.x; j < n; j += 32) row[j] /= sum;
    }"""
    x = 5 * floats(rng, 7, 100)
    (got, _) = launch(source, x, 100, grid=7, block=32, options=options, ulps=8)
    assert_allclose(got, np.exp(x) / np.exp(x).sum(1, keepdims=True), rtol=3e-6)


def test_stencil_in_three_dimensions(launch, rng):
    source = """extern "C" __global__ void k(double* out, const double* u, int n) {
        int x = blockIdx.x * 4 + threadIdx.x, y = blockIdx.y * 4 + threadIdx.y, z = blockIdx.z * 4 + threadIdx.z;
        if (min(x, min(y, z)) < 1 || max(x, max(y, z)) > n - 2) return;
        int i = (z * n + y) * n + x;
        out[i] = 0.1 * (u[i - 1] + u[i + 1] + u[i - n] + u[i + n] + u[i - n * n] + u[i + n * n]) - 0.6 * u[i];
    }"""
    u, inner = rng.random((11, 11, 11)), (slice(1, -1),) * 3
    expected = 0.1 * sum(np.roll(u, shift, axis) for shift in (1, -1) for axis in range(3)) - 0.6 * u
    assert_allclose(
        launch(source, u * 0, u, 11, grid=(3, 3, 3), block=(4, 4, 4))[0][inner], expected[inner], atol=1e-15
    )


def test_convolution_with_constant_weights(launch, rng):
    before = "__constant__ float weights[5] = {0.1f, -0.2f, 0.7f, 0.3f, 0.1f};"
    source = kernel("float* y, const float* x, int n", ID + """
        for (int j = max(0, 2 - i); j < min(5, n + 2 - i); j++)
            y[i] += weights[j] * x[i + j - 2];""", before)  # fmt: skip
    x = floats(rng, 300)
    expected = np.correlate(x, [0.1, -0.2, 0.7, 0.3, 0.1], "same")
    assert_allclose(launch(source, x * 0, x, 300, grid=3, block=100)[0], expected, atol=3e-7)


def test_n_body(launch, rng):
    source = kernel("float4* pull, const float4* bodies, int n", ID + """
        float4 me = bodies[i], sum = {};
        for (int j = 0; j < n; j++) {
            float4 b = bodies[j];
            float x = b.x - me.x, y = b.y - me.y, z = b.z - me.z, r = x * x + y * y + z * z + 0.01f;
            float f = b.w / (r * sqrtf(r));
            sum.x += x * f; sum.y += y * f; sum.z += z * f;
        }
        pull[i] = sum;""")  # fmt: skip
    bodies = floats(rng, 96, 4)
    apart = bodies[None, :, :3] - bodies[:, None, :3].astype("f8")
    expected = (apart * bodies[:, 3:] / ((apart**2).sum(2, keepdims=True) + 0.01) ** 1.5).sum(1)
    assert_allclose(launch(source, bodies * 0, bodies, 96, grid=2, block=48)[0][:, :3], expected, atol=1e-4)


def test_sparse_product(launch, rng):
    source = kernel("double* y, const int* rows, const int* columns, const double* values, const double* x", ID + """
        for (int j = rows[i]; j < rows[i + 1]; j++) y[i] += values[j] * __ldg(x + columns[j]);""")  # fmt: skip
    matrix, x = rng.random((200, 90)) * (rng.random((200, 90)) < rng.random((200, 1)) ** 3), rng.random(90)
    rows = np.append(0, np.count_nonzero(matrix, 1).cumsum()).astype("i4")
    args = np.zeros(200), rows, matrix.nonzero()[1].astype("i4"), matrix[matrix != 0], x
    assert_allclose(launch(source, *args, grid=2, block=100)[0], matrix @ x, rtol=1e-14)


def test_crc32(launch, rng):
    source = kernel("unsigned* out, const unsigned char* text", ID + """
        unsigned crc = ~0u;
        for (int j = 0; j < i; j++) {
            crc ^= text[j];
            for (int bit = 0; bit < 8; bit++) crc = crc >> 1 ^ (0xEDB88320 & -(crc & 1));
        }
        out[i] = ~crc;""")  # fmt: skip
    text = rng.integers(0, 256, 70, "u1")
    assert launch(source, np.zeros(70, "u4"), text, block=70)[0].tolist() == [zlib.crc32(text[:n]) for n in range(70)]


def test_sha1(launch, rng):
    source = kernel("unsigned* out, const unsigned* text", ID + """
        unsigned w[80] = {}, h[5] = {0x67452301, 0xEFCDAB89, 0x98BADCFE, 0x10325476, 0xC3D2E1F0};
        for (int j = 0; j < 4; j++) w[j] = __byte_perm(text[4 * i + j], 0, 0x0123);
        w[4] = 1u << 31; w[15] = 128;
        unsigned a = h[0], b = h[1], c = h[2], d = h[3], e = h[4];
        for (int j = 0; j < 80; j++) {
            if (j >= 16) w[j] = turn(w[j - 3] ^ w[j - 8] ^ w[j - 14] ^ w[j - 16], 1);
            unsigned f = j < 20 ? (b & c | ~b & d) + 0x5A827999 : j < 40 ? (b ^ c ^ d) + 0x6ED9EBA1
                       : j < 60 ? (b & c | b & d | c & d) + 0x8F1BBCDC : (b ^ c ^ d) + 0xCA62C1D6;
            f += turn(a, 5) + e + w[j];
            e = d; d = c; c = turn(b, 30); b = a; a = f;
        }
        unsigned last[] = {a, b, c, d, e};
        for (int j = 0; j < 5; j++) out[5 * i + j] = __byte_perm(h[j] + last[j], 0, 0x0123);""",
        "__device__ unsigned turn(unsigned x, int n) { return __funnelshift_l(x, x, n); }")  # fmt: skip
    text = rng.integers(0, 256, (40, 16), "u1")
    digests = launch(source, np.zeros((40, 20), "u1"), text, block=40)[0]
    assert digests.tobytes() == b"".join(hashlib.sha1(row).digest() for row in text)


def test_mandelbrot(launch):
    source = """extern "C" __global__ void k(int* out) {
        double p = threadIdx.x / 16.0 - 2, q = blockIdx.x / 16.0 - 1, x = 0, y = 0;
        int n = 0;
        for (; n < 60 && x * x + y * y < 4; n++) { double next = x * x - y * y + p; y = 2 * x * y + q; x = next; }
        out[blockIdx.x * 48 + threadIdx.x] = n;
    }"""
    c = np.arange(48) / 16 - 2 + 1j * (np.arange(32)[:, None] / 16 - 1)
    z, expected = c * 0, np.zeros(c.shape, "i4")
    for _ in range(60):
        inside = z.real**2 + z.imag**2 < 4
        z, expected = np.where(inside, z * z + c, z), expected + inside
    assert_array_equal(launch(source, expected * 0, grid=32, block=48)[0], expected)


def test_fourier_transform(launch, rng):
    source = kernel("float2* x, const float2* roots", ID + """
        __shared__ float2 s[128];
        for (int j = t; j < 128; j += 64) s[__brev(j) >> 25] = x[j];
        for (int half = 1; half < 128; half *= 2) {
            __syncthreads();
            int at = t / half * 2 * half + t % half;
            float2 w = roots[t % half * 64 / half], a = s[at], b = s[at + half];
            b = {b.x * w.x - b.y * w.y, b.x * w.y + b.y * w.x};
            s[at] = {a.x + b.x, a.y + b.y};
            s[at + half] = {a.x - b.x, a.y - b.y};
        }
        __syncthreads();
        for (int j = t; j < 128; j += 64) x[j] = s[j];""")  # fmt: skip
    x, roots = floats(rng, 256).view("c8"), np.exp(-2j * np.pi * np.arange(64) / 128).astype("c8")
    assert_allclose(launch(source, x, roots, block=64)[0], np.fft.fft(x), atol=1e-5)


def test_layer_norm(launch, rng):
    source = kernel("float* x", ID + """
        float v = x[i];
        v -= total(v) / 128;
        x[i] = v * rsqrtf(total(v * v) / 128 + 1e-5f);""", """
        __device__ __noinline__ float total(float v) {
            __shared__ float s[128];
            __syncthreads();
            s[threadIdx.x] = v;
            for (int d = 64; d; d /= 2) { __syncthreads(); if (threadIdx.x < d) s[threadIdx.x] += s[threadIdx.x + d]; }
            __syncthreads();
            return s[0];
        }""")  # fmt: skip
    x = floats(rng, 5, 128)
    expected = (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 1e-5)
    assert_allclose(launch(source, x, grid=5, block=128, ulps=4)[0], expected, atol=1e-6)


def test_binary_search(launch, rng):
    source = kernel("long long* x, const long long* sorted, int n", ID + """
        int low = 0, high = n;
        while (low < high) {
            int middle = (low + high) / 2;
            if (sorted[middle] < x[i]) low = middle + 1; else high = middle;
        }
        x[i] = low;""")  # fmt: skip
    x, keys = rng.integers(-(2**62), 2**62, 500), np.sort(rng.integers(-(2**62), 2**62, 777))
    assert_array_equal(launch(source, x, keys, 777, grid=5, block=100)[0], keys.searchsorted(x))


def test_modular_power_in_128_bits(launch, rng):
    source = kernel("unsigned long long* x, const unsigned long long* e, unsigned long long m", ID + """
        unsigned __int128 result = 1, base = x[i];
        for (auto rest = e[i]; rest; rest /= 2, base = base * base % m) if (rest & 1) result = result * base % m;
        x[i] = result;""")  # fmt: skip
    x, e, m = rng.integers(0, 2**64, 64, "u8"), rng.integers(0, 99, 64, "u8"), 2**64 - 59
    got = launch(source, x, e, np.uint64(m), block=64, options=("--device-int128",))[0]
    assert got.tolist() == [pow(int(base), int(power), m) for base, power in zip(x, e, strict=True)]


def test_quantised_dot_product(launch, rng):
    source = kernel("int* out, const int4* a, const char4* b", ID + """
        int4 v = a[i];
        for (int word : {v.x, v.y, v.z, v.w}) out[i] = __dp4a(word, *(const int*)b++, out[i]);""",
        "#include <cuda/std/initializer_list>")  # fmt: skip
    a, b = rng.integers(-128, 128, (64, 16), "i1"), rng.integers(-128, 128, 16, "i1")
    assert_array_equal(launch(source, np.zeros(64, "i4"), a, b, block=64)[0], a.astype("i4") @ b)


def test_edit_distance_by_wavefront(launch, rng):
    source = kernel("int* out, const char* a, const char* b", ID + """
        __shared__ int d[41][41];
        d[t][0] = d[0][t] = t;
        for (int wave = 2; wave <= 80; wave++) {
            __syncthreads();
            int u = wave - t;
            if (!t || u < 1 || u > 40) continue;
            d[t][u] = min(min(d[t - 1][u], d[t][u - 1]) + 1, d[t - 1][u - 1] + (a[t - 1] != b[u - 1]));
        }
        out[t] = d[t][40];""")  # fmt: skip
    a, b = rng.integers(0, 4, (2, 40), "i1")
    table = np.add.outer(np.arange(41), np.arange(41))
    for t, u in np.ndindex(40, 40):
        table[t + 1, u + 1] = min(table[t, u + 1] + 1, table[t + 1, u] + 1, table[t, u] + (a[t] != b[u]))
    assert_array_equal(launch(source, np.zeros(41, "i4"), a, b, block=41)[0], table[:, 40])


def test_breadth_first_search(launch, rng):
    source = kernel("int* depth, const int* edges", ID + """
        for (int level = 0;; level++) {
            bool found = false;
            if (atomicOr(depth + t, 0) == level)
                for (int j = 0; j < 2; j++) found |= atomicCAS(depth + edges[2 * t + j], -1, level + 1) == -1;
            if (!__syncthreads_or(found)) break;
        }""")  # fmt: skip
    edges, start = rng.integers(0, 300, (300, 2), "i4"), np.where(np.arange(300), -1, 0).astype("i4")
    expected = start.copy()
    for level in range(300):
        reached = edges[expected == level].ravel()
        expected[reached[expected[reached] < 0]] = level + 1
    assert_array_equal(launch(source, start, edges, block=300)[0], expected)
