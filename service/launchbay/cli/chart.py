"""A tuning's ranking as an SVG bar chart."""

from launchbay.client import reports
from launchbay.client.display import markup_safe
from launchbay.protocol.results import TuneResult

_ROW, _BAR, _CHARACTER, _MARGIN, _LONGEST_BAR, _VALUE_ROOM = 24, 16, 7.3, 16, 420, 150
_MOST_ROWS = 50
_BEST, _OTHER, _FAILED, _INK = "#1a7f37", "#8c959f", "#cf222e", "#1f2328"


def svg(tuning: TuneResult, subject: str) -> str:
    title = f"{subject}: median time, shorter is better"
    variants = tuning.variants[:_MOST_ROWS]
    labels = reports.labels(variants)
    times = [v.benchmark.median_us if v.benchmark and v.status == "ok" else None for v in variants]
    slowest = max(filter(None, times), default=1)
    left = round(max(map(len, labels), default=0) * _CHARACTER) + 2 * _MARGIN
    shapes = [_text(_MARGIN, _ROW, title, _INK)]
    for row, (variant, label, time) in enumerate(zip(variants, labels, times, strict=True)):
        y = (row + 2) * _ROW + _MARGIN // 2
        shapes.append(_text(_MARGIN, y, label, _INK))
        if time is None:
            shapes.append(_text(left, y, variant.status, _FAILED))
            continue
        length = max(1, round(time / slowest * _LONGEST_BAR))
        colour = _OTHER if row else _BEST
        shapes.append(f'<rect x="{left}" y="{y - _BAR + 4}" width="{length}" height="{_BAR}" fill="{colour}"/>')
        shapes.append(_text(left + length + 6, y, reports.duration(time), _INK))
    width = max(left + _LONGEST_BAR + _VALUE_ROOM, round(len(title) * _CHARACTER) + 2 * _MARGIN)
    height = (len(labels) + 2) * _ROW + _MARGIN // 2
    size = f'width="{width}" height="{height}"'
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="monospace" font-size="12">'
    return "\n".join([opening, f'<rect {size} fill="white"/>', *shapes, "</svg>\n"])


def _text(x: int, y: int, text: str, colour: str) -> str:
    return f'<text x="{x}" y="{y}" fill="{colour}">{markup_safe(text)}</text>'
