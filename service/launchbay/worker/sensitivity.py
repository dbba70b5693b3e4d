"""Finds out whether a mismatch is only rounding, from how far the results move when the inputs are moved a little.

The program that is measured is the reference. Against given values it is the kernel itself, which is trusted less.
"""

import math
import statistics
from collections.abc import Iterator
from contextlib import ExitStack
from math import prod

import ml_dtypes

from launchbay.binding import plan
from launchbay.protocol.dtypes import COMPONENTS, DTYPES
from launchbay.protocol.errors import OutOfMemory
from launchbay.worker import tolerance
from launchbay.worker.comparison import Comparer, Operand, Operands
from launchbay.worker.contents import Contents
from launchbay.worker.judge import Doubt, Judge, Judgement
from launchbay.worker.operands import OperandSource, copy_of, field_array, float_parts, has_values, temporary
from launchbay.worker.reruns import NoRerun, Nudge, Reruns
from launchbay.worker.resources import Resources
from launchbay.worker.tolerance import Limits, Seen
from launchbay.worker.tools import FORMATS, lanes

_FIRST_PAIRS, _PAIRS = 3, 8
_FEWEST_ROUNDINGS, _FEWEST_ROUNDINGS_NEAR_ZERO = 16, 64
_STEP_PER_ALLOWANCE = 64  # so that a response stands well above the measured program's own rounding
_FEWEST_MOVED_TERMS = 256
_BEND = 4  # a jump moves a result one way only, so a response counts where it is this many times its bend
_WELL_CONDITIONED = 4  # `rtol` covers a result that moves this many times as much as its inputs
_HOPELESS = 4096  # one response may be this many times too small by chance, and two its square root
_NOISE_RUNS, _NOISE_MARGIN = 5, 8
_LARGEST_SHARED_NOISE = 2.0**-7  # of the largest result: a move beyond it is a jump, as at a threshold
_WIDER_NOISE = 2.0**-22  # this share of the usual rounding error is that of a wider type, where 0 was meant
_LARGE_STEP = 2.0**-6
_GROWTH_BITS = 40  # how far a product of all a result's inputs is lifted out of underflow
_KERNEL_TRUSTED, _KERNEL_TRIED = 16, 1024  # in units of the worst rounding error that the inputs' size explains
_EXACT = Limits(0.0, 0.0)


def _spacing(array: plan.Array) -> float:
    return float(ml_dtypes.finfo(DTYPES[COMPONENTS.get(array.dtype, array.dtype)]).eps)


