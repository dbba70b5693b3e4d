"""Where a request's bytes will lie in shared memory."""

from dataclasses import dataclass, field

from launchbay.binding.numbers import Values
from launchbay.binding.plan import Staged
from launchbay.protocol.dtypes import raw_bytes

_ALIGNMENT = 256


@dataclass(slots=True)
class Area:
    """A segment to be. A sealed one holds expected values, and is never mapped while a kernel under test runs."""

    number: int
    sealed: bool
    size: int = 0
    contents: list[tuple[int, memoryview]] = field(default_factory=list)


class Layout:
    def __init__(self) -> None:
        self._open: dict[bool, Area] = {}
        self._areas = 0

    def reserve(self, size: int, *, sealed: bool = False, aligned: bool = True) -> Staged:
        area = self._open.get(sealed)
        if area is None:
            area = self._open[sealed] = Area(self._areas, sealed)
            self._areas += 1
        place = Staged(area.number, area.size + (-area.size % _ALIGNMENT if aligned else 0))
        area.size = place.offset + size
        return place

    def put(self, data: Values | bytes, *, sealed: bool = False) -> Staged:
        raw = memoryview(data) if isinstance(data, bytes) else raw_bytes(data)
        place = self.reserve(len(raw), sealed=sealed)
        self._open[sealed].contents.append((place.offset, raw))
        return place

    def take(self) -> list[Area]:
        """The areas laid out since the last call, in the order of their numbers. What comes later gets new ones."""
        areas = list(self._open.values())
        self._open.clear()
        return areas
