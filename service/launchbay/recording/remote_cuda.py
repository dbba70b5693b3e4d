"""Has PyTorch and Triton describe the server's device, in place of any that this machine has."""

import contextlib
import importlib.util
import math
import sys
import threading
from collections.abc import Callable, Iterator
from types import SimpleNamespace
from typing import Any, NoReturn

import torch
from torch._functorch import eager_transforms
from torch.utils import cpp_extension

from launchbay.protocol.results import DEFAULT_SHARED_BYTES, DeviceInfo
from launchbay.recording import compiled, extensions
from launchbay.recording.attributes import replaced
from launchbay.recording.recorder import Recorder, unsupported
from launchbay.recording.tensors import refuse_autograd

_lock = threading.RLock()  # the replacements hold for the whole process
_REAL_LOAD_INLINE = cpp_extension.load_inline
_REAL_TRUNCATED_NORMAL = torch.nn.init._no_grad_trunc_normal_


class _InOrder(contextlib.nullcontext[None]):
    """A stream, an event or a device. Steps run in the order of their calls, so there is never anything to wait for."""

    cuda_stream = 0
    device = torch.device("cuda", 0)

    def __init__(self, *_: object, **__: object) -> None:
        super().__init__()

    def synchronize(self, *_: object) -> None: ...

    wait_stream = wait_event = wait = record = synchronize

    def query(self) -> bool:
        return True

    def record_event(self, *_: object) -> "_InOrder":
        return self

    def elapsed_time(self, *_: object) -> NoReturn:
        raise unsupported("an event has no time while a function is recorded. Give the call benchmark=True.")


class _AnyGenerator(type(torch.Generator)):  # type: ignore[misc]
    def __instancecheck__(cls, value: object) -> bool:
        return isinstance(value, torch._C.Generator)

    def __call__(cls, device: object = None) -> torch.Generator:
        return torch._C.Generator()


class _Generator(torch.Generator, metaclass=_AnyGenerator):  # type: ignore[misc]
    """Makes one on the CPU, whatever the device. An operator on the device takes its seed from that."""


def _giving(value: object) -> Callable[..., object]:
    return lambda *_, **__: value


def _set_seed(seed: int) -> None:
    if Recorder.active is not None:
        Recorder.active.set_seed(seed)


class _Graph:
    def __init__(self, *_: object, **__: object) -> None:
        raise unsupported("a CUDA graph is not recorded. Launch the kernels directly: Python's cost is never timed.")


class _RandomState:
    """Stands for whatever reads the state of the device's generator."""

    def __call__(self, *_: object, **__: object) -> NoReturn:
        raise unsupported("the device's random state is not known here. Use a seed or a torch.Generator of your own.")

    __getitem__ = __call__


def _storage_address(storage: torch.UntypedStorage) -> int:
    if Recorder.active is not None and storage.device.type == "meta":
        return Recorder.active.address_of_storage(storage)
    return int(torch._C.StorageBase.data_ptr(storage))


def _empty_strided(shape: Any, strides: Any, dtype: torch.dtype) -> torch.Tensor:
    return torch.empty_strided(shape, strides, dtype=dtype, device="cuda")


def _truncated_normal(tensor: torch.Tensor, mean: float, std: float, a: float, b: float, generator: Any = None) -> Any:
    """PyTorch draws again until all values are in range, which needs them in Python. This inverts the distribution."""
    if not tensor.is_cuda:
        return _REAL_TRUNCATED_NORMAL(tensor, mean, std, a, b, generator)
    scale = std * math.sqrt(2)
    low, high = (math.erf((bound - mean) / scale) for bound in (a, b))
    drawn = torch.empty(tensor.shape, dtype=torch.float64, device=tensor.device).uniform_(low, high)
    return tensor.copy_(drawn.erfinv_().mul_(scale).add_(mean).clamp_(a, b))


def _load_inline(*args: Any, **kwargs: Any) -> Any:
    from launchbay.recording.extensions import load_inline  # since this code runs with PyTorch's globals

    return load_inline(*args, **kwargs)


