"""Python functions in a request: the one that `call` runs, and a reference. Both are recorded first."""

import contextlib
import importlib.util
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any
from weakref import WeakKeyDictionary

import msgspec
import numpy as np

from launchbay.client import operations
from launchbay.client.base import BaseClient, Drive, Flow, T, blocking_work
from launchbay.client.files import FilePath
from launchbay.client.handles import Buffer, Kernel, Module
from launchbay.client.references import LaunchArguments, entry_of, parameters_of
from launchbay.client.results import Result
from launchbay.protocol.code import BUILD_FIELDS, CODE_FIELDS
from launchbay.protocol.errors import InvalidRequest, LaunchbayError, UnknownDevice, Unsupported
from launchbay.protocol.results import DeviceInfo, ModuleInfo
from launchbay.recording.program import Program, launch_fields

Function = Callable[..., Any]

_DEVICES_SECONDS = 5  # for which calls that follow one another spare the round trip that asks
_known_devices: WeakKeyDictionary[BaseClient, tuple[float, list[DeviceInfo]]] = WeakKeyDictionary()


def call(client: BaseClient, function: Function, /, *args: Any, **fields: Any) -> Flow[Result]:
    """Run on the server what `function(*args)` would do on a GPU. The keywords are a launch's."""
    for name in fields.keys() & {*CODE_FIELDS, "kernel", "entry", "steps", "args", "arrays"}:
        raise InvalidRequest(f'`call` takes no "{name}". Give the function its arguments by position.')
    reference = fields.pop("reference") if _is_function(fields.get("reference")) else None
    device = yield from _device(client, fields)
    stored = yield from _stored(client, args)
    args = tuple(stored.get(value.id, value) if isinstance(value, Buffer) else value for value in args)

    def record(recording: ModuleType, ask: Any) -> tuple[Program, Program | None, Function]:
        program, returned = recording.record(function, args, device, ask)
        names = recording.parameter_names(function, len(args))
        with _blamed_on_reference():
            other = None if reference is None else recording.record(reference, args, device, ask, names, returned)[0]
        return program, other, partial(recording.rebuild, returned)

    program, other, rebuild = yield from _recorded(client, record, fields)
    with _naming_lines(program, other):
        return (yield from operations.run_launch(client, launch_fields(program, other, **fields), rebuild))


def launch(client: BaseClient, /, **fields: Any) -> Flow[Result]:
    """Compile if needed, run, verify and return the outputs. The keywords are the fields of POST /launch."""
    flow = operations.run_launch(client, fields)
    return flow if fields.get("reference") is None else with_reference(client, fields, {}, flow)


def with_reference(client: BaseClient, fields: dict[str, Any], variant: Mapping[str, Any], flow: Flow[T]) -> Flow[T]:
    """Performs a flow that sends `fields`. A reference that is a function is first recorded into them."""
    reference = None
    if _is_function(fields.get("reference")):
        reference = yield from _record_reference(client, fields, variant)
    with _naming_lines(None, reference):
        return (yield from flow)


def import_file(client: BaseClient, path: FilePath, device: str | None = None) -> Flow[ModuleType]:
    """Import a Python file whose top level expects a GPU, as one that calls load_inline does."""
    info = yield from _device(client, {"device": device})
    module: ModuleType = yield from _recorded(client, lambda recording, _: recording.import_file(Path(path), info), {})
    return module


def answer(client: BaseClient, kind: str, fields: dict[str, Any]) -> Flow[dict[str, Any]]:
    """What a recording asks of the server."""
    if kind == "record":
        return dict(msgspec.to_builtins((yield from operations.record(client, **fields))))
    tuning = yield from operations.run_tuning(client, fields, None, quietly=True)
    return {"variants": [{"index": each.index, "status": each.status, "error": each.error} for each in tuning.variants]}


