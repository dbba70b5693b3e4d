"""The C and C++ libraries, and the passing of an entry's arguments and results."""

import ctypes
from collections.abc import Callable
from typing import NoReturn

from launchbay.binding import plan
from launchbay.devices.cpu.printf import render
from launchbay.launchers.calls.table import Text, answers
from launchbay.launchers.messages import HOST_MATH, TensorValue
from launchbay.launchers.recorder import Recorder
from launchbay.launchers.views import Tensor
from launchbay.protocol.dtypes import SIZES
from launchbay.protocol.errors import LauncherFailed, Unsupported

_LIBM = ctypes.CDLL("libm.so.6")
_QUOTED_BYTES = 2000


@answers("__launchbay::next_argument")
def _next_argument(recorder: Recorder, address: int) -> None:
    if not recorder.arguments:
        raise LauncherFailed("the launcher reads more arguments than it has.")
    match argument := recorder.arguments.popleft():
        case plan.Address():
            argument = recorder.memory.address_of(argument).to_bytes(8, "little")
        case plan.Packed():
            argument = recorder.memory.unpack(argument)
        case TensorValue(shape, plan.Strided(plan.Address(array, offset), dtype, strides)):
            storage = recorder.memory.address_of(plan.Address(array))
            handle = recorder.keep_tensor(Tensor(storage, dtype, shape, strides, offset // SIZES[dtype]))
            argument = handle.to_bytes(8, "little")
    assert isinstance(argument, bytes)
    recorder.cpu.write(address, argument)


@answers("__launchbay::return_number")
def _return_number(recorder: Recorder, address: int) -> None:
    dtype = recorder.job.launcher.entry.number_dtype
    if dtype is None or recorder.results:
        raise LauncherFailed("the launcher returns something other than it declares.")
    value = plan.Packed(recorder.cpu.read(address, SIZES[dtype]), ())
    recorder.results.append(TensorValue((), plan.Strided(value, dtype, ())))


# ---- Ways to fail


def _quoted(text: bytes) -> str:
    return text[-_QUOTED_BYTES:].decode(errors="replace").strip()


@answers("__launchbay::refuse")
def _refuse(recorder: Recorder, number: int) -> NoReturn:
    refusals = recorder.job.launcher.refusals
    raise refusals[number].error() if 0 <= number < len(refusals) else Unsupported("this function cannot be recorded")


@answers("__launchbay::unsupported")
def _unsupported(recorder: Recorder, detail: bytes) -> NoReturn:
    raise Unsupported(_quoted(detail))


@answers("__launchbay::device_function")
def _device_function(recorder: Recorder, name: int) -> NoReturn:
    if name:
        raise LauncherFailed(
            f"host code calls {_quoted(recorder.cpu.memory.string(name))}, which only device code has."
        )
    raise LauncherFailed("host code calls this __device__ function. Mark it __host__ __device__.")


@answers("__launchbay::fail", "__launchbay::thrown")
def fail(recorder: Recorder, message: bytes) -> NoReturn:
    raise LauncherFailed(_quoted(message))


@answers("__launchbay::check_failed")
def _check_failed(recorder: Recorder, condition: bytes, message: bytes) -> NoReturn:
    fail(recorder, message or b"Expected %s to be true, but got false." % condition)


@answers("__launchbay::TryBlock::TryBlock")
def _enter_try(recorder: Recorder, this: int) -> None:
    recorder.try_blocks += 1


@answers("__launchbay::TryBlock::~TryBlock")
def _leave_try(recorder: Recorder, this: int) -> None:
    recorder.try_blocks -= 1


@answers("__assertfail")
def _assertion(recorder: Recorder, condition: int, *_: int) -> NoReturn:
    fail(recorder, b"Assertion `%s` failed." % recorder.cpu.memory.string(condition))


@answers("exit", "abort")
def _exit(recorder: Recorder, status: int | None = None) -> NoReturn:
    said = _quoted(bytes(recorder.printed)).rpartition("\n")[2]
    call = "abort()" if status is None else f"exit({status})"
    raise LauncherFailed(f"the launcher called {call}" + (f" after printing: {said}" if said else "."))


# ---- Memory


@answers("malloc", "__launchbay::zeroed", "__cuda_syscall_aligned_malloc")
def _allocate(recorder: Recorder, size: int, alignment: int = 16) -> int:
    return recorder.cpu.allocate(size, alignment)


@answers("free")
def _free(recorder: Recorder, address: int) -> None:
    recorder.pinned.discard(address)
    recorder.cpu.free(address)


@answers("memcpy", "memmove")
def _move(recorder: Recorder, target: int, source: int, size: int) -> int:
    recorder.cpu.write(target, recorder.cpu.read(source, size))
    return target


@answers("memset")
def _set(recorder: Recorder, target: int, byte: int, size: int) -> int:
    recorder.cpu.view(target, size).fill(byte & 0xFF)
    return target


# ---- Text


@answers("vprintf")
def _print_formatted(recorder: Recorder, format: int, arguments: int) -> int:
    """A host's gives the length of the text, where a device's counts the arguments."""
    memory, text = recorder.cpu.memory, bytearray()
    render(memory.string(format), arguments, memory, text.extend)
    recorder.cpu.charge(len(text) // 64)
    recorder.print(bytes(text))
    return len(text)


@answers("__launchbay::print")
def _print(recorder: Recorder, text: bytes) -> None:
    recorder.print(text)


@answers("__launchbay::begin_string")
def _begin_string(recorder: Recorder) -> None:
    recorder.string = bytearray()


@answers("__launchbay::end_string")
def _end_string(recorder: Recorder, address: int, size: int) -> int:
    text, recorder.string = bytes(recorder.string or b""), None
    if size:
        recorder.cpu.write(address, text[: size - 1] + b"\0")
    return len(text)


@answers("__launchbay::text", "c10::text", typed=True)
def _text(recorder: Recorder, value: bytes | int | float | tuple[int, ...], types: list[str]) -> Text:
    """As a stream writes it."""
    if isinstance(value, tuple):
        return Text(str(list(value)).encode())
    if isinstance(value, int):
        number = (b"%#x" if value and "*" in types[0] else b"%d") % value
        return Text(bytes([value & 0xFF]) if types == ["char"] else number)
    return Text(value if isinstance(value, bytes) else b"%g" % value)


@answers("std::to_string")
def _to_string(recorder: Recorder, value: float) -> Text:
    return Text(b"%f" % value)


@answers("__launchbay::join")
def _join(recorder: Recorder, first: bytes, second: bytes) -> Text:
    return Text(first + second)


@answers("__launchbay::characters")
def _characters(recorder: Recorder, text: bytes) -> int:
    return recorder.constant(text + b"\0")


@answers("std::string::size")
def _length(recorder: Recorder, text: bytes) -> int:
    return len(text)


@answers("std::string::compare")
def _compare(recorder: Recorder, first: bytes, second: bytes) -> int:
    return (first > second) - (first < second)


# ---- Mathematics


def _from_libm(name: str, number: type[ctypes.c_float | ctypes.c_double], count: int) -> Callable[..., float]:
    function = ctypes.CFUNCTYPE(number, *[number] * count)((name, _LIBM))
    return lambda recorder, *values: float(function(*map(float, values[:count])))


for _name, _count in HOST_MATH.items():
    answers(_name)(_from_libm(_name, ctypes.c_double, _count))
    answers(f"{_name}f")(_from_libm(f"{_name}f", ctypes.c_float, _count))
