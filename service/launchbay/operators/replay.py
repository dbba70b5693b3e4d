"""Runs operator steps on a run's arrays, which PyTorch sees through DLPack."""

import contextlib
import resource
import warnings
import zlib
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import msgspec
import torch

from launchbay.binding import plan
from launchbay.devices.base import ALIGNMENT, Device, Fault
from launchbay.operators.allocator import Allocation, ResultAllocator
from launchbay.protocol.dtypes import DTYPES
from launchbay.protocol.errors import ArgumentMismatch, InvalidLaunch, OutOfMemory, Unsupported
from launchbay.protocol.wording import brief, suggest

_FORMATS = ("contiguous_format", "preserve_format", "channels_last", "channels_last_3d")
_WORDS = {name: getattr(torch, name) for name in (*DTYPES, *_FORMATS)}
_WORDS |= {name: float(name) for name in ("inf", "-inf", "nan")}


class OperatorRunner:
    """One for a worker. It must be made before anything else has used PyTorch on the GPU.

    The time within `loading` does not count against a request's `timeout`.
    """

    def __init__(self, device: Device, device_id: str, loading: Callable[[], AbstractContextManager[None]]) -> None:
        warnings.simplefilter("ignore")  # they would be taken for a kernel's failed assert
        torch.set_num_threads(1)
        torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
        self.device = device
        self.allocator: ResultAllocator | None = None
        self.fault: Fault | None = None
        self.place = torch.device("cpu" if device_id.startswith("cpu") else device_id)
        self.generator = torch.default_generator
        self._loading = loading
        self._called: set[tuple[str, ...]] = set()
        if self.place.type == "cuda":
            if not torch.cuda.is_available():
                raise Unsupported(f"the server's PyTorch {torch.__version__} cannot use this GPU's driver.")
            self.allocator = ResultAllocator(device)
            torch.cuda.set_device(self.place)
            torch.cuda.init()
            self.generator = torch.cuda.default_generators[self.place.index]

    def preparer(
        self, arrays: Sequence[plan.Array], addresses: Sequence[int]
    ) -> Callable[[plan.OperatorCall], Callable[[], None]]:
        """For one run: what turns each of its operator steps, in order, into a function that starts it."""
        storages: dict[int, torch.UntypedStorage] = {}
        uses: Counter[tuple[str, bool]] = Counter()

        def tensor(view: plan.View) -> torch.Tensor:
            made = torch.empty(0, dtype=_WORDS[view.dtype], device=self.place)
            if 0 in view.shape:
                return made.new_empty(view.shape)
            if view.array not in storages:
                shared = self.device.share(addresses[view.array], arrays[view.array].size)
                storages[view.array] = torch.from_dlpack(shared).untyped_storage()
            return made.set_(storages[view.array], view.offset, view.shape, view.strides)

        def prepare(call: plan.OperatorCall) -> Callable[[], None]:
            # A kernel's and its reference's dropout then drop the same elements.
            uses[call.name, call.timed] += 1
            seed = zlib.crc32(f"{call.name} {call.timed} {uses[call.name, call.timed]}".encode())
            return _PreparedOperator(self, call, tensor, seed)

        return prepare

    def calling(self, form: tuple[str, ...]) -> AbstractContextManager[None]:
        """On a GPU, an operator's first call for some dtypes may load a library or compile, which can take seconds."""
        if self.allocator is None or form in self._called:
            return contextlib.nullcontext()
        self._called.add(form)
        return self._loading()

    def check(self) -> None:
        """After PyTorch has gone on without memory, its own error stands for whatever the device reports."""
        if self.fault:
            raise self.fault

    def release(self) -> None:
        if self.allocator:
            self.allocator.release()

    @contextlib.contextmanager
    def within_device_memory(self) -> Iterator[None]:
        """On the CPU device an operator's own tensors are the process's memory, which nothing else bounds."""
        if self.allocator:
            yield
            return
        limits = resource.getrlimit(resource.RLIMIT_DATA)
        used = int(Path("/proc/self/statm").read_text().split()[5]) * resource.getpagesize()
        if limits[0] == resource.RLIM_INFINITY:
            resource.setrlimit(resource.RLIMIT_DATA, (used + self.device.describe().free_memory_bytes, limits[1]))
        try:
            yield
        finally:
            resource.setrlimit(resource.RLIMIT_DATA, limits)


def _find(name: str) -> Any:
    _, packet_name, overload = name.split(".")
    packet = getattr(torch.ops.aten, packet_name, None)
    overloads = [
        each
        for each in (packet.overloads() if packet else ())
        if torch._C._dispatch_has_kernel(getattr(packet, each).name())  # the others are TorchScript's, for numbers
        and not any(argument.is_out for argument in getattr(packet, each)._schema.arguments)
    ]
    if overload not in overloads:
        raise Unsupported(f"the server's PyTorch does not run {brief(name)}. {suggest(overload, overloads)}")
    return getattr(packet, overload)


def _decode(value: Any, tensors: list[torch.Tensor]) -> Any:
    if isinstance(value, list):
        return [_decode(item, tensors) for item in value]
    if not isinstance(value, dict):
        return _WORDS.get(value, value) if isinstance(value, str) else value
    if "tensor" in value:
        return tensors[value["tensor"]]
    parts = _decode(value["number"], [])
    number = complex(*parts) if len(parts) == 2 else parts[0]
    return number if value["dtype"] is None else torch.tensor(number, dtype=_WORDS[value["dtype"]])