def _record_reference(client: BaseClient, fields: dict[str, Any], variant: Mapping[str, Any]) -> Flow[Program]:
    """Puts its steps in `fields`. With `variant`, the code is built as that variant has it."""
    device = yield from _device(client, fields)
    merged = fields | {
        name: fields[name] | value if isinstance(value, dict) and fields.get(name) else value
        for name, value in variant.items()
        if name not in ("args", "arrays")
    }
    params = entry = None
    if merged.get("steps") is None:
        module = yield from _module(client, merged, device)
        entry = entry_of(module, merged)
        params = entry.params if entry else parameters_of(module, merged)
    given = fields.get("args") or ()
    values = [*(given.values() if isinstance(given, Mapping) else given), *(fields.get("arrays") or {}).values()]
    arguments = LaunchArguments(fields, params, (yield from _stored(client, values)))
    function, names, args = fields["reference"], list(arguments.values), list(arguments.values.values())
    with _blamed_on_reference():
        reference: Program = yield from _recorded(
            client, lambda recording, ask: recording.record(function, args, device, ask, names)[0], fields
        )
    returns = entry is not None and entry.returns in ("tensor", "tensors")
    fields |= arguments.reference_fields(reference, fields.get("compare"), returns=returns)
    return reference


def _module(client: BaseClient, fields: Mapping[str, Any], device: DeviceInfo) -> Flow[ModuleInfo]:
    kernel, code = (
        fields.get("kernel") or fields.get("entry"),
        {name: fields.get(name) for name in (*CODE_FIELDS, *BUILD_FIELDS)},
    )
    module = kernel.module if isinstance(kernel, Kernel) else fields.get("module")
    if isinstance(module, Module):
        code = dict(module.code)
    name = kernel.name if isinstance(kernel, Kernel) else kernel
    if fields.get("kernel") and name and "<" in name and code.get("source") is not None:
        code["kernels"] = [name]
    return (yield from operations.describe(client, code | {"device": device.id}))[0]


def _is_function(reference: Any) -> bool:
    if isinstance(reference, np.ufunc):
        raise InvalidRequest(
            'a reference runs on the server, in PyTorch. Give values from NumPy as expect={"y": array}.'
        )
    return callable(reference) and not isinstance(reference, Kernel)


def _recorded(client: BaseClient, work: Callable[[ModuleType, Any], T], fields: Mapping[str, Any]) -> Flow[T]:
    if importlib.util.find_spec("torch") is None:
        raise Unsupported("recording a Python function needs PyTorch on this machine. Its CPU build will do.")
    shared = {"record": ("device",), "tune": ("device", "timeout")}

    def run(drive: Drive) -> T:
        def ask(kind: str, asked: dict[str, Any]) -> dict[str, Any]:
            return dict(drive(answer(client, kind, asked | {name: fields.get(name) for name in shared[kind]})))

        return work(importlib.import_module("launchbay.recording.functions"), ask)

    return blocking_work(run)


def _device(client: BaseClient, fields: dict[str, Any]) -> Flow[DeviceInfo]:
    """The device to record for. Where the server's differ, the launch is held to that one."""
    asked, devices = _known_devices.get(client, (0, []))
    if not devices or time.monotonic() > asked + _DEVICES_SECONDS:
        devices = yield from operations.devices(client)
        _known_devices[client] = time.monotonic(), devices
    chosen = next((each for each in devices if fields.get("device") in (None, each.id)), None)
    if chosen is None:
        raise UnknownDevice(
            f"the server has no device {fields.get('device')!r}. It has {[each.id for each in devices]}."
        )
    if any(each.name != chosen.name for each in devices):
        fields["device"] = chosen.id
    return chosen


def _stored(client: BaseClient, values: Sequence[Any]) -> Flow[dict[str, Buffer]]:
    """The stored arrays by id, if some value has only an id, as a buffer that a launch kept does."""
    if any(
        each.shape is None if isinstance(each, Buffer) else type(each) is dict and "buffer" in each for each in values
    ):
        return {buffer.id: buffer for buffer in (yield from operations.buffers(client))}
    return {}


@contextlib.contextmanager
def _blamed_on_reference() -> Iterator[None]:
    try:
        yield
    except LaunchbayError as error:
        error.extra["origin"] = "reference"
        raise


@contextlib.contextmanager
def _naming_lines(program: Program | None, reference: Program | None) -> Iterator[None]:
    try:
        yield
    except LaunchbayError as error:
        blamed, step = reference if error.extra.get("origin") == "reference" else program, error.extra.get("step")
        if blamed is not None and step is not None and step < len(blamed.lines):
            error.add_note(f"That step was recorded at {blamed.lines[step]}.")
        raise
