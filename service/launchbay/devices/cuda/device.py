"""One GPU's context. All work goes to its default stream."""

import ctypes
from collections.abc import Callable, Sequence
from functools import cached_property
from math import prod
from typing import Any, cast

import cupy
from cuda.bindings import driver
from msgspec.structs import replace

from launchbay.devices.base import Access, Launch, LoadedModule
from launchbay.devices.cuda.graph import capture
from launchbay.devices.cuda.memory import Memory
from launchbay.devices.cuda.module import STREAM, CudaModule
from launchbay.devices.cuda.status import call
from launchbay.protocol.dtypes import SIZES
from launchbay.protocol.errors import InvalidLaunch, Unsupported
from launchbay.protocol.results import DeviceInfo

_flush_c_streams = ctypes.CDLL(None).fflush
_STACK_BYTES = 1024
_PRINTF_BYTES = 16 << 20
_HALF_RATE_CAPABILITIES = ((6, 0), (7, 0), (7, 2), (7, 5), (8, 0))  # 64 float32 lanes a multiprocessor, not 128
_MAP_TYPES = {"float16": "FLOAT16", "bfloat16": "BFLOAT16", "float32": "FLOAT32", "float64": "FLOAT64"}
_MAP_TYPES |= {"int32": "INT32", "int64": "INT64"}
_MAP_MODES = (
    driver.CUtensorMapInterleave,
    driver.CUtensorMapSwizzle,
    driver.CUtensorMapL2promotion,
    driver.CUtensorMapFloatOOBfill,
)


def _version(number: int) -> str:
    return f"{number // 1000}.{number % 1000 // 10}"


def _check_driver(found: int) -> None:
    if found // 1000 < (major := driver.CUDA_VERSION // 1000):
        other = ", or install Launchbay with its cuda12 extra" if found >= 12000 else ""
        raise Unsupported(
            f"the driver is for CUDA {_version(found)}, and this stack needs {major}.0. Update the driver{other}."
        )


