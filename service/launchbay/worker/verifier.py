"""Gives the verdict on each run of the kernel under test.

Expected values exist only after that run, or lie in pages that it cannot read.
"""

import math
import secrets
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import combinations
from math import prod

from launchbay.binding import plan
from launchbay.protocol.dtypes import COMPONENTS, FLOATS
from launchbay.protocol.errors import InvalidRequest
from launchbay.protocol.results import Comparison, Notice, Verification
from launchbay.worker import tolerance
from launchbay.worker.comparison import Comparer, Digests, Operand, Operands
from launchbay.worker.contents import Contents
from launchbay.worker.resources import Resources
from launchbay.worker.run import DeviceRun
from launchbay.worker.tolerance import Limits, Scale, Seen, Sum, Totals

_BEFORE, _AFTER = range(2)
_OTHER_DRAWS = 6
_MOST_SUMMED_INPUTS = 4
_EXACT = Limits(0.0, 0.0)


def _is_float(array: plan.Array) -> bool:
    return array.dtype in FLOATS or array.dtype in COMPONENTS


def _has_values(array: plan.Array) -> bool:
    return bool(array.size) and not isinstance(array.source, plan.Empty | plan.Packed | plan.TensorMapPlan | None)


def _keeps_input(check: plan.Check) -> bool:
    return check.role != "asked" and not isinstance(check.expected, int)


