"""Clears what outlives a launch, so that a timed run finds nothing that an earlier run or request has left."""

from collections.abc import Callable, Sequence

from launchbay.devices.base import Launch
from launchbay.protocol.errors import Unsupported
from launchbay.worker.resources import Resources
from launchbay.worker.run import DeviceRun
from launchbay.worker.tools import Span

_DEFAULT_STACK_BYTES = 1024
_MOST_THREADS = 1 << 18


def _without(extents: Sequence[tuple[int, int]], hole: tuple[int, int]) -> list[Span]:
    first, end = hole[0], sum(hole)
    spans = []
    for address, size in extents:
        if address <= first < address + size:
            spans += [Span(address, first - address), Span(end, address + size - end)]
        else:
            spans.append(Span(address, size))
    return [span for span in spans if span.size]


class Leftovers:
    """`repeats` says that some input is the same in every run, so that an answer would be worth keeping."""

    def __init__(self, resources: Resources, run: DeviceRun, *, repeats: bool) -> None:
        self._gpu = gpu = resources.gpu
        self._tools = tools = resources.timing_tools
        self._run = run
        self._pool: Sequence[tuple[int, int]] = ()
        self._clear_pool: list[Callable[[], None]] = []
        count, shared = resources.info.multiprocessors, resources.info.max_shared_bytes
        self._clear_chip = [tools.prepare_as("clear_shared", Launch((count, 1, 1), (1024, 1, 1), [], shared), shared)]
        # Recursion and alloca use stack that a kernel does not declare.
        if local := max(run.local_bytes(), _DEFAULT_STACK_BYTES if repeats else 0):
            local += -local % 8
            gpu.reserve_stack(local + 64)
            self._clear_chip.append(tools.prepare_as("clear_local", Launch((8 * count, 1, 1), (256, 1, 1), []), local))

    def clear(self) -> None:
        """The run's own arrays and variables are not cleared, since resetting it writes all of them."""
        self._gpu.forget_cache_hints()
        if (pool := self._gpu.pool_extents()) != self._pool:
            self._pool = pool
            spans = _without(pool, self._run.extent)
            self._clear_pool = self._tools.over_spans("clear_global", spans, 16, _MOST_THREADS)
        for start in (*self._clear_pool, *self._clear_chip):
            start()


class Heap:
    """What device malloc hands out. A worker whose job has used it serves no other, so it starts untouched."""

    def __init__(self, resources: Resources) -> None:
        self._device = resources.device
        self._scratch = resources.scratch
        answer = resources.gpu.reach(self._scratch.address)
        self._clear = resources.load_tools("heap").prepare("clear_heap", 256, answer)
        self._capacity = self._obtain()

    def _obtain(self) -> int:
        self._clear()
        self._device.synchronize()
        return int.from_bytes(self._scratch.bytes[:8], "little")

    def clear(self, *, strict: bool) -> None:
        """A block that was never freed cannot be cleared."""
        if self._obtain() < self._capacity and strict:
            raise Unsupported(
                "memory from malloc or new is not freed, and could carry an answer from one timed run to the next. "
                'Free it, or time the kernel on "random" inputs against a "reference".',
                origin="kernel",
            )
