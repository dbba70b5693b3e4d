"""Pictures of results as SVG, for notebooks and for `--chart`: arrays, rooflines and rankings."""

import base64
import math
import struct
import zlib
from collections.abc import Iterable, Sequence

import numpy as np

from launchbay.client import reports
from launchbay.client.arrays import Array
from launchbay.client.display import markup_safe
from launchbay.protocol.results import Benchmark, Mismatch, TuneResult

_GOOD, _OTHER, _BAD, _INK, _ACCENT, _RULE = "#1a7f37", "#8c959f", "#cf222e", "#1f2328", "#3558d6", "#e4e7ee"
_ROW, _BAR, _CHARACTER, _MARGIN, _LONGEST_BAR, _VALUE_ROOM = 24, 16, 7.3, 16, 420, 150
_LEFT, _TOP, _WIDTH, _HEIGHT = 72, 36, 560, 220  # of the area that a plot's data are drawn in
_RAMP = np.array([[24, 32, 88], [42, 104, 176], [56, 178, 170], [250, 240, 160]])
_NOT_FINITE = 150
_MOST_ROWS = 50


def _svg(width: float, height: float, shapes: Iterable[str]) -> str:
    size = f'width="{width:.0f}" height="{height:.0f}"'
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="monospace" font-size="12">'
    return "\n".join([opening, f'<rect {size} fill="white"/>', *shapes, "</svg>\n"])


def _text(x: float, y: float, text: str, colour: str = _INK, anchor: str = "start") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" fill="{colour}" text-anchor="{anchor}">{markup_safe(text)}</text>'


def _line(points: Iterable[tuple[float, float]], colour: str, fill: str = "none") -> str:
    places = " ".join(f"{x:.1f},{y:.1f}" for x, y in points)
    return f'<polyline points="{places}" stroke="{colour}" stroke-width="1.5" fill="{fill}" fill-opacity=".35"/>'


def _dot(x: float, y: float, colour: str) -> str:
    return f'<circle cx="{x:.1f}" cy="{y:.1f}" r="5" fill="{colour}" stroke="white"/>'


def stacked(pictures: Sequence[str]) -> str:
    """Several of this module's pictures as one."""
    shapes, width, height = [], 0, 0
    for picture in pictures:
        own_width, own_height = (int(picture.split(f'{side}="', 1)[1].split('"', 1)[0]) for side in ("width", "height"))
        shapes.append(f'<g transform="translate(0 {height})">{picture}</g>')
        width, height = max(width, own_width), height + own_height
    return pictures[0] if len(pictures) == 1 else _svg(width, height, shapes)


