"""The combinations of a tuning's settings, and the variant that each stands for."""

import itertools
import math
import random
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from launchbay.client import reports
from launchbay.protocol.errors import InvalidRequest
from launchbay.protocol.wording import brief, suggest

Settings = dict[str, Any]
Function = Callable[[Settings], Any]
Constraints = Function | str | Sequence[Function | str] | None
Point = tuple[int, ...]  # a place in each list

GEOMETRY = ("threads", "grid", "block", "cluster", "shared_bytes")
VARIANTS = "variants"  # the list whose items are whole dicts of overrides
MACRO = "defines."  # before a list's name, it makes that a macro even where a field or an argument has the name
_MOST_LISTED = 200_000
_WHOLE_NUMBER = re.compile(r"(?P<signed>[-+]?(0x[0-9a-f]+|0b[01]+|(?P<octal>0[0-7]*)|[1-9][0-9]*))[ul]*", re.IGNORECASE)
_FRACTION = re.compile(r"[-+]?(?=.*[.e])([0-9]+\.?[0-9]*|\.[0-9]+)(e[-+]?[0-9]+)?[fl]?", re.IGNORECASE)
_FUNCTIONS = {
    "min": min,
    "max": max,
    "abs": abs,
    "ceil": math.ceil,
    "floor": math.floor,
    "cdiv": lambda a, b: -(-a // b),
}


def formula(text: str) -> Function:
    """A Python expression over the settings' names, such as "TILE * block <= 1024". It runs in the caller's process."""
    try:
        code = compile(text.strip(), "<formula>", "eval")
    except (SyntaxError, ValueError) as error:
        raise InvalidRequest(
            f"{brief(text)} is not a formula in Python, such as TILE > 2 and n < 9: {error}."
        ) from None

    def evaluate(settings: Settings) -> Any:
        try:
            return eval(code, settings | {"__builtins__": _FUNCTIONS})
        except NameError as error:
            name = error.name or ""
            detail = f'the formula {brief(text)} has no value for "{name}". {suggest(name, settings)}'
            raise InvalidRequest(detail) from None
        except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
            raise InvalidRequest(f"the formula {brief(text)} fails for {settings}: {error}.") from None

    return evaluate


def lists_of(lists: Mapping[str, Iterable[Any]], what: str = "space") -> dict[str, list[Any]]:
    if not isinstance(lists, Mapping):
        raise InvalidRequest(f'give the {what} as lists by name, such as {{"N": [8, 16]}}.')
    for name, values in lists.items():
        if isinstance(values, str | Mapping) or not isinstance(values, Iterable):
            raise InvalidRequest(f'the {what} needs a list for "{name}", not {brief(values)}.')
    return {name: list(values) for name, values in lists.items()}


def visible(fields: Mapping[str, Any]) -> Settings:
    """What functions and formulas see of a launch or a variant."""
    settings = {name: fields[name] for name in ("kernel", "entry", *GEOMETRY) if name in fields}
    for group in (fields.get("args"), fields.get("defines")):
        settings |= group if isinstance(group, Mapping) else {}
    return settings


def _merge(variant: dict[str, Any], choice: Mapping[str, Any]) -> dict[str, Any]:
    merged = variant | dict(choice)
    for name in variant.keys() & choice.keys():
        if not (isinstance(variant[name], dict) and isinstance(choice[name], dict)):
            raise InvalidRequest(f"{name} is varied both by the variants and by a list. Keep one of the two.")
        merged[name] = _merge(variant[name], choice[name])
    return merged


class Space:
    """A list's name is `kernel`, `entry`, `options`, a field of the geometry, one of `arguments`, or else a macro.

    `derived` are launch fields as functions of the settings. They and `where` also see the `constants`.
    """

    def __init__(
        self,
        lists: Mapping[str, Iterable[Any]],
        where: Constraints = None,
        derived: Mapping[str, Function] | None = None,
        arguments: Iterable[str] = (),
        constants: Settings | None = None,
    ) -> None:
        self._lists = lists_of(lists)
        if not all(isinstance(variant, Mapping) for variant in self._lists.get(VARIANTS, ())):
            raise InvalidRequest('each of the variants must be a dict of launch fields, such as {"block": 128}.')
        self._derived = derived or {}
        self._arguments = frozenset(arguments)
        self._constants = constants or {}
        sides = [range(len(values)) for values in self._lists.values()]
        points: Iterable[Point] = itertools.product(*sides)
        if math.prod(map(len, sides)) > _MOST_LISTED:
            chance = random.Random(0)
            points = dict.fromkeys(zip(*(chance.choices(side, k=_MOST_LISTED) for side in sides), strict=True))
        for constraint in where if isinstance(where, list | tuple) else filter(None, [where]):
            allows = constraint if callable(constraint) else formula(str(constraint))
            points = [point for point in points if allows(self._settings(point))]
        self.points = list(points)
        if not self.points:
            raise InvalidRequest("the space is empty: a list has no values, or no combination meets the constraint.")

    def _chosen(self, point: Point) -> Settings:
        return {name: values[index] for (name, values), index in zip(self._lists.items(), point, strict=True)}

    def _settings(self, point: Point) -> Settings:
        chosen = {name.removeprefix(MACRO): value for name, value in self._chosen(point).items()}
        listed = visible(chosen[VARIANTS]) if VARIANTS in chosen else {}
        return {name: _as_number(value) for name, value in (self._constants | listed | chosen).items()}

    def _overrides(self, name: str, value: Any) -> Mapping[str, Any]:
        if name == VARIANTS:
            return dict(value)
        if name in ("kernel", "entry", "options") or name in GEOMETRY:
            return {name: value}
        return {"args" if name in self._arguments else "defines": {name.removeprefix(MACRO): value}}

    @property
    def first_macros(self) -> Settings:
        """Those that every variant sets, with the first combination's values."""
        chosen = (self._overrides(*each) for each in self._chosen(self.points[0]).items() if each[0] != VARIANTS)
        return {name: value for each in chosen for name, value in each.get("defines", {}).items()}

    def choices(self, point: Point) -> dict[str, Any]:
        """The variant without its derived fields."""
        variant: dict[str, Any] = {}
        for name, value in self._chosen(point).items():
            variant = _merge(variant, self._overrides(name, value))
        return variant

    def variant(self, point: Point) -> dict[str, Any]:
        variant, settings = self.choices(point), self._settings(point)
        for name, function in self._derived.items():
            value = _whole(function(settings))
            lengths, least = value if isinstance(value, list) else [value], 0 if name == "shared_bytes" else 1
            if any(isinstance(each, int | float) and (each % 1 or each < least) for each in lengths):
                raise InvalidRequest(
                    f"{name} comes to {value} for {reports.settings(variant)}, but must be whole and at least {least}. "
                    "Divide with rounding up, as cdiv(a, b) does in a formula, or leave such combinations out."
                )
            variant = _merge(variant, {name: value})
        return variant


def _as_number(value: Any) -> Any:
    """A macro's text counts as the number that it spells in C, and a scalar with a dtype as its value."""
    if not isinstance(value, str):
        return value["value"] if isinstance(value, dict) and "value" in value else value
    if value in ("true", "false"):
        return value == "true"
    if whole := _WHOLE_NUMBER.fullmatch(value):
        return int(whole["signed"], 8 if whole["octal"] else 0)
    return float(value.rstrip("fFlL")) if _FRACTION.fullmatch(value) else value


def _whole(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_whole(item) for item in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value
