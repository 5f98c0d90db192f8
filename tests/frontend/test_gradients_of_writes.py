"""Gradients through in-place ops and assignment, against finite differences."""

import pytest

import aakaar
from support.gradients import check_gradients, points
from support.reference import assert_equal, make


def add_in_place(h, y):
    h += y
    return h


def chain_in_place(h, y):
    return h.mul_(3).sub_(y).div_(2).exp_()


def multiply_in_place(h, y):
    return h.mul_(y)


def overwrite_everything(h, y):
    return h.copy_(y[0]) + 1


def assign_to_slice(h, y):
    h[1:, ::2] = y[0, :2].sin()
    return h


def assign_a_scalar(h, y):
    h[1] = 4
    return h * y


def assign_by_index(h, y):
    h[make([2, 0], "int64")] = y[1:]
    return h


def assign_by_mask(h, y):
    h[y > 0] = 0
    return h + y


def write_through_transpose(h, y):
    h.t()[1].add_(y[:, 3], alpha=2)
    return h


def read_an_older_view(h, y):
    column = h[:, 1]
    h.add_(y.square())
    return column


def write_two_overlapping_views(h, y):
    top, bottom = h[:2], h[1:]
    top += y[1:]
    bottom *= 3
    return top


def read_before_and_after(h, y):
    before = h + 1
    h[0] = y[2]
    return before * h


def shift_within_a_tensor(h, y):
    h[1:] = h[:-1] + y[1:]
    return h


def fill_a_fresh_buffer(h, y):
    buffer = make([[0] * 4] * 3, "float64")
    first = buffer[0]
    for row in range(3):
        buffer[row] = h[row] * y[2 - row]
    return buffer + first


def scatter_add_in_place(h, y):
    return h.scatter_add_(1, make([[0, 0, 3, 1]] * 3, "int64"), y)


def clamp_and_fill_in_place(h, y):
    return h.masked_fill_(y > 1, 0).clamp_(-1, 1) + y


PROGRAMS = [
    add_in_place,
    chain_in_place,
    multiply_in_place,
    overwrite_everything,
    assign_to_slice,
    assign_a_scalar,
    assign_by_index,
    assign_by_mask,
    write_through_transpose,
    read_an_older_view,
    write_two_overlapping_views,
    read_before_and_after,
    shift_within_a_tensor,
    fill_a_fresh_buffer,
    scatter_add_in_place,
    clamp_and_fill_in_place,
]


@pytest.mark.parametrize("program", PROGRAMS)
def test_gradient_follows_the_write(program):
    # The direct term gives x a gradient even where the program overwrites all of it.
    check_gradients(lambda x, y: program(x * 0.5, y) + x.sum(), *points((3, 4), (3, 4)))


@pytest.mark.parametrize(
    "write",
    [lambda w: w.add_(1), lambda w: w[0].mul_(2), lambda w: w.__setitem__(0, 5)],
    ids=["whole", "view", "assignment"],
)
def test_a_leaf_is_writable_only_without_grad(write):
    w = make([1, 2], requires_grad=True)
    with pytest.raises(RuntimeError, match="leaf"):
        write(w)
    assert_equal(w, [1, 2])
    with aakaar.no_grad():
        write(w)
    assert w[0].item() != 1
    assert w.requires_grad
    assert w.grad_fn is None
