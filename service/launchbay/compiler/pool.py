"""The compiler processes. Each serves one API key, under limits of time and memory."""

import asyncio
import contextlib
import logging
import resource
import time
from pathlib import Path

from launchbay.compiler.messages import CompileFailed, CompilerJob, CompilerOutcome, Ready, Report
from launchbay.compiler.programs import ProgramName
from launchbay.compiler.queue import CompileQueue
from launchbay.compiler.scratch import Scratch
from launchbay.processes.forkserver import Child, ForkServer
from launchbay.protocol.errors import CompileError, Unavailable, from_problem
from launchbay.settings import Settings

_log = logging.getLogger(__name__)
_WATCH_SECONDS = 0.1
_START_SECONDS = 120
# NVRTC frees all its memory after each build. Kept in the process, it need not be mapped and zeroed for the next.
_MALLOC = {"trim_threshold": 32 << 20, "mmap_threshold": 16 << 20, "tcache_count": 1024}
_ENVIRONMENT = {"GLIBC_TUNABLES": ":".join(f"glibc.malloc.{name}={value}" for name, value in _MALLOC.items())}


class _Lost(Exception):
    """The process ended without an answer."""


class _Process:
    child: Child[Report]

    def __init__(self, owner: str, program: ProgramName | None) -> None:
        self.owner = owner
        self.program = program
        self.idle_since = 0.0
        self.report: asyncio.Future[Report | None] = asyncio.get_running_loop().create_future()

    def on_report(self, report: Report | None = None) -> None:
        if not self.report.done():
            self.report.set_result(report)

    def send(self, job: CompilerJob) -> None:
        self.report = asyncio.get_running_loop().create_future()
        self.child.channel.send(job)
        if self.child.channel.closed:
            self.on_report()

    def memory_bytes(self) -> int:
        """What is resident, less the pages of files such as the compiler's own code."""
        try:
            _, resident, shared, *_ = Path(f"/proc/{self.child.pid}/statm").read_text().split()
        except OSError:
            return 0
        return (int(resident) - int(shared)) * resource.getpagesize()

    def kill(self) -> None:
        self.child.kill()
        self.child.channel.close()
        self.on_report()


class Pool:
    """Processes are forked on demand, already warm, and kept for their key's next job if they have a scratch folder."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self.queue = CompileQueue(settings.compilers, settings.max_queue, settings.queue_seconds)
        self._server = ForkServer("compile", "launchbay.compiler.process", ["launchbay.compiler.preload"], _ENVIRONMENT)
        self._idle: list[_Process] = []  # the longest idle first
        self._busy: set[_Process] = set()
        self._scratch: dict[str, Scratch] = {}
        self._retiring = asyncio.create_task(self._retire_idle())
        self._closed = False

    async def run(self, owner: str, job: CompilerJob, size: int, program: ProgramName | None = None) -> CompilerOutcome:
        """`program` is the one that the job starts. Raises what the job raised. Cancelling this stops the job."""
        async with self.queue.take(owner, size):
            with contextlib.suppress(_Lost):
                process = self._take_idle(owner, program) or await self._start(owner, program, self._scratch_of(owner))
                return await self._run_in(process, job)
            # A kill from outside or a full scratch folder may have ended that process. Only this loss is the code's.
            with contextlib.suppress(_Lost):
                scratch = self._scratch_of(owner) if program == "nvcc" else None
                return await self._run_in(await self._start(owner, program, scratch), job)
        raise CompileError(
            "the compiler crashed on this code. It may be nested too deeply, or need more than the limit of "
            f"{self._settings.compile_memory_bytes:,} bytes of memory (LAUNCHBAY_COMPILE_MEMORY_BYTES). Simplify it."
        )

    async def close(self) -> None:
        self._closed = True
        self._retiring.cancel()
        for process in (*self._idle, *self._busy):
            process.kill()
        self._server.close()
        while self._scratch:
            await asyncio.to_thread(self._scratch.popitem()[1].remove)

    def _take_idle(self, owner: str, program: ProgramName | None) -> _Process | None:
        for process in reversed(self._idle):
            if (process.owner, process.program) == (owner, program):
                self._idle.remove(process)
                return process
        return None

    async def _start(self, owner: str, program: ProgramName | None, scratch: str | None) -> _Process:
        if self._closed:
            raise Unavailable("the service is shutting down.")
        process = _Process(owner, program)
        settings = self._settings
        arguments = [settings.sandbox, int(settings.compile_memory_bytes), settings.compile_seconds, scratch, program]
        with contextlib.ExitStack() as on_failure, contextlib.suppress(OSError):
            async with asyncio.timeout(_START_SECONDS):
                process.child = await self._server.spawn(arguments, Report, process.on_report, process.on_report)
                on_failure.callback(process.kill)
                if isinstance(await process.report, Ready):
                    on_failure.pop_all()
                    return process
        _log.error("a compiler process could not be started")
        raise Unavailable("the service could not start a compiler process. Its log has the cause.")

    def _scratch_of(self, owner: str) -> str | None:
        if self._closed:
            return None
        if owner in self._scratch and not Path(self._scratch[owner].path).is_dir():  # a cleaner has removed it
            self._scratch.pop(owner).remove()
        if owner not in self._scratch:
            try:
                self._scratch[owner] = Scratch()
            except OSError:  # compiles are only slower without one
                return None
        return self._scratch[owner].path

    async def _run_in(self, process: _Process, job: CompilerJob) -> CompilerOutcome:
        self._busy.add(process)
        report = None
        try:
            report = await self._watch(process, job)
        finally:
            self._busy.remove(process)
            if isinstance(report, CompilerOutcome) and not report.spent:
                self._keep(process)
            else:
                process.kill()
        if not isinstance(report, CompilerOutcome):
            raise _Lost
        if isinstance(report, CompileFailed):
            if report.trace:
                _log.error("a compiler process failed:\n%s", report.trace)
            raise from_problem(report.problem)
        return report

    async def _watch(self, process: _Process, job: CompilerJob) -> Report | None:
        seconds, memory = self._settings.compile_seconds, self._settings.compile_memory_bytes
        deadline = time.monotonic() + seconds
        process.send(job)
        while True:
            await asyncio.wait([process.report], timeout=min(_WATCH_SECONDS, deadline - time.monotonic()))
            if process.report.done():
                return process.report.result()
            if time.monotonic() >= deadline:
                raise CompileError(
                    f"compiling took longer than the limit of {seconds:g} seconds. "
                    "Simplify the code, or raise LAUNCHBAY_COMPILE_SECONDS."
                )
            if process.memory_bytes() > memory:
                raise CompileError(
                    f"compiling needed more memory than the limit of {memory:,} bytes. "
                    "Simplify the code, or raise LAUNCHBAY_COMPILE_MEMORY_BYTES."
                )

    def _keep(self, process: _Process) -> None:
        process.idle_since = time.monotonic()
        self._idle.append(process)
        if len(self._idle) > 2 * self._settings.compilers:
            self._idle.pop(0).kill()

    async def _retire_idle(self) -> None:
        while True:
            await asyncio.sleep(self._settings.idle_seconds / 2)
            while self._idle and time.monotonic() - self._idle[0].idle_since > self._settings.idle_seconds:
                self._idle.pop(0).kill()
            active = {process.owner for process in self._idle} | self.queue.owners
            for scratch in [self._scratch.pop(owner) for owner in self._scratch.keys() - active]:
                asyncio.get_running_loop().run_in_executor(None, scratch.remove)