def ranking(tuning: TuneResult, subject: str) -> str:
    title = f"{subject}: median time, shorter is better"
    variants = tuning.variants[:_MOST_ROWS]
    labels = reports.labels(variants)
    times = [v.benchmark.median_us if v.benchmark and v.status == "ok" else None for v in variants]
    slowest = max(filter(None, times), default=1)
    left = round(max(map(len, labels), default=0) * _CHARACTER) + 2 * _MARGIN
    shapes = [_text(_MARGIN, _ROW, title)]
    for row, (variant, label, time) in enumerate(zip(variants, labels, times, strict=True)):
        y = (row + 2) * _ROW + _MARGIN // 2
        shapes.append(_text(_MARGIN, y, label))
        if time is None:
            shapes.append(_text(left, y, variant.status, _BAD))
            continue
        length = max(1, round(time / slowest * _LONGEST_BAR))
        colour = _OTHER if row else _GOOD
        shapes.append(f'<rect x="{left}" y="{y - _BAR + 4}" width="{length}" height="{_BAR}" fill="{colour}"/>')
        shapes.append(_text(left + length + 6, y, reports.duration(time)))
    width = max(left + _LONGEST_BAR + _VALUE_ROOM, round(len(title) * _CHARACTER) + 2 * _MARGIN)
    return _svg(width, (len(labels) + 2) * _ROW + _MARGIN // 2, shapes)


def roofline(timed: Benchmark | None, subject: str) -> str | None:
    """None without both rates. Where the arithmetic's peak is not known, only the memory's roof is drawn."""
    if not (timed and timed.flops_per_second and timed.bytes_per_second and timed.peak_bytes_per_second):
        return None
    # All of these are powers of ten.
    rate, bandwidth = math.log10(timed.flops_per_second), math.log10(timed.peak_bytes_per_second)
    intensity = rate - math.log10(timed.bytes_per_second)
    peak = math.log10(timed.peak_flops_per_second) if timed.peak_flops_per_second else None
    ridge = intensity + 1 if peak is None else peak - bandwidth
    left, right = math.floor(min(intensity, ridge) - 1), math.ceil(max(intensity, ridge) + 1)
    roof = [(x, bandwidth + min(x, math.inf if peak is None else ridge)) for x in (left, ridge, right)]
    bottom, top = math.floor(min(rate - 0.2, roof[0][1])), math.ceil(max(rate, roof[-1][1]) + 0.3)

    def place(x: float, y: float) -> tuple[float, float]:
        return _LEFT + _WIDTH * (x - left) / (right - left), _TOP + _HEIGHT * (top - y) / (top - bottom)

    shapes = [_text(_MARGIN, _ROW - 4, f"{subject}: GFLOP/s against operations per byte")]
    for x in range(left, right + 1, 1 + (right - left) // 8):
        shapes.append(_line([place(x, bottom), place(x, top)], _RULE))
        shapes.append(_text(place(x, 0)[0], _TOP + _HEIGHT + _MARGIN, f"{10.0**x:g}", _OTHER, "middle"))
    for y in range(bottom, top + 1, 1 + (top - bottom) // 8):
        shapes.append(_line([place(left, y), place(right, y)], _RULE))
        shapes.append(_text(_LEFT - 6, place(0, y)[1] + 4, f"{10.0 ** (y - 9):g}", _OTHER, "end"))
    shapes += [_line([place(*corner) for corner in roof], _ACCENT), _dot(*place(intensity, rate), _GOOD)]
    notes = reports.rates(timed)
    shapes += [_text(_MARGIN, _TOP + _HEIGHT + (2 + row) * 20, note) for row, note in enumerate(notes)]
    width = max(_LEFT + _WIDTH, max(map(len, notes)) * _CHARACTER) + 2 * _MARGIN
    return _svg(width, _TOP + _HEIGHT + (2 + len(notes)) * 20, shapes)


def array(name: str, values: Array, mismatches: Sequence[Mismatch]) -> str:
    """A line, or a heat map whose columns are the last axis. Complex values are drawn by magnitude."""
    columns = next((length for length in reversed(values.shape) if length > 1), 1)
    with np.errstate(all="ignore"):
        grid = (np.abs(values) if values.dtype.kind == "c" else values).reshape(-1, columns).astype(np.float64)
    finite = np.isfinite(grid)
    grid[~finite] = np.nan
    low, high = np.fmin.reduce(grid, axis=None), np.fmax.reduce(grid, axis=None)
    half_span = high / 2 - low / 2  # the whole span may overflow
    shares = (grid / 2 - low / 2) / half_span if half_span > 0 else np.where(finite, 0.5, np.nan)

    shapes = [_plot(shares[0]) if len(grid) == 1 else _heat_map(shares)]
    for mismatch in mismatches:
        row, column = divmod(int(np.ravel_multi_index(mismatch.index, values.shape)), columns)
        down = 1 - np.nan_to_num(shares[0, column], nan=0.5) if len(grid) == 1 else (row + 0.5) / len(grid)
        shapes.append(_dot(_MARGIN + _WIDTH * (column + 0.5) / columns, _TOP + _HEIGHT * down, _BAD))
    title = f"{name}: {values.dtype.name} {list(values.shape)}"
    if finite.any():
        title += ", from {} to {}".format(*_ends(values, float(low), float(high)))
    if not finite.all():
        title += f", {finite.size - np.count_nonzero(finite):,} not finite"
    width = max(_WIDTH, len(title) * _CHARACTER) + 2 * _MARGIN
    return _svg(width, _TOP + _HEIGHT + _MARGIN, [_text(_MARGIN, _ROW, title), *shapes])


def _ends(values: Array, low: float, high: float) -> tuple[object, object]:
    """A range's ends, with digits enough to tell them apart."""
    if values.dtype.kind in "iub":
        return int(values.min()), int(values.max())
    shared = math.log10(max(abs(low), abs(high)) / (high - low)) if 0 < high - low < math.inf else 0
    digits = min(4 + max(0, math.ceil(shared)), 17)
    return f"{low:.{digits}g}", f"{high:.{digits}g}"


def _plot(shares: Array) -> str:
    """Each column spans the least and the greatest of its values, so that no spike is lost."""
    count = min(len(shares), _WIDTH)
    starts = np.arange(count) * len(shares) // count
    across = _MARGIN + _WIDTH * (np.arange(count) + 0.5) / count
    upper, lower = (
        [(x, _TOP + _HEIGHT * (1 - y)) for x, y in zip(across, edge.reduceat(shares, starts), strict=True) if y == y]
        for edge in (np.fmax, np.fmin)
    )
    return _line([*upper, *reversed(lower)], _ACCENT, _ACCENT)


def _heat_map(shares: Array) -> str:
    """An array with more rows or columns than the picture has is sampled."""
    picks = [np.arange(most) * length // most for length, most in zip(shares.shape, (_HEIGHT, _WIDTH), strict=True)]
    sample = shares[np.ix_(*picks)]
    channels = [np.interp(sample, np.linspace(0, 1, len(_RAMP)), stops) for stops in _RAMP.T]
    pixels = np.nan_to_num(np.stack(channels, axis=-1), nan=_NOT_FINITE).astype(np.uint8)
    content = base64.b64encode(_png(pixels)).decode()
    return (
        f'<image x="{_MARGIN}" y="{_TOP}" width="{_WIDTH}" height="{_HEIGHT}" href="data:image/png;base64,{content}"/>'
    )


def _png(pixels: Array) -> bytes:
    height, width, _ = pixels.shape
    rows = np.pad(pixels.reshape(height, -1), ((0, 0), (1, 0)))  # each starts with its filter, 0 for none
    chunks = [b"IHDR" + struct.pack(">IIBBxxx", width, height, 8, 2), b"IDAT" + zlib.compress(rows.tobytes()), b"IEND"]
    framed = (struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) for chunk in chunks)
    return b"\x89PNG\r\n\x1a\n" + b"".join(framed)
