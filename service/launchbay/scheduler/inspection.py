"""Runs a job in a one-off worker under compute-sanitizer or Nsight Compute, and reads the tool's report."""

import asyncio
import contextlib
import os
import shutil
import tempfile
from collections import defaultdict
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from launchbay.protocol.errors import KernelFault, LaunchbayError, SanitizerError, Unavailable, Unsupported
from launchbay.scheduler import tool_reports
from launchbay.scheduler.device_scheduler import DeviceScheduler
from launchbay.scheduler.queued_job import QueuedJob
from launchbay.worker.messages import TOOL_PREFIX

_SANITIZER_TOOLS = {"memory": "memcheck", "race": "racecheck", "sync": "synccheck"}
_SECTIONS = ("SpeedOfLight", "Occupancy", "MemoryWorkloadAnalysis", "LaunchStats")
_MOST_FINDINGS = 20
_MOST_PROFILED_LAUNCHES = 16
_SLOWDOWN, _START_SECONDS, _EXIT_SECONDS = 10, 10, 30
_REPORT = "report.txt"
_MOST_REPORT_BYTES = 4 << 20


def _find(program: str, package: str) -> str:
    toolkit = os.environ.get("CUDA_HOME", "/usr/local/cuda")
    path = shutil.which(program) or shutil.which(program, path=f"{toolkit}/bin")
    if path is None:
        raise Unsupported(
            f"{program} is not installed on the server. It comes with the CUDA toolkit, "
            f"and as the package {package} in NVIDIA's repositories. Put it on the server's PATH."
        )
    return path


def as_finding(error: LaunchbayError) -> SanitizerError:
    """What the CPU device found by its own checks, in the form that compute-sanitizer's findings have."""
    extra = dict(error.extra)
    finding = {name: extra.pop(name, None) for name in ("kind", "file", "line", "thread", "block")}
    return SanitizerError(error.detail, findings=[finding | {"message": error.detail, "report": error.detail}], **extra)


class Inspector:
    def __init__(self, max_timeout: float) -> None:
        self._max_timeout = max_timeout
        self._in_use: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)  # profilers cannot share a card

    async def _run(
        self, device: DeviceScheduler, job: QueuedJob, command: list[str]
    ) -> tuple[str, LaunchbayError | None]:
        """The report, and the kernel's fault if it had one. Outputs and the verdict come from an ordinary run."""
        timeout = min(job.plan.timeout * _SLOWDOWN + _START_SECONDS, self._max_timeout)
        job.plan = replace(
            job.plan, reference=None, checks=(), trials=1, measurement=None, downloads=(), timeout=timeout
        )
        job.borrow = False
        fault = None
        async with self._in_use[device.id]:
            with tempfile.TemporaryDirectory(prefix="launchbay-", ignore_cleanup_errors=True) as folder:
                report = Path(folder, _REPORT)
                report.touch()
                try:
                    worker = await device.pool.start_worker([*command, "--log-file", str(report)], folder)
                except Unavailable as error:
                    reason = f"{error.detail} {report.read_text(errors='replace')[-1000:]}".strip()
                    raise Unsupported(f"{Path(command[0]).name} cannot run on {device.id}: {reason}") from None
                try:
                    try:
                        await device.run(job, worker)
                    except KernelFault as error:
                        fault = error
                    worker.quit()
                    with contextlib.suppress(TimeoutError):
                        await asyncio.wait_for(worker.gone.wait(), _EXIT_SECONDS)
                finally:
                    worker.kill()
                with report.open(errors="replace") as file:
                    return file.read(_MOST_REPORT_BYTES), fault

    async def sanitize(self, device: DeviceScheduler, job: QueuedJob, kind: str) -> None:
        command = [_find("compute-sanitizer", "cuda-sanitizer"), "--tool", _SANITIZER_TOOLS[kind]]
        command += ["--show-backtrace", "device", "--print-limit", str(_MOST_FINDINGS), "--report-api-errors", "no"]
        command += ["--kernel-name-exclude", f"kns={TOOL_PREFIX}"]
        command += (
            ["--racecheck-report", "hazard"] if kind == "race" else ["--padding", "1024"] if kind == "memory" else []
        )
        report, fault = await self._run(device, job, command)
        if findings := tool_reports.findings(report):
            first = findings[0]
            where = f" at line {first['line']}" if first["line"] else ""
            where += f", in thread {first['thread']} of block {first['block']}"
            detail = f"compute-sanitizer found: {first['message']}{where}."
            raise SanitizerError(detail, findings=findings, origin="kernel")
        if fault is not None:
            raise fault
        if not tool_reports.is_clean(report):
            raise Unsupported(f"compute-sanitizer did not check the launch on {device.id}: {report[-1000:].strip()}")

    async def profile(self, device: DeviceScheduler, job: QueuedJob) -> dict[str, Any]:
        """For a job that has already run without a fault."""
        command = [_find("ncu", "cuda-nsight-compute"), "--csv", "--page", "raw", "--print-units", "base"]
        command += ["--clock-control", "none", "--launch-count", str(_MOST_PROFILED_LAUNCHES)]
        command += ["--kernel-name", f"regex:^(?!{TOOL_PREFIX})"]
        command += [word for section in _SECTIONS for word in ("--section", section)]
        report, _ = await self._run(device, job, command)  # a launch that it cannot profile fails like a fault
        if not (launches := tool_reports.profiled_launches(report)):
            refusal = Unavailable if "resource was unavailable" in report else Unsupported
            raise refusal(f"Nsight Compute could not profile on {device.id}: {report[-1000:].strip()}")
        return launches[0] | ({"launches": launches} if len(launches) > 1 else {})