def _torch_patches(device: DeviceInfo) -> list[tuple[object, str, object]]:
    major, minor = map(int, device.compute_capability.split("."))
    properties = SimpleNamespace(
        name=device.name,
        major=major,
        minor=minor,
        multi_processor_count=device.multiprocessors,
        total_memory=device.memory_bytes,
        shared_memory_per_block_optin=device.max_shared_bytes,
        L2_cache_size=device.l2_cache_bytes or 0,
        warp_size=32,
        max_threads_per_block=device.max_threads_per_block,
        max_threads_per_multi_processor=device.resident[0],
        regs_per_multiprocessor=64 << 10,
        shared_memory_per_block=DEFAULT_SHARED_BYTES,
        shared_memory_per_multiprocessor=device.max_shared_bytes + device.reserved_shared_bytes,
    )
    answers: dict[str, Any] = {"is_available": True, "is_bf16_supported": True, "device_count": 1, "current_device": 0}
    answers |= {"get_device_name": device.name, "get_device_capability": (major, minor)}
    answers |= {"get_device_properties": properties, "is_current_stream_capturing": False}
    answers |= {"mem_get_info": (device.free_memory_bytes, device.memory_bytes)}
    answers |= dict.fromkeys(
        ("synchronize", "empty_cache", "set_device", "set_stream", "init", "reset_peak_memory_stats")
    )
    cuda = {name: _giving(answer) for name, answer in answers.items()}
    cuda |= dict.fromkeys(("Stream", "stream", "current_stream", "default_stream", "device", "device_of"), _InOrder)
    cuda |= dict.fromkeys(("Event", "_DeviceGuard"), _InOrder)
    cuda |= dict.fromkeys(("manual_seed", "manual_seed_all"), _set_seed)  # torch.manual_seed calls the second
    if not torch.cuda.is_initialized():
        cuda |= {name: _RandomState() for name in ("default_generators", "get_rng_state", "initial_seed")}
    return [
        *((torch.cuda, name, replacement) for name, replacement in cuda.items()),
        *((torch.cuda.nvtx, name, _giving(0)) for name in ("range_push", "range_pop", "mark")),
        (torch.nn.init, "_no_grad_trunc_normal_", _truncated_normal),
        (torch.backends.cudnn, "is_acceptable", _giving(False)),  # or recurrent layers would rearrange their weights
        # For code that torch.compile has written out.
        (torch._C, "_cuda_getCurrentRawStream", _giving(0)),
        (torch._C._dynamo.guards, "_empty_strided_cuda", _empty_strided),
        (torch, "compile", compiled.left_eager),
        (torch, "Generator", _Generator),
        (torch.cuda, "CUDAGraph", _Graph),
        (torch.Tensor, "record_stream", _giving(None)),
        (torch.accelerator, "synchronize", _giving(None)),
        (torch.UntypedStorage, "data_ptr", _storage_address),
        # These would find that nothing depends on the inputs, and give zeros. Dynamo wants a function for each.
        (torch.autograd.functional, "_grad_preprocess", lambda *_, **__: refuse_autograd()),
        (torch.autograd.forward_ad, "make_dual", lambda *_, **__: refuse_autograd()),
        (cpp_extension, "load_inline", extensions.load_inline),
        (_REAL_LOAD_INLINE, "__code__", _load_inline.__code__),  # for those that have imported it by name already
    ]


@contextlib.contextmanager
def remote_cuda(device: DeviceInfo) -> Iterator[None]:
    patches = _torch_patches(device)
    if not hasattr(eager_transforms, "_disable_inference_mode"):  # then torch.func's gradients would all be zeros
        patches.append((eager_transforms, "grad_increment_nesting", lambda: refuse_autograd()))
    if dynamo := sys.modules.get("torch._dynamo.eval_frame"):  # for functions that were given to it earlier
        patches.append((dynamo, "_callback_from_stance", compiled.eager_callback))
    if "triton" in sys.modules or importlib.util.find_spec("triton"):
        from launchbay.recording import triton_kernels

        patches += triton_kernels.patches(device)
    with _lock, replaced(patches):
        yield
