"""One run of nvcc's device pass: files in, PTX and cubin out."""

import os
import re
import shutil
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

from launchbay.compiler import programs, toolkit
from launchbay.protocol.code import SOURCE_FILE
from launchbay.protocol.errors import Unsupported

MACROS_FILE = "launchbay-macros.h"
_ALWAYS = ("--expt-relaxed-constexpr", "-Wno-deprecated-gpu-targets")
_SETTING = re.compile(r"^#\$ (\w+)=(.*)", re.MULTILINE)
_FOLDER = re.compile(r'"(?:-I)?(/[^"]*)"')
_PATH_HASH = re.compile(r"[0-9a-f]{8}(?=_9_kernel_cu_)")  # in the symbols of an unnamed namespace
_PREPROCESSOR = re.compile(r"^#\$ (\S+) .*-E .*", re.MULTILINE)
_PREPROCESSOR_MESSAGE = re.compile(r"^([^\s:][^:\n]*):(\d+)(?::\d+)?: (?:fatal )?(error|warning): ", re.MULTILINE)
_NO_FILE = re.compile(r"(?<=error: )(.*): (?:No such file or directory|Permission denied)$", re.MULTILINE)
_OUT_OF_MEMORY = re.compile(r"^\S*(?:nvcc error|cc1plus:|LLVM ERROR|terminate called).*(?i:signal|memory|alloc)", re.M)


class Installation(NamedTuple):
    path: str
    programs: list[str]  # all that it starts
    data: list[str]  # the other files and folders that those read
    version: str  # of nvcc and its host compiler


@cache
def installation() -> Installation:
    """Asks nvcc and its host compiler what they would run and read. Raises Unsupported."""
    found = programs.find("nvcc")
    plan = _ask(found, "--dryrun", "--cubin", SOURCE_FILE)
    settings = dict(_SETTING.findall(plan))
    command = _PREPROCESSOR.search(plan)
    host = shutil.which(command[1].replace('"', ""), path=settings["PATH"]) if command else None
    if host is None:
        raise Unsupported("the server's nvcc does not say which host compiler it uses.")
    path = os.path.join(settings["_HERE_"], "nvcc")  # `found` may be a script that starts it
    tools = os.pathsep.join((settings.get("CICC_PATH", ""), settings["PATH"]))
    started = [path, host, "/bin/sh", _ask(host, "-print-prog-name=cc1plus").strip()]
    started += filter(None, (shutil.which(name, path=tools) for name in ("cicc", "ptxas")))
    search = _ask(host, "-E", "-v", "-x", "c++", "-").partition("<...> search starts here:")[2].partition("End of")[0]
    data = [f"{path}.profile", settings["NVVMIR_LIBRARY_DIR"], _ask(host, "-print-file-name=specs").strip()]
    data += search.split() + _FOLDER.findall(settings["INCLUDES"] + settings.get("SYSTEM_INCLUDES", ""))
    version = _ask(path, "--version") + _ask(host, "--version")
    return Installation(path, list(filter(os.path.isabs, started)), list(filter(os.path.isabs, data)), version)


def write_ptx(folder: Path, files: Mapping[str, str], flags: Sequence[str]) -> tuple[str, str]:
    """The PTX, which is empty if the compile failed, and the log. `files` has SOURCE_FILE and MACROS_FILE."""
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(text.encode(errors="replace"))
    # nvcc passes its options through a shell, so nothing that a request wrote may be among them.
    includes = ["-I.", f"-Xcompiler=-fno-diagnostics-show-caret,-imacros,{MACROS_FILE}"]
    includes += [f"-Xcompiler=-idirafter,{library}" for library in toolkit.library_dirs()]
    # CUDA 13 would check the PTX with ptxas here, and delete it. `assemble` reports the same, and leaves it to be read.
    ptx, log = _run(folder, "ptx", [*flags, *includes, "--ptxas-options=--version", SOURCE_FILE])
    log = _NO_FILE.sub(r'cannot open source file "\1"', _PREPROCESSOR_MESSAGE.sub(r"\1(\2): \3: ", log))
    return _PATH_HASH.sub("00000000", ptx.decode(errors="replace").replace(str(folder), "")), log


def assemble(folder: Path, ptx: str, flags: Sequence[str]) -> tuple[bytes, str]:
    """The cubin, which is empty if that failed, and the log."""
    (folder / "kernel.ptx").write_text(ptx)
    return _run(folder, "cubin", [*flags, "kernel.ptx"])


def _run(folder: Path, kind: str, arguments: Sequence[str]) -> tuple[bytes, str]:
    result = folder / f"launchbay-result.{kind}"
    command = [installation().path, f"--{kind}", *_ALWAYS, "-o", result.name, *arguments]
    ended = programs.run(command, folder, {"TMPDIR": str(folder)})
    log = ended.stderr.decode(errors="replace").replace(f"{folder}/", "")
    if ended.returncode < 0 or (ended.returncode and _OUT_OF_MEMORY.search(log)):
        raise ChildProcessError
    for path in sorted(installation().data, key=len, reverse=True):
        log = log.replace(f"{path}/", "")
    return b"" if ended.returncode else result.read_bytes(), log


def _ask(*command: str) -> str:
    ended = programs.run(command)
    text = (ended.stdout + ended.stderr).decode(errors="replace")
    if ended.returncode:
        raise Unsupported(f"the server's nvcc does not work. It needs g++ on the server's PATH. It said: {text[-300:]}")
    return text
