"""Runs the kernel or its reference again, mostly on inputs that are moved a little, apart from the judged run."""

import zlib
from collections.abc import Callable
from contextlib import ExitStack
from typing import NamedTuple

from launchbay.binding import plan
from launchbay.devices.base import Fault
from launchbay.protocol.dtypes import SIZES
from launchbay.protocol.errors import LaunchbayError, OutOfMemory
from launchbay.worker.comparison import Operand
from launchbay.worker.contents import Contents
from launchbay.worker.messages import Job
from launchbay.worker.operands import copy_of, field_of, float_parts, put_back
from launchbay.worker.resources import Resources
from launchbay.worker.run import DeviceRun, TimeLimit
from launchbay.worker.tools import FORMATS


class Nudge(NamedTuple):
    """Moves `share` of the float inputs by up to `step` of themselves. A negative step moves each the other way."""

    seed: int
    step: float
    share: float = 1.0
    shared_only: bool = False  # it leaves out the arrays that only one program has
    keeps_ties: bool = False  # equal values stay equal
    growth: float = 1.0  # multiplies them all, in place of a step


class NoRerun(Exception):
    """Its text says why, and what would help."""


class Reruns:
    """One program's arrays are on the device at a time. No run starts that is likely to end after `deadline`.

    `usual_seconds` is what a run of either program takes at most.
    """

    def __init__(
        self,
        resources: Resources,
        job: Job,
        contents: Contents,
        deadline: float,
        usual_seconds: float,
        before_run: Callable[[plan.Origin], None],
    ) -> None:
        self._resources = resources
        self._job = job
        self._contents = contents
        self._deadline = deadline
        self._usual_seconds = usual_seconds
        self._before_run = before_run
        self._run: DeviceRun | None = None

    def close(self) -> None:
        if (run := self._run) is not None:
            self._run = None
            run.scrub()
            run.close()

    def output(
        self,
        spec: plan.RunPlan,
        index: int,
        field: plan.RecordField | None,
        nudge: Nudge | None,
        stack: ExitStack,
        slowdown: int = 1,
    ) -> Operand:
        """A copy of what the program then leaves in one of its arrays."""
        if self._resources.now() + slowdown * self._usual_seconds > self._deadline:
            raise NoRerun('there was no time to find out. Raise "timeout"')
        self._before_run(spec.origin)
        try:
            run = self._execute(spec, nudge)
        except Fault as fault:
            if fault.fatal:
                fault.message += ", in a further run on slightly changed inputs after a mismatch"
                raise
            raise NoRerun(f"a further run of the {spec.origin} failed. Try other inputs") from None
        except OutOfMemory:
            raise
        except LaunchbayError as error:
            raise NoRerun(f"a further run of the {spec.origin} ended with {error.code}. Try other inputs") from None
        finally:
            self._resources.printed.output.take()
        whole = Operand(spec.arrays[index], run.addresses[index])
        return field_of(self._resources, whole, field, stack) if field else copy_of(self._resources, whole, stack)

    def _execute(self, spec: plan.RunPlan, nudge: Nudge | None) -> DeviceRun:
        if self._run is None or self._run.spec is not spec:
            self.close()
            self._run = DeviceRun(self._resources, spec, borrow=False)
        run, time_limit = self._run, TimeLimit(self._resources, self._job.serial, spec.origin, self._job.plan.timeout)
        run.contents = self._contents
        run.reset(time_limit)
        others = {array.name: array for each in self._job.plan.runs if each is not spec for array in each.arrays}
        for array, address in zip(spec.arrays, run.addresses, strict=True):
            # PyTorch's random numbers are made in empty arrays.
            given = array.source is not None and (self._job.plan.has_operators or array.source != plan.Empty())
            if nudge and given and array.size and (array.name in others or not nudge.shared_only):
                self._nudge(Operand(array, address), others.get(array.name, array), nudge)
        run.execute(time_limit)
        run.erase_read_arrays()
        return run

    def _nudge(self, whole: Operand, twin: plan.Array, nudge: Nudge) -> None:
        """`twin` is the other program's copy, which may have another float type, and must move just as far."""
        for field in float_parts(whole.array):
            with ExitStack() as stack:
                part = field_of(self._resources, whole, field, stack)
                dtypes = [part.array.dtype, *([twin.dtype] if float_parts(twin) == [None] else [])]
                seed = nudge.seed << 32 | (0 if nudge.keeps_ties else zlib.crc32(part.array.name.encode()))
                grid = FORMATS[min(dtypes, key=SIZES.__getitem__)]
                params = grid, seed, nudge.growth, nudge.step, nudge.share, nudge.keeps_ties
                self._resources.tools.over("nudge", part.array, part.address, *params)
                if field is not None:
                    put_back(self._resources, part, whole, field)
