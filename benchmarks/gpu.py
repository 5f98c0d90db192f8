"""Time aakaar on a GPU: fused and unfused, FP32 and TF32, beside PyTorch eager."""

import argparse
import itertools
import math
import statistics
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial

import aakaar
import machine
from aakaar.bench import card, trials
from aakaar.bench.definition import Size, Workload
from aakaar.bench.measure import TF32_TOLERANCE, MismatchError, time_queued
from aakaar.bench.runners import AAKAAR_CUDA
from aakaar.bench.trials import Effort, Entrant, Trial
from aakaar.bench.workloads import LINEAR_GELU, MATMUL, SOFTMAX, WORKLOADS, select
from aakaar.codegen.cuda.target import CudaTarget
from aakaar.runtime.buffers import capacity_for
from aakaar.runtime.cuda.errors import CudaError
from aakaar.runtime.cuda.gpu import gpu
from gpu_report import TF32, TORCH, TORCH_TF32, Result, render

_FLOAT_BYTES = 4


def main(argv: Sequence[str] | None = None) -> int:
    arguments = _parse_arguments(argv)
    try:
        description = card.describe()
    except CudaError as error:
        print(f"gpu.py: {error}", file=sys.stderr)
        return 1
    effort = trials.QUICK if arguments.quick else trials.FULL["cuda"]
    entrants, notes = _entrants()
    if arguments.quick:
        notes.append("--quick only shows that the benchmark runs: its figures mean nothing.")

    bandwidth = _copy_bandwidth(effort)
    results = [
        _measure(*case, entrants, effort) for case in trials.cases(arguments.workloads, effort)
    ]

    titles = [entrant.title for entrant in entrants]
    print(render(results, titles, bandwidth, notes), end="\n\n")
    print(f"{description}{_driver_release()}")
    print(machine.describe(["cuda-bindings", *(["torch"] if TORCH in titles else [])]))
    return 1 if any(result.failures for result in results) else 0


def _entrants() -> tuple[list[Entrant], list[str]]:
    """Those that can run here, and a note on each that cannot."""
    entrants = [
        trials.fused(AAKAAR_CUDA),
        trials.unfused(AAKAAR_CUDA),
        Entrant(TF32, aakaar, AAKAAR_CUDA, _aakaar_tf32, TF32_TOLERANCE),
    ]
    notes = []
    try:
        entrants += _torch_entrants()
    except (ImportError, OSError) as error:
        notes.append(f"PyTorch was skipped: {error}.")
    if not CudaTarget(gpu(0).architecture).has_tf32:
        entrants = [entrant for entrant in entrants if not _uses_tf32(entrant)]
        notes.append("TF32 was skipped: it needs sm_80 or later.")
    return entrants, notes


def _uses_tf32(entrant: Entrant) -> bool:
    return entrant.title in (TF32, TORCH_TF32)


@contextmanager
def _aakaar_tf32() -> Iterator[None]:
    aakaar.set_tf32(True)
    try:
        yield
    finally:
        aakaar.set_tf32(False)


def _torch_entrants() -> list[Entrant]:
    import torch

    from peers.torch_peer import TORCH_CUDA

    if not torch.cuda.is_available():
        raise ImportError(f"torch {torch.__version__} is not a CUDA build for this driver")

    @contextmanager
    def precision(name: str) -> Iterator[None]:
        before = torch.get_float32_matmul_precision()
        torch.set_float32_matmul_precision(name)
        try:
            yield
        finally:
            torch.set_float32_matmul_precision(before)

    return [
        Entrant(TORCH, torch, TORCH_CUDA, partial(precision, "highest")),
        Entrant(TORCH_TF32, torch, TORCH_CUDA, partial(precision, "high"), TF32_TOLERANCE),
    ]


def _copy_bandwidth(effort: Effort) -> float:
    """Bytes read and written a second by the driver's own copy, at a memory-bound input's size."""
    device, nbytes = gpu(0), math.prod(SOFTMAX.sizes[effort.size_kinds[0]]) * _FLOAT_BYTES
    destination, source = (device.allocate(capacity_for(nbytes)) for _ in range(2))
    copies = itertools.repeat(partial(device.copy, destination.address, source.address, nbytes))
    times = [
        time_queued(copies, effort.turn_seconds, device.synchronize) for _ in range(effort.rounds)
    ]
    return 2 * nbytes / statistics.median(times)


def _measure(workload: Workload, size: Size, entrants: Sequence[Entrant], effort: Effort) -> Result:
    samples = workload.samples(size)
    result = Result(workload, size, samples[0].least_bytes)
    checked = []
    for entrant in entrants:
        if workload in (MATMUL, LINEAR_GELU) or not _uses_tf32(entrant):
            with _attempt(entrant, result):
                checked.append(Trial(entrant, workload, size, samples))
    for trial in trials.turns(checked, effort.rounds):
        if trial.entrant.title not in result.failures:
            with _attempt(trial.entrant, result):
                trial.take_turn(effort.turn_seconds)
    result.seconds = {
        t.entrant.title: t.seconds for t in checked if t.entrant.title not in result.failures
    }
    return result


@contextmanager
def _attempt(entrant: Entrant, result: Result) -> Iterator[None]:
    """Record a failure and carry on. Afterwards, leave the GPU's memory to whoever is next."""
    try:
        try:
            yield
        finally:
            entrant.library.cuda.empty_cache()
    except MismatchError as error:
        result.failures[entrant.title] = str(error)
    except RuntimeError as error:  # Either library's CUDA errors, such as a lack of memory.
        reason = str(error).partition("\n")[0]
        result.failures[entrant.title] = f"{result.label}, {entrant.title}: {reason}"


def _driver_release() -> str:
    command = ["nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader"]
    try:
        return f" Driver release {subprocess.check_output(command, text=True).split()[0]}."
    except (OSError, IndexError, subprocess.CalledProcessError):
        return ""


def _parse_arguments(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("workloads", nargs="*", metavar="WORKLOAD", help=f"{', '.join(WORKLOADS)} (default: all)")
    add("--quick", action="store_true", help="tiny sizes and few calls")
    arguments = parser.parse_args(argv)
    try:
        arguments.workloads = select(arguments.workloads)
    except ValueError as error:
        parser.error(str(error))
    return arguments


if __name__ == "__main__":
    raise SystemExit(main())
