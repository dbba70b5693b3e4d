"""Sends a search's variants in rounds. Each round is one request, and starts while the one before is still under way,
so that the server's compilers never wait for a round's slowest variant or for the choice of the next.
"""

import time
from collections import deque
from collections.abc import Callable
from typing import Any

from launchbay.client import operations, reports
from launchbay.client.base import Background, BaseClient, Flow
from launchbay.client.progress import Progress
from launchbay.client.results import Tuning
from launchbay.client.search.proposals import Proposer
from launchbay.client.search.space import Space
from launchbay.protocol.errors import InvalidRequest, from_problem
from launchbay.protocol.results import Variant, rank

MOST_AT_ONCE = 1024  # the server's limit, and the largest space that is tried in full unless a budget says otherwise
_ROUNDS = 10
_MOST_OPEN_ROUNDS = 3  # each holds a copy of the inputs on the server
_POLL_SECONDS = 0.004
_ENOUGH_REFUSALS = 60


class _Ended(Exception):
    """Nobody waits for the round any more."""


class Search:
    """Rounds run in the background and only add to `_events`, so `on_variant` is called in the caller's thread."""

    def __init__(
        self,
        client: BaseClient,
        fields: dict[str, Any],
        space: Space,
        budget: int,
        on_variant: Callable[[Variant], object] | None,
    ) -> None:
        self._client = client
        self._fields = fields
        self._space = space
        self._budget = budget
        self._on_variant = on_variant
        self._proposer = Proposer(space.points) if budget < len(space.points) else None
        self._round_size = min(-(-budget // _ROUNDS) if self._proposer else budget, MOST_AT_ONCE)
        self._events: deque[Variant | Tuning | Exception | None] = deque()
        self._progress = Progress()
        self._sent = self._open_rounds = 0
        self._tried: list[Variant] = []
        self._rankings: list[Tuning] = []
        self._ended = False

    def run(self) -> Flow[Tuning]:
        started = time.monotonic()
        try:
            self._progress.update(f"0 of {self._budget}", 0, self._budget)
            while self._sent < self._budget or self._open_rounds:
                if self._events:
                    self._take(self._events.popleft())
                elif self._has_room():
                    yield from self._next_round()
                else:
                    yield _POLL_SECONDS
        finally:
            self._ended = True
            self._progress.close()
        return self._result(round(1000 * (time.monotonic() - started), 3))

    def _result(self, total_ms: float) -> Tuning:
        warnings = list({warning.message: warning for each in self._rankings for warning in each.warnings}.values())
        operations.pass_on(warnings)
        ranked, best = rank(self._tried)
        seeds = next((each.seeds for each in self._rankings if each.variants[0].settings is ranked[0].settings), None)
        return Tuning(ranked, best, warnings, total_ms, seeds, len(self._space.points))

    def _has_room(self) -> bool:
        under_way = self._sent - len(self._tried)
        return self._sent < self._budget and under_way <= self._round_size and self._open_rounds < _MOST_OPEN_ROUNDS

    def _next_round(self) -> Flow[None]:
        count = min(self._round_size, self._budget - self._sent)
        if self._proposer:
            times = {each.index: each.benchmark.median_us if each.benchmark else None for each in self._tried}
            chosen = self._proposer.propose(times, count)
        else:
            chosen = list(range(self._sent, self._sent + count))
        variants = {}
        for index in chosen:
            try:
                variants[index] = self._space.variant(point := self._space.points[index])
            except InvalidRequest as error:
                if not self._sent:
                    raise  # nothing is lost yet
                self._record(Variant(index, self._space.choices(point), error.code, None, error=error.problem()))
        self._sent += count
        if variants:
            self._open_rounds += 1
            yield self._round(self._fields | {"variants": list(variants.values())}, list(variants))

    def _round(self, fields: dict[str, Any], chosen: list[int]) -> Background:
        """Its events are each variant, and then the ranking, an error, or None if it has nothing more to say."""
        unfinished = set(chosen)

        def report(variant: Variant) -> None:
            if self._ended:
                raise _Ended
            variant.index = chosen[variant.index]
            unfinished.remove(variant.index)
            self._events.append(variant)

        def end(outcome: Tuning | Exception) -> None:
            # The server refuses a request whose variants all have one mistake, but those of other rounds may be right.
            self._events.append(None if isinstance(outcome, InvalidRequest) and not unfinished else outcome)

        return Background(operations.run_tuning(self._client, fields, report, quietly=True), end)

    def _take(self, event: Variant | Tuning | Exception | None) -> None:
        if isinstance(event, Exception):
            raise event
        if isinstance(event, Variant):
            return self._record(event)
        self._open_rounds -= 1
        if event is not None:
            self._rankings.append(event)

    def _record(self, variant: Variant) -> None:
        self._tried.append(variant)
        done, label = len(self._tried), reports.settings(variant.settings)
        self._progress.update(f"{done} of {self._budget}: {label} {variant.status}", done, self._budget)
        if self._on_variant:
            self._on_variant(variant)
        # A search begins with a random sample, whose common mistake is the request's own.
        enough = min(self._budget, _ENOUGH_REFUSALS) if self._proposer else self._budget
        refused = done == enough and variant.status == InvalidRequest.code
        if refused and all(each.error == variant.error for each in self._tried):
            raise from_problem(variant.error or {})
