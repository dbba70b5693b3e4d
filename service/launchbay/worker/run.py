"""One program on the device: its arrays, its modules and its launches."""

import contextlib
import time
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import filterfalse, groupby
from typing import TYPE_CHECKING

from launchbay.binding import plan
from launchbay.devices.base import Fault, Launch, LoadedModule
from launchbay.protocol.dtypes import SIZES
from launchbay.protocol.errors import InvalidLaunch, LaunchbayError, OutOfBounds, blame
from launchbay.protocol.results import RecordedLaunch
from launchbay.worker.arena import GUARD_BYTES, Arena
from launchbay.worker.clock import Clock
from launchbay.worker.contents import Contents, upload_bytes
from launchbay.worker.graphs import Graph, as_graphs, steps_of, with_graphs
from launchbay.worker.launcher_steps import Start, WorkPreparer
from launchbay.worker.messages import IN_GRAPH, timed_out
from launchbay.worker.operator_steps import RunOperators
from launchbay.worker.resources import Resources
from launchbay.worker.tools import Tools

if TYPE_CHECKING:
    from launchbay.worker.live_launcher import LiveLauncher

_SMALLEST_BORROWED = 8 << 20  # copying less takes a few microseconds
_SMALLEST_UNTIMED_SETUP = 16 << 20


class TimeLimit:
    """The device time that is left to one origin. The scheduler ends a worker that runs past the published deadline."""

    def __init__(self, resources: Resources, serial: int, origin: plan.Origin, seconds: float) -> None:
        self._resources = resources
        self._serial = serial
        self._origin = origin
        self._seconds = seconds
        self.used = 0.0

    def __enter__(self) -> None:
        self._started = self._resources.now()
        self._resources.publish(self._serial, self._origin, self._started + self._seconds - self.used)

    def __exit__(self, failure: object, *_: object) -> None:
        self._resources.publish(self._serial, self._origin)
        self.used += self._resources.now() - self._started
        if self.used > self._seconds and failure is None:
            raise timed_out(self._seconds, self._origin, self._resources.step)


