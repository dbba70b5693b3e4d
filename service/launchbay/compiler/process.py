"""A compiler process. It confines itself, and then serves one API key until it is killed."""

import contextlib
import os
import re
import resource
import shutil
import socket
import traceback
from pathlib import Path

from blake3 import blake3
from msgspec.structs import replace

from launchbay.compiler import nvcc, programs, toolkit
from launchbay.compiler.architectures import CPU_ARCH
from launchbay.compiler.assembler import build_ptx
from launchbay.compiler.binaries import build_binary
from launchbay.compiler.messages import (
    Build,
    CompileFailed,
    CompilerJob,
    CompilerOutcome,
    Disassemble,
    Disassembled,
    LauncherJob,
    LauncherJobDone,
    ModuleBuilt,
    Ready,
)
from launchbay.compiler.programs import ProgramName
from launchbay.compiler.source import build_source
from launchbay.launchers.jobs import run_job
from launchbay.processes.channel import ChildChannel
from launchbay.processes.forkserver import name_process
from launchbay.processes.sandbox import confine
from launchbay.protocol.errors import CompileError, LaunchbayError
from launchbay.protocol.signatures import Artifact

MAX_RESULT_BYTES = 256 << 20
_SCRATCH_BYTES = 256 << 20
_SCRATCH_FAILED = re.compile("unable to obtain mapped memory|temporary file")
_SPENT_BYTES = 1 << 30
_ADDRESS_SLACK_BYTES = 1 << 30


def main(
    sock: socket.socket,
    sandbox: bool,
    memory_bytes: int,
    seconds: float,
    scratch: str | None,
    program: ProgramName | None,
) -> None:
    """The process can read the toolkit's headers, and what its one `program` needs. Without one it has NVRTC."""
    channel: ChildChannel[CompilerJob] = ChildChannel(sock, CompilerJob)
    _limit(memory_bytes)
    if scratch:
        os.environ["TMPDIR"] = scratch  # NVRTC needs a temporary file to precompile headers
    readable = _files_of(program)
    programs.limit(memory_bytes, seconds)
    null = os.open(os.devnull, os.O_WRONLY)
    if sandbox:
        confine(read=[*toolkit.include_dirs(), *readable], write=[scratch] if scratch else [])
    os.dup2(null, 2)  # a crashing compiler may quote the user's code, which must stay out of the service's log
    os.close(null)
    channel.send(Ready())
    while True:
        job = channel.receive()
        folder = _usable(scratch)
        name_process("compile:busy")
        outcome = _run(job, folder)
        name_process("compile")
        outcome.spent |= folder is None  # only a new process can be given a new folder
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
        outcome.spent |= peak > min(_SPENT_BYTES, memory_bytes // 2)
        channel.send(outcome)


def _files_of(program: ProgramName | None) -> list[str]:
    if program == "nvcc":
        return [*programs.with_libraries(*nvcc.installation().programs), *nvcc.installation().data]
    return programs.with_libraries(programs.find(program)) if program else []


def _limit(memory_bytes: int) -> None:
    """The pool watches the memory in use. This holds where the pool is too late, and for a child of this process."""
    mapped = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    ceiling = mapped + memory_bytes * 5 // 4 + _ADDRESS_SLACK_BYTES
    _, inherited = resource.getrlimit(resource.RLIMIT_AS)
    if inherited == resource.RLIM_INFINITY or ceiling < inherited:
        resource.setrlimit(resource.RLIMIT_AS, (ceiling, ceiling))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    os.nice(5)  # launches of modules that are already built come first


def _usable(scratch: str | None) -> Path | None:
    with contextlib.suppress(OSError):
        if scratch and shutil.disk_usage(scratch).free > _SCRATCH_BYTES:
            return Path(scratch)
    return None


def _run(job: CompilerJob, scratch: Path | None) -> CompilerOutcome:
    try:
        if isinstance(job, Disassemble):
            text = programs.disassemble(job.image, job.arch)
            _check_size(len(text))
            return Disassembled(text)
        if isinstance(job, LauncherJob):
            payload = run_job(job.payload, scratch)
            _check_size(len(payload))
            return LauncherJobDone(payload)
        return ModuleBuilt(_build(job, scratch))
    except LaunchbayError as error:
        return CompileFailed(error.problem())
    except (MemoryError, ChildProcessError):
        raise  # ending the process, which the pool reports with the memory limit
    except Exception as error:
        name = type(error).__name__
        failure = CompileError(f"the compiler failed on this code with an internal {name}.")
        return CompileFailed(failure.problem(), "".join(traceback.format_tb(error.__traceback__)) + name, spent=True)


def _build(job: Build, scratch: Path | None) -> Artifact:
    code = job.code
    if code.ptx is not None:
        # The CPU device runs PTX for any target.
        artifact = build_ptx(code.ptx, job.arch, describe_unsuited=job.arch == CPU_ARCH)
    elif code.binary is not None:
        artifact = build_binary(code.binary, job.arch)
    else:
        try:
            artifact = build_source(code, job.arch, job.instances, scratch, job.pointees)
        except CompileError as error:
            if not scratch or not _SCRATCH_FAILED.search(error.detail):
                raise
            artifact = build_source(code, job.arch, job.instances, None, job.pointees)
    image, text = artifact.image or b"", (artifact.ptx or "").encode()
    _check_size(len(image) + len(text))
    content = blake3(job.variant.encode()).update(image).update(text)
    return replace(artifact, id=content.hexdigest(16), module=job.module)


def _check_size(size: int) -> None:
    if size > MAX_RESULT_BYTES:
        raise CompileError(
            f"the result has {size:,} bytes, and the limit is {MAX_RESULT_BYTES:,}. "
            "Pass large tables as arrays, or split the module."
        )
