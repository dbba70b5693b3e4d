"""What a kernel does wrong is a Fault that says where, and what the device cannot do is refused by name."""

import numpy as np
import pytest

from cpu.cpu_kit import HEADER, Call, compile_source, kernel, run
from launchbay.devices.base import Fault
from launchbay.protocol.errors import InvalidLaunch, OutOfMemory, Unsupported


def fault_of(source, *args, **geometry):
    with pytest.raises(Fault) as caught:
        run(source, *args, **geometry)
    assert not caught.value.fatal
    return caught.value


def ptx_kernel(body, before=""):
    return f"{HEADER}{before}\n.entry k() {{\n.reg .b64 w; .reg .b32 t;\n{body}\nret; }}"


@pytest.mark.parametrize("statement", ["x[at] = 1", "x[0] = x[at]", "atomicAdd(x + at, 1)", "x[0] = __ldg(x + at)"])
@pytest.mark.parametrize("index", [5, -1, 200])
def test_access_outside_an_array_has_its_address_line_and_thread(statement, index):
    source = f"""extern "C" __global__ void k(int* x, int index) {{
        int at = blockIdx.y == 70 && threadIdx.x == 3 && threadIdx.z == 1 ? index : 0;
        {statement};
    }}"""
    call = Call([np.zeros(5, "i4"), index], (1, 80), (64, 2, 2))
    with pytest.raises(Fault) as caught:
        call.on_cpu(compile_source(source))
    fault = caught.value
    assert (fault.address - call.addresses[0], fault.file, fault.line) == (4 * index, "kernel.cu", 3)
    assert (fault.thread, fault.block) == ((3, 0, 1), (0, 70, 0))


def test_vector_across_the_end_gives_the_first_byte_outside():
    call = Call([np.zeros(6, "f4")], block=2)
    with pytest.raises(Fault) as caught:
        call.on_cpu(compile_source(kernel("float4* x", "x[threadIdx.x] = {1, 2, 3, 4};")))
    assert (caught.value.address - call.addresses[0], caught.value.thread) == (24, (1, 0, 0))


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("*(int*)((char*)x + x[0]) = 1;", "misaligned write of 4 bytes"),
        ("__shared__ volatile int s[8]; s[x[0] * 8] = 1;", "offset 32 of the block's 32 bytes of shared"),
        ("__shared__ volatile int s[8]; x[1] = s[-x[0]];", "offset -4 of the block's"),
        ("extern __shared__ int d[]; d[x[0]] = 1;", "the block's 0 bytes"),
        ("volatile int own[4]; own[x[0] * 4] = 1;", "local memory"),
        ("x[0] = table[x[0] * 4];", "outside the kernel's parameters and constants"),
        ('asm volatile("st.u32 [%0], 1;" :: "l"(table));', "read-only"),
        ("__trap();", "trap"),
        ("assert(x[0] == 0);", "Assertion `x[0] == 0` failed"),
        ("((void (*)())(size_t)x[0])();", "not to a function"),
        ("free(x);", "malloc did not return"),
        ('printf("%s", (char*)(size_t)x[0]);', "illegal address 0x1"),
        ("x[0] = deep(x);", "stack overflow"),
        ("if (threadIdx.x) __syncwarp(); else __syncthreads(); x[0] = 0;", "deadlock"),
        ('asm volatile("bar.sync 1, 64;");', "deadlock"),
    ],
)
def test_faults_without_an_address(body, message):
    before = """__constant__ int table[4] = {1, 2, 3, 4};
        __device__ __noinline__ int deep(volatile int* x) { return *x ? deep(x) * *x + 1 : 0; }"""
    fault = fault_of(kernel("int* x", body, before), np.ones(2, "i4"), block=2)
    assert message in fault.message and fault.address is None and fault.line in (2, 3)


def test_module_variables_have_bounds():
    fault = fault_of(kernel("int i", "first[i] = second[0];", "__device__ int first[4], second[4];"), 4)
    assert "illegal write" in fault.message


def test_null_pointer():
    assert fault_of(kernel("int* x", "x[2] = 1;"), np.uint64(0)).address == 8


@pytest.mark.parametrize("options", [(), ("-G",)])
def test_line_is_the_users_and_not_the_toolkits(options):
    source = """#include <cuda_fp16.h>
    __device__ void bump(half* x) {
        atomicAdd(x + 9, half(1));
    }
    extern "C" __global__ void k(half* x) { bump(x); }"""
    fault = fault_of(source, np.zeros(2, "f2"), options=options)
    assert (fault.file, fault.line) == ("kernel.cu", 3)


def test_ptx_without_line_information_gives_its_own_line():
    with pytest.raises(Fault) as caught:
        Call([]).on_cpu(ptx_kernel("mov.u64 w, 0;\nst.u32 [w], t;"))
    assert (caught.value.file, caught.value.line) == (None, 8)


def test_only_a_kernel_that_can_reach_it_is_unsupported():
    ptx = compile_source("""
    __device__ __noinline__ void clear(float* c) { asm volatile("wgmma.fence.sync.aligned;"); *c = 0; }
    extern "C" __global__ void tensor(float* c) { clear(c); }
    extern "C" __global__ void texel(float* c, cudaTextureObject_t t) { *c = tex1Dfetch<float>(t, 0); }
    extern "C" __global__ void k(float* c) { *c = 7; }""")
    c = np.zeros(256, "f4")
    assert Call([c]).on_cpu(ptx)[0][0] == 7
    with pytest.raises(Unsupported, match=r"tensor cores.*wgmma\.fence"):
        Call([c], kernel="tensor").on_cpu(ptx)
    with pytest.raises(Unsupported, match=r"textures.*tex\.1d"):
        Call([c, np.uint64(0)], kernel="texel").on_cpu(ptx)


@pytest.mark.parametrize(
    ("body", "before", "error", "message"),
    [
        ("mov.u32 t, %clusterid.x;", "", Unsupported, "%clusterid.x"),
        ("barrier.cluster.arrive;", "", Unsupported, "clusters"),
        ("add.strange.u32 t, t, t;", "", Unsupported, "add.strange.u32"),
        ("call elsewhere;", ".extern .func elsewhere();", Unsupported, "elsewhere"),
        (".local .b8 big[1000000000000];", "", InvalidLaunch, "local memory"),
        (".shared .b8 big[1000000000000]; mov.u64 w, big;", "", InvalidLaunch, "shared memory"),
        ("", ".global .b64 big[1000000000][1000000000];", OutOfMemory, "free"),
        ("call f;", ".func f() { .local .b8 big[1000000000000]; ret; }", Fault, "stack overflow"),
        ("alloca.u64 w, 1000000000000;", "", Fault, "stack overflow"),
    ],
)
def test_refusals(body, before, error, message):
    with pytest.raises(error) as caught:
        Call([], block=1024).on_cpu(ptx_kernel(body, before))
    assert message in str(caught.value.message if error is Fault else caught.value)


def test_registers_that_are_only_declared_cost_nothing():
    body = ".reg .b64 %many<4000000000>; mov.u64 %many3999999999, 16; ld.u32 t, [%many3999999999];"
    with pytest.raises(Fault) as caught:
        Call([], block=1024).on_cpu(ptx_kernel(body))
    assert caught.value.address == 16