class Sensitivity:
    """For one check. An element's response is how far it follows a change of the inputs in a straight line."""

    def __init__(
        self, resources: Resources, comparer: Comparer, reruns: Reruns, spec: plan.Plan, check: plan.Check, doubt: Doubt
    ) -> None:
        self._resources = resources
        self._comparer = comparer
        self._reruns = reruns
        self._plan = spec
        self._check = check
        self._limits, self._totals, self._errors = doubt
        self._error, self._largest = doubt.totals.max_abs_error, doubt.totals.largest_expected
        self._by_reference = isinstance(check.expected, int)
        tested = field_array(spec.run.arrays[check.array], check.field)
        self._dtype, self._count, self._roundoff = tested.dtype, prod(tested.shape), tolerance.roundoff(tested.dtype)
        self._inputs = [
            field_array(array, field) for array in spec.run.arrays if has_values(array) for field in float_parts(array)
        ]
        self._input_count = max((prod(each.shape) for each in self._inputs), default=0)
        self._moved = 0.0  # the most that any result has
        self.undecided: str | None = None  # what the verdict leaves open, and what would settle it

    def second_judgement(self, judge: Judge, source: OperandSource, contents: Contents) -> Judgement | None:
        """None if the failure stands."""
        if not math.isfinite(self._error):
            return None
        trusted = max(_KERNEL_TRUSTED * self._errors.worst, tolerance.MOST_CANCELLED * self._largest)
        tried = self._error <= max(_KERNEL_TRIED * self._errors.worst, trusted)
        try:
            if self._limits.near_zero:
                second = judge.again(self._check, contents, self._limits, 0)
                return second if second and self._agree_without_underflow() else None
            if not self._inputs or not (tried or self._by_reference):
                return None
            if not (second := self._by_movement(judge, source, contents)):
                return self._by_kernels_noise(judge, source, contents) if tried else None
            if self._by_reference:
                return second if self._agree_where_less_cancels(second) else None
        except (NoRerun, OutOfMemory) as cause:
            if self._error <= trusted:
                full = "the device has too little memory to find out. Try smaller arrays"
                self._may_be_rounding(str(cause) if isinstance(cause, NoRerun) else full)
            return None
        if self._error > trusted:
            self._may_be_rounding('only the kernel itself says so. Compare it with a "reference"')
            return None
        if not second.totals.seen & Seen.ZERO_FAILS:
            self.undecided = (
                "has cancelled to rounding noise, so some wrong kernels would pass too. "
                'Test other inputs as well, or compare with a "reference".'
            )
        return second

    def _may_be_rounding(self, why: str) -> None:
        self.undecided = f'may differ only by rounding, but {why}, or choose an "atol" in "tolerance".'

    def _kernels_output(self, nudge: Nudge, stack: ExitStack) -> Operand:
        return self._reruns.output(self._plan.run, self._check.array, self._check.field, nudge, stack)

    def _output(self, nudge: Nudge, stack: ExitStack) -> Operand:
        """Of the measured program."""
        reference, index = self._plan.reference, self._check.expected
        if reference is None or not isinstance(index, int):
            return self._kernels_output(nudge, stack)
        return self._reruns.output(reference, index, self._check.field, nudge, stack)

    def _by_movement(self, judge: Judge, source: OperandSource, contents: Contents) -> Judgement | None:
        check = self._check
        with ExitStack() as stack:
            with ExitStack() as held:  # expected values may be readable only for so long
                found = source.expected(check, contents, held) if self._by_reference else source.got(check, held)
                base = copy_of(self._resources, found, stack)
            responses = temporary(self._resources, 8 * self._count, stack)
            for limits in self._by_response(base, responses):
                if second := judge.again(check, contents, limits, responses):
                    return second
            if self._by_reference and self._error <= self._errors.worst:
                return judge.again(check, contents, self._by_references_noise(base, responses), 0)
            return None

    def _add(self, base: Operand, up: Operand, down: Operand, bent: float, own: float, responses: int) -> None:
        dtype, addresses = base.array.dtype, (base.address, up.address, down.address)
        params = self._count, lanes(dtype), FORMATS[dtype], *addresses, bent, own, responses
        self._resources.tools.call("add_responses", self._count, *params)

    def _roundings(self, *, all_cancelled: bool) -> float:
        """By how many rounding steps the inputs of a right kernel may seem to be off."""
        least, terms = _FEWEST_ROUNDINGS, self._input_count / self._count
        if all_cancelled:  # perhaps in a matrix product, whose results share their terms
            least, terms = _FEWEST_ROUNDINGS_NEAR_ZERO, self._input_count / math.sqrt(self._count)
        return max(least, tolerance.sum_roundings(terms, max(self._count, 16)))

    def _nudge(self) -> Nudge:
        """Far above rounding, yet too small to bend.

        Of many terms only some move, each further. So a narrow type can take part, and a term that lies beside a
        threshold spoils only some of the runs.
        """
        wanted = _STEP_PER_ALLOWANCE * self._roundings(all_cancelled=False) * self._roundoff
        wanted = min(wanted, 2 * math.sqrt(self._roundoff))
        least_share = min(1.0, _FEWEST_MOVED_TERMS * self._count / self._input_count)
        step = max(wanted / math.sqrt(max(least_share, 0.25)), 2 * max(map(_spacing, self._inputs)))
        return Nudge(0, step, max((wanted / step) ** 2, least_share))

    def _by_response(self, base: Operand, responses: int) -> Iterator[Limits]:
        """Limits that allow each element a multiple of its own response, for as long as that may be enough."""
        nudge = self._nudge()
        usual = nudge.step * math.sqrt(nudge.share) / 2
        self._resources.device.zero(responses, 8 * self._count)
        allowed = self._limits.atol + 2 * self._limits.rtol * self._largest  # the largest error may have passed
        for pair in range(1, _PAIRS + 1):
            with ExitStack() as stack:
                up, down = (self._output(Nudge(pair, way * nudge.step, nudge.share), stack) for way in (1, -1))
                self._add(base, up, down, -float(_BEND), -_WELL_CONDITIONED * usual, responses)
                apart = self._comparer.compare(Operands(up, down, 0), _EXACT).max_abs_error
            self._moved = max(self._moved, apart / 2 if math.isfinite(apart) else self._largest)
            per_response = self._roundings(all_cancelled=self._moved >= self._largest) * self._roundoff / usual
            if self._error > allowed + _HOPELESS ** (1 / pair) * per_response * self._moved:
                return
            if pair in (_FIRST_PAIRS, _PAIRS):
                yield self._limits._replace(per_response=per_response / pair, near_zero=True)

    def _by_references_noise(self, base: Operand, differences: int) -> Limits:
        """Terms may cancel whatever the inputs are. That leaves no response, but the reference's own rounding shows."""
        array = plan.Array("", "float64", (self._count,), 8 * self._count, None)
        typical, largest = [], []
        # A long sum's parts round anew only if its terms move further.
        step = max(4, self._roundings(all_cancelled=False) / _NOISE_MARGIN) * self._roundoff
        for seed in range(_NOISE_RUNS):
            self._resources.device.zero(differences, array.size)
            with ExitStack() as stack:
                other = self._output(Nudge(seed, step, keeps_ties=True), stack)
                self._add(base, other, base, 1.0, 0.0, differences)
                largest.append(self._comparer.compare(Operands(other, base, 0), _EXACT).max_abs_error)
            typical.append(self._comparer.scale(Operand(array, differences)).typical)
        atol, noise = _NOISE_MARGIN * statistics.median(typical), sorted(largest)[-2]  # the largest may be a jump
        only_noise = 0 < self._largest <= 4 * noise and self._moved <= 4 * _NOISE_MARGIN * noise
        if only_noise:
            atol = max(4 * _NOISE_MARGIN * noise, self._errors.usual)
        elif noise <= _LARGEST_SHARED_NOISE * self._largest and not self._comparer.scale(base).uneven:
            atol = max(atol, 2 * noise)  # a rounded mean moves by whole steps, so most results may not have moved
        atol = max(self._limits.atol, tolerance.tidy(min(atol, self._errors.worst)))
        return self._limits._replace(atol=atol, near_zero=only_noise)

    def _by_kernels_noise(self, judge: Judge, source: OperandSource, contents: Contents) -> Judgement | None:
        """A kernel may be off by its own rounding errors. Only where 0 is expected is that known to be no fault."""
        zero = self._largest <= _WIDER_NOISE * self._errors.usual and self._error <= self._errors.worst
        step = max(4 * self._roundoff, 2 * min(map(_spacing, self._inputs)) if zero else 0.0)
        for seed in range(_NOISE_RUNS if zero else 1):
            with ExitStack() as stack:
                other = self._kernels_output(Nudge(seed, step, keeps_ties=True), stack)
                noise = self._comparer.compare(Operands(other, source.got(self._check, stack), 0), self._limits)
            if self._error <= 4 * noise.max_abs_error < math.inf and self._totals.mismatches <= 4 * noise.mismatches:
                if zero and self._error >= _NOISE_MARGIN * self._largest:
                    limits = self._limits._replace(atol=tolerance.tidy(self._errors.worst), near_zero=True)
                    return judge.again(self._check, contents, limits, 0)
                self._may_be_rounding(
                    "the kernel's own rounding is more than these inputs explain, as with an unstable formula or a "
                    "race. Look for that, expect zeros if the results should be 0"
                )
                break
        return None

    def _agree_where_less_cancels(self, second: Judgement) -> bool:
        """Many wrong kernels are near results that have cancelled, and far from them on other inputs."""
        small = self._nudge()
        large = Nudge(0, min(max(_LARGE_STEP, 32 * small.step), 0.5), small.share, shared_only=True)
        return self._agree(large, 4 * max(second.limits.atol, second.totals.largest_allowance) + self._moved)

    def _agree_without_underflow(self) -> bool:
        """Where all the results underflow, the kernel must agree with its reference on larger inputs."""
        if not (self._by_reference and self._inputs):
            return True
        growth = 2 ** min(1.0, _GROWTH_BITS * self._count / self._input_count)
        smallest_normal = float(tolerance.arithmetic(self._dtype).smallest_normal)
        return self._agree(Nudge(0, 0.0, shared_only=True, growth=growth), smallest_normal)

    def _agree(self, nudge: Nudge, atol: float) -> bool:
        """Whether the kernel is roughly where its reference is on these inputs."""
        limits = self._limits
        loose = Limits(max(limits.rtol, tolerance.MOST_CANCELLED), atol, limits.spacings, rounds=limits.rounds)
        with ExitStack() as stack:
            got = self._kernels_output(nudge, stack)
            return not self._comparer.compare(Operands(got, self._output(nudge, stack), 0), loose).mismatches