class CudaDevice:
    """Without `pooled`, every allocation is the driver's own and of its exact size, as compute-sanitizer needs."""

    def __init__(self, id: str, *, pooled: bool = True) -> None:
        self._id = id
        ordinal = int(id.removeprefix("cuda:"))
        call(driver.cuInit(0))
        _check_driver(call(driver.cuDriverGetVersion()))
        self._handle = call(driver.cuDeviceGet(ordinal))
        call(driver.cuCtxSetCurrent(call(driver.cuDevicePrimaryCtxRetain(self._handle))))
        call(driver.cuCtxSetLimit(driver.CUlimit.CU_LIMIT_PRINTF_FIFO_SIZE, _PRINTF_BYTES))
        self._memory = Memory(ordinal, pooled=pooled)
        self.protects = self._memory.protects
        self._multiprocessors = self._attribute("MULTIPROCESSOR_COUNT")
        self._unpinned: set[int] = set()
        self._keeps_hints = self._attribute("MAX_PERSISTING_L2_CACHE_SIZE") > 0
        self._events = [call(driver.cuEventCreate(0)) for _ in range(2)]

    @staticmethod
    def count() -> int:
        return int(call(driver.cuDeviceGetCount()))

    @staticmethod
    def versions() -> tuple[str, str]:
        """The driver's CUDA version, and the runtime's."""
        return _version(call(driver.cuDriverGetVersion())), _version(cupy.cuda.runtime.runtimeGetVersion())

    def _attribute(self, name: str) -> int:
        attribute = getattr(driver.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
        return int(call(driver.cuDeviceGetAttribute(attribute, self._handle)))

    def describe(self) -> DeviceInfo:
        return replace(self._info, free_memory_bytes=call(driver.cuMemGetInfo()[:2]))

    @cached_property
    def _info(self) -> DeviceInfo:
        get = self._attribute
        capability = get("COMPUTE_CAPABILITY_MAJOR"), get("COMPUTE_CAPABILITY_MINOR")
        lanes = 64 if capability in _HALF_RATE_CAPABILITIES else 128
        memory = driver.cuMemGetInfo()
        return DeviceInfo(
            id=self._id,
            backend="cuda",
            name=call(driver.cuDeviceGetName(256, self._handle)).partition(b"\0")[0].decode(),
            compute_capability="{}.{}".format(*capability),
            multiprocessors=self._multiprocessors,
            memory_bytes=call(memory),
            free_memory_bytes=memory[1],
            max_threads_per_block=get("MAX_THREADS_PER_BLOCK"),
            max_shared_bytes=get("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN"),
            max_block=(get("MAX_BLOCK_DIM_X"), get("MAX_BLOCK_DIM_Y"), get("MAX_BLOCK_DIM_Z")),
            max_grid=(get("MAX_GRID_DIM_X"), get("MAX_GRID_DIM_Y"), get("MAX_GRID_DIM_Z")),
            registers_per_block=get("MAX_REGISTERS_PER_BLOCK"),
            clusters=bool(get("CLUSTER_LAUNCH")),
            l2_cache_bytes=get("L2_CACHE_SIZE"),
            peak_bytes_per_second=2e3 * get("MEMORY_CLOCK_RATE") * get("GLOBAL_MEMORY_BUS_WIDTH") / 8,
            peak_float32_flops=2e3 * get("CLOCK_RATE") * lanes * self._multiprocessors,
        )

    def load(self, image: bytes) -> CudaModule:
        return CudaModule(image, self._multiprocessors)

    def allocate(self, size: int, *, protectable: bool = False) -> int:
        return self._memory.allocate(size, protectable)

    def protect(self, address: int, access: Access) -> None:
        self._memory.protect(address, access)

    def free(self, address: int) -> None:
        self._memory.free(address)

    def trim(self) -> None:
        self._memory.trim()
        # The driver grows every thread's stack for a kernel with large local arrays, and never shrinks it.
        if call(driver.cuCtxGetLimit(driver.CUlimit.CU_LIMIT_STACK_SIZE)) > _STACK_BYTES:
            call(driver.cuCtxSetLimit(driver.CUlimit.CU_LIMIT_STACK_SIZE, _STACK_BYTES))

    def pool_extents(self) -> Sequence[tuple[int, int]]:
        return self._memory.extents()

    def forget_cache_hints(self) -> None:
        if self._keeps_hints:
            call(driver.cuCtxResetPersistingL2Cache())

    def reserve_stack(self, size: int) -> None:
        if call(driver.cuCtxGetLimit(driver.CUlimit.CU_LIMIT_STACK_SIZE)) < size:
            call(driver.cuCtxSetLimit(driver.CUlimit.CU_LIMIT_STACK_SIZE, size))

    def local_bytes(self, module: LoadedModule, symbol: str, launch: Launch) -> int:
        assert isinstance(module, CudaModule)
        return module.local_bytes(symbol, launch)

    def pin(self, host: int, size: int, *, optional: bool = False) -> None:
        reply = driver.cuMemHostRegister(host, size, driver.CU_MEMHOSTREGISTER_DEVICEMAP)
        if reply[0] and optional:
            self._unpinned.add(host)
        else:
            call(reply)

    def unpin(self, host: int) -> None:
        if host in self._unpinned:
            self._unpinned.remove(host)
        else:
            call(driver.cuMemHostUnregister(host))

    def copy_in(self, address: int, host: int, size: int) -> None:
        call(driver.cuMemcpyHtoDAsync(address, host, size, STREAM))

    def copy_out(self, host: int, address: int, size: int) -> None:
        call(driver.cuMemcpyDtoHAsync(host, address, size, STREAM))

    def copy(self, address: int, source: int, size: int) -> None:
        call(driver.cuMemcpyDtoDAsync(address, source, size, STREAM))

    def zero(self, address: int, size: int) -> None:
        call(driver.cuMemsetD8Async(address, 0, size, STREAM))

    def share(self, address: int, size: int) -> object:
        memory = cupy.cuda.UnownedMemory(address, size, None, int(self._id.removeprefix("cuda:")))
        return cupy.ndarray(size, "uint8", cupy.cuda.MemoryPointer(memory, 0))

    def fill(self, address: int, pattern: bytes, size: int) -> None:
        memset = driver.cuMemsetD8Async if len(pattern) == 1 else driver.cuMemsetD16Async
        call(memset(address, int.from_bytes(pattern, "little"), size // len(pattern), STREAM))

    def reach(self, host: int) -> int:
        """The address at which kernels see pinned host memory."""
        return int(call(driver.cuMemHostGetDevicePointer(host, 0)))

    def mark(self, host: int, value: int) -> None:
        call(driver.cuStreamWriteValue32(STREAM, self.reach(host), value, 0))

    def synchronize(self) -> None:
        reply = driver.cuCtxSynchronize()
        _flush_c_streams(None)
        call(reply)

    def tensor_map(self, address: int, dtype: str, shape: Sequence[int], box: Sequence[int], swizzle: int) -> bytes:
        size = SIZES[dtype]
        strides = [prod(shape[axis:]) * size for axis in range(len(shape) - 1, 0, -1)]
        type_name = _MAP_TYPES.get(dtype, f"UINT{size * 8}")
        swizzle_name = f"{swizzle}B" if swizzle else "NONE"
        data_type = getattr(driver.CUtensorMapDataType, f"CU_TENSOR_MAP_DATA_TYPE_{type_name}")
        modes = 0, getattr(driver.CUtensorMapSwizzle, f"CU_TENSOR_MAP_SWIZZLE_{swizzle_name}"), 0, 0
        return self.encode_tiled(address, data_type, (shape[::-1], strides, box[::-1], [1] * len(box)), modes)

    def encode_tiled(self, address: int, data_type: int, axes: Sequence[Sequence[int]], modes: Sequence[int]) -> bytes:
        sizes, strides, box, steps = axes
        try:
            kind = driver.CUtensorMapDataType(data_type)
            settings = [enum(mode) for enum, mode in zip(_MAP_MODES, modes, strict=True)]
        except ValueError as error:
            raise InvalidLaunch(f"a tensor map has a setting that the driver lacks: {error}.") from None
        reply = driver.cuTensorMapEncodeTiled(
            kind,
            len(sizes),
            address,
            [driver.cuuint64_t(extent) for extent in sizes],
            [driver.cuuint64_t(stride) for stride in strides or [0]],
            [driver.cuuint32_t(extent) for extent in box],
            [driver.cuuint32_t(step) for step in steps],
            *settings,
        )
        encoded: Any = call(reply, InvalidLaunch)
        return ctypes.string_at(encoded.getPtr(), 128)

    def graph(self, kernels: Sequence[tuple[LoadedModule, str, Launch]]) -> Callable[[], None]:
        return capture(cast(Sequence[tuple[CudaModule, str, Launch]], kernels))

    def start_clock(self) -> None:
        call(driver.cuEventRecord(self._events[0], STREAM))

    def stop_clock(self) -> None:
        call(driver.cuEventRecord(self._events[1], STREAM))

    def elapsed_us(self) -> float:
        return 1000 * float(call(driver.cuEventElapsedTime(*self._events)))

    def occupancy(self, module: LoadedModule, symbol: str, launch: Launch) -> float:
        assert isinstance(module, CudaModule)
        threads = -(-prod(launch.block) // 32) * 32
        return module.resident_blocks(symbol, launch) * threads / self._attribute("MAX_THREADS_PER_MULTIPROCESSOR")
