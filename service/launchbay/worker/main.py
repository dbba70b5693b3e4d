"""A worker's life: confine itself, open its device, then serve jobs until one leaves the device unusable."""

import faulthandler
import os
import socket
import sys
import time
import traceback
from typing import NoReturn

from launchbay.devices.base import Device, Fault
from launchbay.log import log
from launchbay.operators.installation import torch_version
from launchbay.protocol.errors import Busy, KernelFault, LaunchbayError, OutOfMemory, Unavailable, blame
from launchbay.protocol.results import Notice
from launchbay.worker import messages
from launchbay.worker.confinement import confine_tool, confine_worker
from launchbay.worker.contents import ProtectedArrays
from launchbay.worker.job import perform
from launchbay.worker.link import Link
from launchbay.worker.printed import Printed
from launchbay.worker.resources import Resources
from launchbay.worker.rounds import Rounds
from launchbay.worker.run import locate, whereabouts
from launchbay.worker.run_cache import RunCache

_TORCH = {backend: torch_version(backend) for backend in ("cpu", "cuda")}
_UNPROTECTED = Notice(
    "unprotected",
    "this card cannot protect memory, so a kernel that strays far from its arrays could read or change the copies of "
    "inputs and expected values that later runs of this request use.",
)

_QUICK_SECONDS = 0.002
_ALSO_FOUND_BY_BINDING = ("argument_mismatch", "invalid_launch", "invalid_request", "launcher_failed")


def _open_device(id: str, *, pooled: bool) -> tuple[Device, messages.Opened]:
    if id.startswith("cpu"):
        from launchbay.devices.cpu import CpuDevice

        cpu = CpuDevice(id)
        return cpu, messages.Opened(cpu.describe(), 0, None, None)
    from launchbay.devices.cuda import CudaDevice

    gpu = CudaDevice(id, pooled=pooled)
    return gpu, messages.Opened(gpu.describe(), gpu.count(), *gpu.versions())


def _count_gpus(device_id: str) -> int:
    """So that the other cards can still be found when the first cannot be opened."""
    try:
        from launchbay.devices.cuda import CudaDevice

        return CudaDevice.count() if device_id.startswith("cuda") else 0
    except Exception:
        return 0


def _quit() -> NoReturn:
    os._exit(0)  # freeing the device's memory piece by piece would only fail noisily after a fault


