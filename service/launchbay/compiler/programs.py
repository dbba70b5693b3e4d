"""Finds and runs the toolkit's programs, within the limits of the compiler process that starts them."""

import os
import resource
import shutil
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Literal

from launchbay.compiler import architectures, toolkit
from launchbay.processes.forkserver import die_with_parent
from launchbay.processes.shared_memory import memory_file
from launchbay.protocol.errors import CompileError, Unsupported

ProgramName = Literal["nvcc", "nvdisasm", "nvdisasm 12", "ptxas"]

_ADVICE: dict[ProgramName, str] = {
    "nvcc": "Install the CUDA toolkit's nvcc and g++ there, and put them on its PATH. The container has both.",
    "nvdisasm": "Install it with `pip install nvidia-cuda-nvdisasm`.",
    "nvdisasm 12": "CUDA 13's cannot read code before sm_75. Put a CUDA 12 toolkit's on the server's PATH.",
    "ptxas": "Install launchbay with its cuda12 or cuda13 extra, which has it.",
}
_WHEEL_FOLDER = "nvidia/cu13/bin"
_OLDEST_IN_CUDA_13 = 75
_MAX_FILE_BYTES = 512 << 20
_CODE_BYTES = 256 << 20  # a program's own code and libraries
_limits: dict[int, int] = {}


def find(name: ProgramName) -> str:
    """The one that came with NVRTC, or else from a wheel or an installed toolkit. Raises Unsupported."""
    home = os.environ.get("CUDA_HOME") or os.environ.get("CUDA_PATH")
    folders = [*toolkit.program_dirs(), *(os.path.join(folder, _WHEEL_FOLDER) for folder in sys.path if folder)]
    if name == "nvdisasm 12":  # which no wheel has
        folders = []
    folders += [f"{home}/bin"] if home else [*os.get_exec_path(), "/usr/local/cuda/bin"]
    if found := shutil.which(name.split()[0], path=os.pathsep.join(folders)):
        return os.path.realpath(found)
    raise Unsupported(f"this request needs {name}, which the server does not have. {_ADVICE[name]}")


def with_libraries(*programs: str) -> list[str]:
    """All that a confined process must read to start the programs."""
    files = [*programs, "/etc/ld.so.cache"]
    for program in programs:
        listing = run([program, "--version"], environment={"LD_TRACE_LOADED_OBJECTS": "1"}).stdout.decode()
        files += [word for word in listing.split() if word.startswith("/") and ".so" in word]
    return files


def limit(memory_bytes: int, seconds: float) -> None:
    """Sets the limits of every program that this process starts. They hold even if the service is killed meanwhile."""
    _limits[resource.RLIMIT_AS] = memory_bytes + _CODE_BYTES
    _limits[resource.RLIMIT_CPU] = int(seconds) + 2
    _limits[resource.RLIMIT_FSIZE] = _MAX_FILE_BYTES


def run(
    command: Sequence[str], folder: Path | str = "/", environment: Mapping[str, str] | None = None
) -> subprocess.CompletedProcess[bytes]:
    variables = {**os.environ, **(environment or {})}
    return subprocess.run(command, input=b"", capture_output=True, cwd=folder, env=variables, preexec_fn=_confine)


def convert(command: Sequence[str], content: bytes) -> tuple[bytes, str]:
    """What a program writes when its last argument is a file with this content, and its log. Empty if it fails."""
    with open(memory_file("input"), "w+b") as source, open(memory_file("output"), "w+b") as result:
        source.write(content)
        source.flush()
        ended = subprocess.run(
            [*command, "/proc/self/fd/0"], stdin=source, stdout=result, stderr=subprocess.PIPE, preexec_fn=_confine
        )
        if ended.returncode < 0:
            raise ChildProcessError
        result.seek(0)
        return b"" if ended.returncode else result.read(), ended.stderr.decode(errors="replace")


def disassembler_for(arch: str) -> ProgramName:
    return "nvdisasm" if architectures.number(arch) >= _OLDEST_IN_CUDA_13 else "nvdisasm 12"


def disassemble(image: bytes, arch: str) -> str:
    text, log = convert([find(program := disassembler_for(arch)), "--print-code"], image)
    if not text and program == "nvdisasm 12":
        raise Unsupported(f"the server's nvdisasm cannot read this module. {_ADVICE[program]}")
    if not text:
        raise CompileError(f"nvdisasm cannot read this module's cubin. {log[:2000].strip()}", log=log[:2000])
    return text.decode(errors="replace")


def _confine() -> None:
    die_with_parent()
    for kind, wanted in _limits.items():
        _, inherited = resource.getrlimit(kind)
        if inherited == resource.RLIM_INFINITY or wanted < inherited:
            resource.setrlimit(kind, (wanted, wanted))
