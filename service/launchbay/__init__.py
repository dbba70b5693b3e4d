"""Compile, run, verify and time GPU kernels over HTTP.

The client is imported when it is first used, so that the server's processes and the command line start quickly.
"""

import importlib
from typing import TYPE_CHECKING

from launchbay.protocol.errors import (
    ArgumentMismatch,
    Busy,
    CompileError,
    Forbidden,
    InvalidLaunch,
    InvalidRequest,
    KernelFault,
    LaunchbayError,
    MethodNotAllowed,
    NotFound,
    OutOfBounds,
    OutOfMemory,
    SanitizerError,
    StorageFull,
    Timeout,
    TooLarge,
    Unauthorized,
    Unavailable,
    UnknownBuffer,
    UnknownDevice,
    UnknownKernel,
    UnknownModule,
    Unsupported,
    VerificationFailed,
)

__version__ = "0.1.0"

_LAZY = {
    "arrays": ("arange", "full", "named", "random", "zeros"),
    "asynchronous": ("AsyncClient",),
    "blocking": ("Client",),
    "errors": ("ConnectionFailed", "LaunchbayWarning", "MismatchWarning"),
    "files": ("read_source",),
    "handles": ("Buffer", "Kernel", "Module"),
    "results": ("Result", "Tuning"),
}

__all__ = [
    "ArgumentMismatch",
    "AsyncClient",
    "Buffer",
    "Busy",
    "Client",
    "CompileError",
    "ConnectionFailed",
    "Forbidden",
    "InvalidLaunch",
    "InvalidRequest",
    "Kernel",
    "KernelFault",
    "LaunchbayError",
    "LaunchbayWarning",
    "MethodNotAllowed",
    "MismatchWarning",
    "Module",
    "NotFound",
    "OutOfBounds",
    "OutOfMemory",
    "Result",
    "SanitizerError",
    "StorageFull",
    "Timeout",
    "TooLarge",
    "Tuning",
    "Unauthorized",
    "Unavailable",
    "UnknownBuffer",
    "UnknownDevice",
    "UnknownKernel",
    "UnknownModule",
    "Unsupported",
    "VerificationFailed",
    "arange",
    "full",
    "named",
    "random",
    "read_source",
    "zeros",
]

if TYPE_CHECKING:
    from launchbay.client.arrays import arange, full, named, random, zeros
    from launchbay.client.asynchronous import AsyncClient
    from launchbay.client.blocking import Client
    from launchbay.client.errors import ConnectionFailed, LaunchbayWarning, MismatchWarning
    from launchbay.client.files import read_source
    from launchbay.client.handles import Buffer, Kernel, Module
    from launchbay.client.results import Result, Tuning
else:

    def __getattr__(name):
        for module, names in _LAZY.items():
            if name in names:
                return getattr(importlib.import_module(f"launchbay.client.{module}"), name)
        raise AttributeError(f"module 'launchbay' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
