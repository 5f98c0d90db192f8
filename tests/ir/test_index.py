"""The simplifier against plain integer arithmetic, at every point of small random domains."""

import itertools
import math
import operator
import random

import numpy as np
import pytest

from aakaar.ir import index as ix

SEEDS = range(250)
N, M = (ix.of(ix.Symbol(name, 3)) for name in "nm")
SYMBOLIC_EXTENTS = [N, M, 2 * N, N * M, (N + 1) // 2]
both_kinds = pytest.mark.parametrize("symbolic", [False, True], ids=["constant", "symbolic"])


class Domain:
    """Three variables. A formula over them is a function of a mapping from names to values, which
    gives an index when the values are indices and the true answer when they are ints."""

    def __init__(self, seed, symbolic):
        self.random = random.Random(seed)
        self.symbolic = symbolic
        self.ranges = {}
        for name in "ijk":
            low = self.random.choice([0, 0, 0, -3, 2])
            extent = self.random.choice([1, 2, 3, 4, 6] + SYMBOLIC_EXTENTS * symbolic)
            self.ranges[name] = low, low + extent - 1
        self.indices = {name: ix.variable(name, *ends) for name, ends in self.ranges.items()}
        self.indices |= {"n": N, "m": M}

    def points(self):
        for n, m in [(1, 1), (1, 3), (2, 1), (3, 2), (5, 1)] if self.symbolic else [(1, 1)]:
            sizes = {"n": n, "m": m}
            ends = [[ix.evaluate(end, sizes) for end in pair] for pair in self.ranges.values()]
            for values in itertools.product(*(range(low, high + 1) for low, high in ends)):
                yield sizes | dict(zip(self.ranges, values, strict=True))

    def size(self):
        factor = self.random.choice([1, 2, 3, 4, 6, 12])
        if not self.symbolic or self.random.random() < 0.5:
            return lambda values: factor
        names = self.random.choice(["n", "m", "nm"])
        extra = self.random.choice([0, 0, 0, 1])
        if self.random.random() < 0.3:  # a quotient, as a stride or a count of tiles makes
            name, step = self.random.choice("nm"), self.random.choice([2, 3])
            return lambda values: factor * ((values[name] + step - 1) // step) + extra
        return lambda values: factor * math.prod(values[name] for name in names) + extra

    def formula(self, depth=3):
        if depth == 0:
            offset = self.random.randint(-7, 7)
            leaves = [*map(operator.itemgetter, "ijk"), lambda values: offset, self.size()]
            return self.random.choice(leaves)
        a, b, size = self.formula(depth - 1), self.formula(depth - 1), self.size()
        return self.random.choice(
            [
                lambda values: a(values) - b(values),
                lambda values: a(values) * size(values) + b(values),
                lambda values: a(values) * size(values) + b(values),
                lambda values: a(values) // size(values),
                lambda values: a(values) % size(values),
            ]
        )


def cases(symbolic):
    for seed in SEEDS:
        domain = Domain(seed, symbolic)
        formula = domain.formula()
        yield domain, formula, formula(domain.indices)


@both_kinds
def test_simplifying_keeps_every_value(symbolic):
    for domain, formula, index in cases(symbolic):
        for point in domain.points():
            assert ix.evaluate(index, point) == formula(point), (index, point)


@both_kinds
def test_bounds_hold_every_value(symbolic):
    for domain, formula, index in cases(symbolic):
        low, high = ix.bounds(index)
        for point in domain.points():
            assert ix.evaluate(low, point) <= formula(point) <= ix.evaluate(high, point), index


@both_kinds
def test_what_is_proved_is_true(symbolic):
    proofs = 0
    for domain, formula, index in cases(symbolic):
        other = domain.formula(2)
        gap = min(other(point) - formula(point) for point in domain.points())
        assert not ix.provably_at_most(index + gap + 1, other(domain.indices)), index
        proofs += ix.provably_at_most(index + gap, other(domain.indices))
    assert proofs > len(SEEDS) // 10


@both_kinds
def test_substitution_is_simultaneous(symbolic):
    for domain, formula, index in cases(symbolic):
        parts = {name: domain.formula(1) for name in domain.ranges}

        def replaced(values, domain=domain, parts=parts):
            new = {}
            for name, ends in domain.ranges.items():
                low, high = (ix.substitute(end, values) for end in ends)
                new[name] = low + parts[name](values) % (high - low + 1)
            return new

        result = ix.substitute(index, replaced(domain.indices))
        for point in domain.points():
            assert ix.evaluate(result, point) == formula(point | replaced(point)), (index, point)


@both_kinds
def test_a_stride_is_the_change_at_every_point(symbolic):
    moving = 0
    for domain, formula, index in cases(symbolic):
        step = ix.stride(index, "i")
        if step is None:
            continue
        moving += step != 0
        for point in domain.points():
            if point["i"] > domain.ranges["i"][0]:
                change = formula(point) - formula(point | {"i": point["i"] - 1})
                assert ix.evaluate(step, point) == change, (index, point)
    assert moving > len(SEEDS) // 20


def regrouped(factors, rng):
    """A random shape with these factors."""
    shape = [1] * rng.randint(1, 4)
    for factor in factors:
        shape[rng.randrange(len(shape))] *= factor
    return shape


@both_kinds
def test_reshaping_agrees_with_numpy_and_undoes_itself(symbolic):
    sizes = {"n": 2, "m": 3}
    for seed in SEEDS:
        rng = random.Random(seed)
        factors = rng.choices([2, 2, 3, 5] + [N, M, (M + 1) // 2] * symbolic, k=3)
        before, after = regrouped(factors, rng), regrouped(factors, rng)
        position = [ix.counter(f"i{axis}", extent) for axis, extent in enumerate(before)]
        moved = ix.unflatten(ix.flatten(position, before), after)
        old, new = ([ix.evaluate(extent, sizes) for extent in s] for s in (before, after))
        for offset, coordinates in enumerate(np.ndindex(*old)):
            point = sizes | {f"i{axis}": value for axis, value in enumerate(coordinates)}
            assert tuple(ix.evaluate(x, point) for x in moved) == np.unravel_index(offset, new)
            assert ix.evaluate(ix.flatten(moved, after), point) == offset


def test_divisions_vanish_at_matching_boundaries():
    for width in (8, N):
        i, j = ix.counter("i", 5), ix.counter("j", width)
        assert ix.unflatten(i * width + j, (5, width)) == (i, j)
        offset = ix.counter("offset", 15 * width)
        assert ix.flatten(ix.unflatten(offset, (3, 5, width)), (3, 5, width)) == offset


def test_divisions_vanish_over_a_product_of_symbols():
    shape = (8, N, M)
    offset = ix.counter("offset", ix.product(shape))
    assert ix.flatten(ix.unflatten(offset, shape), shape) == offset
    assert ix.counter("pixel", N * M) // M % N == ix.counter("pixel", N * M) // M


def test_a_size_that_is_a_quotient_divides_its_multiples():
    half = N // 2
    assert (3 * half // half, 3 * half % half) == (3, 0)


def test_constants_are_plain_ints():
    i = ix.counter("i", 4)
    assert [i - i, (i + 8) // 4, (4 * i + 1) % 2, ix.counter("j", 1)] == [0, 2, 1, 0]


def test_exact_quotient():
    assert ix.exact_quotient(6 * N * M, 2 * N) == 3 * M
    assert ix.exact_quotient(6 * N, 4) is None
    assert ix.exact_quotient(N, M) is None


@pytest.mark.parametrize("size", SYMBOLIC_EXTENTS)
def test_lesser_is_min(size):
    for cap, n, m in itertools.product((1, 2, 5, 16), range(2, 40), (2, 3)):
        at = {"n": n, "m": m}
        assert ix.evaluate(ix.lesser(size, cap), at) == min(ix.evaluate(size, at), cap)
