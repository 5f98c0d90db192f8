"""Check one row against PyTorch, and time it in both libraries."""

import statistics
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch

import aakaar
from every_op import calls, operands

TOGETHER = 8  # small calls that share one read
TOLERANCES = {"float64": 1e-9, "float32": 1e-3, "float16": 1e-2, "bfloat16": 5e-2}
SECONDS_A_ROW, FEWEST_CALLS, MOST_CALLS = 0.02, 3, 15
NEW_PLANS_ALLOWED = 3  # the first sizes of a changing run, which are not timed


class Figure(NamedTuple):
    """Seconds for one call, and what aakaar compiled while it was being timed."""

    theirs: float
    ours: float
    plans: int = 0
    kernels: int = 0

    @property
    def speed(self):
        return self.theirs / self.ours


class MismatchError(AssertionError):
    pass


class Call:
    """A row in one library, with operands of one size."""

    def __init__(self, row, library, size, parameters):
        self.library, self.parameters = library, parameters
        names = (name for name in calls.names_in(row) if name in operands.DRAWS)
        self.operands = {name: operands.tensor(library, name, size) for name in names}
        self.read(list(self.operands.values()))
        scope = {"t": library, "F": library.nn.functional, "w": parameters, "nn": parameters}
        self.evaluate = eval(f"lambda: {row}", scope | size._asdict() | self.operands)

    def results(self):
        made = self.evaluate()
        return [made] if type(made) in (self.library.Tensor, bool) else list(made)

    def read(self, results):
        if self.library is aakaar:
            aakaar.realize(*(x for x in results if isinstance(x, aakaar.Tensor)))
        return results

    def forward(self):
        return self.read(self.results())


class Backward(Call):
    """Gives the first result, and the gradients of its product with noise."""

    def __init__(self, row, library, size, parameters):
        super().__init__(row, library, size, parameters)
        floats = [x.requires_grad_() for x in self.operands.values() if x.is_floating_point()]
        first = self.results()[0]
        self.leaves = floats + parameters.leaves
        self.has_gradient = getattr(first, "requires_grad", False)
        if self.has_gradient:
            noise = operands.weights((first.numel(),)).reshape(tuple(first.shape))
            [self.seed] = self.read([library.tensor(noise).to(first.dtype)])

    def forward(self):
        for leaf in self.leaves:
            leaf.grad = None
        first = self.results()[0]
        first.backward(self.seed)
        return self.read([first, *(x.grad for x in self.leaves if x.grad is not None)])


def _compare(ours, theirs, is_random):
    if isinstance(theirs, bool):
        return ours == theirs
    dtype = str(theirs.dtype).removeprefix("torch.")
    if tuple(ours.shape) != tuple(theirs.shape) or ours.dtype.name != dtype:
        return False
    found, expected = (x.detach().double().numpy() for x in (ours, theirs))
    if is_random:
        error = 8 * expected.std() / np.sqrt(min(expected.size, 1000))
        return max(abs(found.mean() - expected.mean()), abs(found.std() - expected.std())) <= error
    is_finite = np.isfinite(expected)
    if not is_finite.all():
        if not np.array_equal(found[~is_finite], expected[~is_finite], equal_nan=True):
            return False
        found, expected = found[is_finite], expected[is_finite]
    scale = np.abs(expected).max(initial=0)
    return np.abs(found - expected).max(initial=0) <= TOLERANCES.get(dtype, 0) * scale


def check(row, ours, theirs):
    is_random = row in calls.RANDOM
    if len(ours) != len(theirs):
        raise MismatchError(f"{len(ours)} results, where PyTorch has {len(theirs)}")
    for number, pair in enumerate(zip(ours, theirs, strict=True)):
        if not _compare(*pair, is_random):
            raise MismatchError(f"result {number} differs from PyTorch's")


class Trials(NamedTuple):
    """Each method returns one column's figure for a row, or None if it has none."""

    clock: Callable[[], float]

    def small(self, row):
        return self._steady(row, [call.forward for [call] in _in_both(row, [operands.SMALL])])

    def together(self, row):
        def reader(each):
            return lambda: each[0].read([x for call in each for x in call.results()])

        figure = self._steady(row, list(map(reader, _in_both(row, [operands.SMALL] * TOGETHER))))
        return Figure(figure.theirs / TOGETHER, figure.ours / TOGETHER)

    def large(self, row):
        return self._steady(row, [call.forward for [call] in _in_both(row, [operands.LARGE])])

    def grown(self, row):
        for call in _in_both(row, [operands.SMALL, operands.ALSO_SMALL])[1]:
            call.forward()
        return self.large(row)

    def backward(self, row):
        if calls.ops_in(row) & calls.NO_GRADIENT:
            return None
        [theirs], [ours] = _in_both(row, [operands.LARGE], Backward)
        return self._steady(row, [theirs.forward, ours.forward]) if theirs.has_gradient else None

    def changing(self, row):
        pairs = list(zip(*_in_both(row, operands.CHANGING), strict=True))
        for _, ours in pairs[:NEW_PLANS_ALLOWED]:
            ours.forward()
        pairs[0][0].forward()
        before, times = aakaar.stats(), []
        for pair in pairs[NEW_PLANS_ALLOWED:]:
            seconds, results = zip(*(self._timed(call.forward) for call in pair), strict=True)
            times.append(seconds)
        after = aakaar.stats()
        check(row, *reversed(results))
        plans = after.plans_built - before.plans_built
        kernels = after.kernels_compiled - before.kernels_compiled
        return Figure(*np.mean(times, axis=0).tolist(), plans, kernels)

    def _timed(self, run):
        start = self.clock()
        results = run()
        return self.clock() - start, results

    def _steady(self, row, runs):
        theirs, ours = runs
        check(row, ours(), theirs())
        ours()
        times = []
        while len(times) < FEWEST_CALLS or (
            len(times) < MOST_CALLS and np.sum(times) < SECONDS_A_ROW
        ):
            times.append([self._timed(run)[0] for run in runs])
        return Figure(*map(statistics.median, zip(*times, strict=True)))


def _in_both(row, sizes, kind=Call):
    """PyTorch's calls and then aakaar's, one for each size."""
    each = [(x, operands.Parameters(x, kind is Backward)) for x in (torch, aakaar)]
    return [[kind(row, library, size, shared) for size in sizes] for library, shared in each]
