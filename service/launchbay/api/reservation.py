"""Ordinary memory for a request's body, which counts against its key until the request ends."""

from launchbay.api.exchange import Exchange
from launchbay.protocol.errors import TooLarge
from launchbay.scheduler.budget import MemoryBudget

UNMETERED_BYTES = 64 << 10
_JSON_GROWTH = 8  # "0," becomes a float64, and then a value of its own dtype


def check_size(what: str, size: int, limit: int) -> None:
    if size > limit:
        raise TooLarge(
            f"{what} has more than {limit} bytes. Send large arrays as safetensors tensors.", limit=int(limit)
        )


class BodyReservation:
    """A request takes one, because one that waited for a second could be waiting for itself."""

    def __init__(self, exchange: Exchange, budget: MemoryBudget, max_json_bytes: int) -> None:
        self._exchange = exchange
        self._budget = budget
        self._max_json_bytes = max_json_bytes
        self._held = 0

    async def take(self, size: int) -> None:
        if size > UNMETERED_BYTES:
            size = min(size, self._budget.share)
            await self._budget.acquire(self._exchange.owner, size)
            self._held = size
            self._exchange.on_close(self._shrink, 0)

    def _shrink(self, size: int) -> None:
        if size < self._held:
            self._budget.release(self._exchange.owner, self._held - size)
            self._held = size

    def _cost(self, size: int) -> int:
        return size + (_JSON_GROWTH - 1) * min(size, self._max_json_bytes)

    async def admit(self, size: int | None, limit: int, what: str) -> int:
        """Returns the limit that holds. A long body of unknown length is counted at that until `settle`."""
        body, limit = self._exchange.body, min(limit, self._budget.share)
        if size is None:
            await body.gather(UNMETERED_BYTES)
            size = body.arrived if body.complete else limit
        check_size(what, size, limit)
        if size > UNMETERED_BYTES:
            await self.take(self._cost(size))
        return limit

    def settle(self) -> None:
        if self._held:
            self._shrink(self._cost(self._exchange.body.arrived))
