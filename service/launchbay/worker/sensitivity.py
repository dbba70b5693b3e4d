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
_FEWEST_MOVED_TERMS = 256
_BEND = 4  # a jump moves a result one way only, so a response counts where it is this many times its bend
_WELL_CONDITIONED = 4  # `rtol` covers a result that moves this many times as much as its inputs
_HOPELESS = 4096  # one response may be this many times too small by chance, and two its square root
_NOISE_RUNS, _NOISE_MARGIN = 5, 8
_LARGE_STEP = 32
_GROWTH_BITS = 40  # how far a product of all a result's inputs is lifted out of underflow
_NO_MEMORY = "the device has too little memory to find out. Try smaller arrays"
_KERNEL_TRUSTED, _KERNEL_TRIED = 16, 1024  # in units of the worst rounding error that the inputs' size explains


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
        self._doubt = doubt
        self._error = doubt.totals.max_abs_error
        self._by_reference = isinstance(check.expected, int)
        if isinstance(check.expected, int):
            assert spec.reference is not None
            self._program, self._index = spec.reference, check.expected
        else:
            self._program, self._index = spec.run, check.array
        tested = field_array(spec.run.arrays[check.array], check.field)
        self._count, self._roundoff = prod(tested.shape), tolerance.roundoff(tested.dtype)
        self._smallest_normal = float(tolerance.arithmetic(tested.dtype).smallest_normal)
        self._inputs = [
            field_array(array, field) for array in spec.run.arrays if has_values(array) for field in float_parts(array)
        ]
        self._input_count = max((prod(each.shape) for each in self._inputs), default=0)
        self._moved = 0.0  # the most that any result has
        self.undecided: str | None = None  # what the verdict leaves open, and what would settle it

    @property
    def _trusted(self) -> float:
        """The largest error that the kernel's own response may excuse."""
        return max(_KERNEL_TRUSTED * self._doubt.worst, tolerance.MOST_CANCELLED * self._doubt.totals.largest_expected)

    def second_judgement(self, judge: Judge, source: OperandSource, contents: Contents) -> Judgement | None:
        """None if the failure stands."""
        if self._doubt.limits.near_zero:
            second = judge.again(self._check, contents, self._doubt.limits, 0)
            return second if second and self._agree_without_underflow() else None
        within_reach = self._by_reference or self._error <= max(_KERNEL_TRIED * self._doubt.worst, self._trusted)
        if not (self._inputs and math.isfinite(self._error) and within_reach):
            return None
        try:
            second = self._measure(judge, source, contents)
            if not self._by_reference:
                return self._on_the_kernels_word(second)
            return second if second and self._agree_where_less_cancels(second.limits) else None
        except (NoRerun, OutOfMemory) as cause:
            if self._error <= self._trusted:
                self._may_be_rounding(str(cause) if isinstance(cause, NoRerun) else _NO_MEMORY)
            return None

    def _agree_without_underflow(self) -> bool:
        """Where all the results underflow, the kernel must agree with its reference on larger inputs."""
        if not (self._by_reference and self._inputs):
            return True
        growth = 2 ** min(1.0, _GROWTH_BITS * self._count / self._input_count)
        try:
            return self._agree(Nudge(0, 0.0, shared_only=True, growth=growth), self._smallest_normal)
        except (NoRerun, OutOfMemory):
            return True  # it keeps the warning that zeros would pass

    def _measure(self, judge: Judge, source: OperandSource, contents: Contents) -> Judgement | None:
        check = self._check
        with ExitStack() as stack:
            with ExitStack() as held:  # expected values may be readable only for so long
                found = source.expected(check, contents, held) if self._by_reference else source.got(check, held)
                base = copy_of(self._resources, found, stack)
            responses = temporary(self._resources, 8 * self._count, stack)
            for limits in self._by_response(base, responses):
                if second := judge.again(check, contents, limits, responses):
                    return second
            if self._by_reference and self._error <= self._doubt.worst:
                return judge.again(check, contents, self._by_noise(base, responses), 0)
            return None

    def _may_be_rounding(self, why: str) -> None:
        self.undecided = f'may differ only by rounding, but {why}, or choose an "atol" in "tolerance".'

    def _on_the_kernels_word(self, second: Judgement | None) -> Judgement | None:
        if second is None:
            noisy = min(self._doubt.worst, _NOISE_MARGIN * self._moved)
            if self._doubt.totals.largest_expected / 4 <= self._error <= noisy:
                self._may_be_rounding("expected values this near 0 cannot show it. Expect zeros if they should be 0")
        elif self._error > self._trusted:
            self._may_be_rounding('only the kernel itself says so. Compare it with a "reference"')
            return None
        elif not second.totals.seen & Seen.ZERO_FAILS:
            self.undecided = (
                "has cancelled to rounding noise, so some wrong kernels would pass too. "
                'Test other inputs as well, or compare with a "reference".'
            )
        return second

    def _output(self, nudge: Nudge, stack: ExitStack) -> Operand:
        return self._reruns.output(self._program, self._index, self._check.field, nudge, stack)

    def _add(self, base: Operand, up: Operand, down: Operand, bent: float, own: float, responses: int) -> None:
        dtype, addresses = base.array.dtype, (base.address, up.address, down.address)
        params = self._count, lanes(dtype), FORMATS[dtype], *addresses, bent, own, responses
        self._resources.tools.call("add_responses", self._count, *params)

    def _nudge(self) -> Nudge:
        """Far above rounding, yet too small to bend. A narrow type has no such step, so fewer of its values move."""
        wanted = 2 * math.sqrt(self._roundoff)
        coarsest = max(float(ml_dtypes.finfo(DTYPES[COMPONENTS.get(x.dtype, x.dtype)]).eps) for x in self._inputs)
        step = max(wanted, 2 * coarsest)
        share = max((wanted / step) ** 2, min(1.0, _FEWEST_MOVED_TERMS * self._count / self._input_count))
        return Nudge(0, step, share)

    def _roundings(self) -> float:
        """By how many rounding steps the inputs of a right kernel may seem to be off."""
        if self._moved < self._doubt.totals.largest_expected:
            least, terms = _FEWEST_ROUNDINGS, self._input_count / self._count
        else:  # all of it has cancelled, perhaps in a matrix product, whose results share their terms
            least, terms = _FEWEST_ROUNDINGS_NEAR_ZERO, self._input_count / math.sqrt(self._count)
        return max(least, tolerance.sum_roundings(terms, max(self._count, 16)))

    def _by_response(self, base: Operand, responses: int) -> Iterator[Limits]:
        """Limits that allow each element a multiple of its own response, for as long as that may be enough.

        A few results take all the runs, since their jumps could pass for a response in fewer.
        """
        nudge = self._nudge()
        usual = nudge.step * math.sqrt(nudge.share) / 2
        self._resources.device.zero(responses, 8 * self._count)
        for pair in range(1, _PAIRS + 1):
            with ExitStack() as stack:
                up, down = (self._output(Nudge(pair, way * nudge.step, nudge.share), stack) for way in (1, -1))
                self._add(base, up, down, -float(_BEND), -_WELL_CONDITIONED * usual, responses)
                apart = self._comparer.compare(Operands(up, down, 0), Limits(0.0, 0.0)).max_abs_error
            self._moved = max(self._moved, apart / 2 if math.isfinite(apart) else self._doubt.totals.largest_expected)
            per_response = self._roundings() * self._roundoff / usual
            if self._error > _HOPELESS ** (1 / pair) * per_response * self._moved + self._already_allowed:
                return
            if pair == _PAIRS or (pair == _FIRST_PAIRS and self._count >= tolerance.FEW_ELEMENTS):
                yield self._doubt.limits._replace(per_response=per_response / pair, near_zero=True)

    @property
    def _already_allowed(self) -> float:
        """The largest error may be that of an element which has passed."""
        limits = self._doubt.limits
        return limits.atol + 2 * limits.rtol * self._doubt.totals.largest_expected

    def _by_noise(self, base: Operand, differences: int) -> Limits:
        """Results that are 0 for any input have no response. Their size is the reference's own rounding error."""
        array = plan.Array("", "float64", (self._count,), 8 * self._count, None)
        limits, worst = self._doubt.limits, self._doubt.worst
        sizes, redrawn = [], 0
        for seed in range(_NOISE_RUNS):
            self._resources.device.zero(differences, array.size)
            with ExitStack() as stack:
                other = self._output(Nudge(seed, 4 * self._roundoff, keeps_ties=True), stack)
                self._add(base, other, base, 1.0, 0.0, differences)
                totals = self._comparer.compare(Operands(other, base, 0), Limits(0.0, 0.0, unit=limits.unit))
            redrawn += 16 * totals.error_squares > totals.expected_squares
            sizes.append(self._comparer.scale(Operand(array, differences)).typical)
        if redrawn > 1:  # one may be a jump
            return limits._replace(atol=max(limits.atol, tolerance.tidy(worst)), near_zero=True)
        noise = statistics.median(sizes)
        return limits._replace(atol=max(limits.atol, tolerance.tidy(min(worst, _NOISE_MARGIN * noise))))

    def _agree_where_less_cancels(self, limits: Limits) -> bool:
        """Many wrong kernels are near results that have cancelled, and far from them on other inputs."""
        small = self._nudge()
        large = Nudge(0, min(_LARGE_STEP * small.step, 0.5), small.share, shared_only=True)
        return self._agree(large, 4 * limits.atol + self._moved)

    def _agree(self, nudge: Nudge, atol: float) -> bool:
        """Whether the kernel is roughly where its reference is on these inputs."""
        limits, check = self._doubt.limits, self._check
        loose = Limits(max(limits.rtol, tolerance.MOST_CANCELLED), atol, limits.spacings, rounds=limits.rounds)
        with ExitStack() as stack:
            got = self._reruns.output(self._plan.run, check.array, check.field, nudge, stack)
            return not self._comparer.compare(Operands(got, self._output(nudge, stack), 0), loose).mismatches
