"""Chooses what to try next, by Bayesian optimisation with scikit-learn's extremely randomised trees as the model."""

import contextlib
import importlib.util
import threading
from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from launchbay.client.search.space import Point
from launchbay.protocol.errors import Unsupported

_TREES = 40
_MOST_RATED = 20_000
_EXPLORATION = 1.0  # standard deviations, between the trees, by which a prediction is taken to be better


def _import_model() -> None:
    with contextlib.suppress(RuntimeError):  # it cannot be imported once the program is ending, as after an error
        importlib.import_module("sklearn.ensemble")


class Proposer:
    def __init__(self, points: Sequence[Point]) -> None:
        if importlib.util.find_spec("sklearn") is None:
            raise Unsupported(
                f"searching {len(points):,} variants within a budget needs scikit-learn, from launchbay's `search` "
                f"extra. Install it, or try them all with a budget of {len(points)}."
            )
        # The import takes a second or more, which the first round hides.
        threading.Thread(target=_import_model).start()
        self._places = np.array(points, np.float32)
        self._random = np.random.default_rng()
        self._untried = np.ones(len(points), bool)

    def propose(self, times: Mapping[int, float | None], count: int) -> list[int]:
        """The indices of points not proposed before. `times` has those finished so far, with None for a failure."""
        untried = self._random.permutation(np.flatnonzero(self._untried))[:_MOST_RATED]
        chosen = self._by_promise(untried, times)[:count]
        self._untried[chosen] = False
        return list(map(int, chosen))

    def _by_promise(self, untried: NDArray[np.intp], times: Mapping[int, float | None]) -> NDArray[np.intp]:
        measured = [time for time in times.values() if time is not None]
        if not measured:
            return untried
        from sklearn.ensemble import ExtraTreesRegressor

        # Speeds, in which the differences between the good variants count for more than those between the bad.
        fastest = min(measured)
        speeds = [0 if time is None else fastest / time for time in times.values()]
        model = ExtraTreesRegressor(_TREES, max_features=0.8).fit(self._places[list(times)], speeds)
        guesses = np.array([tree.predict(self._places[untried], check_input=False) for tree in model.estimators_])
        promise = guesses.mean(axis=0) + _EXPLORATION * guesses.std(axis=0)
        return untried[np.argsort(-promise)]