class Worker:
    def __init__(self, link: Link, resources: Resources) -> None:
        self._link = link
        self._resources = resources
        self._run_cache = RunCache(resources)
        self._sessions: dict[int, ProtectedArrays] = {}
        self._ended_quickly = False
        self._warm_up()

    def serve(self) -> None:
        self._trim(buffers=False)
        while True:
            match message := self._link.receive():
                case messages.Job():
                    self._run(message)
                case messages.Trim():
                    self._trim(buffers=message.buffers)
                case messages.Quit():
                    _quit()
                case messages.Forget():
                    for segment in message.segments:
                        self._resources.segments.forget(segment)
                    for session in self._sessions.keys() & message.sessions:
                        self._sessions.pop(session).close()

    def _warm_up(self) -> None:
        """Pay for the first launch and copies now, and keep a little memory in the pool for the first job."""
        device, scratch = self._resources.device, self._resources.scratch
        self._reserve = device.allocate(256)
        device.copy_in(self._reserve, scratch.address, 256)
        device.zero(self._reserve, 256)
        self._resources.tools.call("fill", 1, self._reserve, 0, bytes(16), 0, 0)
        device.copy_out(scratch.address, self._reserve, 256)
        device.synchronize()

    def _trim(self, *, buffers: bool) -> None:
        self._run_cache.clear()
        self._resources.buffers.shrink(empty=buffers)
        self._resources.trim()
        self._link.send(messages.Status(self._resources.device.describe().free_memory_bytes))

    def _run(self, job: messages.Job) -> None:
        resources = self._resources
        for artifact, image in job.images.items():
            resources.modules.add(artifact, image)
        if job.early and not self._ended_quickly:
            return
        resources.publish(job.serial)
        started, self._ended_quickly = time.monotonic(), False
        protected = None
        if job.session is not None:
            protected = self._sessions.setdefault(job.session, ProtectedArrays(resources.device))
        elif job.plan.measurement is not None or job.plan.trials > 1:
            protected = ProtectedArrays(resources.device)
        job.borrow &= resources.device.protects
        rounds = Rounds(resources, self._run_cache, job)
        answer: messages.Done | messages.Failed
        try:
            answer = perform(rounds, protected)
            if protected is not None and not resources.device.protects:
                answer.warnings.append(_UNPROTECTED)
            quickly = time.monotonic() - started < _QUICK_SECONDS and not job.plan.spoils_context
            answer.quickly = self._ended_quickly = quickly
        except Fault as fault:
            answer = messages.Failed(self._explain(fault, rounds).problem(), fault.fatal, rounds.borrowed)
            answer.in_graph = messages.marker(resources.status.bytes) == messages.IN_GRAPH
        except LaunchbayError as error:
            if error.code in _ALSO_FOUND_BY_BINDING:
                error.extra["started"] = True  # so its text may quote what the launch read
            answer = messages.Failed(error.problem(), False, rounds.borrowed and error.code == "out_of_bounds")
            if isinstance(error, OutOfMemory) and protected is not None:
                protected.close()
        self._link.send(answer)
        if isinstance(answer, messages.Failed):
            if answer.fatal:
                self._await_end()
            resources.device.synchronize()
            resources.printed.output.take()
        rounds.close()
        if protected is not None and job.session is None:
            protected.close()
        if isinstance(answer, messages.Failed) or resources.modules.overfull:
            self._run_cache.clear()
            resources.modules.shrink()
        resources.buffers.shrink(empty=not resources.device.protects)

    def _await_end(self) -> NoReturn:
        """Tearing down a context delays other processes' launches, so the scheduler chooses the moment."""
        while not isinstance(self._link.receive(), messages.Quit):
            pass
        _quit()

    def _explain(self, fault: Fault, rounds: Rounds) -> LaunchbayError:
        if fault.error is not None:
            return blame(fault.error, rounds.origin)
        printed = self._resources.printed
        assertion = printed.errors.take()[0].partition("\n")[0][:1000]
        detail = f"the {rounds.origin} failed: {fault.message}{locate(fault)}."
        extra = whereabouts(fault)
        if assertion:
            detail += f" {assertion}"
        elif fault.line is None:
            detail += ' To find the line and the thread, set "sanitize" to "memory".'
            extra["fields"] = ["sanitize"]
        error = KernelFault(detail, stdout=printed.output.take()[0], **extra)
        return blame(error, rounds.origin, self._resources.step)


def work(sock: socket.socket, device_id: str, *, sandbox: bool, guarded: bool, busy_poll: bool) -> None:
    link = Link(sock, busy_poll=busy_poll)
    printed = Printed()
    faulthandler.enable(link.status_fd)
    try:
        if sandbox:
            confine_worker()
        device, opened = _open_device(device_id, pooled=guarded)
        opened.device.torch = _TORCH[opened.device.backend]
        link.send(opened)
        worker = Worker(link, Resources(device, opened.device, link, printed, guarded=guarded))
    except Exception as error:
        detail = f"{device_id} cannot be opened: {str(error).rstrip('.')}."
        refusal = Unavailable(detail, gpus=_count_gpus(device_id), no_room=isinstance(error, OutOfMemory | Busy))
        link.send(messages.Failed(refusal.problem(), fatal=True))
        return
    try:
        worker.serve()
    except (EOFError, ConnectionError):
        pass
    except Exception as error:
        frames = traceback.format_tb(error.__traceback__)  # its text may quote a request
        log("error", "worker_failed", type=type(error).__name__, frames=frames)
        failure = LaunchbayError("the worker failed unexpectedly. The server's log has the reason.")
        link.send(messages.Failed(failure.problem(), fatal=True))


def main(
    sock: socket.socket, device_id: str, sandbox: bool, busy_poll: bool, tool: list[str], folder: str | None
) -> None:
    """With `tool`, become that command, which runs a worker of its own and may write to `folder`."""
    if folder is None:
        return work(sock, device_id, sandbox=sandbox, guarded=True, busy_poll=busy_poll)
    if sandbox:
        confine_tool(tool[0], folder)
    os.set_inheritable(sock.fileno(), True)
    os.chdir(folder)
    worker = [sys.executable, "-P", "-m", "launchbay.worker.traced", str(sock.fileno()), device_id]
    os.execve(tool[0], [*tool, *worker], os.environ | {"TMPDIR": folder, "HOME": folder})
