"""Time ordinary programs beside PyTorch, each in a fresh process with an empty kernel cache."""

import argparse
import importlib
import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from typing import NamedTuple

import numpy as np

from ordinary import HABITS
from ordinary.kit import Kit

STEPS, CHECKED_STEPS, TOLERANCE = 40, 3, 2e-3


class Run(NamedTuple):
    seconds: list[float]  # of each step
    results: list[float]  # of the first few
    grown_bytes: int  # the peak of resident memory, over what it was after the import

    @property
    def start(self) -> float:
        return sum(self.seconds[: len(self.seconds) // 2])

    @property
    def steady(self) -> float:
        """A mean, so that a late compile shows."""
        return statistics.mean(self.seconds[len(self.seconds) // 2 :])


def _peak_bytes() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (sys.platform == "darwin" or 1024)


def run(name: str, library: str, scale: float, cpu_time: bool, steps: int = STEPS) -> Run:
    kit, (set_up, count) = Kit(importlib.import_module(library)), HABITS[name]
    clock = time.process_time if cpu_time else time.perf_counter
    if cpu_time:
        kit.t.set_num_threads(1)
    before, seconds, results = _peak_bytes(), [], []
    step = set_up(kit) if count is None else set_up(kit, round(count * scale))
    for number in range(steps):
        start = clock()
        result = step()
        seconds.append(clock() - start)
        if number < CHECKED_STEPS:
            results += np.ravel(result).tolist()
    return Run(seconds, results, _peak_bytes() - before)


def agree(ours: Run, theirs: Run) -> bool:
    if len(ours.results) != len(theirs.results):
        return False
    return np.allclose(ours.results, theirs.results, TOLERANCE, TOLERANCE / 100)


def _in_a_fresh_process(name: str, library: str, scale: float, cpu_time: bool) -> Run:
    with tempfile.TemporaryDirectory() as cache:
        order = json.dumps([name, library, scale, cpu_time])
        command = [sys.executable, __file__, "--worker", order]
        environment = os.environ | {"AAKAAR_CACHE_DIR": cache}
        printed = subprocess.check_output(command, env=environment, text=True)
    return Run(*json.loads(printed))


def _compare(names: list[str], cpu_time: bool) -> bool:
    from aakaar.bench.table import format_ratio, format_seconds, format_table

    rows, speeds, is_right = [], [], True
    for name in names:
        theirs, ours = (_in_a_fresh_process(name, x, 1, cpu_time) for x in ("torch", "aakaar"))
        speeds.append(theirs.steady / ours.steady)
        is_right &= agree(ours, theirs)
        times = map(format_seconds, (theirs.steady, ours.steady))
        speed = format_ratio(speeds[-1]) if agree(ours, theirs) else "WRONG"
        first_two, later = sum(ours.seconds[:2]), ours.start - theirs.start
        rows.append([name, *times, speed, f"{first_two:.2f} s", f"{later:+.2f} s"])
        print(*rows[-1], file=sys.stderr, flush=True)
    header = ["habit", "PyTorch", "aakaar", "speed", "first two steps", "start"]
    print(format_table(header, rows, labels=1))
    print(f"\nGeometric mean {format_ratio(statistics.geometric_mean(speeds))}")
    return is_right


def _scale(names: list[str], cpu_time: bool) -> None:
    from aakaar.bench.table import format_ratio, format_table

    rows = []
    for name in (name for name in names if HABITS[name].count):
        few, many = (_in_a_fresh_process(name, "aakaar", scale, cpu_time) for scale in (0.3, 3))
        figures = [(x.start, x.steady, max(x.grown_bytes, 1)) for x in (few, many)]
        counts = f"{round(HABITS[name].count * 0.3)} to {HABITS[name].count * 3}"
        rows.append([name, counts, *(format_ratio(b / a) for a, b in zip(*figures, strict=True))])
    print(format_table(["habit", "count", "start", "steady", "memory"], rows))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="HABIT", help=", ".join(HABITS))
    parser.add_argument("--scale", action="store_true", help="the cost of ten times the count")
    parser.add_argument("--cpu-time", action="store_true", help="one thread, and its CPU time")
    parser.add_argument("--worker", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.names if name not in HABITS]:
        parser.error(f"no habit is called {unknown[0]}")
    if arguments.worker:
        print(json.dumps(run(*json.loads(arguments.worker))))
    elif arguments.scale:
        _scale(arguments.names or list(HABITS), arguments.cpu_time)
    elif not _compare(arguments.names or list(HABITS), arguments.cpu_time):
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
