"""In a recording process: runs a candidate's Python, and records what it does with a problem's inputs."""

import inspect
import random
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
import torch

from launchbay.protocol.results import DeviceInfo
from launchbay.recording import extensions
from launchbay.recording.attributes import replaced
from launchbay.recording.functions import Function, record_prepared, run_file
from launchbay.recording.program import LaunchArray, Program
from launchbay.recording.recorder import Ask, Recorder
from launchbay.scoring.declarations import check_bound, check_includes
from launchbay.scoring.messages import Call, Record

SEED = 42  # for the small weights that are drawn here, so that a candidate's equal the reference's
_LOAD_INLINE = extensions.load_inline
_IMPLICIT_HEADERS = ("torch/types.h", "cuda.h", "cuda_runtime.h")  # which load_inline puts before `cuda_sources`


def seed_host(seed: int) -> None:
    torch.manual_seed(seed)
    np.random.seed(seed)
    random.seed(seed)


def write(name: str, text: str) -> Path:
    """Triton and tracebacks read a function's source from its file."""
    path = Path(name).absolute()
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8")
    return path


def record_call(load: Callable[[], Function], call: Call, device: DeviceInfo, ask: Ask | None = None) -> Program:
    """What `load` does counts as preparation. The problem's arrays are only named in the program."""

    def prepare() -> tuple[Function, list[LaunchArray]]:
        seed_host(SEED)
        function = load()

        def run(*arrays: torch.Tensor) -> Any:
            return function(*_with_tensors(call.args, dict(zip(call.arrays, arrays, strict=True))))

        return run, [LaunchArray(name, dtype, tuple(shape)) for name, (dtype, shape) in call.arrays.items()]

    return record_prepared(prepare, device, ask)


def _with_tensors(value: Any, arrays: dict[str, torch.Tensor]) -> Any:
    if isinstance(value, dict):
        whole = arrays[value["array"]].view(-1).view(getattr(torch, value["dtype"]))
        return whole.as_strided(value["shape"], value["strides"], value["offset"])
    return [_with_tensors(item, arrays) for item in value] if isinstance(value, list | tuple) else value


def build_model(names: dict[str, Any], model: str, problem: dict[str, Any] | None = None) -> Any:
    """Weights are paired with the reference's by the order of their draws, counted from here."""
    assert Recorder.active is not None
    if model not in names:
        raise NameError(f"the file defines no class {model}")
    Recorder.active.restart()
    seed_host(SEED)
    arguments = (problem or names)["get_init_inputs"]()
    Recorder.active.restart("argument")
    seed_host(SEED)
    return names[model](*arguments).cuda()


def _checked_load_inline(*args: Any, **kwargs: Any) -> extensions.Extension:
    """It fails where PyTorch's build would for want of a declaration, so that such a candidate is not right."""
    given = inspect.signature(_LOAD_INLINE).bind(*args, **kwargs).arguments
    host, device = (extensions.joined(given.get(name)) for name in ("cpp_sources", "cuda_sources"))
    check_includes(host, ["torch/extension.h"])
    check_includes(device, _IMPLICIT_HEADERS)
    if (functions := given.get("functions")) is not None:
        check_bound([functions] if isinstance(functions, str) else functions, host, device)
    return _LOAD_INLINE(*args, **kwargs)


def _run_candidate(path: Path, names: dict[str, Any]) -> dict[str, Any]:
    module = sys.modules["candidate"] = ModuleType("candidate")
    vars(module).update({name: value for name, value in names.items() if not name.startswith("__")}, __file__=str(path))
    exec(compile(path.read_text(encoding="utf-8"), path, "exec"), vars(module))
    return vars(module)


def _load_model(candidate: Path, problem_file: Path) -> Function:
    """As in KernelBench, the candidate sees the names that the problem defines."""
    problem = vars(run_file(problem_file))
    model: Function = build_model(_run_candidate(candidate, problem), "ModelNew", problem)
    return model


def _load_forward(source: str, problem_file: Path) -> Function:
    model = build_model(vars(run_file(problem_file)), "Model")
    check_includes(source, _IMPLICIT_HEADERS)
    forward = _LOAD_INLINE("candidate", "", source, functions=["forward"]).forward
    return lambda *inputs: forward(*inputs, *model.parameters())


def _load_solve(candidate: Path) -> Function:
    """A parameter that is annotated as an `int` takes a tensor's address."""
    assert Recorder.active is not None
    names = _run_candidate(candidate, {})
    Recorder.active.restart()
    if "solve" not in names:
        raise NameError("the file defines no function solve")
    parameters = inspect.signature(names["solve"]).parameters.values()
    addressed = {index for index, parameter in enumerate(parameters) if parameter.annotation in (int, "int")}

    def solve(*args: Any) -> None:
        tensors = {index for index, value in enumerate(args) if isinstance(value, torch.Tensor)}
        names["solve"](*(each.data_ptr() if at in addressed & tensors else each for at, each in enumerate(args)))

    return solve


def record_candidate(job: Record, ask: Callable[[int, str, dict[str, Any]], dict[str, Any]]) -> list[Program]:
    if job.model is None:
        load = partial(_load_solve, write("candidate.py", job.text))
    elif job.is_python:
        load = partial(_load_model, write("candidate.py", job.text), write("problem.py", job.model))
    else:
        load = partial(_load_forward, job.text, write("problem.py", job.model))
    with replaced([(extensions, "load_inline", _checked_load_inline)]):
        return [record_call(load, call, job.device, partial(ask, number)) for number, call in enumerate(job.calls)]
