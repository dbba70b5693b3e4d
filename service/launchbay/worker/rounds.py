"""A round makes the inputs, runs the kernel and then the reference, and compares. Trials and samples are rounds."""

from typing import cast

from launchbay.binding import plan
from launchbay.protocol.errors import LaunchbayError, blame
from launchbay.protocol.results import Verification
from launchbay.worker.clock import Clock
from launchbay.worker.contents import Contents
from launchbay.worker.messages import Job
from launchbay.worker.reruns import Reruns
from launchbay.worker.resources import Resources
from launchbay.worker.run import DeviceRun, TimeLimit
from launchbay.worker.run_cache import RunCache
from launchbay.worker.verifier import Verifier


class Rounds:
    """After a Fault nothing is cleaned up until `close`, which a worker that has lost its device never calls."""

    def __init__(self, resources: Resources, run_cache: RunCache, job: Job) -> None:
        self.resources = resources
        self.run_cache = run_cache
        self.job = job
        self.runs: dict[plan.Origin, DeviceRun] = {}
        self.time_limits: dict[plan.Origin, TimeLimit] = {}
        self.verifier: Verifier | None = None
        self.origin: plan.Origin = "kernel"  # whose code is running
        self._plan = job.plan
        self._started = 0.0  # as if loading code had taken no time
        self._in_reference: Contents | None = None  # the inputs whose results the reference's arrays hold

    @property
    def borrowed(self) -> bool:
        return any(run.borrowed for run in self.runs.values())

    def close(self) -> None:
        if self.verifier is not None:
            self.verifier.close()
        while self.runs:
            _, run = self.runs.popitem()
            run.end_job(scrub=bool(self._plan.checks))
            self.run_cache.put(run)

    def _execute(self, spec: plan.RunPlan, contents: Contents, clock: Clock | None) -> DeviceRun:
        self.origin = origin = spec.origin
        try:
            if origin not in self.runs:
                self.runs[origin] = self.run_cache.take(spec, borrow=self.job.borrow)
                self.time_limits[origin] = TimeLimit(self.resources, self.job.serial, origin, self._plan.timeout)
                if self._plan.checks and origin == "kernel":
                    self.verifier = Verifier(
                        self.resources, self._plan, self.runs[origin], self.run_reference, self._reruns
                    )
            run, time_limit = self.runs[origin], self.time_limits[origin]
            run.contents = contents
            run.reset(time_limit, alone=self._plan.reference is None and contents.protected is None)
            if self.verifier is not None and origin == "kernel":
                self.verifier.before_run()
            if clock is not None and self._plan.measurement:
                self.resources.clock.set_cache(self._plan.measurement.cache)
            run.execute(time_limit, clock)
            if self._plan.checks:
                run.erase_read_arrays()
        except LaunchbayError as error:
            raise blame(error, origin) from None
        self.origin = "kernel"
        return run

    def _hide_reference(self) -> None:
        if self._in_reference is not None:
            self.runs["reference"].scrub()
            self._in_reference = None

    def _reruns(self, contents: Contents) -> Reruns:
        """They end well before the scheduler would end the job."""
        allowed = 0.75 * self._plan.allowance * (2 if self._plan.measurement else 1)
        longest = max(limit.used for limit in self.time_limits.values())
        return Reruns(self.resources, self.job, contents, self._started + allowed, longest, self._before_rerun)

    def _before_rerun(self, origin: plan.Origin) -> None:
        self.origin = origin
        if origin == "kernel":
            self._hide_reference()

    def run_kernel(self, contents: Contents, clock: Clock | None = None) -> None:
        """With a `clock`, the caller has cleared all that the reference left."""
        if clock is None:
            self._hide_reference()
        self._in_reference = None
        self._execute(self._plan.run, contents, clock)
        if self.verifier is not None:
            self.verifier.after_run()
            self._started = self._started or self.resources.now() - self.time_limits["kernel"].used

    def run_reference(self, contents: Contents, clock: Clock | None = None) -> DeviceRun:
        """Unless it has just run on these contents."""
        assert self._plan.reference is not None
        if self._in_reference is not contents:
            self._execute(self._plan.reference, contents, clock)
            self._in_reference = contents
        return self.runs["reference"]

    def verdict(self, contents: Contents, *, reported: bool) -> Verification | None:
        """None if there is nothing to check, or if the run has passed and needs no report."""
        if self.verifier is None or (not reported and self.verifier.passes_again(contents)):
            return None
        verification = self.verifier.verify(contents)
        self.origin = "kernel"
        return verification

    def download(self) -> None:
        run, segments, waiting = self.runs["kernel"], self.resources.segments, False
        untouched = not self._plan.checks and self._plan.measurement is None  # since its bands were read
        for download in self._plan.downloads:
            if size := run.spec.arrays[download.array].size:
                segment, offset = self.job.segments[download.place.segment], download.place.offset
                if untouched and (found := run.read_with_bands(download.array)):
                    cast(memoryview, segments.view(segment, offset, size))[:] = found
                else:
                    segments.download(segment, offset, run.addresses[download.array], size)
                    waiting = True
        if waiting or not untouched:
            self.resources.device.synchronize()
