"""Check a runner's results, and time it."""

import statistics
from collections.abc import Callable, Iterator, Sequence
from itertools import cycle
from time import perf_counter

import numpy as np

from aakaar.bench.definition import Array, Sample
from aakaar.bench.runners import Runner

TOLERANCE = 1e-4
"""Relative to an element's magnitude plus its array's root mean square, since sums cancel."""

_MINIMUM_CALLS = 3
_WARM_UP_SHARE = 0.25


class MismatchError(Exception):
    """A result differs from its float64 reference."""


def check(runner: Runner, samples: Sequence[Sample]) -> None:
    """Raise `MismatchError` unless every result is right, on first calls and on cached ones."""
    for sample in [*samples, *samples]:
        results = runner.read(runner.bind(sample)())
        if len(results) != len(sample.expected):
            raise MismatchError(f"{len(results)} results, expected {len(sample.expected)}")
        for found, (name, expected) in zip(results, sample.expected.items(), strict=True):
            compare(name, found, expected)


def compare(name: str, found: Array, expected: Array) -> None:
    """Raise `MismatchError` unless `found` is float32 and within `TOLERANCE` of `expected`."""
    if found.shape != expected.shape or found.dtype != np.float32:
        raise MismatchError(
            f"{name} is {found.dtype} {found.shape}, expected float32 {expected.shape}"
        )
    allowed = TOLERANCE * (np.abs(expected) + np.sqrt(np.mean(np.square(expected))))
    wrong = ~(np.abs(found - expected) <= allowed)  # Negated, so that a NaN is wrong.
    if wrong.any():
        first = tuple(int(index) for index in np.unravel_index(wrong.argmax(), wrong.shape))
        raise MismatchError(
            f"{name} differs from the NumPy float64 reference in {wrong.sum()} of {wrong.size} "
            f"elements: found {found[first]:.7g} at {first}, expected {expected[first]:.7g}"
        )


def time_turn(runner: Runner, samples: Sequence[Sample], seconds: float) -> float:
    """The median time of a call over about `seconds`, alternating between newly loaded samples."""
    calls = cycle([runner.bind(sample) for sample in samples])
    _time_calls(calls, seconds * _WARM_UP_SHARE)
    return statistics.median(_time_calls(calls, seconds))


def _time_calls(calls: Iterator[Callable[[], object]], seconds: float) -> list[float]:
    times: list[float] = []
    deadline = perf_counter() + seconds
    while len(times) < _MINIMUM_CALLS or perf_counter() < deadline:
        call = next(calls)
        start = perf_counter()
        call()
        times.append(perf_counter() - start)
    return times
