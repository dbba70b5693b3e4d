"""`tune` and `sweep`. A search sends its variants in rounds, each chosen from the times of those before."""

import contextlib
import itertools
import time
from collections.abc import Callable, Iterable, Mapping
from numbers import Integral
from typing import Any

from launchbay.client import calls, reports
from launchbay.client.base import BaseClient, Flow
from launchbay.client.progress import Progress
from launchbay.client.results import Sweep, Tuning
from launchbay.client.search.proposals import Proposer
from launchbay.client.search.space import GEOMETRY, VARIANTS, Function, Settings, Space
from launchbay.protocol.errors import InvalidRequest
from launchbay.protocol.results import Notice, Variant, rank

_MOST_AT_ONCE = 1024  # the server's limit, and the largest space that is tried in full unless a budget says otherwise
_DEFAULT_BUDGET = 300
_ROUNDS = 6
_SIZED_FIELDS = ("args", "arrays", "globals", "expect", "defines", "benchmark")


def tune(
    client: BaseClient,
    /,
    *,
    space: Mapping[str, Iterable[Any]] | None = None,
    where: Function | str | None = None,
    budget: int | None = None,
    constants: Settings | None = None,
    on_variant: Callable[[Variant], object] | None = None,
    **fields: Any,
) -> Flow[Tuning]:
    """Rank the `variants` of a launch, or search the product of the lists in `space`.

    `where` keeps some combinations, and `budget` is the most to try. `where` and the geometry may be functions of the
    settings, to which `constants` are added. `on_variant` is called with each variant as it finishes.
    """
    derived = {name: fields.pop(name) for name in GEOMETRY if callable(fields.get(name))}
    if space is None and where is None and budget is None and not derived:
        return (yield from calls.tune_variants(client, on_variant=on_variant, **fields))
    if not isinstance(space, Mapping | None):
        raise InvalidRequest('give the space as lists by name, such as {"TILE": [8, 16]}.')
    if not isinstance(budget, Integral | None):
        raise InvalidRequest(f"the budget is {budget!r}. Give a whole number of variants.")
    if budget is not None and budget < 1:
        raise InvalidRequest(f"the budget is {budget}, but at least one variant must be tried.")
    lists = ({VARIANTS: fields.pop(VARIANTS)} if VARIANTS in fields else {}) | dict(space or {})
    args = fields["args"] if isinstance(fields.get("args"), Mapping) else {}
    known = {name: fields[name] for name in GEOMETRY if name in fields} | args | (fields.get("defines") or {})
    choices = Space(lists, where, derived, args, known | (constants or {}))
    # A reference in the same file needs the macros too, and gets the first combination's.
    if choices.first_macros and fields.get("module") is None:
        fields["defines"] = choices.first_macros | (fields.get("defines") or {})
    size = len(choices.points)
    budget = min(size, budget or (size if size <= _MOST_AT_ONCE else _DEFAULT_BUDGET))
    with contextlib.closing(Progress()) as progress:
        return (yield from _search(client, fields, choices, budget, progress, on_variant))


def _search(
    client: BaseClient,
    fields: dict[str, Any],
    space: Space,
    budget: int,
    progress: Progress,
    on_variant: Callable[[Variant], object] | None,
) -> Flow[Tuning]:
    started = time.monotonic()
    proposer = Proposer(space.points) if budget < len(space.points) else None
    times: dict[int, float | None] = {}
    tried: list[Variant] = []
    warnings: dict[str, Notice] = {}
    finished = itertools.count(1)

    def report(variant: Variant) -> None:
        variant.index, done = chosen[variant.index], next(finished)
        progress.update(f"{done} of {budget}: {reports.settings(variant.settings)} {variant.status}", done, budget)
        if on_variant:
            on_variant(variant)

    progress.update(f"0 of {budget}", 0, budget)
    while left := min(budget - len(times), _MOST_AT_ONCE):
        if proposer:
            chosen = proposer.propose(times, min(left, -(-budget // _ROUNDS)))
        else:
            chosen = list(range(len(times), len(times) + left))
        variants = [space.variant(space.points[index]) for index in chosen]
        tuning = yield from calls.tune_variants(client, on_variant=report, variants=variants, **fields)
        for variant in tuning.variants:
            variant.index = chosen[variant.index]
            times[variant.index] = variant.benchmark.median_us if variant.benchmark else None
        tried += tuning.variants
        warnings |= {warning.message: warning for warning in tuning.warnings}
    total_ms = round(1000 * (time.monotonic() - started), 3)
    return Tuning(*rank(tried), list(warnings.values()), total_ms, tuning.seeds, len(space.points))


def sweep(client: BaseClient, sizes: Mapping[str, Iterable[Any]], /, **fields: Any) -> Flow[Sweep]:
    """Tune once for each combination of `sizes`. The arguments and expected values may be functions of the sizes."""
    fields |= {"space": {name: list(values) for name, values in fields["space"].items()}} if "space" in fields else {}
    results = Sweep()
    for values in itertools.product(*sizes.values()):
        size = dict(zip(sizes, values, strict=True))
        sized = {name: fields[name](size) for name in _SIZED_FIELDS if callable(fields.get(name))}
        results.append((size, (yield from tune(client, constants=size, **fields | sized))))
    return results