class Verifier:
    """`reference` gives the reference's run as these contents leave it, and runs it if need be."""

    def __init__(
        self, resources: Resources, spec: plan.Plan, run: DeviceRun, reference: Callable[[Contents], DeviceRun]
    ) -> None:
        self._device = resources.device
        self._plan = spec
        self._run = run
        self._reference = reference
        self._compared = [check for check in spec.checks if not _keeps_input(check)]
        # Borrowed arrays are in read-only pages.
        self._kept = [check for check in spec.checks if _keeps_input(check) and check.array not in run.borrowed]
        most_elements = max(prod(run.spec.arrays[check.array].shape) for check in spec.checks)
        self._comparer = Comparer(resources, most_elements, 2 * len(self._kept) + len(self._compared))
        self._inputs = Digests(resources, [*map(self._got, self._kept)], self._comparer.digests_address, 2)
        self._outputs = Digests(
            resources, [*map(self._got, self._compared)], self._inputs.address + 2 * self._inputs.size, 1
        )
        self._passed_outputs: list[int] | None = None
        self._limits: dict[plan.Check, Limits] = {}
        self._scratch: set[plan.Check] = set()  # writable inputs that the kernel is known to change
        self._seen = dict.fromkeys(self._compared, 0)
        self.warnings: dict[tuple[str, str], Notice] = {}

    def close(self) -> None:
        self._comparer.close()

    def _got(self, check: plan.Check) -> Operand:
        return Operand(self._run.spec.arrays[check.array], self._run.addresses[check.array])

    def before_run(self) -> None:
        self._inputs.take(_BEFORE)

    def after_run(self) -> None:
        self._inputs.take(_AFTER)
        self._comparer.forget_digests()

    def _changed_inputs(self) -> list[plan.Check]:
        if not self._kept:
            return []
        before, after = (self._comparer.digests(self._inputs, moment) for moment in (_BEFORE, _AFTER))
        return [check for check, old, new in zip(self._kept, before, after, strict=True) if old != new]

    def _output_digests(self) -> list[int]:
        self._outputs.take(0)
        self._comparer.forget_digests()
        return self._comparer.digests(self._outputs, 0)

    def remember_outputs(self) -> None:
        """They have passed, and later runs will have the same inputs."""
        self._passed_outputs = self._output_digests()

    def passes_again(self, contents: Contents) -> bool:
        """Whether a run has the outputs that passed before, or passes the same limits. If not, `verify` decides."""
        same = self._passed_outputs is not None and self._output_digests() == self._passed_outputs
        for check in () if same else self._limits:
            limits, array = self._limits[check], self._got(check).array
            with self._operands(check, contents) as operands:
                totals = self._comparer.compare(operands, limits)
            self._seen[check] |= totals.seen
            if totals.mismatches or self._fails_as_a_whole(array, limits, totals):
                return False
        return all(check in self._scratch for check in self._changed_inputs())

    @staticmethod
    def _fails_as_a_whole(array: plan.Array, limits: Limits, totals: Totals) -> bool:
        missed = not isinstance(array.source, plan.Empty) and tolerance.misses_change(array.dtype, totals)
        count = prod(array.shape)
        too_many = tolerance.rounds_badly(array.dtype, count, totals) or tolerance.excuses_too_many(
            count, limits, totals
        )
        return limits.rounds and (missed or too_many)

    def verify(self, contents: Contents) -> Verification:
        reports: dict[str, Comparison] = {}
        for check in self._compared:
            name, report = self._got(check).array.name, self._report(check, contents)
            # An array may have two checks, "expect" and the reference. The first that fails is reported.
            if check.role == "asked":
                reports.setdefault(name, report)
            if not report.passed and (name not in reports or reports[name].passed):
                reports[name] = report
        for check in self._changed_inputs():
            with self._operands(check, contents) as operands:
                report = self._comparer.report(operands, _EXACT, self._comparer.compare(operands, _EXACT))
            name = operands.got.array.name
            if not report.passed:
                self._warn("input_changed", name, f'the kernel changed "{name}", which the reference only reads.')
            if check.role == "advisory":
                self._scratch.add(check)
            elif not report.passed:
                reports[name] = report
        return Verification(all(report.passed for report in reports.values()), reports)

    def _warn(self, code: str, name: str, message: str) -> None:
        self.warnings[code, name] = Notice(code, message)

    def _report(self, check: plan.Check, contents: Contents) -> Comparison:
        array = self._got(check).array
        if not array.size:
            return Comparison(True, 0, 0.0, 0.0, check.rtol, check.atol or 0.0, [])
        with self._operands(check, contents) as operands:
            limits, totals = self._judge(check, operands, contents)
            report = self._comparer.report(operands, limits, totals)
        self._limits[check] = limits
        self._seen[check] |= totals.seen
        name = array.name
        if totals.seen & Seen.BEYOND_CHANGE:
            self._warn_missed(name, f"by more than {limits.change_atol:g}")
        informative = totals.seen & Seen.ZERO_FAILS or not totals.seen & Seen.WRITTEN
        if not informative and check.role == "asked" and (check.chosen or isinstance(check.expected, int)):
            message = f'an all-zero "{name}" would pass too: its expected values are all within the tolerance of 0.'
            self._warn("zeros_would_pass", name, message)
        return report

    def _warn_missed(self, name: str, how: str) -> None:
        message = (
            f'"{name}" should change only a little, so it is held to the size of that change, and misses it {how}.'
        )
        self._warn("change_missed", name, message)

    def _judge(self, check: plan.Check, operands: Operands, contents: Contents) -> tuple[Limits, Totals]:
        """The limits that decide, and the totals of the last comparison, which used them or passed tighter ones."""
        compare, array = self._comparer.compare, operands.got.array
        if check.atol is not None or not check.rtol:
            limits = Limits(check.rtol, check.atol or 0.0)
            return limits, compare(operands, limits)
        expected = self._comparer.scale(operands.expected)
        spacings = 0.0 if check.chosen else tolerance.spacings(array.dtype, operands.expected.array.dtype)
        limits = tolerance.first_limits(check.rtol, expected, spacings)
        totals = compare(operands, limits)
        if totals.mismatches:
            limits = self._with_inputs(check, expected, limits, totals, contents)
        if limits.rounds:
            limits = limits._replace(change_atol=tolerance.change_atol(array.dtype, limits, totals))
        if totals.mismatches or totals.max_abs_error > limits.change_atol:
            totals = compare(operands, limits)
        if limits.spare_atol is not None and tolerance.excuses_too_many(prod(array.shape), limits, totals):
            limits = limits._replace(atol=limits.spare_atol, spare_atol=None)
            totals = compare(operands, limits)
        if totals.mismatches or not self._fails_as_a_whole(array, limits, totals):
            return limits, totals
        if tolerance.rounds_badly(array.dtype, prod(array.shape), totals):
            limits = limits._replace(spacings=0.5)
        else:
            self._warn_missed(array.name, "by more than half")
            limits = Limits(0.0, 0.0, rounds=True)
        return limits, compare(operands, limits)

    def _with_inputs(
        self, check: plan.Check, expected: Scale, limits: Limits, totals: Totals, contents: Contents
    ) -> Limits:
        """The limits, with `atol` raised for what may have cancelled."""
        array = self._got(check).array
        dtype = array.dtype
        inputs = [self._comparer.scale(each) for each in self._original_inputs(contents)]
        cancellation = tolerance.Cancellation(dtype, expected, inputs, limits, totals)
        if check.chosen:
            return limits._replace(atol=cancellation.chosen_atol())
        usual = None
        if isinstance(check.expected, int) and self._plan.redraws:
            usual = self._usual_size(check.expected, contents) if cancellation.may_be_chance else 0.0
        sums = self._input_sums(contents) if prod(array.shape) == 1 else []
        least = tolerance.with_inputs_at_their_least(inputs, expected, totals)
        spare = tolerance.Cancellation(dtype, expected, least, limits, totals).atol(usual, sums) if least else None
        if spare is not None and not tolerance.may_excuse_any(expected):
            return limits._replace(atol=spare)
        return limits._replace(atol=cancellation.atol(usual, sums), spare_atol=spare)

    def _original_inputs(self, contents: Contents) -> Iterator[Operand]:
        """The float inputs as the request gave them, whatever the kernel has done. Each lasts until the next."""
        for index, array in enumerate(self._run.spec.arrays):
            if _is_float(array) and _has_values(array):
                with ExitStack() as stack:
                    yield self._original(index, contents, stack)

    def _original(self, index: int, contents: Contents, stack: ExitStack) -> Operand:
        intact = {*self._run.borrowed, *(check.array for check in self._kept)}
        intact -= {check.array for check in self._changed_inputs()}
        array = self._run.spec.arrays[index]
        return Operand(array, self._run.addresses[index] if index in intact else self._restored(array, contents, stack))

    def _input_sums(self, contents: Contents) -> list[Sum]:
        """The plain sums that can be made of the longest real inputs."""
        arrays = enumerate(self._run.spec.arrays)
        counts = {index: prod(each.shape) for index, each in arrays if each.dtype in FLOATS and _has_values(each)}
        most = max(counts.values(), default=0)
        longest = [index for index, count in counts.items() if count == most][:_MOST_SUMMED_INPUTS]
        sums = []
        for pair in combinations(longest, 2) if len(longest) > 1 else [(index, index) for index in longest]:
            with ExitStack() as stack:
                operands = {index: self._original(index, contents, stack) for index in set(pair)}
                sums += self._comparer.sums(operands[pair[0]], operands[pair[1]])
        return sums

    def _usual_size(self, index: int, contents: Contents) -> float:
        """The root mean square of one of the reference's arrays, over other random inputs."""
        sizes = []
        for _ in range(_OTHER_DRAWS):
            run = self._reference(contents.redrawn(secrets.randbits(plan.SEED_BITS)))
            sizes.append(self._comparer.scale(Operand(run.spec.arrays[index], run.addresses[index])).root_mean_square)
        self._reference(contents)
        return math.hypot(*sizes) / math.sqrt(len(sizes))

    def require_meaning(self) -> None:
        """After the trials: refuse a verdict that the reference's values could not support."""
        asked = [check for check in self._limits if check.role == "asked"]
        written = [check for check in asked if self._seen[check] & Seen.WRITTEN]
        for check in written or asked:
            name = self._got(check).array.name
            if isinstance(check.expected, int) and not self._seen[check] & Seen.FINITE:
                cause = "gives only NaN and infinities in" if written else "writes nothing to"
                raise InvalidRequest(
                    f'the reference {cause} "{name}", so comparing with it would tell nothing. Check its code, '
                    "the range of its inputs, and that it does not read an empty array.",
                    origin="reference",
                )

    def _temporary(self, array: plan.Array, stack: ExitStack) -> int:
        address = self._device.allocate(array.size)
        stack.callback(self._device.free, address)
        return address

    def _restored(self, array: plan.Array, contents: Contents, stack: ExitStack) -> int:
        contents.restore(array, address := self._temporary(array, stack))
        return address

    @contextmanager
    def _operands(self, check: plan.Check, contents: Contents) -> Iterator[Operands]:
        got = self._got(check)
        with ExitStack() as stack:
            if _keeps_input(check):
                yield Operands(got, Operand(got.array, self._restored(got.array, contents, stack)), 0)
            else:
                expected = self._expected(check, contents, stack)
                updated = not check.chosen and _is_float(got.array) and _has_values(got.array)
                yield Operands(got, expected, self._restored(got.array, contents, stack) if updated else 0)

    def _expected(self, check: plan.Check, contents: Contents, stack: ExitStack) -> Operand:
        source, reference = check.expected, self._plan.reference
        array = source if not isinstance(source, int) else reference.arrays[source]  # type: ignore[union-attr]
        key = "expected", contents.draw, isinstance(source, int), array
        protected = contents.protected if contents.repeats else None
        if protected is not None and key in protected.addresses:
            address = protected.addresses[key]
            self._device.protect(address, "read")
            stack.callback(self._device.protect, address, "none")
            return Operand(array, address)
        if isinstance(source, int):
            address = self._reference(contents).addresses[source]
        else:
            contents.make(array, address := self._temporary(array, stack))
            stack.callback(self._device.zero, address, array.size)
        if protected is not None:
            protected.store(key, address, array.size, "none")
        return Operand(array, address)
