"""The interface that every device implements.

Addresses are integers. Copies and launches take effect in order, at the latest by `synchronize`.
A device refuses with the errors of the API (Unsupported, InvalidLaunch, OutOfMemory, CompileError) and stays usable.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, Protocol

from launchbay.protocol.errors import LaunchbayError
from launchbay.protocol.results import DeviceInfo, Dim3

ALIGNMENT = 256
Access = Literal["none", "read", "write"]


@dataclass(slots=True)
class Launch:
    grid: Dim3
    block: Dim3
    params: Sequence[bytes | bytearray]  # one for each parameter, of its size; a bytearray is read at each start
    shared_bytes: int = 0
    cluster: Dim3 | None = None
    cooperative: bool = False
    # (address, size) of the allocated memory that the kernel may touch, for a device that checks every access.
    # None allows all of it. The module's own variables are always allowed.
    extents: Sequence[tuple[int, int]] | None = None


class Place(NamedTuple):
    """A thread, and where it is in the code."""

    file: str | None
    line: int | None
    thread: Dim3
    block: Dim3

    def describe(self, beside: "Place") -> str:
        """In words, without what it shares with another place."""
        file = f" of {self.file}" if self.file != beside.file else ""
        block = f" of block {list(self.block)}" if self.block != beside.block else ""
        return f"at line {self.line}{file} by thread {list(self.thread)}{block}"


@dataclass
class Fault(Exception):
    """A kernel did something illegal. What the device does not know is None."""

    message: str
    fatal: bool  # this process cannot use the device again
    address: int | None = None  # of a global access outside `extents`: its first byte that is outside
    file: str | None = None
    line: int | None = None
    thread: Dim3 | None = None
    block: Dim3 | None = None
    kind: str | None = None  # as a sanitizer's finding has it
    other: Place | None = None  # of the earlier access in a race, or of what an unwritten value reached
    error: LaunchbayError | None = None  # what to report, where no kernel is to blame


class LoadedModule(Protocol):
    def prepare(self, symbol: str, launch: Launch) -> Callable[[], None]:
        """Check a launch, and return a function that starts it each time it is called."""

    def variable(self, symbol: str) -> int:
        """The address of a __device__ or __constant__ variable, for the device's copies."""

    def unload(self) -> None: ...


class Device(Protocol):
    protects: bool  # whether `protect` has any effect

    def describe(self) -> DeviceInfo: ...

    def load(self, image: bytes) -> LoadedModule:
        """Load a cubin (CUDA) or PTX text (CPU), with its variables at their initial values."""

    def allocate(self, size: int, *, protectable: bool = False) -> int:
        """Uninitialised memory, aligned to ALIGNMENT."""

    def protect(self, address: int, access: Access) -> None:
        """Limit what kernels may do to a protectable allocation; going past that is a Fault."""

    def free(self, address: int) -> None: ...

    def trim(self) -> None:
        """Give freed memory back to the system."""

    def pin(self, host: int, size: int, *, optional: bool = False) -> None:
        """Make copies from and to this host memory fast. Kernels may be able to reach it.

        With `optional`, copies stay slow where the system refuses, as WSL 2 does past a small total.
        """

    def unpin(self, host: int) -> None: ...

    def copy_in(self, address: int, host: int, size: int) -> None: ...

    def copy_out(self, host: int, address: int, size: int) -> None: ...

    def copy(self, address: int, source: int, size: int) -> None: ...

    def zero(self, address: int, size: int) -> None: ...

    def share(self, address: int, size: int) -> object:
        """Allocated memory as an array of bytes that has __dlpack__."""

    def fill(self, address: int, pattern: bytes, size: int) -> None:
        """Repeat a pattern of one or two bytes."""

    def mark(self, host: int, value: int) -> None:
        """Write a uint32 to pinned host memory once the work before it is done."""

    def synchronize(self) -> None:
        """Wait for all work. A Fault is raised here at the latest.

        By then, device printf has been written to file descriptor 1, even after a Fault,
        and a failed assert's message is either in the Fault or on descriptor 2.
        """


class Gpu(Device, Protocol):
    """What only a real GPU can do. Binding refuses the requests that would need it on any other device."""

    def tensor_map(self, address: int, dtype: str, shape: Sequence[int], box: Sequence[int], swizzle: int) -> bytes:
        """A tiled CUtensorMap over a C-order array."""

    def encode_tiled(self, address: int, data_type: int, axes: Sequence[Sequence[int]], modes: Sequence[int]) -> bytes:
        """Any tiled CUtensorMap, from the driver's own arguments."""

    def reach(self, host: int) -> int:
        """The address at which kernels see pinned host memory."""

    def pool_extents(self) -> Sequence[tuple[int, int]]:
        """The address and size of all memory that `allocate` has taken and not protected, in use or not."""

    def forget_cache_hints(self) -> None:
        """Let the L2 cache evict what kernels have asked it to keep. The device must be idle."""

    def reserve_stack(self, size: int) -> None:
        """Let every thread have at least this much local memory."""

    def local_bytes(self, module: LoadedModule, symbol: str, launch: Launch) -> int:
        """The local memory that each thread of this launch declares."""

    def graph(self, kernels: Sequence[tuple[LoadedModule, str, Launch]]) -> Callable[[], None]:
        """A function that starts all of these launches, in order, with one call of the driver."""

    def start_clock(self) -> None: ...

    def stop_clock(self) -> None: ...

    def elapsed_us(self) -> float:
        """The device's time from `start_clock` to `stop_clock`, after `synchronize`."""

    def occupancy(self, module: LoadedModule, symbol: str, launch: Launch) -> float:
        """The share of a multiprocessor's warps that this launch's blocks can fill."""
