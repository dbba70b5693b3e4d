"""One launch: what all its threads share, and the batches that its grid is run in."""

import math
import os
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from launchbay.devices.base import Launch
from launchbay.devices.cpu.batch import Batch
from launchbay.devices.cpu.memory import WINDOWS, AddressMap, Region
from launchbay.devices.cpu.program import Kernel
from launchbay.devices.cpu.ptx.syntax import Variable
from launchbay.devices.cpu.state import Block
from launchbay.protocol.errors import InvalidLaunch

if TYPE_CHECKING:
    from launchbay.devices.cpu.device import CpuModule

# Enough to spread the cost of each NumPy call, and few enough for the values to stay in the cache.
_BATCH_THREADS = 16384
# A compare-and-swap loop takes a turn for each thread that contends, and each turn costs as much as the batch is big.
_CONTENDED_BATCH_THREADS = 2048
_BATCH_BYTES = 256 << 20
_RESIDENT_THREADS = 1 << 18
_RESIDENT_BYTES = 512 << 20
_MAX_THREAD_BYTES = 512 * 1024  # CUDA's limit on local memory
_THREAD_OVERHEAD = 256
_MAX_OUTPUT_BYTES = 8 << 20
_GRID_BARRIER = 0x1300_0000_0000


class Batches(NamedTuple):
    blocks: int  # in each
    resident: int  # how many may be under way at once
    stack_bytes: int  # the most that a thread's registers and local memory may take


def plan_batches(kernel: Kernel, launch: Launch) -> Batches:
    entry = kernel.entry
    needed = entry.register_bytes + entry.function.frame_bytes
    if needed > _MAX_THREAD_BYTES:
        raise InvalidLaunch(
            f"each thread needs {needed} bytes of local memory and registers, but has at most {_MAX_THREAD_BYTES}"
        )
    threads, thread_bytes = math.prod(launch.block), min(kernel.thread_bytes, _MAX_THREAD_BYTES)
    block_bytes = threads * (thread_bytes + _THREAD_OVERHEAD) + kernel.dynamic_shared_offset + launch.shared_bytes
    most_threads = _CONTENDED_BATCH_THREADS if "cas" in kernel.features else _BATCH_THREADS
    blocks = max(1, min(most_threads // threads, _BATCH_BYTES // block_bytes))
    resident = max(1, min(_RESIDENT_THREADS // threads, _RESIDENT_BYTES // block_bytes) // blocks)
    if launch.cooperative and math.prod(launch.grid) > blocks * resident:
        raise InvalidLaunch(
            f"grid has {math.prod(launch.grid)} blocks, but a cooperative launch of this kernel on the CPU device "
            f"has at most {blocks * resident}. Use a smaller grid."
        )
    share = _RESIDENT_BYTES // (threads * min(blocks * resident, math.prod(launch.grid)))
    return Batches(blocks, resident, min(max(thread_bytes, share), _MAX_THREAD_BYTES))


class Run:
    def __init__(self, module: "CpuModule", kernel: Kernel, launch: Launch, regions: list[Region]) -> None:
        self.module = module
        self.kernel = kernel
        self.launch: Launch = launch
        dynamic_end = kernel.dynamic_shared_offset + launch.shared_bytes
        self.shared_bytes: int = dynamic_end if launch.shared_bytes else kernel.static_shared_bytes
        self.changes = 0  # counts the writes that other threads could be waiting for
        self.waiting_loops: set[Block] = set()  # the headers of those that part of a warp has spun in for long
        self.output_left = _MAX_OUTPUT_BYTES

        params = np.zeros(kernel.param_bytes, np.uint8)
        self.arguments = {param: params[kernel.offsets[param] :][: param.size] for param in kernel.params}
        for argument, value in zip(self.arguments.values(), launch.params, strict=True):
            argument[:] = np.frombuffer(value, np.uint8)
        regions.append(Region("param", WINDOWS["param"], WINDOWS["param"] + params.size, params, "read"))
        self.grid_barrier: int = _GRID_BARRIER if launch.cooperative else 0
        if launch.cooperative:
            regions.append(Region("global", _GRID_BARRIER, _GRID_BARRIER + 16, np.zeros(16, np.uint8)))
        self.addresses = AddressMap(regions)

    @np.errstate(all="ignore")
    def execute(self, batches: Batches) -> None:
        """Run the batches in turn. When all that have started seem to wait for later blocks, start another."""
        total = math.prod(self.launch.grid)
        started = 0
        resident: list[Batch] = []
        stalled = False
        try:
            while resident or started < total:
                if started < total and (not resident or (stalled and len(resident) < batches.resident)):
                    resident.append(Batch(self, started, min(batches.blocks, total - started), batches.stack_bytes))
                    started += batches.blocks
                before = self.changes
                resident = [batch for batch in resident if not batch.advance()]
                stalled = self.changes == before or any(batch.impatient for batch in resident)
        finally:
            for batch in resident:
                batch.close()

    def address_of(self, variable: Variable) -> int:
        """In the variable's own state space."""
        if variable in self.kernel.offsets:
            return self.kernel.offsets[variable]
        return self.kernel.program.offsets[variable] + (self.module.base if variable.space == "global" else 0)

    def print(self, text: bytes) -> None:
        rest = memoryview(text)[: self.output_left]
        self.output_left -= len(rest)
        while rest:
            rest = rest[os.write(1, rest) :]
