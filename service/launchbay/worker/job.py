"""Carries out one plan, in rounds. A round makes the inputs, runs the kernel and then the reference, and compares.

The first rounds are the trials. A benchmark's samples are further rounds, with the clock running.
"""

import secrets
import time
from functools import cached_property

from launchbay.binding import plan
from launchbay.protocol.errors import LaunchbayError, blame
from launchbay.protocol.results import Notice, Verification
from launchbay.worker.clock import Clock, steady
from launchbay.worker.contents import Contents, ProtectedArrays
from launchbay.worker.leftovers import Heap, Leftovers
from launchbay.worker.messages import Done, Job, Timings, held_too_long
from launchbay.worker.printed import MAX_PRINTED_BYTES
from launchbay.worker.resources import Resources
from launchbay.worker.run import DeviceRun, TimeLimit
from launchbay.worker.run_cache import RunCache
from launchbay.worker.verifier import Verifier

_FEWEST_SAMPLES = 3
_SPARE_POOL_BYTES = 64 << 20  # what a benchmark lets the pool keep, beyond what it needs: each round clears it all


class Execution:
    """After a Fault nothing is cleaned up until `close`, which a worker that has lost its device never calls."""

    def __init__(self, resources: Resources, run_cache: RunCache, job: Job, protected: ProtectedArrays | None) -> None:
        self._resources = resources
        self._run_cache = run_cache
        self._job = job
        self._plan = job.plan
        self._protected = protected
        self._runs: dict[plan.Origin, DeviceRun] = {}
        self._time_limits: dict[plan.Origin, TimeLimit] = {}
        self._verifier: Verifier | None = None
        self._in_reference: Contents | None = None  # the inputs whose results the reference's arrays hold
        self._warnings: list[Notice] = []
        self.origin: plan.Origin = "kernel"

    @property
    def borrowed(self) -> bool:
        return any(run.borrowed for run in self._runs.values())

    def close(self) -> None:
        if self._verifier is not None:
            self._verifier.close()
        while self._runs:
            _, run = self._runs.popitem()
            if self._plan.checks:
                run.scrub()
            self._run_cache.put(run)

    def perform(self) -> Done:
        spec = self._plan
        if spec.measurement:
            self._prepare_benchmark()
        run = self._take(spec.run)
        if spec.checks:
            self._verifier = Verifier(self._resources, spec, run, self._reference_results)
        give_up = time.monotonic() + spec.allowance
        for trial in range(spec.trials):
            if trial and time.monotonic() > give_up:
                raise held_too_long(spec, f"{trial} of {spec.trials} trials")
            last = trial == spec.trials - 1
            repeats = last and spec.measurement is not None and not self._redraws
            contents = Contents(self._resources, self._job.segments, trial, self._protected, repeats=repeats)
            self._scrub_reference()
            self._execute(spec.run, contents)
            stdout, cut = self._resources.printed.output.take()
            verification = self._verdict(contents, reported=last or not trial)
            if verification and not verification.passed:
                break
        run_ms = 1000 * self._time_limits["kernel"].used / (trial + 1)
        if self._verifier is not None and verification is not None:
            self._verifier.require_meaning()
            verification.trial = trial if spec.trials > 1 else None
        if cut:
            message = f"only the first {MAX_PRINTED_BYTES} bytes of printed output are returned."
            self._warnings.append(Notice("stdout_truncated", message))
        done = Done(stdout, self._warnings, run_ms, trial, verification, None, None)
        passed = verification is None or verification.passed
        if spec.measurement and (passed or self._job.session is None):
            self._benchmark(done, contents, checked=passed and verification is not None)
        else:
            self._download()
        done.warnings += self._verifier.warnings.values() if self._verifier else ()
        return done

    @cached_property
    def _redraws(self) -> bool:
        """Whether each timed run has inputs of its own. Variants share theirs, and the reference's results."""
        return self._plan.redraws and self._job.session is None

    def _take(self, spec: plan.RunPlan) -> DeviceRun:
        if spec.origin not in self._runs:
            try:
                self._runs[spec.origin] = self._run_cache.take(spec, borrow=self._job.borrow)
            except LaunchbayError as error:
                raise blame(error, spec.origin) from None
            self._time_limits[spec.origin] = TimeLimit(
                self._resources, self._job.serial, spec.origin, self._plan.timeout
            )
        return self._runs[spec.origin]

    def _execute(self, spec: plan.RunPlan, contents: Contents, clock: Clock | None = None) -> DeviceRun:
        self.origin = spec.origin
        run, verifier = self._take(spec), self._verifier if spec.origin == "kernel" else None
        try:
            run.contents = contents
            run.reset(time_limit := self._time_limits[spec.origin])
            if verifier is not None:
                verifier.before_run()
            if clock is not None and self._plan.measurement and self._plan.measurement.cold:
                clock.evict()
            run.execute(time_limit, clock)
        except LaunchbayError as error:
            raise blame(error, spec.origin) from None
        if verifier is not None:
            verifier.after_run()
        self.origin = "kernel"
        return run

    def _reference_results(self, contents: Contents, clock: Clock | None = None) -> DeviceRun:
        assert self._plan.reference is not None
        if self._in_reference is not contents:
            self._execute(self._plan.reference, contents, clock)
            self._resources.printed.output.take()
            self._in_reference = contents
        return self._runs["reference"]

    def _scrub_reference(self) -> None:
        if self._in_reference is not None:
            self._runs["reference"].scrub()
            self._in_reference = None

    def _verdict(self, contents: Contents, *, reported: bool) -> Verification | None:
        """None if there is nothing to check, or the run has passed and needs no report."""
        if self._verifier is None or (not reported and self._verifier.passes_again(contents)):
            return None
        return self._verifier.verify(contents)

    def _download(self) -> None:
        run = self._runs["kernel"]
        for download in self._plan.downloads:
            if size := run.spec.arrays[download.array].size:
                segment = self._job.segments[download.place.segment]
                self._resources.segments.download(segment, download.place.offset, run.addresses[download.array], size)
        self._resources.device.synchronize()

    def _prepare_benchmark(self) -> None:
        resources = self._resources
        needed = sum(array.size for run in self._plan.runs for array in run.arrays)
        if sum(size for _, size in resources.gpu.pool_extents()) > _SPARE_POOL_BYTES + 2 * needed:
            self._run_cache.clear()
            resources.device.trim()
        self._heap = Heap(resources) if self._plan.spoils_context else None

    def _benchmark(self, done: Done, contents: Contents, *, checked: bool) -> None:
        """Adds the samples to `done`. A timed run that fails is the last, and its verdict and outputs are returned."""
        spec, protected, clock = self._plan, self._protected, self._resources.clock
        assert spec.measurement is not None and protected is not None
        redraws = checked and self._redraws
        returns_trial = redraws or not checked
        if returns_trial:
            self._download()  # no later run that counts has these inputs
        elif self._verifier is not None:
            self._verifier.remember_outputs()
        times_reference = spec.reference is not None and protected.reference_timings is None
        if times_reference and "reference" not in self._runs:
            self._reference_results(contents)  # the first run of anything is not timed
        run = self._runs["kernel"]
        for each in self._runs.values():
            each.repeat_with(self._resources.timing_tools)
        sent = (plan.Staged, plan.Stored, plan.Range)
        repeats = not redraws or any(isinstance(array.source, sent) for array in run.spec.arrays)
        leftovers = Leftovers(self._resources, run, repeats=repeats)
        clock.calibrate()
        samples: list[float] = []
        reference_samples: list[float] = []
        started = time.monotonic()
        seconds = min(spec.measurement.seconds * (1 + times_reference), spec.allowance)
        leftovers.forget_hints()
        while True:
            if redraws:
                contents = contents.redrawn(secrets.randbits(plan.SEED_BITS))
            if self._heap is not None:
                self._heap.clear(strict=checked and repeats)
            leftovers.clear()
            self._in_reference = None
            for time_limit in self._time_limits.values():
                time_limit.used = 0
            self._execute(spec.run, contents, clock)
            samples.append(clock.reading_us())
            leftovers.forget_hints()
            self._resources.printed.output.take()
            if times_reference:
                self._reference_results(contents, clock)
                reference_samples.append(clock.reading_us())
                times_reference = not steady(reference_samples)
            verification = self._verdict(contents, reported=False) if checked else None
            if verification is not None and not verification.passed:
                message = f"the kernel passed untimed, but not in timed run {len(samples)}, which this reply describes."
                self._warnings.append(Notice("failed_while_timed", message))
                done.verification, done.trial, returns_trial = verification, contents.draw, False
                break
            spent = time.monotonic() - started
            enough = len(samples) >= _FEWEST_SAMPLES and (spent > seconds or (steady(samples) and not times_reference))
            if enough or spent + spent / len(samples) > spec.allowance:
                break
        if not returns_trial:
            self._download()
        done.timings = Timings(samples, run.occupancy())
        done.reference_timings = protected.reference_timings
        if reference_samples:
            done.reference_timings = Timings(reference_samples, self._runs["reference"].occupancy())
            if len(reference_samples) >= _FEWEST_SAMPLES:
                protected.reference_timings = done.reference_timings
