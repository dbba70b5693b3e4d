"""A run's operator steps. The first of them makes the worker import PyTorch."""

from collections.abc import Callable, Sequence

from launchbay.binding import plan
from launchbay.protocol.errors import LaunchbayError, blame
from launchbay.worker.resources import Resources


class RunOperators:
    def __init__(self, resources: Resources, spec: plan.RunPlan, addresses: Sequence[int]) -> None:
        self._resources = resources
        self._origin = spec.origin
        self._prepare = resources.operators.preparer(spec.arrays, addresses)
        self._prepared: dict[int, Callable[[], None]] = {}  # by the call's identity
        self._leading: dict[int, Callable[[], None]] = {}
        self._trailing: dict[int, Callable[[], None]] = {}

    def prepare(self, step: plan.OperatorCall) -> Callable[[], None]:
        """Given the steps in their order. Each is prepared once, since its first start is too slow to time."""
        if id(step) in self._prepared:
            return self._prepared[id(step)]
        try:
            start = self._prepared[id(step)] = self._prepare(step)
        except LaunchbayError as error:
            raise blame(error, self._origin, step.number) from None
        if not step.timed:
            assert step.number is not None
            (self._leading if step.number == len(self._leading) else self._trailing)[step.number] = start
        return start

    def make_inputs(self) -> None:
        self._run(self._leading)

    def finish(self) -> None:
        """After the timed steps: arrange the outputs, and wipe what PyTorch has borrowed."""
        self._resources.operators.check()
        self._run(self._trailing)
        self._resources.operators.release()

    def _run(self, starts: dict[int, Callable[[], None]]) -> None:
        for number, start in starts.items():
            self._resources.device.mark(self._resources.step_marker, number)
            try:
                start()
            except LaunchbayError as error:
                raise blame(error, self._origin, number) from None
