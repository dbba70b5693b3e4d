"""Measures the part of a run's time that PyTorch's operators take."""

from collections.abc import Callable, Iterable
from itertools import groupby, islice
from typing import cast

from launchbay.worker.clock import Clock
from launchbay.worker.contents import Contents
from launchbay.worker.rounds import Rounds

_MOST_MEASURED = 4096


def _is_operator(start: Callable[[], None]) -> bool:
    return getattr(start, "is_operator", False)


class _OperatorClock:
    """Starts everything in its order, and times each stretch of operators on its own."""

    def __init__(self, rounds: Rounds) -> None:
        self._resources = rounds.resources
        self.total_us = 0.0

    def time(self, starts: Iterable[Callable[[], None]]) -> None:
        for number, (operators, stretch) in enumerate(groupby(starts, _is_operator)):
            if operators and number < _MOST_MEASURED:
                self._resources.clock.time(stretch)
                self._resources.device.synchronize()
                self.total_us += self._resources.clock.reading_us()
            else:
                for start in stretch:
                    start()


def operator_us(rounds: Rounds, contents: Contents, whole_us: float) -> float | None:
    """None for a run without operators. A mixed one runs once more, so its outputs must have been taken."""
    kinds = set(map(_is_operator, islice(rounds.runs["kernel"].starts(), _MOST_MEASURED)))
    if len(kinds) < 2:
        return whole_us if True in kinds else None
    if "reference" in rounds.runs:
        rounds.runs["reference"].scrub()
    clock = _OperatorClock(rounds)
    rounds.time_limits["kernel"].used = 0
    rounds.run_kernel(contents, cast(Clock, clock))
    rounds.resources.printed.output.take()
    return clock.total_us
