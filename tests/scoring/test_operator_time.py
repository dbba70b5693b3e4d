"""Which starts are put on the clock. `test_forgeries.py` has the readings of a real one."""

from unittest.mock import MagicMock

from launchbay.worker.operator_time import operator_us


def measured(kinds):
    """Each start adds its position to the log. An operator ("o") takes 10 us, and a kernel ("k") 1000."""
    log, readings = [], []

    def start(position, kind):
        def run():
            log.append(position)
            return 10 if kind == "o" else 1000

        run.is_operator = kind == "o"
        return run

    starts, rounds = [start(*each) for each in enumerate(kinds)], MagicMock()
    rounds.runs = {"kernel": MagicMock(starts=lambda: iter(starts))}
    rounds.run_kernel = lambda _, clock: clock.time(iter(starts))
    rounds.resources.clock.time = lambda stretch: readings.append(sum(each() for each in stretch))
    rounds.resources.clock.reading_us = readings.pop
    return operator_us(rounds, None, 55.0), log


def test_a_mixed_run_is_repeated_in_order_with_only_its_operators_timed():
    assert measured("ookkok") == (30, [0, 1, 2, 3, 4, 5])


def test_a_run_of_one_kind_is_not_repeated():
    assert (measured("oo"), measured("kk")) == ((55.0, []), (None, []))
