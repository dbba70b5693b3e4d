"""Calls a launcher, to record its device work or to have it done as it goes."""

import contextlib
from collections.abc import Collection
from functools import partial
from itertools import combinations

from msgspec.structs import replace

from launchbay.binding import plan
from launchbay.compiler.mangling import PREFIX
from launchbay.devices.base import Fault
from launchbay.launchers import host_state
from launchbay.launchers.calls import resolve
from launchbay.launchers.device_memory import Executor
from launchbay.launchers.interpreter import Interpreter
from launchbay.launchers.messages import Record, Recording, Refusal, TensorValue
from launchbay.launchers.recorder import Recorder
from launchbay.launchers.views import share_elements
from launchbay.protocol.errors import LaunchbayError, LauncherFailed, Unsupported


class DeviceFailure(Exception):
    """Carries an executor's own error past the launcher, whose fault it is not."""

    def __init__(self, error: Fault) -> None:
        self.error = error


def interpret(job: Record, executor: Executor) -> Recorder:
    """The real run of a launcher that reads device memory. Later steps have counted on what its recording foresaw."""
    recorder = Recorder(job, executor)
    _run(recorder)
    if job.foreseen and _layouts(job, recorder.results) != _layouts(job, job.foreseen.results):
        raise depends_on_data(recorder.read_back_at)
    if job.foreseen and job.followed and recorder.state != job.foreseen.state:
        raise job.launcher.refusal(
            f"reads device memory ({recorder.read_back_at}), and what it leaves for its next call in "
            f"{host_state.changed_names(recorder.state, job.foreseen.state)} depends on that. Keep it on the device."
        )
    return recorder


def _run(recorder: Recorder) -> None:
    job = recorder.job
    try:
        variables = {each.name for each in job.variables}
        recorder.cpu = Interpreter(job.launcher.ptx, partial(resolve, recorder), variables)
        with contextlib.closing(recorder.cpu):
            host_state.restore(recorder, earlier := host_state.decode(job.state))
            try:
                recorder.cpu.run((entry := job.launcher.entry).function.symbol)
            finally:
                recorder.changes_variables = bool(recorder.cpu.changed_variables())
                if job.number is not None or job.repeats:
                    recorder.state = host_state.capture(recorder, earlier)
        if entry.returns in ("number", "tensor") and len(recorder.results) != 1:
            raise LauncherFailed("the launcher ended without its result.")
    except Fault as fault:
        raise _explained(recorder, _illegal(recorder, fault)) from None
    except LaunchbayError as error:
        raise _explained(recorder, error) from None
    if job.number is not None:
        _refuse_shared_results(job, recorder.results)


def _is_given(job: Record, result: TensorValue) -> bool:
    """Whether it lies in an array that the run had before the call."""
    return isinstance(start := result.elements.start, plan.Address) and start.array < len(job.arrays)


def _layouts(job: Record, results: Collection[TensorValue]) -> list[object]:
    """All that a step's caller is told of its results."""
    return [
        each if _is_given(job, each) else (each.shape, each.elements.dtype, each.elements.strides) for each in results
    ]


def _refuse_shared_results(job: Record, results: list[TensorValue]) -> None:
    """Each gets an array of its own, so a later step's write to one would not show in the other."""
    new = [(number, each) for number, each in enumerate(results) if not _is_given(job, each)]
    for (first, one), (second, other) in combinations(new, 2):
        if share_elements((one.shape, one.elements), (other.shape, other.elements)):
            raise job.launcher.refusal(
                f"returns the same memory as its results {first} and {second}, which a step cannot. Return a clone(), "
                "or return one tensor and make the views of it afterwards."
            )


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
    place = f"{file} line {line}: " if file else ""
    if isinstance(error, Unsupported):
        if not detail.endswith("."):
            return Refusal(detail, file, line).error()
        return Unsupported(place + detail.removeprefix(place), **error.extra)
    return type(error)(place + detail, **error.extra, stdout=recorder.printed.decode(errors="replace"))


