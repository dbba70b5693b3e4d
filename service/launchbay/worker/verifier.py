"""Gives the verdict on each run of the kernel under test.

Expected values exist only after that run, or lie in pages that it cannot read.
"""

from collections.abc import Callable, Hashable
from contextlib import ExitStack, suppress
from math import prod

import numpy as np
from msgspec.structs import replace

from launchbay.binding import plan
from launchbay.protocol.dtypes import SIZES
from launchbay.protocol.errors import InvalidRequest, OutOfMemory
from launchbay.protocol.results import Comparison, Mismatch, Notice, Verification
from launchbay.worker.comparison import LISTED, Comparer, Digests
from launchbay.worker.contents import Contents
from launchbay.worker.judge import Judge, Judgement, fails_as_a_whole
from launchbay.worker.operands import OperandSource, keeps_input
from launchbay.worker.reruns import NoRerun, Reruns
from launchbay.worker.resources import Resources
from launchbay.worker.run import DeviceRun
from launchbay.worker.sensitivity import Sensitivity
from launchbay.worker.tolerance import Limits, Seen
from launchbay.worker.widening import widened

_BEFORE, _AFTER = range(2)
_EXACT = Limits(0.0, 0.0)
_WITHOUT_TENSOR_CORES = 16  # a float32 matrix product takes this many times as long as a float16 one


def _pairing(check: plan.Check) -> Hashable:
    """What the checks of all the fields of some records have in common."""
    return check.array, isinstance(check.expected, int)


