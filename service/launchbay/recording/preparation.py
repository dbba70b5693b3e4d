"""Sorts out the steps that a program makes before it is called: as its file is imported, and in its constructor."""

from itertools import takewhile
from typing import Any

from launchbay.recording.recorder import RecordedArray, arrays_in

Step = dict[str, Any]


def needed_preparation(prepared: list[Step], called: list[Step], results: Any) -> list[Step]:
    """Those that the call depends on. A file's own trial of its kernel is not among them, and so is not timed."""
    leading = list(takewhile(lambda step: "op" in step, prepared))
    return _untimed_first(leading + _needed(prepared[len(leading) :], called, results))


def _needed(prepared: list[Step], called: list[Step], results: Any) -> list[Step]:
    if not prepared:
        return []
    arrays, sources = set(arrays_in([called, results])), {step.get("source") for step in called}
    needed = []
    for step in reversed(prepared):
        writes = [*step["writes"], *arrays_in(step.get("results"))]
        if not arrays.isdisjoint(writes) or (step.get("lasting") and step["source"] in sources):
            needed.append(step)
            arrays.update(arrays_in(step))
            sources.add(step.get("source"))
    return needed[::-1]


def _untimed_first(steps: list[Step]) -> list[Step]:
    """Only operators can go untimed, and only before all else. One that has to wait for a kernel is timed too."""
    untimed, timed = [], []
    waiting: set[RecordedArray] = set()
    for step in steps:
        if "op" in step and waiting.isdisjoint(arrays_in(step)):
            untimed.append(step | {"timed": False})
        else:
            timed.append(step)
            waiting.update(arrays_in(step))
    return untimed + timed
