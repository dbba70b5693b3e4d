"""Keeps small runs ready, with their memory laid out and their launches prepared. Their content is always made anew."""

from collections import OrderedDict
from collections.abc import Hashable

from launchbay.binding import plan
from launchbay.worker.resources import Resources
from launchbay.worker.run import DeviceRun

_MOST_RUNS = 16
_LARGEST_BYTES = 1 << 20


def _key(spec: plan.RunPlan) -> Hashable:
    return spec.modules, spec.program, *[(array.dtype, array.shape) for array in spec.arrays]


class RunCache:
    def __init__(self, resources: Resources) -> None:
        self._resources = resources
        self._runs: OrderedDict[Hashable, DeviceRun] = OrderedDict()

    def take(self, spec: plan.RunPlan, *, borrow: bool) -> DeviceRun:
        run = self._runs.pop(_key(spec), None)
        if run is None:
            return DeviceRun(self._resources, spec, borrow=borrow)
        run.spec = spec
        return run

    def put(self, run: DeviceRun) -> None:
        """For a run that has been executed."""
        key = _key(run.spec)
        if run.fresh or run.borrowed or run.size > _LARGEST_BYTES or key in self._runs:
            return run.close()
        self._runs[key] = run
        if len(self._runs) > _MOST_RUNS:
            self._runs.popitem(last=False)[1].close()

    def clear(self) -> None:
        while self._runs:
            self._runs.popitem()[1].close()
