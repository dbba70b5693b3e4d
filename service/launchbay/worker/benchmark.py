"""Takes a benchmark's samples. Each is a whole round, so no timed run goes unchecked."""

import math
import random
import secrets
import statistics
import time
from typing import NamedTuple

from launchbay.binding import plan
from launchbay.protocol.results import Notice, Verification
from launchbay.worker.contents import Contents, ProtectedArrays
from launchbay.worker.leftovers import Heap, Leftovers
from launchbay.worker.messages import Done, Timings, held_too_long
from launchbay.worker.operator_time import operator_us
from launchbay.worker.rounds import Rounds

_FEWEST_SAMPLES = 3
_MOST_TIMED_TRIALS = 7
_ERROR_PER_DEVIATION = 1.2533 * 1.4826  # of a normal sample's median, from its median absolute deviation
_LEAST_DEVIATION_US = 0.06  # readings come in steps, so a few of them can agree by chance
_OUTRUN_FACTOR, _OUTRUN_US = 1.1, 0.5  # a variant with no sample this near the fastest cannot win, and needs no more
_SPARE_POOL_BYTES = 64 << 20  # what the pool may keep beyond the job's needs, since each round clears all of it


class _Precision(NamedTuple):
    """Sampling stops at this standard error of the median: a share of it, or microseconds."""

    fewest: int
    most: int
    share: float
    microseconds: float

    def reached(self, samples: list[float]) -> bool:
        count = len(samples)
        if count < self.fewest or count % (1 + count // 32):
            return count >= self.most
        median = statistics.median(samples)
        deviation = max(statistics.median([abs(sample - median) for sample in samples]), _LEAST_DEVIATION_US)
        error = _ERROR_PER_DEVIATION * deviation / math.sqrt(count)
        return count >= self.most or error <= max(self.share * median, self.microseconds)


_USUAL, _HURRIED = _Precision(7, 2000, 0.002, 0.025), _Precision(5, 21, 0.005, 0.1)


class Benchmark:
    """Make it before the job's first round, and `measure` after its untimed trials."""

    def __init__(self, rounds: Rounds, settings: plan.Measurement, protected: ProtectedArrays) -> None:
        self._rounds = rounds
        self._plan = spec = rounds.job.plan
        self._settings = settings
        self._protected = protected
        self._resources = resources = rounds.resources
        # Whether each sample has inputs of its own. Variants share theirs, and the reference's results.
        self.redraws = spec.redraws and rounds.job.session is None
        # Where the request names no seed, a sample is as good a trial as any.
        self.timed_trials = min(spec.trials - 1, _MOST_TIMED_TRIALS) if self.redraws and not settings.seeded else 0
        needed = sum(array.size for run in spec.runs for array in run.arrays)
        if sum(size for _, size in resources.gpu.pool_extents()) > _SPARE_POOL_BYTES + 2 * needed:
            rounds.run_cache.clear()
            resources.device.trim()
        self._heap = Heap(resources) if spec.spoils_context else None
        self._samples: list[float] = []
        self._reference_samples: list[float] = []

    def measure(self, done: Done, contents: Contents) -> None:
        """Adds the samples to `done`, and downloads the outputs that its verdict is about."""
        rounds, protected = self._rounds, self._protected
        checked = done.verification is not None and done.verification.passed
        # Outputs wait in memory that kernels can reach, so never while a run that counts has the same inputs.
        download_first = self.redraws or not checked
        if download_first:
            rounds.download()
        elif rounds.verifier is not None:
            rounds.verifier.remember_outputs()
        contents, failure = self._sample(contents, checked=checked)
        if failure is not None:
            count = len(self._samples)
            message = f"the kernel passed untimed, but not in timed run {count}, which this reply describes."
            done.warnings.append(Notice("failed_while_timed", message))
            if count <= self.timed_trials:
                failure.trial = self._plan.trials - 1 - self.timed_trials + count
            done.verification, done.trial = failure, contents.draw
        if failure is not None or not download_first:
            rounds.download()
        done.timings = Timings(self._samples, rounds.runs["kernel"].occupancy())
        if failure is None and rounds.job.session is None:
            done.timings.operator_us = operator_us(rounds, contents, statistics.median(self._samples))
        elif failure is None:
            protected.fastest_us = min(protected.fastest_us, statistics.median(self._samples))
        done.reference_timings = protected.reference_timings
        if self._reference_samples:
            done.reference_timings = Timings(self._reference_samples, 0.0)
            if failure is None:
                protected.reference_timings = done.reference_timings

    @property
    def _hurried(self) -> bool:
        return self._resources.hurried and self._rounds.job.session is None and not self._settings.patient

    def _sample(self, contents: Contents, *, checked: bool) -> tuple[Contents, Verification | None]:
        """The last round's inputs, and its verdict if it failed."""
        rounds, resources, clock = self._rounds, self._resources, self._resources.clock
        spec, samples = self._plan, self._samples
        times_reference = spec.reference is not None and self._protected.reference_timings is None
        if times_reference and "reference" not in rounds.runs:
            rounds.run_reference(contents)  # a first run loads code, so it is never timed
            resources.printed.output.take()
        run, redraws = rounds.runs["kernel"], checked and self.redraws
        sent = plan.Staged | plan.Stored | plan.Range
        repeats = not redraws or any(isinstance(array.source, sent) for array in run.spec.arrays)
        leftovers = Leftovers(resources, run, repeats=repeats)
        for each in rounds.runs.values():
            each.repeat_with(resources.timing_tools)
        clock.calibrate(reuse=self._hurried or rounds.job.session is not None)
        draws = random.Random(secrets.randbits(128))
        owed_trials = self.timed_trials if checked else 0
        seconds = min(self._settings.seconds * (1 + times_reference), spec.allowance)
        outrun_us = self._protected.fastest_us * _OUTRUN_FACTOR + _OUTRUN_US
        started = time.monotonic()
        while True:
            if redraws:
                contents = contents.redrawn(draws.getrandbits(plan.SEED_BITS))
            if self._heap is not None:
                self._heap.clear(strict=checked and repeats)
            leftovers.clear()
            for time_limit in rounds.time_limits.values():
                time_limit.used = 0
            rounds.run_kernel(contents, clock)
            samples.append(clock.reading_us())
            steady = (_HURRIED if self._hurried else _USUAL).reached
            if times_reference:
                resources.gpu.forget_cache_hints()
                rounds.run_reference(contents, clock)
                self._reference_samples.append(clock.reading_us())
                times_reference = not steady(self._reference_samples)
            verification = rounds.verdict(contents, reported=False) if checked else None
            resources.printed.output.take()
            if verification is not None and not verification.passed:
                return contents, verification
            spent, count = time.monotonic() - started, len(samples)
            if count < owed_trials:
                if spent > spec.allowance:
                    raise held_too_long(spec, f"{spec.trials - owed_trials + count} of {spec.trials} trials")
                continue
            settled = not times_reference and (min(samples) > outrun_us or steady(samples))
            if spent + spent / count > spec.allowance or (count >= _FEWEST_SAMPLES and (spent > seconds or settled)):
                return contents, None
