"""Ratios to the peers as SVG bars, on a logarithmic axis."""

import math
from html import escape
from itertools import cycle

_WIDTH, _LEFT, _RIGHT, _TOP = 960, 400, 130, 64
_BAR, _GAP = 17, 12
_COLOURS = ("#0072b2", "#009e73", "#e69f00", "#cc79a7", "#56b4e9", "#d55e00", "#777777")


def _text(x: float, y: float, words: str, style: str = "") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" {style}>{escape(words)}</text>'


def draw(groups: list[tuple[str, dict[str, float]]], caption: str) -> str:
    """Each group is a piece of work with its ratio to each peer."""
    ratios = [ratio for _, by_peer in groups for ratio in by_peer.values()]
    peers = dict.fromkeys(peer for _, by_peer in groups for peer in by_peer)
    colours = dict(zip(peers, cycle(_COLOURS)))
    low, high = math.log10(min([0.5, *ratios])), math.log10(max([10, *ratios]))
    bottom = _TOP + _BAR * len(ratios) + _GAP * len(groups)

    def place(ratio: float) -> float:
        return _LEFT + (math.log10(ratio) - low) / (high - low) * (_WIDTH - _LEFT - _RIGHT)

    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {_WIDTH} {bottom + 30}" role="img" '
        'font-family="sans-serif" font-size="12" fill="#222">',
        "<title>Launchbay's speed as a multiple of each alternative's</title>",
        '<rect width="100%" height="100%" fill="#fff"/>',
        _text(16, 26, "Launchbay's speed as a multiple of each alternative's", 'font-size="16" font-weight="bold"'),
        _text(16, 45, caption, 'fill="#666"'),
    ]
    for power in range(math.ceil(low), math.floor(high) + 1):
        x = place(10**power)
        parts.append(f'<path d="M{x:.1f} {_TOP - 6}V{bottom}" stroke="{"#ddd" if power else "#222"}"/>')
        parts.append(_text(x, bottom + 16, f"{10**power:g}x", 'text-anchor="middle"'))
    y = _TOP
    for work, by_peer in groups:
        parts.append(_text(_LEFT - 12, y + _BAR * len(by_peer) / 2 + 3, work, 'text-anchor="end"'))
        for peer, ratio in by_peer.items():
            start, end = sorted((place(1), place(ratio)))
            parts.append(
                f'<rect x="{start:.1f}" y="{y}" width="{end - start:.1f}" height="{_BAR - 3}" fill="{colours[peer]}"/>'
            )
            parts.append(_text(end + 5, y + 11, f"{ratio:.3g}x {peer}"))
            y += _BAR
        y += _GAP
    return "\n".join([*parts, "</svg>", ""])
