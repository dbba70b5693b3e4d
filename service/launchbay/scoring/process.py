"""A recording process. It confines itself, runs one problem's or one candidate's Python, and ends."""

import gc
import importlib.util
import inspect
import os
import resource
import socket
import sys
import tempfile
import traceback
from pathlib import Path
from typing import Any

import torch

from launchbay.processes.channel import ChildChannel
from launchbay.processes.isolation import isolate
from launchbay.processes.sandbox import confine
from launchbay.protocol.errors import CompileError, Unsupported, from_problem
from launchbay.scoring import messages
from launchbay.scoring.candidate_calls import record_candidate
from launchbay.scoring.problem_cases import describe

_SYSTEM = ("/usr", "/lib", "/lib64", "/etc/ld.so.cache", "/sys/devices/system/cpu", "/dev/urandom", "/dev/zero")
_PROC = ("/proc/self", "/proc/cpuinfo", "/proc/meminfo")
_MOST_FILE_BYTES = 256 << 20
_MOST_FILES = 256


def _spare_dynamo() -> None:
    """PyTorch imports its compiler, a third of the start-up, only to hide functions from it. Here it never runs."""
    for wrapper in filter(inspect.isfunction, gc.get_referrers(torch._disable_dynamo(print).__code__)):
        if inspect.isfunction(hidden := inspect.getclosurevars(wrapper).nonlocals.get("fn")):
            vars(hidden)["__dynamo_disable"] = hidden


def _warm_up() -> None:
    """In the fork server, load what PyTorch and Triton would load on first use in every process."""
    torch.set_num_threads(1)
    _spare_dynamo()
    with torch.device("meta"):
        torch.nn.Conv2d(1, 1, 1)(torch.rand(1, 1, 2, 2) + 1).softmax(0).sum()
    if importlib.util.find_spec("triton"):
        importlib.import_module("launchbay.recording.triton_kernels")
        # Each process has an empty cache of its own, so Triton need not hash its whole library to tell builds apart.
        vars(importlib.import_module("triton.runtime.cache"))["triton_key"] = lambda: "triton"


def _limit(seconds: float, memory_bytes: int) -> None:
    mapped = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    limits = {
        resource.RLIMIT_AS: mapped + memory_bytes,
        resource.RLIMIT_CPU: int(seconds) + 5,  # for a process that outlives `score`, which watches the time itself
        resource.RLIMIT_FSIZE: _MOST_FILE_BYTES,
        resource.RLIMIT_NOFILE: _MOST_FILES,
        resource.RLIMIT_CORE: 0,
    }
    for kind, limit in limits.items():
        _, inherited = resource.getrlimit(kind)
        if inherited == resource.RLIM_INFINITY or limit < inherited:
            resource.setrlimit(kind, (limit, limit))
    os.nice(5)


def _report(error: BaseException, folder: str) -> messages.Failed:
    """A traceback of only the frames in the files that were sent."""
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename.startswith(folder)]
    errors = [error]
    while (cause := errors[0].__cause__) and cause not in errors:  # Triton says what is wrong only in the innermost
        errors.insert(0, cause)
    lines = traceback.format_list(frames[-5:])
    for each in errors:
        lines += traceback.format_exception_only(each)
    if isinstance(error, Unsupported):
        return messages.Failed("unsupported", error.detail)
    if isinstance(error, CompileError):
        return messages.Failed("compile_error", error.extra["log"] or error.detail)
    return messages.Failed("python_error", "".join(lines).replace(f"{folder}/", "").strip())


def main(sock: socket.socket, folder: str, confined: bool, seconds: float, memory_bytes: int) -> None:
    channel: ChildChannel[bytes] = ChildChannel(sock, bytes)
    os.chdir(folder)
    # Without USER, PyTorch looks the user up in files that this process cannot read.
    os.environ.update(USER="candidate", HOME=folder, TMPDIR=folder, TRITON_CACHE_DIR=f"{folder}/triton")
    tempfile.tempdir = folder
    sys.dont_write_bytecode = True
    _limit(seconds, memory_bytes)
    if confined:
        confine([*_SYSTEM, *_PROC, *sys.path, Path(sys.base_prefix, "lib")], [folder, os.devnull])
        isolate()
    os.dup2(1, 2)  # which is the null device, in place of the user's terminal
    channel.send(messages.encode(messages.Ready()))

    def ask(call: int, kind: Any, fields: dict[str, Any]) -> dict[str, Any]:
        channel.send(messages.encode(messages.Question(call, kind, fields)))
        reply: dict[str, Any] = messages.decode(channel.receive(), messages.Answer).reply
        if "code" in reply:
            raise from_problem(reply)
        return reply

    job = messages.decode(channel.receive(), messages.Job)
    try:
        if isinstance(job, messages.Describe):
            report = messages.encode(messages.Described(describe(job)))
        else:
            report = messages.encode(messages.Recorded(record_candidate(job, ask)))
    except BaseException as error:
        report = messages.encode(_report(error, folder))
    channel.send(report)
    channel.receive()  # until it is killed, so that its id stays its own


_warm_up()
