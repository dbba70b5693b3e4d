"""Judges one check by its values: the expected ones, and where those are not enough, the inputs'."""

from collections.abc import Callable, Collection
from contextlib import ExitStack
from itertools import combinations
from math import prod
from typing import NamedTuple

from launchbay.binding import plan
from launchbay.protocol.dtypes import FLOATS
from launchbay.protocol.results import Comparison
from launchbay.worker import tolerance
from launchbay.worker.comparison import Comparer, Operand, Operands
from launchbay.worker.contents import Contents
from launchbay.worker.operands import OperandSource, has_values, is_float
from launchbay.worker.tolerance import Limits, RoundingErrors, Scale, Seen, Sum, Totals

_MOST_SUMMED_INPUTS = 4


class Doubt(NamedTuple):
    """A comparison of floats that has failed, with the limits that further evidence may confirm or widen."""

    limits: Limits
    totals: Totals
    errors: RoundingErrors


class Judgement(NamedTuple):
    """`totals` are of the last comparison, which used these limits or passed tighter ones."""

    report: Comparison
    limits: Limits
    totals: Totals
    missed: str | None = None  # by how much an update in place was missed
    doubt: Doubt | None = None  # of a failure that further evidence may overturn


def fails_as_a_whole(array: plan.Array, limits: Limits, totals: Totals) -> bool:
    if not limits.rounds:
        return False
    count = prod(array.shape)
    if tolerance.rounds_badly(array.dtype, count, totals) or tolerance.excuses_too_many(count, limits, totals):
        return True
    no_update = isinstance(array.source, plan.Empty) or (limits.near_zero and not totals.held_squares)
    return not no_update and tolerance.misses_change(array.dtype, totals)


class Judge:
    """`intact` gives the inputs that the kernel is known not to have changed."""

    def __init__(
        self, spec: plan.Plan, comparer: Comparer, source: OperandSource, intact: Callable[[], Collection[int]]
    ) -> None:
        self._plan = spec
        self._comparer = comparer
        self._source = source
        self._intact = intact

    def first(self, check: plan.Check, contents: Contents, instead: Operand | None = None) -> Judgement:
        """`instead` stands for the expected values."""
        with self._source.of(check, contents, instead) as operands:
            if check.atol is not None or not check.rtol:
                limits = Limits(check.rtol, check.atol or 0.0)
                totals = self._comparer.compare(operands, limits)
                return Judgement(self._comparer.report(operands, limits, totals), limits, totals)
            return self._by_default_rule(check, operands, contents)

    def again(self, check: plan.Check, contents: Contents, limits: Limits, responses: int) -> Judgement | None:
        """The judgement by these limits, if the check passes them."""
        with self._source.of(check, contents) as operands:
            totals = self._comparer.compare(operands._replace(responses=responses), limits)
            if totals.mismatches or fails_as_a_whole(operands.got.array, limits, totals):
                return None
            return Judgement(self._comparer.report(operands, limits, totals), limits, totals)

    def _by_default_rule(self, check: plan.Check, operands: Operands, contents: Contents) -> Judgement:
        compare, array = self._comparer.compare, operands.got.array
        expected = self._comparer.scale(operands.expected)
        spacings = 0.0 if check.chosen else tolerance.spacings(array.dtype, operands.expected.array.dtype)
        limits, errors = tolerance.first_limits(check.rtol, expected, spacings), None
        totals = compare(operands, limits)
        if totals.mismatches:
            limits, errors = self._with_inputs(check, expected, limits, totals, contents)
        if limits.rounds:
            limits = limits._replace(change_atol=tolerance.change_atol(array.dtype, limits, totals))
        if totals.mismatches or totals.max_abs_error > limits.change_atol:
            totals = compare(operands, limits)
        if limits.spare_atol is not None and tolerance.excuses_too_many(prod(array.shape), limits, totals):
            limits = limits._replace(atol=limits.spare_atol, spare_atol=None)
            totals = compare(operands, limits)
        missed = f"by more than {limits.change_atol:g}" if totals.seen & Seen.BEYOND_CHANGE else None
        doubt = None
        if errors is not None and not missed:
            doubt = Doubt(
                tolerance.with_underflow(array.dtype, limits._replace(spare_atol=None), totals), totals, errors
            )
        if not totals.mismatches and fails_as_a_whole(array, limits, totals):
            if tolerance.rounds_badly(array.dtype, prod(array.shape), totals):
                limits = limits._replace(spacings=0.5)
            else:
                limits, missed = Limits(0.0, 0.0, rounds=True), "by more than half"
            totals = compare(operands, limits)
        report = self._comparer.report(operands, limits, totals)
        return Judgement(report, limits, totals, missed, None if report.passed else doubt)

    def _with_inputs(
        self, check: plan.Check, expected: Scale, limits: Limits, totals: Totals, contents: Contents
    ) -> tuple[Limits, RoundingErrors | None]:
        """The limits, with `atol` raised for rounding, and what more rounding could do.

        A request whose `rtol` is stricter than the default gets no allowance for rounding.
        """
        array = self._source.tested(check)
        dtype = array.dtype
        inputs = [self._comparer.scale(each) for each in self._source.float_inputs(contents, self._intact())]
        cancellation = tolerance.Cancellation(dtype, expected, inputs, limits, totals)
        chosen = cancellation.chosen_atol() if check.chosen else 0.0
        if not is_float(dtype) or check.rtol < plan.default_rtol(dtype):
            return limits._replace(atol=chosen), None
        sums = self._input_sums(contents) if prod(array.shape) == 1 else []
        least = tolerance.with_inputs_at_their_least(inputs, expected, totals)
        spare = tolerance.Cancellation(dtype, expected, least, limits, totals).atol(sums) if least else None
        if spare is not None and (check.chosen or not tolerance.may_excuse_any(expected)):
            raised = limits._replace(atol=max(spare, chosen))
        else:
            raised = limits._replace(atol=cancellation.atol(sums), spare_atol=spare)
            if spare is None and tolerance.misses_small_results(inputs, expected, totals):
                raised = raised._replace(spare_atol=limits.atol, elements_per_inexact=2)
        floored = tolerance.with_underflow(dtype, raised, totals)
        return raised if floored.near_zero else floored, cancellation.errors  # zeros would pass, so that takes evidence

    def _input_sums(self, contents: Contents) -> list[Sum]:
        """The plain sums that can be made of the longest real inputs."""
        arrays = enumerate(self._plan.run.arrays)
        counts = {index: prod(each.shape) for index, each in arrays if each.dtype in FLOATS and has_values(each)}
        most = max(counts.values(), default=0)
        longest = [index for index, count in counts.items() if count == most][:_MOST_SUMMED_INPUTS]
        sums = []
        for pair in combinations(longest, 2) if len(longest) > 1 else [(index, index) for index in longest]:
            with ExitStack() as stack:
                operands = {index: self._source.original(index, contents, self._intact(), stack) for index in set(pair)}
                sums += self._comparer.sums(operands[pair[0]], operands[pair[1]])
        return sums
