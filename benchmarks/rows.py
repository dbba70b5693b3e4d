"""Measurements, and the targets that they are held to."""

import statistics
from dataclasses import dataclass, field
from typing import Self

RATE = "/s"  # the one unit in which more is better


@dataclass
class Reading:
    """A value, or else the reason that there is none."""

    value: float | None = None
    samples: int = 1
    low: float | None = None
    high: float | None = None
    problem: str | None = None
    failed: bool = False

    @classmethod
    def median(cls, values: list[float]) -> Self:
        return cls(statistics.median_low(values), len(values), min(values), max(values))

    @classmethod
    def middle(cls, readings: list[Self]) -> Self:
        """The one with the median value, unless one has none."""
        lacking = [each for each in readings if each.value is None]
        return lacking[0] if lacking else sorted(readings, key=lambda each: each.value or 0)[len(readings) // 2]


@dataclass
class Target:
    """`met` is None where a reading that it needs is missing."""

    text: str
    met: bool | None


@dataclass
class Row:
    work: str
    unit: str
    launchbay: Reading
    peers: dict[str, Reading] = field(default_factory=dict)
    targets: list[Target] = field(default_factory=list)
    note: str = ""

    def ratio(self, peer: str) -> float | None:
        """Above 1 where Launchbay is ahead."""
        ours, theirs = self.launchbay.value, self.peers[peer].value
        if not ours or not theirs:
            return None
        return ours / theirs if self.unit == RATE else theirs / ours

    @property
    def met(self) -> bool | None:
        verdicts = {target.met for target in self.targets}
        if False in verdicts:
            return False
        return True if verdicts == {True} else None

    def require(self, text: str, met: bool | None) -> Self:
        self.targets.append(Target(text, met))
        return self

    def beat(self, peer: str, factor: float) -> Self:
        ratio = self.ratio(peer)
        return self.require(f"{factor:.3g}x {peer}", None if ratio is None else ratio >= factor)

    def reach(self, limit: float) -> Self:
        value = self.launchbay.value
        if self.unit == RATE:
            return self.require(f"at least {limit:g} {self.unit}", None if value is None else value >= limit)
        return self.require(f"at most {limit:g} {self.unit}", None if value is None else value <= limit)
