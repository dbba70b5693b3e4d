"""Follows links between names: from a macro to the words of its body, or from a function to those that it calls."""

from collections.abc import Iterable, Mapping


def reachable(start: Iterable[str], links: Mapping[str, set[str]]) -> set[str]:
    found = set(start)
    pending = list(found)
    while pending:
        new = links.get(pending.pop(), set()) - found
        found |= new
        pending += new
    return found
