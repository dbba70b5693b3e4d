"""The clients' `tune` and `sweep`."""

import itertools
from collections.abc import Callable, Iterable, Mapping
from numbers import Integral
from typing import Any

from launchbay.client import calls, operations, reports
from launchbay.client.base import BaseClient, Flow
from launchbay.client.results import Sweep, Tuning
from launchbay.client.search import macros
from launchbay.client.search.rounds import MOST_AT_ONCE, Search
from launchbay.client.search.space import GEOMETRY, VARIANTS, Constraints, Settings, Space, formula, lists_of, visible
from launchbay.protocol.errors import InvalidRequest
from launchbay.protocol.results import Variant

_DEFAULT_BUDGET = 300
_SIZED_FIELDS = ("args", "arrays", "globals", "expect", "defines", "benchmark")


def tune(
    client: BaseClient,
    /,
    *,
    space: Mapping[str, Iterable[Any]] | None = None,
    where: Constraints = None,
    budget: int | None = None,
    constants: Settings | None = None,
    on_variant: Callable[[Variant], object] | None = None,
    **fields: Any,
) -> Flow[Tuning]:
    """Rank the `variants` of a launch, or search the product of the lists in `space`.

    `where` keeps some combinations, and `budget` is the most to try. `where` and the geometry may be functions of the
    settings, to which `constants` are added. `on_variant` is called with each variant as it finishes.
    """
    fields |= {name: formula(fields[name]) for name in GEOMETRY if isinstance(fields.get(name), str)}
    derived = {name: fields.pop(name) for name in GEOMETRY if callable(fields.get(name))}
    if space is None and where is None and budget is None and not derived:
        variants = fields[VARIANTS] = list(fields.get(VARIANTS) or ())
        ranking = operations.run_tuning(client, fields, on_variant)
        return (yield from calls.with_reference(client, fields, variants[0] if variants else {}, ranking))
    space = {} if space is None else lists_of(space)
    if not isinstance(budget, Integral | None):
        raise InvalidRequest(f"the budget is {budget!r}. Give a whole number of variants.")
    if budget is not None and budget < 1:
        raise InvalidRequest(f"the budget is {budget}, but at least one variant must be tried.")
    lists = space if (listed := fields.pop(VARIANTS, None)) is None else lists_of({VARIANTS: listed}) | space
    args = fields["args"] if isinstance(fields.get("args"), Mapping) else {}
    choices = Space(lists, where, derived, args, visible(fields) | (constants or {}))
    unnamed = macros.check(choices.first_macros, fields, lists)
    # A reference in the same file needs the macros too, and gets the first combination's.
    if choices.first_macros and fields.get("module") is None:
        fields["defines"] = choices.first_macros | (fields.get("defines") or {})
    size = len(choices.points)
    budget = min(size, int(budget or (size if size <= MOST_AT_ONCE else _DEFAULT_BUDGET)))
    search = Search(client, fields, choices, budget, on_variant)
    tuning = yield from calls.with_reference(client, fields, choices.variant(choices.points[0]), search.run())
    notices = macros.without_effect(unnamed, tuning.variants)
    tuning.warnings += notices
    operations.pass_on(notices)
    return tuning


def sweep(client: BaseClient, sizes: Mapping[str, Iterable[Any]], /, **fields: Any) -> Flow[Sweep]:
    """Tune once for each combination of `sizes`. The arguments and expected values may be functions of the sizes."""
    sizes, constants = lists_of(sizes, "sweep"), fields.pop("constants", None) or {}
    if fields.get("space") is not None:  # an iterator would serve only the first size
        fields["space"] = lists_of(fields["space"])
    if fields.get(VARIANTS) is not None:
        fields |= lists_of({VARIANTS: fields[VARIANTS]})
    results = Sweep()
    for values in itertools.product(*sizes.values()):
        size = dict(zip(sizes, values, strict=True))
        sized = {name: fields[name](size) for name in _SIZED_FIELDS if callable(fields.get(name))}
        if isinstance(reference := fields.get("reference"), Mapping):
            sized["reference"] = {
                name: value(size) if name in GEOMETRY and callable(value) else value
                for name, value in reference.items()
            }
        try:
            results.append((size, (yield from tune(client, constants=constants | size, **fields | sized))))
        except Exception as error:
            error.add_note(f"At {reports.settings(size)}" + (f", after these sizes:\n{results}" if results else "."))
            raise
    return results
