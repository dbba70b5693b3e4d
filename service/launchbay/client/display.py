"""Reports as lines and tables, shown as terminal text or as HTML. Whatever a report holds stays text."""

import base64
import html
from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

Tone = Literal["plain", "good", "bad", "warning", "faint", "strong"]

_ANSI = {"good": "1;32", "bad": "1;31", "warning": "33", "faint": "2", "strong": "1"}
_CSS = {
    "good": "color:#1a7f37;font-weight:bold",
    "bad": "color:#cf222e;font-weight:bold",
    "warning": "color:#9a6700",
    "faint": "opacity:.7",
    "strong": "font-weight:bold",
}
_CONTROLS = [*range(0x20), *range(0x7F, 0xA0), *range(0x202A, 0x202F), *range(0x2066, 0x206A), *range(0xD800, 0xE000)]
_ESCAPES = {code: ascii(chr(code))[1:-1] for code in _CONTROLS if chr(code) not in "\n\t"}


class Line(NamedTuple):
    text: str
    tone: Tone = "plain"


class Table(NamedTuple):
    heads: Sequence[str]
    rows: Sequence[Sequence[str]]


Block = Line | Table


class Printable:
    """Shows its report at the prompt and in notebooks."""

    __slots__ = ()

    def report(self) -> list[Block]:
        raise NotImplementedError

    def pictures(self) -> dict[str, str]:
        """SVG documents by their titles, which a notebook shows below the report."""
        return {}

    def __str__(self) -> str:
        return as_text(self.report())

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        return as_html(self.report()) + "".join(_image(title, svg) for title, svg in self.pictures().items())


def inert(text: str) -> str:
    """The text with its control characters spelled out, so that a terminal obeys none of them."""
    return text.replace("\r\n", "\n").translate(_ESCAPES)


def as_text(blocks: Iterable[Block], colour: bool = False) -> str:
    lines = [line for block in blocks for line in (_align(block) if isinstance(block, Table) else [block])]
    return "\n".join(
        f"\x1b[{_ANSI[tone]}m{inert(text)}\x1b[0m" if colour and tone in _ANSI else inert(text) for text, tone in lines
    )


def _align(table: Table) -> list[Line]:
    rows = [[inert(" ".join(cell.split())) for cell in row] for row in (table.heads, *table.rows)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    heads, *body = ("  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
    return [Line(heads, "faint"), *map(Line, body)]


def as_html(blocks: Iterable[Block]) -> str:
    parts = []
    for block in blocks:
        if isinstance(block, Table):
            rows = [_row("th", block.heads), *(_row("td", row) for row in block.rows)]
            parts.append(f"<table>{''.join(rows)}</table>")
        else:
            parts.append(f'<pre style="margin:0;{_CSS.get(block.tone, "")}">{markup_safe(block.text)}</pre>')
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


def _image(title: str, svg: str) -> str:
    """Notebooks that are not trusted drop an <svg>, but keep an <img>."""
    content = base64.b64encode(svg.encode()).decode()
    return f'<div><img alt="{markup_safe(title)}" src="data:image/svg+xml;base64,{content}"></div>'


def _row(tag: str, cells: Sequence[str]) -> str:
    return "<tr>" + "".join(f'<{tag} style="text-align:left">{markup_safe(cell)}</{tag}>' for cell in cells) + "</tr>"


def markup_safe(text: str) -> str:
    return html.escape(inert(text))
