"""Print a saved run of compare.py as Markdown, and draw its plot."""

import argparse
import statistics
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import plot
from aakaar.bench.table import format_bytes, format_ratio, format_seconds, format_table
from peers import FUSED, JAX, JIT, PEERS, TORCH, Contestant
from results import Case, Figures, Run, advantage

Format = Callable[[float], str]

EAGER_CAP = 4.0
"""So that one workload on which fusion wins by far cannot carry the mean."""

_ABSENT = "-"
# A spinning thread pool that loses one core can run ten times slower, so this is no small noise.
_TOLERATED_LOAD = 0.2


def render(run: Run) -> str:
    sections = [
        _summary(run),
        _times(run),
        _legend(run),
        _figures(run, "First call, with an empty cache", "first_seconds", format_seconds),
        _figures(run, "Peak memory", "peak_bytes", format_bytes),
        _figures(run, "Slow-down beside a twin process (2x is fair)", "slow_down", format_ratio),
        idiom_table(run.cases, [each for each in run.contestants if each in PEERS]),
        remarks(run.cases, run.notes),
        run.setting,
    ]
    return "\n\n".join(section for section in sections if section)


def _summary(run: Run) -> str:
    rows = list(_summary_rows(run.cases))
    return format_table(["measure", "geometric mean", "worst", "worst on"], rows, 1) if rows else ""


def _summary_rows(cases: Sequence[Case]) -> Iterator[list[str]]:
    def capped(case: Case) -> float | None:
        ratio = case.speed_up([TORCH])
        return ratio and min(ratio, EAGER_CAP)

    def having(figures: str) -> list[Case]:
        return [case for case in cases if getattr(case, figures)]

    yield from _row("jit: speed over the fastest peer", cases, lambda c: c.speed_up(PEERS, JIT))
    yield from _row(f"no decorator: speed over PyTorch, up to {EAGER_CAP:.0f}x", cases, capped)
    for ours, label in ((JIT, "jit"), (FUSED, "no decorator")):
        yield from _row(
            f"{label}: speed of the first call over JAX's",
            having("first_seconds"),
            lambda case, ours=ours: advantage(case.first_seconds, [JAX], ours),
        )
        yield from _row(
            f"{label}: peak memory over PyTorch's",
            having("peak_bytes"),
            lambda case, ours=ours: advantage(case.peak_bytes, [ours], TORCH),
            worst=max,
        )
        yield from _row(
            f"{label}: time beside a twin over time alone",
            having("slow_down"),
            lambda case, ours=ours: case.slow_down.get(ours),
            worst=max,
        )


def _row(
    measure: str,
    cases: Sequence[Case],
    ratio_of: Callable[[Case], float | None],
    worst: Callable[..., float] = min,
) -> Iterator[list[str]]:
    """No figure is given if a case is missing, since leaving it out could flatter the rest."""
    ratios = [ratio_of(case) for case in cases]
    if all(ratio is None for ratio in ratios):
        return
    if None in ratios:
        yield [measure, _ABSENT, _ABSENT, f"{' '.join(cases[ratios.index(None)].labels)} failed"]
    else:
        mean, extreme = statistics.geometric_mean(ratios), worst(ratios)
        where = " ".join(cases[ratios.index(extreme)].labels)
        yield [measure, format_ratio(mean), format_ratio(extreme), where]


def _times(run: Run) -> str:
    header = ["workload", "size", "floor", *(c.title for c in run.contestants)]
    rows = []
    for case in run.cases:
        ratios = [case.speed_up(PEERS, JIT), case.speed_up([TORCH])]
        rows.append(
            [*case.labels, format_seconds(run.floor(case))]
            + [format_time(case, contestant) for contestant in run.contestants]
            + [_ABSENT if ratio is None else format_ratio(ratio) for ratio in ratios]
        )
    return format_table([*header, "vs fastest", "vs eager"], rows)


def _legend(run: Run) -> str:
    least, most = (
        extreme([max(run.bytes_per_second, case.bytes_per_second) for case in run.cases], default=0)
        for extreme in (min, max)
    )
    return (
        "Median time of a call. *vs fastest* is the fastest peer's time over that of aakaar jit, "
        "and *vs eager* is PyTorch's over that of aakaar with no decorator: above 1, aakaar is "
        f"faster. The floor is the larger of FLOPs at {run.flops_per_second / 1e9:.0f} GFLOP/s and "
        f"bytes at the bandwidth for that many ({least / 1e9:.0f} to {most / 1e9:.0f} GB/s), both "
        "measured in this run."
    )


def format_time(case: Case, contestant: Contestant) -> str:
    return _cell(case, case.seconds, contestant, format_seconds)


def _cell(case: Case, figures: Figures, contestant: Contestant, formatted: Format) -> str:
    if contestant in case.failures:
        return "failed"
    return formatted(figures[contestant]) if contestant in figures else _ABSENT


def _figures(run: Run, title: str, field: str, formatted: Format) -> str:
    """A table of one field, for the cases and the contestants that have it."""
    found = [(case, getattr(case, field)) for case in run.cases if getattr(case, field)]
    columns = [c for c in run.contestants if any(c in figures for _, figures in found)]
    if not columns:
        return ""
    header = ["workload", "size", *(c.title for c in columns)]
    rows = [case.labels + [_cell(case, f, c, formatted) for c in columns] for case, f in found]
    return f"{title}:\n\n{format_table(header, rows)}"


def idiom_table(cases: Sequence[Case], peers: Sequence[Contestant]) -> str:
    if not peers:
        return ""
    header = ["workload", "size", *(peer.title for peer in peers)]
    rows = [case.labels + [case.idioms.get(peer, _ABSENT) for peer in peers] for case in cases]
    return f"Each peer's fastest idiom:\n\n{format_table(header, rows, labels=len(header))}"


def remarks(cases: Sequence[Case], notes: Sequence[str]) -> str:
    """A list of the notes, the failures and the figures that cannot be trusted."""
    failures = [
        f"{contestant.title} failed on {' '.join(case.labels)}: {reason}"
        for case in cases
        for contestant, reason in case.failures.items()
    ]
    disturbed = [
        f"**Do not trust {' '.join(case.labels)}**: other processes kept "
        f"{case.outside_load:.1f} cores busy while it was timed."
        for case in cases
        if case.outside_load > _TOLERATED_LOAD
    ]
    return "\n".join(f"- {note}" for note in [*notes, *failures, *disturbed])


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path, help="the JSON that compare.py --save wrote")
    parser.add_argument("--plot", type=Path, metavar="SVG", help="also draw the plot")
    arguments = parser.parse_args(argv)
    try:
        run = Run.load(arguments.run)
    except (OSError, ValueError, KeyError, TypeError) as error:
        parser.error(f"cannot read a run from {arguments.run}: {error}")
    print(render(run))
    if arguments.plot:
        try:
            arguments.plot.write_text(plot.draw(run))
        except (OSError, ValueError) as error:
            parser.error(str(error))
    return 0


if __name__ == "__main__":
    raise SystemExit(main())
