"""Time aakaar, with and without jit, beside NumPy, PyTorch eager, torch.compile and JAX jit."""

import argparse
import statistics
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import machine
import report
from aakaar.bench.definition import Sample
from aakaar.bench.workloads import select
from aakaar.inspection.ceilings import ceilings, cpu_bandwidth, cpu_peak
from peers import CONTESTANTS, FUSED, JIT, PEERS, TORCH, Contestant
from probes import PROBES, Probe
from results import Case, Run
from suite.kinds import Network
from suite.workloads import SUITE
from worker import Turn, Worker, WorkerError


def main(argv: Sequence[str] | None = None) -> int:
    arguments = _parse_arguments(argv)
    contestants, notes = _choose(arguments)
    limits = ceilings("cpu")
    run = Run(contestants, limits.flops_per_second, limits.bytes_per_second, notes)
    run.setting = (
        f"Rounds: {arguments.rounds}, with turns of {arguments.seconds} s.\n"
        + machine.describe(contestant.package for contestant in contestants)
    )
    cases = [Case(workload, kind) for workload in arguments.workloads for kind in arguments.sizes]
    start = time.perf_counter()
    with ExitStack() as stack:
        workers = [stack.enter_context(closing(Worker(contestant))) for contestant in contestants]
        for number, case in enumerate(cases, start=1):
            elapsed = time.perf_counter() - start
            print(f"[{number}/{len(cases)}, {elapsed:.0f} s]", *case.labels, file=sys.stderr)
            samples = measure(case, workers, arguments.rounds, arguments.seconds)
            case.flops, case.least_bytes = case.workload.flops(*case.size), samples[0].least_bytes
            case.bytes_per_second = cpu_bandwidth(case.least_bytes)
            run.flops_per_second = max(run.flops_per_second, cpu_peak())
            if case.kind == arguments.sizes[0]:
                for name in arguments.probes:
                    _probe(PROBES[name], case, workers, samples, arguments.seconds)
            run.cases.append(case)
            if arguments.save:  # As it goes, so that an interrupted run is not lost.
                run.save(arguments.save)
    print(report.render(run))
    return 1 if any(case.failures for case in cases) else 0


def _choose(arguments: argparse.Namespace) -> tuple[list[Contestant], list[str]]:
    """The contestants, and notes on what cannot run here, which is taken out of `arguments`."""
    names = {FUSED.name, JIT.name, *arguments.peers} - {*arguments.skip}
    chosen = [contestant for name, contestant in CONTESTANTS.items() if name in names]
    notes = [
        f"{c.title} was skipped: {c.package} is not installed." for c in chosen if not c.installed
    ]
    networks = [each for each in arguments.workloads if isinstance(each, Network)]
    if networks and not TORCH.installed:
        arguments.workloads = [each for each in arguments.workloads if each not in networks]
        skipped = ", ".join(each.name for each in networks)
        notes.append(f"Skipped, since torch is their reference and is not installed: {skipped}.")
    if "memory" in arguments.probes and not machine.can_watch_memory():
        arguments.probes = [probe for probe in arguments.probes if probe != "memory"]
        notes.append("Peak memory was skipped: it needs Linux's /proc/self/clear_refs.")
    return [contestant for contestant in chosen if contestant.installed], notes


def measure(case: Case, workers: Sequence[Worker], rounds: int, seconds: float) -> list[Sample]:
    """Check and time each worker on the case. Returns the samples that they were given."""
    samples = case.workload.samples(case.size)
    race(case, workers, samples, rounds, seconds)
    return samples


def race(
    case: Case, workers: Sequence[Worker], samples: Sequence[Sample], rounds: int, seconds: float
) -> None:
    """Check each worker on the samples, and time those that were right."""
    _take_turns(case, _prepare(case, workers, samples), rounds, seconds)


def _probe(
    probe: Probe, case: Case, workers: Sequence[Worker], samples: Sequence[Sample], seconds: float
) -> None:
    if case.workload.name not in probe.workloads:
        return
    for worker in workers:
        if worker.contestant in probe.contestants and worker.contestant in case.seconds:
            with attempt(case, worker):
                figure = probe.measure(case, worker, samples, seconds)
                getattr(case, probe.field)[worker.contestant] = figure


def _prepare(case: Case, workers: Sequence[Worker], samples: Sequence[Sample]) -> list[Worker]:
    """Hand every worker the same samples, and return those whose results were right."""
    for worker in workers:
        with attempt(case, worker):
            if idiom := worker.prepare(case.workload.name, case.size, samples):
                case.idioms[worker.contestant] = idiom
    return [worker for worker in workers if worker.contestant in case.idioms]


def _take_turns(case: Case, workers: list[Worker], rounds: int, seconds: float) -> None:
    turns: dict[Worker, list[Turn]] = {worker: [] for worker in workers}
    start, busy_before = time.perf_counter(), machine.busy_seconds()
    for _ in range(rounds):
        for worker in workers:
            with attempt(case, worker):
                turns[worker].append(worker.take_turn(seconds))
        workers = _still_in(case, workers[1:] + workers[:1])  # Another goes first in each round.
    ours = sum(turn.cpu_seconds for taken in turns.values() for turn in taken)
    others = machine.busy_seconds() - busy_before - ours
    case.outside_load = others / (time.perf_counter() - start)
    for worker in workers:
        median = statistics.median(turn.call_seconds for turn in turns[worker])
        case.seconds[worker.contestant] = median


def _still_in(case: Case, workers: Sequence[Worker]) -> list[Worker]:
    return [worker for worker in workers if worker.contestant not in case.failures]


@contextmanager
def attempt(case: Case, worker: Worker) -> Iterator[None]:
    """Record a failure and carry on. A contestant that fails keeps no time."""
    try:
        yield
    except WorkerError as error:
        case.failures[worker.contestant] = str(error)
        case.seconds.pop(worker.contestant, None)


def _parse_arguments(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    names, peers = list(CONTESTANTS), [peer.name for peer in PEERS]
    add("workloads", nargs="*", metavar="WORKLOAD", help=f"{', '.join(SUITE)} (default: all)")
    add("--peers", nargs="*", choices=names, default=peers, help="default: all but unfused")
    add("--skip", nargs="+", choices=names, default=[], help="leave these out")
    add("--sizes", nargs="+", choices=["round", "ragged", "quick"], default=["round", "ragged"])
    add(
        "--probes",
        nargs="*",
        choices=list(PROBES),
        default=list(PROBES),
        help="further measures, taken at the first of the sizes (default: all)",
    )
    add("--rounds", type=int, default=5, help="turns for each contestant (default: 5)")
    add("--seconds", type=float, default=0.1, help="the length of a turn (default: 0.1)")
    add("--save", type=Path, metavar="JSON", help="keep the figures, for report.py")
    arguments = parser.parse_args(argv)
    if arguments.rounds < 1 or not arguments.seconds > 0:
        parser.error("--rounds and --seconds must be positive")
    if arguments.save and (arguments.save.is_dir() or not arguments.save.parent.is_dir()):
        parser.error(f"--save: {arguments.save} is not a file in a folder that exists")
    try:
        arguments.workloads = select(arguments.workloads, SUITE)
    except ValueError as error:
        parser.error(str(error))
    return arguments


if __name__ == "__main__":
    raise SystemExit(main())
