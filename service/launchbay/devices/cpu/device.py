"""The CPU device and its modules."""

import ctypes
import math
from collections.abc import Callable

import numpy as np

from launchbay.devices.base import Access, Launch
from launchbay.devices.cpu.checks.unwritten import Originals, Trial, check_independence
from launchbay.devices.cpu.grid import Grid
from launchbay.devices.cpu.heap import Heap
from launchbay.devices.cpu.linking import Linker, linker_of
from launchbay.devices.cpu.memory import CAPACITY, GlobalMemory, Region
from launchbay.devices.cpu.ptx.syntax import InitialAddress, encode
from launchbay.devices.cpu.scheduling import plan_batches, run_grid
from launchbay.devices.cpu.state import LinkedKernel
from launchbay.protocol.errors import InvalidLaunch, InvalidRequest, Unsupported
from launchbay.protocol.results import DeviceInfo

# The limits of compute capability 8.0.
_MAX_THREADS = 1024
_MAX_BLOCK = (1024, 1024, 64)
_MAX_GRID = (2**31 - 1, 65535, 65535)
_MAX_SHARED_BYTES = 163 * 1024
_MACHINE_CODE = (b"\x7fELF", b"\x50\xed\x55\xba")


class CpuDevice:
    """Everything happens at once, so there is nothing to wait for or to pin."""

    protects = True

    def __init__(self, id: str) -> None:
        self._id = id
        self._memory = GlobalMemory()

    def describe(self) -> DeviceInfo:
        return DeviceInfo(
            id=self._id,
            backend="cpu",
            name="CPU (PTX interpreter)",
            compute_capability="8.0",
            multiprocessors=1,
            memory_bytes=CAPACITY,
            free_memory_bytes=CAPACITY - self._memory.used,
            max_threads_per_block=_MAX_THREADS,
            max_shared_bytes=_MAX_SHARED_BYTES,
            max_block=_MAX_BLOCK,
            max_grid=_MAX_GRID,
            registers_per_block=65536,
            clusters=False,
        )

    def load(self, image: bytes) -> "CpuModule":
        if image.startswith(_MACHINE_CODE):
            raise Unsupported("the CPU device cannot run machine code. Send source or PTX, or use a GPU.")
        return CpuModule(image, self._memory)

    def allocate(self, size: int, *, protectable: bool = False) -> int:
        return self._memory.allocate(size).address

    def protect(self, address: int, access: Access) -> None:
        self._memory.holding(address, 0).access = access

    def free(self, address: int) -> None:
        self._memory.free(address)

    def trim(self) -> None:
        """Freed memory has gone back already."""

    def pin(self, host: int, size: int, *, optional: bool = False) -> None:
        """Kernels never reach host memory."""

    def unpin(self, host: int) -> None:
        """Nothing was pinned."""

    def copy_in(self, address: int, host: int, size: int) -> None:
        ctypes.memmove(self._memory.view(address, size).ctypes.data, host, size)

    def copy_out(self, host: int, address: int, size: int) -> None:
        ctypes.memmove(host, self._memory.view(address, size).ctypes.data, size)

    def copy(self, address: int, source: int, size: int) -> None:
        self._memory.view(address, size)[:] = self._memory.view(source, size)

    def zero(self, address: int, size: int) -> None:
        self._memory.view(address, size).fill(0)

    def share(self, address: int, size: int) -> object:
        return self._memory.view(address, size)

    def fill(self, address: int, pattern: bytes, size: int) -> None:
        self._memory.view(address, size).view(f"<u{len(pattern)}").fill(int.from_bytes(pattern, "little"))

    def mark(self, host: int, value: int) -> None:
        ctypes.c_uint32.from_address(host).value = value

    def synchronize(self) -> None:
        """A Fault has been raised by the launch itself."""


