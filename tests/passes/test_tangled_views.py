"""Long runs of views, whose offsets grow exponentially or nest deeply unless they are cut."""

import numpy as np
import pytest

import aakaar
import aakaar.language as ol
from support.reference import assert_close, make, sample

pytestmark = pytest.mark.each_device

ORDER = np.array([3, 0, 5, 1, 4, 2])
RUNS = {
    "reshapes of a transpose": (40, lambda x: x.T.reshape(6, 4), lambda x: x.T.reshape(6, 4)),
    "the same with arithmetic": (40, lambda x: -x.T.reshape(6, 4), lambda x: -x.T.reshape(6, 4)),
    "gathers": (300, lambda x: x[ORDER], lambda x: x[ORDER]),
    "pads": (
        150,
        lambda x: aakaar.nn.functional.pad(x, (1, 1))[:, 1:-1],
        lambda x: x,
    ),
}


@pytest.mark.parametrize("run", RUNS)
@pytest.mark.slow
def test_a_long_run_of_views_compiles(run):
    count, ours, theirs = RUNS[run]
    expected = sample((6, 4))
    x = make(expected)
    for _ in range(count):
        x, expected = ours(x), theirs(expected)
    assert_close(x, expected, rtol=0)


def test_a_few_views_are_read_in_place():
    x = make(sample((6, 4)))
    for _ in range(4):
        x = x.T.reshape(6, 4)
    assert len(aakaar.explain(x).kernels) == 1


@aakaar.kernel
def double(x: ol.ptr):
    x[ol.get_global_id()] *= 2


@pytest.mark.parametrize("count", range(7, 11))
@pytest.mark.parametrize("use", ["write", "launch"])
def test_a_view_where_a_run_is_cut_still_gets_memory(count, use):
    expected = np.arange(24.0).reshape(6, 4)
    x = make(expected)
    for _ in range(count):
        x, expected = x.T.reshape(6, 4), expected.T.reshape(6, 4)
    x, expected = (x + 1).reshape(24).clone(), expected.reshape(24) + 1
    if use == "write":
        x[0] = expected[0] = 5
    else:
        double(x)
        expected *= 2
    assert_close(x, expected, rtol=0)


def test_a_flattened_convolution_can_be_written_to():
    """Its channels are put back in order by the same kind of copy as makes a cut."""
    x, filters = make(np.ones((2, 3, 3, 3))), make(np.ones((4, 3, 3, 3)))
    y = aakaar.nn.functional.conv2d(x, filters).flatten(1).clone()
    y[0] = 5
    assert y.tolist() == [[5] * 4, [27] * 4]


def test_a_gradient_that_is_all_slope_can_be_written_to():
    """GELU's slope is stored by that kind of copy too."""
    x = make([0.0, 0.0, 0.0], requires_grad=True)
    aakaar.nn.functional.gelu(x).sum().backward()
    x.grad[0] = 7
    assert x.grad.tolist() == [7, 0.5, 0.5]
