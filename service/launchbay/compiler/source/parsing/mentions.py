"""Follows words through macros to the declarations that they name, to find all that some code needs."""

from collections import defaultdict
from collections.abc import Callable

from launchbay.compiler.source.parsing.declarations import Declaration
from launchbay.compiler.source.parsing.macros import Macros


class Mentions:
    def __init__(self, macros: Macros) -> None:
        self.words: set[str] = set()  # those that have been followed
        self.pending: list[str] = []
        self.waiting: dict[str, list[Declaration]] = defaultdict(list)  # by a name that would make them needed
        self._macros = macros

    def follow(self, keep: Callable[[Declaration], None]) -> None:
        """`keep` is called with each waiting declaration that is named, and may add pending words."""
        while self.pending:
            word = self.pending.pop()
            if word not in self.words:
                self.words.add(word)
                self.pending += self._macros.words.get(word, ())
                for declaration in self.waiting.pop(word, ()):
                    keep(declaration)
