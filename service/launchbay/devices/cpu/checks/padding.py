"""Tells a struct's padding from an array's unwritten element, where one load copies either with written bytes."""

import numpy as np

from launchbay.devices.cpu.checks.stamps import CallPath
from launchbay.devices.cpu.ptx.syntax import Array


def may_be_padding(written: Array, writers: Array, columns: Array, paths: list[CallPath]) -> Array:
    """The tables have a row for each cell of a load, with the cells of its span. `columns` has its own place there.

    Padding lies beside a written member. But a statement that stores a member never reaches padding. So a cell is an
    element if one statement wrote all that is written of its span, and also wrote its column in another span.
    """
    statements = [(store.location or store, store.opcode) for store, *_ in paths]
    numbers = {statement: number for number, statement in enumerate(statements)}
    by = np.where(written, np.array([numbers[each] for each in statements] or [0])[writers], -1)
    last = by.max(axis=1)
    alone = ((by == last[:, None]) | ~written).all(axis=1)
    reached = np.zeros((len(statements) + 1, by.shape[1]), np.bool_)
    reached[by, np.arange(by.shape[1])] = True
    padding: Array = written.any(axis=1) & ~(alone & reached[last, columns])
    return padding
