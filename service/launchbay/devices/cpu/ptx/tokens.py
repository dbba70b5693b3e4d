"""Splits PTX into tokens, and reads its constant expressions."""

import operator
import re
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from launchbay.devices.cpu.ptx.syntax import Number, malformed
from launchbay.protocol.errors import CompileError

MAX_DEPTH = 64
T = TypeVar("T")

_TOKEN = re.compile(
    r"""[%$A-Za-z_][\w$]*+(?:\.\w++|::\w++)*+
      | \n | //[^\n]*+ | /\*.*?(?:\*/|\Z) | \#[^\n]*+
      | \.[A-Za-z_]\w*+(?:::\w++)*+
      | (?:\d++\.?+\d*+|\.\d++)[eE][+-]\d++ | \.?\d[\w.]*+
      | "(?:[^"\\\n]|\\[^\n])*+"?
      | << | >> | [<>=!]= | && | \|\| | [^\s\0]""",
    re.VERBOSE | re.DOTALL | re.ASCII,
)
_INTEGER = re.compile(r"(?:0[xX]([0-9a-fA-F]{1,32})|0[bB]([01]{1,64})|(0[0-7]{0,32})|([1-9][0-9]{0,19}))U?")
_FLOAT_BITS = re.compile(r"0[fF][0-9a-fA-F]{8}|0[dD][0-9a-fA-F]{16}")


def _divide(a: Any, b: Any) -> Any:
    if isinstance(a, int) and isinstance(b, int):
        return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)
    return a / b


_UNARY: dict[str, Callable[[Any], Any]] = {"-": operator.neg, "+": operator.pos, "~": operator.inv, "!": operator.not_}
_LEVELS: list[dict[str, Callable[[Any, Any], Any]]] = [
    {"||": lambda a, b: bool(a or b)},
    {"&&": lambda a, b: bool(a and b)},
    {"|": operator.or_},
    {"^": operator.xor},
    {"&": operator.and_},
    {"==": operator.eq, "!=": operator.ne},
    {"<": operator.lt, ">": operator.gt, "<=": operator.le, ">=": operator.ge},
    {"<<": lambda a, b: a << (b & 63), ">>": lambda a, b: a >> (b & 63)},
    {"+": operator.add, "-": operator.sub},
    {"*": operator.mul, "/": _divide, "%": lambda a, b: (a & (2**64 - 1)) % (b & (2**64 - 1))},
]
_BINARY = {token: (level, apply) for level, row in enumerate(_LEVELS) for token, apply in row.items()}


def is_name(token: str) -> bool:
    return token[:1].isalpha() or token.startswith(("%", "$", "_"))


class Tokens:
    """A cursor. `next` is the token ahead, which is empty at the end."""

    def __init__(self, text: str) -> None:
        self._tokens: list[str] = []
        self._lines: list[int] = []
        line = 1
        for token in _TOKEN.findall(text):
            if token.startswith(("\n", "//", "/*", "#")):
                line += token.count("\n")
            else:
                self._tokens.append("32" if token == "WARP_SZ" else token)
                self._lines.append(line)
        self._tokens += ["", ""]
        self._lines.append(line)
        self._position = 0
        self.next = self._tokens[0]

    @property
    def line(self) -> int:
        return self._lines[self._position]

    @property
    def after_next(self) -> str:
        return self._tokens[self._position + 1]

    def unexpected(self, wanted: str) -> CompileError:
        found = repr(self.next[:40]) if self.next else "the end"
        return malformed(self.line, f"expected {wanted}, but found {found}")

    def take(self) -> str:
        token = self.next
        if not token:
            raise self.unexpected("more")
        self._position += 1
        self.next = self._tokens[self._position]
        return token

    def accept(self, token: str) -> bool:
        return self.next == token and bool(self.take())

    def expect(self, token: str) -> None:
        if not self.accept(token):
            raise self.unexpected(repr(token))

    def skip_past(self, token: str) -> None:
        while self.take() != token:
            pass

    def name(self) -> str:
        if not is_name(self.next):
            raise self.unexpected("a name")
        return self.take()

    def separated(self, read: Callable[[], T], closer: str) -> list[T]:
        """Items between commas, and the token that closes them."""
        items: list[T] = []
        while not self.accept(closer):
            if items:
                self.expect(",")
            items.append(read())
        return items

    def check_depth(self, depth: int) -> None:
        if depth > MAX_DEPTH:
            raise malformed(self.line, f"this is nested more than {MAX_DEPTH} deep")

    def count(self) -> int:
        """One literal that is a whole number."""
        value = self._literal()
        if not isinstance(value, int):
            raise malformed(self.line, f"{value} is not an integer")
        return value

    def integer(self) -> int:
        value = self.expression()
        if not isinstance(value, int):
            raise malformed(self.line, f"{value} is not an integer")
        return value

    def expression(self, level: int = 0, depth: int = 0) -> Number:
        value = self._term(depth)
        while self.next in _BINARY and _BINARY[self.next][0] >= level:
            binding, apply = _BINARY[self.take()]
            value = self._evaluate(apply, value, self.expression(binding + 1, depth + 1))
        if level == 0 and self.accept("?"):
            if_true = self.expression(0, depth + 1)
            self.expect(":")
            if_false = self.expression(0, depth + 1)
            return if_true if value else if_false
        return value

    def _term(self, depth: int) -> Number:
        self.check_depth(depth)
        if self.next in _UNARY:
            return self._evaluate(_UNARY[self.take()], self._term(depth + 1))
        if self.accept("("):
            value = self.expression(0, depth + 1)
            self.expect(")")
            return value
        return self._literal()

    def _evaluate(self, apply: Callable[..., Any], *values: Number) -> Number:
        try:
            with np.errstate(all="ignore"):
                result = apply(*values)
        except (TypeError, ArithmeticError):
            raise malformed(self.line, "this constant expression has no value") from None
        if isinstance(result, np.float32 | np.float64):
            return result
        whole = int(result)
        return whole if -(2**63) <= whole < 2**64 else whole % 2**64

    def _literal(self) -> Number:
        token = self.next
        value: Number
        if match := _INTEGER.fullmatch(token):
            group = match.lastindex or 0
            value = int(match[group], (16, 2, 8, 10)[group - 1]) % 2**64
        elif _FLOAT_BITS.fullmatch(token):
            value = np.frombuffer(bytes.fromhex(token[2:])[::-1], "f4" if len(token) == 10 else "f8")[0]
        else:
            try:
                value = np.float64(float("" if is_name(token) else token))
            except ValueError:
                raise self.unexpected("a number") from None
        self.take()
        return value