class DeviceRun:
    contents: Contents  # set for each execution

    def __init__(self, resources: Resources, spec: plan.RunPlan, *, borrow: bool) -> None:
        self.spec = spec
        self._resources = resources
        self._device = resources.device
        live = any(isinstance(step, plan.LauncherCall) and step.live for step in steps_of(spec.program, repeated=False))
        self.borrowed = {
            index: resources.buffers.address(array.source.buffer)
            for index, array in enumerate(spec.arrays)
            if borrow
            and not live  # what such a launcher copies to is not known
            and isinstance(array.source, plan.Stored)
            and array.size >= _SMALLEST_BORROWED
            and index not in spec.writable
            and all(variable.array != index for variable in spec.variables)  # a variable is copied back to its array
        }
        sizes = [0 if index in self.borrowed else array.size for index, array in enumerate(spec.arrays)]
        self.size = sum(sizes)
        self.fresh = any(module.fresh for module in spec.modules)
        self._arena = Arena(self._device, resources.guards, sizes)
        self.addresses = [self.borrowed.get(index, address) for index, address in enumerate(self._arena.addresses)]
        self._repeating = False
        self.modules: list[LoadedModule] = []
        self._starts: dict[int | None, list[Start]] = {}
        self._untimed: list[Start] = []
        self._live: dict[int, LiveLauncher] = {}
        self._operators: RunOperators | None = None  # they use no module, so they outlast a fresh one
        self._may_capture = borrow and resources.info.backend == "cuda"
        self._program = spec.program  # with graphs in the place of its long loops, once it is loaded
        self._kernels: dict[int | None, tuple[LoadedModule, str, Launch]] = {}  # of the steps that are one kernel

    def steps(self, *, repeated: bool = True) -> Iterator[plan.BoundStep]:
        """With `repeated`, those that are timed, as they run. Without, every step once."""
        steps = steps_of(self.spec.program, repeated=repeated)
        return filterfalse(plan.is_untimed, steps) if repeated and self._operators else steps

    def starts(self) -> Iterator[Start]:
        """Of the timed steps, as they run."""
        return (start for _, start in self._numbered_starts())

    def _numbered_starts(self) -> Iterator[tuple[int | None, Start]]:
        for step in steps_of(self._program, repeated=True):
            if isinstance(step, Graph):
                yield IN_GRAPH if step.number is None else step.number, step.start
            elif not plan.is_untimed(step):
                for start in self._starts[step.number]:
                    yield step.number, start

    def reset(self, time_limit: TimeLimit, *, alone: bool = False) -> None:
        """Bring arrays and module variables to the request's values. `alone` says that the job has no other run."""
        self._resources.step = None
        if not self._starts or self.fresh:
            self._load()
        arrays = self.spec.arrays
        pending: Sequence[int] = range(len(arrays))
        if alone and self._resources.guards:
            pending = self._arena.arm_with(lambda index, target: self.contents.write(arrays[index], target))
        elif not self._repeating:
            self._arena.arm()
        for index in pending:
            array = arrays[index]
            if isinstance(array.source, plan.Packed | plan.TensorMapPlan):
                upload_bytes(self._device, self.addresses[index], self._work.encode(array.source))
            elif index not in self.borrowed:
                self.contents.restore(array, self.addresses[index])
        for variable in self.spec.variables:
            if variable.given:
                self._device.copy(self._home(variable), self.addresses[variable.array], self._size(variable))
        if self._operators:
            with time_limit:
                self._operators.make_inputs()
                self._device.synchronize()

    def _home(self, variable: plan.VariableCopy) -> int:
        return self.modules[variable.module].variable(variable.symbol)

    def _size(self, variable: plan.VariableCopy) -> int:
        return self.spec.arrays[variable.array].size

    def _load(self) -> None:
        self._unload()
        for module in self.spec.modules:
            self.modules.append(self._resources.modules.load(module))
        self._work = WorkPreparer(self._resources, list(self.spec.arrays), self.addresses, self.modules)
        for step in self.steps(repeated=False):
            if isinstance(step, plan.OperatorCall):
                self._starts[step.number] = [self._prepare_work(step)]
                continue
            try:
                self._starts[step.number] = self._prepare(step)
            except LaunchbayError as error:
                raise blame(error, self.spec.origin, step.number) from None
        if self._may_capture:
            with contextlib.suppress(InvalidLaunch):  # launching them one by one will name the step
                self._program = with_graphs(self.spec.program, self._capture)

    def _capture(self, steps: Sequence[plan.KernelLaunch]) -> Start:
        return self._resources.gpu.graph([self._kernels[step.number] for step in steps])

    def _prepare(self, step: plan.KernelLaunch | plan.LauncherCall) -> list[Start]:
        if isinstance(step, plan.KernelLaunch):
            start = self._work.prepare(step)
            self._kernels[step.number] = self._work.kernels[-1]
            return [start]
        if step.live is not None:
            from launchbay.worker.live_launcher import LiveLauncher

            outside = partial(self._outside, step=step.number)
            live = self._live[step.number or 0] = LiveLauncher(self._resources, self._work, step.live, outside)
            return [live.start]
        self._untimed += map(self._work.prepare, step.untimed)
        starts: list[Start] = []
        for are_kernels, group in groupby(step.work, lambda work: isinstance(work, plan.KernelLaunch)):
            some = list(map(self._prepare_work, group))
            if are_kernels and self._may_capture:
                with contextlib.suppress(InvalidLaunch):
                    some = (
                        as_graphs(self._work.kernels[-len(some) :], len(step.work), self._resources.gpu.graph) or some
                    )
            starts += some
        return starts

    def _prepare_work(self, work: plan.Work) -> Start:
        if not isinstance(work, plan.OperatorCall):
            return self._work.prepare(work)
        self._operators = self._operators or RunOperators(self._resources, self.spec, self.addresses)
        return self._operators.prepare(work)

    def live_launches(self) -> dict[int, list[RecordedLaunch]]:
        return {number: live.launches for number, live in self._live.items()}

    def _unload(self) -> None:
        self._program = self.spec.program
        while self._live:
            self._live.popitem()[1].close()
        for spec, module in zip(self.spec.modules, self.modules, strict=False):
            if spec.fresh:
                module.unload()
        self.modules, self._starts, self._untimed = [], {}, []

    def execute(self, time_limit: TimeLimit, clock: Clock | None = None) -> None:
        """Run the program, after `reset`, and check the guard bands."""
        if self.size >= _SMALLEST_UNTIMED_SETUP:
            self._device.synchronize()
        number = None
        try:
            with time_limit:
                try:
                    if clock is not None:
                        clock.time(self.starts())
                    else:
                        for reached, start in self._numbered_starts():
                            if reached is not None and reached != number:
                                self._device.mark(self._resources.step_marker, number := reached)
                            start()
                finally:
                    self.settle()
        except Fault as fault:
            if fault.address is not None and (
                error := self._outside(fault.address, self._work, fault, self._resources.step)
            ):
                raise error from None
            raise
        except LaunchbayError as error:
            raise blame(error, self.spec.origin, None if number == IN_GRAPH else number) from None
        self.check_bands(time_limit)

    def settle(self) -> None:
        """Wait for the launches, and fetch the module variables and the guard bands."""
        if self._operators:
            self._operators.finish()
        for start in self._untimed:
            start()
        for variable in reversed(self.spec.variables):
            self._device.copy(self.addresses[variable.array], self._home(variable), self._size(variable))
        if self._watched:
            self._arena.read_bands()
        self._device.synchronize()

    def read_with_bands(self, index: int) -> memoryview | None:
        return None if index in self.borrowed else self._arena.read_with_bands(index)

    def erase_read_arrays(self) -> None:
        self._arena.erase_read_arrays()

    def check_bands(self, time_limit: TimeLimit) -> None:
        if self._watched and (hit := self._arena.first_hit()) is not None:
            self._repeating = False
            step, hit = self._find_culprit(time_limit) or (None, hit)
            unplaced = OutOfBounds(f"the {self.spec.origin} wrote outside its arrays.", argument=None, index=None)
            raise self._outside(hit, self._work, None, step) or blame(unplaced, self.spec.origin, step)

    def _find_culprit(self, time_limit: TimeLimit) -> tuple[int | None, int] | None:
        """Run the steps again one by one, for as long as a second allows, to see which first touches a band."""
        if None in self._starts:
            return None
        time_limit.used = 0
        self.reset(time_limit)
        give_up = time.monotonic() + 1
        with time_limit:
            for step in self.steps():
                for start in self._starts[step.number]:
                    start()
                self.settle()
                if (hit := self._arena.first_hit()) is not None:
                    return step.number, hit
                if time.monotonic() > give_up:
                    break
        return None

    def _outside(
        self, address: int, work: WorkPreparer, fault: Fault | None, step: int | None
    ) -> LaunchbayError | None:
        """The error for an access at this address, if it is near an array."""
        arrays = [*self.spec.arrays, *work.arrays[len(self.spec.arrays) :]]  # `work` has an earlier launch's names
        near = [
            (max(start - address, address - (start + array.size) + 1), start, array)
            for start, array in zip(work.addresses, arrays, strict=True)
        ]
        distance, start, array = min(near, key=lambda each: each[0], default=(0, 0, None))
        if array is None or not 0 < distance <= 2 * GUARD_BYTES:
            return None
        index, count = (address - start) // SIZES[array.dtype], array.size // SIZES[array.dtype]
        action = "wrote" if fault is None else "accessed"
        detail = (
            f'the {self.spec.origin} {action} element {index} of "{array.name}", which has {count} {array.dtype} '
            f"elements{locate(fault)}. Check the index against the array's length, or make the array larger."
        )
        return blame(
            OutOfBounds(detail, argument=array.name, index=index, **whereabouts(fault)), self.spec.origin, step
        )

    @property
    def extent(self) -> tuple[int, int]:
        return self._arena.extent

    def repeat_with(self, tools: Tools) -> None:
        """Until `end_job`, the kernel's bands stay as they were last found, and the reference's are not watched."""
        self._repeating = True
        if self.spec.origin == "kernel":
            self._arena.read_bands_with(self._resources.gpu, tools)

    def end_job(self, *, scrub: bool) -> None:
        self._repeating = False
        self._arena.read_bands_with_copies()
        if scrub:
            self.scrub()

    @property
    def _watched(self) -> bool:
        return not self._repeating or self.spec.origin == "kernel"

    def occupancy(self) -> float:
        """The lowest of any kernel's."""
        return min((self._resources.gpu.occupancy(*kernel) for kernel in self._work.kernels), default=0.0)

    def local_bytes(self) -> int:
        """The most that any kernel declares for each thread."""
        return max((self._resources.gpu.local_bytes(*kernel) for kernel in self._work.kernels), default=0)

    def scrub(self) -> None:
        self._arena.scrub()
        for live in self._live.values():
            live.close()

    def close(self) -> None:
        self._arena.close()
        self._unload()


def whereabouts(fault: Fault | None) -> dict[str, object]:
    """What the device knows of where a fault happened."""
    known = {name: getattr(fault, name, None) for name in ("file", "line", "thread", "block", "kind")}
    known["file"] = fault and fault.file and fault.file.removeprefix("/")  # as diagnostics name it
    if fault and (other := fault.other):
        known["other"] = other._replace(file=other.file and other.file.removeprefix("/"))._asdict()
    return {name: value for name, value in known.items() if value is not None}


def locate(fault: Fault | None) -> str:
    if fault is None or fault.thread is None or fault.block is None:
        return ""
    line = f"line {fault.line}, " if fault.line else ""
    return f" ({line}thread {list(fault.thread)} of block {list(fault.block)})"
