"""Replaces attributes for the length of a recording. unittest.mock would take a good part of a small call's time."""

import contextlib
from collections.abc import Iterable, Iterator

_ABSENT = object()


@contextlib.contextmanager
def replaced(replacements: Iterable[tuple[object, str, object]]) -> Iterator[None]:
    """Each is an owner, the name of its attribute and the new value."""
    originals = []
    try:
        for owner, name, value in replacements:
            originals.append((owner, name, getattr(owner, name, _ABSENT)))
            setattr(owner, name, value)
        yield
    finally:
        for owner, name, original in reversed(originals):
            if original is _ABSENT:
                delattr(owner, name)
            else:
                setattr(owner, name, original)
