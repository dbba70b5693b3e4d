"""Phrases that error messages share."""

import difflib
from collections.abc import Iterable

_LONGEST_COMPARED = 200


def nearest(name: str, known: Iterable[str]) -> str | None:
    """The known name that `name` is most likely a misspelling of."""
    whole = {each[:_LONGEST_COMPARED]: each for each in known}
    return next((whole[each] for each in difflib.get_close_matches(name[:_LONGEST_COMPARED], whole, n=1)), None)


def suggest(name: str, known: Iterable[str]) -> str:
    """A sentence that names the nearest of the known names, or else lists them."""
    known = list(known)
    if found := nearest(name, known):
        return f'Did you mean "{found}"?'
    return f"Known names: {', '.join(known[:40])}." if known else "There are none."


def brief(value: object) -> str:
    """A value as an error message shows it."""
    text = f'"{value}"' if isinstance(value, str) else repr(value)
    return text if len(text) <= 60 else text[:57] + "..."
