"""`launchbay tune`."""

import itertools
from argparse import Namespace
from collections.abc import Mapping
from math import prod
from pathlib import Path
from typing import Any

from launchbay.cli import ERROR, MISMATCH, SUCCESS, chart, fields, values
from launchbay.cli.connection import connect
from launchbay.cli.console import show, show_json
from launchbay.client import files, reports
from launchbay.protocol.errors import InvalidRequest
from launchbay.protocol.results import Variant

_MAX_VARIANTS = 1024


def main(options: Namespace) -> int:
    if options.chart and options.chart.suffix.lower() != ".svg":
        raise InvalidRequest(f"--chart {options.chart}: a chart is an SVG file, so its name must end in .svg.")
    macros, macro_lists = _separate(fields.defines(options))
    settings, setting_lists = _separate(fields.given(options, *fields.TUNABLE))
    axes = [_read_variants(options.variants)] if options.variants else []
    axes += [[{"defines": {name: text}} for text in texts] for name, texts in macro_lists.items()]
    axes += [[{name: fields.setting(name, text)} for text in texts] for name, texts in setting_lists.items()]
    variants = _combine(axes)
    if _reference_shares_the_file(options):
        macros |= {name: texts[0] for name, texts in macro_lists.items()}  # without which the file may not compile
    request = fields.launch(options, macros, settings)
    finished: list[Variant] = []

    with connect(options, request) as (client, progress):

        def on_variant(variant: Variant) -> None:
            finished.append(variant)
            label = f"{len(finished)} of {len(variants)}: {reports.settings(variant.settings)} {variant.status}"
            progress.update(label, len(finished), len(variants))

        progress.update(f"0 of {len(variants)}", 0, len(variants))
        tuning = client.tune(**request, variants=variants, on_variant=on_variant)
    if options.json:
        show_json(tuning)
    else:
        show(tuning.report())
    if options.chart:
        options.chart.parent.mkdir(parents=True, exist_ok=True)
        options.chart.write_text(chart.svg(tuning, options.file.name), encoding="utf-8")
    if tuning.best:
        return SUCCESS
    return MISMATCH if any(variant.status == "mismatch" for variant in tuning.variants) else ERROR


def _reference_shares_the_file(options: Namespace) -> bool:
    """Whether the reference is in the tuned file, and is none of the kernels being tuned."""
    if options.reference or not options.reference_kernel or not options.kernel:
        return False
    return options.reference_kernel not in values.alternatives(options.kernel)


def _separate(texts: Mapping[str, str]) -> tuple[dict[str, str], dict[str, list[str]]]:
    """The options that have one value, and those that have a list."""
    lists = {name: items for name, text in texts.items() if len(items := values.alternatives(text)) > 1}
    return {name: text for name, text in texts.items() if name not in lists}, lists


def _read_variants(file: Path) -> list[dict[str, Any]]:
    variants = values.json(files.text(file), file)
    if not isinstance(variants, list) or not variants or not all(isinstance(variant, dict) for variant in variants):
        example = '[{"block": 128}, {"block": 256, "defines": {"TILE": 8}}]'
        raise InvalidRequest(f"{file} must hold a list of objects, such as {example}.")
    return variants


def _combine(axes: list[list[dict[str, Any]]]) -> list[dict[str, Any]]:
    if not axes:
        raise InvalidRequest("there is nothing to vary. Give lists, as in -D TILE=8,16 --block 128,256, or --variants.")
    count = prod(map(len, axes))
    if count > _MAX_VARIANTS:
        raise InvalidRequest(f"the lists make {count:,} variants, and the limit is {_MAX_VARIANTS:,}. Shorten them.")
    variants = []
    for choices in itertools.product(*axes):
        variant: dict[str, Any] = {}
        for choice in choices:
            variant = _merge(variant, choice)
        variants.append(variant)
    return variants


def _merge(variant: dict[str, Any], choice: dict[str, Any]) -> dict[str, Any]:
    merged = variant | choice
    for name in variant.keys() & choice.keys():
        if not (isinstance(variant[name], dict) and isinstance(choice[name], dict)):
            raise InvalidRequest(f"{name} is varied both by the variants file and by a list. Keep one of the two.")
        merged[name] = _merge(variant[name], choice[name])
    return merged
