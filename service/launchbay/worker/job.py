"""Carries out one plan: trials of the kernel, the reference, comparison, timing and outputs.

The kernel under test always runs before its expected values exist, or while they are in pages that it cannot read.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial

from launchbay.binding import plan
from launchbay.protocol.errors import LaunchbayError, blame
from launchbay.protocol.results import Comparison, Notice, Verification
from launchbay.worker.benchmark import Stopwatch
from launchbay.worker.comparison import Comparer, Operand
from launchbay.worker.contents import Contents, ProtectedArrays
from launchbay.worker.messages import Done, Job, Timings
from launchbay.worker.printed import MAX_PRINTED_BYTES
from launchbay.worker.resources import Resources
from launchbay.worker.run import DeviceRun, TimeLimit
from launchbay.worker.run_cache import RunCache


class Execution:
    """After a Fault nothing is cleaned up until `close`, which a worker that has lost its device never calls."""

    def __init__(self, resources: Resources, run_cache: RunCache, job: Job, protected: ProtectedArrays | None) -> None:
        self._resources = resources
        self._device = resources.device
        self._run_cache = run_cache
        self._job = job
        self._plan = job.plan
        self._protected = protected
        self._time_limits: dict[plan.Origin, TimeLimit] = {}
        self._runs: list[DeviceRun] = []
        self._warnings: dict[tuple[str, str], Notice] = {}
        self.origin: plan.Origin = "kernel"

    @property
    def borrowed(self) -> bool:
        return any(run.borrowed for run in self._runs)

    def _time_limit(self, origin: plan.Origin) -> TimeLimit:
        if origin not in self._time_limits:
            self._time_limits[origin] = TimeLimit(self._resources, self._job.serial, origin, self._plan.timeout)
        return self._time_limits[origin]

    def _execute(self, spec: plan.RunPlan, contents: Contents) -> DeviceRun:
        self.origin = spec.origin
        try:
            self._runs.append(run := self._run_cache.take(spec, borrow=self._job.borrow))
            run.contents = contents
            run.execute(self._time_limit(spec.origin))
        except LaunchbayError as error:
            raise blame(error, spec.origin) from None
        return run

    def _close_last(self) -> None:
        run = self._runs.pop()
        if self._plan.checks:
            run.scrub()
        self._run_cache.put(run)

    def close(self) -> None:
        while self._runs:
            self._close_last()

    def _measure(self, run: DeviceRun) -> Timings:
        assert self._plan.measurement is not None
        return Stopwatch(self._resources).measure(run, self._plan.measurement, self._time_limit(run.spec.origin))

    def perform(self) -> Done:
        for trial in range(self._plan.trials):
            self.close()
            last = trial == self._plan.trials - 1
            contents = Contents(self._resources, self._job.segments, trial, self._protected if last else None)
            run = self._execute(self._plan.run, contents)
            stdout, cut = self._resources.printed.output.take()
            run_ms = 1000 * self._time_limits["kernel"].used / (trial + 1)
            verification = self._verify(run, contents, self._protected if last else None)
            if verification and not verification.passed:
                break
        timings = None
        passed = verification is None or verification.passed
        if self._plan.measurement and (passed or self._job.session is None):
            if self._plan.reference and self._protected and self._protected.reference_timings is None:
                self.run_reference(contents, self._protected)  # no comparison has timed it
                self._close_last()
            timings = self._measure(run)
            if passed:
                verification = self._verify(run, contents, self._protected)
        for download in self._plan.downloads:
            if size := run.spec.arrays[download.array].size:
                segment = self._job.segments[download.place.segment]
                self._resources.segments.download(segment, download.place.offset, run.addresses[download.array], size)
        self._device.synchronize()
        if cut:
            self._warn(
                "stdout_truncated", "", f"only the first {MAX_PRINTED_BYTES} bytes of printed output are returned."
            )
        reference_timings = self._protected.reference_timings if self._protected else None
        return Done(stdout, list(self._warnings.values()), run_ms, trial, verification, timings, reference_timings)

    def _warn(self, code: str, subject: str, message: str) -> None:
        self._warnings[code, subject] = Notice(code, message)

    def _verify(self, run: DeviceRun, contents: Contents, protected: ProtectedArrays | None) -> Verification | None:
        if not self._plan.checks:
            return None
        comparer = Comparer(self._resources)
        reports: dict[str, Comparison] = {}
        reference = _LazyReference(self, contents, protected)
        for check in self._plan.checks:
            if check.array in run.borrowed and check.expected == run.spec.arrays[check.array]:
                continue  # read-only pages cannot have changed
            got = Operand(run.spec.arrays[check.array], run.addresses[check.array])
            with self._expected(check, contents, protected, reference) as expected:
                report, zeros_pass = comparer.compare(got, expected, check)
            name = got.array.name
            # An array may have two checks, "expect" and the reference. The first that fails is reported.
            if check.role == "asked":
                reports.setdefault(name, report)
            if check.role != "advisory" and not report.passed and (name not in reports or reports[name].passed):
                reports[name] = report
            if check.role != "asked" and not report.passed and not isinstance(check.expected, int):
                self._warn("input_changed", name, f'the kernel changed "{name}", which the reference only reads.')
            if zeros_pass and check.role == "asked" and (check.chosen or isinstance(check.expected, int)):
                message = f'an all-zero "{name}" would pass too: its expected values are all within the tolerance of 0.'
                self._warn("zeros_would_pass", name, message)
        if reference.run is not None:
            self._close_last()
        trial = contents.trial if self._plan.trials > 1 else None
        return Verification(all(report.passed for report in reports.values()), reports, trial)

    def run_reference(self, contents: Contents, protected: ProtectedArrays | None) -> DeviceRun:
        assert self._plan.reference is not None
        run = self._execute(self._plan.reference, contents)
        if protected is not None and protected.reference_timings is None:
            protected.reference_timings = self._measure(run)
        self._resources.printed.output.take()
        self.origin = "kernel"
        return run

    @contextmanager
    def _expected(
        self, check: plan.Check, contents: Contents, protected: ProtectedArrays | None, reference: "_LazyReference"
    ) -> Iterator[Operand]:
        if isinstance(check.expected, int):
            assert self._plan.reference is not None
            array = self._plan.reference.arrays[check.expected]
        else:
            array = check.expected
        key = "expected", contents.trial, isinstance(check.expected, int), array
        with ExitStack() as cleanup:
            if protected is not None and key in protected.addresses:
                address = protected.addresses[key]
                self._device.protect(address, "read")
                cleanup.callback(self._device.protect, address, "none")
            elif isinstance(check.expected, int):
                address = reference.address(check.expected)
            else:
                address = self._device.allocate(array.size)
                cleanup.callback(self._device.free, address)
                cleanup.callback(self._device.zero, address, array.size)
                (contents.make if check.role == "asked" else contents.restore)(array, address)
            secret = check.role == "asked" or isinstance(check.expected, int)
            if protected is not None and secret and key not in protected.addresses:
                protected.store(key, address, array.size, "none")
            yield Operand(array, address)


class _LazyReference:
    """Runs the reference when the first of its arrays is needed, which for a later variant is never."""

    def __init__(self, execution: Execution, contents: Contents, protected: ProtectedArrays | None) -> None:
        self._start = partial(execution.run_reference, contents, protected)
        self.run: DeviceRun | None = None

    def address(self, index: int) -> int:
        self.run = self.run or self._start()
        return self.run.addresses[index]
