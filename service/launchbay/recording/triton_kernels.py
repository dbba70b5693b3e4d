"""Records Triton's launches. Its own JIT compiles them, with the hints that it draws from the arguments."""

import re
import subprocess
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import takewhile
from math import inf
from types import SimpleNamespace
from typing import Any, NoReturn
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch.utils._pytree import tree_map
from triton import knobs
from triton.backends.compiler import GPUTarget
from triton.compiler.compiler import CompiledKernel
from triton.compiler.errors import CompileTimeAssertionFailure
from triton.runtime import _allocation
from triton.runtime.autotuner import Autotuner, Config
from triton.runtime.driver import driver
from triton.runtime.errors import OutOfResources, PTXASError

from launchbay.protocol.dtypes import DTYPES
from launchbay.protocol.errors import from_problem
from launchbay.protocol.results import DeviceInfo
from launchbay.recording.program import UNJUDGED
from launchbay.recording.recorder import ArrayUse, Recorder, arrays_in, finish, unrecorded, unsupported

_SCALARS = {"i1": "int8", "u1": "uint8", "fp16": "float16", "bf16": "bfloat16", "fp32": "float32", "fp64": "float64"}
_SCALARS |= {
    f"{sign}{bits}": f"{name}{bits}" for sign, name in (("i", "int"), ("u", "uint")) for bits in (8, 16, 32, 64)
}
_TUNING_SECONDS = 0.1  # for each configuration, as in Triton
_ON_HOST = 'a Triton kernel was given a tensor on the CPU. Make it with device="cuda".'
_CANNOT_RUN = (OutOfResources, CompileTimeAssertionFailure, PTXASError)

_chosen: WeakKeyDictionary[Autotuner, dict[object, Config]] = WeakKeyDictionary()


