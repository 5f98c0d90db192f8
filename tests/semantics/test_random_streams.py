"""A draw is fixed when it is built, whenever and however often it is computed."""

import itertools

import numpy as np
import pytest

import aakaar
from aakaar.nn import functional as F
from support.reference import assert_equal, create, make, read

DRAWS = {
    "rand": lambda: create(aakaar.rand, 131),
    "randn": lambda: create(aakaar.randn, 131),
    "uniform_": lambda: make(np.zeros(131)).uniform_(),
    "normal_": lambda: make(np.zeros(131)).normal_(),
    "dropout": lambda: F.dropout(make(np.ones(131)), 0.5),
}


@pytest.mark.parametrize("name", DRAWS)
def test_every_draw_is_fresh(name):
    draw = DRAWS[name]
    assert len({read(draw()).tobytes() for _ in range(10)}) == 10
    assert (draw() != draw()).sum().item() > 30


def test_a_seed_fixes_draws_in_any_read_order():
    outcomes = set()
    for order in itertools.permutations(["rand", "randn", "dropout"]):
        aakaar.manual_seed(11)
        draws = {name: draw() for name, draw in DRAWS.items()}
        values = {name: read(draws[name]).tobytes() for name in order}
        outcomes.add(tuple(sorted(values.items())))
    assert len(outcomes) == 1


def test_reseeding_does_not_reach_a_pending_draw():
    aakaar.manual_seed(1)
    pending = DRAWS["rand"]()
    aakaar.manual_seed(2)
    other = read(DRAWS["rand"]())
    late = read(pending)
    aakaar.manual_seed(1)
    assert_equal(DRAWS["rand"](), late)
    assert not np.array_equal(late, other)


def test_successive_draws_share_no_values():
    aakaar.manual_seed(3)
    draws = [read(create(aakaar.rand, size, dtype=aakaar.float64)) for size in (5, 131, 5, 131)]
    assert np.unique(np.concatenate(draws)).size == 272


@pytest.mark.parametrize("name", ["rand", "randn"])
def test_every_reader_of_a_draw_sees_the_same_values(name):
    x = create(getattr(aakaar, name), 7, 19)
    corner, wide = read(x.t()[3::2, 1:] * 2), read(x[2].expand(3, 19) + 0)
    largest, values = read(x.amax(0)), read(x)
    np.testing.assert_array_equal(corner, values.T[3::2, 1:] * 2)
    np.testing.assert_array_equal(wide, values[[2, 2, 2]])
    np.testing.assert_array_equal(largest, values.max(0))


@pytest.mark.parametrize("read_first", [False, True])
def test_dropout_uses_one_mask_forward_and_backward(read_first):
    x = make(np.ones(131), requires_grad=True)
    y = F.dropout(x, 0.5)
    if read_first:
        read(y)
    y.sum().backward()
    assert_equal(x.grad, read(y))
