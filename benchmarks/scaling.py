"""How well the suite's kernels would share out among many cores, found on however few there are.

    python benchmarks/scaling.py [workload ...] [--threads 64] [--sizes round ragged]

Each kernel is cut as it would be for that many threads, and one thread runs and times each piece.
The speed-up is the kernel's time in one piece, over the time by which all its pieces would be done.
So it counts pieces that are few or uneven, and work that each repeats, such as packing. It knows
nothing of memory's bandwidth or the cost of waking a thread, and so is an upper bound.
"""

from __future__ import annotations

import argparse
import ctypes
import heapq
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple
from unittest import mock

import numpy as np

import aakaar
from aakaar.bench.definition import Expression, Size, Workload
from aakaar.bench.table import format_ratio, format_seconds, format_table
from aakaar.engine.plans import forget_plans
from aakaar.ir.summaries import counted, domain, op_names
from aakaar.runtime.cpu import executable
from aakaar.runtime.cpu.runner import runner
from aakaar.runtime.cpu.team import Team
from suite.kinds import Inference
from suite.workloads import SUITE

RUNS = 3  # of which each piece's best counts
LARGE_SECONDS = 2e-4  # a kernel that takes less gains little from many threads, and is not listed

_Kernel = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 5)


class Timed(NamedTuple):
    """One launch of a plan."""

    name: str
    pieces: dict[int, float]  # the seconds of each, by its first task


@contextmanager
def timing_pieces(threads: int) -> Iterator[list[Timed]]:
    """Plans are bound for so many threads, but get no workers. Gives the launches as they run."""
    launches: list[Timed] = []
    callbacks, add = [], executable.Executable._add_launch

    def add_launch(plan: Any, launch: Any, share: Any) -> None:
        start = len(plan._words)
        add(plan, launch, share)
        kernel = _Kernel(plan._words[start])

        def timed(arguments: int, first: int, end: int, scratch: int, watch: int) -> None:
            before = time.thread_time()
            kernel(arguments, first, end, scratch, watch)
            seconds = time.thread_time() - before
            if not first:
                name = f"{counted(op_names(launch.kernel))} {domain(launch.kernel, plan.size)}"
                launches.append(Timed(name, {}))
            launches[-1].pieces[first] = max(seconds - overhead, 0)

        callbacks.append(_Kernel(timed))
        plan._words[start] = ctypes.cast(callbacks[-1], ctypes.c_void_p).value

    overhead, before = _cost_of_timing(), aakaar.get_num_threads()
    aakaar.set_num_threads(threads)
    try:
        with (
            mock.patch.object(executable.Executable, "_add_launch", add_launch),
            mock.patch.object(executable, "runner", lambda team: runner(Team(1))),
        ):
            forget_plans()
            yield launches
    finally:
        forget_plans()
        aakaar.set_num_threads(before)


def _cost_of_timing() -> float:
    copy_nothing, words = _Kernel(runner(Team(1)).copy_function), np.zeros(2, np.int64)
    address, times = words.ctypes.data, []
    for _ in range(100):
        before = time.thread_time()
        copy_nothing(address, 0, 0, 0, 0)
        times.append(time.thread_time() - before)
    return min(times)


def call_of(workload: Any, size: Size) -> Callable[[], object]:
    arrays = workload.inputs(np.random.default_rng(0), *size)
    inputs = [aakaar.tensor(x.astype(np.float32) if x.dtype.kind == "f" else x) for x in arrays]
    if isinstance(workload, Expression):
        return lambda: aakaar.realize(*workload.program(aakaar, *inputs))
    model = workload.model(aakaar, *size)
    if isinstance(workload, Inference):
        forward = aakaar.no_grad()(aakaar.jit(model.eval()))
        return lambda: forward(*inputs)
    optimizer = aakaar.optim.Adam(model.parameters())

    @aakaar.jit
    def step() -> None:
        optimizer.zero_grad()
        model(*inputs).backward()
        optimizer.step()

    return step


def launches_of(workload: Workload, size: Size, threads: int) -> list[Timed]:
    with timing_pieces(threads) as launches:
        call, runs = call_of(workload, size), []
        for _ in range(2 + RUNS):
            launches.clear()
            call()
            runs.append(launches[:])
    return [
        Timed(same[0].name, {n: min(x.pieces[n] for x in same) for n in same[0].pieces})
        for same in zip(*runs[2:], strict=True)
    ]


def finish_time(launch: Timed, threads: int) -> float:
    """Each piece goes to the first thread that is free."""
    ends = [0.0] * threads
    for seconds in launch.pieces.values():
        heapq.heapreplace(ends, ends[0] + seconds)
    return max(ends)


def rows_for(workload: Workload, kind: str, threads: int) -> Iterator[list[str]]:
    whole, cut = (launches_of(workload, workload.sizes[kind], count) for count in (1, threads))
    alone = [finish_time(x, 1) for x in whole]
    shared = [finish_time(x, threads) for x in cut]
    title = f"{workload.name}, {kind}"
    yield [title, "", format_seconds(sum(alone)), "", "", format_ratio(sum(alone) / sum(shared))]
    listed = set()
    for launch, one, many in zip(cut, alone, shared, strict=True):
        if one >= LARGE_SECONDS and launch.name not in listed:
            listed.add(launch.name)
            ratios = format_ratio(finish_time(launch, 1) / one), format_ratio(one / many)
            yield ["", launch.name[-60:], format_seconds(one), str(len(launch.pieces)), *ratios]


def main() -> None:
    parser = argparse.ArgumentParser(description="Find how the suite's kernels would share out.")
    parser.add_argument("workloads", nargs="*", help="by default, all")
    parser.add_argument("--threads", type=int, default=64)
    parser.add_argument("--sizes", nargs="+", default=["round", "ragged"])
    options = parser.parse_args()
    rows = [
        row
        for name in options.workloads or SUITE
        for kind in options.sizes
        for row in rows_for(SUITE[name], kind, options.threads)
    ]
    print(format_table(["workload", "kernel", "alone", "pieces", "work", "speed-up"], rows))


if __name__ == "__main__":
    main()
