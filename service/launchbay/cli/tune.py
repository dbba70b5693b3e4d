"""`launchbay tune`."""

import itertools
import re
from argparse import Namespace
from pathlib import Path
from typing import Any

from launchbay.cli import ERROR, MISMATCH, SUCCESS, fields, values
from launchbay.cli.connection import connect
from launchbay.cli.console import show, show_json
from launchbay.cli.saving import check_chart, save_chart
from launchbay.client import reports
from launchbay.client.display import Line
from launchbay.client.results import Sweep
from launchbay.client.search.space import GEOMETRY, MACRO
from launchbay.protocol.errors import InvalidRequest, LaunchbayError


def main(options: Namespace) -> int:
    check_chart(options.chart)
    if options.chart and options.sweep:
        raise InvalidRequest(f"--chart {options.chart}: a chart is an SVG file of one size. Leave out --sweep.")
    lists = _sizes(options.sweep)
    for name in lists:
        if _with_sizes(options, {name: 0}) == options:
            raise InvalidRequest(
                f"--sweep {name} would change nothing. Write {{{name}}} for each size, as in 'x=random:{{{name}}}'."
            )
    sizes = [dict(zip(lists, each, strict=True)) for each in itertools.product(*lists.values())]
    requests: list[dict[str, Any]] = [_request(_with_sizes(options, size)) | {"constants": size} for size in sizes]
    sweep = Sweep()
    try:
        with connect(options, requests[0]) as client:
            for size, request in zip(sizes, requests, strict=True):
                sweep.append((size, client.tune(**request)))
    except (LaunchbayError, KeyboardInterrupt):
        if sweep and not options.json:
            show([*sweep.report(), Line(f"stopped at {reports.settings(size)}", "bad")])
        raise
    tuning = sweep[0][1]
    if options.json:
        show_json([{"sizes": size, "tuning": each} for size, each in sweep] if options.sweep else tuning)
    else:
        show((sweep if options.sweep else tuning).report())
    if options.chart:
        save_chart(options.chart, tuning.pictures(options.file.name))
    failed = [each for _, each in sweep if not each]
    if not failed:
        return SUCCESS
    return MISMATCH if any(variant.status == "mismatch" for each in failed for variant in each.variants) else ERROR


def _sizes(words: list[str]) -> dict[str, list[int]]:
    sizes = {}
    for word in words:
        if not re.fullmatch(r"\w+=[0-9]{1,18}(,[0-9]{1,18})*", word):
            raise InvalidRequest(f"--sweep {word} is not a name and its sizes, as in --sweep n=1024,65536.")
        name, _, texts = word.partition("=")
        sizes[name] = list(map(int, values.alternatives(texts)))
    return sizes


def _with_sizes(options: Namespace, size: dict[str, int]) -> Namespace:
    """The options, with each size in the place of its {name}."""

    def fill(value: Any) -> Any:
        if isinstance(value, list):
            return list(map(fill, value))
        if isinstance(value, str):
            return re.sub(r"{(\w+)}", lambda found: str(size.get(found[1], found[0])), value)
        return value

    return Namespace(**{name: fill(value) for name, value in vars(options).items()})


def _request(options: Namespace) -> dict[str, Any]:
    """The keywords of `tune`. An option's text is one value, a list of them, or for the geometry a formula."""
    macros, settings = fields.defines(options), fields.given(options, *fields.TUNABLE)
    formulas = {name: settings.pop(name) for name in GEOMETRY if _is_formula(settings.get(name, ""))}
    space: dict[str, list[Any]] = {"variants": _read_variants(options.variants)} if options.variants else {}
    for texts in (macros, settings):
        for name, text in list(texts.items()):
            if len(items := values.alternatives(text)) > 1:
                if texts is macros:
                    space[MACRO + name] = items
                else:
                    space[name] = [fields.setting(name, item) for item in items]
                del texts[name]
    request = fields.launch(options, macros, settings)
    if "variants" in request:  # the request file's, which --variants replaces
        space = {"variants": _checked(request.pop("variants"), 'the request\'s "variants"')} | space
    if not space and not options.sweep:
        raise InvalidRequest("there is nothing to vary. Give lists, as in -D TILE=8,16 --block 128,256, or --variants.")
    search = {"space": space} | fields.given(options, "where", "budget")
    return request | formulas | search


def _is_formula(text: str) -> bool:
    return not re.fullmatch(r"[0-9xX, ]*", text)


def _read_variants(file: Path) -> list[dict[str, Any]]:
    return _checked(values.json_file(file), str(file))


def _checked(variants: Any, origin: str) -> list[dict[str, Any]]:
    if not isinstance(variants, list) or not variants or not all(isinstance(variant, dict) for variant in variants):
        example = '[{"block": 128}, {"block": 256, "defines": {"TILE": 8}}]'
        raise InvalidRequest(f"{origin} must hold a list of objects, such as {example}.")
    return variants
