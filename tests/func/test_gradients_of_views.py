"""The gradient of a view comes from its uses, and those of the views that were taken from it."""

import random
import sys

import numpy as np
import pytest

import aakaar
from aakaar import autograd
from aakaar.frontend.core.views import LONGEST_PATH
from support import reference
from support.reference import assert_close, make, sample

VIEWS = [
    lambda x: x[...],
    lambda x: x.view_as(x),
    lambda x: x.flatten(),
    lambda x: x.squeeze(),
    lambda x: x[None],
    lambda x: x[1:],
    lambda x: x[:2],
    lambda x: x[::9],
    lambda x: x[..., -1],
    lambda x: x.transpose(0, -1),
    lambda x: x.movedim(0, 0),
    lambda x: x.reshape(-1, 2),
    lambda x: x.expand(2, *x.shape),
    lambda x: x.diagonal(),
    lambda x: x.chunk(2)[-1],
    lambda x: x.split(100)[0],
]


def family(library, device, seed):
    """A random tree of views of one tensor, and a loss that uses some of them."""
    choose = random.Random(seed)
    leaf = library.tensor(sample((12, 4), "float64"), device=device, requires_grad=True)
    members = [leaf * 2 if seed % 2 else leaf]
    while len(members) < 9:
        parent, take = choose.choice(members), choose.choice(VIEWS)
        if parent.ndim >= 2 and parent.numel() % 2 == 0 < parent.numel():
            members.append(take(parent))
    used = choose.choices(members, k=6)
    return members, sum((x * x * (n + 1)).sum() for n, x in enumerate(used))


@pytest.mark.cpu_only
@pytest.mark.parametrize("create_graph", [False, True])
def test_any_family_of_views_has_pytorchs_gradients(torch, interpreted, create_graph):
    def gradients(library, seed):
        members, loss = family(library, "cpu", seed)
        options = {"allow_unused": True, "create_graph": create_graph}
        found = library.autograd.grad(loss, members, **options)
        if create_graph:
            size = sum(x.square().sum() for x in found if x is not None)
            found += library.autograd.grad(size, members, allow_unused=True)
        return found

    for seed in range(30):
        with interpreted():
            for ours, theirs in zip(gradients(aakaar, seed), gradients(torch, seed), strict=True):
                assert (ours is None) == (theirs is None), seed
                if ours is not None:
                    assert_close(ours, theirs.detach().numpy(), rtol=1e-13)


def leaf():
    return make([[1, 2, 3], [4, 5, 6]], requires_grad=True)


def test_two_views_of_the_same_elements_are_apart():
    base = leaf()
    first, second, spread = base[0], base[0], base[1].expand(2, 3)
    loss = first.sum() + 10 * second.sum() + 100 * first[1:].sum() + spread[1].square().sum()
    found = autograd.grad(loss, (first, second, spread))
    assert [x.tolist() for x in found] == [[1, 101, 101], [10] * 3, [[0] * 3, [8, 10, 12]]]


def test_uses_from_before_a_write_are_of_another_value():
    base = leaf() * 1
    row = base[0]
    before = row.sum()
    base.mul_(2)
    assert autograd.grad(before + 3 * row.sum(), row)[0].tolist() == [3, 3, 3]


def test_a_result_in_another_layout_owns_its_views_through_a_write():
    result = make([[1, 2], [3, 4]]).T * 2
    row = result[0]
    result += make([1, 1], requires_grad=True)
    assert autograd.grad(row.sum(), result)[0].tolist() == [[1, 1], [0, 0]]


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_a_replay_keeps_track_of_the_views_that_it_uses_and_makes():
    @aakaar.jit
    def forward(x, twin):
        tail = x[1:]
        return tail, x.sum() + 10 * twin.sum() + 100 * tail[1:].sum()

    for row in (0, 0, 1, 0):
        base = leaf()
        x, twin = base[row], base[row]
        tail, loss = forward(x, twin)
        found = autograd.grad(loss + 1000 * tail.sum(), (x, twin, tail))
        assert [x.tolist() for x in found] == [[1, 1001, 1101], [10] * 3, [1000, 1100]]


def test_a_replay_tells_a_view_of_a_view_from_its_like():
    @aakaar.jit
    def slope(x, part):
        return autograd.grad(x.sum() + 10 * part.sum(), x)[0]

    base = leaf()
    for _ in range(3):
        assert slope(base[:1], base[:1, 1:]).tolist() == [[1, 1, 1]]
    row = base[:1]
    with pytest.warns(RuntimeWarning, match="of which part is a view"):
        assert slope(row, row[:, 1:]).tolist() == [[1, 11, 11]]
    assert slope(row, row[:, :2]).tolist() == [[11, 11, 1]]


@pytest.mark.cpu_only
def test_a_long_line_of_views_is_forgotten_unless_it_needs_a_gradient(interpreted):
    stream = aakaar.zeros(4 * LONGEST_PATH)[1:]
    first = stream._view.path
    holders = sys.getrefcount(first)
    tracked = start = reference.create(aakaar.zeros, 4 * LONGEST_PATH, requires_grad=True)[:]
    for _ in range(2 * LONGEST_PATH):
        stream, tracked = stream[1:], tracked[1:]
    assert sys.getrefcount(first) == holders - 1
    with interpreted():
        assert_close(autograd.grad(tracked.sum(), start)[0], np.repeat([0, 1], 2 * LONGEST_PATH))
