"""The state of one call of a launcher, and the two things that it can do on a device: launch and copy."""

from collections import deque
from dataclasses import replace
from itertools import count

import numpy as np

from launchbay.binding import plan
from launchbay.binding.geometry import bind_geometry
from launchbay.compiler import mangling
from launchbay.devices.cpu.ptx.syntax import Array
from launchbay.launchers.device_memory import DeviceMemory, Executor
from launchbay.launchers.interpreter import Interpreter
from launchbay.launchers.messages import LISTED_LAUNCHES, Record, TensorValue
from launchbay.launchers.views import Tensor, copy_between, strides_in_order
from launchbay.protocol.dtypes import DTYPES, SIZES
from launchbay.protocol.errors import InvalidLaunch, LauncherFailed, Unsupported
from launchbay.protocol.requests import Step
from launchbay.protocol.results import DEFAULT_SHARED_BYTES, Dim3, RecordedLaunch
from launchbay.protocol.signatures import KernelSignature, Param, Pointer, Scalar

MAX_WORK = 16384  # launches and copies
MAX_HOST_BYTES = 32 << 20  # parameters, and copies to and from the host
_MAX_PRINTED_BYTES = 64 << 10
_MAX_TEXT_BYTES = 8 << 20
_FIRST_HANDLE = 0x57 << 56