class CpuModule:
    def __init__(self, image: bytes, memory: GlobalMemory, link: Callable[[bytes], Linker] = linker_of) -> None:
        self._image, self._link = image, link
        linker = self.linker
        self._memory = memory
        self.heap = Heap(memory)
        self.base = memory.allocate(linker.variable_bytes).address if linker.offsets else 0
        self._regions: list[Region] = []
        for variable, offset in linker.offsets.items():
            start = self.base + offset
            data = memory.view(start, variable.size)
            for position, run in variable.data:
                data[position : position + len(run)] = np.frombuffer(run, np.uint8)
            for position, size, pointer in variable.pointers:
                data[position : position + size] = encode(self._resolve(pointer), f"b{8 * size}").view(np.uint8)
            access: Access = "read" if variable.space == "const" else "write"
            self._regions.append(Region("global", start, start + variable.size, data, access))

    @property
    def linker(self) -> Linker:
        return self._link(self._image)

    def _resolve(self, pointer: InitialAddress) -> int:
        source = self.linker.source
        variable = source.variables.get(pointer.symbol)
        address = pointer.offset
        if variable in self.linker.offsets:
            address += self.linker.offsets[variable]
            address += self.base if pointer.generic or variable.space == "global" else 0
        elif pointer.symbol in source.functions:
            address += source.functions[pointer.symbol].address
        else:
            self.unload()
            raise Unsupported(f"the CPU device has no definition of {pointer.symbol[:100]}, which a variable points to")
        if pointer.mask:
            return (address & pointer.mask) // (pointer.mask & -pointer.mask)
        return address

    def prepare(self, symbol: str, launch: Launch) -> Callable[[], None]:
        kernel = self.linker.kernel(symbol)
        _check(kernel, launch)
        batches = plan_batches(kernel, launch)

        def start() -> None:
            extents = launch.extents
            if extents is None:
                others = (item for item in self._memory.allocations if item.address not in (self.base, self.heap.start))
                extents = [(allocation.address, allocation.data.size) for allocation in others]
            regions = self._memory.regions(extents) + self._regions
            if "heap" in kernel.layout.features or self.heap.start:
                regions.append(self.heap.region())

            def run(trial: Trial | None) -> None:
                run_grid(Grid(kernel.layout, launch, [*regions], self.base, self.heap, trial), kernel, batches)

            # What malloc and the clocks give differs from run to run, so such kernels are run only once.
            repeatable = kernel.layout.features.isdisjoint(("heap", "clock"))
            has_shared = kernel.layout.static_shared_bytes or launch.shared_bytes
            first = Trial(Originals(regions if repeatable else ())) if has_shared else None
            run(first)
            if first and first.first_reads and repeatable:
                check_independence(first, run)

        return start

    def variable(self, symbol: str) -> int:
        variable = self.linker.source.variables.get(symbol)
        if variable not in self.linker.offsets:
            raise InvalidRequest(f"the module has no __device__ or __constant__ variable {symbol}")
        return self.base + self.linker.offsets[variable]

    def unload(self) -> None:
        if self.base:
            self._memory.free(self.base)
        self.base, self._regions = 0, []
        self.heap.release()


def _check(kernel: LinkedKernel, launch: Launch) -> None:
    if launch.cluster is not None:
        raise Unsupported("the CPU device does not support clusters. Leave out cluster, or use a GPU.")
    for name, shape, limit in (("grid", launch.grid, _MAX_GRID), ("block", launch.block, _MAX_BLOCK)):
        if not all(1 <= size <= most for size, most in zip(shape, limit, strict=True)):
            raise InvalidLaunch(f"{name} is {list(shape)}, but must be between [1, 1, 1] and {list(limit)}")
    directives = kernel.entry.function.directives
    threads, most = (
        math.prod(launch.block),
        min(math.prod(directives.get(".maxntid", [_MAX_THREADS])[:3]), _MAX_THREADS),
    )
    if threads > most:
        raise InvalidLaunch(f"block has {threads} threads, but this kernel allows at most {most}. Use a smaller block.")
    required = [*directives.get(".reqntid", launch.block), 1, 1][:3]
    if list(launch.block) != required:
        raise InvalidLaunch(f"block is {list(launch.block)}, but this kernel requires {required}")
    if kernel.layout.dynamic_shared_offset + launch.shared_bytes > _MAX_SHARED_BYTES:
        raise InvalidLaunch(
            f"shared_bytes is {launch.shared_bytes} and the kernel declares {kernel.layout.static_shared_bytes} more, "
            f"but a block has at most {_MAX_SHARED_BYTES} bytes of shared memory"
        )
    given, sizes = [len(param) for param in launch.params], [param.size for param in kernel.layout.params]
    if given != sizes:
        raise InvalidLaunch(f"the arguments have the sizes {given}, but the parameters have {sizes}")
