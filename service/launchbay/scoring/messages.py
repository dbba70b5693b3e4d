"""All that `score` and a recording process say to each other. What such a process says is never trusted."""

from typing import Any, Literal

import msgspec
import numpy as np
from msgspec import Struct

from launchbay.protocol.dtypes import DTYPES, NAMES, raw_bytes
from launchbay.protocol.results import DeviceInfo
from launchbay.recording.program import Program, View

INPUT_PREFIX = "input."  # of the arrays that belong to the problem
TOO_LARGE = "it is too large for the CPU device."


class Call(Struct):
    """What a candidate is called with. It learns the inputs' layouts, and never their values."""

    arrays: dict[str, tuple[str, list[int]]]  # dtype and shape, by name
    args: list[Any]  # plain values, views for tensors, and lists of both


class Case(Struct):
    """One test of a problem. `arrays` and `steps` make its inputs, and it has a `reference` or else `expect`."""

    name: str
    call: Call
    arrays: dict[str, Any]
    steps: list[dict[str, Any]] = []
    outputs: dict[str, View] = {}  # the arguments that are written in place. With none, what is returned is compared.
    reference: Program | None = None
    expect: dict[str, Any] = {}
    tolerance: dict[str, Any] | None = None  # as in a launch
    timed: bool = False


class Message(Struct, tag=True):
    pass


class Describe(Message):
    """Make a problem's cases. `files` are its Python files by path, the first being the problem itself."""

    kind: Literal["model", "tests", "timed on device", "timed on host"]
    files: dict[str, str]
    device: DeviceInfo


class Record(Message):
    """Record a candidate for each call. `model` is the text of a KernelBench problem, which a candidate may use."""

    text: str
    is_python: bool
    model: str | None
    calls: list[Call]
    device: DeviceInfo


class Answer(Message):
    reply: dict[str, Any]


class Ready(Message):
    """The process is confined, and has run nothing that it was sent."""


class Question(Message):
    """What a recording asks of the server, for the call of this number."""

    call: int
    kind: Literal["record", "tune"]
    fields: dict[str, Any]


class Described(Message):
    cases: list[Case]


class Recorded(Message):
    programs: list[Program]


class Failed(Message):
    status: Literal["python_error", "unsupported", "compile_error"]
    text: str


Job = Describe | Record
Report = Ready | Question | Described | Recorded | Failed


def _pack_array(value: Any) -> Any:
    if isinstance(value, np.generic):
        return value.item()
    if not isinstance(value, np.ndarray):
        raise TypeError(f"a {type(value).__name__} cannot be sent")
    return msgspec.msgpack.Ext(1, msgspec.msgpack.encode((NAMES[value.dtype], value.shape, raw_bytes(value))))


def _unpack_array(_: int, data: memoryview) -> Any:
    dtype, shape, content = msgspec.msgpack.decode(data, type=tuple[str, tuple[int, ...], bytes])
    return np.frombuffer(content, DTYPES[dtype]).reshape(shape)


def encode(message: Message) -> bytes:
    return msgspec.msgpack.encode(message, enc_hook=_pack_array)


def decode(data: bytes, kind: Any) -> Any:
    """Raises ValueError."""
    try:
        return msgspec.msgpack.decode(data, type=kind, ext_hook=_unpack_array)
    except (msgspec.DecodeError, LookupError, OverflowError, RecursionError) as error:
        raise ValueError(str(error)) from None
