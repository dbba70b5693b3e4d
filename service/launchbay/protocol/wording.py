"""Phrases that error messages share."""

from bisect import bisect
from collections.abc import Iterable

_LONGEST_COMPARED = 200
_NEIGHBOURS = 16
_MOST_COMPARED = 1 << 16  # pairs of characters
_LEAST_SIMILARITY = 0.6


def _places(name: str) -> dict[str, int]:
    """Where each character stands, as bits."""
    places: dict[str, int] = {}
    for index, character in enumerate(name):
        places[character] = places.get(character, 0) | 1 << index
    return places


def _similarity(name: str, places: dict[str, int], other: str) -> float:
    """The share of their characters that both have in the same order. It takes one step for each of `other`."""
    unmatched = everywhere = (1 << len(name)) - 1
    for character in other:
        matches = unmatched & places.get(character, 0)
        unmatched = ((unmatched + matches) | (unmatched - matches)) & everywhere
    return 2 * (len(name) - unmatched.bit_count()) / max(1, len(name) + len(other))


def _neighbours(name: str, known: Iterable[str]) -> list[str]:
    """The names that start most like it."""
    ordered = sorted(known)
    place = bisect(ordered, name)
    return ordered[max(0, place - _NEIGHBOURS) : place + _NEIGHBOURS]


def nearest(name: str, known: Iterable[str]) -> str | None:
    """The known name that `name` is most likely a misspelling of. Of many, those that start or end like it count."""
    name, whole = name[:_LONGEST_COMPARED], {each[:_LONGEST_COMPARED]: each for each in known}
    candidates = set(whole)
    if len(candidates) > 4 * _NEIGHBOURS and len(name) * sum(map(len, candidates)) > _MOST_COMPARED:
        backwards = _neighbours(name[::-1], (each[::-1] for each in whole))
        candidates = {*_neighbours(name, whole), *(each[::-1] for each in backwards)}
    places = _places(name)
    similarity, found = max(((_similarity(name, places, each), each) for each in candidates), default=(0, ""))
    return whole[found] if similarity >= _LEAST_SIMILARITY else None


def suggest(name: str, known: Iterable[str]) -> str:
    """A sentence that names the nearest of the known names, or else lists them."""
    known = list(known)
    if found := nearest(name, known):
        return f'Did you mean "{found}"?'
    return f"Known names: {', '.join(each[:60] for each in known[:40])}." if known else "There are none."


def brief(value: object) -> str:
    """A value as an error message shows it."""
    text = f'"{value}"' if isinstance(value, str) else repr(value)
    return text if len(text) <= 60 else text[:57] + "..."
