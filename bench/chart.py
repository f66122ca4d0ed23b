"""Pushes per CPU-second as an SVG bar chart, on a background of its own so that it reads in any theme."""

from collections.abc import Iterator, Sequence
from html import escape

from bench.relay import OURS
from bench.report import SenderCost
from bench.sink import PROVIDERS

_WIDTH, _MARGIN, _BARS_START, _LONGEST_BAR, _ROW = 720, 20, 250, 385, 24
_STYLE = """
text { font: 13px system-ui, sans-serif; fill: #1f2328 }
.strong { font-weight: 600 } .title { font-size: 16px }
.paper { fill: #fff } .bar { fill: #8c959f } .ours { fill: #0969da }
@media (prefers-color-scheme: dark) {
  text { fill: #e6edf3 } .paper { fill: #0d1117 } .bar { fill: #6e7681 } .ours { fill: #58a6ff }
}
"""
_TITLE = "Pushes per CPU-second"


def draw(costs: Sequence[SenderCost]) -> str:
    parts = [
        _text(_MARGIN, 32, _TITLE, "strong title"),
        _text(_MARGIN, 52, "More is better. Each service has its own scale."),
    ]
    y = 52
    for provider, name in PROVIDERS.items():
        group = sorted((cost for cost in costs if cost.provider == provider), key=lambda c: c.microseconds)
        y += _ROW + 12
        parts.append(_text(_MARGIN, y, name, "strong"))
        for cost in group:
            y += _ROW
            parts += _bar(cost, y, group[0].per_cpu_second)
    height = y + _MARGIN
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {_WIDTH} {height}" width="{_WIDTH}">',
            f"<title>{_TITLE}</title><style>{_STYLE}</style>",
            f'<rect class="paper" width="{_WIDTH}" height="{height}" rx="6"/>',
            *parts,
            "</svg>\n",
        ]
    )


def _bar(cost: SenderCost, y: int, best: float) -> Iterator[str]:
    length = round(_LONGEST_BAR * cost.per_cpu_second / best)
    colour, weight = ("ours", "strong") if cost.sender == OURS else ("bar", "")
    yield _text(_MARGIN + 12, y, cost.sender, weight)
    yield f'<rect class="{colour}" x="{_BARS_START}" y="{y - 13}" width="{length}" height="17" rx="2"/>'
    yield _text(_BARS_START + length + 8, y, f"{cost.per_cpu_second:,.0f}", weight)


def _text(x: int, y: int, text: str, classes: str = "") -> str:
    return f'<text class="{classes}" x="{x}" y="{y}">{escape(text)}</text>'
