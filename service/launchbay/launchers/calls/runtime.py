"""The CUDA runtime, and the driver's tensor maps."""

import struct

import numpy as np

from launchbay.binding import plan
from launchbay.compiler import mangling
from launchbay.devices.cpu.linking import lay_out
from launchbay.devices.cpu.ptx.syntax import PtxVariable
from launchbay.launchers import device_facts
from launchbay.launchers.calls.table import answers
from launchbay.launchers.recorder import Recorder, geometry
from launchbay.launchers.views import Tensor
from launchbay.protocol.errors import InvalidLaunch, LauncherFailed, Unsupported
from launchbay.protocol.signatures import Pointer

_ERRORS = {
    0: ("cudaSuccess", "no error"),
    1: ("cudaErrorInvalidValue", "invalid argument"),
    2: ("cudaErrorMemoryAllocation", "out of memory"),
    3: ("cudaErrorInitializationError", "initialization error"),
    9: ("cudaErrorInvalidConfiguration", "invalid configuration argument"),
    100: ("cudaErrorNoDevice", "no CUDA-capable device is detected"),
    101: ("cudaErrorInvalidDevice", "invalid device ordinal"),
    600: ("cudaErrorNotReady", "device not ready"),
    719: ("cudaErrorLaunchFailure", "unspecified launch failure"),
    801: ("cudaErrorNotSupported", "operation not supported"),
}
_UNKNOWN_ERROR = "cudaErrorUnknown", "unknown error"
_INVALID_VALUE, _INVALID_DEVICE = 1, 101
_MAX_DYNAMIC_SHARED_BYTES = 8  # a cudaFuncAttribute
_COOPERATIVE, _CLUSTER = 2, 4  # each a cudaLaunchAttributeID
_TO_DEVICE, _FROM_DEVICE = (1, 3), (2, 3)  # each a cudaMemcpyKind
_MAX_ATTRIBUTES = 64


@answers("cudaGetErrorName")
def _error_name(recorder: Recorder, error: int) -> int:
    return recorder.constant(_ERRORS.get(error, _UNKNOWN_ERROR)[0].encode() + b"\0")


@answers("cudaGetErrorString")
def _error_string(recorder: Recorder, error: int) -> int:
    return recorder.constant(_ERRORS.get(error, _UNKNOWN_ERROR)[1].encode() + b"\0")


def _status(recorder: Recorder, error: int) -> int:
    """A call's result, which is kept if it is an error."""
    recorder.last_error = error or recorder.last_error
    return error


@answers("cudaPeekAtLastError")
def _peek_error(recorder: Recorder) -> int:
    return recorder.last_error


@answers("cudaGetLastError")
def _take_error(recorder: Recorder) -> int:
    error, recorder.last_error = recorder.last_error, 0
    return error


@answers("__launchbay::require_success")
def _require_success(recorder: Recorder, error: int) -> None:
    if error:
        raise LauncherFailed(f"CUDA error: {_ERRORS.get(error, _UNKNOWN_ERROR)[1]}")


@answers("cudaEventElapsedTime")
def _elapsed_time(recorder: Recorder, address: int, start: int, end: int) -> None:
    """Nothing has run yet. A NaN is plainly no time, where it is printed."""
    recorder.cpu.write(address, struct.pack("f", float("nan")))


# ---- Memory


@answers("cudaMalloc", "cudaMallocManaged", typed=True)
def _allocate(recorder: Recorder, address: int, size: int, managed: int | None = None, *, types: list[str]) -> None:
    pointer = mangling.parse_type(types[0].removesuffix("*"), 8)
    dtype = pointer.dtype if isinstance(pointer, Pointer) else None
    start = recorder.allocate("cudaMalloc", dtype or "float32", size) if size else 0
    if located := recorder.memory.find(start):
        located[0].freeable, located[0].managed = True, managed is not None
    recorder.cpu.write(address, start.to_bytes(8, "little"))


@answers("cudaFree")
def _free(recorder: Recorder, address: int) -> int:
    """As in CUDA, a wrong pointer only gives an error code."""
    found, offset = recorder.memory.find(address) or (None, address)
    if found is None or offset or not found.freeable or found.freed:
        return _status(recorder, _INVALID_VALUE if address else 0)
    found.freed = True
    return 0


@answers("__launchbay::allocate_pinned")
def _allocate_pinned(recorder: Recorder, size: int) -> int:
    recorder.pinned.add(address := recorder.cpu.allocate(size))
    return address