class _ReadsBack(Exception):
    """Nothing more is to be learnt without a device."""


class _Collector:
    def __init__(self, job: Record) -> None:
        self._job = job
        self._taken = host_state.decode(job.state).ranges
        self.work: list[plan.Work] = []
        self.scratch: list[plan.Array] = []

    def allocate(self, array: plan.Array) -> int:
        self.scratch.append(array)
        while len(self._job.arrays) + len(self.scratch) - 1 in self._taken:  # a repeated call has them already
            self.scratch.append(array)
        return len(self._job.arrays) + len(self.scratch) - 1

    def run(self, work: plan.Work) -> None:
        self.work.append(work)

    def read(self, start: plan.Address | plan.VariableAddress, size: int) -> bytes:
        """It goes on with zeros to show the shapes that it returns, or what it leaves. Its real run must agree."""
        if not (self._job.launcher.entry.returns_tensors or self._job.followed):
            raise _ReadsBack
        return bytes(size)


def record(job: Record) -> Recording:
    recording = _record(job)
    if job.state:
        _check_like_first(job, recording)
    if job.repeats and recording.state != job.state:
        _check_repeatable(job, recording)
    return recording


def _check_repeatable(job: Record, recording: Recording) -> None:
    if job.after_another and host_state.decode(job.state).variables != host_state.decode(recording.state).variables:
        raise job.launcher.refusal(
            f"changes {host_state.changed_names(job.state, recording.state)}, which an earlier step may use in the "
            'next round, and "repeat" does the same again. Call it once before the steps that are repeated.'
        )
    with contextlib.suppress(LaunchbayError):
        again = _record(replace(job, state=recording.state))
        if (again.work, again.state, again.printed) == (recording.work, recording.state, recording.printed):
            return
    raise job.launcher.refusal(
        f"changes {host_state.changed_names(job.state, recording.state)}, so its next call would do something else, "
        'and "repeat" does the same again. Give each call a step.'
    )


def _check_like_first(job: Record, recording: Recording) -> None:
    """A client plans its steps by the route `record`, which describes a first call."""
    try:
        first = _record(replace(job, state=b""))
    except LaunchbayError:
        return
    private = host_state.decode(job.state).ranges
    written = {array for array in recording.written - first.written if array < len(job.arrays)} - private.keys()
    if _layouts(job, recording.results) != _layouts(job, first.results) or (written and not first.read_back_at):
        names = host_state.changed_names(job.state, b"")
        raise job.launcher.refusal(
            f"returns or writes other tensors than at a first call, because of {names}. Pass the value as an argument."
        )


def _record(job: Record) -> Recording:
    collector = _Collector(job)
    recorder = Recorder(job, collector)
    try:
        _run(recorder)
    except (_ReadsBack, LaunchbayError) as error:
        if recorder.read_back_at is None or isinstance(error, Unsupported):
            raise
        if job.launcher.entry.returns_tensors:
            raise depends_on_data(recorder.read_back_at) from None
        if dtype := job.launcher.entry.number_dtype:
            recorder.results.append(TensorValue((), plan.Strided(plan.Packed(b"", ()), dtype, ())))
    return Recording(
        work=tuple(collector.work),
        scratch=tuple(collector.scratch),
        results=tuple(recorder.results),
        written=frozenset(recorder.memory.written),
        launches=tuple(recorder.launches),
        printed=recorder.printed.decode(errors="replace"),
        sets_variables=recorder.memory.sets_variables,
        read_back_at=recorder.read_back_at,
        changes_variables=recorder.changes_variables,
        state=recorder.state,
    )


def depends_on_data(place: str | None) -> Unsupported:
    return Unsupported(
        f"{place}: the launcher reads device memory, and the tensors that it returns depend on what it finds there. "
        "Their shapes and layouts must be known before it runs: pass the outputs as arguments."
    )
