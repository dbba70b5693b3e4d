"""All that the service and a compiler process say to each other."""

from typing import Any

from msgspec import Struct

from launchbay.compiler.code import Code
from launchbay.protocol.signatures import Artifact


class Message(Struct, tag=True):
    pass


class Build(Message):
    """`arch` is the one to build for. `variant` is a hash of all that the result depends on."""

    code: Code
    module: str
    variant: str
    arch: str
    instances: tuple[str, ...]


class Disassemble(Message):
    image: bytes


class Ready(Message):
    """The process has confined itself."""


class Outcome(Message, kw_only=True):
    spent: bool = False  # the process should be replaced


class Built(Outcome):
    artifact: Artifact


class Disassembled(Outcome):
    text: str


class Refused(Outcome):
    """`trace` is for the service's log, where the fault is ours."""

    problem: dict[str, Any]
    trace: str | None = None


Job = Build | Disassemble
Report = Ready | Built | Disassembled | Refused
