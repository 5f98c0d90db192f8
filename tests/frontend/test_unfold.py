"""`Tensor.unfold` is a view, whose windows may overlap."""

import itertools

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import aakaar
from aakaar.frontend.core import layout
from support import reference
from support.reference import assert_close, assert_equal, counting, make, read


def both(torch, statements, shape=(4, 7), requires_grad=False):
    """The names that `statements` leave, here and in PyTorch. They start from a tensor `x`."""
    scopes = []
    for library, device in ((aakaar, reference.DEVICE), (torch, "cpu")):

        def c(values, library=library, device=device):
            return library.tensor(values, device=device)

        x = c(counting(*shape).astype("float32")).requires_grad_(requires_grad)
        scopes.append({"t": library, "x": x, "c": c})
        exec(statements, scopes[-1])
    return scopes


@pytest.mark.parametrize(
    "view",
    [
        "x.unfold(1, 3, 2)",
        "x.unfold(0, 2, 1)",
        "x.unfold(-1, 7, 2**40)",
        "x.unfold(0, 0, 2)",
        "x[1, 2].unfold(0, 1, 1)",
        "x.t()[1::2].unfold(0, 2, 1)",
        "x.view(-1).unfold(0, 9, 5).unfold(1, 3, 2)",
        "x.view(-1).unfold(0, 4, 4).view(2, 14)",
        "x.unfold(0, 2, 2).unfold(1, 3, 1)[1].diagonal()",
        "x[0].expand(3, 7).unfold(0, 2, 1)",
        "x.unfold(1, 3, 1).reshape(4, 15)",
        "x.unfold(1, 3, 1).contiguous()",
        "x[0].unfold(0, 5, 1) * 2",
        "x[0].unfold(0, 5, 1)[:, ::2].clone()",
    ],
)
def test_windows_have_pytorchs_strides_and_see_later_writes(torch, view):
    ours, theirs = (scope["y"] for scope in both(torch, f"y = {view}; x.mul_(-2); x[1] = 50"))
    assert (ours.stride(), ours.storage_offset()) == (theirs.stride(), theirs.storage_offset())
    assert_equal(ours, read(theirs))
    assert_equal(ours + 1, read(theirs + 1))


@pytest.mark.parametrize(
    "write",
    [
        "x.unfold(1, 2, 3).fill_(-1)",
        "x.unfold(1, 2, 3).mul_(x[:, :2, None].clone())",
        "x.unfold(0, 2, 2).unfold(1, 3, 4).copy_(t.ones_like(x).cumsum(1)[:2, :3])",
        "x[1:].unfold(1, 4, 2).zero_()",
        "x.unfold(0, 3, 1)[:, 2:].fill_(x[3, 3].clone())",
        "x.unfold(1, 3, 1)[:, 1].add_(100)",
        "x.unfold(1, 3, 1)[..., 2] *= -1",
        "x.unfold(1, 4, 1)[:, ::2, ::3].add_(100)",
        "x.unfold(1, 3, 1)[1:3] = c([-1.0])",
        "x.unfold(1, 3, 1)[:, c([0, 3]), c([2, 1])] = c([-1.0, -2.0])",
        "u = x.unfold(1, 3, 1); u[u.sum(-1) % 5 == 0] = -1",
        "x.unfold(1, 3, 2).masked_fill_(c([True, False, False]), -1)",
        "x.unfold(0, 2, 1).index_fill_(0, c([1]), -1)",
        "x.unfold(1, 3, 1).index_add_(1, c([0, 1, 1]), t.ones_like(x[:, :3, None] + x[0, :3]))",
        "x.unfold(1, 3, 1).detach()[:, 1].add_(100)",
        "x.unfold(1, 3, 1).data[0, 2:].zero_()",
        "x[0].expand(3, 7).detach()[0].add_(100)",
    ],
)
def test_a_write_through_windows_reaches_the_base(torch, write):
    ours, theirs = both(torch, f"before = x.unfold(0, 2, 1) + 0; {write}")
    assert_equal(ours["x"], read(theirs["x"]))
    assert_equal(ours["before"], read(theirs["before"]))


@pytest.mark.parametrize("dtype", ["float32", "bool"])
def test_a_long_row_is_filled_through_windows_that_overlap(dtype):
    x, expected = make(np.zeros(40_000), dtype), np.zeros(40_000)
    x[3:].unfold(0, 40, 7)[:-2].fill_(1)
    sliding_window_view(expected[3:], 40, writeable=True)[::7][:-2] = 1
    assert_equal(x, expected)


@pytest.mark.parametrize("write", ["add_(1)", "copy_(windows * 2)", "uniform_()"])
def test_a_write_whose_result_depends_on_its_order_is_refused(write):
    x = make(counting(5))
    with pytest.raises(RuntimeError, match=rf"^{write.partition('(')[0]}: these windows overlap"):
        eval(f"windows.{write}", {"windows": x.unfold(0, 3, 1)})
    assert_equal(x, counting(5))


@pytest.mark.cpu_only
def test_overlap_is_found_exactly():
    for shape in itertools.product((1, 2, 4), repeat=3):
        for strides in itertools.product((-3, 1, 2, 5, 7), repeat=3):
            locations = np.tensordot(strides, np.indices(shape), 1)
            assert layout.overlaps(shape, strides) == (len(np.unique(locations)) < locations.size)


@pytest.mark.parametrize(
    "steps",
    [
        "y = x.unfold(1, 3, 2).sin()",
        "h = x * 1; y = h.unfold(0, 2, 1); h.mul_(x)",
        "y = x * 1; y.unfold(1, 2, 3).mul_(3).add_(x[:, 5:, None])",
        "y = x * 1; y[:, 1:].unfold(1, 3, 2).zero_()",
        "y = x * 1; y.unfold(1, 3, 1)[:, 2].sin_()",
        "y = x * 1\nwith t.no_grad(): y.unfold(1, 3, 1)[:, 1].zero_()\ny = y * y",
    ],
)
def test_gradients_go_through_windows_and_writes_to_them(torch, steps):
    loss = "(y.flatten().cumsum(0) / 9).sum().backward()"
    ours, theirs = both(torch, f"{steps}\n{loss}", requires_grad=True)
    assert_close(ours["x"].grad, read(theirs["x"].grad), rtol=1e-5)


def test_windows_are_written_under_vmap_and_jvp():
    def f(x):
        y = x * x
        y.unfold(0, 2, 3).mul_(3)
        y[3:].unfold(0, 2, 1)[:2].zero_()
        return y.unfold(0, 4, 2)

    a, factors = counting(3, 8), np.array([3, 3, 1, 0, 0, 0, 3, 3])
    assert_equal(aakaar.vmap(f)(make(a)), sliding_window_view(a * a * factors, 4, 1)[:, ::2])
    _, tangent = aakaar.jvp(f, (make(a[1]),), (make(a[2]),))
    assert_equal(tangent, sliding_window_view(2 * a[1] * a[2] * factors, 4)[::2])