def _of_records(array: plan.Array, fields: list[tuple[plan.RecordField, Comparison]]) -> Comparison:
    """One report from those of the fields. Its tolerance is that of the field with the largest error that matters."""

    def located(field: plan.RecordField, wrong: Mismatch) -> Mismatch:
        record, number = wrong.index
        byte = record * field.stride + field.offset + number * SIZES[field.dtype]
        index = [int(each) for each in np.unravel_index(byte // SIZES[array.dtype], array.shape)]
        return replace(wrong, index=index, field=field.name + f"[{number}]" * (field.count > 1))

    reports = [report for _, report in fields]
    first = [located(field, wrong) for field, report in fields for wrong in report.first]
    return replace(
        max(reports, key=lambda report: (not report.passed, float(report.max_abs_error), report.rtol)),
        mismatches=sum(report.mismatches for report in reports),
        max_abs_error=max((report.max_abs_error for report in reports), key=float),
        max_rel_error=max((report.max_rel_error for report in reports), key=float),
        first=sorted(first, key=lambda wrong: wrong.index)[:LISTED],
    )


class Verifier:
    """`reference` gives the reference's run as these contents leave it, and runs it if need be."""

    def __init__(
        self,
        resources: Resources,
        spec: plan.Plan,
        run: DeviceRun,
        reference: Callable[[Contents], DeviceRun],
        reruns: Callable[[Contents], Reruns],
    ) -> None:
        self._resources = resources
        self._plan = spec
        self._run = run
        self._reruns = reruns
        self._source = source = OperandSource(resources, spec, run, reference)
        self._compared = [check for check in spec.checks if not keeps_input(check)]
        # Borrowed arrays are in read-only pages.
        self._kept = [check for check in spec.checks if keeps_input(check) and check.array not in run.borrowed]
        inputs = [source.whole(check.array) for check in self._kept]
        outputs = [*map(source.whole, {check.array for check in self._compared})]
        most_elements = max(prod(source.tested(check).shape) for check in spec.checks)
        self._comparer = Comparer(resources, most_elements, 2 * len(inputs) + len(outputs))
        self._inputs = Digests(resources, inputs, self._comparer.digests_address, 2)
        self._outputs = Digests(resources, outputs, self._inputs.address + 2 * self._inputs.size, 1)
        self._passed_outputs: list[int] | None = None
        self._judged: dict[plan.Check, Judgement] = {}  # the latest of each
        self._scratch: set[plan.Check] = set()  # writable inputs that the kernel is known to change
        self._seen = dict.fromkeys(map(_pairing, self._compared), 0)
        self.warnings: dict[tuple[str, str], Notice] = {}

    def close(self) -> None:
        self._comparer.close()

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

    def _intact_inputs(self) -> set[int]:
        checked = {*self._run.borrowed, *(check.array for check in self._kept)}
        return checked - {check.array for check in self._changed_inputs()}

    def _output_digests(self) -> list[int]:
        self._outputs.take(0)
        self._comparer.forget_digests()
        return self._comparer.digests(self._outputs, 0)

    def remember_outputs(self) -> None:
        """They have passed, and later runs will have the same inputs."""
        self._passed_outputs = self._output_digests()

    def passes_again(self, contents: Contents) -> bool:
        """Whether a run has the outputs that passed, or passes the limits of like results. If not, `verify` decides."""
        same = self._passed_outputs is not None and self._output_digests() == self._passed_outputs
        for check, earlier in () if same else self._judged.items():
            if (limits := earlier.limits).near_zero:  # they were for other results, and might let zeros pass
                return False
            with self._source.of(check, contents) as operands:
                totals = self._comparer.compare(operands, limits)
            self._seen[_pairing(check)] |= totals.seen
            too_wide = totals.largest_expected < earlier.totals.largest_expected / 2
            if totals.mismatches or too_wide or fails_as_a_whole(operands.got.array, limits, totals):
                return False
        return all(check in self._scratch for check in self._changed_inputs())

    def verify(self, contents: Contents) -> Verification:
        judge = Judge(self._plan, self._comparer, self._source, self._intact_inputs)
        judged = {
            check: judge.first(check, contents) for check in self._compared if self._run.spec.arrays[check.array].size
        }
        changed = self._reports_on_inputs(contents)
        if any(each.doubt for each in judged.values()):
            judged |= self._settle_doubts(judge, judged, contents)
        pairings: dict[Hashable, list[plan.Check]] = {}
        for check in self._compared:
            pairings.setdefault(_pairing(check), []).append(check)
        reports: dict[str, Comparison] = {}
        for checks in pairings.values():
            name, report = self._name(checks[0]), self._report(checks, judged)
            # An array may have two checks, "expect" and the reference. The first that fails is reported.
            if checks[0].role == "asked":
                reports.setdefault(name, report)
            if not report.passed and (name not in reports or reports[name].passed):
                reports[name] = report
        reports |= changed
        return Verification(all(report.passed for report in reports.values()), reports)

    def _name(self, check: plan.Check) -> str:
        return self._run.spec.arrays[check.array].name

    def _reports_on_inputs(self, contents: Contents) -> dict[str, Comparison]:
        """Of those that the kernel has changed and must not."""
        reports = {}
        for check in self._changed_inputs():
            with self._source.of(check, contents) as operands:
                report = self._comparer.report(operands, _EXACT, self._comparer.compare(operands, _EXACT))
            name = self._name(check)
            if not report.passed:
                self._warn("input_changed", name, f'the kernel changed "{name}", which the reference only reads.')
            if check.role == "advisory":
                self._scratch.add(check)
            elif not report.passed:
                reports[name] = report
        return reports

    def _settle_doubts(
        self, judge: Judge, judged: dict[plan.Check, Judgement], contents: Contents
    ) -> dict[plan.Check, Judgement]:
        """The new judgements of the checks that failed only by rounding."""
        outputs, reruns = self._output_digests(), self._reruns(contents)
        settled, wrong = {}, set()
        for check, first in judged.items():
            if first.doubt is None or check.array in wrong:
                continue
            if second := self._by_wider_reference(judge, reruns, check, contents):
                settled[check] = second
                continue
            sensitivity = Sensitivity(self._resources, self._comparer, reruns, self._plan, check, first.doubt)
            if second := sensitivity.second_judgement(judge, self._source, contents):
                settled[check] = second
            else:
                wrong.add(check.array)
            if sensitivity.undecided:
                name = self._source.tested(check).name
                self._warn("undecided", name, f'"{name}" {sensitivity.undecided}')
        reruns.close()
        # A further run of the kernel may have mended the outputs of the run that is judged.
        return settled if settled and self._output_digests() == outputs else {}

    def _by_wider_reference(
        self, judge: Judge, reruns: Reruns, check: plan.Check, contents: Contents
    ) -> Judgement | None:
        """A kernel may be more exact than a reference that rounds to half precision after each operator."""
        reference = self._plan.reference
        if reference is None or not isinstance(check.expected, int) or (wider := widened(reference)) is None:
            return None
        slowdown = _WITHOUT_TENSOR_CORES if self._resources.info.backend == "cuda" else 1
        with suppress(NoRerun, OutOfMemory), ExitStack() as stack:
            expected = reruns.output(wider, check.expected, check.field, None, stack, slowdown)
            if (second := judge.first(check, contents, expected)).report.passed:
                name = self._source.tested(check).name
                message = "matches the reference only when that keeps its intermediate results in float32"
                self._warn("reference_rounds", name, f'"{name}" {message}. The report compares it with those values.')
                return second
        return None

    def _warn(self, code: str, name: str, message: str) -> None:
        self.warnings[code, name] = Notice(code, message)

    def _report(self, checks: list[plan.Check], judged: dict[plan.Check, Judgement]) -> Comparison:
        """Of one array, which has several checks if it holds records."""
        array = self._run.spec.arrays[checks[0].array]
        seen = self._seen[_pairing(checks[0])]  # zeros do not pass if an earlier trial fails them
        if not array.size:
            return Comparison(True, 0, 0.0, 0.0, checks[0].rtol, checks[0].atol or 0.0, [])
        for check in checks:
            judgement = self._judged[check] = judged[check]
            seen |= judgement.totals.seen
            if judgement.missed:
                name = self._source.tested(check).name
                message = f'"{name}" should change only a little, so it is held to the size of that change'
                self._warn("change_missed", name, f"{message}, and misses it {judgement.missed}.")
        self._seen[_pairing(check)] = seen
        if seen & Seen.WRITTEN and not seen & Seen.ZERO_FAILS and check.role == "asked":
            self._warn_of_zeros(array.name, check, judgement.limits)
        if check.field is None:
            return judgement.report
        return _of_records(array, [(each.field, judged[each].report) for each in checks if each.field])

    def _warn_of_zeros(self, name: str, check: plan.Check, limits: Limits) -> None:
        """Unless they were asked for, or a response decided, since a kernel that gives zeros has none."""
        if (check.chosen or isinstance(check.expected, int) or limits.near_zero) and not limits.per_response:
            message = f'an all-zero "{name}" would pass too: its expected values are all within the tolerance of 0.'
            self._warn("zeros_would_pass", name, message)

    def require_meaning(self) -> None:
        """After the trials: refuse a verdict that the reference's values could not support."""
        asked = [check for check in self._judged if check.role == "asked"]
        written = [check for check in asked if self._seen[_pairing(check)] & Seen.WRITTEN]
        for check in written or asked:
            if isinstance(check.expected, int) and not self._seen[_pairing(check)] & Seen.FINITE:
                cause = "gives only NaN and infinities in" if written else "writes nothing to"
                raise InvalidRequest(
                    f'the reference {cause} "{self._name(check)}", so comparing with it would tell nothing. Check its '
                    "code, the range of its inputs, and that it does not read an empty array.",
                    origin="reference",
                )
