"""All that the service and a compiler process say to each other."""

from typing import Any

from msgspec import Struct

from launchbay.protocol.code import Code
from launchbay.protocol.signatures import Artifact


class CompilerMessage(Struct, tag=True):
    pass


class Build(CompilerMessage):
    """`arch` is the one to build for. `variant` is a hash of all that the result depends on."""

    code: Code
    module: str
    variant: str
    arch: str
    instances: tuple[str, ...]
    pointees: bool


class Disassemble(CompilerMessage):
    image: bytes
    arch: str


class LauncherJob(CompilerMessage):
    payload: bytes  # one of the jobs of launchers.messages


class Ready(CompilerMessage):
    """The process has confined itself."""


class CompilerOutcome(CompilerMessage, kw_only=True):
    spent: bool = False  # the process should be replaced


class ModuleBuilt(CompilerOutcome):
    artifact: Artifact


class Disassembled(CompilerOutcome):
    text: str


class LauncherJobDone(CompilerOutcome):
    payload: bytes


class CompileFailed(CompilerOutcome):
    """`trace` is for the service's log, where the fault is ours."""

    problem: dict[str, Any]
    trace: str | None = None


CompilerJob = Build | Disassemble | LauncherJob
Report = Ready | ModuleBuilt | Disassembled | LauncherJobDone | CompileFailed
