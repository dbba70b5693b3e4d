"""Reads the reports of compute-sanitizer and Nsight Compute."""

import csv
import math
import re
from pathlib import PurePath
from typing import Any

_PREFIX = "========="
_TRIPLE = r"\((\d+),(\d+),(\d+)\)"
_THREAD = re.compile(rf"thread {_TRIPLE}", re.IGNORECASE)
_BLOCK = re.compile(rf"block {_TRIPLE}", re.IGNORECASE)
_PLACE = re.compile(r" in (\S[^:\n]*):(\d+)$", re.MULTILINE)
_CLEAN = re.compile(r"SUMMARY: 0 (errors|hazards)")
_KINDS = (
    (re.compile(r"is misaligned"), "misaligned"),
    (re.compile(r"^Invalid __\w+__ read"), "invalid_read"),
    (re.compile(r"^Invalid __\w+__ write"), "invalid_write"),
    (re.compile(r"^Invalid __\w+__ atomic"), "invalid_atomic"),
    (re.compile(r"hazard|Race reported"), "race"),
    (re.compile(r"^Barrier error"), "barrier"),
)


def _triple(pattern: re.Pattern[str], text: str) -> list[int] | None:
    found = pattern.search(text)
    return [int(number) for number in found.groups()] if found else None


def findings(report: str) -> list[dict[str, Any]]:
    """A finding is a paragraph that names a thread."""
    text = "\n".join(line.removeprefix(_PREFIX).strip() for line in report.splitlines() if line.startswith(_PREFIX))
    found = []
    for paragraph in text.removeprefix("COMPUTE-SANITIZER\n").split("\n\n"):
        if thread := _triple(_THREAD, paragraph):
            place = _PLACE.search(paragraph)
            found.append(
                {
                    "kind": next((kind for pattern, kind in _KINDS if pattern.search(paragraph)), "error"),
                    "file": PurePath(place[1]).name if place else None,
                    "line": int(place[2]) if place else None,
                    "thread": thread,
                    "block": _triple(_BLOCK, paragraph),
                    "message": paragraph.partition("\n")[0].rstrip(" :."),
                    "report": paragraph,
                }
            )
    return found


def is_clean(report: str) -> bool:
    return bool(_CLEAN.search(report))


def _number(text: str) -> float | None:
    try:
        value = float(text.replace(",", ""))
    except ValueError:
        return None
    return value if math.isfinite(value) else None


def profiled_launches(report: str) -> list[dict[str, Any]]:
    """Each launch's `kernel` and its metrics, from CSV with a row of names and a row of units."""
    rows = list(csv.DictReader(line for line in report.splitlines() if line.startswith('"')))
    launches = []
    for row in rows[1:]:
        numbers = {
            name: _number(text) for name, text in row.items() if name and "__" in name and "attribute" not in name
        }
        launches.append({"kernel": row["Kernel Name"]} | {name: n for name, n in numbers.items() if n is not None})
    return launches
