"""A number of bytes that requests share."""

from launchbay.fairness import FairLimit
from launchbay.protocol.errors import TooLarge
from launchbay.settings import Settings


class MemoryBudget(FairLimit):
    """Where there are several keys, none holds more than half, so that one cannot starve the rest."""

    def __init__(self, use: str, total: int, settings: Settings) -> None:
        share = total // 2 if len(set(settings.keys)) > 1 else total
        super().__init__(f"the memory for {use}", total, share, settings.queue_seconds)
        self._use = use

    def check(self, size: int) -> None:
        if size > self.share:
            raise TooLarge(
                f"the request needs {size} bytes for {self._use}, and the limit is {self.share}. Generate arrays on "
                'the device, store them with POST /buffers, or return fewer "outputs".',
                limit=self.share,
            )
