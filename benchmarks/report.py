"""A run as JSON, Markdown and a chart, and a few lines of it for the terminal."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from benchmarks.chart import draw
from benchmarks.rows import Reading, Row

_VERDICTS = {True: "met", False: "NOT met", None: "not measured"}
_TERMINAL_ROWS = 5
_TERMINAL_COLUMNS = 150


@dataclass
class Table:
    name: str
    about: str
    rows: list[Row] = field(default_factory=list)
    seconds: float = 0


def _number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def _cell(reading: Reading, unit: str) -> str:
    return str(reading.problem) if reading.value is None else f"{_number(reading.value)} {unit}"


def _ratios(row: Row) -> dict[str, float]:
    return {peer: ratio for peer in row.peers if (ratio := row.ratio(peer))}


def _line(cells: list[str]) -> str:
    return "| " + " | ".join(cell.replace("|", "\\|").replace("<", "&lt;") for cell in cells) + " |"


def _markdown(table: Table) -> list[str]:
    peers = list(dict.fromkeys(peer for row in table.rows for peer in row.peers))
    heads = ["Work", "Launchbay", *peers, "Ratio", "Target", "Met"]
    lines = [f"## {table.name}", "", table.about, "", _line(heads), "|---" * len(heads) + "|"]
    for row in table.rows:
        cells = [row.work, _cell(row.launchbay, row.unit)]
        cells += [_cell(row.peers[peer], row.unit) if peer in row.peers else "" for peer in peers]
        cells.append(", ".join(f"{_number(ratio)}x {peer}" for peer, ratio in _ratios(row).items()))
        cells.append("; ".join(target.text for target in row.targets))
        cells.append("; ".join(_VERDICTS[target.met] for target in row.targets))
        lines.append(_line(cells))
    notes = [f"- {row.work}: {row.note}" for row in table.rows if row.note]
    return [*lines, "", *notes, ""] if notes else [*lines, ""]


def _record(table: Table) -> dict[str, Any]:
    return asdict(table) | {"rows": [asdict(row) | {"ratios": _ratios(row), "met": row.met} for row in table.rows]}


def write(folder: Path, facts: dict[str, str], tables: list[Table]) -> None:
    (folder / "results.json").write_text(json.dumps({"run": facts, "suites": list(map(_record, tables))}, indent=1))
    lines = ["# Benchmarks", "", *(f"- {name}: {fact}" for name, fact in facts.items()), ""]
    lines += ["Times are medians, and every result was checked. A ratio above 1 means that Launchbay is ahead.", ""]
    for table in tables:
        lines += _markdown(table)
    (folder / "results.md").write_text("\n".join(lines))
    charted = [
        row for table in tables if table.name not in ("wide", "accuracy", "nvcc", "recorded") for row in table.rows
    ]
    compared = [(row.work, _ratios(row)) for row in charted if row.unit != "us" and _ratios(row)]
    (folder / "results.svg").write_text(draw(compared, f"{facts['Devices']}; {facts['Host']}"))


def summary(table: Table) -> str:
    """Of a long table, only the rows that most need attention."""
    rows = table.rows
    if len(rows) > _TERMINAL_ROWS:
        rows = sorted(rows, key=lambda row: (not row.launchbay.failed, row.met is not False, [*_ratios(row).values()]))
    targets = [target.met for row in table.rows for target in row.targets]
    lines = [
        f"{table.name}: {len(rows)} rows in {table.seconds:.0f} s, {targets.count(True)}/{len(targets)} targets met"
    ]
    for row in rows[:_TERMINAL_ROWS]:
        peers = "".join(f", {peer} {_cell(reading, row.unit).partition(':')[0]}" for peer, reading in row.peers.items())
        mark = "!" if row.met is False or row.launchbay.failed else " "
        lines.append(f"{mark} {row.work}: {_cell(row.launchbay, row.unit)}{peers}"[:_TERMINAL_COLUMNS])
    return "\n".join(lines)
