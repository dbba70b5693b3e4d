"""Replaces long runs of kernel launches by CUDA graphs, which the host starts a hundred kernels at a time."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

from launchbay.binding import plan

T = TypeVar("T")
_FEWEST_LAUNCHES = 257  # up to this many wait behind the clock's gate, so the host does not limit them
_FEWEST_IN_A_LOOP = 16
_USUAL_NODES = 128  # making a graph costs as much as starting its kernels twice, so a loop uses one again and again
_MOST_NODES = 1024


class Graph(NamedTuple):
    number: int | None  # its step, if all of its kernels are one step's
    start: Callable[[], None]


Capture = Callable[[Sequence[plan.KernelLaunch]], Callable[[], None]]


def steps_of(loop: plan.Loop, *, repeated: bool) -> Iterator[Any]:
    for _ in range(loop.repeat if repeated else 1):
        for item in loop.body:
            if isinstance(item, plan.Loop):
                yield from steps_of(item, repeated=repeated)
            else:
                yield item


def _launches(loop: plan.Loop) -> int:
    return loop.repeat * sum(_launches(item) if isinstance(item, plan.Loop) else 1 for item in loop.body)


def _replace(loop: plan.Loop, capture: Capture) -> plan.Loop:
    length = _launches(loop) // loop.repeat
    if length > _MOST_NODES or not all(isinstance(step, plan.KernelLaunch) for step in steps_of(loop, repeated=False)):
        body = [_replace(item, capture) if isinstance(item, plan.Loop) else item for item in loop.body]
        return plan.Loop(tuple(body), loop.repeat)
    if length * loop.repeat < _FEWEST_IN_A_LOOP:
        return loop
    kernels = list(steps_of(plan.Loop(loop.body, 1), repeated=True))
    # A short body's first pass stays outside, so that a step that never ends is known by its number.
    passes = loop.repeat - (length <= _USUAL_NODES)
    if not passes:
        return loop
    most = min(passes, max(1, _USUAL_NODES // length))
    # A launch outside a graph costs several times as much, so take the size that leaves the fewest passes over.
    unrolled = min(range(most, most // 2, -1), key=lambda size: passes % size)
    numbers = {kernel.number for kernel in kernels}
    graph: Any = Graph(numbers.pop() if len(numbers) == 1 else None, capture(kernels * unrolled))
    graphs, rest = divmod(passes, unrolled)
    parts = (loop.body, loop.repeat - passes), ((graph,), graphs), (loop.body, rest)
    return plan.Loop(tuple(plan.Loop(*part) for part in parts), 1)


def as_graphs(
    kernels: Sequence[T], whole: int, capture: Callable[[Sequence[T]], Callable[[], None]]
) -> list[Callable[[], None]]:
    """Graphs of consecutive launches among the `whole` work of a launcher, or none where they would not be quicker."""
    if whole < _FEWEST_LAUNCHES or len(kernels) < _FEWEST_IN_A_LOOP:
        return []
    return [capture(kernels[first : first + _MOST_NODES]) for first in range(0, len(kernels), _MOST_NODES)]


def with_graphs(program: plan.Loop, capture: Capture) -> plan.Loop:
    """The same launches in the same order, with a Graph among the steps wherever that is quicker."""
    return _replace(program, capture) if _launches(program) >= _FEWEST_LAUNCHES else program
