"""Calls a launcher, to record its device work or to have it done as it goes."""

from functools import partial

from launchbay.binding import plan
from launchbay.compiler.mangling import PREFIX
from launchbay.devices.base import Fault
from launchbay.launchers.calls import resolve
from launchbay.launchers.device_memory import Executor
from launchbay.launchers.interpreter import Interpreter
from launchbay.launchers.messages import Record, Recording, Refusal, TensorValue
from launchbay.launchers.recorder import Recorder
from launchbay.protocol.errors import LaunchbayError, LauncherFailed, Unsupported


class DeviceFailure(Exception):
    """Carries an executor's own error past the launcher, whose fault it is not."""

    def __init__(self, error: Fault) -> None:
        self.error = error


def interpret(job: Record, executor: Executor) -> Recorder:
    recorder = Recorder(job, executor)
    _run(recorder)
    return recorder


def _run(recorder: Recorder) -> None:
    try:
        variables = {each.name for each in recorder.job.variables}
        recorder.cpu = Interpreter(recorder.job.launcher.ptx, partial(resolve, recorder), variables)
        recorder.cpu.run((entry := recorder.job.launcher.entry).function.symbol)
        if entry.returns in ("number", "tensor") and len(recorder.results) != 1:
            raise LauncherFailed("the launcher ended without its result.")
    except Fault as fault:
        raise _explained(recorder, _illegal(recorder, fault)) from None
    except LaunchbayError as error:
        raise _explained(recorder, error) from None


def _illegal(recorder: Recorder, fault: Fault) -> LaunchbayError:
    place = {"file": fault.file, "line": fault.line}
    if (located := recorder.memory.find(fault.address or 0)) is None:
        if fault.message.startswith("stack overflow"):
            return LauncherFailed(
                "the launcher needs more than its limit of 512 KiB of stack, or 1,024 calls.", **place
            )
        return LauncherFailed(f"the launcher crashed: {fault.message}.", **place)
    if located[0].managed:
        return Unsupported("the host's access to managed memory cannot be recorded", **place)
    detail = f'the launcher reads or writes "{located[0].name}" itself, but that is device memory. Use cudaMemcpy.'
    return LauncherFailed(detail, **place)


def _explained(recorder: Recorder, error: LaunchbayError) -> LaunchbayError:
    """The error with its place, and with what the launcher had printed."""
    file, line = error.extra.get("file"), error.extra.get("line")
    if file and file.startswith("launcher_"):  # a stand-in header, as no line of the source led here
        file = line = error.extra["file"] = error.extra["line"] = None
    detail = error.detail.replace(PREFIX, "")
    if isinstance(error, LauncherFailed) and recorder.try_blocks:
        return Refusal(f"a failure within a try block cannot be recorded: {detail.rstrip('.')}", file, line).error()
    if isinstance(error, Unsupported):
        return error if detail.endswith(".") else Refusal(detail, file, line).error()
    place = f"{file} line {line}: " if file else ""
    return type(error)(place + detail, **error.extra, stdout=recorder.printed.decode(errors="replace"))


class _ReadsBack(Exception):
    """Nothing more is to be learnt without a device."""


class _Collector:
    def __init__(self, job: Record) -> None:
        self._job = job
        self.work: list[plan.Work] = []
        self.scratch: list[plan.Array] = []

    def allocate(self, array: plan.Array) -> int:
        self.scratch.append(array)
        return len(self._job.arrays) + len(self.scratch) - 1

    def run(self, work: plan.Work) -> None:
        self.work.append(work)

    def read(self, start: plan.Address | plan.VariableAddress, size: int) -> bytes:
        """A launcher that returns tensors goes on with zeros, to show their shapes. Its real run must agree."""
        if not self._job.launcher.entry.returns_tensors:
            raise _ReadsBack
        return bytes(size)


def record(job: Record) -> Recording:
    collector = _Collector(job)
    recorder = Recorder(job, collector)
    try:
        _run(recorder)
    except _ReadsBack:
        if dtype := job.launcher.entry.number_dtype:
            recorder.results.append(TensorValue((), plan.Strided(plan.Packed(b"", ()), dtype, ())))
    except LaunchbayError as error:
        if recorder.read_back_at is None or isinstance(error, Unsupported):
            raise
        raise depends_on_data(recorder.read_back_at) from None
    return Recording(
        work=tuple(collector.work),
        scratch=tuple(collector.scratch),
        results=tuple(recorder.results),
        written=frozenset(recorder.memory.written),
        launches=tuple(recorder.launches),
        printed=recorder.printed.decode(errors="replace"),
        sets_variables=recorder.memory.sets_variables,
        read_back_at=recorder.read_back_at,
        host_variables=recorder.cpu.variables,
    )


def depends_on_data(place: str | None) -> Unsupported:
    return Unsupported(
        f"{place}: the launcher reads device memory, and the tensors that it returns depend on what it finds there. "
        "Their shapes must be known before it runs: pass the outputs as arguments."
    )
