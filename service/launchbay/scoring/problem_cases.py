"""In a recording process: runs a problem's Python, to learn its inputs and its reference."""

import inspect
import secrets
import sys
from collections.abc import Callable, Iterable, Sequence
from math import prod
from operator import attrgetter
from pathlib import Path
from typing import Any

import torch
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only

from launchbay.client.arrays import as_numpy, dtype_name
from launchbay.protocol.errors import Unsupported
from launchbay.protocol.results import DeviceInfo
from launchbay.recording.functions import record_prepared, run_file
from launchbay.recording.program import whole_view
from launchbay.recording.remote_cuda import remote_cuda
from launchbay.recording.tensors import HostForGpuMode
from launchbay.scoring import tolerances
from launchbay.scoring.candidate_calls import build_model, record_call, seed_host, write
from launchbay.scoring.messages import INPUT_PREFIX, TOO_LARGE, Call, Case, Describe

_KERNELBENCH_RTOL = 1e-4
_MOST_ELEMENTS_ON_CPU = 1 << 20


def describe(job: Describe) -> list[Case]:
    path, *_ = [write(name, text) for name, text in job.files.items()]
    if job.kind == "model":
        return [_model_case(path, job.device)]
    sys.path.insert(0, str(Path.cwd()))  # for `core.challenge_base`
    with remote_cuda(job.device):
        challenge = run_file(path).Challenge
    if job.kind == "timed on device":
        return [_challenge_on_device(challenge, job.device)]
    torch.set_deterministic_debug_mode("warn")  # so that torch.empty holds no earlier test's answer
    seed_host(secrets.randbits(32))
    with remote_cuda(job.device), HostForGpuMode(), torch.no_grad():
        return _challenge_on_host(challenge, job.device, timed=job.kind == "timed on host")


def _prefixed(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: INPUT_PREFIX + item if key == "array" else _prefixed(item) for key, item in value.items()}
    return [_prefixed(item) for item in value] if isinstance(value, list) else value


def _inputs_on_device(name: str, make: Callable[[], Sequence[Any]], device: DeviceInfo) -> Case:
    """Inputs are recorded apart from any candidate, which so has no say in them."""
    args: list[Any] = []

    def prepare() -> tuple[Callable[..., None], list[Any]]:
        seed_host(secrets.randbits(32))
        args.extend(tree_map_only(torch.Tensor, lambda tensor: tensor.cuda(), list(make())))
        return lambda *_: None, [leaf for leaf in tree_leaves(args) if isinstance(leaf, torch.Tensor)]

    program = record_prepared(prepare, device)
    for step in program.steps:  # the server's own seeds are fixed, so a candidate could repeat the draws untimed
        if "op" in step and torch.Tag.nondeterministic_seeded in attrgetter(step["op"])(torch.ops).tags:
            step["args"]["generator"] = secrets.randbits(32)
    views = iter(program.arguments.values())
    arrays = {INPUT_PREFIX + name: array for name, array in program.arrays.items()}
    layouts = {
        name: (array["dtype"], array["shape"]) if isinstance(array, dict) else (array.dtype.name, list(array.shape))
        for name, array in arrays.items()
    }
    call = Call(layouts, _as_arguments(args, lambda _: _prefixed(next(views))))
    return Case(name, call, arrays, _prefixed(program.steps), timed=True)


def _as_arguments(args: list[Any], view: Callable[[torch.Tensor], Any]) -> list[Any]:
    def convert(leaf: Any) -> Any:
        if not isinstance(leaf, torch.Tensor | int | float | str | None):
            raise Unsupported(f"one of the problem's arguments is a {type(leaf).__name__}, not a tensor or a number.")
        return view(leaf) if isinstance(leaf, torch.Tensor) else leaf

    return list(tree_map(convert, args, is_leaf=lambda each: isinstance(each, dict)))


def _model_case(path: Path, device: DeviceInfo) -> Case:
    case = _inputs_on_device("the problem's inputs", lambda: run_file(path).get_inputs(), device)
    case.reference = record_call(lambda: build_model(vars(run_file(path)), "Model"), case.call, device)
    if all(view["dtype"] == "float32" for view in case.reference.results.values()):
        case.tolerance = {"rtol": _KERNELBENCH_RTOL}
    return case


