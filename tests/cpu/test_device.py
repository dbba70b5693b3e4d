"""The Device interface: memory, modules, launch limits and printf."""

import contextlib
import ctypes
import gc
import tracemalloc

import numpy as np
import pytest

from cpu.cpu_kit import Call, compile_source, kernel, run
from launchbay.devices.base import ALIGNMENT, Fault, Launch
from launchbay.devices.cpu import CpuDevice
from launchbay.protocol.errors import InvalidLaunch, OutOfMemory, UnknownKernel, Unsupported

ONE = (1, 1, 1)


@pytest.fixture
def cpu():
    return CpuDevice("cpu:1")


def load(cpu, source):
    return cpu.load(compile_source(source).encode())


def pointers(*addresses):
    return [address.to_bytes(8, "little") for address in addresses]


def read_int(cpu, address):
    value = ctypes.c_int()
    cpu.copy_out(ctypes.addressof(value), address, 4)
    return value.value


def test_memory_is_counted_and_bounded(cpu):
    info = cpu.describe()
    assert (info.id, info.backend, info.clusters) == ("cpu:1", "cpu", False)
    addresses = [cpu.allocate(size) for size in (0, 1, 1000, 7)]
    assert len(set(addresses)) == 4 and not any(address % ALIGNMENT for address in addresses)
    assert cpu.describe().free_memory_bytes == info.memory_bytes - 1008
    with pytest.raises(OutOfMemory):
        cpu.allocate(info.memory_bytes)
    for address in addresses:
        cpu.free(address)
    assert cpu.describe() == info


def test_copies(cpu):
    host, first, second = np.arange(8, dtype="u4"), cpu.allocate(32), cpu.allocate(32)
    cpu.copy_in(first, host.ctypes.data, 32)
    cpu.copy(second, first + 4, 28)
    cpu.zero(second + 4, 8)
    cpu.copy_out(host.ctypes.data, second, 28)
    cpu.mark(host.ctypes.data + 28, 99)
    assert host.tolist() == [1, 0, 0, 4, 5, 6, 7, 99]


def test_protection(cpu):
    module = load(cpu, kernel("int* to, const int* from", "*to = *from + 1;"))
    plain, guarded = cpu.allocate(4), cpu.allocate(4, protectable=True)
    reads, writes = (
        module.prepare("k", Launch(ONE, ONE, pointers(*pair))) for pair in ((plain, guarded), (guarded, plain))
    )
    cpu.zero(plain, 4)
    writes()
    cpu.protect(guarded, "read")
    reads()
    assert read_int(cpu, plain) == 2
    with pytest.raises(Fault, match="read-only"):
        writes()
    cpu.protect(guarded, "none")
    with pytest.raises(Fault, match="protected"):
        reads()


def test_extents_may_overlap_and_start_anywhere(cpu):
    module, base = load(cpu, kernel("int* x", "x[threadIdx.x] = 5;")), cpu.allocate(64)
    extents = [(base + 3, 9), (base + 8, 9), (base + 40, 0)]
    module.prepare("k", Launch(ONE, (3, 1, 1), pointers(base + 4), extents=extents))()
    assert read_int(cpu, base + 12) == 5
    for start, outside in ((0, 0), (8, 17)):
        with pytest.raises(Fault) as caught:
            module.prepare("k", Launch(ONE, (3, 1, 1), pointers(base + start), extents=extents))()
        assert caught.value.address == base + outside


