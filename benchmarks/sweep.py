"""Time every public op beside PyTorch, at a small, a large and a changing size."""

import argparse
import gc
import json
import statistics
import sys
import time
import warnings
from pathlib import Path

import torch

import aakaar
import machine
from aakaar.bench.table import format_ratio, format_seconds, format_table
from aakaar.engine.plans import forget_plans
from every_op import calls
from every_op.trials import Trials

USUAL = ("small", "large", "backward", "changing")
COLUMNS = (*USUAL, "together", "grown")
FLOOR = 0.5  # of PyTorch's speed


def chosen_rows(names):
    """A name is a group, an op, or else any part of a row's text."""
    rows = [] if names else calls.ROWS
    for name in names:
        found = calls.GROUPS.get(name) or [row for row in calls.ROWS if name in calls.ops_in(row)]
        found = found or [row for row in calls.ROWS if name in row]
        if not found:
            sys.exit(f"sweep: no row has {name!r}")
        rows += found
    return list(dict.fromkeys(rows))


def measure(row, columns, trials):
    """Each column's figure, or else what went wrong."""
    figures = {}
    for column in columns:
        forget_plans()  # or a plan for any size, made for another cell, might serve this one
        try:
            figures[column] = getattr(trials, column)(row)
        except Exception as error:  # one row's failure must not lose the others' figures
            figures[column] = f"{type(error).__name__}: {str(error).partition(chr(10))[0]}"
    return {column: figure for column, figure in figures.items() if figure}


def format_cell(figure):
    if figure is None or isinstance(figure, str):
        return "failed" if figure else ""
    compiled = f" ({figure.plans} plans, {figure.kernels} kernels)" if figure.plans else ""
    return f"{format_seconds(figure.ours)} {format_ratio(figure.speed)}{compiled}"


def format_summary(results, columns):
    lines = []
    for column in columns:
        figures = (row.get(column) for row in results.values())
        if speeds := [figure.speed for figure in figures if isinstance(figure, tuple)]:
            mean, slow = statistics.geometric_mean(speeds), sum(x < FLOOR for x in speeds)
            lines.append([column, str(len(speeds)), format_ratio(mean), str(slow)])
    return format_table(["size", "rows", "geometric mean", f"under {FLOOR}x"], lines, labels=1)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"ops, or groups: {', '.join(calls.GROUPS)}")
    parser.add_argument("--sizes", nargs="+", choices=COLUMNS, default=USUAL)
    parser.add_argument("--cpu-time", action="store_true", help="on one thread, for a busy machine")
    parser.add_argument("--save", type=Path, help="append each row's figures, as a line of JSON")
    options = parser.parse_args()
    machine.keep_freed_memory()
    gc.freeze()  # or a collection would now and then walk all of PyTorch inside a timed call
    if options.cpu_time:
        torch.set_num_threads(1)
        aakaar.set_num_threads(1)
    warnings.simplefilter("ignore")
    trials = Trials(time.process_time if options.cpu_time else time.perf_counter)

    results = {}
    for row in chosen_rows(options.names):
        results[row] = measure(row, options.sizes, trials)
        if options.save:
            with options.save.open("a") as file:
                print(json.dumps({"row": row, **results[row]}), file=file)

    cells = [
        [f"`{row}`", *map(format_cell, map(x.get, options.sizes))] for row, x in results.items()
    ]
    print(machine.describe(), end="\n\n")
    print(format_table(["call", *options.sizes], cells, labels=1), end="\n\n")
    print(format_summary(results, options.sizes))
    failures = [
        f"`{row}`, {column}: {figure}"
        for row, figures in results.items()
        for column, figure in figures.items()
        if isinstance(figure, str)
    ]
    for failure in failures:
        print(f"\n{failure}")
    return int(bool(failures))


if __name__ == "__main__":
    sys.exit(main())
