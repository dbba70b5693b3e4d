"""Starts a recording process for each job, and holds it to its limits."""

import asyncio
import contextlib
import importlib.util
import mmap
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Awaitable, Callable
from itertools import islice
from pathlib import Path
from typing import Any

from launchbay.processes.forkserver import Child, ForkServer
from launchbay.protocol.errors import Unsupported
from launchbay.scoring import messages
from launchbay.scoring.verdicts import Verdict

Answerer = Callable[[messages.Question], Awaitable[dict[str, Any]]]

_START_SECONDS = 300
_WATCH_SECONDS = 0.2
_MEMORY_BYTES = 8 << 30
_MOST_TASKS = 64  # processes and threads
_MOST_FILES, _MOST_DISK_BYTES = 20_000, 1 << 30
_MOST_QUESTIONS = 1024
_MOST_REPORT_BYTES = {messages.Record: 256 << 20, messages.Describe: 2 << 30}
_ENVIRONMENT = {
    "OMP_NUM_THREADS": "1",
    # PyTorch then finds no GPU without starting the CUDA driver, which has a thread and does not survive a fork.
    "CUDA_VISIBLE_DEVICES": "",
    "PYTORCH_NVML_BASED_CUDA_CHECK": "1",
    # Nothing is built here. If it finds a toolkit, PyTorch warns that there is no GPU to go with it.
    "CUDA_HOME": "",
    "CUDA_PATH": "",
}


def _check_machine(trusted: bool) -> None:
    if importlib.util.find_spec("torch") is None:
        raise Unsupported("problems and candidates in Python need PyTorch on this machine. Its CPU build will do.")
    if sys.platform != "linux":
        raise Unsupported("problems and candidates in Python are recorded only on Linux. Use a container, or WSL.")
    from launchbay.processes.sandbox import landlock_version

    if not trusted and not landlock_version():
        raise Unsupported(
            "Python cannot be confined here, because this system has no Landlock (Linux 5.13 or later). "
            "Pass --trust to let problems and candidates run with your own rights."
        )


def _group_usage(leader: int) -> tuple[int, int]:
    """The tasks and the resident bytes of a process group."""
    tasks = pages = 0
    for pid in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError):
            if os.getpgid(int(pid)) == leader:
                fields = Path("/proc", pid, "stat").read_bytes().rpartition(b")")[2].split()
                tasks, pages = tasks + int(fields[17]), pages + int(fields[21])
    return tasks, pages * mmap.PAGESIZE


def _fills_disk(folder: str) -> bool:
    """A folder that cannot be looked into could hold anything."""
    files = size = 0
    pending = [folder]
    while pending and files <= _MOST_FILES:
        try:
            with os.scandir(pending.pop()) as entries:
                for entry in islice(entries, _MOST_FILES + 1):
                    files, size = files + 1, size + entry.stat(follow_symlinks=False).st_size
                    pending += [entry.path] if entry.is_dir(follow_symlinks=False) else []
        except FileNotFoundError:
            continue
        except OSError:
            return True
    return files > _MOST_FILES or size > _MOST_DISK_BYTES


def _excess(leader: int, folder: str) -> str | None:
    tasks, resident = _group_usage(leader)
    if tasks > _MOST_TASKS:
        return f"{_MOST_TASKS} processes and threads"
    if resident > _MEMORY_BYTES:
        return f"{_MEMORY_BYTES >> 30} GiB of memory"
    return f"{_MOST_FILES:,} files or {_MOST_DISK_BYTES >> 30} GiB in them" if _fills_disk(folder) else None


class _Process:
    child: Child[bytes]

    def __init__(self, folder: str, seconds: float) -> None:
        self._folder = folder
        self._waited = 0.0
        self._seconds = self._seconds_left = seconds
        self._report: asyncio.Future[bytes | None] = asyncio.get_running_loop().create_future()

    def on_report(self, report: bytes | None = None) -> None:
        """It has one thing to say for each that it is told, so anything more is dropped."""
        if not self._report.done():
            self._report.set_result(report)

    async def start(self, forks: ForkServer, arguments: list[object]) -> None:
        self.child = await forks.spawn(arguments, bytes, self.on_report, self.on_report)
        if await self._report is None:
            raise ChildProcessError

    def _clock(self) -> float:
        """It stands still while the process waits for a core, so that a busy machine times nobody out."""
        with contextlib.suppress(OSError):
            self._waited = int(Path(f"/proc/{self.child.pid}/schedstat").read_text().split()[1]) / 1e9
        return time.monotonic() - self._waited

    async def exchange(self, message: messages.Message) -> messages.Report:
        """Only the time that the process itself takes counts against its limit, and not that in which others do."""
        self._report = asyncio.get_running_loop().create_future()
        self.child.channel.send(messages.encode(message))
        deadline = self._clock() + self._seconds_left
        while not self.child.channel.closed and not (await asyncio.wait([self._report], timeout=_WATCH_SECONDS))[0]:
            if self._clock() > deadline:
                raise Verdict("timeout", f"its Python ran for more than {self._seconds:g} seconds.")
            if limit := _excess(self.child.pid, self._folder):
                raise Verdict("python_error", f"its Python passed the limit of {limit}.")
        self._seconds_left = deadline - self._clock()
        with contextlib.suppress(ValueError):
            if self._report.done() and (data := self._report.result()):
                report: messages.Report = messages.decode(data, messages.Report)
                return report
        raise Verdict("python_error", "its Python process crashed, or ended without a result.")

    def kill(self) -> None:
        """With all that it started, which cannot leave its group."""
        if hasattr(self, "child"):
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.child.pid, signal.SIGKILL)
            self.child.channel.close()


class RecordingPool:
    """Processes are forked from one that has imported PyTorch, and has seen no key, problem or candidate."""

    def __init__(self, seconds: float, *, trusted: bool) -> None:
        _check_machine(trusted)
        self._seconds = seconds
        self._trusted = trusted
        self._cores = asyncio.Semaphore(len(os.sched_getaffinity(0)))
        self._forks = ForkServer("score", "launchbay.scoring.process", environment=_ENVIRONMENT)

    def close(self) -> None:
        self._forks.close()

    async def run(self, job: messages.Job, answer: Answerer | None = None) -> messages.Report:
        """Raises Verdict if the Python fails."""
        async with self._cores:
            folder = os.path.realpath(tempfile.mkdtemp(prefix="launchbay-score-"))
            process = _Process(folder, self._seconds)
            try:
                await self._start(process, folder)
                process.child.channel.most_bytes = _MOST_REPORT_BYTES[type(job)]
                return await self._converse(process, job, answer)
            finally:
                process.kill()
                subprocess.run(["rm", "-rf", folder], capture_output=True)  # rmtree fails on a very deep tree

    async def _start(self, process: _Process, folder: str) -> None:
        arguments = [folder, not self._trusted, self._seconds, _MEMORY_BYTES]
        try:
            await asyncio.wait_for(process.start(self._forks, arguments), _START_SECONDS)
        except OSError:
            raise ChildProcessError("a confined Python process could not be started. The cause is above.") from None

    async def _converse(self, process: _Process, job: messages.Job, answer: Answerer | None) -> messages.Report:
        report = await process.exchange(job)
        for _ in range(_MOST_QUESTIONS):
            if isinstance(report, messages.Failed):
                raise Verdict(report.status, report.text)
            if not isinstance(report, messages.Question) or answer is None:
                return report
            report = await process.exchange(messages.Answer(await answer(report)))
        raise Verdict("python_error", f"it calls extensions and tuned kernels more than {_MOST_QUESTIONS} times.")