def patches(device: DeviceInfo) -> list[tuple[object, str, object]]:
    return [
        (driver, "_active", _Driver(device)),
        (CompiledKernel, "run", property(lambda kernel: partial(_launch, kernel))),
        (CompiledKernel, "_init_handles", lambda kernel: None),
        (CompiledKernel, "n_regs", property(partial(_resource, name="REG"))),
        (CompiledKernel, "n_spills", property(lambda kernel: _resource(kernel, "STACK") // 4)),
        (Autotuner, "run", _run_tuned),
        (Autotuner, "_bench", _rank),
    ]


class _Driver:
    """What Triton asks of its driver before a launch."""

    def __init__(self, device: DeviceInfo) -> None:
        capability = int(device.compute_capability.replace(".", ""))
        self._target = GPUTarget("cuda", capability, 32)
        properties = {
            "max_shared_mem": device.max_shared_bytes,
            "max_num_regs": device.registers_per_block,
            "multiprocessor_count": device.multiprocessors,
            "warpSize": 32,
        }
        self.utils = SimpleNamespace(get_device_properties=lambda _: properties)

    def get_current_target(self) -> GPUTarget:
        return self._target

    def get_current_device(self) -> str:
        """Triton keeps its compiled kernels by this, which must not be the number of a GPU of this machine."""
        return f"launchbay:{self._target.arch}"

    def get_current_stream(self, device: object = None) -> int:
        return 0

    def get_active_torch_device(self) -> torch.device:
        return torch.device("cuda", 0)

    def get_device_interface(self) -> NoReturn:
        raise unsupported("nothing has a time while a function is recorded. Give the call benchmark=True.")


def _resource(kernel: CompiledKernel, name: str) -> int:
    """What loading a kernel would tell. Some programs choose their grid by its registers."""
    cubin = next(path for file, path in kernel.metadata_group.items() if file.endswith(".cubin"))
    usage = subprocess.check_output([knobs.nvidia.cuobjdump.path, "--dump-resource-usage", cubin], text=True)
    return int(re.findall(rf"{name}:(\d+)", usage)[0])


def _recorder() -> Recorder:
    if Recorder.active is None:
        raise unsupported("a Triton kernel can be launched only in a function that is given to `call`.")
    return Recorder.active


def _launch(kernel: CompiledKernel, x: int, y: int, z: int, *arguments: Any) -> None:
    recorder, metadata = _recorder(), kernel.metadata
    if metadata.shared > recorder.device.max_shared_bytes:
        raise OutOfResources(metadata.shared, recorder.device.max_shared_bytes, "shared memory")
    if x * y * z <= 0:
        return
    scratch = None
    if size := x * y * z * metadata.num_ctas * metadata.global_scratch_size:
        scratch = _allocation._allocator.get()(size, metadata.global_scratch_align, 0)
    kinds = (*kernel.src.signature.values(), "*i8", "*i8")
    given = arguments[6:]  # after the stream, the function, two kinds of metadata and two hooks
    values = tree_map(partial(_unwrapped, recorder), (*given, scratch, None))
    descriptors = iter(getattr(metadata, "tensordesc_meta", None) or ())
    with unrecorded():
        args = list(_parameters(recorder, kinds, values, descriptors))
    step: dict[str, Any] = {"binary": kernel.asm["cubin"]}
    if recorder.device.backend == "cpu":
        step = {"ptx": kernel.asm["ptx"]}
    step |= {"kernel": metadata.name, "grid": [int(x * metadata.num_ctas), int(y), int(z)], "args": args}
    step |= {"block": 32 * metadata.num_warps, "shared_bytes": metadata.shared}
    if metadata.num_ctas > 1:
        step["cluster"] = metadata.num_ctas
    if metadata.launch_cooperative_grid:
        step["cooperative"] = True
    recorder.add_step(step, arrays_in(args))


def _unwrapped(recorder: Recorder, value: Any) -> Any:
    """Triton takes anything with a `data_ptr` for a tensor, such as what triton.reinterpret returns."""
    if isinstance(value, torch.Tensor | type) or not hasattr(value, "data_ptr"):
        return value
    address = value.data_ptr()
    if address and recorder.pointer(address) is None:
        raise ValueError(_ON_HOST)
    return address


def _parameters(recorder: Recorder, kind: Any, value: Any, descriptors: Iterator[Any]) -> Iterator[Any]:
    """The machine code's parameters for one of the kernel's arguments."""
    if isinstance(kind, tuple):
        for inner_kind, inner in zip(kind, value, strict=True):
            yield from _parameters(recorder, inner_kind, inner, descriptors)
    elif kind.startswith("tensordesc"):
        yield from _descriptor(recorder, value, next(descriptors, None))
    elif kind.startswith("*") and not isinstance(value, int):
        yield None if value is None else recorder.pointer(recorder.address_of(_tensor(recorder, value)))
    elif kind != "constexpr":
        pointer = recorder.pointer(value) if isinstance(value, int) else None
        yield pointer or {"bytes": np.array(value).astype(DTYPES[_SCALARS.get(kind, "uint64")]).tobytes()}


def _tensor(recorder: Recorder, value: Any) -> torch.Tensor:
    tensor = value if isinstance(value, torch.Tensor) else value.base  # a descriptor may have a reinterpreted one
    if recorder.is_on_host(tensor):
        raise ValueError(_ON_HOST)
    return recorder.on_device(tensor)


def _descriptor(recorder: Recorder, value: Any, layout: dict[str, Any] | None) -> Iterator[Any]:
    """Without `layout`, Triton has compiled the descriptor's loads as plain ones."""
    tensor, shape, strides = _tensor(recorder, value.base), tuple(value.shape), tuple(value.strides)
    rounds = getattr(value, "round_f32_to_tf32", None)  # since Triton 3.7
    if layout is None:
        flags = [value.padding == "nan", *([] if rounds is None else [rounds])]
        kinds = ("*i8", *["i64"] * 2 * len(shape), *["i1"] * len(flags))
        yield from _parameters(recorder, kinds, (tensor, *shape, *strides, *flags), iter(()))
    else:
        array = recorder.array_of(tensor)
        whole = list(shape) == array.shape and tensor.is_contiguous() and strides == tensor.stride()
        if not whole or value.padding != "zero" or rounds or layout["fp4_padded"] or layout.get("is_im2col"):
            raise unsupported(
                "a TensorDescriptor must cover a whole contiguous tensor, pad with zeros and convert nothing. "
                "For others, use tl.make_tensor_descriptor in the kernel."
            )
        array.reusable = False  # the tensor map depends on its shape
        swizzle = (0, 32, 64, 128)[layout["swizzle"]]
        yield {"tensor_map": ArrayUse(array, {"box": list(layout["block_size"]), "swizzle": swizzle})}
    kinds = (*["i32"] * len(shape), *["i64"] * len(shape))
    yield from _parameters(recorder, kinds, (*shape, *strides), iter(()))


def _run_tuned(tuner: Autotuner, *args: Any, **kwargs: Any) -> Any:
    tuner.best_config = _best(tuner, args, kwargs)
    return _run(tuner, args, kwargs, tuner.best_config)


def _rank(tuner: Autotuner, *args: Any, config: Config, **kwargs: Any) -> list[float]:
    """For a subclass that asks for each configuration's times itself. It learns only which is the best."""
    return [0.0 if config == _best(tuner, args, kwargs) else inf] * 3


def _run(tuner: Autotuner, args: Any, kwargs: dict[str, Any], config: Config) -> Any:
    if config.pre_hook is not None:
        config.pre_hook(dict(zip(tuner.arg_names, args, strict=False)) | kwargs | config.all_kwargs())
    return tuner.fn.run(*args, **kwargs, **config.all_kwargs())


def _best(tuner: Autotuner, args: Any, kwargs: dict[str, Any]) -> Config:
    named = dict(zip(tuner.arg_names, args, strict=False))
    recorder, given = _recorder(), named | kwargs
    dtypes = [str(value.dtype) for value in given.values() if hasattr(value, "dtype")]
    key = recorder.device.name, *(given.get(name) for name in tuner.keys), *dtypes
    chosen = _chosen.setdefault(tuner, {})
    if key not in chosen:
        tuner.nargs = named
        configs = tuner.prune_configs(kwargs) if len(tuner.configs) > 1 else tuner.configs
        chosen[key] = _choose(recorder, configs, partial(_run, tuner, args, kwargs))
    return chosen[key]


def _choose(recorder: Recorder, configs: list[Config], run: Any) -> Config:
    """The fastest on the server, after the steps that make its inputs. Where nothing can be timed, the first."""
    before = recorder.steps
    leading = [step | {"timed": False} for step in takewhile(lambda step: "op" in step, before)]
    variants = {}
    for index, config in enumerate(configs):
        recorder.steps = []
        try:
            with suppress(*_CANNOT_RUN):
                run(config)
                if not recorder.steps or len(configs) == 1 or recorder.ask is None or recorder.device.backend == "cpu":
                    return config
                own = [step | {"timed": True} for step in recorder.steps]
                arrays, steps, _ = finish([*leading, *before[len(leading) :], *own])
                variants[index] = {"arrays": arrays, "steps": steps}
        finally:
            recorder.steps = before
    if not variants or recorder.ask is None:
        return configs[0]  # whose launch raises Triton's own error
    fields = UNJUDGED | {"variants": list(variants.values()), "benchmark": {"seconds": _TUNING_SECONDS}}
    ranking = recorder.ask("tune", fields)["variants"]
    for variant in ranking:
        if variant["status"] not in ("ok", "invalid_launch") or ranking[0]["status"] != "ok":
            raise from_problem(variant["error"])
    return configs[list(variants)[ranking[0]["index"]]]
