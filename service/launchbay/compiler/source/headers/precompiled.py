"""Precompiled toolkit headers, kept in an API key's scratch folder.

NVRTC does not notice when a precompiled header's text has changed. So only the toolkit's headers are precompiled, never
anything that a request sent, and a file's name is a hash of all that went into it.
"""

import contextlib
import hashlib
import os
import re
import secrets
from collections.abc import Sequence
from pathlib import Path

from launchbay.compiler import nvrtc, toolkit
from launchbay.compiler.source.headers import standins
from launchbay.compiler.source.headers.libraries import CUTLASS

MAX_BYTES = 2 << 30
HEAP_BYTES = 1 << 30  # address space for one file. CuTe alone takes 300 MB, and NVRTC's default is less.
_WORTH_IT = ("cooperative_groups", "cub/", "cuda/", "thrust/", "curand_", "mma.h", "cuda_fp", "cuda_bf16.h", *CUTLASS)
_NOTICE = re.compile(r'^"[^"\n]*": (creating|using) precompiled header file .*\n?', re.MULTILINE)
_NO_MORE_FILES = "--diag-suppress=20283"  # says that nothing after a #line is precompiled
# A file holds addresses, so it suits only processes that were forked from the one that made this token.
_FAMILY = secrets.token_hex(8)


def run(job: nvrtc.NvrtcInput, leading: Sequence[str], scratch: Path | None) -> nvrtc.CompilerOutput:
    """Compiles the job after the `leading` headers."""
    includes = "".join(f"#include <{header}>\n" for header in leading)
    plain = job._replace(source=includes + job.source)
    if scratch is None or not any(header.startswith(_WORTH_IT) for header in leading):
        return nvrtc.run(plain)
    replaced = sorted(name for name in job.headers if not name.startswith(standins.FOLDER))
    key = hashlib.sha256(repr((_FAMILY, toolkit.fingerprint(), includes, job.flags, replaced)).encode())
    path = scratch.absolute() / f"{key.hexdigest()[:32]}.pch"
    job = job._replace(source=f"{includes}#pragma nv_hdrstop\n{job.source}", flags=[*job.flags, _NO_MORE_FILES])
    try:
        if path.exists():
            os.utime(path)
            output = nvrtc.run(job._replace(flags=[*job.flags, f"--use-pch={path}"]))
        else:
            output = _create(job, path)
    except OSError:
        return nvrtc.run(plain)
    log = _NOTICE.sub("", output.log)
    if ".pch" in log or "precompiled header" in log:  # it was removed meanwhile, is damaged, or the disk is full
        with contextlib.suppress(OSError):
            path.unlink()
        return nvrtc.run(plain)
    return output._replace(log=log)


def _create(job: nvrtc.NvrtcInput, path: Path) -> nvrtc.CompilerOutput:
    partial = path.with_suffix(f".{os.getpid()}.pch")
    try:
        output = nvrtc.run(job._replace(flags=[*job.flags, f"--create-pch={partial}"]))
        if partial.exists():
            partial.rename(path)
            _trim(path.parent)
        return output
    finally:
        partial.unlink(missing_ok=True)


def _trim(folder: Path) -> None:
    """Removes the least recently used files, among them any that a killed compiler left unfinished."""
    with contextlib.suppress(FileNotFoundError):  # another compiler is doing the same
        files = [(path.stat(), path) for path in folder.glob("*.pch")]
        total = 0
        for status, path in sorted(files, key=lambda file: -file[0].st_mtime):
            total += status.st_size
            if total > MAX_BYTES:
                path.unlink()