def _tensor(value: Any, device: str) -> Any:
    """A challenge may describe a tensor in place of making it."""
    kind = type(value).__name__
    if kind not in ("RandTensor", "RandnTensor", "RandIntTensor", "FullTensor", "OutTensor"):
        return value
    tensor = torch.empty(value.shape, dtype=getattr(torch, value.dtype), device=device)
    match kind:
        case "RandTensor":
            return tensor.uniform_(value.low, value.high)
        case "RandnTensor":
            return tensor.normal_(value.mean, value.std)
        case "RandIntTensor":
            return torch.randint(value.low, value.high, value.shape, dtype=tensor.dtype, device=device)
        case "FullTensor":
            return tensor.fill_(value.value)
    return tensor


def _arguments(challenge: Any, test: dict[str, Any], device: str) -> list[Any]:
    return [_tensor(test[name], device) for name in challenge.get_solve_signature()]


def _finish(case: Case, challenge: Any) -> Case:
    signature = challenge.get_solve_signature()
    described = zip(signature.items(), case.call.args, strict=True)
    case.outputs = {name: view for (name, (_, direction)), view in described if direction != "in"}
    case.tolerance = {"rtol": challenge.rtol, "atol": challenge.atol}
    return case


def _check_size(shapes: Iterable[Sequence[int]], device: DeviceInfo) -> None:
    if device.backend != "cuda" and sum(map(prod, shapes)) > _MOST_ELEMENTS_ON_CPU:
        raise Unsupported(TOO_LARGE)


def _challenge_on_device(kind: type, device: DeviceInfo) -> Case:
    challenge = kind()
    case = _inputs_on_device(
        "the performance test", lambda: _arguments(challenge, challenge.generate_performance_test(), "cuda"), device
    )
    _check_size((shape for _, shape in case.call.arrays.values()), device)
    case.reference = record_call(lambda: challenge.reference_impl, case.call, device)
    return _finish(case, challenge)


def _challenge_on_host(kind: type, device: DeviceInfo, *, timed: bool) -> list[Case]:
    challenge = kind(device="cpu") if "device" in inspect.signature(kind).parameters else kind()
    if timed:
        test = challenge.generate_performance_test()
        _check_size((getattr(value, "shape", ()) for value in test.values()), device)
        return [_host_case("the performance test", challenge, test, timed=True)]
    tests = challenge.generate_functional_test()
    return [_host_case(f"test {number} of {len(tests)}", challenge, test) for number, test in enumerate(tests, 1)]


def _host_case(name: str, challenge: Any, test: dict[str, Any], *, timed: bool = False) -> Case:
    """The inputs are uploaded, and so are the results of the reference, which runs here."""
    args = _arguments(challenge, test, "cpu")
    names = {id(value): INPUT_PREFIX + key for key, value in zip(challenge.get_solve_signature(), args, strict=True)}
    arrays = {}

    def view(tensor: torch.Tensor) -> Any:
        arrays[names[id(tensor)]] = as_numpy(tensor).copy()
        return whole_view(names[id(tensor)], dtype_name(tensor.dtype), tensor.shape)

    described = _as_arguments(args, view)
    layouts = {name: (array.dtype.name, list(array.shape)) for name, array in arrays.items()}
    case = _finish(Case(name, Call(layouts, described), arrays, timed=timed), challenge)
    challenge.reference_impl(*args)
    values = dict(zip(challenge.get_solve_signature(), args, strict=True))
    case.expect = {view["array"]: as_numpy(values[key]).copy() for key, view in case.outputs.items()}
    assert case.tolerance is not None
    share = tolerances.rounding_rtol(case.tolerance)
    rounding = {
        name: share * tolerances.typical_size(array) if array.dtype == "float32" else 0.0
        for name, array in case.expect.items()
    }
    case.tolerance = tolerances.raised(case.tolerance, rounding)
    return case
