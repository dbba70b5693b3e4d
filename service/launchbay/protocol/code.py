"""The code of a request, exactly as it was sent."""

import hashlib
import re
from typing import Literal

import msgspec

CompilerName = Literal["nvrtc", "nvcc"]
OPENS_LAUNCH = re.compile("<< ?<")  # Visual Studio formats it with a space


class Code(msgspec.Struct, frozen=True, omit_defaults=True):
    """Exactly one of `source`, `ptx` and `binary` is set."""

    source: str | None = None
    ptx: str | None = None
    binary: bytes | None = None
    headers: dict[str, str] = {}
    defines: dict[str, str] = {}
    kernels: tuple[str, ...] = ()
    options: tuple[str, ...] = ()
    arch: str | None = None
    compiler: CompilerName = "nvrtc"

    @property
    def id(self) -> str:
        """The module id: the same on every node and in every release."""
        return hashlib.sha256(_encode(self)).hexdigest()[:32]

    @property
    def may_launch(self) -> bool:
        """False where it is plain, without parsing, that the code has no launcher."""
        texts = () if self.source is None else (self.source, *self.headers.values(), *self.defines.values())
        return any(OPENS_LAUNCH.search(text) or "cudaLaunch" in text for text in texts)


_encode = msgspec.msgpack.Encoder(order="sorted").encode

TEXT_FIELDS = ("source", "ptx")
CONTENT_FIELDS = (*TEXT_FIELDS, "binary")
CODE_FIELDS = (*CONTENT_FIELDS, "module")  # a request gives exactly one
BUILD_FIELDS = tuple(name for name in Code.__struct_fields__ if name not in CONTENT_FIELDS)

# What diagnostics call the request's own text.
SOURCE_FILE = "kernel.cu"
PTX_FILE = "input.ptx"
