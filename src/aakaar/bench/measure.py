"""Check a runner's results, and time it."""

import statistics
from collections.abc import Callable, Iterator, Sequence
from itertools import cycle, islice
from time import perf_counter

import numpy as np

from aakaar.bench.definition import Array, Arrays, Sample
from aakaar.bench.runners import Runner

TOLERANCE = 1e-4
"""Relative to an element's magnitude plus its array's root mean square, since sums cancel."""
TF32_TOLERANCE = 1e-2
"""TF32 keeps 10 bits of each factor's fraction, and a library may truncate rather than round."""

_MINIMUM_CALLS = 3
_BATCHES = 4
_WARM_UP_SHARE = 0.25


class MismatchError(Exception):
    """A result differs from its float64 reference."""


def check(runner: Runner, samples: Sequence[Sample], tolerance: float = TOLERANCE) -> None:
    """Raise `MismatchError` unless every result is right, on first calls and on cached ones."""
    for sample in [*samples, *samples]:
        check_results(runner.read(runner.bind(sample)()), sample, tolerance)


def check_results(results: Arrays, sample: Sample, tolerance: float = TOLERANCE) -> None:
    if len(results) != len(sample.expected):
        raise MismatchError(f"{len(results)} results, expected {len(sample.expected)}")
    for found, (name, expected) in zip(results, sample.expected.items(), strict=True):
        if sample.repeated_to is None:
            compare(name, found, expected, tolerance)
        else:
            _compare_repeats(name, found, expected, sample.repeated_to, tolerance)


def _compare_repeats(name: str, found: Array, expected: Array, rows: int, tolerance: float) -> None:
    if found.shape[:1] != (rows,):
        raise MismatchError(f"{name} has shape {found.shape}, expected {rows} rows")
    for start in range(0, rows, len(expected)):
        block = found[start : start + len(expected)]
        compare(f"{name} from row {start}", block, expected[: len(block)], tolerance)


def compare(name: str, found: Array, expected: Array, tolerance: float = TOLERANCE) -> None:
    """Raise `MismatchError` unless `found` is float32 and within `tolerance` of `expected`."""
    if found.shape != expected.shape or found.dtype != np.float32:
        raise MismatchError(
            f"{name} is {found.dtype} {found.shape}, expected float32 {expected.shape}"
        )
    allowed = tolerance * (np.abs(expected) + np.sqrt(np.mean(np.square(expected))))
    wrong = ~(np.abs(found - expected) <= allowed)  # Negated, so that a NaN is wrong.
    if wrong.any():
        first = tuple(int(index) for index in np.unravel_index(wrong.argmax(), wrong.shape))
        raise MismatchError(
            f"{name} differs from the float64 reference in {wrong.sum()} of {wrong.size} "
            f"elements: found {found[first]:.7g} at {first}, expected {expected[first]:.7g}"
        )


def time_turn(
    runner: Runner,
    samples: Sequence[Sample],
    seconds: float,
    synchronize: Callable[[], object] | None = None,
) -> float:
    """The median time of a call over about `seconds`, alternating between newly loaded samples."""
    calls = cycle([runner.bind(sample) for sample in samples])
    if synchronize is not None:
        return time_queued(calls, seconds, synchronize)
    _time_calls(calls, seconds * _WARM_UP_SHARE)
    return statistics.median(_time_calls(calls, seconds))


def time_queued(
    calls: Iterator[Callable[[], object]], seconds: float, synchronize: Callable[[], object]
) -> float:
    """The median time of a call that only queues its work, from batches between synchronizations.

    A batch is long enough to hide the cost of waiting. Finding its length is the warm-up.
    """

    def time_batch(length: int) -> float:
        synchronize()
        start = perf_counter()
        for call in islice(calls, length):
            call()
        synchronize()
        return perf_counter() - start

    length = 2
    time_batch(length)  # The first calls allocate, which would make a short batch seem long.
    while time_batch(length) < seconds / _BATCHES:
        length *= 2
    return statistics.median(time_batch(length) for _ in range(_BATCHES)) / length


def _time_calls(calls: Iterator[Callable[[], object]], seconds: float) -> list[float]:
    times: list[float] = []
    deadline = perf_counter() + seconds
    while len(times) < _MINIMUM_CALLS or perf_counter() < deadline:
        call = next(calls)
        start = perf_counter()
        call()
        times.append(perf_counter() - start)
    return times