class Recorder:
    cpu: Interpreter

    def __init__(self, job: Record, executor: Executor) -> None:
        self.job = job
        self.memory = DeviceMemory(job.arrays, job.module, job.device, executor)
        self._executor = executor
        self.arguments = deque(job.arguments)
        self.results: list[TensorValue] = []
        self.launches: list[RecordedLaunch] = []
        self.printed = bytearray()
        self.string: bytearray | None = None  # what printf writes to in place of `printed`
        self.read_back_at: str | None = None
        self.changes_variables = False  # on the host
        self.state = b""  # what it has left for a later step
        self.try_blocks = 0
        self.last_error = 0  # a cudaError_t
        self.shared_limits: dict[str, int] = {}  # of dynamic shared memory, by kernel symbol
        self.configured: dict[int, tuple[int, Step]] = {}  # by parameter buffer: a <<<>>> whose arguments are to come
        self.pinned: set[int] = set()
        self.tensors: dict[int, Tensor] = {}  # by their handles
        self.texts = {0: b""}
        self.handles = count(_FIRST_HANDLE)
        self.host_copies: dict[bytes, int] = {}  # the addresses of sizes and C strings that were handed out
        self._work = self._host_bytes = self._text_bytes = 0

    def print(self, text: bytes) -> None:
        target = self.printed if self.string is None else self.string
        target += text[: _MAX_PRINTED_BYTES - len(target)]

    def keep_text(self, text: bytes) -> int:
        self._text_bytes += len(text)
        if self._text_bytes > _MAX_TEXT_BYTES:
            raise LauncherFailed(f"the launcher's strings take more than the limit of {_MAX_TEXT_BYTES:,} bytes.")
        self.texts[handle := next(self.handles)] = text
        return handle

    def keep_tensor(self, tensor: Tensor) -> int:
        self.tensors[handle := next(self.handles)] = tensor
        return handle

    def constant(self, data: bytes) -> int:
        """The address of these bytes in the launcher's memory."""
        if data not in self.host_copies:
            self.host_copies[data] = self.cpu.allocate(len(data))
            self.cpu.write(self.host_copies[data], data)
        return self.host_copies[data]

    def _cross(self, size: int) -> None:
        self._host_bytes += size
        if self._host_bytes > MAX_HOST_BYTES:
            raise LauncherFailed(
                f"the launcher moves more than the limit of {MAX_HOST_BYTES:,} bytes between the host and the device."
            )

    def run(self, work: plan.Work) -> None:
        self._work += 1
        if self._work > MAX_WORK:
            raise LauncherFailed(f"the launcher makes more than the limit of {MAX_WORK:,} launches and copies.")
        self._executor.run(work)

    # ---- Launches

    def kernel(self, address: int) -> KernelSignature:
        function = self.cpu.kernel_at(address)
        if function.name not in self.job.kernels:
            name = mangling.name_of(function.name)[:200]
            raise Unsupported(
                f"{name} cannot be built: it has no definition, or a lambda or local class as an argument"
            )
        return self.job.kernels[function.name]

    def shared_limit(self, kernel: KernelSignature) -> int:
        return self.shared_limits.get(kernel.symbol, max(DEFAULT_SHARED_BYTES - kernel.shared_bytes, 0))

    def launch(self, address: int, step: Step, arguments: list[bytes]) -> None:
        kernel = self.kernel(address)
        if [len(argument) for argument in arguments] != [param.type.size for param in kernel.params]:
            raise Unsupported(f"the parameters of {kernel.name} have other sizes on the host than on the device")
        try:
            for name, sizes in (("grid", step.grid), ("block", step.block), ("cluster", step.cluster)):
                if sizes is not None and 0 in sizes:
                    raise InvalidLaunch(f"its {name} is {sizes}, and no side may be 0.")
            geometry = bind_geometry(step, kernel, self.job.device)
            if geometry.shared_bytes > (limit := self.shared_limit(kernel)):
                raise InvalidLaunch(
                    f"it has {geometry.shared_bytes} bytes of dynamic shared memory, and may have {limit}. Raise that "
                    "with cudaFuncSetAttribute and cudaFuncAttributeMaxDynamicSharedMemorySize."
                )
        except InvalidLaunch as error:
            raise InvalidLaunch(f"{kernel.name} cannot be launched: {error.detail}") from None
        self._cross(sum(map(len, arguments)))
        params = tuple(self._parameter(kernel, *pair) for pair in zip(kernel.params, arguments, strict=True))
        if len(self.launches) < LISTED_LAUNCHES:
            self.launches.append(RecordedLaunch(kernel.name, geometry.grid, geometry.block, geometry.shared_bytes))
        self.run(plan.KernelLaunch(self.job.number, self.job.module, kernel.symbol, *geometry, params))

    def _parameter(self, kernel: KernelSignature, param: Param, data: bytes) -> plan.Parameter:
        if isinstance(param.type, Scalar) and param.type.dtype not in ("int64", "uint64"):
            return data
        if not isinstance(param.type, Pointer):
            return self.memory.pack(data)
        address = int.from_bytes(data, "little")
        if pointer := self.memory.pointer(address, writes=not param.type.const):
            return pointer
        if address in self.pinned:
            raise Unsupported(f"a kernel's access to pinned host memory, as {param.name}, cannot be recorded")
        if self.cpu.bytes_from(address).size:
            raise LauncherFailed(f'the launcher passes a pointer to host memory as "{param.name}" of {kernel.name}.')
        return data

    # ---- Copies

    def allocate(self, call: str, dtype: str, size: int) -> int:
        return self.memory.allocate(f"*{call} at line {self.cpu.place()[1]}", dtype, size)

    def on_host(self, tensor: Tensor) -> Array:
        data = self.cpu.view(tensor.address, tensor.span)
        strides = [stride * SIZES[tensor.dtype] for stride in tensor.strides]
        self.cpu.charge(tensor.count // 1024)
        return np.ndarray(tensor.shape, DTYPES[tensor.dtype], data, 0, strides)

    def elements(self, tensor: Tensor, *, writes: bool) -> plan.Strided:
        return plan.Strided(
            self.memory.locate(tensor.address, tensor.span, writes=writes), tensor.dtype, tensor.strides
        )

    def copy(self, target: Tensor, source: Tensor) -> None:
        """Between tensors of one shape, wherever each is."""
        if not target.count:
            return
        if source.on_host:
            self.assign(target, self.on_host(source))
        elif target.on_host:
            self.assign(target, self.read(source))
        else:
            self._copy(target, self.elements(source, writes=False))

    def assign(self, target: Tensor, values: Array) -> None:
        """`values` have the target's shape, or are one value for every element."""
        values = values.astype(DTYPES[target.dtype], order="C")
        if target.on_host:
            self.on_host(target)[...] = values
        elif target.count:
            self._cross(values.nbytes)
            strides = strides_in_order(target.shape) if values.size > 1 else (0,) * len(target.shape)
            self._copy(target, plan.Strided(self.memory.pack(values.tobytes()), target.dtype, strides))

    def _copy(self, target: Tensor, source: plan.Strided) -> None:
        self.run(copy_between(self.elements(target, writes=True), source, target.shape))

    def read(self, source: Tensor) -> Array:
        if source.on_host:
            return self.on_host(source)
        if source.span > source.count * SIZES[source.dtype] + (64 << 10):
            dense = replace(source, strides=strides_in_order(source.shape), offset=0)
            dense = replace(dense, storage=self.allocate("copy", dense.dtype, dense.span))
            self.copy(dense, source)
            source = dense
        self._cross(source.span)
        start = self.memory.locate(source.address, source.span, writes=False)
        self.read_back_at = self.read_back_at or "{} line {}".format(*self.cpu.place())
        strides = [stride * SIZES[source.dtype] for stride in source.strides]
        return np.ndarray(source.shape, DTYPES[source.dtype], self._executor.read(start, source.span), 0, strides)


def geometry(grid: Dim3, block: Dim3, shared_bytes: int) -> Step:
    return Step.model_construct(grid=list(grid), block=list(block), shared_bytes=shared_bytes)
