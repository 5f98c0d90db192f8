"""Time aakaar, fused and unfused, beside NumPy, PyTorch eager, torch.compile and JAX jit."""

import argparse
import statistics
import sys
import time
from collections.abc import Sequence
from contextlib import ExitStack, closing

import machine
from aakaar.bench.workloads import select
from peers import CONTESTANTS
from report import Case, render
from suite.workloads import SUITE
from worker import Turn, Worker, WorkerError


def main() -> int:
    arguments = _parse_arguments()
    chosen = [
        contestant
        for name, contestant in CONTESTANTS.items()
        if name in arguments.peers and name not in arguments.skip
    ]
    contestants = [contestant for contestant in chosen if contestant.installed]
    notes = [
        f"{c.title} was skipped: {c.package} is not installed." for c in chosen if not c.installed
    ]
    cases = [Case(workload, kind) for workload in arguments.workloads for kind in arguments.sizes]

    with ExitStack() as stack:
        workers = [stack.enter_context(closing(Worker(contestant))) for contestant in contestants]
        for number, case in enumerate(cases, start=1):
            print(f"[{number}/{len(cases)}]", *case.labels, file=sys.stderr)
            measure(case, workers, arguments.rounds, arguments.seconds)

    print(render(cases, contestants, notes), end="\n\n")
    print(f"Rounds: {arguments.rounds}, with turns of {arguments.seconds} s.")
    print(machine.describe(contestant.package for contestant in contestants))
    return 1 if any(case.failures for case in cases) else 0


def measure(case: Case, workers: Sequence[Worker], rounds: int, seconds: float) -> None:
    _take_turns(case, _prepare(case, workers), rounds, seconds)


def _prepare(case: Case, workers: Sequence[Worker]) -> list[Worker]:
    """Hand every worker the same samples, and return those whose results were right."""
    size = case.workload.sizes[case.kind]
    samples = case.workload.samples(size)
    for worker in workers:
        try:
            if idiom := worker.prepare(case.workload.name, size, samples):
                case.idioms[worker.contestant] = idiom
        except WorkerError as error:
            case.failures[worker.contestant] = str(error)
    return [worker for worker in workers if worker.contestant in case.idioms]


def _take_turns(case: Case, workers: list[Worker], rounds: int, seconds: float) -> None:
    turns: dict[Worker, list[Turn]] = {worker: [] for worker in workers}
    start, busy_before = time.perf_counter(), machine.busy_seconds()
    for _ in range(rounds):
        for worker in workers:
            try:
                turns[worker].append(worker.take_turn(seconds))
            except WorkerError as error:
                case.failures[worker.contestant] = str(error)
        # Another contestant goes first in each round.
        workers = [w for w in workers[1:] + workers[:1] if w.contestant not in case.failures]
    ours = sum(turn.cpu_seconds for taken in turns.values() for turn in taken)
    case.outside_load = (machine.busy_seconds() - busy_before - ours) / (
        time.perf_counter() - start
    )
    for worker in workers:
        case.seconds[worker.contestant] = statistics.median(t.call_seconds for t in turns[worker])


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    names = list(CONTESTANTS)
    add("workloads", nargs="*", metavar="WORKLOAD", help=f"{', '.join(SUITE)} (default: all)")
    add("--peers", nargs="+", choices=names, default=names, help="run only these beside aakaar")
    add("--skip", nargs="+", choices=names, default=[], help="leave these out")
    add("--sizes", nargs="+", choices=["round", "ragged", "quick"], default=["round", "ragged"])
    add("--rounds", type=int, default=5, help="turns for each contestant (default: 5)")
    add("--seconds", type=float, default=0.15, help="the length of a turn (default: 0.15)")
    arguments = parser.parse_args()
    if arguments.rounds < 1:
        parser.error("--rounds must be at least 1")
    try:
        arguments.workloads = select(arguments.workloads, SUITE)
    except ValueError as error:
        parser.error(str(error))
    arguments.peers = ["aakaar", *arguments.peers]
    return arguments


if __name__ == "__main__":
    raise SystemExit(main())
