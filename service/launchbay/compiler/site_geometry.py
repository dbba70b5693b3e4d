"""Evaluates the integer expressions of a source's `<<<>>>`, as C would."""

import ast
import operator
from collections.abc import Callable, Mapping
from typing import Any

from launchbay.protocol.results import Dim3

_LARGEST = 1 << 40
_OPERATORS: dict[type, Callable[[int, int], int]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.floordiv,
    ast.Mod: operator.mod,
    ast.LShift: lambda value, bits: value << min(bits, 64),
    ast.RShift: operator.rshift,
}
_FUNCTIONS: dict[str, Callable[..., int]] = {"min": min, "max": max}


def evaluate(expression: str, values: Mapping[str, int]) -> int | None:
    """None unless it is plain arithmetic on known numbers, none of them negative."""
    try:
        return _value(ast.parse(expression.strip(), mode="eval").body, values)
    except (SyntaxError, ValueError, TypeError, KeyError, ZeroDivisionError, RecursionError):
        return None


def evaluate_dim3(expressions: tuple[str, str, str], values: Mapping[str, int]) -> Dim3 | None:
    x, y, z = (evaluate(each, values) for each in expressions)
    return None if x is None or y is None or z is None else (x, y, z)


def _value(node: ast.expr, values: Mapping[str, int]) -> int:
    found: Any = None
    match node:
        case ast.Constant(value):
            found = value
        case ast.Name(name):
            found = values[name]
        case ast.BinOp(left, op, right):
            found = _OPERATORS[type(op)](_value(left, values), _value(right, values))
        case ast.Call(ast.Name(name), [first, second], []):
            found = _FUNCTIONS[name](_value(first, values), _value(second, values))
    if type(found) is not int or not 0 <= found < _LARGEST:
        raise ValueError(found)
    return found
