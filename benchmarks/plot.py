"""Draw a run as SVG: aakaar's speed over the fastest peer's, with a bar for each case.

Bars grow from 1x on a logarithmic axis, so a loss is as long as the same win.
"""

import math
from collections.abc import Callable, Iterator
from html import escape

from aakaar.bench.table import format_ratio
from peers import FUSED, JIT, PEERS
from results import Case, Run

WIN, LOSS, _INK, _RULE = "#2a6fbb", "#d1495b", "#24292f", "#d8dee4"

_WIDTH, _TOP, _BOTTOM, _ROW, _BAR = 720, 58, 28, 15, 11
_AXIS_LEFT, _AXIS_RIGHT = 250, 560
_SIZE_COLUMN, _RATIO_COLUMN, _PEER_COLUMN = 128, 612, 622


def draw(run: Run) -> str:
    ratios = [
        ratio
        for case in run.cases
        for ours in (JIT, FUSED)
        if (ratio := case.speed_up(PEERS, ours))
    ]
    if not ratios:
        raise ValueError("there is nothing to plot: no case timed both aakaar and a peer")
    low = min(-1, math.floor(math.log2(min(ratios))))
    high = max(1, math.ceil(math.log2(max(ratios))))

    def place(ratio: float) -> float:
        share = (math.log2(ratio) - low) / (high - low)
        return round(_AXIS_LEFT + share * (_AXIS_RIGHT - _AXIS_LEFT), 1)

    bottom = _TOP + _ROW * len(run.cases)
    title = "Speed over the fastest peer on each workload"
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}" height="{bottom + _BOTTOM}" '
        f'viewBox="0 0 {_WIDTH} {bottom + _BOTTOM}" font-family="sans-serif" font-size="11" '
        f'fill="{_INK}">',
        f"<title>{title}</title>",
        '<rect width="100%" height="100%" fill="white"/>',
        _text(10, 20, title, 'font-size="14" font-weight="bold"'),
        _text(10, 38, "Bars: aakaar.jit, red where it is slower. Circles: with no decorator."),
    ]
    for power in range(low, high + 1):
        x, colour = place(2.0**power), _RULE if power else _INK
        parts.append(f'<path d="M{x} {_TOP - 4}V{bottom + 2}" stroke="{colour}"/>')
        label = f"{2**power}x" if power >= 0 else f"1/{2**-power}"
        parts.append(_text(x, bottom + 16, label, 'text-anchor="middle"'))
    for index, case in enumerate(run.cases):
        y = _TOP + _ROW * index
        if index == 0 or run.cases[index - 1].workload is not case.workload:
            parts.append(_text(10, y + _BAR - 1, case.workload.name))
        parts += _case(case, y, place)
    return "\n".join([*parts, "</svg>", ""])


def _case(case: Case, y: int, place: Callable[[float], float]) -> Iterator[str]:
    baseline = y + _BAR - 1
    yield _text(_SIZE_COLUMN, baseline, case.labels[1], 'fill="#656d76"')
    if ratio := case.speed_up(PEERS, JIT):
        left, right = sorted([place(1), place(ratio)])
        fill = f'fill="{WIN if ratio >= 1 else LOSS}"'
        yield f'<rect x="{left}" y="{y}" width="{right - left:.1f}" height="{_BAR}" {fill}/>'
        yield _text(_RATIO_COLUMN, baseline, format_ratio(ratio), f'text-anchor="end" {fill}')
        fastest = min((peer for peer in PEERS if peer in case.seconds), key=case.seconds.get)
        yield _text(_PEER_COLUMN, baseline, fastest.title)
    elif case.failures:
        yield _text(_RATIO_COLUMN, baseline, "failed", f'text-anchor="end" fill="{LOSS}"')
    if ratio := case.speed_up(PEERS, FUSED):
        centre = f'cx="{place(ratio)}" cy="{y + _BAR / 2}"'
        yield f'<circle {centre} r="3" fill="white" stroke="{_INK}"/>'


def _text(x: float, y: float, text: str, style: str = "") -> str:
    return f'<text x="{x}" y="{y}"{style and " "}{style}>{escape(text)}</text>'
