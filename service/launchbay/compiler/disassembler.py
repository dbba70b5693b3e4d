"""Prints a cubin's machine code with nvdisasm."""

import functools
import importlib.metadata
import os
import shutil
import subprocess

from launchbay.processes.forkserver import die_with_parent
from launchbay.processes.shared_memory import memory_file
from launchbay.protocol.errors import CompileError

LIBRARY_FOLDERS = ("/lib", "/lib64", "/usr/lib", "/usr/lib64")


@functools.cache
def find_nvdisasm() -> str | None:
    """The one from NVIDIA's wheel, or else from an installed toolkit."""
    for wheel in importlib.metadata.distributions(name="nvidia-cuda-nvdisasm"):
        for file in wheel.files or ():
            if file.name == "nvdisasm":
                return os.path.realpath(file.locate())
    toolkit = os.environ.get("CUDA_HOME") or os.environ.get("CUDA_PATH") or "/usr/local/cuda"
    found = shutil.which("nvdisasm", path=f"{toolkit}/bin") or shutil.which("nvdisasm")
    return found and os.path.realpath(found)


def disassemble(program: str, image: bytes) -> str:
    with open(memory_file("cubin"), "w+b") as file:
        file.write(image)
        file.flush()
        command = [program, "--print-code", "/proc/self/fd/0"]
        result = subprocess.run(command, stdin=file, capture_output=True, preexec_fn=die_with_parent)
    if result.returncode:
        log = result.stderr.decode(errors="replace")[:2000].strip()
        raise CompileError(f"nvdisasm cannot read this module's cubin. {log}", log=log)
    return result.stdout.decode(errors="replace")