def _lies_like(result: torch.Tensor, target: torch.Tensor) -> bool:
    strides = zip(result.shape, result.stride(), target.stride(), strict=True)
    return result.dtype == target.dtype and all(length == 1 or one == other for length, one, other in strides)


class _PreparedOperator:
    """Only its first call copies the results to their arrays. It learns from that which allocations they are."""

    is_operator = True  # which tells it from the start of a kernel

    def __init__(
        self, runner: OperatorRunner, call: plan.OperatorCall, tensor: Callable[[plan.View], torch.Tensor], seed: int
    ) -> None:
        self._runner = runner
        self._name = call.name
        self._form = call.name, *sorted({view.dtype for view in call.tensors})
        self._step = {} if call.number is None else {"step": call.number}
        self._operator = _find(call.name)
        self._targets: list[Any] = [None if view is None else tensor(view) for view in call.results]
        arrays = [view.array for view in (*call.tensors, *call.results) if view]
        self._alone = [view is not None and arrays.count(view.array) == 1 for view in call.results]
        self._places: dict[Allocation, int] | None = None
        try:
            tensors = [tensor(view) for view in call.tensors]
            self._arguments = {
                name: _decode(each, tensors) for name, each in msgspec.json.decode(call.arguments).items()
            }
        except (RuntimeError, TypeError, ValueError, OverflowError) as error:
            raise self._mismatch(_first_line(error)) from None
        self._seed = None
        if torch.Tag.nondeterministic_seeded in self._operator.tags:
            self._seed = self._arguments.pop("generator", None)
            self._seed = seed if self._seed is None else self._seed
        if "generator" in self._arguments or not isinstance(self._seed, int | None):
            raise self._mismatch('"generator" is a whole number, the seed of a random operator.', "generator")
        # A float64 result of integers or of Python numbers is computed in float64.
        doubles = any(view and view.dtype in ("float64", "complex128") for view in call.results)
        self._default_dtype = torch.float64 if doubles else torch.float32
        parameters = [each.name for each in self._operator._schema.arguments]
        for name in self._arguments.keys() - parameters:
            raise self._mismatch(f"it has no parameter {brief(name)}. {suggest(name, parameters)}", name)
        if "device" in parameters:
            self._arguments["device"] = runner.place
        if "generator" in parameters:
            self._arguments["generator"] = None

    def _mismatch(self, cause: str, argument: str | None = None) -> ArgumentMismatch:
        signature = str(self._operator._schema)
        return ArgumentMismatch(f"{self._name} cannot be called so: {cause}", argument=argument, signature=signature)

    def __call__(self) -> None:
        runner, allocator = self._runner, self._runner.allocator
        if self._seed is not None:
            runner.generator.manual_seed(self._seed % 2**64)
        torch.set_default_dtype(self._default_dtype)
        if allocator:
            allocator.begin(self._places or {})
        first, failure = self._places is None, None
        try:
            with torch.inference_mode(), runner.within_device_memory():
                self._run()
        except (RuntimeError, TypeError, ValueError, IndexError, OverflowError, MemoryError) as error:
            failure = _first_line(error)
        if allocator and (allocator.failure or allocator.lent):
            detail = allocator.failure.detail if allocator.failure else "PyTorch kept the array of its result."
            error_type = OutOfMemory if allocator.failure else Unsupported
            runner.fault = Fault(
                self._name, fatal=True, error=error_type(f"{self._name} cannot run: {detail}", **self._step)
            )
            runner.check()
        if failure is not None:
            runner.device.synchronize()  # an earlier step's fault is the cause, if there is one
            runner.release()
            full = "allocate memory" in failure or "bad_alloc" in failure
            raise (OutOfMemory if full else InvalidLaunch)(f"{self._name} failed: {failure}")
        if first:
            runner.release()

    def _run(self) -> None:
        with self._runner.calling(self._form):
            returned = self._operator(**self._arguments)
        results = list(returned) if isinstance(returned, tuple | list) else [returned]
        if self._targets and len(results) != len(self._targets):
            raise self._mismatch(f'it returns {len(results)} tensors, and "results" has {len(self._targets)}.')
        allocator, places = self._runner.allocator, {}
        pairs = [each for each in zip(results, self._targets, self._alone, strict=False) if each[1] is not None]
        copies = []
        for result, target, alone in pairs:
            if not isinstance(result, torch.Tensor):
                raise self._mismatch(f"it returns {brief(result)}, which is no tensor.")
            if result.shape != target.shape:
                raise self._mismatch(f"it returns the shape {list(result.shape)}, not {list(target.shape)}.")
            alike, address = _lies_like(result, target), result.data_ptr()
            if not (alike and address == target.data_ptr()):
                misplaced = allocator is not None and result.untyped_storage().data_ptr() in allocator.lent
                copies.append((target, result.clone() if misplaced else result))
            allocation = allocator.made.get(address) if allocator else None
            if allocation and allocation[0] == target.nbytes and alike and alone and target.data_ptr() % ALIGNMENT == 0:
                places[allocation] = target.data_ptr()
        for target, result in copies:
            target.copy_(result)
        self._places = places


def _first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0][:500] or type(error).__name__
