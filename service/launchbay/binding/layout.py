"""Where a request's bytes will lie in shared memory."""

from msgspec import Struct

from launchbay.binding.numbers import Values
from launchbay.binding.plan import Staged
from launchbay.protocol.dtypes import raw_bytes

_ALIGNMENT = 256


class Area(Struct):
    """A segment to be. A sealed one is never mapped while a kernel runs, so that none can read or change it."""

    number: int
    sealed: bool
    size: int = 0
    contents: list[tuple[int, memoryview]] = []


class Layout:
    def __init__(self) -> None:
        self._open: dict[bool, Area] = {}
        self._areas = 0
        self._streamed: list[tuple[Staged, int]] = []

    def reserve(self, size: int, *, sealed: bool = False, aligned: bool = True) -> Staged:
        area = self._open.get(sealed)
        if area is None:
            area = self._open[sealed] = Area(self._areas, sealed)
            self._areas += 1
        place = Staged(area.number, area.size + (-area.size % _ALIGNMENT if aligned else 0))
        area.size = place.offset + size
        return place

    def put(self, data: Values | memoryview, *, sealed: bool = False) -> Staged:
        raw = raw_bytes(data)
        place = self.reserve(len(raw), sealed=sealed)
        self._open[sealed].contents.append((place.offset, raw))
        return place

    def stream(self, size: int, *, sealed: bool) -> Staged:
        """A place for the next bytes of the upload. They are packed as they come, so one read takes several arrays."""
        place = start = self.reserve(size, sealed=sealed, aligned=False)
        if self._streamed and self._streamed[-1][0].segment == place.segment:
            start = self._streamed.pop()[0]
        self._streamed.append((start, place.offset + size - start.offset))
        return place

    def take(self) -> tuple[list[Area], list[tuple[Staged, int]]]:
        """The areas laid out since the last call, in the order of their numbers, and the places to stream to."""
        taken = list(self._open.values()), self._streamed
        self._open, self._streamed = {}, []
        return taken
