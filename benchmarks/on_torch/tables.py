"""A run as Markdown: the targets, then a table for each measure."""

import statistics
from collections.abc import Sequence

from aakaar.bench.table import format_ratio, format_size, format_table
from on_torch.architectures import ARCHITECTURES, MAIN, Architecture
from on_torch.records import FIRST_CALL, MEASURES, TORCH_SHARE_TARGET, Measure, Row, Run
from report import format_time, remarks

_ABSENT = "-"
_NAMED_SHARE = 0.002  # A kernel that takes less is not named.
_LEGEND = (
    "Times are medians. *speed* is the rival's time over aakaar's: above 1, aakaar is faster. "
    "*in PyTorch* is the share of aakaar's time that PyTorch's kernels take; its mean is "
    "arithmetic. A target is met only if every model of the list has every figure."
)


def render(run: Run, notes: Sequence[str] = ()) -> str:
    others = [each for each in ARCHITECTURES.values() if each not in MAIN]
    sections = [
        *_group("The main models", MAIN, run),
        *_group("Other architectures", others, run),
        _LEGEND,
        remarks(list(run.rows.values()), notes),
        run.setting,
    ]
    return "\n\n".join(section for section in sections if section)


def _group(title: str, architectures: Sequence[Architecture], run: Run) -> list[str]:
    found = {measure: run.select(architectures, measure) for measure in MEASURES.values()}
    if not any(found.values()):
        return []
    summary = [_speed_line(measure, rows, len(architectures)) for measure, rows in found.items()]
    profiled = [rows for measure, rows in found.items() if measure != FIRST_CALL and rows]
    shares = _share_line([r for rows in profiled for r in rows], len(profiled) * len(architectures))
    header = ["measure", "target", "geometric mean", "worst", "worst on", "verdict"]
    tables = [_table(measure, rows) for measure, rows in found.items() if rows]
    return [f"## {title}", format_table(header, [*summary, shares]), *tables]


def _speed_line(measure: Measure, rows: Sequence[Row], models: int) -> list[str]:
    rivals = " and ".join(rival.title for rival in measure.rivals)
    title = f"{measure.title} over {'the faster of ' * (len(measure.rivals) > 1)}{rivals}"
    target = f"{measure.mean_target:g}x"
    if measure.worst_target:
        target += f", none under {measure.worst_target:g}x"
    timed = [row for row in rows if row.speed]
    if not timed:
        return _unmeasured(title, target, rows)
    mean = statistics.geometric_mean(row.speed for row in timed)
    worst = min(timed, key=lambda row: row.speed)
    is_met = mean >= measure.mean_target and worst.speed >= (measure.worst_target or 0)
    whole = sum(all(rival in row.seconds for rival in measure.rivals) for row in timed)
    figures = [format_ratio(mean), format_ratio(worst.speed), worst.workload.name]
    return [title, target, *figures, _verdict(is_met, rows, whole, models)]


def _share_line(rows: Sequence[Row], wanted: int) -> list[str]:
    title, target = "share of time in PyTorch's kernels", f"all under {TORCH_SHARE_TARGET:.0%}"
    profiled = [row for row in rows if row.torch_shares is not None]
    if not profiled:
        return _unmeasured(title, target, rows)
    mean, worst = statistics.mean(map(_share, profiled)), max(profiled, key=_share)
    figures = [f"{mean:.1%}", f"{_share(worst):.1%}", " ".join(worst.labels)]
    is_met = _share(worst) < TORCH_SHARE_TARGET
    return [title, target, *figures, _verdict(is_met, rows, len(profiled), wanted)]


def _unmeasured(title: str, target: str, rows: Sequence[Row]) -> list[str]:
    return [title, target, *[_ABSENT] * 3, "missed" if _we_failed(rows) else "not measured"]


def _verdict(is_met: bool, rows: Sequence[Row], whole: int, wanted: int) -> str:
    """Leaving out a model or a rival could flatter the rest."""
    if _we_failed(rows):
        return "missed"
    return f"only {whole} of {wanted}" if whole < wanted else "met" if is_met else "missed"


def _we_failed(rows: Sequence[Row]) -> bool:
    return any(row.measure.ours in row.failures for row in rows)


def _share(row: Row) -> float:
    return sum(row.torch_shares.values())


def _table(measure: Measure, rows: Sequence[Row]) -> str:
    header = ["model", "input", *(each.title for each in measure.contestants), "speed"]
    lines = [
        [
            row.workload.name,
            format_size(row.size),
            *(format_time(row, contestant) for contestant in measure.contestants),
            format_ratio(row.speed) if row.speed else _ABSENT,
        ]
        for row in rows
    ]
    if measure != FIRST_CALL:
        header += ["in PyTorch", "most of it"]
        lines = [line + _share_cells(row) for line, row in zip(lines, rows, strict=True)]
    return f"{measure.title.capitalize()}:\n\n{format_table(header, lines)}"


def _share_cells(row: Row) -> list[str]:
    if row.torch_shares is None:
        return [_ABSENT, _ABSENT]
    kernel, share = max(row.torch_shares.items(), key=lambda item: item[1], default=("", 0.0))
    return [
        f"{_share(row):.1%}",
        kernel.removeprefix("aten::") if share > _NAMED_SHARE else _ABSENT,
    ]
