"""A call of a launcher leaves nothing for the collector, which would come long after its large arrays had piled up."""

import contextlib
import gc
import tracemalloc
from types import SimpleNamespace

import msgspec
import pytest

from launchbay import LaunchbayError
from launchbay.devices.base import Fault
from launchbay.devices.cpu import CpuDevice
from launchbay.launchers.build import build_launcher
from launchbay.launchers.messages import LiveCall, Record
from launchbay.launchers.recording import record
from launchbay.protocol.code import Code
from launchbay.worker.launcher_steps import WorkPreparer
from launchbay.worker.live_launcher import LiveLauncher

SOURCE = """#include <cassert>
__noinline__ int count(int n) { return n < 2 ? 1 : count(n - 1) + count(n - 2); }
void solve(int ending) {
    char *host = (char*)malloc(1 << 20), *device;
    cudaMalloc(&device, 1 << 20);
    for (int i = 0; i < count(ending + 2); i++) cudaMemcpy(device, host, 1 << 20, cudaMemcpyHostToDevice);
    assert(ending != 1);
    if (ending == 2) *device = 1;
    if (ending == 3) cudaMemcpy(host, device, 4, cudaMemcpyDeviceToHost);
}"""


class FaultyDevice(CpuDevice):
    def copy_out(self, host, address, size):
        raise Fault("an earlier kernel failed", False)


def run_live(job):
    resources = SimpleNamespace(device=FaultyDevice("cpu"), guards=None)
    payload = msgspec.msgpack.encode(LiveCall(job, ()))
    with contextlib.closing(LiveLauncher(resources, WorkPreparer(resources, [], [], []), payload, None)) as live:
        live.start()


@pytest.fixture(scope="module")
def built():
    return build_launcher(Code(source=SOURCE), "sm_80", "solve", None)


@pytest.mark.parametrize("call", [record, run_live])
@pytest.mark.parametrize("ending", range(4), ids=["returns", "asserts", "crashes", "reads back"])
def test_its_memory_is_freed_with_the_collector_off(built, call, ending):
    job = Record(built, {}, (), CpuDevice("cpu").describe(), None, 0, (), (ending.to_bytes(4, "little"),))
    with contextlib.suppress(LaunchbayError, Fault):
        call(job)  # its code is kept for the next call
    gc.disable()
    tracemalloc.start()
    try:
        with contextlib.suppress(LaunchbayError, Fault):
            call(job)
        held, peak = tracemalloc.get_traced_memory()
        assert held < 128 << 10 and peak > 9 << 20
    finally:
        tracemalloc.stop()
        gc.enable()


def test_a_call_finds_nothing_that_an_earlier_one_left():
    source = """#include <cstdio>
    int calls = 10;
    void solve(int n) { static int sum; int* heap = (int*)calloc(1, 4); printf("%d %d %d", ++calls, sum += n, ++*heap); }"""
    built, device = build_launcher(Code(source=source), "sm_80", "solve", None), CpuDevice("cpu").describe()
    jobs = [Record(built, {}, (), device, None, 0, (), (n.to_bytes(4, "little"),)) for n in (3, 4)]
    assert [record(job).printed for job in jobs] == ["11 3 1", "11 4 1"]
