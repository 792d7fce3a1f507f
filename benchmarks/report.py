"""Tables for the terminal and for the manual, and a chart."""

import math
from collections.abc import Iterable, Mapping, Sequence
from html import escape

_COLOURS = "#0b6e99", "#c8553d"
_LEFT, _WIDTH, _BAR = 250, 440, 13


def figure(value: object) -> str:
    if not isinstance(value, float):
        return str(value)
    return f"{value:,.0f}" if value >= 100 else f"{value:#.3g}".rstrip(".")


def table(title: str, headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    print(f"\n{title}\n\n| {' | '.join(headings)} |\n|{'---|' * len(headings)}")
    for row in rows:
        print(f"| {' | '.join(map(figure, row))} |", flush=True)


def chart(pairs: Mapping[str, tuple[float, float]]) -> str:
    """SVG: our seconds and the incumbent's, on a logarithmic scale."""
    values = [value for pair in pairs.values() for value in pair]
    low, high = math.floor(math.log10(min(values))), math.ceil(math.log10(max(values)))
    height = 60 + 3 * _BAR * len(pairs)

    def x(value: float) -> float:
        return round(_LEFT + _WIDTH * (math.log10(value) - low) / (high - low), 1)

    def text(left: float, top: float, words: str, style: str = "") -> str:
        return f'<text x="{left}" y="{top}" {style}>{escape(words)}</text>'

    parts = ['<rect width="100%" height="100%" fill="white"/>']
    for number, name in enumerate(["ovn-lb-provider", "ovn-octavia-provider"]):
        parts.append(text(_LEFT + 130 * number, 18, name, f'fill="{_COLOURS[number]}"'))
    for tick in (10.0**power for power in range(low, high + 1)):
        parts.append(f'<path d="M{x(tick)} 28V{height - 25}" stroke="#ddd"/>')
        parts.append(text(x(tick), height - 10, f"{tick:g} s", 'text-anchor="middle"'))
    for row, (label, pair) in enumerate(pairs.items()):
        top = 35 + 3 * _BAR * row
        parts.append(text(_LEFT - 8, top + _BAR + 4, label, 'text-anchor="end"'))
        for number, value in enumerate(pair):
            middle = top + _BAR * number + _BAR // 2
            stroke = f'stroke="{_COLOURS[number]}" stroke-width="{_BAR - 1}"'
            parts.append(f'<path d="M{_LEFT} {middle}H{x(value)}" {stroke}/>')
            parts.append(text(x(value) + 4, middle + 4, figure(value)))
    head = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{_LEFT + _WIDTH + 50}" height="{height}"'
    )
    return "\n".join([f'{head} font-family="sans-serif" font-size="12">', *parts, "</svg>\n"])
