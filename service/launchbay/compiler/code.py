"""The code of a request, exactly as it was sent."""

import hashlib

import msgspec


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

    @property
    def id(self) -> str:
        """The module id: the same on every node and in every release."""
        return hashlib.sha256(_encode(self)).hexdigest()[:32]


_encode = msgspec.msgpack.Encoder(order="sorted").encode