@answers("cudaFreeHost")
def _free_pinned(recorder: Recorder, address: int) -> int:
    if address not in recorder.pinned:
        return _status(recorder, _INVALID_VALUE if address else 0)
    recorder.pinned.remove(address)
    recorder.cpu.free(address)
    return 0


def _rows(recorder: Recorder, address: int, pitch: int, width: int, height: int, unit: int) -> Tensor:
    """An address says which side it is on, as it does in CUDA."""
    on_host = recorder.memory.find(address) is None
    return Tensor(address, f"uint{8 * unit}", (height, width // unit), (pitch // unit, 1), on_host=on_host)


@answers("cudaMemset")
def _set(recorder: Recorder, address: int, byte: int, size: int) -> None:
    recorder.assign(Tensor(address, "uint8", (size,), (1,)), np.array(byte & 0xFF))


@answers("cudaMemcpy")
def _copy(recorder: Recorder, target: int, source: int, size: int, kind: int) -> None:
    _copy_rows(recorder, target, size, source, size, size, 1, kind)


@answers("cudaMemcpy2D")
def _copy_rows(
    recorder: Recorder,
    target: int,
    target_pitch: int,
    source: int,
    source_pitch: int,
    width: int,
    height: int,
    kind: int,
) -> None:
    for side, address, kinds in (("target", target, _TO_DEVICE), ("source", source, _FROM_DEVICE)):
        if kind in kinds and width and height and recorder.memory.find(address) is None:
            raise LauncherFailed(f"the copy's direction says that its {side} is device memory, and it is not.")
    if width > min(target_pitch, source_pitch):
        raise LauncherFailed("the launcher copies rows that are wider than their pitch.")
    unit = 1 if (target | target_pitch | source | source_pitch | width) % 4 else 4
    recorder.copy(
        _rows(recorder, target, target_pitch, width, height, unit),
        _rows(recorder, source, source_pitch, width, height, unit),
    )


@answers("__launchbay::symbol_address")
def _symbol_address(recorder: Recorder, address: int) -> int:
    name, offset = recorder.cpu.variable_at(address)
    variable = next((each for each in recorder.job.variables if each.name == name), None)
    if variable is None or offset:
        raise Unsupported(f"{name} is not a __constant__ or __device__ variable that the kernels can have changed")
    return recorder.memory.variable(variable)


# ---- The device


@answers("cudaSetDevice")
def _check_device(recorder: Recorder, number: int) -> int:
    return _status(recorder, _INVALID_DEVICE if number else 0)


@answers("cudaDeviceGetAttribute")
def _attribute(recorder: Recorder, address: int, attribute: int, number: int) -> int:
    if number:
        return _check_device(recorder, number)
    known = device_facts.attributes(recorder.job.device)
    if attribute not in known:
        raise Unsupported(f"the device attribute {attribute} cannot be recorded")
    recorder.cpu.write(address, struct.pack("i", known[attribute]))
    return 0


@answers("cudaGetDeviceProperties")
def _properties(recorder: Recorder, address: int, number: int) -> int:
    if number:
        return _check_device(recorder, number)
    device = recorder.job.device
    values = device_facts.attributes(device).values()
    recorder.cpu.write(
        address, struct.pack(f"256s5Q{len(values) - 4}i", device.name.encode(), device.memory_bytes, *values)
    )
    return 0


# ---- Kernels


@answers("cudaFuncSetAttribute")
def _set_attribute(recorder: Recorder, address: int, attribute: int, value: int) -> None:
    """The others are hints, or are set for every launch that needs them."""
    kernel, most = recorder.kernel(address), recorder.job.device.max_shared_bytes
    if attribute == _MAX_DYNAMIC_SHARED_BYTES:
        if not 0 <= value <= most - kernel.shared_bytes:
            raise InvalidLaunch(
                f"{kernel.name} cannot be allowed {value} bytes of dynamic shared memory: it has {kernel.shared_bytes} "
                f"static bytes, and a block has at most {most}."
            )
        recorder.shared_limits[kernel.symbol] = value


@answers("cudaFuncGetAttributes")
def _get_attributes(recorder: Recorder, target: int, address: int) -> None:
    kernel = recorder.kernel(address)
    threads = device_facts.most_threads(kernel, recorder.job.device)
    values = kernel.shared_bytes, kernel.local_bytes, threads, kernel.registers, recorder.shared_limit(kernel)
    recorder.cpu.write(target, struct.pack("QQiii", *values))


@answers("cudaOccupancyMaxActiveBlocksPerMultiprocessor")
def _active_blocks(recorder: Recorder, target: int, address: int, threads: int, dynamic_bytes: int) -> None:
    kernel = recorder.kernel(address)
    blocks = device_facts.resident_blocks(kernel, recorder.job.device, threads, dynamic_bytes)
    recorder.cpu.write(target, struct.pack("i", blocks if dynamic_bytes <= recorder.shared_limit(kernel) else 0))


@answers("cudaOccupancyMaxPotentialBlockSize")
def _best_block(recorder: Recorder, grid: int, block: int, address: int, dynamic_bytes: int, limit: int) -> None:
    threads, blocks = device_facts.best_block(recorder.kernel(address), recorder.job.device, dynamic_bytes, limit)
    recorder.cpu.write(grid, struct.pack("i", blocks))
    recorder.cpu.write(block, struct.pack("i", threads))


def _parameters(recorder: Recorder, kernel: int) -> tuple[dict[PtxVariable, int], int]:
    """Their offsets in a parameter buffer, and its size."""
    offsets: dict[PtxVariable, int] = {}
    params = [param for param in recorder.cpu.kernel_at(kernel).params if isinstance(param, PtxVariable)]
    return offsets, lay_out(params, offsets)


@answers("GetParameterBufferV2")
def _configure(recorder: Recorder, kernel: int, grid: bytes, block: bytes, shared_bytes: int) -> int:
    """The compiler turns a <<<>>> into this call, stores of the arguments, and the next call."""
    buffer = recorder.cpu.allocate(_parameters(recorder, kernel)[1], 128)
    recorder.configured[buffer] = kernel, geometry(struct.unpack("3I", grid), struct.unpack("3I", block), shared_bytes)
    return buffer


@answers("LaunchDeviceV2")
def _launch_configured(recorder: Recorder, buffer: int, stream: int) -> None:
    if buffer not in recorder.configured:
        raise LauncherFailed("the launcher starts a launch that it has not configured.")
    kernel, step = recorder.configured.pop(buffer)
    offsets, size = _parameters(recorder, kernel)
    data = recorder.cpu.read(buffer, size)
    recorder.cpu.free(buffer)
    recorder.launch(kernel, step, [data[offset : offset + param.size] for param, offset in offsets.items()])


@answers("cudaLaunchKernelExC")
def _launch_extended(recorder: Recorder, config: int, kernel: int, arguments: int) -> None:
    cpu = recorder.cpu
    shared_bytes, _, attributes, count = cpu.unpack("QQQI", config + 24)
    step = geometry(cpu.unpack("3I", config), cpu.unpack("3I", config + 12), shared_bytes)
    for index in range(min(count, _MAX_ATTRIBUTES)):
        kind, *value = cpu.unpack("4I", attributes + 16 * index)
        if kind == _COOPERATIVE:
            step.cooperative = bool(value[0])
        elif kind == _CLUSTER:
            step.cluster = value
    params = list(_parameters(recorder, kernel)[0])
    addresses = cpu.unpack(f"{len(params)}Q", arguments)
    recorder.launch(
        kernel, step, [cpu.read(address, param.size) for address, param in zip(addresses, params, strict=True)]
    )


# ---- The driver


@answers("__launchbay::check_driver_function")
def _check_driver_function(recorder: Recorder, name: bytes) -> None:
    if name != b"cuTensorMapEncodeTiled":
        raise Unsupported(f"{name[:200].decode(errors='replace')} cannot be recorded")


@answers("encode_tiled")
def _encode_tiled(recorder: Recorder, target: int, data_type: int, rank: int, base: int, *rest: int) -> None:
    """The driver checks the rest when the map is made, before anything runs."""
    device, cpu = recorder.job.device, recorder.cpu
    if not device.clusters:
        raise Unsupported(f"tensor maps need a GPU of compute capability 9.0, and {device.id} is not one")
    start = recorder.memory.locate(base, 0, writes=True)
    if not 1 <= rank <= 5 or not isinstance(start, plan.Address):
        raise InvalidLaunch("a tensor map has 1 to 5 axes, over an array.")
    formats = f"{rank}Q", f"{rank - 1}Q", f"{rank}I", f"{rank}I"
    axes = tuple(map(cpu.unpack, formats, rest))
    cpu.write(target, recorder.memory.tensor_map(plan.TiledMap(start, data_type, axes, rest[4:]), base))
