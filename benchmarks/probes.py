"""The measures beside a call's time: the first call, peak memory, and sharing the cores."""

import statistics
import tempfile
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from typing import NamedTuple

from aakaar.bench.definition import Sample
from peers import FUSED, JAX, JIT, TORCH, Contestant
from results import Case
from suite.workloads import SUITE
from worker import Worker

_SHARING_ROUNDS = 3
_TURNS_IN_A_SPELL = 3
"""A spell of sharing must last many of the scheduler's time slices."""

# The opposite of what timing wants: freed blocks go back to the system at once, so that resident
# memory is the memory in use, and not what an allocator happens to keep.
_RETURN_FREED_MEMORY = {
    "MALLOC_MMAP_THRESHOLD_": str(1 << 16),
    "MALLOC_TRIM_THRESHOLD_": str(1 << 16),
    "MALLOC_TOP_PAD_": "0",
}


def first_call(case: Case, worker: Worker, samples: Sequence[Sample], seconds: float) -> float:
    with (
        tempfile.TemporaryDirectory() as cache,
        closing(Worker(worker.contestant, environment={"AAKAAR_CACHE_DIR": cache})) as fresh,
    ):
        return fresh.first_call(case.workload.name, case.size, samples[0])


def peak_memory(case: Case, worker: Worker, samples: Sequence[Sample], seconds: float) -> float:
    warm_up = case.workload.samples(case.workload.sizes["quick"])[0]
    with closing(Worker(worker.contestant, environment=_RETURN_FREED_MEMORY)) as fresh:
        idiom = case.idioms[worker.contestant]
        return fresh.peak_memory(case.workload.name, case.size, samples[0], idiom, warm_up)


def slow_down(case: Case, worker: Worker, samples: Sequence[Sample], seconds: float) -> float:
    """From mean times: most calls fit in a time slice, so a median would hide the waiting."""
    spell, ratios = seconds * _TURNS_IN_A_SPELL, []
    with closing(Worker(worker.contestant)) as twin, ThreadPoolExecutor(2) as threads:
        twin.prepare(case.workload.name, case.size, samples, case.idioms[worker.contestant])
        for _ in range(_SHARING_ROUNDS):
            alone = worker.mean_call(spell)
            together = threads.map(lambda each: each.mean_call(spell), [worker, twin])
            ratios.append(statistics.mean(together) / alone)
    return statistics.median(ratios)


class Probe(NamedTuple):
    measure: Callable[[Case, Worker, Sequence[Sample], float], float]
    """Given the worker that was timed on the case, and the length of a turn."""
    field: str
    """The `Case`'s figures that it adds to."""
    contestants: Sequence[Contestant]
    workloads: Sequence[str]


PROBES = {
    "first-call": Probe(first_call, "first_seconds", (FUSED, JIT, JAX), tuple(SUITE)),
    "memory": Probe(peak_memory, "peak_bytes", (FUSED, JIT, TORCH), ("gpt_adam",)),
    # One short kernel, many short ones, and long ones.
    "sharing": Probe(slow_down, "slow_down", (JIT, TORCH), ("softmax", "mlp_adam", "gpt_adam")),
}
