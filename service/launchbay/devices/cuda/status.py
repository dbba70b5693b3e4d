"""Turns every status code of the driver into an exception."""

from typing import Any

from cuda.bindings import driver

from launchbay.devices.base import Fault
from launchbay.protocol.errors import Busy, CompileError, InvalidLaunch, LaunchbayError, OutOfMemory, Unsupported

_FAULTS = {
    "ILLEGAL_ADDRESS": "an illegal memory address was accessed",
    "MISALIGNED_ADDRESS": "a load or store was not aligned to its size",
    "INVALID_ADDRESS_SPACE": "an instruction was given an address in the wrong memory space",
    "ASSERT": "an assertion failed",
    "ILLEGAL_INSTRUCTION": "an illegal instruction was run",
    "INVALID_PC": "a jump or call went to an invalid address",
    "HARDWARE_STACK_ERROR": "the call stack overflowed or was corrupted",
    "LAUNCH_FAILED": "the kernel trapped, or made an invalid access",
    "LAUNCH_TIMEOUT": "the display driver's watchdog ended the kernel",
    "TENSOR_MEMORY_LEAK": "the kernel ended without freeing its tensor memory",
}
_REFUSALS: dict[str, type[LaunchbayError]] = {
    "OUT_OF_MEMORY": OutOfMemory,
    "DEVICE_UNAVAILABLE": Busy,  # a card in exclusive mode has a context already
    "LAUNCH_OUT_OF_RESOURCES": InvalidLaunch,
    "COOPERATIVE_LAUNCH_TOO_LARGE": InvalidLaunch,
    "INVALID_CLUSTER_SIZE": InvalidLaunch,
    "NO_BINARY_FOR_GPU": Unsupported,
    "NOT_SUPPORTED": Unsupported,
}


class DriverError(Exception):
    """The driver failed for a reason that no request explains."""


def call(reply: tuple[Any, ...], blame: type[LaunchbayError] | None = None) -> Any:
    """The value in a driver function's reply. `blame` is the error for a failure that the request's values explain."""
    status = reply[0]
    if not status:
        return reply[-1]
    name = status.name.removeprefix("CUDA_ERROR_")
    if name in _FAULTS:
        raise Fault(_FAULTS[name], fatal=True)
    text = f"{(driver.cuGetErrorString(status)[1] or b'unknown error').decode()} ({status.name})"
    refusal = _REFUSALS.get(name, blame)
    if refusal is None:
        raise DriverError(text)
    extra: dict[str, Any] = {"diagnostics": [], "log": ""} if refusal is CompileError else {}
    raise refusal(f"the driver refused: {text}.", **extra)