def test_each_load_has_its_own_variables_and_heap(cpu):
    source = kernel("", "calls += step + !malloc(5 << 20);", "__device__ int calls = 5; __constant__ int step;")
    free = cpu.describe().free_memory_bytes
    first, second = load(cpu, source), load(cpu, source)
    ten = ctypes.c_int(10)
    cpu.copy_in(first.variable("step"), ctypes.addressof(ten), 4)
    for module in (first, first, second):
        module.prepare("k", Launch(ONE, ONE, []))()
    assert [read_int(cpu, module.variable("calls")) for module in (first, second)] == [26, 5]
    first.unload()
    second.unload()
    assert cpu.describe().free_memory_bytes == free


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"block": (129, 1, 1)}, InvalidLaunch, "at most 128"),
        ({"block": (1, 1, 65)}, InvalidLaunch, "64"),
        ({"grid": (1, 65536, 1)}, InvalidLaunch, "65535"),
        ({"shared_bytes": 200_000}, InvalidLaunch, "166912"),
        ({"params": [b"1234"]}, InvalidLaunch, "sizes"),
        ({"grid": (1 << 20, 1, 1), "cooperative": True}, InvalidLaunch, "cooperative"),
        ({"cluster": (2, 1, 1)}, Unsupported, "clusters"),
    ],
)
def test_launch_limits(cpu, changes, error, message):
    module = load(cpu, 'extern "C" __global__ void __launch_bounds__(128) k() {}')
    with pytest.raises(error, match=message):
        module.prepare("k", Launch(**{"grid": ONE, "block": ONE, "params": []} | changes))


def test_what_is_not_there(cpu):
    with pytest.raises(Unsupported, match="machine code"):
        cpu.load(b"\x7fELF" + bytes(60))
    with pytest.raises(UnknownKernel):
        load(cpu, kernel("", "")).prepare("other", Launch(ONE, ONE, []))


def test_printf(capfd):
    body = r"""__shared__ char word[3];
        word[0] = 'h'; word[1] = 'i'; word[2] = 0;
        printf("%d|%5.2f|%-4s|%c|%#x|%llu|%hhd|%*d|%.1s|%e|%%|%y|%p\n",
               -(int)threadIdx.x, 2.5f, word, 'z', 255, ~0ull, 257, 3, 7, "ab", 1e10, (void*)16);"""
    run(kernel("", body), block=2)
    line = "| 2.50|hi  |z|0xff|18446744073709551615|1|  7|a|1.000000e+10|%|%y|0x10\n"
    assert capfd.readouterr().out == f"0{line}-1{line}"


def test_printf_stops_at_its_limit_and_never_writes_memory(capfd):
    run(kernel("int* x", 'printf("%n%999999d", x, 1);'), np.zeros(1, "i4"), grid=100, block=100)
    out = capfd.readouterr().out
    assert len(out) == 8 << 20 and out.startswith("%n ")


def test_memory_does_not_grow_with_the_grid():
    ptx = compile_source(
        kernel("int* x", "volatile int own[64]; own[threadIdx.x % 64] = 1; atomicAdd(x, own[threadIdx.x % 64]);")
    )
    tracemalloc.start()
    try:
        assert Call([np.zeros(1, "i4")], 4096, 1024).on_cpu(ptx)[0] == 1 << 22
        assert tracemalloc.get_traced_memory()[1] < 32 << 20
    finally:
        tracemalloc.stop()


def test_a_fault_leaves_no_memory_for_the_collector():
    before = "__device__ __noinline__ void fail(int* x) { __syncthreads(); x[threadIdx.x] = 1; }"
    ptx = compile_source(kernel("int* x", "volatile int own[1000]; own[*x] = 1; if (threadIdx.x) fail(x);", before))
    gc.disable()
    tracemalloc.start()
    try:
        with contextlib.suppress(Fault):
            Call([np.zeros(1, "i4")], 16, 1024).on_cpu(ptx)
        held, peak = tracemalloc.get_traced_memory()
        assert held < 4 << 20 < 32 << 20 < peak
    finally:
        tracemalloc.stop()
        gc.enable()


def test_waiting_with_a_fence_in_place_of_volatile():
    body = "if (threadIdx.x < 32) { while (!x[0]) __threadfence(); x[1] = 2; } else x[0] = 1;"
    assert run(kernel("int* x", body), np.zeros(2, "i4"), block=64)[0].tolist() == [1, 2]


def test_a_block_can_wait_for_one_in_a_later_batch():
    body = "if (blockIdx.x == gridDim.x - 1) *flag = 1; while (!*flag); if (!threadIdx.x) atomicAdd(count, 1);"
    _, count = run(kernel("volatile int* flag, int* count", body), *np.zeros((2, 1), "i4"), grid=100, block=512)
    assert count == 100
