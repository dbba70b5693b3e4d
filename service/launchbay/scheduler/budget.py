"""A number of bytes that requests share."""

import asyncio
from collections import Counter

from launchbay.protocol.errors import Busy, TooLarge


class Budget:
    """No owner holds more than `share`, so that one cannot starve the rest. What fits passes what waits."""

    def __init__(self, what: str, total: int, share: int, patience: float) -> None:
        self.total = total
        self.share = share
        self.used = 0
        self._what = what
        self._patience = patience
        self._held: Counter[str] = Counter()
        self._released = asyncio.Event()

    def _fits(self, owner: str, size: int) -> bool:
        return self.used + size <= self.total and self._held[owner] + size <= self.share

    def check(self, size: int) -> None:
        if size > self.share:
            raise TooLarge(
                f"the request needs {size} bytes for {self._what}, and the limit is {self.share}. Generate arrays on "
                'the device, store them with POST /buffers, or return fewer "outputs".',
                limit=self.share,
            )

    async def acquire(self, owner: str, size: int) -> None:
        if not self._fits(owner, size):
            self.check(size)
            try:
                async with asyncio.timeout(self._patience):
                    while not self._fits(owner, size):
                        self._released.clear()
                        await self._released.wait()
            except TimeoutError:
                raise Busy(f"other requests held the memory for {self._what} for {self._patience:g} s.") from None
        self.used += size
        self._held[owner] += size

    def release(self, owner: str, size: int) -> None:
        self.used -= size
        self._held[owner] -= size
        self._released.set()
